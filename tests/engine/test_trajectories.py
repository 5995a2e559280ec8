"""Trajectories against the exact engine: no bias, honest errors, and the same numbers on any threads."""

import tracemalloc

import numpy as np
import pytest
from random_circuits import random_circuit, random_outputs

import noisegrad as ng
from noisegrad.engine.backends.statevector import compiled_cone, executor, schedule


def gradient(model, weights, inputs, cotangent):
    values, pull = model.vjp(weights, inputs)
    return np.concatenate([np.ravel(a) for a in (values, *pull(cotangent)) if a is not None])


def unbiased(found, expected):
    return (abs(found.mean(axis=0) - expected) < 4.5 * found.std(axis=0) / len(found) ** 0.5 + 1e-9).all()


@pytest.mark.parametrize("seed", range(12))
def test_four_trajectories_have_no_bias(seed):
    """Each sample has its own random numbers, so a batch of equal samples repeats the experiment."""
    rng, repeats = np.random.default_rng(seed), 1500
    circuit = random_circuit(rng, 2 + seed % 4, 6, 0, 3, edges=seed % 2)
    outputs = [output for output in random_outputs(rng, circuit) if not isinstance(output, ng.Log)]
    model, x = ng.Model(circuit, outputs), rng.uniform(-2, 2, (1, 3))
    cotangent = rng.normal(size=(1, model.width))
    values, pull = model.vjp(None, x)
    expected = np.hstack([values, pull(cotangent)[1]])[0]
    values, pull = model.using(ng.Trajectories(4, seed)).vjp(None, np.repeat(x, repeats, axis=0))
    found = np.hstack([values, pull(np.repeat(cotangent, repeats, axis=0))[1]])
    assert unbiased(found, expected)


def damped(wires, layers, name="amplitude_damping", strength=0.03):
    circuit, rng = ng.Circuit(wires), np.random.default_rng(0)
    x = circuit.inputs(2)
    for _ in range(layers):
        for wire in range(wires):
            circuit.ry(x[wire % 2] + rng.uniform(-3, 3), wire).rz(rng.uniform(-3, 3), wire)
            if name != "global_depolarizing":
                circuit.add(name, strength, wire)
        if name == "global_depolarizing":
            circuit.global_depolarizing(strength)
        for wire in range(wires - 1):
            circuit.cz(wire, wire + 1)
    return circuit


def test_deep_damping_has_no_bias_however_few_checkpoints_fit(monkeypatch):
    model, x = ng.Model(damped(3, 100), ng.Z(1)), np.full((400, 2), 0.3)
    expected = gradient(model, None, x[0], 1.0)
    values, pull = model.using(ng.Trajectories(4)).vjp(None, x)
    found = np.column_stack([values, pull(np.ones(400))[1]])
    assert unbiased(found, expected) and abs(found).max() < 20

    monkeypatch.setattr(schedule, "_USUAL_CHECKPOINT_BYTES", 0)
    given = None, x[:2], np.ones(2)
    few = gradient(ng.Model(damped(3, 20, strength=0.4), ng.Z(1), method="trajectories:4"), *given)
    monkeypatch.undo()
    np.testing.assert_array_equal(
        few, gradient(ng.Model(damped(3, 20, strength=0.4), ng.Z(1), method="trajectories:4"), *given)
    )


@pytest.mark.parametrize(
    ("name", "strength"), [("depolarizing", 0.05), ("amplitude_damping", 0.2), ("global_depolarizing", 0.2)]
)
def test_the_gradient_for_strengths_has_no_bias(name, strength):
    circuit = damped(4, 2, name, strength).thermal_relaxation(0.1, 2.0, 1.5, 0.3, 1).readout(0.1, 0.03, 1)
    model, x = ng.Model(circuit, ng.X(1) + ng.Z(1) @ ng.Z(2)), np.full((100, 2), 0.3)
    expected = model.vjp(None, x[0])[1].strengths(1.0)
    pulls = [model.using(ng.Trajectories(4, seed)).vjp(None, x)[1] for seed in range(30)]
    assert unbiased(np.array([pull.strengths(np.full(100, 0.01)) for pull in pulls]), expected)


def test_a_strength_of_zero_has_values_but_no_derivative():
    model, x = ng.Model(damped(3, 2, "depolarizing"), ng.Z(1), method="trajectories:8"), np.ones(2)
    value, pull = model.vjp(None, x, 0 * model.strengths)
    clean = ng.Model(damped(3, 2, "depolarizing", 0.0), ng.Z(1))
    np.testing.assert_allclose([value, *pull(1.0)[1]], gradient(clean, None, x, 1.0), atol=1e-13)
    with pytest.raises(ng.NoisegradError, match=r"entry \d of the strengths.*no finite variance"):
        pull.strengths(1.0)


@pytest.mark.parametrize("count", [4, 16, 64])
@pytest.mark.parametrize(
    "noise",
    [("phase_flip", 1e-5), ("depolarizing", 0.2), ("amplitude_damping", 0.1), ("global_depolarizing", 0.003)],
)
def test_errors_cover_the_truth(noise, count):
    model = ng.Model(damped(4, 3, *noise), [ng.Z(1), ng.Zeros(range(4)), ng.Log(ng.Zeros([0])), ng.I()])
    x = np.full((300, 2), 0.3)
    values, errors = model.using(ng.Trajectories(count)).estimate(None, x)
    assert ((abs(values - model(None, x[0])) <= errors + 1e-14).mean(axis=0) >= 0.95).all()
    if count == 64 and noise[0] != "global_depolarizing":
        assert np.median(errors[:, 0]) < 4 * values[:, 0].std()


