"""The shots of different measurements belong together, and those of different processes do not."""

import multiprocessing
import pickle

import numpy as np
import pennylane as qml
import pytest
import torch

import noisegrad as ng

PAULI_Z = np.diag([1.0, -1.0])
# Each observable, with its eigenvalues where wires 1 and 2 are in |00⟩ and in |11⟩.
DIAGONAL = {
    "projector": (lambda: qml.Projector([1], 1), (0, 1)),
    "projector on a vector": (lambda: qml.Projector([0.0, 1.0], 1), (0, 1)),
    "hermitian": (lambda: qml.Hermitian(PAULI_Z, 1), (1, -1)),
    "wide hermitian": (lambda: qml.Hermitian(np.diag([3.0, 1.0, 2.0, 0.5]), [2, 1]), (3, 0.5)),
    "sum": (lambda: qml.Z(1) + 2 * qml.Z(2), (3, -3)),
    "overlapping sum": (lambda: qml.Z(1) + 2 * qml.Z(1) @ qml.Z(2), (3, 1)),
    "product": (lambda: qml.Z(1) @ qml.Projector([1], 2), (0, -1)),
}


def sample(function, shots, *arguments, **options):
    return qml.QNode(function, qml.device("noisegrad.mixed", seed=0, **options), shots=shots)(*arguments)


@pytest.mark.parametrize("other_basis_first", [False, True])
@pytest.mark.parametrize("name", DIAGONAL)
def test_any_observable_is_sampled_with_the_mid_circuit_outcome(name, other_basis_first):
    observable, eigenvalues = DIAGONAL[name]

    def program():
        qml.H(0), qml.CNOT([0, 1]), qml.CNOT([0, 2])
        outcome = qml.measure(0)
        others = [qml.sample(qml.X(1))] if other_basis_first else []
        return *others, qml.sample(observable()), qml.sample(outcome)

    *_, values, outcomes = sample(program, 60)
    assert 0 < outcomes.sum() < 60
    np.testing.assert_allclose(values, np.take(eigenvalues, outcomes.astype(int)), atol=1e-12)


def test_bases_that_do_not_commute_each_follow_the_outcomes_in_a_batch_with_a_shot_vector():
    def program(angles):
        qml.RY(angles, 0), qml.H(2)
        first, second = qml.measure(0), qml.measure(2)
        qml.RY(0.4, 1), qml.cond(first, qml.RY)(2.0, 1), qml.cond(second, qml.Z)(1)
        return qml.sample([second, first]), qml.sample(qml.Z(1)), qml.sample(qml.X(1))

    for bits, z, x in sample(program, (6000, 7000), np.array([1.2, 2.0])):
        for row in range(2):
            for second, first in np.ndindex(2, 2):
                matching = (bits[row] == [second, first]).all(-1)
                angle = 0.4 + 2.0 * first
                expected = np.cos(angle), (-1) ** second * np.sin(angle)
                np.testing.assert_allclose(
                    [z[row, matching].mean(), x[row, matching].mean()], expected, atol=0.1
                )


@pytest.mark.parametrize("other_basis_first", [False, True])
def test_readout_error_in_an_entangled_basis_beside_a_bit(other_basis_first):
    def program():
        qml.H(0), qml.CNOT([0, 1])
        outcome = qml.measure(0)
        others = [qml.sample(qml.X(1))] if other_basis_first else []
        return *others, qml.sample(qml.Hermitian(np.kron(PAULI_Z, PAULI_Z), [1, 2])), qml.sample(outcome)

    *_, parities, outcomes = sample(program, 20_000, readout_prob=0.1)
    assert np.mean(parities * (1 - 2 * outcomes)) == pytest.approx(0.8**3, abs=0.025)


def test_observables_on_different_wires_share_their_shots():
    def program():
        qml.H(0), qml.CNOT([0, 1])
        return qml.sample(qml.Projector([1], 0)), qml.sample(qml.Hermitian(PAULI_Z, 1))

    projector, z = sample(program, 60)
    np.testing.assert_array_equal(z, 1 - 2 * projector)


def test_too_many_outcomes_for_a_second_basis_are_refused():
    def program():
        outcomes = [qml.measure(0) for _ in range(25)]
        return qml.sample(outcomes), qml.sample(qml.Z(1)), qml.sample(qml.X(1))

    with pytest.raises(ng.NoisegradError, match="second basis"):
        sample(program, 2)


