"""What an earlier release stored is reused, except where a fix has changed the numbers."""

import contextlib
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import noisegrad as ng
from noisegrad import learn
from noisegrad.study.building.keys import PREVIOUS_REVISION, REVISION, previous_key
from noisegrad.study.storage.store import Store

FIXTURES = Path(__file__).parents[1] / "fixtures"
#: How many runs of each study are to be redone, by the fixture that holds them.
REDONE = {
    "store-1-kinds": {
        **dict.fromkeys(["state", "rules", "training", "energy", "classify", "regress", "own-parts"], 0),
        **dict.fromkeys(["qasm", "device", "backend", "with-analyses"], 0),
        **dict.fromkeys(["energy-placement", "energy-sector", "merged-classes", "qasm-arguments"], 2),
        **dict.fromkeys(["function", "function-noise"], 4),
        "backend-u2": 2,
    },
    "store-2-kinds": {
        **dict.fromkeys(["cuda", "pauli", "shots", "measured-z", "custom", "rate"], 0),
        **dict.fromkeys(["measured-x", "encodings", "dated", "function-measured"], 2),
        "function": 0,
        "trajectories": 2,  # their errors are wider now
    },
}
DEFAULTS_SINCE_REVISION_3 = {"ClassificationOptions": {"scaling": "auto"}}
on_python_311 = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="functions count by their bytecode"
)


def copied(fixture, folder, monkeypatch):
    shutil.copytree(FIXTURES / fixture, folder, dirs_exist_ok=True)
    monkeypatch.chdir(folder)
    (folder / "out").mkdir()
    (folder / "store.sqlite").rename(folder / "out/store.sqlite")
    return folder / "out"


@pytest.fixture
def old(tmp_path, monkeypatch):
    return copied("store-1-kinds", tmp_path, monkeypatch)


@pytest.fixture
def recent(tmp_path, monkeypatch):
    return copied("store-2-kinds", tmp_path, monkeypatch)


def edit(file, was, now):
    text = Path(file).read_text()
    assert was in text
    Path(file).write_text(text.replace(was, now))


def to_do(study, directory):
    return sum(item.is_run for item in study._survey(Store(directory)).items)


def query(directory, text):
    with contextlib.closing(sqlite3.connect(directory / "store.sqlite")) as database:
        return database.execute(text).fetchall()


def cases():
    for fixture, studies in REDONE.items():
        for name, redone in studies.items():
            by_bytecode = fixture == "store-2-kinds" and name in ("function", "rate")
            yield pytest.param(fixture, name, redone, marks=[on_python_311] if by_bytecode else [])


@pytest.mark.parametrize(("fixture", "name", "redone"), list(cases()))
def test_only_what_a_fix_changes_is_redone_and_no_run_is_lost(tmp_path, monkeypatch, fixture, name, redone):
    old = copied(fixture, tmp_path, monkeypatch)
    if name == "cuda":
        edit("cuda.toml", 'device = "cuda"', "")
    before = query(old, "SELECT seed, curves, weights FROM runs")
    study = ng.Study(f"{name}.toml")
    results = study.run(old, progress=False)
    [(new,)] = query(old, "SELECT count(*) FROM runs WHERE session = (SELECT max(session) FROM sessions)")
    assert results.complete and new == redone
    after = query(old, "SELECT seed, curves, weights FROM runs")
    assert len(after) == len(before) + new and set(before) <= set(after)
    fresh = study.run("fresh", progress=False)
    assert results.describe(0) == fresh.describe(0)
    pd.testing.assert_frame_equal(results.runs, fresh.runs, atol=1e-9, check_like=True)


@pytest.mark.parametrize(
    ("name", "file", "was", "now"),
    [
        ("regress", "rows.csv", "0.27,", "0.28,"),
        ("own-parts", "parts.py", "Zeros([0, 1])", "Zeros([0, 2])"),
        ("qasm", "plain.qasm", "rx(0.2)", "rz(0.2)"),
        ("state", "state.toml", "steps = 3", "steps = 4"),
    ],
)
def test_an_edit_made_since_is_noticed(old, name, file, was, now):
    edit(file, was, now)
    study = ng.Study(f"{name}.toml")
    study.run(old, progress=False)
    assert query(old, "SELECT count(*) FROM runs WHERE session > 20") == [(len(study),)]


@pytest.mark.parametrize(
    ("name", "file", "was", "now"),
    [("custom", "aim.txt", "0.25", "0.5"), ("rate", "parts.py", "0.05", "0.06")],
)
def test_an_edit_to_what_training_calls_is_noticed(recent, name, file, was, now):
    edit(file, was, now)
    assert to_do(ng.Study(f"{name}.toml"), recent) == 2


@pytest.mark.parametrize(("gate", "revision"), [("x", PREVIOUS_REVISION), ("measure", REVISION)])
def test_a_module_that_a_function_imports_late_decides_its_revision_too(
    tmp_path, monkeypatch, gate, revision
):
    monkeypatch.chdir(tmp_path)
    Path("helper.py").write_text(f"import noisegrad as ng\nng.Circuit(1).{gate}(0)")
    Path("own.py").write_text("def go(settings, seed):\n    import helper")
    [cell] = ng.Study(task={"kind": "function", "function": "own.py:go"})._cells
    assert cell.key.startswith(revision)


