"""A report says when shot noise did not come from bits."""

import noisegrad as ng
from noisegrad.measure import NORMAL_NOTE

TABLES = {
    "task": {"kind": "ground-state", "hamiltonian": sum(map(ng.Z, range(20)))},
    "circuit": {"qubits": 20, "layers": 3},
}
TRAIN = {"seeds": 1, "steps": 2, "method": "pauli:1e-2"}
SHOTS = {"shots": 1000}


def test_a_study_says_that_it_drew_from_the_normal_distribution(run, read):
    text = read(run(**TABLES, train=TRAIN | SHOTS))
    assert "The shot noise is approximate." in text and NORMAL_NOTE in text
    assert "is the simulation's alone" in text
    assert "A metric is missing" not in text


def test_a_dry_run_says_so_too():
    assert NORMAL_NOTE in str(ng.Study(**TABLES, train=TRAIN | SHOTS).estimate())
    assert NORMAL_NOTE not in str(ng.Study(**TABLES, train=TRAIN).estimate())
