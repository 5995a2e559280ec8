"""Choose between the two exact simulations: a contraction of density matrices, or a state vector.

Only a circuit without noise can take a state vector. It costs 2ⁿ for each gate of a light cone on n wires. The
contraction costs 4ᵇ, where b is the most qubits that its order keeps live, which is small for a shallow circuit
however wide. Both plans take time to make, and the contraction's search can take longer than the simulation. So
cheap guesses come first, and a plan is made only where they leave the answer open.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisegrad.circuit import Log, Observable, Operation, Probabilities, Samples, Snapshot, Success, Value
from noisegrad.engine.api import Method, Plan, Problem, Simulation
from noisegrad.engine.backends.density import DensitySimulation, Survey, make_survey
from noisegrad.engine.backends.density.plan import MAX_OPERATIONS
from noisegrad.engine.backends.statevector import StateVectorSimulation
from noisegrad.engine.frontend.light_cones import LightCone, light_cones, requests_of
from noisegrad.engine.frontend.prepare import FRONT_END_FEATURES, required_features, with_front_end
from noisegrad.engine.frontend.simplify import does_nothing, simplified

#: Up to so many live qubits, a density matrix costs less than the overhead of a call with state vectors.
MAX_DENSITY_ONLY_WIRES = 4

#: A contraction this fast is kept, since state vectors would first have to compile or load their own kernels.
_NOTHING_TO_GAIN_SECONDS = 5e-4

#: About the time for each operation that finding the light cones would take.
_LIGHT_CONE_SECONDS = 1e-6

#: The least that a contraction spends on each gate and each entry of its running tensor.
_DENSITY_ENTRY_SECONDS = 1e-9

#: The guess for state vectors may be so many times too slow.
_GUESS_SLACK = 4

#: The contraction's plans err on the slow side by about this factor.
_DENSITY_PLAN_MARGIN = 2

#: The least that a state vector spends on each gate and amplitude.
_AMPLITUDE_SECONDS = 2e-10

#: About the time that planning takes for each operation in the light cone of each term.
_PLANNING_SECONDS = 2e-5

#: From this guess up, planning can take minutes, since the search for each term grows with its live qubits too.
LONG_PLANNING_SECONDS = 12.0

#: Up to so many wires, planning is quick and needs no guess.
_MAX_QUICKLY_PLANNED_WIRES = 8


class ExactGuess(NamedTuple):
    """What the exact method would take: at least so many seconds for one sample, after about so many of planning.

    Attributes:
        skips_search: Whether state vectors would be done long before a contraction is planned, as for a large molecule.
    """

    seconds: float
    planning_seconds: float
    skips_search: bool = False


def guess_exact_cost(problem: Problem) -> ExactGuess:
    """Judge the exact method from the light cone of one term. Its plan can take longer than an approximate answer."""
    linear = [output.observable if isinstance(output, Log) else output for output in problem.outputs]
    linear = [Probabilities(output.wires) if isinstance(output, Samples) else output for output in linear]
    uses_bits = any(op.kind.needs_bits for op in problem.operations)
    has_snapshots = any(isinstance(output, Snapshot) for output in problem.outputs)
    if uses_bits or has_snapshots or problem.num_wires <= _MAX_QUICKLY_PLANNED_WIRES:
        return ExactGuess(0.0, 0.0)
    requests = requests_of([output for output in linear if not isinstance(output, Value | Success)])
    if not requests:
        return ExactGuess(0.0, 0.0)
    gates = [op for op in simplified(problem.operations) if not op.kind.is_readout]
    (cone,) = light_cones(gates, [requests[len(requests) // 2]], StateVectorSimulation.cone_cost)
    seconds = _least_contraction_seconds(cone)
    planning_seconds = len(requests) * len(cone.operations) * _PLANNING_SECONDS
    if _suits_state_vectors(problem):
        seconds = min(seconds, len(cone.operations) * _vector_gate_seconds(len(cone.wires)))
        vector_seconds = (len(gates) + len(requests)) * _vector_gate_seconds(problem.num_wires)
        if planning_seconds > max(LONG_PLANNING_SECONDS, vector_seconds):
            return ExactGuess(vector_seconds, 0.0, skips_search=True)
    # Terms whose light cones do not overlap share no work.
    separate_cones = max(min(len(requests), problem.num_wires // max(len(cone.wires), 1)), 1)
    return ExactGuess(separate_cones * seconds, planning_seconds)


def exact_simulation(problem: Problem, method: Method) -> Simulation:
    """The cheaper of the two. If neither fits, it is the one that needs less memory, which will say so."""
    if problem.num_wires <= MAX_DENSITY_ONLY_WIRES or not _suits_state_vectors(problem):
        return DensitySimulation(problem)
    return _Candidates(problem, method).cheaper()


def is_pure(problem: Problem) -> bool:
    """Whether no channel or mixed preparation acts on the state."""
    return not any(
        op.kind.takes_density or (op.kind.is_channel and not does_nothing(op)) for op in problem.operations
    )


def _suits_state_vectors(problem: Problem) -> bool:
    """Whether the state stays pure, and the front end supplies everything that the problem needs beyond gates."""
    return is_pure(problem) and FRONT_END_FEATURES.issuperset(required_features(problem))


class _Candidates:
    """The two simulations, each prepared only when the choice needs it."""

    def __init__(self, problem: Problem, method: Method) -> None:
        self._problem = problem
        self._method = method

    @cached_property
    def _survey(self) -> Survey | None:
        """The contraction's price, which comes well before its program. Too long a circuit gets none."""
        return make_survey(self._problem) if len(self._problem.operations) <= MAX_OPERATIONS else None

    @cached_property
    def _density(self) -> DensitySimulation:
        return DensitySimulation(self._problem, survey=self._survey)

    @property
    def _density_plan(self) -> Plan:
        return self._density.plan(self._method)

    def _density_is_within(self, seconds: float) -> bool:
        if self._survey is None or self._survey.plan.seconds >= seconds:
            return False
        return self._density_plan.fits and self._density_plan.seconds < seconds

    @cached_property
    def _vector(self) -> Simulation:
        return with_front_end(self._problem, self._prepare_vector_backend)

    def _prepare_vector_backend(self, linear_problem: Problem) -> StateVectorSimulation:
        self._vector_backend = StateVectorSimulation(linear_problem)
        return self._vector_backend

    def cheaper(self) -> Simulation:
        if self._skips_search():
            return self._vector
        operations = self._problem.operations
        is_shallow = _live_qubits(operations).max() <= MAX_DENSITY_ONLY_WIRES
        if is_shallow and self._density_is_within(
            _NOTHING_TO_GAIN_SECONDS + _LIGHT_CONE_SECONDS * len(operations)
        ):
            return self._density

        vector = self._vector
        # A contraction within this time wins for certain. If it cannot be that fast, its search is not worth making.
        winning_seconds = max(self._vector_backend.rough_seconds / _GUESS_SLACK, _NOTHING_TO_GAIN_SECONDS)
        density_is_slow = not is_shallow and _least_density_seconds(self._vector_backend) > winning_seconds
        if density_is_slow and vector.plan(self._method).fits:
            return vector
        if self._density_is_within(winning_seconds):
            return self._density
        return vector if self._vector_is_better(vector.plan(self._method)) else self._density

    def _skips_search(self) -> bool:
        problem = self._problem
        num_terms = sum(len(output.terms) for output in problem.outputs if isinstance(output, Observable))
        if num_terms * len(problem.operations) * _PLANNING_SECONDS < LONG_PLANNING_SECONDS:
            return False  # planning is quick, even if each term's light cone is the whole circuit
        return guess_exact_cost(problem).skips_search and self._vector.plan(self._method).fits

    def _vector_is_better(self, vector: Plan) -> bool:
        if vector.fits:
            return not self._density_is_within(_DENSITY_PLAN_MARGIN * vector.seconds)
        return not self._density_plan.fits and vector.memory < self._density_plan.memory


