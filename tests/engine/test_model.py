"""How a model is called: lockstep, threads, pullbacks, sampling, width and bad input."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import oracle
import pytest
from engine_circuits import draw, mean_z, ring

import noisegrad as ng
from noisegrad.engine.backends.density import program as pr


def assert_slope(function, gradient, point, tolerance=1e-7):
    direction = np.random.default_rng(1).normal(size=point.shape) / point.size**0.5
    slope = oracle.differentiate(lambda t: function(point + t[0] * direction), [0.0])[0]
    assert np.vdot(gradient, direction) == pytest.approx(slope, rel=tolerance, abs=1e-11)


@pytest.mark.parametrize(
    ("wires", "inputs", "reupload"), [(3, 0, 0), (3, 1, 1), (6, 0, 0), (6, 1, 0), (6, 1, 1)]
)
def test_a_run_in_lockstep_has_the_same_bits_whatever_its_neighbours(wires, inputs, reupload):
    rng = np.random.default_rng(0)
    models = [ng.Model(ring(wires, 4, inputs, reupload), [ng.Z(0), ng.X(1)], threads=n) for n in (1, 2)]
    weights, strengths = draw(models[0], 11), rng.uniform(0, 1, (11, len(models[0].sites)))
    strengths[4] = 1
    x = rng.normal(size=(11, 27, wires)) if inputs else None
    seeds = rng.normal(size=(11, 27, 2) if inputs else (11, 2))

    def results(model, runs):
        values, pull = model.lockstep_vjp(weights[runs], x[runs] if inputs else None, strengths[runs])
        return values, pull(seeds[runs])[0], pull.strengths(seeds[runs])

    together = results(models[1], slice(None))
    for runs in (slice(3, 4), slice(4, 5), slice(2, 9)):
        for some, every in zip(results(models[0], runs), together):
            np.testing.assert_array_equal(some, every[runs])
    expected = oracle.evaluate(
        models[0].circuit, models[0].outputs, weights[3], x[3, :2] if inputs else None, strengths[3]
    )
    np.testing.assert_allclose(together[0][3][: len(expected)], expected, atol=1e-11)


@pytest.mark.parametrize("batch", [1, 3, 37])
def test_a_batch_that_shares_its_observables_equals_a_loop(batch):
    model = ng.Model(ring(6, 3, inputs=True), [ng.Z(0), ng.X(3) @ ng.Y(1), mean_z(6)])
    rng = np.random.default_rng(0)
    weights, x, seeds = draw(model), rng.normal(size=(batch, 6)), rng.normal(size=(batch, 3))
    values, pull = model.vjp(weights, x)
    d_weights, d_inputs = pull(seeds)
    assert (
        pr.PROJECT
        in model._simulations.get(model.method, False, 128).planned.executable.program.instructions["opcode"]
    )
    np.testing.assert_allclose(
        values[-2:], oracle.evaluate(model.circuit, model.outputs, weights, x[-2:]), atol=1e-11
    )
    assert_slope(lambda w: np.vdot(model(w, x), seeds), d_weights, weights)
    assert_slope(lambda rows: np.vdot(model(weights, rows), seeds), d_inputs, x)
    by_weights, by_inputs = model.jacobian(weights, x)
    np.testing.assert_allclose(np.tensordot(seeds, by_weights, 2), d_weights, atol=1e-12)
    np.testing.assert_allclose(np.einsum("bk,bkd->bd", seeds, by_inputs), d_inputs, atol=1e-12)


@pytest.mark.parametrize("wires", [2, 6])
def test_a_pullback_outlives_later_calls_and_changes_to_its_arguments(wires):
    model = ng.Model(ring(wires, 4), mean_z(wires))
    weights = draw(model)
    expected = model.value_and_grad(weights)[1]
    _, pull = model.vjp(weights)
    np.testing.assert_array_equal(pull(1.0)[0], expected)
    np.testing.assert_array_equal(pull(1.0)[0], expected)
    _, pull = model.vjp(weights)
    weights += 1
    model.vjp(weights)
    np.testing.assert_array_equal(pull(1.0)[0], expected)


def test_threads_change_nothing_and_may_share_a_model():
    alone, shared = (ng.Model(ring(8, 4), mean_z(8), threads=n) for n in (1, 3))
    weights = draw(alone, 6)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(shared.value_and_grad, weights))
    for each, (value, gradient) in zip(weights, results):
        assert value == alone(each)
        np.testing.assert_array_equal(gradient, alone.value_and_grad(each)[1])
    assert_slope(alone, gradient, each)


def test_threads_share_a_large_batch():
    alone, shared = (ng.Model(ring(4, 4, True, True), ng.Z(0), threads=n) for n in (1, 2))
    weights, x = draw(alone), np.random.default_rng(0).normal(size=(301, 4))
    (values, pull), (others, other_pull) = alone.vjp(weights, x), shared.vjp(weights, x)
    np.testing.assert_array_equal(values, others)
    for ours, theirs in zip(pull(values), other_pull(values)):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_threads_share_runs_that_share_their_inputs():
    alone, shared = (ng.Model(ring(4, 4, True, True), ng.Z(0), threads=n) for n in (1, 2))
    weights, x = draw(alone, 5), np.random.default_rng(0).normal(size=(61, 4))
    (values, pull), (others, other_pull) = alone.lockstep_vjp(weights, x), shared.lockstep_vjp(weights, x)
    for ours, theirs in zip((values, *pull(values)), (others, *other_pull(values))):
        np.testing.assert_array_equal(ours, theirs)


def test_a_two_layer_ring_on_a_hundred_shuffled_wires():
    circuit, number = ring(100, 2), np.random.default_rng(0).permutation(100).tolist()
    shuffled = circuit.replace(
        op._replace(wires=tuple(number[w] for w in op.wires)) for op in circuit.operations
    )
    plain, model = ng.Model(circuit, mean_z(100)), ng.Model(shuffled, mean_z(100))
    weights = draw(model) / 20
    value, gradient = model.value_and_grad(weights)
    assert model.plan.live_qubits <= 5
    assert value == pytest.approx(plain(weights), abs=1e-12)
    assert_slope(plain, gradient, weights)


def test_a_logarithm_does_not_underflow_on_a_thousand_wires():
    circuit = ng.Circuit(1000)
    for wire, angle in enumerate(circuit.weights(1000)):
        circuit.rx(angle, wire)
    for wire in range(999):
        circuit.cnot(wire, wire + 1)  # these fix |0…0⟩, so the closed form still holds
    model = ng.Model(circuit, ng.Log(ng.Zeros(range(1000))))
    weights = draw(model)
    value, gradient = model.value_and_grad(weights)
    assert value == pytest.approx(np.log(np.cos(weights / 2) ** 2).sum(), rel=1e-11) and value < -800
    np.testing.assert_allclose(gradient, -np.tan(weights / 2), rtol=1e-8, atol=1e-10)


def test_a_logarithm_survives_a_tiny_chance_on_every_wire():
    circuit = ng.Circuit(200)
    for wire, angle in enumerate(circuit.weights(200)):
        circuit.ry(angle, wire)
    value = ng.Model(circuit, ng.Log(ng.Zeros(range(200))))(np.full(200, 3.14159))
    assert value == pytest.approx(400 * np.log(np.cos(3.14159 / 2)), rel=1e-5)


@pytest.mark.parametrize("wires", [4, 16])
def test_samples_have_the_joint_statistics(wires):
    circuit = ring(wires, 2, inputs=True)
    circuit.readout(0.05, 0.2, 1)
    watched = [1, 0, wires - 1]
    model = ng.Model(circuit, ng.Probabilities(watched))
    weights, x = draw(model) / 6, np.random.default_rng(0).normal(size=(2, wires)) / 2
    bits = model.sample(weights, x, shots=4000, seed=1)
    assert bits.shape == (2, 4000, wires)
    np.testing.assert_array_equal(bits, model.sample(weights, x, shots=4000, seed=1))
    for rows, expected in zip(bits, model(weights, x)):
        counts = np.bincount(rows[:, watched] @ [4, 2, 1], minlength=8)
        np.testing.assert_allclose(counts / 4000, expected, atol=0.03)


def test_samples_of_a_wide_cat_state_agree_on_every_wire():
    circuit = ng.Circuit(60).h(0)
    for wire in range(58):
        circuit.cnot(wire, wire + 1)
    bits = ng.Model(circuit.h(59), ng.Z(0)).sample(shots=400, seed=0)
    assert (bits[:, :59] == bits[:, :1]).all()
    for fair in (bits[:, 0], bits[:, 59], bits[:, 0] ^ bits[:, 59]):
        assert 0.4 < fair.mean() < 0.6


def test_a_model_travels_to_workers():
    model = ng.Model(ng.Circuit(1).x(0), ng.Z(0))
    assert model() == -1
    assert pickle.loads(cloudpickle.dumps(model))() == -1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, w, x: m(w[0], x), r"weights have shape \(2, 3\).*\(1, 2, 3\)"),
        (lambda m, w, x: m(w), "needs inputs"),
        (lambda m, w, x: m(w, x[:, :1]), r"inputs have shape \(3, 1\)"),
        (lambda m, w, x: m(w, x[:0]), "inputs have shape"),
        (lambda m, w, x: m(w, x[None]), "inputs have shape"),
        (lambda m, w, x: m(w * np.nan, x), "NaN"),
        (lambda m, w, x: m(w, x + np.inf), "NaN or infinity"),
        (lambda m, w, x: m(w + 1j, x), "real numbers"),
        (lambda m, w, x: m("abc", x), "real numbers"),
        (lambda m, w, x: m(w, x, [0.1]), "strengths have shape"),
        (lambda m, w, x: m(w, x, m.strengths + 1), "amplitude_damping.*1.05"),
        (lambda m, w, x: m.lockstep(w, x), r"takes \(runs, 1, 2, 3\)"),
        (lambda m, w, x: m.lockstep(w[None], [x, x]), "inputs have shape"),
        (lambda m, w, x: m.vjp(w, x)[1](np.ones(2)), "cotangent has shape"),
        (lambda m, w, x: m.value_and_grad(w), "one bare observable"),
        (lambda m, w, x: m.sample(w, x, shots=0), "shots"),
        (lambda m, w, x: m.sample(w, x, shots=10**10), "limit"),
        (lambda m, w, x: m.sample(w, x, shots=1, seed=-1), "seed"),
        (lambda m, w, x: m.sample(w, x, shots=1, wires=[[0]]), "whole numbers"),
        (lambda m, w, x: m.state(w, x, [1, 1]), "distinct wires"),
        (lambda m, w, x: m.state(w, x, [0, 2]), "wire 2"),
        (lambda m, w, x: ng.Model(m.circuit, "Z0"), "must be an observable"),
        (lambda m, w, x: ng.Model(m.circuit, []), "at least one output"),
        (lambda m, w, x: ng.Model(m.circuit, ng.Z(0), noise=0.1), "NoiseModel"),
        (lambda m, w, x: ng.Model(m.circuit, ng.Z(0), memory="4GB"), "number of bytes"),
        (lambda m, w, x: ng.Model(m.circuit, ng.Value(ng.Circuit(1).weights(9)[8])), "weight 8"),
        (
            lambda m, w, x: ng.Model(m.circuit, ng.Value(np.log(m.circuit.weights()[0, 0, 0])))(-w, x),
            r"log\(-1\)",
        ),
    ],
)
def test_bad_input_names_its_cause(call, message):
    model = ng.Model(ring(2, 1, inputs=True), ng.Z(0))
    with pytest.raises(ng.NoisegradError, match=message):
        call(model, np.ones((1, 2, 3)), np.ones((3, 2)))


def test_outputs_whose_tables_have_the_same_entries_are_told_apart():
    twice_swap = ng.Hermitian(2 * np.eye(4)[[0, 2, 1, 3]], [0, 1])
    values = ng.Model(ng.Circuit(2).h(0), [ng.PauliExpectations([0]), ng.Log(twice_swap)])()
    np.testing.assert_allclose(values, [1, 1, 0, 0, 0], atol=1e-14)


def test_weights_for_several_runs_are_refused_with_the_calls_that_take_them():
    model = ng.Model(ng.ansatz.hardware_efficient(2, 1), ng.Z(0))
    weights = np.zeros((3, *model.weight_shape))
    with pytest.raises(ng.NoisegradError, match=r"weights\[0\].*model.lockstep"):
        model(weights)
    np.testing.assert_allclose(model.lockstep(weights), [model(weights[0])] * 3)
