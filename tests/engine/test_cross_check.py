"""How one method's error is judged by the others. The methods here are off by known amounts."""

import dataclasses
import pickle

import numpy as np
import pytest

import noisegrad as ng
from noisegrad.engine import ErrorParts, Exact, Method, Plan, spread_out
from noisegrad.engine.select import candidate, panel, tolerance

TRUTH = np.cos(1.0)


@dataclasses.dataclass(frozen=True)
class Claimant(Method):
    """It is off by `bias`, says `error`, and can prove `bound`. Tightening shrinks the bias only if it `heals`."""

    name = "claimant"
    predictable = False

    bias: float
    error: float
    bound: float = np.inf
    heals: bool = False
    seconds: float = 0.01

    @staticmethod
    def prepare(problem):
        return Biased(Exact.prepare(problem), problem)

    def tightened(self, factor):
        bias = self.bias / factor if self.heals else self.bias
        return type(self)(bias, self.error / factor, self.bound / factor, self.heals, self.seconds * factor)


class Witness(Claimant):
    name = "witness"


class Biased:
    bytes_per_sample = 0.0

    def __init__(self, exact, problem):
        self.exact = exact
        self.problem = problem

    def plan(self, method):
        return Plan(method.name, 1, 0, 1, method.seconds * self.problem.batch)

    def forward(self, call, outputs, keep):
        self.exact.forward(call, outputs, keep)
        outputs += call.method.bias

    def estimate(self, call, outputs, errors):
        self.forward(call, outputs, False)
        call.spent += call.method.seconds
        errors[:] = call.method.error
        return ErrorParts(np.zeros(errors.size), np.full(errors.size, call.method.bound))


@pytest.fixture
def among(monkeypatch):
    """Sets the methods that take part. The exact one does not."""
    admit = panel.Panel._admit
    monkeypatch.setattr(tolerance, "_NO_SEARCH", 0)
    monkeypatch.setattr(panel.Panel, "_admit", lambda self, method: method.exact or admit(self, method))
    return lambda *methods: monkeypatch.setattr(panel, "FIRST_TRIES", list(methods))


def estimate(rows=1, **settings):
    circuit = ng.Circuit(1)
    circuit.ry(circuit.inputs(1)[0], 0)
    return ng.Model(circuit, ng.Z(0), **settings).estimate(None, np.ones((rows, 1)))


def covers(result):
    return (abs(result.value - TRUTH) <= result.error).all()


def test_the_evidence_of_each_kind_of_method():
    model = ng.Model(ng.Circuit(2).ry(1.0, 0).cnot(0, 1).depolarizing(0.1, 1).ry(0.01, 1), ng.Z(1))
    kinds = {"exact": "exact", "pauli:0": "exact", "trajectories:8": "statistical"}
    for method, evidence in kinds.items():
        result = model.using(method).estimate()
        assert (str(result.method), result.evidence) == (method, evidence)
    copy = pickle.loads(pickle.dumps(result))
    assert (*copy, copy.method, copy.evidence) == (result.value, result.error, result.method, "statistical")


def test_the_exact_method_turns_an_estimate_into_the_true_gap():
    for error in (1e-4, 0.5):
        result = estimate(method=Claimant(0.01, error))
        assert result.error == pytest.approx(0.01) and covers(result) and result.evidence == "cross-checked"


def test_a_bound_that_is_small_enough_needs_no_witness(among):
    among(Witness(0.5, 1e-6))
    result = estimate(method=Claimant(0.015, 0.01, bound=0.018))
    assert (result.error, result.evidence) == (0.018, "bound")
    among(Claimant(0.015, 0.01, bound=0.09), Witness(0.5, 1e-6, seconds=1))
    result = estimate(tolerance=0.1)
    assert (result.error, result.evidence) == (0.09, "bound")


