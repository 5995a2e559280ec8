"""The training loop, against PennyLane's optimisers, the Kraus oracle and its own promises."""

import dataclasses
import io

import numpy as np
import oracle
import pytest

import noisegrad as ng
from noisegrad.circuit import encoding
from noisegrad.learn import Run, Settings, load_data, train_runs


def damping(strength):
    return ng.NoiseModel().add("amplitude_damping", strength).add("readout", (strength / 4, strength / 2))


def state_task(target="random"):
    return ng.StatePreparation(ng.ansatz.hardware_efficient(3, 2), "local", target)


def iris_task(name="iris-paper", **options):
    data = load_data(name)
    circuit = encoding.angle(2, 2, "x") + ng.ansatz.rot_chain(2, 2)
    return ng.Classification(circuit, data.features, data.labels, **options)


@pytest.mark.parametrize("optimizer", ["adam", "nesterov", "gd"])
def test_steps_are_pennylanes(optimizer):
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("default.mixed", wires=2))
    def cost(weights):
        for wire in range(2):
            for gate, angle in zip((qml.RX, qml.RY), weights[0, wire]):
                gate(angle, wire)
                qml.AmplitudeDamping(0.2, wire)
        qml.CZ([0, 1])
        return qml.expval(qml.Hermitian(np.diag([0.0, 1, 1, 1]), [0, 1]))

    task = ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1))
    weights = qml.numpy.array(ng.train(task, steps=0).weights[0])
    theirs = {
        "adam": qml.AdamOptimizer,
        "nesterov": qml.NesterovMomentumOptimizer,
        "gd": qml.GradientDescentOptimizer,
    }[optimizer](0.1)
    costs = []
    for _ in range(5):
        costs.append(float(cost(weights)))
        weights = theirs.step(cost, weights)
    ours = ng.train(task, "amplitude_damping", strengths=0.2, optimizer=optimizer, steps=5)
    np.testing.assert_allclose(ours.weights[0], weights, atol=1e-9)
    np.testing.assert_allclose(ours.curves["cost"][0, :-1], costs, atol=1e-9)


CASES = {
    "state": (state_task, {}),
    "restarts": (state_task, {"restart_every": 2, "anneal": 0.5}),
    "shots": (state_task, {"shots": 50, "mitigation": "zne+readout"}),
    "spsa": (state_task, {"shots": 50, "optimizer": "spsa"}),
    "batches": (iris_task, {"optimizer": "nesterov", "batch_size": 5}),
    "layers": (lambda: iris_task("iris", layer_before=True, layer_after=True, loss="cross-entropy"), {}),
    "folds": (lambda: iris_task(folds=3, threshold="midway"), {"batch_size": 7}),
    "learned": (lambda: iris_task(measurement="learned"), {}),
}


def assert_same(one, rows, other):
    np.testing.assert_array_equal(one.parameters[rows], other.parameters)
    for name, curve in other.curves.items():
        np.testing.assert_array_equal(one.curves[name][rows], curve)


@pytest.mark.parametrize("case", CASES)
def test_a_run_ignores_its_neighbours_and_interruptions(case):
    make, options = CASES[case]
    task, settings = make(), Settings(steps=6, **options)
    runs = [Run(seed, noise) for noise in (damping(0.1), None, damping(0.3)) for seed in range(4)]
    files = []

    def save(progress):
        if len(files) < 9:
            np.savez(file := io.BytesIO(), **progress.checkpoint())
            files.append(file.getvalue())

    whole = train_runs(task, runs, settings, on_step=save)
    assert_same(whole, [9], train_runs(task, [runs[9]], dataclasses.replace(settings, threads=1)))
    for saved in (files[2], files[8]):
        assert_same(whole, slice(None), train_runs(task, runs, settings, resume=np.load(io.BytesIO(saved))))


def test_a_checkpoint_serves_its_own_call_only():
    saved = []
    ng.train(state_task(), damping(0.1), steps=2, on_step=lambda p: saved.append(p.checkpoint()))
    for task, noise, seeds in [(state_task(), 0.2, 1), (state_task("ghz"), 0.1, 1), (state_task(), 0.1, [1])]:
        with pytest.raises(ng.NoisegradError, match="other runs or settings"):
            ng.train(task, damping(noise), seeds=seeds, steps=2, resume=saved[0])