def _vector_gate_seconds(num_wires: int) -> float:
    """The least that one gate or term takes on a state vector."""
    return 2.0 ** min(num_wires, 100) * _AMPLITUDE_SECONDS


def _least_density_seconds(vector: StateVectorSimulation) -> float:
    """A rough lower bound for the contraction, from the light cone of one term in the middle of the widest cone."""
    if not vector.light_cones:
        return 0.0
    widest = max(vector.light_cones, key=lambda cone: len(cone.wires))
    middle_term = widest.requests[len(widest.requests) // 2]
    (cone,) = light_cones(widest.operations, [middle_term], vector.cone_cost)
    return _least_contraction_seconds(cone)


def _least_contraction_seconds(cone: LightCone) -> float:
    mean_entries = float(np.mean(4.0 ** _live_qubits(cone.operations)))
    return len(cone.operations) * mean_entries * _DENSITY_ENTRY_SECONDS


def _live_qubits(operations: Sequence[Operation]) -> np.ndarray:
    """About how many qubits a contraction that sweeps across the wires keeps live at each: the gates that cross there.

    A gate that repeats the last one's wires merges with it, and is free. The wires may be numbered in any order, so the
    count is capped by the gates on a typical wire.
    """
    last_wires: dict[int, frozenset[int]] = {}
    gates_on_wire: Counter[int] = Counter()
    change_in_crossings: Counter[int] = Counter()
    for op in operations:
        if len(op.wires) < 2:
            continue
        wires = frozenset(op.wires)
        if all(last_wires.get(wire) == wires for wire in wires):
            continue
        weight = len(wires) if op.kind.is_preparation else 1  # a prepared state may be fully entangled
        for wire in wires:
            last_wires[wire] = wires
            gates_on_wire[wire] += weight
        change_in_crossings[min(wires)] += weight
        change_in_crossings[max(wires)] -= weight
    if not gates_on_wire:
        return np.zeros(1)
    crossings = np.cumsum([change_in_crossings[wire] for wire in sorted(change_in_crossings)])
    cap = min(np.median(list(gates_on_wire.values())), len(gates_on_wire), 100)  # 4¹⁰⁰ is still a float
    return np.minimum(crossings, cap)