def test_a_replayed_run_learns_which_files_it_read(recent):
    ng.Study("custom.toml").run(recent, progress=False)
    edit("aim.txt", "0.25", "0.5")
    assert to_do(ng.Study("custom.toml"), recent) == 2


def test_asking_for_the_old_defaults_brings_the_old_runs_back(recent):
    assert to_do(ng.Study("dated.toml", data={"split": "random"}), recent) == 0


def test_a_store_that_names_a_device_opens_and_its_file_is_told_what_to_change(recent):
    results = ng.Results(recent)
    assert results.settings["train"]["device"] == "cuda" and len(results.runs) == 2
    assert ng.write_report(results).exists()
    with pytest.raises(ng.NoisegradError, match=r"\[train\].*device.*removed"):
        ng.Study("cuda.toml")


def test_an_old_store_shows_no_ansatz_beside_a_function(recent):
    [(key,), *_] = query(recent, "SELECT cell FROM cells WHERE settings LIKE '%parts.py:measured%'")
    results = ng.Results(recent)
    results._keys[0] = key
    circuit = results.cell_settings(0)["circuit"]
    assert (circuit["function"], circuit["ansatz"], circuit["layers"]) == ("parts.py:measured", None, None)


def test_landscapes_are_reused_and_looking_changes_nothing(old):
    saved = (old / "store.sqlite").read_bytes()
    assert ng.Results(old).complete and ng.Study("with-analyses.toml").estimate(old).to_do == 0
    assert (old / "store.sqlite").read_bytes() == saved
    results = ng.Study("with-analyses.toml").run(old, progress=False)
    assert len(results.analyses("landscape")) == len(results.analyses("variance")) == 2
    assert query(old, "SELECT count(*) FROM analyses WHERE session > 20") == [(2,)]


def test_old_runs_and_new_ones_share_a_report(old):
    results = ng.Study("energy.toml", train={"seeds": 3}).run(old, progress=False)
    assert results.runs["estimate_error"].notna().all()
    assert results.curve_arrays(0)["cost"].shape == results.curve_arrays(0)["estimate_error"].shape == (3, 4)
    assert "ZNE" in ng.write_report(results).read_text(encoding="utf-8").upper()


def test_the_page_and_figures_of_a_first_release_are_replaced(old):
    (old / "figures").mkdir()
    for name in "curves", "mine":
        (old / f"figures/{name}.svg").write_text("<svg/>")
    footer = "<footer>Made with python 3.11.7, noisegrad 0.1.0, numpy 2.4.6.</footer>"
    (old / "report.html").write_text(f'<a href="figures/curves.svg">curves.svg</a>{footer}')
    assert "Findings" in ng.write_report(old).read_text(encoding="utf-8")
    assert [path.name for path in old.glob("figures/*") if path.read_text("utf-8") == "<svg/>"] == [
        "mine.svg"
    ]


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_each_format_opens_and_is_reused(tmp_path, version):
    shutil.copytree(FIXTURES / f"store-{version}", tmp_path, dirs_exist_ok=True)
    results = ng.Results(tmp_path)
    assert results.complete and query(tmp_path, "PRAGMA user_version") == [(version,)]
    assert results.axes == {"channel": ["none", "amplitude_damping"], "strength": [0.0, 0.2]}
    assert len(results.analyses("landscape")) == 2
    noise = ng.NoiseModel().add("amplitude_damping", 0.2)
    fidelity = ng.Model(ng.ansatz.hardware_efficient(2, 1), ng.Zeros([0, 1]), noise)
    stored = results.curve_arrays(strength=0.2)["fidelity"][:, -1]
    np.testing.assert_allclose([fidelity(w) for w in results.weights(strength=0.2)], stored, atol=1e-12)
    assert ng.Study(**results.settings).estimate(tmp_path).to_do == 0


def test_keys_are_those_that_format_2_began_with():
    """If this fails, users' stored runs would be redone: fix the cause, or raise `keys.REVISION`."""
    pinned = json.loads((FIXTURES / "store-2/keys.json").read_text())
    names = pinned.keys() - {"defaults"}
    for name in names:
        key = ng.Study(FIXTURES / f"store-1-kinds/{name}.toml")._cells[-1].key
        assert previous_key(key) == pinned[name]


def test_defaults_are_those_that_keys_leave_out():
    """A key omits what is at its default, so changing a default needs a new `keys.REVISION` too."""
    pinned = json.loads((FIXTURES / "store-2/keys.json").read_text())["defaults"]
    for group, defaults in pinned.items():
        options = getattr(learn, group).options()
        defaults |= DEFAULTS_SINCE_REVISION_3.get(group, {})
        assert {name: options[name].default for name in defaults} == defaults
