"""State vectors against the plain Kraus simulator, the dense engine and closed forms."""

import signal
import threading

import numpy as np
import oracle
import pytest
from random_circuits import random_circuit, random_outputs

import noisegrad as ng
from noisegrad.engine.backends.density import DensitySimulation
from noisegrad.engine.backends.statevector import StateVectorSimulation, compiled_cone, executor
from noisegrad.engine.frontend.prepare import with_front_end
from noisegrad.engine.select import exact


@pytest.fixture
def vectors(monkeypatch):
    """Exact models take a state vector however small they are, in memory that starts as NaN."""

    monkeypatch.setattr(executor, "aligned_empty", lambda size: np.full(size, np.nan))
    monkeypatch.setattr(
        exact, "exact_simulation", lambda problem, _: with_front_end(problem, StateVectorSimulation)
    )


class Dense(ng.engine.Exact):
    prepare = staticmethod(DensitySimulation)


def pure_circuit(rng, wires, depth, inputs=0, readout=False):
    circuit = random_circuit(rng, wires, depth, 3, inputs, noise=0)
    circuit = circuit.replace([op for op in circuit.operations if not op.kind.takes_density])
    for wire in rng.integers(wires, size=wires * readout):
        circuit.readout(*rng.uniform(0, 0.2, 2), wire)
    return circuit


def arguments(rng, model, *runs):
    inputs = rng.uniform(-2, 2, (3, model.num_inputs)) if model.num_inputs else None
    return rng.uniform(-2, 2, runs + model.weight_shape), inputs


def everything(model, weights, inputs, cotangent, strengths=None):
    values, pull = model.vjp(weights, inputs, strengths)
    gradients = [g for g in pull(cotangent) if g is not None]
    gradients += [] if strengths is None else [pull.strengths(cotangent)]
    return np.concatenate([np.ravel(array) for array in (values, *gradients)])


@pytest.mark.parametrize("seed", range(24))
def test_random_circuits(vectors, seed):
    rng = np.random.default_rng(seed)
    circuit = pure_circuit(rng, 1 + seed % 6, 7, seed % 2 * 2, readout=seed % 4 > 1)
    model = ng.Model(circuit, random_outputs(rng, circuit))
    weights, inputs = arguments(rng, model)
    expected = oracle.evaluate(circuit, model.outputs, weights, inputs)
    np.testing.assert_allclose(model(weights, inputs), expected, atol=1e-11, rtol=0)
    given = weights, inputs, rng.normal(size=expected.shape), model.strengths if seed % 8 > 3 else None
    np.testing.assert_allclose(
        everything(model, *given), everything(model.using(Dense()), *given), atol=1e-10
    )


