"""Pauli propagation against the plain Kraus simulator and the exact engine."""

import signal
import threading
import tracemalloc

import numpy as np
import oracle
import pytest
from engine_circuits import draw, mean_z, ring

import noisegrad as ng
from noisegrad.engine.backends.pauli import buckets, keys, propagation, stage
from noisegrad.engine.model.pullback import Pullback

EXACT = ng.PauliPropagation(0)


@pytest.fixture
def small_buckets(monkeypatch):
    """Many buckets and tasks, and stages that are cut short, even for few terms."""
    monkeypatch.setattr(buckets, "_TERMS_PER_BUCKET", 8)
    monkeypatch.setattr(buckets, "_MIN_TERMS_PER_THREAD", 160)
    monkeypatch.setattr(stage, "_MIN_TASK_TERMS", 20)
    monkeypatch.setattr(stage, "_MAX_BUCKET_GROWTH", 4)


def assert_same(model, weights, inputs=None, rng=None):
    """Threshold 0 against the exact engine, in values and every gradient."""
    (expected, theirs), (values, ours) = (m.vjp(weights, inputs) for m in (model, model.using(EXACT)))
    np.testing.assert_allclose(values, expected, atol=1e-10, rtol=0)
    np.testing.assert_allclose(model.using(EXACT)(weights, inputs), expected, atol=1e-10, rtol=0)
    cotangent = np.random.default_rng(0).normal(size=np.shape(values))
    for a, b in zip(
        [*ours(cotangent), ours.strengths(cotangent)], [*theirs(cotangent), theirs.strengths(cotangent)]
    ):
        if b is not None:
            np.testing.assert_allclose(a[np.isfinite(b)], b[np.isfinite(b)], atol=1e-10, rtol=1e-9)


@pytest.mark.parametrize("seed", range(28))
def test_threshold_zero_is_exact_on_random_circuits(small_buckets, seed):
    rng = np.random.default_rng(seed)
    circuit = oracle.random_circuit(rng, 1 + seed % 7, 5, 3, seed % 3)
    model = ng.Model(circuit, oracle.random_outputs(rng, circuit))
    weights = rng.uniform(-2, 2, 3) * (seed % 5 > 0)
    inputs = rng.uniform(-2, 2, (2, model.num_inputs)) if model.num_inputs else None
    assert_same(model, weights, inputs)
    if circuit.num_wires < 5:
        values, errors = model.using(EXACT).estimate(weights, inputs)
        expected = oracle.evaluate(circuit, model.outputs, weights, inputs)
        np.testing.assert_allclose(values, expected, atol=1e-10, rtol=0)
        assert (errors < 1e-9).all()


def scattered(seed, width):
    """A random circuit on six wires that lie far apart, with outputs that bring every wire into the keys."""
    rng = np.random.default_rng(seed)
    small, wires = oracle.random_circuit(rng, 6, 6, 3), rng.permutation(width)[:6].tolist()
    circuit = small.replace(op._replace(wires=tuple(wires[w] for w in op.wires)) for op in small.operations)
    circuit.num_wires = width
    outputs = [mean_z(width), ng.X(wires[0]) @ ng.Y(wires[1]), ng.Probabilities(wires[2:4])]
    return ng.Model(circuit, outputs), rng.uniform(-2, 2, 3)


@pytest.mark.parametrize("width", [30, 31, 32, 64, 130])
def test_keys_of_several_words(small_buckets, width):
    assert_same(*scattered(width, width))


def test_keys_are_compared_when_fingerprints_agree(monkeypatch):
    start = keys.KeyLayout.__init__

    def colliding(self, *arguments, **keywords):
        start(self, *arguments, **keywords)
        self._fingerprints = {wire: prints & 1 for wire, prints in self._fingerprints.items()}

    monkeypatch.setattr(keys.KeyLayout, "__init__", colliding)
    assert_same(*scattered(0, 70))


def test_a_device_with_readout_error():
    circuit = ng.ansatz.hardware_efficient(4, 2)
    device = ng.NoiseModel.from_backend("manila", transpile=True)
    model = ng.Model(circuit, [ng.Probabilities([0, 2]), ng.Z(3)], device)
    assert_same(model, draw(model))


