"""Where noise rules put their channels."""

import cloudpickle
import pytest

import noisegrad as ng
from noisegrad.circuit import channels


def example():
    c = ng.Circuit(3)
    w, x = c.weights(2), c.inputs(1)
    return c.ry(x[0], 0).rx(w[0], 1).h(2).cnot(1, 0).end_layer().rz(w[1] * x[0], 0).end_layer()


def listing(circuit):
    """Each operation as its name, or "*" if a rule placed it, followed by its wires."""
    names = [op.kind.name if op.rule is None else "*" for op in circuit.operations]
    return " ".join(name + "".join(map(str, op.wires)) for name, op in zip(names, circuit.operations))


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({}, "ry0 rx1 *1 h2 cnot10 rz0 *0"),
        ({"after": "encoding"}, "ry0 *0 rx1 h2 cnot10 rz0"),
        ({"after": "Entanglers"}, "ry0 rx1 h2 cnot10 *1 *0 rz0"),
        ({"after": "one-qubit-gates"}, "ry0 *0 rx1 *1 h2 *2 cnot10 rz0 *0"),
        ({"after": "gates", "wires": 0}, "ry0 *0 rx1 h2 cnot10 *0 rz0 *0"),
        ({"after": ["h", "CX", "entanglers"]}, "ry0 rx1 h2 *2 cnot10 *1 *0 rz0"),
        ({"after": "layers"}, "ry0 rx1 h2 cnot10 *0 *1 *2 rz0 *0 *1 *2"),
        ({"after": "idle"}, "ry0 rx1 h2 cnot10 rz0 *1 *2 *2"),
        ({"after": "measurement", "wires": [2]}, "ry0 rx1 h2 cnot10 rz0 *2"),
        ({"after": "cnot", "gate_wires": (1, 0), "wires": 2}, "ry0 rx1 h2 cnot10 *2 rz0"),
    ],
)
def test_placement(where, expected):
    c = example()
    assert listing(ng.NoiseModel().add("bit_flip", 0.1, **where).apply(c)) == expected
    assert len(c.operations) == 5


def test_idle_noise_comes_before_the_gate_that_ends_the_wait():
    c = ng.Circuit(2).h(0).bit_flip(0.1, 0).x(0).cz(0, 1)
    assert (
        listing(ng.NoiseModel().add("phase_flip", 0.1, after="idle").apply(c)) == "h0 bit_flip0 x0 *1 *1 cz01"
    )


def test_rules_act_in_order_and_noise_attracts_no_noise():
    noise = (
        ng.NoiseModel().add("rx", 0.01, after="rx").add("bit_flip", 0.1, after="gates").add("readout", 0.2)
    )
    noisy = cloudpickle.loads(cloudpickle.dumps(noise)).apply(ng.Circuit(1).rx(1.0, 0))
    found = [(op.kind.name, op.parameters, op.rule) for op in noisy.operations[1:]]
    assert found == [("rx", (0.01,), 0), ("bit_flip", (0.1,), 1), ("readout", (0.2, 0.2), 2)]
    assert listing(ng.NoiseModel().add("reset").apply(noisy)).count("*") == 4
    assert noise.describe() == (
        "rx(0.01) after each rx; bit_flip(0.1) after each gate; readout(0.2, 0.2) at measurement"
    )


def test_wires_idle_until_a_barrier_and_it_attracts_no_noise():
    circuit = ng.Circuit(2).x(0).barrier().x(1)
    assert listing(ng.NoiseModel().add("reset", after="idle").apply(circuit)) == "x0 *1 barrier01 x1 *0"
    assert listing(ng.NoiseModel().add("reset", after="gates").apply(circuit)) == "x0 *0 barrier01 x1 *1"


def test_layer_marks_survive_noise():
    once = ng.NoiseModel().add("bit_flip", 0.1).apply(ng.ansatz.rot_chain(1, 2))
    assert listing(ng.NoiseModel().add("reset", after="layers").apply(once)) == "rot0 *0 *0 rot0 *0 *0"


def test_a_device_model_covers_every_gate_on_its_exact_wires():
    device = ng.NoiseModel(cover_all_gates=True).exempt("rz")
    for pair in (1, 0), (1, 2):
        device.add(channels.pauli_error("XZ"), 0.1, after="cnot", gate_wires=pair, optional=True)
    for wire in range(5):
        device.add("readout", (0.01, 0.03), wires=wire, optional=True)
    assert listing(device.apply(ng.Circuit(2).rz(1, 0).cnot(1, 0))) == "rz0 cnot10 *10 *0 *1"
    with pytest.raises(ng.NoisegradError, match=r"no noise for h on \[0\], cnot on \[0, 1\]. It covers cnot"):
        device.apply(ng.Circuit(2).h(0).cnot(0, 1))


@pytest.mark.parametrize(
    ("rule", "where", "message"),
    [
        (("depolarising", 0.1), {}, "Did you mean 'depolarizing'"),
        (("bit_flip", 0.1), {"after": "rotation"}, "Did you mean 'rotations'"),
        (("bit_flip", 0.1), {"after": "cz"}, "matches nothing.*cnot, h, rx, ry, rz"),
        (("bit_flip", 0.1), {"after": "cnot", "gate_wires": (0, 1)}, "matches nothing"),
        (("bit_flip", 0.1), {"wires": 2}, "matches nothing"),
        (("bit_flip", 0.1), {"wires": [0, 7]}, "past the last"),
        (("bit_flip", 0.1), {"after": "idle", "gate_wires": 0}, "use wires"),
        (("bit_flip",), {}, "takes 1 parameter"),
        (("bit_flip", ng.Circuit(1).weights(9)[8]), {}, "has not declared"),
        (("thermal_relaxation", 0.1), {}, "excited, t1, t2, time"),
        (("two_qubit_depolarizing", 0.1), {"after": "gates"}, "cannot follow ry"),
        (("readout", 0.1), {"after": "gates"}, "'measurement' only"),
    ],
)
def test_bad_rules_are_named(rule, where, message):
    with pytest.raises(ng.NoisegradError, match=message):
        ng.NoiseModel().add(*rule, **where).apply(example())
