"""PennyLane's own tests for devices, and what importing the adapters loads."""

import re
import subprocess
import sys
from pathlib import Path

import pennylane
import pytest


def test_pennylanes_device_suite(tmp_path):
    suite = Path(pennylane.__file__).parent / "devices" / "tests"
    options = "--device=noisegrad.mixed --shots=None --skip-ops --no-flaky-report -q --disable-warnings"
    command = [sys.executable, "-m", "pytest", suite, *options.split(), "-p", "no:cacheprovider"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
    # It skips what a device lacks, so the count matters: default.mixed passes 409.
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 409


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_the_device_loads_no_framework_that_pennylane_has_not():
    code = """
import sys, pennylane as qml
assert "noisegrad" not in sys.modules
before = set(sys.modules)
qnode = qml.QNode(lambda x: qml.expval(qml.RX(x, 0) and qml.Z(0)), qml.device("noisegrad.mixed"))
qml.grad(qnode)(qml.numpy.array(0.3))
print({"torch", "jax", "qiskit", "sklearn", "pandas", "matplotlib"} & (set(sys.modules) - before))
"""
    assert python(code).strip() == "set()"


@pytest.mark.parametrize(
    ("extra", "use"),
    [
        ("torch", "import noisegrad.torch"),
        ("jax", "import noisegrad.jax"),
        ("pennylane", "noisegrad.from_pennylane"),
    ],
)
def test_a_missing_framework_gives_the_install_command(extra, use):
    code = (
        f"import sys, noisegrad\nsys.modules[{extra!r}] = None\ntry: {use}\nexcept ImportError as e: print(e)"
    )
    assert f'pip install ".[{extra}]"' in python(code)