def test_feedback_and_global_noise():
    circuit = ng.Circuit(5)
    w = circuit.weights(4)
    circuit.ry(w[0], 0).ry(w[1], 1).cnot(0, 1).cnot(1, 2).readout(0.1, 0.2, 1).global_depolarizing(0.1)
    bit = circuit.measure(1)
    with circuit.when(bit):
        circuit.ry(w[2], 0).rzz(w[3], 0, 2).amplitude_damping(0.2, 2)
    model = ng.Model(circuit, [ng.X(0) @ ng.Z(2), bit, ng.Probabilities([0, 1, 4])])
    assert_same(model, draw(model))
    with pytest.raises(ng.NoisegradError, match="cannot simulate postselect"):
        ng.Model(circuit.postselect(bit, 1), ng.Z(0), method=EXACT)(draw(model))


@pytest.mark.parametrize(
    "outputs", [ng.I(), ng.Value(0.5), 0 * ng.Z(0), ng.Log(ng.Zeros(range(3)))], ids=repr
)
def test_outputs_with_few_terms_or_none(outputs):
    model = ng.Model(ring(3, 2), outputs)
    assert_same(model, draw(model))
    assert model.using(EXACT).estimate(draw(model))[1] < 1e-11


@pytest.mark.parametrize("reupload", [False, True])
def test_batches_and_runs_do_not_depend_on_each_other_or_on_threads(small_buckets, reupload):
    circuit, outputs = ring(6, 3, True, reupload), [ng.Z(0), mean_z(6)]
    one, many = (ng.Model(circuit, outputs, method="pauli:0.01", threads=threads) for threads in (1, 3))
    weights, x = draw(one, 3), np.random.default_rng(1).uniform(0, 3, (3, 2, 6))
    values, pull = many.lockstep_vjp(weights, x)
    together = [values, *pull(np.ones(values.shape)), *many.lockstep_estimate(weights, x)]
    for run in range(3):
        for model in (one, many):
            values, pull = model.vjp(weights[run], x[run])
            alone = [values, *pull(np.ones(values.shape)), *model.estimate(weights[run], x[run])]
            for a, b in zip(alone, together):
                np.testing.assert_array_equal(a, b[run])
    np.testing.assert_allclose(one(weights[0], x[0])[1], one(weights[0], x[0, 1]), atol=1e-14)


def test_one_propagation_serves_a_batch(monkeypatch):
    runs, run = [], propagation.Propagation.run
    monkeypatch.setattr(
        propagation.Propagation, "run", lambda *given, **named: runs.append(run(*given, **named))
    )
    model = ng.Model(ring(5, 2, inputs=True), [ng.Z(0), ng.Z(3)], method="pauli:0.01")
    values, pull = model.vjp(draw(model), np.ones((50, 5)))
    pull(values)
    assert len(runs) == 1


def test_a_jacobian():
    model = ng.Model(ring(4, 2, inputs=True), [ng.Z(0), ng.Probabilities([1, 2]), ng.Log(ng.Zeros([3]))])
    weights, x = draw(model), np.random.default_rng(1).uniform(0, 3, (2, 4))
    for ours, theirs in zip(model.using(EXACT).jacobian(weights, x), model.jacobian(weights, x)):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


def energy_model(wires, layers, layout, noise=None, **settings):
    couplings = sum(ng.Z(a) @ ng.Z(b) for a, b in ng.ansatz.edges(wires, layout))
    energy = -couplings - sum(map(ng.X, range(wires)))
    rules = noise and ng.NoiseModel().add(*noise, after="layers")
    return ng.Model(ng.ansatz.lattice(wires, layers, layout), energy, rules, **settings)


@pytest.mark.parametrize("layout", ["ring", "grid"])
def test_gradients_are_accurate_at_a_loose_threshold(layout):
    model = energy_model(9, 4, layout, ("depolarizing", 0.02))
    truth, found = (m.value_and_grad(draw(model))[1] for m in (model, model.using("pauli:1e-3")))
    assert 0 < np.linalg.norm(found - truth) < 0.02 * np.linalg.norm(truth)


def test_gradients_are_right_where_every_angle_and_strength_is_zero():
    noise = ng.NoiseModel().add("amplitude_damping", 0.0, after="layers")
    model = ng.Model(ng.ansatz.hardware_efficient(5, 3), ng.X(1) + ng.Y(2) @ ng.Z(3) + ng.Z(0), noise)
    model = ng.Model(ng.Circuit(5).x(0) + model.circuit, model.outputs[0])
    weights = np.zeros(model.weight_shape)
    ours, theirs = (m.vjp(weights, strengths=m.strengths)[1] for m in (model.using("pauli:0.01"), model))
    assert theirs(1.0)[0].any() and theirs.strengths(1.0).any()
    np.testing.assert_allclose(ours.strengths(1.0), theirs.strengths(1.0), atol=1e-12)
    np.testing.assert_allclose(ours(1.0)[0], theirs(1.0)[0], atol=1e-12)


