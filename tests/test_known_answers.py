"""Faults that users have met in other simulators, each cut down to a case with a known answer."""

import gc
import tracemalloc

import numpy as np
import oracle
import pytest

import noisegrad as ng
from noisegrad.circuit import CHANNELS

NO_WEIGHTS = np.empty(0)
ONE_STRENGTH = [name for name, kind in CHANNELS.items() if len(kind.parameters) == kind.num_wires == 1]
BLOCH = [ng.X(0), ng.Y(0), ng.Z(0)]


def exactly(expected):
    return pytest.approx(expected, abs=1e-13)


def test_no_kraus_term_is_lost():
    c = ng.Circuit(1)
    model = ng.Model(c.x(0).depolarizing(c.weights(1)[0], 0), ng.Probabilities([0]))
    assert model([0.2]) == exactly([2 / 15, 13 / 15])
    assert model.jacobian([0.2])[0].ravel() == exactly([2 / 3, -2 / 3])


@pytest.mark.parametrize("p", [0, 0.3, 1])
@pytest.mark.parametrize(
    ("channel", "expected"),
    [
        ("bit_flip", lambda p: (1 - 2 * p) ** 2),
        ("depolarizing", lambda p: (1 - 4 * p / 3) ** 2),
        ("amplitude_damping", lambda p: 1 - 2 * p + 2 * p**2),
    ],
)
def test_conventions_on_a_bell_pair(channel, expected, p):
    noise = ng.NoiseModel().add(channel, p, after="measurement")
    model = ng.Model(ng.Circuit(2).h(0).cnot(0, 1), ng.Z(0) @ ng.Z(1), noise=noise)
    assert model(NO_WEIGHTS) == exactly(expected(p))


def test_the_gradient_at_zero_damping():
    c = ng.Circuit(1).ry(1.0, 0)
    c.generalized_amplitude_damping(c.weights(1)[0], 0.3, 0)
    assert ng.Model(c, ng.Z(0)).value_and_grad([0.0])[1] == pytest.approx([-0.1403023], abs=1e-7)


@pytest.mark.parametrize("strength", [0.0, 1.0])
@pytest.mark.parametrize("channel", ONE_STRENGTH)
def test_no_gradient_is_nan_at_the_edge_of_a_range(channel, strength):
    c = ng.Circuit(1)
    c.ry(c.weights(1)[0], 0).add(channel, strength, 0)
    for observable in BLOCH:
        _, pull = ng.Model(c, observable).vjp([1.0], strengths=[strength])
        assert pull(1.0)[0] == pytest.approx(oracle.vjp(c, observable, [1.0], None, 1.0)[0], abs=1e-9)
        assert not np.isnan(pull.strengths(1.0)).any()


def test_full_dephasing_leaves_no_coherence_at_all():
    c = ng.Circuit(1)
    c.h(0).rz(c.weights(1)[0], 0).phase_damping(1.0, 0)
    value, gradient = ng.Model(c, ng.X(0)).value_and_grad([0.3])
    assert (value, gradient[0]) == (0.0, 0.0)


@pytest.mark.parametrize(("time", "population", "coherence"), [(0.4, 0.449329, 0.564718), (30.0, 0, 0)])
def test_relaxation_with_t2_above_t1_keeps_the_trace(time, population, coherence):
    c = ng.Circuit(1).h(0).thermal_relaxation(0.0, 0.5, 0.7, time, 0)
    rho = ng.Model(c, ng.Z(0)).state(NO_WEIGHTS)
    assert [2 * rho[1, 1], 2 * rho[0, 1]] == pytest.approx([population, coherence], abs=1e-6)
    assert np.trace(rho) == exactly(1)


def test_an_unphysical_t2_is_refused():
    with pytest.raises(ng.NoisegradError, match="T2 cannot exceed twice T1"):
        ng.Circuit(1).thermal_relaxation(0.0, 0.5, 1.1, 0.4, 0)


