"""Classification and regression: gradients, splits, leaks and the Iris paper."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisegrad as ng
from noisegrad.circuit import encoding
from noisegrad.learn import load_data
from noisegrad.learn.data.preprocessing import fit_scaler
from noisegrad.learn.data.splits import random_split
from noisegrad.learn.fitting.evaluation import trained_network
from noisegrad.learn.tasks import heads

NOISE = ng.NoiseModel().add("amplitude_damping", 0.1).add("readout", (0.02, 0.05))
IRIS, PAPER = load_data("iris"), load_data("iris-paper")
SMALL = encoding.angle(2) + ng.ansatz.hardware_efficient(2, 2)
LAYERS = {"layer_before": True, "layer_after": True}


def paper_task(**options):
    circuit = encoding.angle(2, 2, "x") + ng.ansatz.rot_chain(2, 5)
    return ng.Classification(circuit, PAPER.features, PAPER.labels, stratify=False, **options)


@pytest.mark.parametrize(
    ("kind", "labels", "options", "training"),
    [
        (ng.Classification, IRIS.labels == "setosa", {}, {"mitigation": "zne+readout"}),
        (ng.Classification, IRIS.labels == "setosa", {"loss": "cross-entropy"}, {}),
        (ng.Classification, IRIS.labels, {"loss": "cross-entropy", **LAYERS}, {"batch_size": 9}),
        (ng.Classification, IRIS.labels, LAYERS, {"gradient": "parameter-shift"}),
        (ng.Classification, IRIS.labels, {"measurement": "learned", "prediction_shots": 30}, {}),
        (ng.Regression, IRIS.features[:, 0], LAYERS, {}),
        (ng.Regression, IRIS.features[:, 0], {"measurement": "learned", "layer_before": True}, {}),
    ],
)
def test_gradients_match_finite_differences(kind, labels, options, training):
    start = ng.train(kind(SMALL, IRIS.features, labels, **options), NOISE, steps=0, **training)
    network = trained_network(start, [0])[0]
    expected = oracle.differentiate(lambda p: network.cost(p[None], 3)[0], start.parameters[0])
    np.testing.assert_allclose(network.gradient(start.parameters, 3)[0], expected, atol=2e-7)


def test_metrics_match_the_papers_protocol_worked_by_hand():
    task = paper_task()
    training = ng.train(task, "depolarizing", strengths=0.02, seeds=[4], steps=20)
    split, bias = task.split(4), training.parameters[0, -1]
    low, high = PAPER.features[split["train"]].min(axis=0), PAPER.features[split["train"]].max(axis=0)
    angles = np.clip(np.pi * (PAPER.features - low) / (high - low), 0, np.pi)
    noisy = ng.NoiseModel().add("depolarizing", 0.02, after=["rot", "cnot"]).apply(task.circuit)
    scores = oracle.evaluate(noisy, ng.Z(0), training.weights[0], angles) + bias
    signs = np.where(PAPER.labels == "setosa", -1, 1)
    assert [len(rows) for rows in split.values()] == [75, 25]
    assert training.final["cost"][0] == pytest.approx(((scores - signs) ** 2)[split["train"]].mean())
    assert training.final["validation_accuracy"][0] == (scores * signs > 0)[split["validation"]].mean()


def accuracies(task, channel, strengths, **options):
    training = ng.train(task, channel, strengths=strengths, seeds=20, steps=100, record_every=100, **options)
    return training.final["validation_accuracy"].reshape(len(strengths), -1).mean(axis=1).tolist()


def test_cells_of_the_iris_papers_table():
    protocol = {"optimizer": "nesterov", "learning_rate": 0.01, "batch_size": 5, "init": "normal"}
    assert accuracies(paper_task(), "phase_flip", [0.5, 1], **protocol) == pytest.approx(
        [0.73, 0.98], abs=0.05
    )
    assert accuracies(paper_task(), "bit_flip", [0.5, 1], **protocol) == pytest.approx([0.48, 0.98], abs=0.05)


def test_a_learned_measurement_rescues_a_faint_signal_but_not_a_lost_one():
    faint, lost = accuracies(paper_task(measurement="learned"), "depolarizing", [0.2, 0.6])
    assert faint > 0.9
    assert lost == pytest.approx(0.5, abs=0.08)


def test_shots_needed_is_the_closed_form_for_one_qubit():
    circuit = ng.Circuit(1)
    circuit.ry(circuit.inputs(1)[0], 0).rz(circuit.weights(1)[0], 0)
    task = ng.Classification(circuit, [[0.0], [1.0]] * 20, ["a", "b"] * 20)
    training = ng.train(task, "depolarizing", strengths=[0.68, 0.75], steps=0)
    signal = 1 - 4 * 0.68 / 3
    assert training.final["shots_needed"].tolist() == [np.ceil(4 * (1 - signal**2) / signal**2), 1e30]


def test_shots_needed_allows_for_the_error_of_a_method():
    circuit = ng.Circuit(1)
    circuit.ry(circuit.inputs(1)[0], 0).rz(circuit.weights(1)[0], 0)
    task = ng.Classification(circuit, [[0.0], [1.0]] * 20, ["a", "b"] * 20)
    exact = ng.train(task, "depolarizing:0.6", steps=0).final["shots_needed"]
    rough = ng.train(task, "depolarizing:0.6", steps=0, method="trajectories:256").final["shots_needed"]
    assert exact < rough < 3 * exact
    hidden = ng.train(task, "depolarizing:0.745", steps=0, method="trajectories:16")
    assert "shots_needed" not in hidden.final
    assert "within the method's error" in " ".join(hidden.notes)


def test_shots_needed_is_left_out_where_it_would_hold_up_training(monkeypatch):
    monkeypatch.setattr("noisegrad.measure.moments._EXACT_SECONDS", -1.0)
    monkeypatch.setattr("noisegrad.learn.tasks.network._SECONDS_FOR_SHOT_NOISE", 0.0)
    training = ng.train(paper_task(), "depolarizing:0.01", steps=0, method="pauli:1e-3")
    assert "shots_needed" not in training.final
    assert "too long" in " ".join(training.notes)


def test_the_midway_threshold_helps_where_the_bias_fails():
    tasks = [paper_task(threshold=name, prediction_shots=10_000) for name in ("trained", "midway")]
    (trained,), (midway,) = (accuracies(task, "amplitude_damping", [0.4]) for task in tasks)
    assert trained < 0.8 < midway


def test_outcome_weights_without_shot_noise_are_scikit_learns_discriminant():
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    chances = np.array([rng.dirichlet(3 + 2 * np.eye(4)[label]) for label in labels])
    layer = heads.discriminant(chances[None], 2 * np.eye(3)[labels][None] - 1, 10**9)
    theirs = (
        LinearDiscriminantAnalysis(solver="lsqr").fit(chances[:, :3], labels).predict_proba(chances[:, :3])
    )
    np.testing.assert_allclose(np.exp(heads.log_probabilities(layer(chances[None])[0])), theirs, atol=1e-5)


@pytest.mark.parametrize("options", [{}, LAYERS, {"measurement": "learned"}])
def test_held_out_rows_do_not_reach_training(options):
    features, labels = IRIS.features.copy(), IRIS.features[:, 0].copy()
    first = ng.Regression(SMALL, features, labels, test=0.1, **options)
    held_out = np.setdiff1d(range(150), first.split(0)["train"])
    features[held_out], labels[held_out] = 99, -50
    second = ng.Regression(SMALL, features, labels, test=0.1, **options)
    np.testing.assert_array_equal(*(ng.train(task, steps=3).parameters for task in (first, second)))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(6, 30), min_size=1, max_size=4), st.integers(2, 5), st.integers(0, 50))
def test_folds_partition_the_rows_in_proportion(sizes, folds, round_):
    groups = np.repeat(range(len(sizes)), sizes)
    splits = [random_split(groups, round_ * folds + fold, 0.2, 0, folds) for fold in range(folds)]
    assert sorted(np.concatenate([split["test"] for split in splits])) == list(range(len(groups)))
    for split in splits:
        assert sorted(np.concatenate(list(split.values()))) == list(range(len(groups)))
        assert set(groups[split["train"]]) == set(groups)
        assert (abs(np.bincount(groups[split["test"]]) - np.array(sizes) / folds) < 1).all()


def test_the_papers_padding_and_normalising():
    features = np.array([[4.0, 2.0], [4.8, 4.4]])
    values = fit_scaler(features, "pad-normalize", 4)(features)
    np.testing.assert_allclose(values, [[0, 0, 1, 0], np.array([0.4, 1.2, 0.3, 0]) / 1.3], atol=1e-14)


def test_surplus_features_become_principal_components():
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    ours = fit_scaler(IRIS.features, "standard", 2)(IRIS.features)
    np.testing.assert_allclose(ours, PCA(2).fit_transform(scale(IRIS.features)), atol=1e-10)


@pytest.mark.parametrize(
    ("features", "labels", "options", "message"),
    [
        (IRIS.features, ["a"] * 150, {}, "only one class"),
        (IRIS.features, IRIS.labels, {}, "3 classes need"),
        (IRIS.features, IRIS.labels[:9], {}, "150 rows"),
        ([[1, 2], [3, np.inf]], [0, 1], {}, "Row 1, column 'x1'"),
        ([[1, 2], [3, "x"]], [0, 1], {}, "not a number"),
        ([[1, 2], [3, 4]], [0, None], {}, "row 1.*missing"),
        ([[1, 2], [3, 4]], [0, 1], {}, "too few"),
        (PAPER.features, PAPER.labels, {"validation": 0.6, "test": 0.6}, "too few"),
    ],
)
def test_bad_data_is_named(features, labels, options, message):
    with pytest.raises(ng.NoisegradError, match=message):
        ng.Classification(SMALL, features, labels, **options)
