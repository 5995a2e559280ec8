"""The device against default.mixed: operations, measurements, shots and the cache."""

import functools
import itertools

import numpy as np
import pennylane as qml
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from pennylane import numpy as pnp
from pennylane.devices.default_mixed import DEFAULT_MIXED_GATES
from scipy.stats import unitary_group

from noisegrad import NoisegradError, TooLargeError
from noisegrad.interop.pennylane import models

LABELS = ["a", 3, "b", 0, -1]


def on_both(function, *arguments, wires=None, transform=lambda qnode: qnode):
    devices = (qml.device(name, wires=wires) for name in ("noisegrad.mixed", "default.mixed"))
    return [transform(qml.QNode(function, device))(*arguments) for device in devices]


def assert_same(ours, theirs, atol=1e-10):
    if isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair, atol)
    else:
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, atol=atol, rtol=0)


def scramble(wires, seed=0):
    for wire, angles in zip(wires, np.random.default_rng(seed).uniform(-3, 3, (len(wires), 3))):
        qml.Rot(*angles, wire)
    for pair in itertools.pairwise(wires):
        qml.CRY(1.1, pair)
    qml.AmplitudeDamping(0.2, wires[0])


def unitary(k, seed=1):
    return unitary_group.rvs(2**k, random_state=seed)


def kraus(k):
    return list(unitary(k + 1)[:, : 2**k].reshape(2, 2**k, 2**k))


def hermitian(k):
    return unitary(k) + unitary(k).conj().T


def mixed_state(k):
    return sum(0.5 * np.outer(row, row.conj()) for row in unitary(k)[:2])


def plain(name):
    kind = getattr(qml, name)
    count = kind.num_params if isinstance(kind.num_params, int) else 0
    return lambda p, w: kind(*p[:count], wires=w[: kind.num_wires or 3])


SPECIAL = {
    "Identity": lambda p, w: qml.Identity(w[0]),
    "Snapshot": lambda p, w: qml.Snapshot(),
    "GlobalPhase": lambda p, w: qml.GlobalPhase(p[0]),
    "PCPhase": lambda p, w: qml.PCPhase(p[0], 3, w[:3]),
    "PauliError": lambda p, w: [qml.PauliError("XIY", p[0], w[:3]), qml.PauliError("YZXX", p[1], w[:4])],
    "MultiControlledX": lambda p, w: qml.MultiControlledX(w, control_values=[1, 0, 0, 1]),
    "ThermalRelaxationError": lambda p, w: qml.ThermalRelaxationError(p[0], 1 + p[1], 0.9, p[2], w[0]),
    "QubitUnitary": lambda p, w: [qml.QubitUnitary(unitary(k), w[:k]) for k in (1, 2, 3, 4)],
    "ControlledQubitUnitary": lambda p, w: [qml.ControlledQubitUnitary(unitary(1), w[:k]) for k in (2, 5)],
    "DiagonalQubitUnitary": lambda p, w: [qml.DiagonalQubitUnitary(np.exp(1j * np.arange(2**k) ** 2), w[:k])
                                          for k in (2, 5)],
    "SpecialUnitary": lambda p, w: qml.SpecialUnitary(np.array([0.3, -1, 0.5]), w[0]),
    "BlockEncode": lambda p, w: qml.BlockEncode(np.array([[0.1, 0.2], [0.3, 0.4]]), w[:2]),
    "QubitChannel": lambda p, w: [qml.QubitChannel(kraus(k), w[:k]) for k in (1, 2, 4)],
    "QubitDensityMatrix": lambda p, w: qml.QubitDensityMatrix(mixed_state(2), w[:2]),
}  # fmt: skip
ELSEWHERE = {"BasisState", "StatePrep", "ParametrizedEvolution"}
OPERATIONS = {name: SPECIAL.get(name) or plain(name) for name in sorted(DEFAULT_MIXED_GATES - ELSEWHERE)}


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation_and_its_gradient(name):
    def circuit(p):
        scramble(LABELS)
        OPERATIONS[name](p, ["b", -1, "a", 0, 3])
        return qml.state()

    def cost(qnode):
        return lambda p: pnp.real(pnp.sum(qnode(p) * hermitian(5)))

    p = pnp.array([0.31, 0.17, 0.43])
    ours, theirs = on_both(circuit, p, wires=LABELS)
    assert_same(ours, theirs)
    if name not in SPECIAL and getattr(qml, name).num_params not in (1, 2, 3):
        return
    qnode = cost(qml.QNode(circuit, qml.device("noisegrad.mixed", wires=LABELS)))
    direction = np.array([1.0, -0.6, 0.3])
    slope = (qnode(p + 1e-6 * direction) - qnode(p - 1e-6 * direction)) / 2e-6
    assert qml.grad(lambda p: qnode(p) + 0 * p[0])(p) @ direction == pytest.approx(slope, abs=1e-7)


