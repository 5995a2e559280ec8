"""What every registered method promises. A new method needs one entry in `SETTINGS`, and is then tested here."""

import json
import pickle
import re
import tracemalloc
from typing import NamedTuple

import numpy as np
import numpy_method  # noqa: F401 (it registers a method)
import oracle
import pytest
from engine_circuits import draw, mean_z, ring

import noisegrad as ng
from noisegrad.engine import Feature, choose_method, method_from_data
from noisegrad.engine.api import REGISTRY


class Settings(NamedTuple):
    """A method where it is all but exact, and where it is visibly off."""

    tight: list[str]
    loose: list[str]


SETTINGS = {
    "exact": Settings(["exact"], []),
    "mpo": Settings(["mpo:64"], ["mpo:5"]),
    "mps": Settings(["mps:64:300:5"], ["mps:3:8:3"]),
    "pauli": Settings(["pauli:0"], ["pauli:0.03"]),
    "rounded": Settings(["rounded:40:2"], ["rounded:3:3"]),
    "trajectories": Settings(["trajectories:1000:5"], ["trajectories:16:3"]),
}
TIGHT = [text for each in SETTINGS.values() for text in each.tight]
LOOSE = [text for each in SETTINGS.values() for text in each.loose]


def test_every_registered_method_is_tested():
    assert set(SETTINGS) == set(REGISTRY)


def random_case(seed):
    rng = np.random.default_rng(seed)
    circuit = oracle.random_circuit(rng, 3, 5, weights=3, inputs=2, edges=False)
    return circuit, oracle.random_outputs(rng, circuit), rng.uniform(-2, 2, 3), rng.uniform(-2, 2, (2, 2))


@pytest.mark.parametrize("method", TIGHT)
@pytest.mark.parametrize("seed", range(4))
def test_every_kind_of_output_and_gradient_agrees_with_the_kraus_simulator(method, seed):
    circuit, outputs, weights, inputs = random_case(seed)
    model = ng.Model(circuit, outputs, method=method)
    values, errors = model.estimate(weights, inputs)
    expected = oracle.evaluate(circuit, outputs, weights, inputs)
    assert (abs(values - expected) <= 2.5 * errors + 1e-9).all() and np.median(errors) < 0.05

    cotangent = np.random.default_rng(seed).normal(size=values.shape)
    pullback = model.vjp(weights, inputs)[1]
    gradients = [*pullback(cotangent), pullback.strengths(cotangent)]
    expected = oracle.vjp(circuit, outputs, weights, inputs, cotangent)
    expected += (oracle.strength_gradient(circuit, outputs, weights, inputs, cotangent),)
    slack = 0.3 if model.method.random else 1e-6
    for gradient, truth in zip(gradients, expected):
        assert np.linalg.norm(gradient - truth) <= slack * max(np.linalg.norm(truth), 1)


@pytest.mark.parametrize("method", LOOSE)
def test_a_run_in_lockstep_gives_what_it_gives_alone_on_any_threads(method):
    model = ng.Model(ring(4, 2, inputs=True, reupload=True), [ng.Z(0), ng.X(1)], method=method)
    weights, inputs = draw(model, 3), np.random.default_rng(0).uniform(size=(5, 4))
    values, pullback = model.lockstep_vjp(weights, inputs)
    single = ng.Model(model.circuit, model.outputs, method=method, threads=1)
    for run in range(3):
        alone, its_pullback = single.lockstep_vjp(weights[run, None], inputs)
        np.testing.assert_array_equal(alone[0], values[run])
        np.testing.assert_array_equal(its_pullback(alone)[0][0], pullback(values)[0][run])


def feedback():
    circuit = ng.Circuit(2).ry(1.0, 0)
    bit = circuit.measure(0)
    with circuit.when(bit):
        circuit.x(1)
    return circuit, bit


def mid_circuit_measurement(method):
    circuit, bit = feedback()
    return ng.Model(circuit, [ng.Z(1), bit], method=method)(), [np.cos(1), np.sin(0.5) ** 2]


def postselection(method):
    circuit, bit = feedback()
    return ng.Model(circuit.postselect(bit), [ng.Z(1), ng.Success()], method=method)(), [-1, np.sin(0.5) ** 2]


def second_derivatives(method):
    circuit = ng.Circuit(1)
    circuit.ry(circuit.weights(1)[0], 0)
    return ng.Model(circuit, ng.Z(0), method=method).hessian([1.0]), [[-np.cos(1)]]


@pytest.mark.parametrize("method", TIGHT)
@pytest.mark.parametrize(
    ("feature", "use", "named"),
    [
        (Feature.MID_CIRCUIT_MEASUREMENT, mid_circuit_measurement, "mid-circuit measurement"),
        (Feature.POSTSELECTION, postselection, "postselection"),
        (Feature.SECOND_DERIVATIVES, second_derivatives, "second derivatives"),
    ],
)
def test_a_feature_works_or_is_refused_by_name(method, feature, use, named):
    if feature in choose_method(method).features:
        np.testing.assert_allclose(*use(method), atol=1e-9)
    else:
        with pytest.raises(ng.NoisegradError, match=named):
            use(method)


