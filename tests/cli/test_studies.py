import os
import signal
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest

import noisegrad as ng
from noisegrad.cli import main

STUDY = """
[task]
kind = "state"
observable = ["z", "hermitian"]
[circuit]
qubits = 2
[noise]
channel = "phase_flip"
strength = [0.1, 0.5]
[train]
steps = 3
seeds = 2
"""
OWN_CODE = '[task]\nkind = "function"\nfunction = "own.py:run"\n[train]\nseeds = 3'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(STUDY)
    (tmp_path / "own.toml").write_text(OWN_CODE)


def test_run_then_report_from_the_store_alone(tmp_path):
    assert main(["run", "study.toml", "--out", "out"]) == 0
    table = (tmp_path / "out/runs.csv").read_text()
    assert len(table.splitlines()) == 1 + 2 * 3 * 2
    for name in ("study.toml", "out/runs.csv", "out/report.html"):
        (tmp_path / name).unlink()
    assert main(["report", "out"]) == 0
    assert (tmp_path / "out/runs.csv").read_text() == table
    assert "phase" in (tmp_path / "out/report.html").read_text()


def test_a_dry_run_counts_and_writes_nothing(tmp_path, capsys):
    assert main(["run", "study.toml", "--out", "out", "--dry-run"]) == 0
    assert "12 (12 to do)" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def test_advise_prints_each_case(capsys):
    assert main(["advise", "study.toml"]) == 0
    assert "strength = 0.5" in capsys.readouterr().out


def test_bundled_studies_are_listed_and_copied_but_never_over_a_file(tmp_path, capsys):
    assert main(["studies"]) == 0
    assert "nrqnn-wide" in capsys.readouterr().out
    assert main(["studies", "nrqnn", "--out", "mine.toml"]) == 0
    assert len(ng.Study("mine.toml")) == 5120
    assert main(["studies", "nrqnn", "--out", "study.toml"]) == 1
    assert (tmp_path / "study.toml").read_text() == STUDY


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nrqn --out out", "Did you mean 'nrqnn'"),
        ("run study.toml", "--out"),
        ("run study.toml --out study.toml", "is a file"),
        ("report .", "holds no study"),
        ("advise own.toml", "no file"),
    ],
)
def test_bad_input_gets_a_message(capsys, arguments, message):
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err


def test_help_loads_nothing_heavy():
    code = "import sys; from noisegrad.cli import main; main(['--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"run", "report", "advise", "train", "predict"} <= set(words)
    assert not {"numpy", "pandas", "pydantic"} & set(words)


def test_output_is_utf8_whatever_the_pipes_encoding():
    command = [sys.executable, "-m", "noisegrad.cli", "studies", "nrqnn"]
    assert (
        "|0…0⟩" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}).decode()
    )


def test_a_run_that_kills_its_worker_fails_alone(tmp_path, capsys):
    (tmp_path / "own.py").write_text("import os\ndef run(_, seed): return {'x': 1} if seed else os._exit(1)")
    assert main(["run", "own.toml", "--out", "out"]) == 1
    assert "worker died" in capsys.readouterr().err
    assert pd.read_csv("out/runs.csv")["seed"].tolist() == [1, 2]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_a_stopped_study_reports_and_resumes(tmp_path, stop, status):
    (tmp_path / "own.py").write_text(
        "import os, time\n"
        "def run(_, seed):\n"
        "    open('calls', 'a').write(str(seed))\n"
        "    if 'SLOW' in os.environ: time.sleep(600 if seed else 1.1)\n"
        "    return {'x': seed}\n"
    )
    (tmp_path / "calls").touch()
    command = [sys.executable, "-m", "noisegrad.cli", "run", "own.toml", "--out", "out"]
    with subprocess.Popen(
        command, env=os.environ | {"SLOW": "1"}, stderr=subprocess.PIPE, text=True
    ) as process:
        while (tmp_path / "calls").read_text() != "01":
            assert process.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children()
        process.send_signal(stop)
        # The pipe closes only when every worker has ended too.
        assert workers and "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == status
    assert main(["report", "out"]) == 0
    assert ng.Study("own.toml").run("out", progress=False).runs["x"].tolist() == [0, 1, 2]
    assert (tmp_path / "calls").read_text() == "0112"