@pytest.mark.parametrize("seed", range(8))
def test_tiles_and_threads_change_nothing(vectors, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    circuit = pure_circuit(rng, 10 + seed % 3, 12, seed % 2, readout=seed > 5)
    outputs = random_outputs(rng, circuit)
    whole = ng.Model(circuit, outputs)
    weights, inputs = arguments(rng, whole)
    given = weights, inputs, rng.normal(size=whole(weights, inputs).shape)
    expected = everything(whole, *given)
    monkeypatch.setattr(compiled_cone, "TILE_BITS", 7 + seed % 2)
    monkeypatch.setattr(executor, "WORTH_A_THREAD_SECONDS", 0)
    one, three = (everything(ng.Model(circuit, outputs, threads=n), *given) for n in (1, 3))
    np.testing.assert_allclose(one, expected, atol=1e-11)
    np.testing.assert_array_equal(one, three)


def plain_state(circuit, weights):
    """The amplitudes, by one NumPy product for each gate."""
    state = np.zeros((2,) * circuit.num_wires, complex)
    state.flat[0] = 1
    for op in circuit.bind(weights).operations:
        state = oracle.act(op.kind.kraus(*op.parameters)[0], state, op.wires)
    return state


def deep(wires, layers, link="cz"):
    circuit = ng.Circuit(wires)
    for layer in circuit.weights((layers, wires, 2)):
        for wire in range(wires):
            circuit.ry(layer[wire, 0], wire).rz(layer[wire, 1], wire)
        for wire in range(wires):
            circuit.add(link, wire, (wire + 1) % wires)
    return circuit


@pytest.mark.parametrize("link", ["cz", "cnot"])
def test_a_deep_circuit_past_the_dense_engine(link):
    circuit, rng = deep(16, 9, link), np.random.default_rng(0)
    model = ng.Model(circuit, ng.Pauli("XZ", [3, 12]))
    assert "state vector" in model.plan.method
    weights, direction = rng.normal(size=(2, *circuit.weight_shape))
    value, gradient = model.value_and_grad(weights)
    state = plain_state(circuit, weights)
    assert value == pytest.approx(
        np.vdot(state, oracle.act(oracle.pauli("XZ"), state, [3, 12])).real, abs=1e-12
    )
    slope = oracle.differentiate(lambda t: model(weights + t * direction), 0.0)
    assert (gradient * direction).sum() == pytest.approx(slope, abs=1e-8)
    assert model.estimate(weights) == (value, 0)


def test_the_cheaper_engine_is_chosen():
    def method(circuit, *noise):
        rules = ng.NoiseModel().add(*noise) if noise else None
        return ng.Model(circuit, sum(map(ng.Z, range(circuit.num_wires))), rules).plan.method

    assert "Pauli basis" in method(deep(3, 20)) and "Pauli basis" in method(deep(40, 2))
    assert "Pauli basis" in method(deep(7, 8), "depolarizing", 0.01)
    for noise in (), ("readout", 0.01), ("depolarizing", 0.0):
        assert "state vector" in method(deep(14, 14), *noise)


def test_no_contraction_is_planned_for_thousands_of_long_strings(monkeypatch):
    """As in a molecule. On a shallow circuit the search for one would take minutes."""
    monkeypatch.delattr("noisegrad.engine.select.choice.make_survey")
    words = np.random.default_rng(0).choice(list("XYZ"), (6000, 16))
    energy = ng.Observable([term for word in words for term in ng.Pauli("".join(word), range(16)).terms])
    circuit = ng.ansatz.lattice(16, 3, "chain")
    assert "state vector" in ng.Model(circuit, energy).plan.method
    noisy = ng.Model(circuit, energy, ng.NoiseModel().add("depolarizing", 0.01), tolerance=0.1)
    assert not noisy.exact_at_once(np.zeros(circuit.weight_shape))


def test_a_state_that_exceeds_the_budget_is_refused():
    model = ng.Model(deep(18, 20), ng.Z(0), memory=6 * 2**20)
    with pytest.raises(ng.TooLargeError, match=r"18 qubits live and needs 8 MiB.*tolerance"):
        model(np.zeros(model.weight_shape))
    assert ng.Model(deep(28, 30), ng.Z(0), memory=8.1 * 2**30).plan.fits


def test_light_cones_serve_a_wide_circuit(vectors):
    circuit, rng = deep(60, 3), np.random.default_rng(0)
    model = ng.Model(circuit, [sum(map(ng.Z, range(60))), ng.Pauli("XY", [0, 30]), ng.Probabilities([7, 8])])
    assert model.plan.live_qubits <= 14
    given = *arguments(rng, model), rng.normal(size=6)
    np.testing.assert_allclose(
        everything(model, *given), everything(model.using(Dense()), *given), atol=1e-11
    )


@pytest.mark.parametrize("free", [False, True])
def test_wide_products_under_readout_error(vectors, free):
    rng, wires = np.random.default_rng(0), range(8)
    circuit = pure_circuit(rng, 8, 5, readout=True)
    joint = ng.Hermitian(np.cov(rng.normal(size=(4, 9))), [0, 5]) @ ng.Projector("+0rl1-", [1, 2, 3, 4, 6, 7])
    outputs = [ng.Projector("01+-rl01", wires), ng.Pauli("XYZXYZXY"), joint, ng.Log(ng.Zeros(wires))]
    model = ng.Model(circuit, outputs)
    given = *arguments(rng, model), rng.normal(size=4), model.strengths if free else None
    np.testing.assert_allclose(
        everything(model, *given), everything(model.using(Dense()), *given), atol=1e-10
    )


def test_a_run_in_lockstep_has_the_same_bits_as_alone(vectors):
    rng = np.random.default_rng(3)
    circuit = pure_circuit(rng, 6, 8, 2, readout=True)
    model = ng.Model(circuit, random_outputs(rng, circuit))
    weights, inputs = arguments(rng, model, 5)
    values, pull = model.lockstep_vjp(weights, inputs)
    alone, own = model.lockstep_vjp(weights[3:4], inputs)
    for many, one in zip((values, *pull(values)), (alone, *own(alone))):
        np.testing.assert_array_equal(many[3:4], one)


def test_samples_on_many_wires(vectors):
    circuit = ng.Circuit(16).ry(1.0, 0)
    circuit.rx(circuit.inputs(1)[0], 15)
    for wire in range(14):
        circuit.cnot(wire, wire + 1)
    bits = ng.Model(circuit.readout(0.25, 0.0, 3), ng.Z(0)).sample(None, [[0], [np.pi]], shots=4000, seed=0)
    assert (np.delete(bits, [3, 15], axis=2) == bits[..., :1]).all() and (bits[..., 15].T == [0, 1]).all()
    one = np.sin(0.5) ** 2
    assert bits[..., [0, 3]].mean(axis=(0, 1)) == pytest.approx([one, one + 0.25 * (1 - one)], abs=0.02)


def test_784_amplitudes_with_their_gradient():
    rng = np.random.default_rng(0)
    model = ng.Model(ng.circuit.encoding.amplitude(10, 784) + deep(10, 1).bind(np.zeros((1, 10, 2))), ng.Z(0))
    x = rng.normal(size=(2, 784))
    signs, squares = np.where(np.arange(784) < 512, 1, -1), (x * x).sum(axis=1)
    values, pull = model.vjp(None, x)
    np.testing.assert_allclose(values, x * x @ signs / squares, atol=1e-13)
    np.testing.assert_allclose(
        pull(np.ones(2))[1], 2 * x * (signs - values[:, None]) / squares[:, None], atol=1e-13
    )


def test_excitations_from_pennylane_are_one_step_each(vectors):
    qml = pytest.importorskip("pennylane")

    def ansatz(weights):
        qml.X(0), qml.X(1)
        qml.DoubleExcitation(weights[0], [0, 1, 4, 5]), qml.DoubleExcitation(weights[1], [0, 1, 2, 5])
        qml.SingleExcitation(weights[2], [1, 3]), qml.SingleExcitation(weights[0], [0, 2])
        return qml.expval(qml.X(1) @ qml.X(3) + qml.Z(2))

    node, weights = qml.QNode(ansatz, qml.device("default.qubit", wires=6)), np.array([0.3, -1.1, 0.7])
    model = ng.Model(
        ng.from_pennylane(node, weights=(3,)), [ng.Pauli("XX", [1, 3]) + ng.Z(2), ng.Zeros(range(6))]
    )
    assert model(weights)[0] == pytest.approx(node(weights), abs=1e-12)
    (cone,) = model._simulations.get(model.method, False, 0).backend.cones
    assert len(cone.compiled.schedule(np.empty(0)).program.blocks) <= 8


def test_ctrl_c_ends_a_long_call():
    model = ng.Model(
        deep(16, 12), ng.Z(0), ng.NoiseModel().add("depolarizing", 0.01), method="trajectories:4"
    )
    weights = np.ones(model.weight_shape)
    expected = model(weights)
    threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.using("trajectories:100000000").value_and_grad(weights)
    assert model(weights) == expected


def test_several_padded_preparations(vectors):
    circuit = ng.Circuit(6)
    x = circuit.inputs(5)
    circuit.prepare([x[0], 0.5, x[1], 0], [4, 1]).prepare([0.6, 0.8j], [2]).prepare(
        [x[2], x[3] * x[4], 0, 0], [0, 5]
    )
    circuit = circuit.prepare([x[3], x[4]], [3]) + deep(6, 2)
    model, rng = ng.Model(circuit, [ng.Z(0) @ ng.X(4), ng.Y(5)]), np.random.default_rng(0)
    given = *arguments(rng, model), rng.normal(size=(3, 2))
    np.testing.assert_allclose(
        everything(model, *given), everything(model.using(Dense()), *given), atol=1e-11
    )


def test_runs_in_lockstep_share_encoded_amplitudes(vectors):
    model = ng.Model(ng.encoding.amplitude(3, 6) + deep(3, 2), ng.X(1))
    weights, inputs = arguments(np.random.default_rng(0), model, 2)
    values, pull = model.lockstep_vjp(weights, inputs)
    expected, expected_pull = model.using(Dense()).lockstep_vjp(weights, inputs)
    for found, wanted in zip((values, *pull(values)), (expected, *expected_pull(values))):
        np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_a_method_without_samples_of_its_own_draws_them_from_its_probabilities():
    circuit = ng.Circuit(15).x(3).h(7)
    bits = ng.Model(circuit, ng.Z(0), method="pauli:0").sample(shots=400, seed=0)
    assert bits[:, 3].all() and not np.delete(bits, [3, 7], axis=1).any()
    assert bits[:, 7].mean() == pytest.approx(0.5, abs=0.08)
