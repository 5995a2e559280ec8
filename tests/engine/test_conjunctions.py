"""A wide AND is found however its gates are written, since two of the methods cannot see what they lose of it."""

import pytest

import noisegrad as ng
from noisegrad.engine.select.conjunctions import has_wide_and

GATES = {
    "toffoli": lambda circuit, a, b, target: circuit.toffoli(a, b, target),
    "ccz": lambda circuit, a, b, target: circuit.h(target).ccz(a, b, target).h(target),
    "cswap": lambda circuit, a, b, target: circuit.cswap(a, b, target),
}


def ladder(size, gate):
    circuit = ng.Circuit(2 * size - 1)
    for wire in range(1, size):
        gate(circuit, size + wire - 2 if wire > 1 else 0, wire, size + wire - 1)
    return circuit


@pytest.mark.parametrize("gate", GATES)
def test_a_long_ladder_is_wide_and_a_short_one_is_not(gate):
    assert has_wide_and(ladder(14, GATES[gate]).operations)
    assert not has_wide_and(ladder(4, GATES[gate]).operations)


def test_an_and_is_followed_through_swaps():
    circuit = ng.Circuit(27)
    for wire in range(1, 14):
        circuit.toffoli(wire - 1, wire, 13 + wire).swap(13 + wire, wire)
    assert has_wide_and(circuit.operations)


def test_a_flag_that_many_measurements_can_reset_is_wide():
    circuit = ng.Circuit(15).x(14)
    for wire in range(14):
        with circuit.when(circuit.measure(wire)):
            circuit.reset(14)
    assert has_wide_and(circuit.operations)


def test_a_swap_test_is_no_and():
    circuit = ng.Circuit(41).h(0)
    for wire in range(1, 21):
        circuit.cswap(0, wire, wire + 20)
    assert not has_wide_and(circuit.operations)
