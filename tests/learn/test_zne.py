"""A `ZNE` wherever `mitigation` goes: training, fitting, saved models and studies."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import noisegrad as ng

CIRCUIT = ng.ansatz.hardware_efficient(3, 2)
TASK = ng.GroundState(CIRCUIT, ng.Z(0) + ng.Z(1) @ ng.Z(2) + 3)
START = np.full(CIRCUIT.weight_shape, 0.3)
FEATURES = np.linspace(-1, 1, 24)[:, None]
SETTINGS = [
    ng.ZNE((1, 1.2, 1.6), "exponential"),
    ng.ZNE((1, 1.5, 3), "linear", "folding"),
    ng.ZNE((1, 3, 5), "exponential-or-linear", "folding", readout=True),
]


def noise(strength):
    """Channels that commute with their gates, so that folding amplifies them exactly."""
    model = ng.NoiseModel().add("depolarizing", strength, after="one_qubit_gates")
    return model.add("two_qubit_depolarizing", strength).add("readout", 0.02)


@pytest.mark.parametrize("zne", SETTINGS, ids=str)
@pytest.mark.parametrize("gradient", ["exact", "parameter-shift"])
def test_each_run_steps_along_the_gradient_under_its_own_noise(zne, gradient):
    noises = [noise(0.01), noise(0.02)]
    options = {"optimizer": "gd", "steps": 1, "init": START, "gradient": gradient}
    training = ng.train(TASK, noises, mitigation=zne, **options)
    for model, weights, cost in zip(noises, training.weights, training.curves["cost"]):
        sampled = ng.Sampled(ng.Model(CIRCUIT, TASK.cost, model), None, mitigation=zne)
        value, expected = sampled.value_and_grad(START)
        assert cost[0] == pytest.approx(value)
        np.testing.assert_allclose(weights, START - 0.1 * expected, atol=1e-10)


@pytest.mark.parametrize("zne", SETTINGS, ids=str)
def test_annealing_scales_the_amplified_noise(zne):
    options = {"optimizer": "gd", "steps": 1, "init": START, "mitigation": zne}
    annealed = ng.train(TASK, noise(0.01), anneal=1, anneal_from=2, **options)
    np.testing.assert_allclose(annealed.weights, ng.train(TASK, noise(0.02), **options).weights, atol=1e-10)


def test_the_change_of_basis_to_a_target_is_not_folded():
    task = ng.StatePreparation(CIRCUIT, "local", target="ghz")
    costs = [
        ng.train(task, model, steps=0, mitigation="zne:1,3,5:folding+readout").final["cost"]
        for model in (None, noise(1e-4))
    ]
    np.testing.assert_allclose(*costs, atol=1e-6)


@pytest.mark.parametrize("zne", SETTINGS[1:], ids=str)
def test_a_saved_model_predicts_under_its_extrapolation(zne, tmp_path):
    options = {"noise": noise(0.01), "steps": 3, "layers": 2, "qubits": 3, "test": 0}
    predictor = ng.fit(FEATURES, FEATURES[:, 0] > 0, mitigation=zne, **options)
    path = predictor.save(tmp_path)
    loaded = ng.Predictor.load(tmp_path)
    assert loaded.mitigation == str(zne)
    np.testing.assert_array_equal(loaded.scores(FEATURES), predictor.scores(FEATURES))
    assert (loaded.shots_needed(FEATURES) >= 1).all()

    content = json.loads(path.read_text())
    del content["folded"]
    path.write_text(json.dumps(content))
    with pytest.raises(ng.NoisegradError, match="folded circuits do not match"):
        ng.Predictor.load(tmp_path)


def test_a_stored_model_with_folded_circuits_gives_the_scores_that_it_gave(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "model-3-folded"
    features, mitigated, unmitigated = np.loadtxt(stored / "rows.csv", delimiter=",", skiprows=1).T
    ng.Predictor.load(stored).save(tmp_path)
    for directory in (stored, tmp_path):
        predictor = ng.Predictor.load(directory)
        assert [level.factor for level in predictor.folded] == [1, 3]
        np.testing.assert_allclose(predictor.scores(features[:, None])[:, 0], mitigated, atol=1e-9)
    assert abs(mitigated - unmitigated).min() > 1e-3


STUDY = """
[task]
kind = "ground-state"
hamiltonian = { "Z0 Z1" = 1.0, "X0" = 0.5 }
[circuit]
qubits = 2
layers = 1
[noise]
channel = "depolarizing"
strength = 0.01
[train]
seeds = 1
steps = 2
mitigation = ["zne", "ZNE: 1, 3: Linear", { factors = [1, 3, 5], amplifier = "folding", readout = true }]
"""


def test_a_study_takes_text_tables_and_objects(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(STUDY)
    runs = ng.Study(path).run(tmp_path / "file", progress=False).runs.query("strength > 0")
    assert list(runs["mitigation"]) == ["zne", "zne:1,3:linear", "zne:1,3,5:folding+readout"]
    assert runs["cost"].nunique() == 3

    tables = tomllib.loads(STUDY)
    tables["train"]["mitigation"] = [ng.ZNE(), ng.ZNE((1, 3), "linear")]
    from_objects = ng.Study(**tables).run(tmp_path / "objects", progress=False).runs.query("strength > 0")
    assert (
        from_objects[["mitigation", "cost"]].values.tolist()
        == runs[["mitigation", "cost"]][:2].values.tolist()
    )