class CoinTosses(torch.utils.data.Dataset):
    def __init__(self):
        self.device = qml.device("noisegrad.mixed", seed=0)

    def __len__(self):
        return 2

    def __getitem__(self, _):
        tape = qml.tape.QuantumScript([qml.H(0)], [qml.sample(wires=0)], shots=64)
        return self.device.execute(tape).tobytes()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_each_worker_and_epoch_draws_its_own_shots():
    tosses = CoinTosses()
    in_parent = tosses[0]
    loader = torch.utils.data.DataLoader(
        tosses, batch_size=None, num_workers=2, multiprocessing_context="fork"
    )
    assert len({in_parent, *loader, *loader, tosses[0]}) == 6


def test_a_seed_fixes_the_shots_and_a_pickled_device_goes_on_from_where_it_was():
    tosses = CoinTosses()
    first = tosses[0]
    restored = pickle.loads(pickle.dumps(tosses.device))
    second = tosses[0]
    tosses.device = restored
    assert CoinTosses()[0] == first != second == tosses[0]


@pytest.mark.parametrize("wires, options", [(6, {}), (30, {"method": "mpo:4"})])
def test_the_terms_of_a_sum_share_their_shots(wires, options):
    ghz = [qml.Hadamard(0), *(qml.CNOT([wire, wire + 1]) for wire in range(wires - 1))]
    magnetisation = qml.sum(*(qml.Z(wire) for wire in range(wires)))
    tape = qml.tape.QuantumScript(ghz, [qml.expval(magnetisation)], shots=[100] * 200)
    (means,) = qml.execute([tape], qml.device("noisegrad.mixed", wires=wires, seed=0, **options))
    assert np.std(means) == pytest.approx(wires / 10, rel=0.2)


def test_a_sum_on_a_wide_noisy_cluster_state_has_the_right_shot_noise():
    side = 7
    rows = [(wire, wire + 1) for wire in range(side**2) if (wire + 1) % side]
    columns = [(wire, wire + side) for wire in range(side**2 - side)]
    cluster = [*map(qml.Hadamard, range(side**2)), *map(qml.CZ, rows + columns)]
    flips = [qml.BitFlip(0.1, wire) for wire in range(side**2)]
    magnetisation = qml.sum(*map(qml.Z, range(side**2)))
    tape = qml.tape.QuantumScript(cluster + flips, [qml.expval(magnetisation)], shots=[100] * 200)
    (means,) = qml.execute([tape], qml.device("noisegrad.mixed", wires=side**2, seed=0, memory=2**24))
    assert np.std(means) == pytest.approx(side / 10, rel=0.2)


@pytest.mark.parametrize("observable", [qml.Z(1), qml.Z(0) + qml.Z(1)], ids=["word", "sum"])
@pytest.mark.parametrize("options", [{}, {"tolerance": 0.01}], ids=["exact", "tolerance"])
def test_postselection_discards_shots_once(observable, options):
    @qml.set_shots([1000] * 200)
    @qml.qnode(qml.device("noisegrad.mixed", wires=2, seed=0, **options))
    def one_in_four_survives():
        qml.RY(np.pi / 3, 0)
        qml.measure(0, postselect=1)
        qml.Hadamard(1)
        return qml.expval(observable)

    assert np.std(one_in_four_survives()) == pytest.approx(1 / np.sqrt(250), rel=0.2)


@pytest.mark.parametrize(
    "options", [{"method": "pauli:1e-2"}, {"tolerance": 0.1, "noise": "depolarizing:0.01@gates"}]
)
def test_a_pickled_device_continues_its_sequence_under_approximation(options):
    operations = [qml.RY(1.0, wire) for wire in range(20)] + [qml.IsingZZ(0.3, [0, 1])]
    tape = qml.tape.QuantumScript(operations, [qml.expval(qml.sum(*map(qml.Z, range(20))))], shots=10**9)
    device = qml.device("noisegrad.mixed", seed=0, **options)
    (first,) = qml.execute([tape], device)
    copy = pickle.loads(pickle.dumps(device))
    later = qml.execute([tape] * 2, device)
    assert qml.execute([tape] * 2, copy) == later
    assert len(np.unique([first, *later])) == 3


def test_a_tolerance_draws_real_bits_where_they_are_cheap():
    operations = [qml.Hadamard(0)] + [qml.CNOT([wire, wire + 1]) for wire in range(19)]
    tape = qml.tape.QuantumScript(operations, [qml.expval(qml.sum(*map(qml.Z, range(20))))], shots=1)
    results = qml.execute([tape] * 8, qml.device("noisegrad.mixed", seed=0, tolerance=0.1))
    assert np.unique(results).tolist() == [-20, 20]