MEASUREMENTS = {
    "paulis": lambda: [qml.expval(qml.X("a") @ qml.Y(0)), qml.var(2 * qml.Z(3) @ qml.X("b")), qml.expval(qml.I("a"))],
    "hadamard": lambda: [qml.expval(qml.H(3) @ qml.Z(0)), qml.var(qml.H("a"))],
    "hermitian": lambda: [qml.expval(qml.Hermitian(hermitian(2), [0, "a"])),
                          qml.var(qml.Hermitian(hermitian(2), [3, "a"]))],
    "projectors": lambda: [qml.expval(qml.Projector([1, 0], ["b", 3])), qml.var(qml.Projector([1], 0)),
                           qml.expval(qml.Projector(unitary(2)[0], ["b", "a"]))],
    "sums": lambda: [qml.expval(qml.Hamiltonian([0.3, -1, 2], [qml.X(0), qml.Z(0) @ qml.Y(3), qml.I(0)])),
                     qml.var(qml.X(0) + 0.5 * qml.Z(0) @ qml.Z("a")), qml.expval(qml.H(0) + qml.Projector([0], 3)),
                     qml.var(qml.H(0) + qml.Z(3)), qml.expval((qml.X(0) + qml.Z(0)) @ qml.Y("a"))],
    "shared wires": lambda: [qml.expval(qml.X(0) @ qml.Z(3) @ qml.X(0))],
    "sparse": lambda: [qml.expval(qml.SparseHamiltonian(scipy.sparse.csr_matrix(hermitian(2)), [3, "a"]))],
    "probabilities": lambda: [qml.probs(), qml.probs(["b", "a"]), qml.probs(op=qml.X(0) @ qml.Y(3)),
                              qml.probs(op=qml.Hermitian(hermitian(2), [0, 3]))],
    "states": lambda: [qml.state(), qml.density_matrix([0, "a"]), qml.purity([3, "b"]),
                       qml.vn_entropy([0, 3], log_base=2), qml.mutual_info(["a"], [0, "b"])],
}  # fmt: skip


@pytest.mark.parametrize("name", MEASUREMENTS)
@pytest.mark.parametrize("angle", [0.4, np.array([0.4, -1.0, 2.0])], ids=["single", "batch"])
def test_every_measurement(name, angle):
    def circuit():
        qml.RX(angle, "b")
        scramble(LABELS[:4])
        return MEASUREMENTS[name]()

    assert_same(*on_both(circuit, wires=LABELS), atol=1e-9)


@pytest.mark.parametrize("wires", [[2, 0, 1], [5, 1], ["b", "a"]])
def test_a_device_without_wires_orders_them_as_default_mixed_does(wires):
    def circuit():
        scramble(wires)
        return qml.probs(), qml.state(), qml.expval(qml.Z(3))

    assert_same(*on_both(circuit))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda: qml.BasisState([1, 0, 1], [2, 0, 1]),
        lambda: qml.StatePrep(unitary(2)[0], [2, 0]),
        lambda: qml.StatePrep(unitary(2)[:3], [2, 0]),
        lambda: qml.AmplitudeEmbedding(
            np.sin(np.arange(1024)).reshape(2, -1), range(9)[::-1], normalize=True
        ),
        lambda: qml.AmplitudeEmbedding([[1, 2, 3], [0, 1, 0]], [1, 0], pad_with=0.5),
        lambda: qml.QubitDensityMatrix(mixed_state(2), [2, 0]),
    ],
)
def test_state_preparation(prepare):
    def circuit():
        prepare()
        scramble([0, 1, 2])
        return qml.density_matrix([0, 1, 2])

    assert_same(*on_both(circuit))


