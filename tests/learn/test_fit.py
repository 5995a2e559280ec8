"""`fit`, saved models, and the commands `train` and `predict`."""

import csv
import dataclasses
import io
import json
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest

import noisegrad as ng
from noisegrad.circuit import Operation, delay, gates
from noisegrad.circuit.noise.text import parse_noise
from noisegrad.circuit.serialise import circuit_from_data, circuit_to_data
from noisegrad.cli import main
from noisegrad.learn import FitSummary, load_data
from noisegrad.report import write_fit_report

FIXTURE = Path(__file__).parents[1] / "fixtures" / "model-1"
IRIS = load_data("iris")
FRAME = pd.DataFrame(IRIS.features, columns=list("abcd")).assign(species=IRIS.labels)


@pytest.mark.parametrize(
    ("name", "least"), [("iris", 0.9), ("breast-cancer", 0.9), ("moons", 0.9), ("diabetes", 0.3)]
)
def test_defaults_learn_under_noise(name, least):
    summary = ng.fit(name, noise="depolarizing:0.02").summary
    assert summary["final"][summary["metric"]] >= least
    assert summary["baseline"][summary["metric"]] >= least


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"qubits": 2, "encoding": "iqp", "ansatz": "qcnn"},
        {"qubits": 3, "encoding": "amplitude", "layer_after": False, "threshold": "midway", "loss": "square"},
        {"mitigation": "zne+readout", "layer_before": False, "qubits": 2},
    ],
)
def test_a_saved_model_predicts_what_was_scored(tmp_path, options):
    predictor = ng.fit(FRAME, "species", ["depolarizing:0.02", "readout:0.01,0.05"], steps=15, **options)
    predictor.save(tmp_path)
    loaded, summary = ng.Predictor.load(tmp_path), predictor.summary
    np.testing.assert_array_equal(loaded.scores(FRAME[list("dcba")]), predictor.scores(IRIS.features))
    right = sum(count * summary["final"][f"{part}_accuracy"] for part, count in summary["rows"].items())
    assert (loaded.predict(FRAME) == IRIS.labels).sum() == round(right)
    assert loaded.summary == summary


def test_regression_predicts_in_the_targets_units():
    frame = FRAME.assign(species=1000 + 50 * FRAME.c)
    predictor = ng.fit(frame, "species", steps=150)
    assert predictor.classes is None
    assert np.median(abs(predictor.predict(frame) - frame.species)) < 10


@pytest.mark.parametrize("size", ["qubits", "layers"])
def test_an_oversized_network_is_refused(size):
    with pytest.raises(ng.TooLargeError, match=f"{size}.*1,000"):
        ng.fit("iris", **{size: 100_000})


def test_divergence_is_named():
    with pytest.raises(ng.NoisegradError, match="Lower the learning rate"):
        ng.fit("diabetes", optimizer="gd", learning_rate=1e6)


def test_folds_score_every_row_once_and_keep_a_model_of_all():
    summary = ng.fit(FRAME, "species", folds=4, steps=30, test_noise="bit_flip:0.5").summary
    assert sorted(summary["held_out"]["truth"]) == sorted(IRIS.labels)
    assert summary["final"]["test_accuracy"] == pytest.approx(np.mean(summary["folds"]["network"]))
    right = np.equal(*summary["held_out"].values()).sum()
    assert right == round(np.dot(summary["folds"]["network"], [38, 38, 37, 37]))
    assert summary["final"]["transfer_test_accuracy"] == pytest.approx(1 / 3, abs=0.02)


def test_shots_needed_gives_the_promised_certainty():
    predictor = ng.fit("moons", noise="depolarizing:0.1", steps=40)
    features = load_data("moons").features
    needed = predictor.shots_needed(features, sigmas=1)
    row = abs(needed - 300).argmin()
    sampled = dataclasses.replace(predictor, shots=int(needed[row])).predict(features[[row] * 3000])
    assert (sampled == predictor.predict(features[[row]])).mean() == pytest.approx(0.841, abs=0.03)

    with_errors = predictor.using(method="trajectories:256").shots_needed(features, sigmas=1)
    assert (with_errors >= needed).mean() > 0.9
    tight = predictor.using(method="pauli:1e-9").shots_needed(features, sigmas=1)
    np.testing.assert_allclose(tight, needed, rtol=0.01)