def test_a_conflict_about_one_row_does_not_check_another(among):
    class Uneven(Witness):
        def tightened(self, factor):
            return self

    among(Uneven(0.0, error=(0.01, 1.0)))
    result = estimate(rows=2, method=Claimant(0.3, 0.004))
    assert result.error[0] > 0.3 and result.evidence == "heuristic"


def test_a_conflict_about_one_row_does_not_spare_another_its_precautions(among):
    class Uneven(Witness):
        def tightened(self, factor):
            return self

    among(Uneven(0.0, error=(0.01, 1.0)))
    result = estimate(rows=2, method=Claimant(0.3, 0.004, heals=True))
    assert result.error[1] == pytest.approx(0.3, rel=0.05)


def test_a_witness_that_disagrees_widens_the_error_to_cover_both(among):
    among(Witness(0.0, 0.01, heals=True))
    result = estimate(method=Claimant(0.3, 0.004))
    assert 0.3 < result.error < 0.32 and result.evidence == "cross-checked"


def test_a_witness_that_agrees_confirms_the_error(among):
    among(Witness(0.001, 0.002))
    result = estimate(method=Claimant(0.002, 0.01))
    assert (result.error, result.evidence) == (0.01, "cross-checked")


def test_a_loose_witness_is_tightened_until_it_shows_a_small_miss(among):
    among(Witness(0.004, 0.1, heals=True))
    result = estimate(method=Claimant(-0.0105, 0.005))
    assert covers(result) and result.error < 0.02


def test_without_a_useful_witness_the_error_is_heuristic_and_gets_a_margin(among):
    for witness in (Witness(0.1, 1.0, seconds=5), Witness(0.0, 1e-6, seconds=100)):
        among(witness)
        result = estimate(method=Claimant(0.3, 0.004))
        assert (result.error, result.evidence) == (0.008, "heuristic")


def test_a_witness_that_lands_close_spares_the_claim_that_margin(among):
    among(Witness(0.001, 0.02, seconds=5))
    result = estimate(method=Claimant(0.002, 0.004))
    assert (result.error, result.evidence) == (0.004, "heuristic")


def test_a_tighter_run_refutes_a_claim_that_a_loose_witness_supports(among):
    among(Witness(0.03, 0.02, seconds=5))
    result = estimate(method=Claimant(0.03, 0.004, heals=True))
    assert result.error == pytest.approx(0.03, rel=0.05) and result.evidence == "heuristic"

    among(Claimant(0.03, 0.004, heals=True), Witness(0.03, 0.04, seconds=9))
    result = estimate(tolerance=0.01)
    assert abs(result.value - TRUTH) <= 1.05 * result.error <= 0.0105


def test_a_claim_without_support_takes_a_proof_that_is_far_wider(among):
    claimant = Claimant(0.03, 0.004, bound=0.05, seconds=1)
    among(Witness(0.0, 1e-6, seconds=100))
    assert estimate(method=claimant).error == 0.05
    among(Witness(0.03, 0.02, seconds=5))
    assert estimate(method=claimant).error == 0.004


def test_a_costly_claim_is_not_run_again(among):
    among(Witness(0.03, 0.02, seconds=5))
    assert estimate(method=Claimant(0.03, 0.004, heals=True, seconds=1)).error == 0.004


def test_a_claim_that_is_costly_only_for_its_many_outputs_is_run_again(among):
    among(Witness(0.03, 0.02, seconds=5))
    model = ng.Model(
        ng.Circuit(1).ry(1, 0), [ng.Z(0)] * 40, method=Claimant(0.03, 0.004, heals=True, seconds=1)
    )
    assert (model.estimate().error > 0.02).all()  # the tighter run has come two thirds of the way


@pytest.mark.parametrize("seconds", [0.01, 30])
def test_a_claim_that_tracks_its_fidelity_must_cover_a_tighter_value_however_costly(among, seconds):
    class Tracking(Claimant):
        tracks_fidelity = True

    among(Witness(0.0, 1e-6, seconds=1000))
    assert estimate(method=Tracking(0.03, 0.004, heals=True, seconds=seconds)).error == pytest.approx(0.04)


