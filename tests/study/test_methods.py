"""Studies under approximate methods, and with the user's own tasks, starts and noise."""

import numpy as np
import pandas as pd
import pytest

import noisegrad as ng
from noisegrad.cli import main
from noisegrad.study.running import jobs, progress

TABLES = {
    "task": {"kind": "ground-state", "hamiltonian": {"Z0 Z1": 1.0, "X2": 0.5}},
    "circuit": {"ansatz": "lattice-ring", "layers": 2},
    "noise": {"channel": "depolarizing", "strength": [0.01, 0.02]},
}
BRIEF = {"steps": 3, "seeds": 2}


def run(directory, file=None, **tables):
    results = ng.Study(file, **tables).run(directory / "out", progress=False)
    assert results.failures["error"].tolist() == []
    return results


def test_methods_are_an_axis_and_their_errors_cover_the_exact_energy(tmp_path):
    methods = ["exact", ng.Trajectories(64), "pauli:0.01"]
    results = run(tmp_path, train=BRIEF | {"method": methods}, **TABLES)
    assert results.axes["method"] == ["exact", "trajectories:64", "pauli:0.01"]
    covered = []
    for cell, rows in results.runs.groupby("cell"):
        noise = ng.NoiseModel().add("depolarizing", rows["strength"].iloc[0], after="gates")
        model = ng.Model(ng.ansatz.lattice(3, 2, "ring"), ng.Z(0) @ ng.Z(1) + 0.5 * ng.X(2), noise)
        gaps = abs(rows["energy"] - [model(weights) for weights in results.weights(cell)])
        covered += list(gaps <= rows["energy_uncertainty"] + 1e-12)
    assert np.mean(covered) > 0.85
    table = pd.read_csv(tmp_path / "out/runs.csv").query("method == 'trajectories:64' and strength > 0")
    assert (table[["energy_uncertainty", "initial_energy_uncertainty"]] > 0).all(axis=None)
    assert table["simulated_by"].str.startswith("trajectories").all()
    assert (results.curves(method="trajectories:64", strength=0.02)["cost_uncertainty"] > 0).all()
    assert set(results.curves().query("method == 'exact'")["cost_uncertainty"]) == {0}


@pytest.mark.parametrize(
    "accuracy", [{"method": "trajectories:8"}, {"method": "pauli:0.02"}, {"tolerance": 0.1}]
)
def test_pausing_at_every_step_changes_no_number(tmp_path, monkeypatch, accuracy):
    expected = run(tmp_path / "direct", train=BRIEF | accuracy, **TABLES).curves()
    monkeypatch.setattr(jobs, "CHECKPOINT_SECONDS", 0)
    paused = run(tmp_path / "paused", train=BRIEF | accuracy, **TABLES)
    pd.testing.assert_frame_equal(paused.curves(), expected, check_exact=True)


def test_a_study_says_that_it_resumes(tmp_path, monkeypatch, capsys):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    study = ng.Study(circuit={"qubits": 2}, train={"steps": 3, "seeds": 2})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jobs, "CHECKPOINT_SECONDS", 0)
        patch.setattr(progress.ProgressBar, "saved", interrupt)
        study.run(tmp_path)
    assert study.run(tmp_path).complete and "Resuming 2 of them" in capsys.readouterr().err


def test_the_command_line_replaces_the_files_method(tmp_path, capsys):
    file = tmp_path / "s.toml"
    file.write_text(
        'noise = "bit_flip:0.1"\n[circuit]\nqubits = 2\n[train]\nsteps = 1\nseeds = 1\ntolerance = 0.1'
    )
    assert main(["run", str(file), "--dry-run", "--method", "trajectories:16", "--memory", "1GB"]) == 0
    assert "2 (2 to do)" in capsys.readouterr().out
    assert main(["run", str(file), "--dry-run", "--method", "trajectory:16"]) != 0
    assert "Did you mean 'trajectories'" in capsys.readouterr().err


def test_variance_follows_the_start_and_takes_a_classifier(tmp_path):
    train = {"steps": 0, "seeds": 1, "init": ["uniform", "normal"]}
    tables = {"task": {"kind": "classify"}, "data": {"source": "iris-paper"}, "circuit": {"layers": 1}}
    runs = run(tmp_path, train=train, variance={"draws": 200}, **tables).runs.set_index("init")
    assert runs["total_variance"]["normal"] < 0.01 * runs["total_variance"]["uniform"]
    assert (runs["total_variance_uncertainty"] > 0).all()
    assert (runs["total_variance_uncertainty"] < runs["total_variance"]).all()