POOL = [name for name in OPERATIONS if name not in SPECIAL and (getattr(qml, name).num_wires or 3) <= 3]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(POOL), st.permutations(LABELS[:3])), min_size=3, max_size=12))
def test_random_noisy_circuits(steps):
    def circuit(p, x):
        qml.AngleEmbedding(x, LABELS[:3], rotation="Y")
        for (name, wires), row in zip(steps, p):
            OPERATIONS[name](row, wires)
            qml.GeneralizedAmplitudeDamping(row[3], 0.2, wires[0])
        return qml.expval(qml.Z("a") @ qml.X(3) + 0.5 * qml.Y("b") + qml.Z(3))

    def gradient(qnode):
        return qml.grad(lambda p, x: pnp.sum(pnp.sin(qnode(p, x))))

    rng = np.random.default_rng(len(steps))
    p, x = pnp.array(rng.uniform(0.05, 0.45, (len(steps), 4))), pnp.array(rng.uniform(-3, 3, (2, 3)))
    assert_same(*on_both(circuit, p, x, transform=gradient), atol=1e-9)


def test_noise_transforms_on_qnodes_and_devices():
    rotations = qml.noise.op_in([qml.RZ, qml.Rot, qml.CNOT])
    noise = qml.NoiseModel(
        {rotations: lambda op, **_: qml.DepolarizingChannel(0.1, op.wires[-1])},
        meas_map={qml.noise.meas_eq(qml.expval): qml.noise.partial_wires(qml.BitFlip, 0.2)},
    )

    def circuit():
        qml.StronglyEntanglingLayers(np.linspace(0, 3, 12).reshape(2, 2, 3), [0, 1])
        qml.IsingZZ(0.3, [0, 1])
        return qml.expval(qml.Z(0)), qml.probs([1])

    def on_device(qnode):
        return qml.QNode(qnode.func, qml.add_noise(qnode.device, noise))

    assert_same(*on_both(circuit, transform=lambda qnode: qml.add_noise(qnode, noise)))
    assert_same(*on_both(circuit, transform=on_device))
    assert_same(*on_both(circuit, transform=lambda qnode: qml.add_noise(qnode, noise, level="device")))
    assert_same(*on_both(circuit, transform=lambda qnode: qml.noise.insert(qnode, qml.PhaseFlip, 0.1)))


def test_rotations_that_commute_keep_the_light_cone_narrow():
    """On a complete graph, each neighbour scales ⟨X⟩ by the cosine of the angle."""

    @qml.qnode(qml.device("noisegrad.mixed", memory=2**24))
    def circuit(angle):
        for wire in range(30):
            qml.Hadamard(wire)
            qml.PhaseFlip(0.1, wire)
        for pair in itertools.combinations(range(30), 2):
            qml.IsingZZ(angle, pair)
        return qml.expval(qml.X(29))

    assert np.isclose(circuit(0.2), 0.8 * np.cos(0.2) ** 29)


def test_mid_circuit_measurements_need_no_spare_wire():
    def circuit(angle):
        qml.RY(angle, 0)
        outcome = qml.measure(0, reset=True)
        qml.cond(outcome, qml.RX)(0.7, 1)
        qml.BitFlip(0.1, 1)
        return qml.probs([0, 1]), qml.expval(outcome), qml.var(outcome), qml.probs(op=outcome)

    ours = qml.QNode(circuit, qml.device("noisegrad.mixed", wires=2))(0.9)
    assert_same(ours, qml.QNode(circuit, qml.device("default.mixed", wires=3))(0.9))


def test_snapshots():
    def circuit():
        qml.RY(0.4, 0)
        qml.Snapshot()
        qml.CNOT([0, 1])
        qml.Snapshot("z", measurement=qml.expval(qml.Z(1)))
        qml.BitFlip(0.3, 1)
        return qml.expval(qml.Z(1))

    ours, theirs = on_both(circuit, wires=2, transform=qml.snapshots)
    assert list(ours) == list(theirs)
    assert_same(list(ours.values()), list(theirs.values()))