def test_two_loose_witnesses_that_agree_with_each_other_overrule_a_claim(among):
    class Rival(Claimant):
        name = "rival"
        tracks_fidelity = True

    among(Rival(0.02, 1.5, seconds=6), Witness(-0.01, 0.9, seconds=3))
    assert covers(estimate(method=Claimant(0.3, 0.05)))


def test_a_loose_witness_that_starts_out_near_the_claim_and_leaves_it_overrules_it(among):
    among(Witness(0.18, 0.7, heals=True, seconds=2))
    assert covers(estimate(method=Claimant(0.2, 0.05)))


def test_errors_that_just_overlap_are_a_conflict_if_neither_holds_the_other_value(among):
    among(Witness(0.0, 0.058, seconds=9))
    assert covers(estimate(method=Claimant(0.105, 0.049)))


def test_no_try_is_repeated_when_the_leader_becomes_a_witness(among, monkeypatch):
    tries = []
    run = Biased.estimate
    monkeypatch.setattr(
        Biased, "estimate", lambda self, call, *out: tries.append(call.method) or run(self, call, *out)
    )
    among(Claimant(0.15, 0.02), Witness(0.0, 0.09, bound=0.5, heals=True, seconds=0.001))
    assert covers(estimate(tolerance=0.1))
    assert len(set(tries)) == len(tries)


def test_a_witness_that_a_proof_refutes_does_not_count(among):
    among(Witness(0.5, 1e-6))
    result = estimate(method=Claimant(0.001, 0.002, bound=0.1))
    assert (result.error, result.evidence) == (0.004, "heuristic")


def test_a_tolerance_goes_on_with_the_method_that_can_prove_its_result(among):
    among(Claimant(-2.3, 0.004, seconds=0.001), Witness(0.02, 0.05, bound=0.5, heals=True))
    result = estimate(tolerance=0.01)
    assert isinstance(result.method, Witness) and covers(result) and result.error <= 0.01


def test_a_dispute_that_nothing_settles_is_refused_with_the_values(among):
    among(Claimant(0.3, 0.004, seconds=1), Witness(0.0, 0.004, seconds=1))
    with pytest.raises(ng.TooLargeError, match=r"disagree.* 0\.8403 ± .* 0\.5403 ± "):
        estimate(tolerance=0.01)


def test_a_batch_is_checked_whole_if_that_is_quick_and_else_by_a_few_samples(among):
    among(Witness(0.0, 0.001))
    assert covers(estimate(100, method=Claimant(0.3, 0.004)))
    assert estimate(100, method=Claimant(0.001, 0.004)).evidence == "cross-checked"
    assert covers(estimate(10_000, method=Claimant(0.3, 0.004)))
    assert estimate(10_000, method=Claimant(0.001, 0.004)).evidence == "heuristic"


class FailsAtOneAngle(Claimant):
    """It is off by its bias only at the angle 1, and says a larger error at the angle 3."""

    @staticmethod
    def prepare(problem):
        return BiasedAtOneAngle(Exact.prepare(problem), problem)


class BiasedAtOneAngle(Biased):
    def estimate(self, call, outputs, errors):
        parts = super().estimate(call, outputs, errors)
        angles = call.inputs.ravel()
        outputs[angles != 1] -= call.method.bias
        errors[angles == 3] *= 2
        return parts