def test_a_warm_start_from_a_file_is_redone_when_the_file_changes(tmp_path):
    (tmp_path / "own.py").write_text(
        "import pathlib, numpy as np\n"
        "def start(seed): return np.loadtxt(pathlib.Path(__file__).with_name('start.txt'))\n"
        "def rate(step): return 0.1 * (step == 0)\n"
    )
    (tmp_path / "s.toml").write_text(
        "[circuit]\nqubits = 1\nlayers = 2\n[train]\nsteps = 3\nseeds = 1\n"
        'init = "own.py:start"\nlearning_rate = "own.py:rate"\nfrozen = "0:2, 3"'
    )
    for value in (0.3, 0.5):
        np.savetxt(tmp_path / "start.txt", np.full(4, value))
        weights = run(tmp_path, tmp_path / "s.toml").weights().ravel()
        np.testing.assert_allclose(weights, [value, value, value - 0.1, value], atol=1e-6)


def test_weights_are_one_start_and_a_list_of_arrays_is_an_axis(tmp_path):
    def starts(init):
        results = run(
            tmp_path, circuit={"qubits": 1, "layers": 1}, train={"steps": 0, "seeds": 1, "init": init}
        )
        return [results.weights(cell).ravel().tolist() for cell in results.select()]

    assert starts([0.1, 0.2]) == starts(np.array([0.1, 0.2])) == [[0.1, 0.2]]
    assert starts(["zeros", np.array([0.1, 0.2])]) == [[0, 0], [0.1, 0.2]]


def test_a_task_of_ones_own_sweeps_its_arguments(tmp_path):
    def task(circuit, aim):
        return ng.CustomTask(circuit, ng.Z(0), lambda z: (z - aim) ** 2, metrics={"z": lambda z: z})

    tables = {"circuit": {"qubits": 1}, "train": {"optimizer": "l-bfgs", "steps": 20, "seeds": 1}}
    results = run(
        tmp_path, task={"kind": "custom", "function": task, "arguments": {"aim": [-0.5, 0.2]}}, **tables
    )
    assert results.metric == "z" and results.runs["z"].tolist() == pytest.approx([-0.5, 0.2], abs=1e-4)


@pytest.mark.parametrize(
    ("table", "arguments", "after"),
    [
        ({"channel": "over_rotation", "strength": 0.1}, ("over_rotation", 0.1), "rotations"),
        ({"channel": "global_depolarizing", "strength": 0.1}, ("global_depolarizing", 0.1), "layers"),
        ({"channel": "pauli_error", "strength": 0.1, "word": "XZ"}, ("pauli_error", 0.1, "XZ"), "entanglers"),
        ("saved.json", ("kraus", [np.diag([1, 0.6]), np.diag([0, 0.8])]), "gates"),
    ],
)
def test_a_file_can_name_every_noise(tmp_path, monkeypatch, table, arguments, after):
    monkeypatch.chdir(tmp_path)
    noise = ng.NoiseModel().add(*arguments, after=after)
    noise.save("saved.json")
    results = run(tmp_path, circuit={"qubits": 2}, noise=table, train=BRIEF)
    direct = ng.train(ng.StatePreparation(ng.ansatz.hardware_efficient(2, 2)), noise, **BRIEF)
    np.testing.assert_array_equal(results.weights(1), direct.weights)


def test_a_memory_that_is_no_size_is_told_what_would_work():
    with pytest.raises(ng.NoisegradError, match=r"'lots' is no size.*4 GiB"):
        ng.Study(train={"memory": "lots"})


def test_a_variance_leaves_a_classifier_its_own_shots_needed(tmp_path):
    tables = {"task": {"kind": "classify"}, "data": {"source": "moons"}, "train": {"steps": 1, "seeds": 1}}
    alone, beside = (
        ng.Study(**tables, **more).run(tmp_path, progress=False).runs
        for more in ({}, {"variance": {"draws": 2}})
    )
    assert beside["shots_needed"].tolist() == alone["shots_needed"].tolist()