def run(operations, *measurements, shots=None, **options):
    tape = qml.tape.QuantumScript(operations, measurements, shots=shots)
    return qml.execute([tape], qml.device("noisegrad.mixed", seed=3, **options))[0]


def test_right_where_default_mixed_is_wrong():
    assert_same(
        run([qml.QubitDensityMatrix(np.diag([0.0, 1, 0, 0]), [1, 0])], qml.probs([0, 1])),
        np.eye(4)[2],
    )
    assert run([qml.H(0), qml.PhaseDamping(1.0, 0)], qml.expval(qml.X(0))) == 0
    assert run(
        [qml.X(0), qml.ThermalRelaxationError(0.0, 1.0, 1.5, 60.0, 0)], qml.probs(0)
    ).sum() == pytest.approx(1)
    assert run([qml.H(0), qml.PhaseShift(np.array([0.3]), 0)], qml.expval(qml.X(0))) == pytest.approx(
        [np.cos(0.3)]
    )

    @qml.qnode(qml.device("noisegrad.mixed"))
    def damped(gamma):
        qml.RY(1.0, 0)
        qml.GeneralizedAmplitudeDamping(gamma, 0.3, 0)
        return qml.expval(qml.Z(0))

    assert qml.grad(damped)(pnp.array(0.0)) == pytest.approx(0.4 - np.cos(1))


@pytest.mark.parametrize(("shots", "atol"), [(None, 1e-12), (40_000, 0.03)])
def test_readout_error_is_the_same_exact_and_sampled(shots, atol):
    z_and_x = qml.Hermitian(np.kron(qml.Z.compute_matrix(), qml.X.compute_matrix()), [0, 1])
    observables = qml.Z(0), qml.X(1), qml.Z(0) @ qml.X(1), z_and_x, qml.Z(0) + 2 * qml.X(1)
    measurements = *map(qml.expval, observables), qml.var(qml.Z(0)), qml.probs(0)
    results = run([qml.X(0), qml.H(1)], *measurements, shots=shots, readout_prob=0.1)
    assert_same(results, (-0.8, 0.8, -0.64, -0.64, 0.8, 0.36, np.array([0.1, 0.9])), atol)


def test_readout_error_leaves_the_state_alone():
    state, z = run([qml.X(0)], qml.state(), qml.expval(qml.Z(0)), readout_prob=0.1)
    assert_same((state, z), (np.diag([0, 1]), -0.8))


def layout(result):
    if isinstance(result, tuple | list):
        return [layout(each) for each in result]
    return (
        sum(result.values())
        if isinstance(result, dict)
        else (np.shape(result), np.asarray(result).dtype.kind)
    )


@pytest.mark.parametrize("shots", [1, 7, (5, 5, 9)])
@pytest.mark.parametrize("angle", [0.4, np.array([0.4, 1.0])], ids=["single", "batch"])
def test_sampled_results_have_the_layout_of_default_mixed(shots, angle):
    def circuit():
        qml.RX(angle, 0)
        qml.CNOT([0, 1])
        x = qml.X(0)
        return (
            qml.sample(), qml.sample(wires=1), qml.sample(x @ qml.Y(1)), qml.counts(), qml.counts(qml.Z(1)),
            qml.probs([1]), qml.expval(x), qml.var(qml.H(1)), qml.expval(x + qml.Z(1)), qml.expval(x + qml.H(1)),
        )  # fmt: skip

    ours, theirs = on_both(circuit, wires=3, transform=lambda qnode: qml.set_shots(qnode, shots))
    assert layout(ours) == layout(theirs)


@pytest.mark.parametrize(
    "name", ["paulis", "hadamard", "hermitian", "projectors", "sums", "shared wires", "probabilities"]
)
def test_samples_follow_the_exact_results(name):
    operations, measurements = qml.tape.make_qscript(scramble)(LABELS[:4]).operations, MEASUREMENTS[name]()
    assert_same(run(operations, *measurements, shots=100_000), run(operations, *measurements), atol=0.04)


