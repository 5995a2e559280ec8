"""Symbols: whose they are, at the edges of their functions, and in very long expressions."""

import copy
import json
import pickle

import numpy as np
import pytest

import noisegrad as ng
from noisegrad.circuit import circuit_from_data, circuit_to_data, parameters_of, parse_noise, walk


def turned(angle, outputs):
    """A model of RY(angle(w, x)) with two weights and one input."""
    c = ng.Circuit(1)
    return ng.Model(c.ry(angle(c.weights(2), c.inputs(1)[0]), 0), outputs)


@pytest.mark.parametrize(
    "use",
    [
        lambda c, w: ng.NoiseModel().add("depolarizing", w).apply(c),
        lambda c, w: c.rx(np.sin(w) + 1, 0),
        lambda c, w: ng.Model(c, ng.Value(w)),
    ],
)
def test_a_weight_of_another_circuit_is_refused(use):
    first, second = (ng.ansatz.layered(1, 1) for _ in range(2))
    own, other = first.weights().flat[0], second.weights().flat[0]
    for circuit in (first.copy(), first.inverse(), first + second, pickle.loads(pickle.dumps(first))):
        with pytest.raises(ng.NoisegradError, match="weight 0 of another circuit"):
            use(circuit, other)
        use(circuit, own)
        use(circuit, copy.deepcopy(own))


@pytest.mark.parametrize("place", ["rotations", "encoding"])
@pytest.mark.parametrize(("weights", "inputs"), [(1, 0), (0, 1), (1, 1)])
def test_binding_never_moves_noise(place, weights, inputs):
    c, w, x = ng.Circuit(1), [0.3, 0.4], [0.5]
    (a, b), (u,) = c.weights(2), c.inputs(1)
    c.ry(a * u, 0).ry(b, 0).rx(u, 0)
    noise = ng.NoiseModel().add("depolarizing", 0.2, after=place)
    bound = c.bind(w if weights else None, x if inputs else None)
    loaded = circuit_from_data(json.loads(json.dumps(circuit_to_data(bound))))
    for circuit in (bound, bound.inverse().inverse(), loaded):
        value = ng.Model(circuit, ng.Z(0), noise)(None if weights else w, None if inputs else x)
        assert value == pytest.approx(
            np.cos(0.55) * np.cos(0.5) * (1 - 0.8 / 3) ** (1 + (place == "rotations"))
        )


@pytest.mark.parametrize(
    ("angle", "points", "slopes"),
    [
        (lambda w, x: np.arccos(x), [-1, 0.3, 1], [1, 1, 1]),
        (lambda w, x: 5 * np.arccos(x), [-1, 1], [25, 25]),  # a Chebyshev polynomial
        (lambda w, x: w[1] * np.arccos(0.1 * x), [10], [0.4]),
        (lambda w, x: 2 * np.arcsin(np.sqrt(x)), [0, 1], [-2, -2]),
        (lambda w, x: 2 * np.arccos(np.sqrt(x)), [0, 1], [2, 2]),
        (lambda w, x: np.arcsin(x), [-1, 1], [np.inf, -np.inf]),
        (lambda w, x: 1 + x**1.5, [0], [0]),
        (lambda w, x: 1 + x ** w[1], [0], [0]),
        (lambda w, x: 1 + x**0.3, [0], [-np.inf]),
    ],
)
def test_derivatives_at_an_edge_are_the_limits_from_inside(angle, points, slopes):
    values, pull = turned(angle, ng.Z(0)).vjp([0.0, 2.0], np.array(points, float)[:, None])
    np.testing.assert_allclose(values, np.cos(angle([0.0, 2.0], np.array(points, float))), atol=1e-12)
    d_weights, d_inputs = pull(np.ones(len(points)))
    np.testing.assert_allclose(d_inputs[:, 0], slopes, atol=1e-5)
    assert np.isfinite(d_weights).all()