@pytest.mark.parametrize("hard_row", [0, 37, 9_999])
def test_a_row_that_is_unlike_the_rest_is_checked_in_a_batch_too_large_to_check_whole(among, hard_row):
    among(Witness(0.0, 0.001))
    angles = np.random.default_rng(hard_row).uniform(1.5, 2.5, 10_000)
    angles[[5_000, hard_row]] = 3, 1
    circuit = ng.Circuit(1)
    circuit.ry(circuit.inputs(1)[0], 0)
    result = ng.Model(circuit, ng.Z(0), method=FailsAtOneAngle(0.3, 0.004)).estimate(None, angles[:, None])
    assert result.value[hard_row] == pytest.approx(TRUTH + 0.3)
    assert np.all(abs(result.value - np.cos(angles)) <= result.error)


def test_spots_are_spread_out_and_never_repeat():
    values = np.array([[0.0], [0.0], [0.1], [1.0], [0.5], [-np.inf]])
    errors = np.array([[0.1], [0.1], [0.2], [0.1], [0.1], [np.inf]])
    assert spread_out(10, values[:5], errors[:5]).tolist() == [2, 3, 0, 4]
    assert spread_out(2, values, errors).tolist() == [5, 3]


def amplitude_amplification(qubits, rounds):
    """It amplifies |1…1⟩ in the state RY(angle)|0…0⟩. The angle is the input, and further wires hold partial ANDs."""
    circuit = ng.Circuit(2 * qubits - 2)
    (angle,) = circuit.inputs(1)
    ladder = [(0, 1, qubits), *((j + 1, qubits + j - 1, qubits + j) for j in range(1, qubits - 2))]

    def flip_sign_of_ones():
        for wires in ladder:
            circuit.toffoli(*wires)
        circuit.cz(2 * qubits - 3, qubits - 1)
        for wires in reversed(ladder):
            circuit.toffoli(*wires)

    for wire in range(qubits):
        circuit.ry(angle, wire)
    for _ in range(rounds):
        flip_sign_of_ones()
        for wire in range(qubits):
            circuit.ry(-angle, wire).x(wire)
        flip_sign_of_ones()
        for wire in range(qubits):
            circuit.x(wire).ry(angle, wire)
    return circuit


@pytest.mark.parametrize("rows, hard_row", [(5, 1), (11, 5)])
def test_the_one_hard_row_of_a_batch_is_covered(rows, hard_row):
    qubits, rounds = 14, 4
    angles = np.linspace(0.1, 0.7, rows)
    angles[hard_row] = 2.2
    overlap = np.sin(angles / 2) ** qubits
    found = np.sin((2 * rounds + 1) * np.arcsin(overlap)) ** 2
    is_one = found + (1 - found) * (np.sin(angles / 2) ** 2 - overlap**2) / (1 - overlap**2)

    model = ng.Model(amplitude_amplification(qubits, rounds), ng.Z(7), method="pauli:1e-3")
    result = model.estimate(None, angles[:, None])
    assert np.all(abs(result.value - (1 - 2 * is_one)) <= result.error + 1e-6)


@pytest.mark.parametrize("output", [ng.Zeros(range(4)), ng.Log(ng.Zeros(range(4)))])
def test_a_try_that_is_broken_off_still_counts_its_work(output, monkeypatch):
    broken_off = []
    retry = candidate.Candidate.retry

    def recorded(self, progress):
        broken_off.append(self.last_cost)
        retry(self, progress)

    monkeypatch.setattr(candidate.Candidate, "retry", recorded)
    monkeypatch.setattr(panel, "FIRST_TRIES", [ng.MPS(8)])
    circuit = ng.ansatz.lattice(36, 20, "grid")
    weights = np.random.default_rng(0).uniform(-3, 3, circuit.weight_shape)
    with pytest.raises(ng.TooLargeError):
        ng.Model(circuit, output, tolerance=1e-3).estimate(weights)
    assert broken_off and min(broken_off) > 0


