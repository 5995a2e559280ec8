"""Small probabilities, whose digits can cancel in the Pauli basis: a result is right, or says that it is not."""

import numpy as np
import pytest

import noisegrad as ng


def unlikely():
    """Wire 0 must read 1 after two turns. Wire 1 is then flipped, so ⟨Z₁⟩ is −cos of its own angle."""
    circuit = ng.Circuit(2)
    first, second = circuit.weights(2)
    circuit.ry(first, 0).ry(second, 1).cnot(0, 1).rx(0.4, 0).rx(-0.4, 0)
    return ng.Model(circuit.postselect(circuit.measure(0), 1), ng.Z(1))


@pytest.mark.parametrize("probability", [1e-2, 1e-5, 2e-7])
def test_an_unlikely_postselection_has_the_right_gradient(probability):
    value, gradient = unlikely().value_and_grad([2 * np.arcsin(probability**0.5), 0.7])
    assert value == pytest.approx(-np.cos(0.7), abs=1e-8)
    np.testing.assert_allclose(gradient, [0, np.sin(0.7)], atol=2e-5)


@pytest.mark.parametrize("probability", [1e-8, 2e-12])
def test_a_postselection_that_rounding_would_spoil_is_refused(probability):
    with pytest.raises(ng.NoisegradError, match="too unlikely to compute"):
        unlikely().value_and_grad([2 * np.arcsin(probability**0.5), 0.7])


def test_a_logarithm_is_right_or_minus_infinity():
    """The circuit is undone after scrambling, so the probability is that of a product state."""
    circuit, rng = ng.Circuit(4), np.random.default_rng(0)
    (angle,) = circuit.weights(1)
    for wire in range(4):
        circuit.ry(angle, wire)
    gates = [(rng.normal(), rng.normal(), k % 4, (k + 1 + k // 4 % 3) % 4) for k in range(24)]
    for x, z, a, b in gates:
        circuit.rx(x, a).rz(z, a).cnot(a, b)
    for x, z, a, b in reversed(gates):
        circuit.cnot(a, b).rz(-z, a).rx(-x, a)
    model = ng.Model(circuit, ng.Log(ng.Zeros(range(4))))
    for theta in np.linspace(2.5, 3.14, 40):
        exact = 8 * np.log(np.cos(theta / 2))
        value, gradient = model.value_and_grad([theta])
        assert model([theta]) == value
        if value == -np.inf:
            assert exact < np.log(1e-11)
            assert gradient == 0
            assert model.estimate([theta]).error == np.inf
        else:
            assert value == pytest.approx(exact, rel=1e-3)
            assert gradient == pytest.approx(-4 * np.tan(theta / 2), rel=0.03)


def test_many_postselected_bits_are_refused_if_one_of_them_is_too_unlikely():
    circuit = ng.Circuit(11).ry(0.7, 10)
    circuit.ry(circuit.weights(1)[0], 0)
    for wire in range(1, 10):
        circuit.ry(0.2, wire)
    model = ng.Model(circuit.postselect(circuit.measure(range(10)), "1" * 10), ng.Z(10))
    assert model([0.2]) == pytest.approx(np.cos(0.7))  # at a probability of 1e-20
    with pytest.raises(ng.NoisegradError, match="too unlikely to compute"):
        model([3e-6])