def test_free_strengths_keep_no_more_terms():
    model = energy_model(6, 4, "ring", ("amplitude_damping", 0.02), method="pauli:0.01")
    (a, slope), (b, other) = (model.value_and_grad(draw(model), own) for own in (None, model.strengths))
    np.testing.assert_allclose(np.append(a, slope), np.append(b, other), atol=1e-13)


def test_the_estimate_covers_the_error_and_is_not_far_above_it():
    ratios, rng = [], np.random.default_rng(7)
    for noise in (None, ("depolarizing", 0.02), ("amplitude_damping", 0.005)):
        model = energy_model(7, 6, "ring", noise)
        shape = model.weight_shape
        for weights in (rng.uniform(-3, 3, shape), rng.normal(0, 0.2, shape), np.full(shape, 0.6)):
            for threshold in (1, 0.3, 0.03, 0.01, 0.003, 0.001):
                loose = model.using(ng.PauliPropagation(threshold))
                value, error = loose.estimate(weights, cross_check=False)
                assert value == loose(weights)
                ratios.append(error / abs(value - model(weights)))
    assert np.mean(np.array(ratios) >= 1) >= 0.95 and np.median(ratios) < 10


def test_thresholds_that_agree_on_nothing_do_not_pass_for_converged():
    circuit = ng.Circuit(12)
    for _ in range(20):
        for wire in range(12):
            circuit.rx(0.7, wire)
        for wire in range(12):
            circuit.rzz(-np.pi / 2, wire, (wire + 1) % 12)
        circuit.end_layer()
    model = ng.Model(circuit, ng.Z(0), ng.NoiseModel().add("depolarizing", 0.01, after="layers"))
    for threshold in (1e-2, 3e-3, 1e-3, 3e-4):
        value, error = model.using(ng.PauliPropagation(threshold)).estimate(cross_check=False)
        assert 0.15 < 0.209 - value < error  # the exact method gives 0.209, slowly


@pytest.mark.parametrize("threshold", [0.03, 0.01, 0.003, 0.001])
def test_steps_too_small_to_branch_do_not_pass_for_converged(threshold):
    circuit = ng.Circuit(4)
    for _ in range(150):
        for wire in range(4):
            circuit.rzz(0.005, wire, (wire + 1) % 4).rx(0.008, wire)
    value, error = ng.Model(circuit, ng.Z(0), method=ng.PauliPropagation(threshold)).estimate(
        cross_check=False
    )
    assert 0.01 < abs(value - ng.Model(circuit, ng.Z(0))()) < error


def test_the_estimate_sees_what_an_optimiser_has_exploited():
    model = energy_model(8, 5, "ring", ("depolarizing", 0.01))
    loose, weights = model.using("pauli:0.05"), 0.1 * draw(model)
    for _ in range(60):
        weights -= 0.05 * np.sign(loose.value_and_grad(weights)[1])
    value, error = loose.estimate(weights, cross_check=False)
    assert 0.01 < abs(value - model(weights)) < error


def test_the_threshold_is_relative_to_the_output():
    model = ng.Model(ring(5, 3), [mean_z(5), 1000 * mean_z(5) + 7], method="pauli:0.02")
    values, errors = model.estimate(draw(model), cross_check=False)
    np.testing.assert_allclose([values[1], errors[1]], [1000 * values[0] + 7, 1000 * errors[0]])


def test_a_logarithm_that_is_lost_has_no_finite_error():
    model = ng.Model(ng.Circuit(2).h(0).cnot(0, 1).rx(0.2, 1).cnot(0, 1).h(0), ng.Log(ng.Y(1) * -1))
    value, error = model.using("pauli:0.5").estimate(cross_check=False)
    assert np.isfinite(value) and error == np.inf
    assert (
        ng.Model(ng.Circuit(1).x(0), ng.Log(ng.Zeros([0])), method="pauli:0.01").estimate(cross_check=False)[
            1
        ]
        == np.inf
    )