def test_readout_error_acts_on_exact_and_sampled_results_alike():
    model = ng.Model(ng.Circuit(1).x(0), ng.Z(0), noise=ng.NoiseModel().add("readout", 0.1))
    assert model(NO_WEIGHTS) == exactly(-0.8)
    assert 1 - 2 * model.sample(NO_WEIGHTS, shots=20_000, seed=0).mean() == pytest.approx(-0.8, abs=0.02)


def test_readout_error_acts_after_the_change_of_basis():
    c = ng.Circuit(1).readout(0.1, 0.3, 0).h(0)
    assert ng.Model(c, [*BLOCH, ng.Hermitian(oracle.X, 0)])(NO_WEIGHTS) == exactly([0.8, 0.2, 0.2, 0.8])


@pytest.mark.parametrize("wires", [(0, 1), (1, 0)])
@pytest.mark.parametrize("gate", ["cnot", "swap"])
def test_noise_lands_on_the_wire_that_the_rule_names(gate, wires):
    noise = ng.NoiseModel().add("bit_flip", 1.0, after=gate, wires=0)
    model = ng.Model(ng.Circuit(2).add(gate, *wires), ng.Probabilities([0, 1]), noise=noise)
    assert model(NO_WEIGHTS) == exactly([0, 0, 1, 0])


def test_a_rule_that_matches_no_gate_names_the_gates():
    with pytest.raises(ng.NoisegradError, match="cnot, h"):
        ng.Model(ng.Circuit(2).h(0).cnot(0, 1), ng.Z(0), noise=ng.NoiseModel().add("bit_flip", 0.1))(
            NO_WEIGHTS
        )


def test_rules_reach_the_gates_inside_an_ansatz():
    by_hand = ng.Circuit(2)
    w = by_hand.weights((1, 2, 2))
    for j in range(2):
        by_hand.rx(w[0, j, 0], j).bit_flip(0.2, j).ry(w[0, j, 1], j).bit_flip(0.2, j)
    outputs, weights = ng.PauliExpectations([0, 1]), np.arange(1.0, 5).reshape(1, 2, 2)
    model = ng.Model(ng.ansatz.hardware_efficient(2, 1), outputs, noise=ng.NoiseModel().add("bit_flip", 0.2))
    assert model(weights) == exactly(oracle.evaluate(by_hand.cz(0, 1), outputs, weights))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_batch_equals_a_loop(batch):
    c = ng.Circuit(2)
    for wire, x in enumerate(c.inputs(2)):
        c.h(wire).rz(x, wire)
    inputs = np.arange(1.0, 2 * batch + 1).reshape(batch, 2)
    y = ng.Model(c, [ng.X(0), ng.X(1)])(NO_WEIGHTS, inputs)
    assert y.shape == (batch, 2)
    assert y == exactly(np.cos(inputs))


@pytest.mark.parametrize("p", [1.2, -0.1, np.nan])
@pytest.mark.parametrize("channel", ONE_STRENGTH)
def test_a_strength_out_of_range_is_named(channel, p):
    symbolic = ng.Circuit(1)
    symbolic.add(channel, symbolic.weights(1)[0], 0)
    for attempt in (
        lambda: ng.Circuit(1).add(channel, p, 0),
        lambda: ng.NoiseModel().add(channel, p),
        lambda: ng.Model(symbolic, ng.Z(0))([p]),
        lambda: ng.Model(ng.Circuit(1).add(channel, 0.1, 0), ng.Z(0))(NO_WEIGHTS, strengths=[p]),
    ):
        with pytest.raises(ng.NoisegradError, match=f"(?i){channel}.*{p}"):
            attempt()


def test_memory_stays_flat():
    model = ng.Model(ng.ansatz.hardware_efficient(2, 1), ng.Z(0), noise=ng.NoiseModel().add("bit_flip", 0.1))
    weights = np.ones(model.weight_shape)
    model.value_and_grad(weights)
    tracemalloc.start()
    try:
        for _ in range(100_000):
            model.value_and_grad(weights)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 100_000