def test_samples_are_correlated_seeded_and_wide():
    ghz = [qml.H(0), *(qml.CNOT([j, j + 1]) for j in range(39))]
    measurements = qml.sample(qml.Z(0)), qml.sample(wires=39), qml.expval(qml.prod(*map(qml.X, range(40))))
    first, last, parity = run(ghz, *measurements, shots=200)
    assert 60 < last.sum() < 140 and parity == 1
    np.testing.assert_array_equal(first, 1 - 2 * last.ravel())
    np.testing.assert_array_equal(first, run(ghz, *measurements, shots=200)[0])


def test_shadows():
    bell = [qml.H("a"), qml.CNOT(["a", 1]), qml.BitFlip(0.1, 1)]
    assert run(bell, qml.classical_shadow(["a", 1], seed=1), shots=50).shape == (2, 50, 2)
    assert run(bell, qml.shadow_expval(qml.Z("a") @ qml.Z(1), seed=1), shots=4000) == pytest.approx(
        0.8, abs=0.15
    )


def test_a_hundred_wires():
    layer = [op for j in range(100) for op in (qml.RY(0.3, j), qml.AmplitudeDamping(0.1, j))]
    layer += [qml.CZ([j, j + 1]) for j in range(99)]
    zero = 1 - 0.9 * np.sin(0.15) ** 2
    assert run(layer, qml.expval(qml.Projector([0] * 100, range(100))), wires=100) == pytest.approx(zero**100)


def test_plans_are_reused_for_new_values_and_never_for_new_structure():
    variants = [
        [qml.PauliError("X", 0.2, 0)], [qml.PauliError("Y", 0.2, 0)], [qml.PauliError("X", 0.2, 1)],
        [qml.CNOT([0, 1])], [qml.CNOT([1, 0])], [qml.PCPhase(0.3, 1, [0, 1])], [qml.PCPhase(0.3, 2, [0, 1])],
        [qml.QubitUnitary(unitary(1, 1), 0)], [qml.QubitUnitary(unitary(1, 2), 0)],
        [qml.MultiControlledX([0, 1, 2], [0, 1])], [qml.MultiControlledX([0, 1, 2], [1, 0])],
        [qml.RX(np.array([0.1, 0.2]), 0), qml.RY(0.3, 0)], [qml.RX(0.3, 0), qml.RY(np.array([0.1, 0.2]), 0)],
    ]  # fmt: skip
    observables = qml.Hermitian(hermitian(3), [0, 1, 2]), qml.Hermitian(hermitian(3), [2, 1, 0])
    start = [qml.Rot(0.3, 1 + wire, 0.5, wire) for wire in range(3)]
    tapes = [qml.tape.QuantumScript(start + v, [qml.expval(obs)]) for v in variants for obs in observables]
    device = qml.device("noisegrad.mixed")
    assert_same(qml.execute(tapes, device), qml.execute(tapes, qml.device("default.mixed")))
    known = set(models.compiled.cache)
    qml.execute([tape.bind_new_parameters([0.123], [0]) for tape in tapes], qml.device("noisegrad.mixed"))
    assert set(models.compiled.cache) == known


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        ([qml.DepolarizingChannel(1.2, 0)], "depolarizing: p is 1.2"),
        ([qml.RX(np.nan, 0)], "NaN"),
        ([qml.RX(np.ones(2), 0), qml.RY(np.ones(3), 0)], "batch sizes"),
        ([qml.QubitUnitary(np.ones((2, 2)), 0)], "not unitary"),
        ([qml.QubitUnitary(np.ones((16, 16)), range(4))], "not unitary"),
        ([qml.QubitDensityMatrix(np.diag([1.5, -0.5]), 0)], "eigenvalue below 0"),
        ([qml.QubitDensityMatrix(np.eye(4) / 4, 0)], "takes a 2×2 matrix"),
    ],
)
def test_bad_circuits_are_refused(operations, message):
    with pytest.raises(NoisegradError, match=message):
        run(operations, qml.expval(qml.Z(0)))


def test_bad_options_and_sizes_are_refused():
    with pytest.raises(NoisegradError, match="readout_prob"):
        qml.device("noisegrad.mixed", readout_prob=1.5)
    with pytest.raises(TooLargeError):
        run([qml.H(0)], qml.state(), wires=40)
    with pytest.raises(qml.exceptions.WireError, match="not found on the device"):
        run([qml.H(2)], qml.state(), wires=2)