def test_a_first_try_that_overruns_its_plan_makes_way_for_the_others(monkeypatch):
    tries = []
    attempt = candidate.Candidate.attempt

    def recorded(self, allowance):
        tries.append(self)
        return attempt(self, allowance)

    monkeypatch.setattr(candidate.Candidate, "attempt", recorded)
    circuit = ng.ansatz.lattice(16, 12, "grid")
    weights = np.random.default_rng(0).normal(0, 0.15, circuit.weight_shape)
    model = ng.Model(circuit, ng.Zeros(range(16)), "depolarizing:0.001@layers", tolerance=0.02)
    value, error = model.estimate(weights)
    reference = model.using("trajectories:64:1").estimate(weights)
    assert abs(value - reference.value) <= error + reference.error
    assert isinstance(tries[0].method, ng.PauliPropagation) and not tries[0].opinions
    assert sum(each.spent for each in set(tries)) < 2  # counted seconds; the first try alone would take 15


def test_the_check_can_be_skipped(among):
    among(Claimant(0.3, 0.004, seconds=0.001), Witness(0.0, 0.001))
    for settings in ({"method": Claimant(0.3, 0.004)}, {"tolerance": 0.01}):
        result = ng.Model(ng.Circuit(1), ng.Z(0), **settings).estimate(cross_check=False)
        assert (*result, result.evidence) == (1.3, 0.004, "heuristic")


def test_the_exact_method_is_not_planned_where_a_guess_rules_it_out():
    circuit = ng.ansatz.lattice(36, 10, "grid")
    model = ng.Model(circuit, ng.Z(14), ng.NoiseModel().add("depolarizing", 0.01), tolerance=0.1)
    assert model.estimate(np.full(circuit.weight_shape, 0.01)).error <= 0.1
    assert Exact not in {key[0] for key in model._simulations.prepared}


@pytest.mark.parametrize("bound, expected", [(0.5, 0.5), (5.0, 0.2)])
def test_a_claim_that_no_witness_decides_takes_a_proof_that_is_close(among, bound, expected):
    among()
    model = ng.Model(ng.Circuit(1).rx(1.0, 0), ng.Z(0), method=Claimant(0.4, 0.1, bound))
    assert model.estimate().error == pytest.approx(expected)


def test_a_witness_that_fits_a_far_rival_as_well_gives_no_support(among):
    class Rival(Claimant):
        name = "rival"
        tracks_fidelity = True

    among(Rival(0.0, 1.5, seconds=0.5), Witness(0.85, 0.95, seconds=0.7))
    value, error = ng.Model(ng.Circuit(1).rx(1.0, 0), ng.Z(0), method=Claimant(0.9, 0.1)).estimate()
    assert abs(value - TRUTH) <= error


def test_the_error_covers_a_wide_reflection_that_no_witness_resolves(among):
    among()
    wires, angle = 12, 1.0
    load = ng.Circuit(2 * wires - 1).ry(angle, 0)
    all_zero = ng.Circuit(2 * wires - 1).x(0)
    for wire in range(1, wires):
        load.ry(1.0, wire).cz(wire - 1, wire)
        all_zero.x(wire).toffoli(wires + wire - 2 if wire > 1 else 0, wire, wires + wire - 1)
    reflection = all_zero.copy().z(2 * wires - 2) + all_zero.inverse()
    circuit = load.copy().z(0) + load.inverse() + reflection + load

    value, error = ng.Model(circuit, ng.Z(0), method="pauli:0.001").estimate()
    assert abs(value - np.cos(3 * angle)) <= error


@pytest.mark.parametrize("other_error", [0.25, 0.15])  # which supports the claim, or would decide
def test_a_loose_witness_that_moves_away_from_the_claim_outweighs_its_support(among, other_error):
    class Rival(Claimant):
        name = "rival"
        tracks_fidelity = True

    among(Rival(0.4, 6.0, heals=True, seconds=0.5), Witness(0.9, other_error, seconds=0.7))
    value, error = ng.Model(ng.Circuit(1).rx(1.0, 0), ng.Z(0), method=Claimant(0.9, 0.1)).estimate()
    assert abs(value - TRUTH) <= error