def test_the_numbers_depend_on_neither_threads_nor_other_runs(monkeypatch):
    monkeypatch.setattr(compiled_cone, "TILE_BITS", 7)
    monkeypatch.setattr(executor, "WORTH_A_THREAD_SECONDS", 0)
    monkeypatch.setattr(executor, "_SHARED_STATE_BITS", 9)
    for wires in (5, 9):
        outputs, x = [ng.Z(2), ng.Probabilities([0, wires - 1])], np.ones((2, 2))
        one, three = (ng.Model(damped(wires, 8), outputs, method="trajectories:6", threads=n) for n in (1, 3))
        strengths = np.outer([0.01, 1, 10], one.strengths)
        values, pull = three.lockstep_vjp(np.empty((3, 0)), x, strengths)
        alone, own = one.lockstep_vjp(np.empty((1, 0)), x, strengths[1:2])
        np.testing.assert_array_equal(values[1:2], alone)
        np.testing.assert_array_equal(pull(values)[1][1:2], own(alone)[1])


def test_tiles_do_not_bias_steered_kicks(monkeypatch):
    monkeypatch.setattr(compiled_cone, "TILE_BITS", 7)
    model, x = ng.Model(damped(8, 8), [ng.Z(0) + ng.X(7), ng.Z(4)]), np.full((300, 2), 0.3)
    assert unbiased(model.using("trajectories:4")(None, x), model(None, x[0]))


def test_the_method_as_a_value():
    method = ng.Trajectories(256)
    assert (str(method), ng.engine.choose_method("trajectories:256:7")) == (
        "trajectories:256",
        ng.Trajectories(256, 7),
    )
    assert ng.engine.choose_method(str(method.redrawn(3, 1))) == method.redrawn(3, 1) != method.redrawn(3, 2)
    assert method.tightened(2) == ng.Trajectories(1024)
    for bad in (0,), (2.5,), (4, -1):
        with pytest.raises(ng.NoisegradError, match="whole number"):
            ng.Trajectories(*bad)


def test_feedback_is_refused_by_name_and_left_to_the_dense_engine():
    circuit = damped(6, 8, strength=0.0)
    with circuit.when(circuit.measure(0)):
        circuit.x(0)
    with pytest.raises(ng.NoisegradError, match="Trajectories cannot simulate mid-circuit measurement"):
        ng.Model(circuit, ng.Z(0), method="trajectories:4")(None, np.ones(2))
    assert ng.Model(circuit, ng.Z(0))(None, np.ones(2)) == pytest.approx(1)


def test_the_plan_counts_the_averages_of_wide_outputs():
    circuit, noise = ng.ansatz.rot_ring(17, 1), ng.NoiseModel().add("depolarizing", 0.01)
    model = ng.Model(circuit, ng.Probabilities(range(17)), noise, method="trajectories:4", threads=1)
    weights = np.ones(circuit.weight_shape)
    model(weights)
    tracemalloc.start()
    model(weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.plan.memory / 2 < peak < 1.2 * model.plan.memory


@pytest.mark.parametrize("count", [128, 512])
def test_errors_cover_a_population_that_has_nearly_decayed(count):
    """Each row of the batch repeats the experiment with other random numbers."""
    circuit = ng.Circuit(1)
    circuit.rx(circuit.inputs(1)[0], 0)
    for _ in range(7):
        circuit.amplitude_damping(0.5, 0)
    model = ng.Model(circuit, ng.Z(0), method=ng.Trajectories(count))
    values, errors = model.estimate(None, np.full((500, 1), np.pi))
    misses = abs(values - (1 - 2 * 0.5**7))
    assert np.mean(misses <= errors) >= 0.95 and (misses <= 2 * errors).all()


def test_errors_cover_a_rare_jump_that_moves_all_terms_of_a_sum():
    circuit = ng.Circuit(12)
    (angle,) = circuit.inputs(1)
    for wire in range(12):
        circuit.ry(angle, wire)
    circuit.global_depolarizing(0.012, range(12))
    model = ng.Model(circuit, sum(map(ng.Z, range(12))), method=ng.Trajectories(64))
    values, errors = model.estimate(None, np.zeros((200, 1)), cross_check=False)
    misses = abs(values - 12 * (1 - 0.012))
    assert np.mean(misses <= errors) >= 0.95 and (misses <= 2 * errors).all()


@pytest.mark.parametrize("count", [64, 256])
def test_errors_cover_the_rare_failures_of_a_repetition_code(count):
    circuit = ng.Circuit(3)
    circuit.ry(circuit.inputs(1)[0], 0).cnot(0, 1).cnot(0, 2)
    for _ in range(10):
        for wire in range(3):
            circuit.bit_flip(0.002, wire)
    circuit.cnot(0, 1).cnot(0, 2).toffoli(1, 2, 0)
    model = ng.Model(circuit, ng.Z(0))
    values, errors = model.using(ng.Trajectories(count)).estimate(None, np.zeros((1000, 1)))
    misses = abs(values - model(None, np.zeros(1)))
    assert np.mean(misses <= errors) >= 0.95 and (misses <= 2 * errors).all()