def test_a_seed_starts_from_the_same_weights_in_every_cell():
    plain = ng.train(iris_task(), "bit_flip", strengths=[0.1, 0.2], seeds=2, steps=0).weights
    learned = ng.train(iris_task(measurement="learned", layer_before=True), seeds=2, steps=0).weights
    np.testing.assert_array_equal(plain, [*learned, *learned])
    assert not np.array_equal(plain[0], plain[1])


def test_test_noise_scores_the_trained_weights():
    task = state_task("zeros")
    training = ng.train(task, test_noise=damping(0.2), steps=5)
    state = oracle.state(damping(0.2).apply(task.circuit), training.weights[0])
    assert training.final["transfer_fidelity"][0] == pytest.approx(state[0, 0].real, abs=1e-12)
    assert training.final["fidelity"][0] != pytest.approx(state[0, 0].real)


def test_tables_have_a_row_per_run_and_per_step():
    training = ng.train(
        state_task(), "phase_flip", strengths=[0.1, 0.2], seeds=[3, 5], steps=5, record_every=2
    )
    summary, history = training.summary(), training.history()
    assert summary[["strength", "seed"]].values.tolist() == [[0.1, 3], [0.1, 5], [0.2, 3], [0.2, 5]]
    assert history.step.tolist() == [0, 2, 4, 5] * 4
    assert history[history.step == 0].fidelity.tolist() == summary.untrained_fidelity.tolist()
    assert history[history.step == 5].cost.tolist() == summary.cost.tolist()