def test_the_summary_has_the_shots_needed_under_a_method():
    exact, tight = (
        ng.fit("moons", noise="depolarizing:0.1", steps=5, method=method).summary["shots_needed"]
        for method in ("exact", "pauli:1e-9")
    )
    assert tight["median"] == pytest.approx(exact["median"], rel=0.3)  # it is taken over fewer rows


def test_every_sort_of_operation_survives_saving():
    circuit = ng.Circuit(3)
    w, x = circuit.weights(2), circuit.inputs(1)
    circuit.prepare([x[0], 1.0], [0]).prepare_density(np.diag([0.7, 0.3]), [2]).unitary(
        oracle.pauli("XY"), [1, 0]
    )
    circuit.pauli_rotation(np.tanh(w[0]) / (2 + x[0]), "XYZ", [0, 1, 2]).pauli_error(0.1, "XZ", [2, 1])
    circuit.kraus([0.6 * np.eye(2), 0.8 * oracle.pauli("Y")], [0]).crx(abs(w[1]) ** 1.5, 0, 2)
    generator = np.diag([0j, 1])
    for kind, parameters in [
        (gates.barrier(1), ()),
        (delay(5, "ns"), ()),
        (gates.rotation(generator.tobytes(), 2), (w[0],)),
    ]:
        circuit.append(Operation(kind, parameters, (1,)))
    copy = circuit_from_data(json.loads(json.dumps(circuit_to_data(circuit))))
    assert [op.kind.name for op in copy.operations] == [op.kind.name for op in circuit.operations]
    np.testing.assert_allclose(
        *(ng.Model(c, ng.Z(0)).state([0.3, -1], [0.4]) for c in (copy, circuit)), atol=1e-14
    )


@pytest.mark.parametrize("folder", [FIXTURE.with_name(f"model-{n}") for n in "123"], ids="123")
def test_a_model_of_each_format_still_predicts(folder):
    expected = pd.read_csv(folder / "rows.csv")
    predictor = ng.Predictor.load(folder)
    assert predictor.predict(folder / "rows.csv").tolist() == expected.prediction.tolist()
    np.testing.assert_allclose(predictor.predict_proba(expected).max(axis=1), expected.probability, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "newer noisegrad"),
        ({"weights": [1]}, "shape"),
        ({"circuit": {}}, "lacks"),
        ({"shots": 10**30}, "shots"),
        ({"read_wires": 10**9}, "read_wires"),
        ({"classes": list("abcde")}, "classes"),
        ({"mitigation": "zen"}, "mitigation"),
    ],
)
def test_a_damaged_model_is_named(tmp_path, change, message):
    content = json.loads((FIXTURE / "model.json").read_text()) | change
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(ng.NoisegradError, match=message):
        ng.Predictor.load(tmp_path)


def test_noise_in_words():
    noise = parse_noise(["Bit-flip:0.1@layers", "depolarizing:0.2", "readout:0.1,0.2"], ["rotations"])
    assert [(rule.kind.name, rule.parameters, rule.after) for rule in noise.rules] == [
        ("bit_flip", (0.1,), ("layers",)),
        ("depolarizing", (0.2,), ("rotations",)),
        ("readout", (0.1, 0.2), ("measurement",)),
    ]


