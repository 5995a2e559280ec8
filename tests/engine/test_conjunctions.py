"""A wide AND is found however its gates are written, since two of the methods cannot see what they lose of it."""

import numpy as np
import pytest
from random_circuits import random_circuit

import noisegrad as ng
from noisegrad.circuit import paulis
from noisegrad.engine.api import NOTHING, Call
from noisegrad.engine.select import candidate, panel
from noisegrad.engine.select.conjunctions import has_wide_and, height
from noisegrad.engine.select.exact import Exact
from noisegrad.engine.select.fourier import controlled_angle


def clifford_and_t(circuit, a, b, target):
    circuit.h(target).cnot(b, target).tdg(target).cnot(a, target).t(target)
    circuit.cnot(b, target).tdg(target).cnot(a, target).t(b).t(target).h(target)
    circuit.cnot(a, b).t(a).tdg(b).cnot(a, b)


def margolus(circuit, a, b, target, angle=np.pi / 4):
    circuit.ry(angle, target).cnot(b, target).ry(angle, target).cnot(a, target)
    circuit.ry(-angle, target).cnot(b, target).ry(-angle, target)


GATES = {
    "toffoli": lambda circuit, a, b, target: circuit.toffoli(a, b, target),
    "ccz": lambda circuit, a, b, target: circuit.h(target).ccz(a, b, target).h(target),
    "cswap": lambda circuit, a, b, target: circuit.cswap(a, b, target),
    "matrix": lambda circuit, *wires: circuit.unitary(np.eye(8)[[0, 1, 2, 3, 4, 5, 7, 6]], wires),
    "clifford+t": clifford_and_t,
    "margolus": margolus,
}


def add_ladder(circuit, size, gate):
    """The AND of the first wires, on the wire 2·size − 2."""
    for wire in range(1, size):
        gate(circuit, size + wire - 2 if wire > 1 else 0, wire, size + wire - 1)
    return circuit


def ladder(size, gate):
    return add_ladder(ng.Circuit(2 * size - 1), size, gate)


def is_found(circuit, weights=NOTHING):
    return has_wide_and(circuit.operations, Call(Exact(), 1, 0, np.asarray(weights)))


@pytest.mark.parametrize("gate", GATES)
def test_a_long_ladder_is_wide_and_a_short_one_is_not(gate):
    assert is_found(ladder(10, GATES[gate]))
    assert not is_found(ladder(4, GATES[gate]))


@pytest.mark.parametrize("channel", ["depolarizing", "over_rotation", "rx"])
def test_noise_does_not_hide_an_and(channel):
    noise = ng.NoiseModel().add(channel, 0.03, after="gates").add("readout", 0.02)
    assert is_found(noise.apply(ladder(10, clifford_and_t)))


def test_angles_count_at_their_values():
    circuit = ng.Circuit(19)
    (angle,) = circuit.weights(1)
    add_ladder(circuit, 10, lambda *arguments: margolus(*arguments, angle))
    assert is_found(circuit, [np.pi / 4])
    assert not is_found(circuit, [0.1])


def test_an_and_is_followed_through_swaps():
    circuit = ng.Circuit(27)
    for wire in range(1, 14):
        circuit.toffoli(wire - 1, wire, 13 + wire).swap(13 + wire, wire)
    assert is_found(circuit)


def test_a_flag_that_many_measurements_can_reset_is_wide():
    circuit = ng.Circuit(15).x(14)
    for wire in range(14):
        with circuit.when(circuit.measure(wire)):
            circuit.reset(14)
    assert is_found(circuit)


@pytest.mark.parametrize("synthesis", ["n_clean_m15", "n_dirty_i15", "1_clean_kg24", "2_clean_kg24"])
@pytest.mark.parametrize(("entangler", "level"), [("cz", 1), ("ecr", 3)])
def test_qiskits_transpiler_does_not_hide_an_and(synthesis, entangler, level):
    qiskit = pytest.importorskip("qiskit")
    gate = getattr(pytest.importorskip("qiskit.synthesis"), f"synth_mcx_{synthesis}")(16)
    theirs = qiskit.QuantumCircuit(gate.num_qubits)
    for wire, angle in enumerate(np.random.default_rng(0).uniform(0, 3, 16)):
        theirs.ry(angle, wire)
        theirs.cz(wire, (wire + 4) % 16)
    transpiled = qiskit.transpile(
        theirs.compose(gate),
        basis_gates=[entangler, "rz", "sx", "x"],
        coupling_map=qiskit.transpiler.CouplingMap.from_heavy_hex(5),
        optimization_level=level,
        seed_transpiler=1,
    )
    assert is_found(ng.from_qiskit(transpiled))


def test_a_swap_test_is_no_and():
    circuit = ng.Circuit(41).h(0)
    for wire in range(1, 21):
        circuit.cswap(0, wire, wire + 20)
    assert not is_found(circuit)


@pytest.mark.parametrize("layout", ["chain", "grid"])
@pytest.mark.parametrize("angle", [np.pi / 8, np.pi / 4])
def test_dynamics_at_the_angles_of_logic_is_no_and(layout, angle):
    circuit = ng.ansatz.lattice(16, 4, layout)
    assert not is_found(circuit, np.full(circuit.weight_shape, angle))