def test_an_edge_in_one_run_leaves_the_others_as_they_are():
    model = turned(lambda w, x: np.arccos(w[0]) + w[1] * x, ng.Z(0))
    both = model.lockstep_vjp([[1, 0], [0.3, 0.2]], [[0.5]])[1](np.ones((2, 1)))[0]
    alone = model.lockstep_vjp([[0.3, 0.2]], [[0.5]])[1](np.ones((1, 1)))[0]
    assert both[0] == pytest.approx([1, 0], abs=1e-5)
    assert both[1].tolist() == alone[0].tolist()


@pytest.mark.parametrize(
    ("gamma", "at", "slope"),
    [(lambda w: 1 / (1 + np.exp(-w)), 37, 0), (lambda w: 1 - np.exp(-w), 40, 0), (lambda w: w, 1, -np.inf)],
)
def test_damping_that_only_rounds_to_one_has_a_small_gradient(gamma, at, slope):
    c = ng.Circuit(1).h(0)
    c.amplitude_damping(gamma(c.weights(1)[0]), 0)
    value, gradient = ng.Model(c, ng.X(0)).value_and_grad([at])
    assert (value, gradient[0]) == pytest.approx((0, slope), abs=1e-7)


def test_a_negated_symbol_prints_with_a_sign():
    (weight,) = ng.Circuit(1).weights(1)
    assert repr(-weight / 8) == "0.125*-w[0]"


def test_a_power_of_a_negative_number_is_still_refused():
    with pytest.raises(ng.NoisegradError, match="not finite"):
        turned(lambda w, x: x**1.5, ng.Z(0))([0, 0], [-1.0])


@pytest.mark.parametrize("method", [None, "trajectories:4"])
@pytest.mark.parametrize("size", [1e170, 1e-170, 1.0])
def test_amplitudes_of_any_size(size, method):
    model = ng.Model(ng.encoding.amplitude(1), ng.X(0), method=method)
    assert model(None, [size, size]) == pytest.approx(1)
    value, pull = model.vjp(None, [size, 2 * size])
    assert (value, *(size * pull(1.0)[1])) == pytest.approx((0.8, 0.48, -0.24))
    with pytest.raises(ng.NoisegradError, match="norm"):
        model(None, [0, 0])


@pytest.mark.parametrize(
    "use", [lambda w: w[0] == 0, lambda w: w[0] != 1.5, lambda w: w[0] == w[1], lambda w: w == 0]
)
def test_a_symbol_is_not_compared(use):
    with pytest.raises(ng.NoisegradError, match="no value"):
        use(ng.Circuit(1).weights(2))


def test_ten_thousand_features_are_pickled_printed_and_trained():
    c = ng.Circuit(1)
    hidden = np.tanh(c.weights(10_000) @ c.inputs(10_000))
    c.ry(hidden, 0).rx(2 * hidden, 0)
    again, alone = pickle.loads(pickle.dumps([c, hidden]))
    assert len(list(walk(parameters_of(again.operations)))) == len(list(walk([alone]))) + 1
    assert repr(alone) == repr(hidden) and len(repr(hidden)) < 500
    x = np.random.default_rng(0).normal(size=(8, 10_000)) / 100
    task = ng.Regression(again, x, x[:, 0])
    assert np.isfinite(ng.train(task, "depolarizing:0.01", steps=1).weights).all()


def test_long_sums_and_many_preparations_read_nothing_twice():
    total = sum(ng.Z(0) * k for k in range(1, 4)) + 1
    assert [term.coefficient for term in (total + total).terms] == [1, 2, 3, 1] * 2
    z = ng.Z(0)
    assert len(pickle.loads(pickle.dumps(sum([z] * 100_000))).terms) == 100_000
    c = ng.Circuit(3).prepare([0, 1], 0).x(1)
    with pytest.raises(ng.NoisegradError, match="x already acts on"):
        c.prepare([0, 1], 1)
    c.operations.pop()
    assert len(c.prepare([0, 1], 1).operations) == 2


def test_a_named_coherent_error_needs_no_placement():
    assert parse_noise("rx:0.1", ["rotations"]).rules == parse_noise("rx:0.1@rotations", []).rules
