"""Each ingredient of Pauli propagation's error, against a law or a case that needs it."""

import numpy as np
import pytest

import noisegrad as ng
from noisegrad.engine.backends.pauli import accuracy, mean_field, outputs, propagation


@pytest.fixture
def truncated(monkeypatch):
    """A function that gives the statistics from which a model's error is computed."""
    seen = []

    def spy(result, *_):
        seen.append(result)
        return accuracy.Errors(*np.zeros((2, *result.expectations.shape)))

    def statistics(model, weights):
        with monkeypatch.context() as patch:
            patch.setattr(accuracy, "truncation_errors", spy)
            model.estimate(weights, cross_check=False)
        return seen.pop()

    return statistics


def with_bound(model, weights=None):
    """The backend's own values, errors and bounds, all flat."""
    _, pullback = model.vjp(weights)
    values, errors = np.empty((2, int(np.prod(pullback.shape))))
    parts = pullback.simulation.estimate(pullback.call, values, errors)
    assert not parts.statistical.any()
    return values, errors, parts.bound


def rotations_and_ring(qubits, layers, entangler, damping=0.0):
    circuit = ng.Circuit(qubits)
    for layer in circuit.weights((layers, qubits, 2)):
        for wire, (y, z) in enumerate(layer):
            circuit.ry(y, wire).rz(z, wire)
        for wire in range(qubits):
            circuit.add(entangler, wire, (wire + 1) % qubits)
        for wire in range(qubits if damping else 0):
            circuit.amplitude_damping(damping, wire)
    return circuit


def normal(circuit, spread):
    return np.random.default_rng(0).normal(0, spread, circuit.weight_shape)


def total_z(qubits):
    return sum(map(ng.Z, range(qubits)))


@pytest.mark.parametrize("threshold", [3e-3, 1e-3])
def test_the_error_covers_terms_that_damping_drops_with_one_sign(threshold):
    """At 3e-3 the value is 0.59 off, and all of the formula but its drift comes to 0.06."""
    circuit = rotations_and_ring(8, 6, "cnot", damping=0.03)
    exact, weights = ng.Model(circuit, total_z(8)), normal(circuit, 0.1)
    value, error = exact.using(ng.PauliPropagation(threshold)).estimate(weights, cross_check=False)
    assert 0.25 < abs(value - exact(weights)) < error


def test_the_drift_is_the_whole_error_where_the_state_stays_a_product(truncated, monkeypatch):
    """The mean field is then the true state, at every stage."""
    monkeypatch.setattr(propagation, "_MAX_TERMS_UNSAMPLED", 10**9)
    circuit = rotations_and_ring(8, 5, "swap", damping=0.05)
    exact, weights = ng.Model(circuit, ng.Z(0) @ ng.X(2) @ ng.Z(3) @ ng.Z(6)), normal(circuit, 0.5)
    result = truncated(exact.using("pauli:0.02"), weights)
    assert abs(result.drift[0]) > 1e-3
    assert result.expectations[0, 0] + result.drift[0] == pytest.approx(exact(weights), abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_the_mean_field_is_exact_while_wires_keep_their_partners(monkeypatch, seed):
    fields = []
    evolve = mean_field.evolve_mean_field

    def spy(steps, program, *arguments):
        fields.append(program.bloch)
        return evolve(steps, program, *arguments)

    monkeypatch.setattr(mean_field, "evolve_mean_field", spy)
    rng = np.random.default_rng(seed)
    circuit = ng.Circuit(6)
    for _ in range(8):
        for pair in rng.permuted([[0, 3], [1, 2], [4, 5]], axis=1).tolist():
            circuit.ry(rng.normal(), pair[0]).cnot(*pair).amplitude_damping(0.1, pair[1])
            circuit.rxx(rng.normal(), *pair).rz(rng.normal(), pair[0])
    exact = ng.Model(circuit, [letter(wire) for wire in range(6) for letter in (ng.X, ng.Z, ng.Y)])
    exact.using("pauli:0").estimate(cross_check=False)
    found = fields[0].reshape(-1, 4)[:6, 1:]
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(exact().reshape(6, 3), axis=0), atol=1e-12)


