"""Read each kind of output from a model's network."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from noisegrad.circuit import (
    Factor,
    Log,
    Observable,
    Output,
    PauliExpectations,
    Probabilities,
    Samples,
    Success,
    Value,
    num_columns,
)
from noisegrad.engine.backends.density.planning.candidates import Candidate, Planner, Product, together
from noisegrad.engine.backends.density.planning.cones import DIAGONAL
from noisegrad.engine.backends.density.planning.postselection import Trace
from noisegrad.engine.backends.density.planning.products import expectations
from noisegrad.engine.backends.density.tape import TensorTape
from noisegrad.engine.backends.density.tensors import Symbolic, Tensor, offsets, strides
from noisegrad.engine.frontend.expressions.tape import Check, Entry

#: The projectors on 0 and on 1, as columns of Pauli coefficients.
_OUTCOME_PROJECTORS = np.array([[0.5, 0.5], [0, 0], [0, 0], [0.5, -0.5]])
#: The most wires of an observable that is tried as one table, which has 4ᵏ entries.
_MAX_TABLE_WIRES = 8
#: Each column of a table of outputs takes about this many terms' worth of memory, to be read and copied out.
_TERMS_PER_COLUMN = 3


def read_outputs(planner: Planner, outputs: Sequence[Output], checks: list[Check]) -> Candidate:
    """A candidate whose recording gives a vector for each output and may add to `checks`.

    If some part does not fit, that part comes back alone, and the rest is not planned.
    """
    trace = Trace(
        planner, checks, is_divisor=any(not isinstance(output, Value | Success) for output in outputs)
    )
    observables = [output for output in outputs if isinstance(output, Observable)]
    candidates = [trace.candidate, _observables(planner, observables, trace)]
    for output in outputs:
        if not planner.fits(candidates[-1]):
            return candidates[-1]
        if not isinstance(output, Observable):
            candidates.append(_other_output(planner, output, trace))

    def in_order(results: list[Any]) -> list[Symbolic]:
        _, observable_values, *other_values = results
        observed = map(trace.divide, observable_values)
        others = iter(other_values)
        return [next(observed if isinstance(output, Observable) else others) for output in outputs]

    return together(candidates, in_order)


def _other_output(planner: Planner, output: Output, trace: Trace) -> Candidate:
    tape = planner.tape
    match output:
        case Value():
            entry = tape.value(output.expression)
            return Candidate.free(lambda: tape.scalar(entry))
        case Success():
            return Candidate.free(lambda: tape.scalar(trace.value))
        case Log():
            return _logarithm(planner, output, trace)
        case Samples():
            return _samples(planner, output, trace)
    assert isinstance(output, Probabilities | PauliExpectations)
    return _table(planner, output, trace)


def _observables(planner: Planner, observables: list[Observable], trace: Trace) -> Candidate:
    """All the observables at once, since they may share products and contractions. They are not yet divided."""
    if not observables:
        return Candidate.free(list)
    tape = planner.tape
    products, weighted_keys = distinct_products(observables)

    def add_up(results: list[dict[int, Entry]]) -> list[Symbolic]:
        (values,) = results
        return weighted_sums(tape, weighted_keys, values, trace.value)

    # An empty product is a constant term, whose expectation is the trace.
    nonempty = {key: product for key, product in products.items() if product}
    best = together([expectations(planner, nonempty)], add_up)

    # For a batch, it may be better to carry each whole observable backwards as one tensor, for all samples at once.
    has_inputs = any(block.matrix.varies for block in planner.cones.blocks)
    if has_inputs and planner.objective.batch > 1 and len(observables) < len(products):
        tables = [_as_one_factor(observable) for observable in observables]
        if all(tables):
            wholes = [planner.contraction((table,), tape.symbolic) for table in tables if table]
            best = planner.cheapest(best, together(wholes, list))
    return best


def weighted_sums(
    tape: TensorTape, weighted_keys: list[list[tuple[float, int]]], values: dict[int, Entry], trace: Entry
) -> list[Symbolic]:
    """Each observable from the values of its products. A product without a value is a constant term."""
    sums = []
    for terms in weighted_keys:
        entries = [values.get(key, trace).times(coefficient) for coefficient, key in terms]
        sums.append(tape.scalar(tape.sum(entries or [Entry(0.0)])))
    return sums


def distinct_products(
    observables: list[Observable],
) -> tuple[dict[int, Product], list[list[tuple[float, int]]]]:
    """The distinct products by a key, and each observable as a list of (coefficient, key)."""
    keys: dict[Hashable, int] = {}
    products = {}
    weighted_keys = []
    for observable in observables:
        terms = []
        for coefficient, factors in observable.terms:
            content = frozenset((factor.wires, factor.table.tobytes()) for factor in factors)
            key = keys.setdefault(content, len(keys))
            products[key] = factors
            terms.append((coefficient, key))
        weighted_keys.append(terms)
    return products, weighted_keys


def _as_one_factor(observable: Observable) -> Factor | None:
    """The observable as a single table, if it touches few enough wires."""
    wires = sorted({wire for term in observable.terms for wire in term.wires})
    if not 0 < len(wires) <= _MAX_TABLE_WIRES:
        return None
    table = np.zeros((4,) * len(wires))
    for term in observable.terms:
        identity_elsewhere = tuple(slice(None) if wire in term.wires else 0 for wire in wires)
        product = reduce(
            np.multiply.outer, [factor.table for factor in term.factors], np.array(term.coefficient)
        )
        table[identity_elsewhere] += np.transpose(product, np.argsort(term.wires).astype(int))
    return Factor(tuple(wires), table)


def _logarithm(planner: Planner, output: Log, trace: Trace) -> Candidate:
    tape = planner.tape
    (term,) = output.observable.terms
    logs: list[Entry] = []

    def finish(rescaled: Tensor) -> Symbolic:
        logs.append(tape.function("log_probability", planner.entry(rescaled).times(term.coefficient)))
        if trace.postselects:
            logs.append(tape.function("log", trace.inverse))
        return tape.scalar(tape.sum(logs))

    return planner.contraction(term.factors, finish, logs=logs)


def _samples(planner: Planner, output: Samples, trace: Trace) -> Candidate:
    """The random numbers, one for each wire, arrive as the last inputs."""
    tape = planner.tape
    _, path, record_sweep = planner.sweep(dict.fromkeys(output.wires, DIAGONAL), lambda _, path: path.seconds)
    first_draw = tape.first_computed - len(output.wires)
    draws = {wire: Entry(1.0, node) for node, wire in enumerate(output.wires, first_draw)}

    def record() -> Symbolic:
        outcomes = dict(record_sweep().sample(draws, trace.inverse))
        return tape.tensor({}, [outcomes[wire] for wire in output.wires])

    # There is one sweep from each side.
    return Candidate(2 * path.seconds * planner.objective.batch, path.peak, 2 * path.terms, record)


def _table(planner: Planner, output: Probabilities | PauliExpectations, trace: Trace) -> Candidate:
    factors, axis_name = table_factors(output)

    def finish(tensor: Tensor) -> Symbolic:
        return trace.divide(read_table(planner, tensor, output.wires, axis_name))

    candidate = planner.contraction(factors, finish, axis_name)
    return candidate._replace(terms=candidate.terms + _TERMS_PER_COLUMN * num_columns(output))


def table_factors(output: Probabilities | PauliExpectations) -> tuple[Product, str]:
    """A factor for each wire, whose table has a further axis for the operators there, and the name of that axis."""
    if isinstance(output, Probabilities):
        return tuple(Factor((wire,), _OUTCOME_PROJECTORS) for wire in output.wires), "outcome"
    return tuple(Factor((wire,), np.eye(4)) for wire in output.wires), "pauli"


def read_table(planner: Planner, tensor: Tensor, wires: Sequence[int], axis_name: str) -> Symbolic:
    """The entries of a tensor along those axes, with the first wire most significant."""
    labels = [planner.cones.leg(axis_name, wire) for wire in wires]
    return planner.tape.read(tensor, {}, offsets(labels, tensor.legs, strides(tensor.legs)))
