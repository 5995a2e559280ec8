"""The numbers in a report, against SciPy, pandas and closed forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import noisegrad as ng
from noisegrad.report.findings import budget, choice, decay, paired
from noisegrad.report.intervals import Limits, interval
from noisegrad.report.sweep import Sweep
from noisegrad.report.words import number

seeded = settings(derandomize=True, max_examples=30, deadline=None)


@seeded
@given(st.integers(2, 40), st.integers(0, 1000))
def test_intervals_are_students(size, seed):
    values = np.random.default_rng(seed).normal(size=size)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval(pd.Series(values), Limits()) == pytest.approx(tuple(expected))


@seeded
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_only_zero_reads_as_zero(value):
    assert (set(number(value)) <= set("−0.")) == (value == 0)


def test_decay_tells_a_plateau_from_a_power_law():
    qubits = np.array([4.0, 6, 8, 10, 20])
    plateau, local = decay.fit(qubits, (3 / 8) ** (qubits - 1) / 8), decay.fit(qubits, 1 / (8 * qubits**2))
    assert plateau.exponential and plateau.factor == pytest.approx(8 / 3)
    assert not local.exponential and local.exponent == pytest.approx(-2)
    assert not decay.fit(qubits, np.full(5, 0.1)).exponential
    assert decay.fit(qubits, np.array([1, 0.5, np.nan, 0, 0])) is None


def lucky_on_test_rows(settings, seed):
    wide = settings["model"] == "wide"
    scores = {"validation_score": 0.9 if wide == (seed > 0) else 0.8, "test_score": 0.6 if wide else 1.0}
    return scores | {"baseline_test_score": 0.5}


def test_each_seed_chooses_without_its_test_rows(run):
    task = {"kind": "function", "function": lucky_on_test_rows, "metric": "test_score"}
    sweep = Sweep(run(task=task, settings={"model": ["wide", "deep"]}, train={"seeds": 4}))
    (finding,), _ = choice.choices(sweep)
    ((_, chosen, score),) = finding.table.rows
    assert chosen == "model wide"
    assert score.startswith("0.700")
    assert "reaches 0.700, a paired difference of 0.200" in paired.classical(sweep).text


def test_the_tables_of_choices_say_what_they_leave_out(run):
    task = {"kind": "function", "function": lucky_on_test_rows, "metric": "test_score"}
    settings = {"model": ["wide", "a", "b", "c", "d"], "shots": list(range(1, 8))}
    (finding,), (table,) = choice.choices(Sweep(run(task=task, settings=settings, train={"seeds": 2})))
    assert finding.text == "This table shows 6 of the 7 conditions."
    assert "Only the 4 settings" in table.caption and "conditions" not in table.caption


def test_a_win_over_the_classical_baseline_says_that_it_is_untuned(run):
    circuit = ng.Circuit(1)
    circuit.ry(circuit.weights(1)[0] + 8 * circuit.inputs(1)[0], 0)
    x = np.linspace(-np.pi, np.pi, 60)
    data = {"source": lambda: (x[:, None], np.sin(8 * x)), "scaling": "none"}
    results = run(task={"kind": "regress"}, data=data, circuit=circuit, train={"seeds": 2})
    assert "untuned" in paired.classical(Sweep(results)).text


def shifted(settings, seed):
    return {"score": 10.0 * seed + 0.01 * (settings["model"] == "wide") * (1 + seed / 100)}


def test_pairing_finds_a_gap_that_the_spread_of_seeds_hides(run):
    task = {"kind": "function", "function": shifted, "metric": "score"}
    sweep = Sweep(run(task=task, settings={"model": ["deep", "wide"]}, train={"seeds": 5}))
    assert paired.effect(sweep, "model").lead == "Model wide gives the best score."


def spender(settings, seed):
    steps = np.arange(11.0)
    price, gain = {"cheap": (10, 0.05), "dear": (100, 0.09)}[settings["remedy"]]
    return {"score": gain * steps, "total_shots": price * steps}


def test_remedies_are_compared_at_equal_shots(run):
    task = {"kind": "function", "function": spender, "metric": "score"}
    sweep = Sweep(run(task=task, settings={"remedy": ["cheap", "dear"]}, train={"seeds": 1}))
    (finding,), (table,) = budget.equal_cost(sweep)
    assert finding.table.rows == [["10²", "remedy cheap", "0.500"], ["10³", "remedy dear", "0.900"]]
    assert table.rows[1] == ["remedy dear", "1,000", "0.090", "0.900"]


def test_spreads_are_those_of_the_stored_runs(small_nrqnn):
    sweep = Sweep(small_nrqnn)
    point = {"observable": "z", "qubits": 6, "channel": "amplitude_damping", "strength": 0.1}
    cell, curves = sweep.find(point), small_nrqnn.curves(**point)
    quartiles = curves.groupby("step")["cost"].quantile([0.5, 0.25, 0.75]).unstack()[[0.5, 0.25, 0.75]]
    np.testing.assert_allclose(sweep.curves(cell)["cost"], quartiles)
    np.testing.assert_allclose(sweep.spread("cost").loc[cell], quartiles.iloc[-1])
    assert [sweep.find(point | {"strength": 0})] == small_nrqnn.select(
        observable="z", qubits=6, channel="none"
    )