@pytest.mark.parametrize("method", TIGHT)
def test_samples_of_many_wires_are_right_or_refused_for_their_size(method):
    circuit = ng.Circuit(15).h(0)
    for wire in range(14):
        circuit.cnot(wire, wire + 1)
    model = ng.Model(circuit, ng.Z(0), method=method, memory=2**28)
    if Feature.WIDE_SAMPLES in model.method.features or model.outcome_model().plan.fits:
        assert set(model.sample(shots=40, seed=0).sum(axis=1)) == {0, 15}
    else:
        with pytest.raises(ng.TooLargeError):
            model.sample(shots=40, seed=0)


@pytest.mark.parametrize("method", LOOSE)
def test_the_error_covers_the_truth_and_tightening_shrinks_it(method):
    exact = ng.Model(ring(5, 3), [mean_z(5), ng.X(0), ng.Y(1) @ ng.Z(2)])
    method = choose_method(method)
    covered, gaps, errors, tighter_errors = [], [], [], []
    for seed in range(30):
        weights = draw(exact, seed=seed) * (0.2 if seed % 2 else 1)
        value, error = exact.using(method.redrawn(seed)).estimate(weights, cross_check=False)
        gaps.append(abs(value - exact(weights)))
        covered.append(gaps[-1] <= error + 1e-12)
        errors.append(error)
        tighter_errors.append(
            exact.using(method.redrawn(seed).tightened(4)).estimate(weights, cross_check=False).error
        )
    assert np.mean(covered) >= 0.93 and np.mean(gaps) > 1e-4
    assert np.mean(tighter_errors) < 0.6 * np.mean(errors)


@pytest.mark.parametrize("method", ["exact", *LOOSE])
def test_many_samples_stay_within_the_memory_budget(method):
    budget = 2**21
    circuit = ring(2, 1, inputs=True)
    circuit.rx(circuit.inputs()[0] * circuit.weights()[0, 0, 0], 0)
    model = ng.Model(circuit, ng.Z(0), method=method, memory=budget)
    weights, inputs = (
        draw(model),
        np.random.default_rng(0).uniform(
            size=({"rounded:3:3": 100, "mpo:5": 500, "mps:3:8:3": 100}.get(method, 4000), 2)
        ),
    )
    model.vjp(weights, inputs[:50])[1](np.ones(50))  # planning is not part of the budget
    tracemalloc.start()
    values, pullback = model.vjp(weights, inputs)
    gradient = pullback(np.ones(len(inputs)))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < budget + 8 * inputs.nbytes

    roomy_values, roomy_pullback = ng.Model(circuit, ng.Z(0), method=method).vjp(weights, inputs)
    np.testing.assert_allclose(values, roomy_values, atol=1e-12)
    np.testing.assert_allclose(gradient, roomy_pullback(np.ones(len(inputs)))[0], atol=1e-9)


@pytest.mark.parametrize("method", TIGHT)
def test_a_job_that_cannot_fit_is_refused(method):
    circuit = ng.ansatz.lattice(18, 8, "grid")
    model = ng.Model(
        circuit, mean_z(18), ng.NoiseModel().add("depolarizing", 0.001), method=method, memory=2**20
    )
    with pytest.raises(ng.TooLargeError, match=r"memory|budget"):
        model.value_and_grad(draw(model))


@pytest.mark.parametrize("text", TIGHT + LOOSE)
def test_a_method_is_saved_with_all_its_settings(text):
    method = choose_method(text)
    assert str(method) == text
    assert method_from_data(json.loads(json.dumps(method.to_data()))) == method
    model = ng.Model(ring(2, 1), ng.Z(0), method=method)
    value = model(draw(model))
    assert pickle.loads(pickle.dumps(model))(draw(model)) == value


@pytest.mark.parametrize("text", TIGHT + LOOSE)
def test_a_method_says_whether_it_is_random(text):
    method = choose_method(text)
    assert (method.redrawn(1) != method.redrawn(2)) == method.random
    assert method.redrawn(1).label == method.label


@pytest.mark.parametrize("name", ["mps", "mpo", "trajectories", "pauli"])
def test_a_method_without_its_setting_gets_an_example_that_works(name):
    with pytest.raises(ng.NoisegradError) as refusal:
        choose_method(name)
    example = re.search(f"'({name}:.*?)'", str(refusal.value))[1]
    assert choose_method(example).name == name


def test_a_refusal_to_sample_many_wires_names_the_method_that_can():
    ghz = ng.Circuit(30).h(0)
    for wire in range(29):
        ghz.cnot(wire, wire + 1)
    model = ng.Model(ghz, ng.Z(0), "phase_flip:0.1@entanglers", method="mpo:8")
    with pytest.raises(ng.TooLargeError, match="mps:32"):
        model.sample(shots=10)
    assert set(model.using("mps:32").sample(shots=10, seed=0).sum(axis=1)) == {0, 30}


def test_settings_may_be_named_and_unknown_ones_are_refused():
    assert choose_method("trajectories: 8 : seed=3") == ng.Trajectories(8, 3)
    with pytest.raises(ng.NoisegradError, match="Cannot read the method"):
        choose_method("trajectories:8:sed=3")
    with pytest.raises(ng.NoisegradError, match="Unknown method 'newer'"):
        method_from_data({"name": "newer"})
    with pytest.raises(ng.NoisegradError, match="does not have the settings"):
        method_from_data({"name": "pauli", "threshold": 0.1, "newer": 1})
