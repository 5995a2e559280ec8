"""Text works wherever a noise model does."""

import numpy as np
import pytest

import noisegrad as ng

#: One RY, so ⟨Z⟩ is cos(angle) times 1 − 2p for each bit flip of probability p.
CIRCUIT = ng.Circuit(1)
CIRCUIT.ry(CIRCUIT.weights(1)[0], 0).x(0)
IDEAL = -np.cos(0.4)


@pytest.mark.parametrize(
    ("text", "factor"),
    [
        ("none", 1),
        ("bit_flip:0.1", 0.8),
        ("bit_flip:0.1@gates", 0.8**2),
        (["bit_flip:0.1", "readout:0.05"], 0.8 * 0.9),
    ],
)
def test_a_model_takes_text(text, factor):
    model = ng.Model(CIRCUIT, ng.Z(0), text)
    assert model([0.4]) == pytest.approx(factor * IDEAL)
    assert isinstance(model.noise, ng.NoiseModel)
    assert ng.Model(CIRCUIT, ng.Z(0)).with_noise(text)([0.4]) == pytest.approx(factor * IDEAL)


def test_a_sampled_model_and_a_drawing_take_text():
    sampled = ng.Sampled(ng.Model(CIRCUIT, ng.Z(0)), 100, seed=0)
    assert sampled.with_noise("bit_flip:1")([0.0]) == 1
    assert CIRCUIT.draw("bit_flip:0.1@x").endswith("X─[bit_flip(0.1)]─")


def test_the_name_of_a_saved_model_is_text(tmp_path):
    path = tmp_path / "noise.json"
    ng.NoiseModel().add("bit_flip", 0.1).save(path)
    assert ng.Model(CIRCUIT, ng.Z(0), path)([0.4]) == pytest.approx(0.8 * IDEAL)
    training = ng.train(ng.GroundState(CIRCUIT, ng.Z(0)), str(path), steps=1, init="zeros")
    assert training.final["cost"][0] == pytest.approx(-0.8)


@pytest.mark.parametrize(
    ("noise", "remedy"), [("bit_flip", "channel:strength"), (0.1, "or text"), ([ng.NoiseModel()], "or text")]
)
def test_other_noise_is_refused_with_what_would_work(noise, remedy):
    with pytest.raises(ng.NoisegradError, match=remedy):
        ng.Model(CIRCUIT, ng.Z(0), noise)


def test_a_torch_layer_takes_text():
    from noisegrad.torch import QuantumLayer

    layer = QuantumLayer(ng.Model(CIRCUIT, ng.Z(0)), [0.4])
    layer.noise = "bit_flip:0.1"
    assert layer().item() == pytest.approx(0.8 * IDEAL)


def test_the_export_to_pennylane_takes_text():
    import pennylane as qml

    @qml.qnode(qml.device("default.mixed"))
    def exported():
        ng.to_pennylane(CIRCUIT, "bit_flip:0.1")([0.4])
        return qml.expval(qml.Z(0))

    assert exported() == pytest.approx(0.8 * IDEAL)


def test_qiskit_primitives_put_text_after_every_gate():
    from qiskit.circuit import Parameter, QuantumCircuit

    from noisegrad.qiskit import Estimator, Sampler

    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("angle"), 0)
    circuit.x(0)
    values = Estimator("bit_flip:0.1").run([(circuit, "Z", [0.4])]).result()[0].data.evs
    assert values == pytest.approx(0.8**2 * IDEAL)
    circuit.measure_all()
    result = Sampler(["bit_flip:1@x", "phase_flip:0.1"]).run([(circuit, [0.0])], shots=10).result()[0]
    assert result.data.meas.get_counts() == {"0": 10}