def test_annealing_starts_at_the_scaled_strength_and_scores_at_the_true_one():
    task, options = state_task("zeros"), {"steps": 1, "optimizer": "gd"}
    annealed = ng.train(task, "amplitude_damping", strengths=[0.1, 0.5], anneal=1, anneal_from=3, **options)
    strong = ng.train(task, "amplitude_damping", strengths=[0.3, 1.0], **options)
    np.testing.assert_allclose(annealed.weights, strong.weights, atol=1e-12)
    model = task.model(ng.NoiseModel().add("amplitude_damping", 0.1))
    assert annealed.final["cost"][0] == pytest.approx(model(annealed.weights[0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimiser": "adam"}, "Did you mean 'optimizer'"),
        ({"optimizer": "adma"}, "Did you mean 'adam'"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": 10**9}, "limit"),
        ({"seeds": 10**9}, "limit"),
        ({"seeds": [-1]}, "seed must.*-1"),
        ({"seed": 3}, r"seeds=\[3\]"),
        ({"noise": "dephasing:0.1"}, "phase_damping or phase_flip"),
        ({"seeds": []}, "number of runs"),
        ({"seeds": 1000, "steps": 10**6}, "record_every"),
        ({"noise": "bit_flip"}, "go together"),
        ({"noise": "bit_flip", "strengths": [1.2]}, "bit_flip.*1.2"),
        ({"noise": 0.1}, "NoiseModel"),
        ({"shots": 10, "gradient": "exact"}, "parameter-shift"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ng.NoisegradError, match=message):
        ng.train(state_task(), **arguments)


def test_a_task_says_how_to_convert_what_it_cannot_take():
    circuit = ng.encoding.angle(1) + ng.ansatz.hardware_efficient(1, 1)
    with pytest.raises(ng.NoisegradError, match="from_pennylane"):
        ng.GroundState(lambda weights: None, ng.Z(0))
    with pytest.raises(ng.NoisegradError, match="from_pennylane"):
        ng.GroundState(ng.ansatz.hardware_efficient(1, 1), object())
    with pytest.raises(ng.NoisegradError, match="For one feature"):
        ng.Regression(circuit, np.arange(9.0), np.arange(9.0))


def test_a_sweep_of_strengths_takes_a_placement():
    task = ng.StatePreparation(ng.ansatz.hardware_efficient(2, 2))
    swept = ng.train(task, "bit_flip@layers,cz", strengths=[0.1, 0.2], steps=3)
    listed = ng.train(task, ["bit_flip:0.1@layers,cz", "bit_flip:0.2@layers,cz"], steps=3)
    assert swept.final["fidelity"].tolist() == listed.final["fidelity"].tolist()
    assert swept.labels["channel"] == ["bit_flip", "bit_flip"]


def test_noise_may_be_given_in_words():
    task = ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1))
    by_name = ng.train(task, "bit_flip", strengths=0.1, steps=3)
    in_words = ng.train(task, "bit_flip:0.1", test_noise="bit_flip:0.5", steps=3)
    assert in_words.final["fidelity"] == by_name.final["fidelity"]
    assert in_words.final["transfer_fidelity"] == pytest.approx(0.25)


def test_a_checkpoint_knows_the_whole_task():
    circuit, matrix = ng.ansatz.hardware_efficient(2, 1), np.diag([1.0, 2])
    eight = sum(0.1 * k * ng.Z(k % 2) for k in range(1, 9))
    makers = [
        lambda k: (ng.StatePreparation(circuit, target=np.eye(4)[3 * k]), {}),
        lambda k: (ng.StatePreparation(circuit, ng.Hermitian(matrix + k, 0)), {}),
        lambda k: (ng.GroundState(circuit, eight + k * ng.X(0)), {}),
        lambda k: (ng.GroundState(circuit, (1 + 1e-9 * k) * ng.X(0)), {}),
        lambda k: (ng.GroundState(circuit.copy().unitary(np.eye(2)[[k, 1 - k]], 0), ng.X(0)), {}),
        lambda k: (ng.GroundState(circuit, ng.X(0)), {"test_noise": [None, "bit_flip:0.1"][k]}),
    ]
    for make in makers:
        saved = []
        (task, options), (again, _), (other, changed) = make(0), make(0), make(1)
        ng.train(task, steps=1, on_step=lambda p, saved=saved: saved.append(p.checkpoint()), **options)
        ng.train(again, steps=1, resume=saved[0], threads=1, memory=1e9, **options)
        with pytest.raises(ng.NoisegradError, match="another task"):
            ng.train(other, steps=1, resume=saved[0], **changed)
    with pytest.raises(ng.NoisegradError, match=r"noisegrad 0\.1"):
        ng.train(task, steps=1, resume={"identity": np.zeros(32, np.uint8)})


def test_noise_and_test_noise_take_the_same_forms():
    task, texts = state_task("zeros"), ["depolarizing:0.01", "depolarizing:0.05"]

    def scores(name, form, strengths=None):
        prefix = name.removesuffix("noise")
        final = ng.train(task, steps=0, **{name: form, prefix + "strengths": strengths}).final
        return final["transfer_fidelity" if prefix else "fidelity"].tolist()

    apart = [scores("noise", text)[0] for text in texts]
    stacked = ng.NoiseModel().add("depolarizing", 0.01).add("depolarizing", 0.05)
    for name in ("noise", "test_noise"):
        assert scores(name, texts) == scores(name, "depolarizing", [0.01, 0.05]) == pytest.approx(apart)
        assert scores(name, [texts, None]) == pytest.approx(scores("noise", [stacked, "none"]))
    summary = ng.train(task, texts, test_noise=["none", texts[0]], steps=0).summary()
    assert summary[["noise", "test_noise"]].values.tolist() == [
        [a, b] for a in texts for b in ("none", texts[0])
    ]


def test_skipping_to_known_parameters_gives_the_same_ending():
    task, runs, settings = (
        iris_task(),
        [Run(1, damping(0.1), damping(0.2))],
        Settings(steps=4, shots=20, batch_size=3),
    )
    whole = train_runs(task, runs, settings)
    skipped = train_runs(task, runs, settings, skip_to=whole.parameters)
    assert skipped.final == whole.final
    np.testing.assert_array_equal(
        skipped.curves["cost"][0], whole.curves["cost"][0] * [1, 1, np.nan, np.nan, 1]
    )