def test_the_variance_of_a_long_hamiltonian_matches_default_mixed():
    words = list(qml.pauli.pauli_group(3))[1:40]
    hamiltonian = qml.Hamiltonian(np.linspace(-1, 1, len(words)), words)

    def circuit():
        qml.StronglyEntanglingLayers(np.linspace(0, 3, 9).reshape(1, 3, 3), range(3))
        qml.AmplitudeDamping(0.2, 1)
        return qml.var(hamiltonian)

    ours, theirs = (qml.QNode(circuit, qml.device(f"{name}.mixed"))() for name in ("noisegrad", "default"))
    assert ours == pytest.approx(theirs, abs=1e-10)


@pytest.mark.parametrize("measure", [qml.probs, lambda: qml.counts(all_outcomes=True)])
def test_listing_every_outcome_of_a_wide_sample_is_refused(measure):
    with pytest.raises(TooLargeError, match="every outcome"):
        qml.QNode(lambda: measure(), qml.device("noisegrad.mixed", wires=40), shots=10)()


def test_a_new_constant_matrix_needs_no_new_plan():
    def circuit(seed):
        qml.QubitUnitary(unitary_group.rvs(2, random_state=seed), 1)
        qml.QubitUnitary(unitary_group.rvs(4, random_state=seed), [1, 0])
        qml.QubitUnitary(unitary_group.rvs(8, random_state=seed), [2, 0, 1])
        qml.QubitChannel(qml.AmplitudeDamping.compute_kraus_matrices(0.1 * seed), 0)
        return qml.probs([0, 1]), qml.var(qml.Hermitian(np.diag([seed, 1.0]) + 0.3, 1))

    plans = set()
    for seed in (1, 2):
        assert_same(*on_both(functools.partial(circuit, seed), wires=3))
        plans.add(len(models.compiled.cache))
    assert len(plans) == 1


@pytest.mark.parametrize("wires", [[3, 0, 4, 1], [4, 2, 0, 1, 3]], ids=len)
def test_a_new_wide_unitary_or_density_matrix_needs_no_new_plan(wires):
    def circuit(seed):
        qml.QubitDensityMatrix(unitary(4, seed) @ mixed_state(4) @ unitary(4, seed).conj().T, range(4))
        scramble(range(5))
        qml.QubitUnitary(unitary(len(wires), seed).round(5), wires)  # It is applied as it was typed.
        qml.CRX(0.4, [0, 2])
        return qml.probs([0, 1]), qml.expval(qml.Y(3)), qml.density_matrix([2, 4])

    plans = set()
    for seed in (1, 2):
        assert_same(*on_both(functools.partial(circuit, seed), wires=5))
        plans.add(len(models.compiled.cache))
    assert len(plans) == 1


def test_a_wide_unitary_under_shots_and_postselection():
    def circuit(measure):
        qml.StronglyEntanglingLayers(np.linspace(0, 3, 12).reshape(1, 4, 3), range(4))
        qml.measure(1, postselect=1)
        qml.QubitUnitary(unitary(4), [2, 0, 3, 1])
        return measure([3, 0])

    ours, theirs = (
        qml.QNode(circuit, qml.device(name))(qml.probs) for name in ("noisegrad.mixed", "default.qubit")
    )
    assert_same(ours, theirs)
    sampled = qml.QNode(circuit, qml.device("noisegrad.mixed", seed=0), shots=40_000)(qml.probs)
    assert_same(sampled, ours, atol=0.02)


def test_a_batch_of_density_matrices_on_seven_wires():
    def circuit(matrices):
        qml.QubitDensityMatrix(matrices, range(7))
        scramble(range(7))
        return qml.expval(qml.Y(2) @ qml.X(6))

    matrices = np.array([mixed_state(7), mixed_state(7).conj()])
    ours, theirs = (qml.QNode(circuit, qml.device(f"{name}.mixed")) for name in ("noisegrad", "default"))
    assert_same(ours(matrices), np.array([theirs(matrix) for matrix in matrices]))