def hopping(side, ones, steps):
    """Some 1s hop on a square grid, which keeps their number."""
    circuit = ng.Circuit(side**2)
    for wire in ones:
        circuit.x(wire)
    for edge in ng.ansatz.edges(side**2, "grid") * steps:
        circuit.rxx(0.67, *edge).ryy(0.67, *edge).rzz(0.3, *edge)
    return circuit


def test_the_drift_covers_a_probe_that_counts_a_conserved_charge(monkeypatch):
    monkeypatch.setattr(propagation, "commuting_sizes", lambda *_: 0.0)
    monkeypatch.setattr(accuracy, "_is_on_plateau", lambda *_: False)
    circuit = ng.Circuit(50).h(49) + hopping(7, [3, 20, 33], steps=4)
    for wire in range(49):
        circuit.rzz(0.02, wire, 49)
    value, error = ng.Model(circuit, ng.X(49), method="pauli:3e-3").estimate(cross_check=False)
    assert 0.2 < abs(value - np.cos(0.02 * 43)) < error


def test_long_strings_count_in_full(monkeypatch):
    """Each string is a parity without one wire. Readout error shrinks its norm far more than its value."""
    monkeypatch.setattr(propagation, "commuting_sizes", lambda *_: 0.0)
    strings = [ng.Pauli("Z" * 63, np.delete(range(64), wire).tolist()) for wire in range(64)]
    noise = ng.NoiseModel().add("readout", (0.01, 0.04))
    model = ng.Model(hopping(8, [3, 20, 45], steps=6), sum(strings) / 64, noise, method="pauli:3e-3")
    zero, one = 1 - 2 * 0.01, 2 * 0.04 - 1  # the mean that is read from each
    truth = (61 * zero**60 * one**3 + 3 * zero**61 * one**2) / 64
    value, error = model.estimate(cross_check=False)
    assert 0.1 < abs(value - truth) < error


@pytest.mark.parametrize(("unsampled", "tolerance"), [(10**9, 1e-9), (0, 0.1)])
def test_gates_conserve_the_squares_whether_or_not_losses_are_sampled(
    truncated, monkeypatch, unsampled, tolerance
):
    monkeypatch.setattr(propagation, "_MAX_TERMS_UNSAMPLED", unsampled)
    monkeypatch.setattr(propagation, "coherence", lambda *_: 1.0)
    circuit = rotations_and_ring(10, 8, "cz")
    result = truncated(ng.Model(circuit, total_z(10), method="pauli:0.003"), normal(circuit, 0.3))
    assert result.dropped_squares[0] > 0.003
    assert result.dropped_squares[0] == pytest.approx(10 - result.arrived_squares[0], rel=tolerance)


def test_small_rotations_that_drop_one_string_again_and_again_count_as_adding_up(truncated):
    """Thirty pieces of sin(0.01) are dropped. Their sum has the square 0.09, and their squares sum to 0.003."""
    circuit = ng.Circuit(2).h(0).cnot(0, 1)
    for _ in range(30):
        circuit.rxx(0.01, 0, 1).cz(0, 1).cz(0, 1)
    result = truncated(ng.Model(circuit, ng.Z(0), method="pauli:0.05"), None)
    assert 0.01 < result.dropped_squares[0] < 0.09


def test_the_error_is_at_least_the_change_from_a_looser_threshold():
    """Where the mean field sees nothing and little is dropped, only this change shows that a value still moves."""

    class OneString:
        small_terms = outputs.SmallTerms(np.zeros(1), np.zeros(1))
        extents = squared_norms = np.ones(1)
        wide_extents = wide_squared_norms = np.zeros(1)

    def result(expectation, drift):
        return accuracy.Truncated(
            np.array([[expectation]]),
            np.ones(1),
            np.ones(1),
            np.full(1, 1e-8),
            np.array([drift]),
            np.zeros(1),
            10**6,
        )

    assert accuracy.fitted_error(result(0.5, 0), result(0.4, 0), OneString) > 0.1
    assert accuracy.fitted_error(result(0.5, 0), result(0.4, 0.1), OneString) < 1e-3  # the drift explains it


