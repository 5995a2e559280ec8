"""Results in a notebook."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import noisegrad as ng
from noisegrad.report.words import short_and_distinct

TASK = ng.StatePreparation(ng.ansatz.hardware_efficient(3, 2), "local")


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def drawn(ax):
    return [line.get_ydata() for line in ax.lines]


def test_a_training_draws_the_median_curve_of_each_noise(ax):
    training = ng.train(TASK, "phase_flip", strengths=[0.1, 0.3], seeds=3, steps=6, record_every=2)
    assert training.plot(ax) is ax
    medians = np.median(training.curves["fidelity"].reshape(2, 3, -1), axis=1)
    np.testing.assert_allclose(sorted(drawn(ax), key=sum), sorted(medians, key=sum))
    assert ax.lines[0].get_xdata().tolist() == [0, 2, 4, 6] and ax.get_ylabel() == "Fidelity"
    assert all(part in " ".join(ax.get_title().split()) for part in ("3 qubits", "phase flip", "6 steps"))
    assert training._repr_html_().count("<tr") == 7


@pytest.mark.parametrize("noise", [None, "bit_flip:0.1", ["bit_flip:0.1", "phase_flip:0.2"]])
def test_any_noise_of_a_training_is_named(ax, noise):
    ng.train(TASK, noise, steps=2).plot(ax, metric="cost")
    legend = " ".join(text.get_text() for text in ax.get_legend().texts) if ax.get_legend() else ""
    assert ("no noise" if noise is None else "bit_flip") in " ".join(ax.get_title().split()) + legend


@pytest.mark.parametrize("kind", ["curves", "trend", "heatmap"])
def test_long_noises_that_differ_only_in_strength_are_told_apart(ax, kind):
    strengths = (0.002, 0.005, 0.01)
    ng.train(TASK, [f"depolarizing:{p}@entanglers" for p in strengths], steps=2).plot(ax, kind=kind)
    texts = ax.get_legend().texts if kind == "curves" else ax.get_xticklabels()
    assert len(texts) == len(strengths)
    assert all(f"({p})" in "".join(text.get_text().split()) for p, text in zip(strengths, texts))


def test_shortened_names_never_coincide():
    paths = [f"{'a' * 40}{digit}{'z' * 40}" for digit in (1, 2)]
    assert [len(name) for name in set(short_and_distinct(paths * 2, 20))] == [20, 20]
    two_differences = [f"{'a' * 20} {i} {'b' * 40} {j} {'z' * 20}" for i in (1, 2) for j in (1, 2)]
    assert len(set(short_and_distinct(two_differences, 20))) == 4


@pytest.mark.parametrize("title", ["", "Mine"])
def test_a_given_title_is_the_whole_title(ax, title):
    assert ng.train(TASK, steps=2).plot(ax, title=title).get_title() == title
    assert ng.landscape(TASK, points=3).plot(Figure().subplots(), title=title).get_title() == title


def test_curves_follow_the_training_noise_and_not_the_test_noise(ax):
    tests = {"test_noise": "bit_flip", "test_strengths": [0, 0.1]}
    ng.train(TASK, "phase_flip", strengths=[0.1, 0.2, 0.3], steps=2, **tests).plot(ax)
    assert len({tuple(line) for line in drawn(ax)}) == 3
    with pytest.raises(ng.NoisegradError, match="0 steps"):
        ng.train(TASK, steps=0).plot(ax)


def test_variances_on_one_axes_all_stay_in_view_and_are_named(ax):
    for scale in (3, 0.01):
        ng.gradient_variance(TASK, init_scale=scale, draws=200).plot(ax)
    assert [text.get_text() for text in ax.get_legend().texts] == [
        f"uniform weights of scale {s}" for s in (3, 0.01)
    ]
    assert "3 qubits" in ax.get_title()
    assert ax.get_ylim()[0] < np.nanmin(drawn(ax)[2]) < np.nanmax(drawn(ax)[0]) < ax.get_ylim()[1]


def test_a_study_draws_one_panel_and_says_what_it_holds(small_nrqnn, ax):
    where = {"qubits": 4, "channel": "phase_damping"}
    small_nrqnn.plot(ax, x="strength", colour="observable", where=where)
    runs = small_nrqnn.runs.query("qubits == 4 and channel != 'amplitude_damping' and observable == 'z'")
    medians = runs.groupby("strength")["fidelity"].median()
    assert any(np.allclose(line, medians) for line in drawn(ax))
    assert "4 qubits" in " ".join(ax.get_title().split())
    assert "fidelity_low" in small_nrqnn._repr_html_()


def test_a_study_draws_a_heat_map_and_refuses_what_it_lacks(small_nrqnn, ax):
    small_nrqnn.plot(ax, kind="heatmap", metric="cost")
    assert ax.collections[0].get_array().shape == (2, 3)
    for options, message in [
        ({"metric": "fidelty"}, "Did you mean 'fidelity'"),
        ({"x": "width"}, "^Unknown axis"),
        ({"color": "qubits"}, "^Unknown option 'color'. Did you mean 'colour'"),
    ]:
        with pytest.raises(ng.NoisegradError, match=message):
            small_nrqnn.plot(ax, **options)


def test_landscapes_and_variances_draw_their_numbers(ax):
    landscape, variance = (
        ng.landscape(TASK, "bit_flip:0.1", points=5),
        ng.gradient_variance(TASK, "bit_flip:0.1"),
    )
    np.testing.assert_allclose(landscape.plot(ax).collections[0].get_array(), landscape.values)
    assert "fidelity" in ax.get_title() and "bit_flip(0.1)" in ax.get_title()
    np.testing.assert_allclose(
        np.nan_to_num(drawn(variance.plot(Figure().subplots()))[0]), variance.variance.ravel()
    )
    assert "flat_share" in landscape._repr_html_() and "exact" in variance._repr_html_()


def named(settings, seed):
    return {"50%_score": -1e-5 * (1 + seed)}


def test_latex_escapes_the_users_text(run):
    results = run(task={"kind": "function", "function": named}, settings={"a&b": ["\\input{x}", "y"]})
    text = results.to_latex(caption="Scores")
    assert (
        "A\\&b" in text and "50\\%\\_score" in text and "\\input" not in text and "\\caption{Scores}" in text
    )