def test_train_then_predict(tmp_path, capsys):
    names = {"setosa": "=cmd()", "versicolor": "<b>é</b>", "virginica": "-1"}
    frame = FRAME.assign(species=FRAME.species.map(names))
    frame.to_csv(tmp_path / "data.csv", sep=";", decimal=",")
    frame[list("dbca")].rename(columns=str.upper).iloc[[0, 60, 120]].to_csv(tmp_path / "new.csv", index=False)
    out = tmp_path / "model"
    assert main(["train", str(tmp_path / "data.csv"), "--target", "species", "--out", str(out)]) == 0
    assert "classical baseline" in capsys.readouterr().out
    assert "<b>é" not in (out / "report.html").read_text("utf-8")
    np.testing.assert_array_equal(ng.Predictor.load(out).weights, ng.fit(frame, "species").weights)
    assert main(["predict", str(out), str(tmp_path / "new.csv"), "--probabilities"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["prediction"] for row in rows] == ["'=cmd()", "<b>é</b>", "-1"]
    assert float(rows[2]["p(-1)"]) > 0.5


def test_train_on_a_backend(tmp_path):
    pytest.importorskip("qiskit_ibm_runtime")
    assert main(["train", "moons", "--backend", "manila", "--steps", "60", "--out", str(tmp_path)]) == 0
    predictor, moons = ng.Predictor.load(tmp_path), load_data("moons")
    assert "manila" in predictor.summary["device"]["name"].lower()
    assert (predictor.predict(moons.features) == moons.labels).mean() > 0.8
    assert (tmp_path / "calibration.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "iris", "--out", "new", "--noise", "depolarizing"], "channel:strength"),
        (["train", "iris", "--out", "new", "--noise", "depolarising:0.1"], "Did you mean 'depolarizing'"),
        (["train", "iris", "--out", "new", "--scale", "2"], "need --backend"),
        (["train", "lost.csv", "--out", "new", "--target", "y"], "no file"),
        (["train", "iris", "--out", "."], "did not write"),
        (["train", "iris", "--out", "report.html"], "is a file"),
        (["predict", ".", "report.html"], "holds no model.json"),
        (["predict", str(FIXTURE), "report.html"], "report.html lacks"),
    ],
)
def test_commands_explain_and_leave_files_alone(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("report.html").write_text("x,y\n1,2\n")
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_predict_says_that_a_study_keeps_no_predictor(capsys):
    store = FIXTURE.with_name("store-2")
    assert main(["predict", str(store), str(FIXTURE / "rows.csv")]) == 1
    message = capsys.readouterr().err
    assert "keeps no predictor" in message and "noisegrad train" in message


@pytest.mark.parametrize(
    "folder", sorted(FIXTURE.with_name("model-2-kinds").iterdir()), ids=lambda path: path.name
)
def test_released_models_give_the_scores_that_they_gave(tmp_path, folder):
    expected = pd.read_csv(folder / "rows.csv")
    ng.Predictor.load(folder).save(tmp_path)
    for directory in (folder, tmp_path):
        np.testing.assert_allclose(
            ng.Predictor.load(directory).scores(expected)[:, 0], expected.score, atol=1e-9
        )


@pytest.mark.parametrize("name", ["model-1", "model-2", "model-3"])
def test_a_summary_of_any_format_is_whole_and_has_its_report(tmp_path, name):
    predictor = ng.Predictor.load(FIXTURE.with_name(name))
    assert predictor.summary.keys() == FitSummary.__annotations__.keys() - {"calibration_sha256"}
    assert "held out" in write_fit_report(predictor, tmp_path).read_text("utf-8")


def test_a_circuit_that_takes_only_some_inputs_loads(tmp_path):
    circuit = ng.Circuit(1)
    circuit.ry(np.arccos(2 * circuit.inputs(1)[0]), 0).ry(circuit.weights(1)[0], 0)
    features = np.linspace(0.01, 0.49, 20)[:, None]
    predictor = ng.fit(features, features[:, 0] > 0.25, circuit=circuit, scaling="none", steps=2)
    predictor.save(tmp_path)
    np.testing.assert_array_equal(ng.Predictor.load(tmp_path).scores(features), predictor.scores(features))


OWN = {"circuit": ng.encoding.angle(4) + ng.ansatz.hardware_efficient(4, 1)}


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("qubits", 4, OWN),
        ("layers", 3, OWN),
        ("ansatz", "qcnn", OWN),
        ("encoding", "ry", OWN),
        ("reupload", False, OWN),
        ("reupload", True, {"encoding": "amplitude"}),
        ("layer_after", True, {"measurement": "learned"}),
        ("threshold", "midway", {"measurement": "learned"}),
        ("penalty", 2, {"layer_after": False}),
        ("scaling", "angle", {"layer_before": True}),
        ("scaling", "amplitude", {}),
        ("stratify", True, {"split": "time"}),
        ("stratify", False, {"test": 0}),
        ("stratify", True, {"data": "diabetes"}),
        ("split", "time", {"test": 0}),
        ("ignore", ["a"], {}),
        ("target", "a", {}),
        ("header", False, {}),
        ("file_encoding", "cp1252", {"data": FRAME, "target": "species"}),
        ("device", "cuda", {}),
    ],
)
def test_an_option_without_effect_is_refused_by_name(name, value, others):
    with pytest.raises(ng.NoisegradError, match=name.removeprefix("file_")):
        ng.fit(**{"data": IRIS, "steps": 0, name: value} | others)
