"""The means and errors of trajectories, each against a plain formula or a closed form."""

import itertools

import numpy as np
import pytest
from scipy import stats

import noisegrad as ng
from noisegrad.engine.frontend.unravelling.averages import PairAverage, statistical_error


def averaged(values, norms, chunks=1):
    average = PairAverage()
    for part in zip(np.array_split(values, chunks), np.array_split(norms, chunks)):
        average.add(*part)
    return average


@pytest.mark.parametrize("num_pairs", [2, 3, 5])
def test_the_control_variate_brings_no_bias(num_pairs):
    """Over all the equally likely draws, the mean is exact. A coefficient fitted on its own pair would miss it."""
    values, norms = np.array([0.9, -0.2, 0.5]), np.array([1.5, 0.6, 0.9])
    draws = np.array(list(itertools.product(range(3), repeat=num_pairs))).T[..., None]
    assert averaged(values[draws], norms[draws]).mean.mean() == pytest.approx(values.mean(), abs=1e-13)


@pytest.mark.parametrize("chunks", [1, 3])
def test_the_running_sums_give_the_plain_mean_and_variance(chunks):
    rng = np.random.default_rng(0)
    norms = rng.uniform(0.5, 1.5, (7, 2, 1))
    values = norms * rng.normal(3, 1, (7, 2, 4))
    ratios = values / norms
    of_the_others = np.array([np.delete(ratios, pair, axis=0).mean(axis=0) for pair in range(7)])
    average = averaged(values, norms, chunks)
    np.testing.assert_allclose(average.mean, (values - of_the_others * (norms - 1)).mean(axis=0))
    np.testing.assert_allclose(
        average.variance, (values - ratios.mean(axis=0) * (norms - 1)).var(axis=0, ddof=1)
    )


@pytest.mark.parametrize("num_pairs", [2, 3, 8, 32, 10**6])
def test_the_error_is_never_narrower_than_students_interval(num_pairs):
    student = stats.t.ppf(0.975, num_pairs - 1) * np.sqrt(4 / num_pairs)
    widest = 1.001 if num_pairs > 1000 else 2.31
    assert (
        student
        <= statistical_error(np.array(4.0), np.array(0.0), np.array(0.0), num_pairs)
        <= widest * student
    )


def dephased(*strengths):
    """Wires in |+⟩ that each dephase twice. One input makes a batch of repeats."""
    circuit = ng.Circuit(len(strengths))
    x = circuit.inputs(1)[0]
    for wire, strength in enumerate(strengths):
        circuit.h(wire).rz(x, wire).phase_flip(strength, wire).phase_flip(strength, wire)
    return circuit


def test_light_cones_are_independent_and_their_variances_add():
    """Each term alone has the same scatter, so 40 of them in several cones scatter √40 times as much."""
    repeats = np.zeros((400, 1))
    method = ng.Trajectories(64)
    one = ng.Model(dephased(0.1), ng.X(0), method=method)(None, repeats)
    model = ng.Model(dephased(*[0.1] * 40), sum(map(ng.X, range(40))), method=method)
    values, errors = model.estimate(None, repeats)
    assert model.plan.live_qubits < 20
    assert values.std() == pytest.approx(np.sqrt(40) * one.std(), rel=0.15)
    assert 2 * values.std() < np.median(errors) < 3.5 * values.std()


def test_each_chunk_of_pairs_is_new_and_is_counted_once():
    """300 pairs run in three chunks. A pair's ⟨X⟩ is 1 or cos 2θ with equal probability, where cos θ = 1 − 2p."""
    model = ng.Model(dephased(0.1), ng.X(0), method=ng.Trajectories(600))
    values = model(None, np.zeros((400, 1)))
    deviation = (1 - np.cos(2 * np.arccos(0.8))) / 2 / np.sqrt(300)
    assert values.std() == pytest.approx(deviation, rel=0.1)
    assert values.mean() == pytest.approx(0.8**2, abs=4 * deviation / 20)


def test_mirrored_pairs_cancel_what_is_odd_in_the_noise():
    """One phase kick turns the state by ±θ, so every pair gives the exact mean."""
    circuit = ng.Circuit(1).h(0)
    circuit.rz(circuit.inputs(1)[0], 0).phase_flip(0.1, 0)
    values = ng.Model(circuit, ng.X(0), method="trajectories:4")(None, np.full((20, 1), 0.7))
    np.testing.assert_allclose(values, 0.8 * np.cos(0.7), atol=1e-13)


def test_the_error_counts_every_use_of_a_channel():
    """Two pairs may agree by chance, so the error is at least the range times the probability of any flip."""
    model = ng.Model(dephased(0.01), ng.X(0), method="trajectories:4")
    values, errors = model.estimate(None, np.zeros((200, 1)))
    assert errors.min() == pytest.approx(2 * 0.02)
    assert (abs(values - 0.98**2) <= errors).all()


def test_the_error_covers_a_mixed_initial_state():
    """Its random phases act even where no channel does."""
    circuit = ng.Circuit(2).prepare_density(np.diag([0.5, 0.3, 0.1, 0.1]), [0, 1])
    circuit.ry(circuit.inputs(1)[0], 0).h(1).cnot(0, 1)
    model, x = ng.Model(circuit, ng.Z(1)), np.full((300, 1), 0.4)
    values, errors = model.using("trajectories:16").estimate(None, x)
    assert values.std() > 0.01
    assert (abs(values - model(None, x[0])) <= errors).mean() >= 0.95