def test_a_tight_budget_changes_no_bit_and_holds():
    roomy, tight = (energy_model(7, 14, "ring", method="pauli:0.003", memory=m) for m in (None, 24 * 2**20))
    wide, weights = energy_model(20, 8, "grid", method="pauli:1e-7", memory=24 * 2**20), draw(roomy)
    expected, _ = roomy.value_and_grad(weights), tight.plan
    tape = roomy._simulations.budget.idle_bytes()
    tracemalloc.start()
    found = tight.value_and_grad(weights)
    del tight
    with pytest.raises(ng.TooLargeError, match=r"budget of 24 MiB\. A larger threshold"):
        wide(draw(wide))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 26 * 2**20 < tape
    np.testing.assert_array_equal(np.append(*found), np.append(*expected))


def reuploading():
    layer = ng.encoding.angle(4) + ng.ansatz.hardware_efficient(4, 1)
    return layer + layer


@pytest.mark.parametrize(
    ("circuit", "outputs", "rows"),
    [
        (ng.encoding.angle(40) + ng.ansatz.hardware_efficient(40, 1), mean_z(40), 1000),
        (reuploading(), ng.Z(0), 600),
        (ng.encoding.amplitude(5) + ng.ansatz.hardware_efficient(5, 1), ng.Z(0), 400),
        (ng.encoding.angle(5) + ng.ansatz.hardware_efficient(5, 1), ng.Probabilities(range(5)), 1500),
    ],
    ids=["inputs at the start", "re-uploading", "amplitudes", "many outputs"],
)
def test_many_rows_stay_within_the_budget(circuit, outputs, rows):
    budget = 3 * 2**20
    roomy, tight = (
        ng.Model(circuit, outputs, method="pauli:0.01", memory=m, threads=1) for m in (None, budget)
    )
    weights, x = 0.2 * draw(roomy), np.random.default_rng(0).random((rows, roomy.num_inputs))

    def everything(model, x):
        values, pull = model.vjp(weights, x)
        return [values, *pull(np.ones(values.shape))]

    expected = everything(roomy, x)
    everything(tight, x[:30])
    tracemalloc.start()
    results = everything(tight, x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < budget + 2 * x.nbytes + 3 * expected[0].nbytes  # the arguments and results come on top
    for result, truth in zip(results, expected):
        np.testing.assert_allclose(result, truth, atol=1e-9)


def test_work_is_counted_alike_and_limited(monkeypatch):
    monkeypatch.setattr(stage, "_MAX_BUCKET_GROWTH", 2)

    def spent(threads, allowance=np.inf):
        model = energy_model(20, 5, "grid", method="pauli:0.002", threads=threads)
        pull = Pullback(model._simulations, model.method, 0.2 * draw(model), None, None, False)
        pull.call.allowance = allowance
        pull.estimate()
        return pull.call.spent

    whole = spent(1)
    assert whole == spent(2) > 0
    with pytest.raises(ng.TooLargeError, match="allowed"):
        spent(2, whole / 2)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_call_and_leaves_the_model_usable(threads):
    model = energy_model(36, 12, "grid", method="pauli:0.05", threads=threads)
    expected = model(draw(model))
    threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.using("pauli:3e-5")(draw(model))
    assert model(draw(model)) == expected


def test_what_cannot_be_done_is_refused_by_name():
    circuit = ring(30, 1)
    weights = np.zeros(circuit.weight_shape)
    for outputs in (ng.Log(ng.Zeros(range(30))), ng.Probabilities(range(17))):
        with pytest.raises(ng.TooLargeError, match="projectors on up to 20 wires, Probabilities and"):
            ng.Model(circuit, outputs, method="pauli:0.01")(weights)
    with pytest.raises(ng.TooLargeError, match="samples on 16"):
        ng.Model(circuit, ng.Z(0), method="pauli:0.01").sample(weights, shots=2)


def test_bad_numbers_are_refused():
    for threshold in (-1e-3, 2, np.nan, "small", None):
        with pytest.raises(ng.NoisegradError, match="threshold"):
            ng.PauliPropagation(threshold)
    model = ng.Model(ring(3, 2), ng.Z(0), method=ng.PauliPropagation(1e-4))
    assert str(model.method) == "pauli:0.0001" and "pauli:0.0001" in str(model.plan)
    with pytest.raises(ng.NoisegradError, match="NaN"):
        model(np.full(model.weight_shape, np.nan))
    with pytest.raises(ng.NoisegradError, match="must lie in"):
        model(draw(model), strengths=model.strengths + 1)


def test_a_projector_is_not_expanded_past_the_budget():
    model = ng.Model(ng.Circuit(20).h(0), ng.Zeros(range(20)), method="pauli:1e-3", memory=2**24)
    with pytest.raises(ng.TooLargeError, match="to write these outputs as Pauli strings"):
        model()