@pytest.mark.parametrize("options", [{}, {"method": "pauli:0.1"}, {"tolerance": 0.05}], ids=str)
def test_each_number_has_an_error(options):
    def circuit(weights):
        qml.StronglyEntanglingLayers(weights, range(4))
        qml.DepolarizingChannel(0.1, 0)
        total = qml.dot([2.0, -1.0], [qml.Z(0) @ qml.Z(1), qml.X(2)])
        return qml.expval(total), qml.var(total), qml.probs([1, 0])

    weights, device = np.linspace(0, 1, 24).reshape(2, 4, 3), qml.device("noisegrad.mixed", **options)
    qnode = qml.QNode(circuit, device)
    values, errors = device.estimate(qnode, weights)
    assert_same(values, qnode(weights))
    for value, error, truth in zip(values, errors, qml.QNode(circuit, qml.device("default.mixed"))(weights)):
        assert np.shape(error) == np.shape(truth) and np.all(abs(value - truth) <= error + 1e-12)
    assert np.any(np.hstack(errors) > 0) == ("method" in options)
    if options:
        with pytest.raises(NoisegradError, match="expval, var and probs"):
            qml.QNode(qml.state, device)()


@pytest.mark.parametrize("options", [{}, {"method": "trajectories:4"}], ids=str)
def test_noise_of_strength_zero_leaves_a_state_vector(options):
    def circuit(weights, noisy):
        qml.BasisState(np.arange(14) % 2, range(14))
        qml.StronglyEntanglingLayers(weights, range(14))
        if noisy:
            qml.DepolarizingChannel(0.0, 0)
        return qml.expval(qml.Z(0))

    weights = pnp.linspace(0, 3, 4 * 14 * 3).reshape(4, 14, 3)
    ours = qml.QNode(circuit, qml.device("noisegrad.mixed", **options))
    theirs = qml.QNode(circuit, qml.device("lightning.qubit"))
    assert_same(qml.grad(ours)(weights, True), qml.grad(theirs)(weights, False))


@pytest.mark.parametrize(("width", "dtype"), [(4, np.complex128), (2, np.complex64)])
def test_wide_and_rounded_unitaries_leave_a_state_vector(width, dtype):
    def circuit():
        qml.StronglyEntanglingLayers(np.linspace(0, 3, 5 * 15 * 3).reshape(5, 15, 3), range(15))
        qml.QubitUnitary(unitary(width).astype(dtype), [4, 0, 2, 1][:width])
        return qml.probs([0, 4])

    devices = qml.device("noisegrad.mixed", memory=2**25), qml.device("lightning.qubit")
    assert_same(*(qml.QNode(circuit, device)() for device in devices), atol=1e-7)


def test_a_channel_on_four_wires_of_five():
    def circuit():
        qml.QubitChannel(kraus(4), range(4))
        qml.CNOT([3, 4])
        return qml.probs([0, 4])

    assert_same(*on_both(circuit))


def test_new_amplitudes_need_no_new_plan_and_have_a_gradient():
    def circuit(pixels):
        qml.AmplitudeEmbedding(pixels, range(11), pad_with=0.0, normalize=True)
        qml.BasicEntanglerLayers(np.linspace(0, 3, 11)[None], range(11))
        return qml.expval(qml.Z(0))

    ours, theirs = (qml.QNode(circuit, qml.device(name)) for name in ("noisegrad.mixed", "default.qubit"))
    first, second = pnp.array(np.random.default_rng(0).random((2, 1500)))
    assert_same(ours(first), theirs(first))
    known = set(models.compiled.cache)
    assert_same(ours(second), theirs(second))
    assert set(models.compiled.cache) == known
    assert_same(qml.grad(ours)(second), qml.grad(theirs)(second))


def test_refusals_name_what_the_device_offers():
    with pytest.raises(TooLargeError, match=r"qml\.density_matrix\(wires\)"):
        qml.QNode(lambda: qml.state(), qml.device("noisegrad.mixed", wires=15))()
    with pytest.raises(TooLargeError, match="budget is 1 MiB"):
        qml.QNode(lambda: (qml.QFT(range(18)), qml.probs())[1], qml.device("noisegrad.mixed", memory=2**20))()
    with pytest.raises(NoisegradError, match="takes a QNode"):
        qml.device("noisegrad.mixed").estimate(lambda: qml.probs())
