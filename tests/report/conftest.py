import html
import re

import pytest

import noisegrad as ng


@pytest.fixture
def run(tmp_path):
    """Run a study given as tables, and give its results."""

    def run(file=None, **tables):
        return ng.Study(file, **tables).run(tmp_path / "study", progress=False)

    return run


@pytest.fixture
def read():
    """Write a report, and give the text that a reader sees."""

    def read(results):
        body = ng.write_report(results).read_text("utf-8").partition("<body>")[2]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())

    return read


@pytest.fixture(scope="session")
def small_nrqnn(tmp_path_factory):
    study = ng.Study(
        "nrqnn",
        task={"observable": ["z", "hermitian"]},
        circuit={"qubits": [4, 6]},
        noise={"channel": ["phase_damping", "amplitude_damping"], "strength": [0.1, 0.9]},
        train={"seeds": 5},
        landscape={"points": 11},
    )
    results = study.run(tmp_path_factory.mktemp("nrqnn"), progress=False)
    ng.write_report(results)
    return results