def test_the_errors_of_probabilities_cover():
    circuit = rotations_and_ring(7, 6, "cz", damping=0.02)
    exact, weights = ng.Model(circuit, ng.Probabilities([0, 1, 4])), normal(circuit, 0.4)
    values, errors = exact.using("pauli:0.01").estimate(weights, cross_check=False)
    misses = abs(values - exact(weights))
    assert misses.max() > 1e-4 and (misses < errors).all()


@pytest.mark.parametrize("unsampled", [10**9, 0])
@pytest.mark.parametrize("seed", range(4))
def test_the_bound_holds_and_caps_the_error(monkeypatch, seed, unsampled):
    monkeypatch.setattr(propagation, "_MAX_TERMS_UNSAMPLED", unsampled)
    rng = np.random.default_rng(seed)
    circuit = rotations_and_ring(6, 4, "cnot", damping=0.05)
    exact = ng.Model(circuit, [3 * total_z(6), ng.Probabilities([0, 3]), ng.Zeros([1, 2, 4])])
    weights = rng.normal(0, 10 ** rng.uniform(-2, 0), circuit.weight_shape)
    for threshold in (0.3, 1e-2, 1e-4, 1e-7):
        values, errors, bounds = with_bound(exact.using(ng.PauliPropagation(threshold)), weights)
        assert (abs(values - exact(weights)) <= bounds + 1e-14).all()
        assert (errors <= bounds).all()
    assert bounds.max() < 1e-2


def test_the_bound_is_attained_where_the_dropped_string_is_a_stabilizer(monkeypatch):
    """The rotation turns YX into cos θ YX + sin θ XX, whose expectations in a Bell state are 0 and 1."""
    monkeypatch.setattr(accuracy, "_MAX_TIGHTENINGS", 0)
    circuit = ng.Circuit(2).h(0).cnot(0, 1).rz(0.01, 0)
    model = ng.Model(circuit, [5 * ng.Pauli("YX", [0, 1]), ng.Pauli("ZZ", [0, 1])], method="pauli:0.1")
    values, _, bounds = with_bound(model)
    assert values.tolist() == [0, 1]
    assert 5 * np.sin(0.01) < bounds[0] < 5 * np.sin(0.01) + 1e-12
    assert bounds[1] == 0


def test_a_value_beyond_the_range_gets_an_error_that_spans_the_range():
    errors = accuracy.Errors(np.full((1, 4), 0.01), bound=np.array([[9, 9, 9, 0.5]]))
    outputs = np.array([[-3.3, 1.005, -0.1, 1.2]])
    ranges = np.array([[-1, -1, 0, -1], [1, 1, 1, 1]])
    np.testing.assert_allclose(
        accuracy.within_range(errors, outputs, ranges).estimate, [[4.3, 0.01, 1.1, 0.5]]
    )


def test_the_bound_of_a_projector_stays_within_its_range():
    circuit = rotations_and_ring(6, 6, "cz")
    values, _, bounds = with_bound(
        ng.Model(circuit, -2 * ng.Zeros(range(6)), method="pauli:1"), normal(circuit, 1)
    )
    assert bounds[0] == pytest.approx(2 + values[0])


def tilted(qubits, angle, entangled):
    """RY on each wire. The CNOTs leave the probability of all zeros as it is."""
    circuit = ng.Circuit(qubits)
    for wire in range(qubits):
        circuit.ry(angle, wire)
    for wire in range(qubits - 1 if entangled else 0):
        circuit.cnot(wire, wire + 1)
    return circuit