@pytest.mark.parametrize("seed", range(3))
def test_the_height_is_that_of_the_matrix(seed):
    rng = np.random.default_rng(seed)
    terms = dict(zip(rng.choice(64, 20, replace=False).tolist(), rng.normal(size=20)))
    table = np.zeros(64)
    table[list(terms)] = list(terms.values())
    eigenvalues = np.linalg.eigvalsh(paulis.operator(table.reshape(4, 4, 4)))
    assert height(terms) == pytest.approx(np.sqrt(sum(eigenvalues**4) / sum(eigenvalues**2)))


@pytest.mark.parametrize("gate", ["clifford+t", "margolus"])
def test_the_error_covers_an_and_behind_a_grid_that_no_chain_holds(gate):
    size = 36
    load = ng.Circuit(2 * size - 1)
    for wire in range(size):
        load.h(wire)
    for edge in ng.ansatz.edges(size, "grid"):
        load.cz(*edge)
    circuit = load + load.inverse()
    for wire in range(size):
        circuit.ry(0.1, wire).x(wire)
    add_ladder(circuit, size, GATES[gate])

    value, error = ng.Model(circuit, ng.Z(2 * size - 2), method="pauli:0.001").estimate()
    assert abs(value - (1 - 2 * np.cos(0.05) ** (2 * size))) <= error


def test_a_refusal_names_the_and(monkeypatch):
    monkeypatch.setattr(panel, "FIRST_TRIES", [ng.PauliPropagation(0.03)])
    monkeypatch.setattr(candidate, "SEARCH_SECONDS", 0.2)
    circuit = add_ladder(ng.ansatz.lattice(64, 8, "grid"), 30, GATES["toffoli"])
    with pytest.raises(ng.TooLargeError, match="computes an AND of many wires"):
        ng.Model(circuit, ng.Z(58), tolerance=0.1).estimate(np.full(circuit.weight_shape, 0.01))


@pytest.mark.parametrize(
    ("basis", "level"), [(["cx", "u"], 0), (["cz", "rz", "sx"], 1), (["ecr", "rz", "sx", "x"], 3)]
)
@pytest.mark.parametrize("kind", ["mcx", "mcp", "adder"])
def test_fourier_arithmetic_is_found(kind, basis, level):
    qiskit = pytest.importorskip("qiskit")
    theirs = qiskit.QuantumCircuit(20)
    if kind == "mcx":
        theirs.mcx(list(range(19)), 19)
    elif kind == "mcp":
        theirs.mcp(1.3, list(range(19)), 19)
    else:
        theirs.compose(pytest.importorskip("qiskit.synthesis").adder_qft_d00(10, "fixed"), inplace=True)
    transpiled = qiskit.transpile(
        theirs, basis_gates=basis, optimization_level=level, qubits_initially_zero=False
    )
    assert is_found(ng.from_qiskit(transpiled))


def test_an_approximate_fourier_transform_counts_and_a_narrow_one_does_not():
    def transform(size, reach):
        circuit = ng.Circuit(size)
        for wire in range(size):
            circuit.h(wire)
            for other in range(wire + 1, min(wire + reach + 1, size)):
                circuit.cphase(np.pi / 2 ** (other - wire), other, wire)
        return circuit

    assert is_found(transform(20, reach=4))
    assert not is_found(transform(5, reach=4))


def test_a_linear_ramp_of_angles_is_no_fourier_transform():
    circuit = ng.Circuit(4)
    for angle in np.linspace(0, np.pi, 65):
        circuit.cphase(angle, 0, 1).cphase(angle, 2, 3).rx(np.pi - angle, 1).cz(1, 2)
    assert not is_found(circuit)


@pytest.mark.parametrize("seed", range(3))
def test_a_controlled_angle_is_read_through_changes_of_basis_and_a_swap(seed):
    angle, *others = np.random.default_rng(seed).uniform(0, np.pi, 4)
    circuit = ng.Circuit(2).swap(0, 1).rx(others[0], 0).ry(others[1], 1)
    circuit.cnot(1, 0).ry(-angle / 2, 0).cnot(1, 0).rx(others[2], 1).swap(1, 0).swap(0, 1)
    assert controlled_angle(circuit.operations) == pytest.approx(angle)


@pytest.mark.parametrize("seed", range(20))
def test_random_gates_and_channels_on_few_wires_are_no_wide_and(seed):
    rng = np.random.default_rng(seed)
    call = Call(Exact(), 1, 1, rng.normal(size=4), inputs=rng.normal(size=2))
    assert not has_wide_and(random_circuit(rng, 4, 10, inputs=2).operations, call)


def test_pooling_by_measurements_is_no_and():
    rng = np.random.default_rng(0)
    circuit = ng.Circuit(16)
    for stride in (1, 2, 4, 8):
        for wire in range(0, 16, 2 * stride):
            circuit.ry(rng.normal(), wire).rzz(rng.normal(), wire, wire + stride).h(wire + stride)
            with circuit.when(circuit.measure(wire + stride)):
                circuit.rx(rng.normal(), wire).z(wire)
            circuit.reset(wire + stride)
    assert not is_found(circuit)