@pytest.mark.parametrize("entangled", [False, True])
@pytest.mark.parametrize("qubits", [1, 3, 5, 6, 7, 12])
def test_the_error_of_a_logarithm_covers_cancellation(qubits, entangled):
    truth = 2 * qubits * np.log(np.cos(1.5))
    model = ng.Model(tilted(qubits, 3.0, entangled), ng.Log(ng.Zeros(range(qubits))), method="pauli:0")
    value, error = model.estimate(cross_check=False)
    assert abs(value - truth) <= error
    assert value == model()
    if qubits <= 5:
        assert error < 0.01
    else:
        assert value == -np.inf or abs(value - truth) < 0.1  # never the logarithm of mere rounding


def test_the_error_covers_a_projector_that_is_dropped_beside_a_larger_term():
    forward = ng.ansatz.lattice(12, 3, "chain")
    forward = forward.bind(np.random.default_rng(0).normal(0, 1, forward.weight_shape))
    circuit = ng.Circuit(13) + forward + ng.Circuit(12).rx(0.3, 5) + forward.inverse()
    output = ng.Zeros(range(12)) + ng.Z(12)
    value, error = ng.Model(circuit, output, method="pauli:0.01").estimate(cross_check=False)
    assert 0.1 < abs(value - ng.Model(circuit, output)()) <= error


def test_a_nearly_conserved_output_is_covered_beside_busy_ones():
    """Two chains of hopping particles are coupled below the threshold, so the population of one keeps few terms."""
    circuit = ng.Circuit(12).x(0).x(2).x(4)
    bonds = [(wire, wire + 1, 0.45) for wire in range(11) if wire != 5] + [
        (wire, wire + 6, 0.002) for wire in range(6)
    ]
    for first, second, angle in bonds * 60:
        circuit.rxx(angle, first, second).ryy(angle, first, second)
    population = sum(map(ng.Z, range(6)))
    alone = ng.Model(circuit, population, method="pauli:3e-3").estimate(cross_check=False)
    outputs = [population, ng.X(2), ng.Z(2) @ ng.X(8)]
    values, errors = ng.Model(circuit, outputs, method="pauli:3e-3").estimate(cross_check=False)
    assert 0.01 < abs(values[0] - ng.Model(circuit, population)()) <= errors[0]
    assert errors[0] == pytest.approx(alone.error, rel=0.05)


def test_opposite_samples_of_a_batch_do_not_hide_each_other_s_drift():
    circuit = ng.Circuit(9)
    edges = ng.ansatz.edges(9, "grid")
    for wire, angle in enumerate(circuit.inputs(9)):
        circuit.ry(angle, wire)
    for _ in range(13):
        for edge in edges:
            circuit.rzz(0.21, *edge)
        for wire in range(9):
            circuit.rx(0.13, wire).amplitude_damping(0.03, wire)
    exact = ng.Model(
        circuit, [sum(map(ng.X, range(9))), sum(ng.Z(first) @ ng.Z(second) for first, second in edges)]
    )
    inputs = np.pi * np.array([np.zeros(9), np.ones(9), np.arange(9) % 2, 1 - np.arange(9) % 2])
    values, errors = exact.using("pauli:3e-3").estimate(None, inputs, cross_check=False)
    assert (abs(values - exact(None, inputs)) <= errors).all()


def test_each_column_is_compared_with_the_nearest_run_that_moves_it():
    """The second output has the same value at three times the threshold, as between two orders of a series."""
    values = {1: [0.5, 0.9], 3: [0.4, 0.9], 9: [0.1, 0.7]}

    def run(threshold, columns=None):
        step = round(1000 * threshold)
        zeros, ones = np.zeros(2), np.ones(2)
        return accuracy.Truncated(np.array([values[step]]), ones, ones, ones, zeros, zeros, 10**6 // step)

    assert accuracy._looser_run(run(0.001), run, 0.001, 2).expectations.tolist() == [[0.4, 0.7]]
