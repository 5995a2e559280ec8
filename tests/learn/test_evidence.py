"""Errors are checked as training goes, end within the tolerance, and keep their evidence in stores and reports."""

import dataclasses
import html
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

import noisegrad as ng
import noisegrad.qiskit
import noisegrad.torch
from noisegrad.cli import main
from noisegrad.engine import ErrorParts, Exact, Method
from noisegrad.engine.api import REGISTRY
from noisegrad.engine.select import panel, tolerance
from noisegrad.learn import UnfinishedTraining
from noisegrad.study.storage.rows import put

FIXTURES = Path(__file__).parents[1] / "fixtures"
TASK = ng.GroundState(ng.ansatz.hardware_efficient(2, 1), ng.Z(0) + ng.X(1))
START = np.full(4, 0.5)
UNCHECKED = "rests on an unchecked error"


@dataclasses.dataclass(frozen=True)
class Boastful(Method):
    """Exact, but for a bias once the first weight is past `wrong_from`. Its error is always `claim`."""

    name = "boastful"
    claim: float = 1e-3
    bias: float = 0.0
    wrong_from: float = -np.inf

    @staticmethod
    def prepare(problem):
        return Biased(problem.simulation_by(Exact()))


@dataclasses.dataclass
class Biased:
    exact: object
    bytes_per_sample = 1

    def plan(self, method):
        return self.exact.plan(Exact())

    def forward(self, call, outputs, keep):
        self.exact.forward(call, outputs, False)
        is_wrong = call.weights.reshape(call.runs, -1)[:, :1] > call.method.wrong_from
        outputs.reshape(call.runs, -1)[:] -= call.method.bias * is_wrong

    def backward(self, call, cotangents, *outputs):
        return self.exact.backward(call, cotangents, *outputs)

    def estimate(self, call, outputs, errors):
        self.forward(call, outputs, False)
        errors[:] = call.method.claim


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(REGISTRY, "boastful", Boastful)


@pytest.fixture
def no_witness(monkeypatch):
    """As for a circuit that no second method can simulate."""
    monkeypatch.setattr(panel.Panel, "_admit", lambda self, method: None)


@pytest.fixture
def choices(monkeypatch):
    """Lets a test say what a tolerance chooses, as a function of the tolerance and the first weight."""

    def choose_by(choose):
        def resolve(chooser, call, before_try=None):
            return choose(call.method.error, call.weights.flat[0])

        monkeypatch.setattr(tolerance.Chooser, "resolve", resolve)
        monkeypatch.setattr(tolerance, "_NO_SEARCH", 0)

    return choose_by


def out_of_reach():
    raise ng.TooLargeError("No method meets it.")


def exact_curve(steps):
    return ng.train(TASK, init=START, steps=steps).curves["energy"][0]


def text_of(page):
    return " ".join(html.unescape(page.read_text("utf-8")).split())


def test_a_few_steps_are_checked_and_the_others_say_that_they_are_not():
    training = ng.train(TASK, init=START, steps=40, method=Boastful(bias=5e-4))
    history = training.history()
    assert history.query("evidence != 'heuristic'")["step"].tolist() == [0, 10, 30, 40]
    assert set(history["method"]) == {"boastful:bias=0.0005"}
    (run,) = training.summary().to_dict("records")
    assert run["evidence"] == run["untrained_evidence"] == "cross-checked"
    assert "unchecked" not in repr(training)


@pytest.mark.parametrize("steps", [8, 25])
def test_errors_between_checks_cover_what_a_check_finds(steps):
    """The first weight grows by about 0.1 a step, so the method goes wrong after the first check."""
    training = ng.train(TASK, init=START, steps=steps, method=Boastful(bias=0.3, wrong_from=0.85))
    misses = abs(training.curves["energy"][0] - exact_curve(steps))
    assert misses[0] < 1e-9 and misses[-1] > 0.29
    assert (misses <= training.curves["energy_uncertainty"][0] + 1e-9).all()


def test_a_run_changes_its_method_when_a_check_overrules_it_and_resumes_alike(choices):
    choices(lambda error, weight: Boastful(bias=0.3, wrong_from=0.85) if weight < 0.85 else Exact())
    options = {"init": START, "steps": 15, "tolerance": 0.01}
    files = []

    def save(progress):
        np.savez(file := io.BytesIO(), **progress.checkpoint())
        files.append(file.getvalue())

    training = ng.train(TASK, on_step=save, **options)
    history = training.history()
    assert history["method"].str.startswith("boastful").tolist() == [True] * 10 + [False] * 6
    assert (abs(history["energy"] - exact_curve(15)) <= history["energy_uncertainty"] + 1e-9).all()
    assert training.labels["evidence"] == ["exact"]
    for checkpoint in files[4::5]:
        assert ng.train(TASK, resume=np.load(io.BytesIO(checkpoint)), **options).history().equals(history)


def test_a_loss_that_magnifies_errors_ends_within_the_tolerance(choices, no_witness):
    choices(lambda error, weight: Boastful(claim=error, bias=error / 2))
    task = ng.CustomTask(TASK.circuit, ng.Z(0), lambda z: 30 * z)
    training = ng.train(task, init=START, steps=2, tolerance=0.05, test_noise="bit_flip:0.1")
    assert training.curves["cost_uncertainty"][0, 0] > 1
    exact = ng.train(task, init=training.parameters, steps=0, test_noise="bit_flip:0.1").final
    for name in ("cost", "transfer_cost"):
        assert abs(training.final[name] - exact[name]) <= training.final[f"{name}_uncertainty"] <= 0.05
    assert training.labels["transfer_evidence"] == ["heuristic"] and "unchecked" in repr(training)


def test_an_accuracy_ends_within_the_tolerance(monkeypatch):
    admit = panel.Panel._admit
    monkeypatch.setattr(tolerance, "_NO_SEARCH", 0)
    monkeypatch.setattr(panel.Panel, "_admit", lambda self, method: method.exact or admit(self, method))
    predictor = ng.fit("moons", noise="depolarizing:0.05", qubits=3, layers=3, steps=2, tolerance=0.05)
    errors = {name: error for name, error in predictor.summary["final"].items() if "uncertainty" in name}
    del errors["shots_needed_uncertainty"]  # it counts shots, which no tolerance limits
    assert "test_accuracy_uncertainty" in errors and max(errors.values()) <= 0.05
    assert np.mean(predictor.summary["held_out_errors"]) == pytest.approx(errors["test_accuracy_uncertainty"])


def test_a_tolerance_that_cannot_be_met_is_refused_with_the_weights(choices, no_witness):
    choices(lambda error, weight: Boastful(claim=0.04) if error >= 0.04 else out_of_reach())
    task = ng.CustomTask(TASK.circuit, ng.Z(0), lambda z: 30 * z)
    with pytest.raises(UnfinishedTraining, match=r"final cost is .* ± 2\.4.*tolerance 0\.05") as refusal:
        ng.train(task, init=START, steps=3, tolerance=0.05)
    np.testing.assert_allclose(refusal.value.training.weights, ng.train(task, init=START, steps=3).weights)


def test_a_run_that_outgrows_every_method_stops_and_the_others_finish(choices):
    choices(lambda error, weight: Boastful(bias=0.3, wrong_from=0.85) if weight < 0.85 else out_of_reach())
    with pytest.raises(UnfinishedTraining, match=r"1 of 2 runs.*after step 10\. No method") as refusal:
        ng.train(TASK, init=np.array([START, -START]), seeds=2, steps=12, tolerance=0.01)
    training = refusal.value.training
    assert list(refusal.value.reasons) == [0]
    np.testing.assert_allclose(training.weights[0], ng.train(TASK, init=START, steps=10).weights[0])
    assert np.isnan(training.curves["energy"][:, -1]).tolist() == [True, False]
    assert training.final["energy_uncertainty"] == pytest.approx([0.3, 0], abs=2e-3)


def test_a_study_and_the_command_line_keep_what_a_refused_training_reached(
    choices, no_witness, tmp_path, capsys
):
    choices(lambda error, weight: Boastful(claim=0.3) if error == 0.05 else out_of_reach())
    study = ng.Study(circuit={"qubits": 2, "layers": 1}, train={"steps": 2, "seeds": 1, "tolerance": 0.05})
    results = study.run(tmp_path / "study", progress=False)
    assert results.runs.empty and "tolerance 0.05" in results.failures["error"][0]
    exact = ng.train(ng.StatePreparation(ng.ansatz.hardware_efficient(2, 1)), steps=2)
    np.testing.assert_allclose(results.unfinished()[0], exact.parameters[0], atol=1e-6)

    arguments = ["train", "moons", "--layers", "1", "--steps", "2", "--tolerance", "0.05"]
    assert main([*arguments, "--out", str(tmp_path / "model")]) != 0
    assert "The model is saved" in capsys.readouterr().err
    assert "unfinished" in ng.Predictor.load(tmp_path / "model").summary["notes"][-1]


@dataclasses.dataclass(frozen=True)
class Twofold(Method):
    """Its gradient is too long by the share `stretch`, and has random noise of the size `scatter`."""

    name = "twofold"
    stretch: float = 0.0
    scatter: float = 0.0
    seed: int = 0
    random = True

    @staticmethod
    def prepare(problem):
        return Scattered(problem.simulation_by(Exact()))

    def tightened(self, factor):
        return self.rebalanced(factor, factor)

    def rebalanced(self, truncation, statistical):
        return Twofold(self.stretch / truncation, self.scatter / statistical, self.seed)


class Scattered(Biased):
    def forward(self, call, outputs, keep):
        self.exact.forward(call, outputs, False)

    def backward(self, call, cotangents, *outputs):
        gradients = self.exact.backward(call, cotangents, *outputs)
        noise = np.random.default_rng(call.method.seed).normal(
            0, call.method.scatter, gradients.weights.shape
        )
        return gradients._replace(weights=gradients.weights * (1 + call.method.stretch) + noise)

    def estimate(self, call, outputs, errors):
        self.forward(call, outputs, False)
        errors[:] = 0
        return ErrorParts(errors, errors)


@pytest.mark.parametrize(("stretch", "scatter"), [(0.01, 0.01), (0.6, 0.01), (0.01, 50.0)])
def test_truncation_and_randomness_are_each_checked_and_tightened(stretch, scatter):
    training = ng.train(TASK, init=START, steps=1, seeds=4, method=Twofold(stretch, scatter))
    finals = [method for (method,) in training.final_methods]
    assert any(method.stretch < stretch / 2 for method in finals) == (stretch > 0.1)
    assert any(method.scatter < scatter / 2 for method in finals) == (scatter > 1)


def test_landscapes_and_variances_check_a_few_points(monkeypatch):
    panels = []
    start = panel.Panel.__init__
    monkeypatch.setattr(panel.Panel, "__init__", lambda *a, **k: (panels.append(1), start(*a, **k))[1])
    exact = ng.landscape(TASK, points=9)
    honest = ng.landscape(TASK, points=9, method=Boastful(bias=5e-4))
    assert (exact.evidence, honest.evidence) == ("exact", "cross-checked") and 1 < len(panels) <= 7
    assert set(honest.frame()["evidence"]) == {"cross-checked"}
    wrong = ng.landscape(TASK.model(), points=9, method=Boastful(bias=0.3, wrong_from=-1))
    assert (abs(wrong.values - exact.values) <= wrong.errors[0] + 1e-9).all()
    assert wrong.evidence == "heuristic" and "unchecked" in repr(wrong)

    panels.clear()
    variance = ng.gradient_variance(TASK.model(method=Boastful(bias=5e-4)), draws=64, method="sampled")
    assert variance.evidence == "cross-checked" and len(panels) == 4


def test_a_landscape_under_a_tolerance_is_redone_if_a_check_overrules_it(monkeypatch):
    monkeypatch.setattr(tolerance, "_NO_SEARCH", 0)
    monkeypatch.setattr(panel, "FIRST_TRIES", [Boastful(bias=0.3)])
    # It wins the race for being the cheapest.
    monkeypatch.setattr(
        Biased, "plan", lambda self, _: dataclasses.replace(self.exact.plan(Exact()), seconds=0)
    )
    monkeypatch.setattr(Boastful, "tightened", lambda self, factor: Boastful())
    assert TASK.model(tolerance=0.01).estimate(START.reshape(1, 2, 2), cross_check=False).method.bias
    result = ng.landscape(TASK, points=5, tolerance=0.01)
    np.testing.assert_allclose(result.values, ng.landscape(TASK, points=5).values, atol=0.01)


TABLES = {
    "task": {"kind": "ground-state", "hamiltonian": {"Z0": 1.0, "X1": 1.0}},
    "circuit": {"layers": 1},
    "train": {"steps": 3, "seeds": 2, "method": ["exact", "boastful"]},
    "landscape": {"points": 5},
    "report": {
        "claim": [
            {"says": "Exactly so.", "at_most": 5, "where": {"method": "exact"}},
            {"says": "Roughly so.", "at_most": 5, "where": {"method": "boastful"}},
        ]
    },
}


def test_a_study_stores_the_evidence(tmp_path):
    results = ng.Study(**TABLES).run(tmp_path, progress=False)
    table = pd.read_csv(tmp_path / "runs.csv")
    assert table["evidence"].tolist() == table["initial_evidence"].tolist()
    assert table["evidence"].tolist() == ["exact"] * 2 + ["cross-checked"] * 2
    steps = results.curves().query("seed == 0")["evidence"].tolist()
    assert steps == ["exact"] * 4 + ["cross-checked", "heuristic", "heuristic", "cross-checked"]
    page = text_of(ng.write_report(results))
    assert UNCHECKED not in page and "checked against a second, independent method in 2 runs" in page


def test_findings_say_when_they_rest_on_an_unchecked_error(tmp_path, no_witness):
    page = text_of(ng.write_report(ng.Study(**TABLES).run(tmp_path, progress=False)))
    headline, _, claims = page.partition("Exactly so.")
    assert f"{UNCHECKED} in 1 of 2 cells" in headline and "For 1 of them" in headline
    exact_claim, _, approximate_claim = claims.partition("Roughly so.")
    assert UNCHECKED not in exact_claim and UNCHECKED in approximate_claim
    assert "That error is unchecked" in page


def test_errors_that_an_earlier_release_stored_count_as_unchecked(tmp_path):
    shutil.copytree(FIXTURES / "store-2-kinds", tmp_path, dirs_exist_ok=True)
    results = ng.Results(tmp_path)
    query = 'SELECT cell FROM runs WHERE metrics LIKE \'%"simulated_by": "pauli%\''
    key = results._store.read(query)[0][0]
    grid = results._store.read("SELECT position, axes, baseline, analyses FROM grid")
    results._store.write(put("grid", [(position, key, *rest) for position, *rest in grid]))
    results = ng.Results(tmp_path)
    assert set(results.runs["evidence"]) == set(results.curves()["evidence"]) == {"heuristic"}
    assert UNCHECKED in text_of(ng.write_report(results))


def test_a_fit_and_its_predictions_carry_the_evidence(tmp_path, no_witness, capsys):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    predictor = ng.fit(rows, rows.a - rows.b, method=Boastful(), steps=2, layers=1, qubits=2)
    prediction = predictor.estimate(rows)
    assert predictor.summary["evidence"] == prediction.evidence == "heuristic"
    assert prediction.method == "boastful" and "unchecked" in repr(predictor)

    path = predictor.save(tmp_path)
    content = json.loads(path.read_text())
    del content["summary"]["evidence"]
    path.write_text(json.dumps(content))
    assert UNCHECKED in text_of(ng.write_report(tmp_path))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert main(["predict", str(tmp_path), str(tmp_path / "rows.csv")]) == 0
    assert capsys.readouterr().out.splitlines()[1].endswith(",boastful,heuristic")


def test_the_adapters_pass_on_the_method_and_the_evidence():
    method = ng.Trajectories(8)
    layer = noisegrad.torch.QuantumLayer(TASK.model(ng.NoiseModel().add("bit_flip", 0.1), method=method))
    assert (layer.estimate().method, layer.estimate().evidence) == (method, "statistical")

    device = qml.device("noisegrad.mixed", method=method)

    @qml.qnode(device)
    def node():
        qml.RY(1.0, 0)
        qml.AmplitudeDamping(0.3, 0)
        return qml.expval(qml.Z(0)), qml.probs(0)

    assert (device.estimate(node).method, device.estimate(node).evidence) == (method, "statistical")
    circuit = QuantumCircuit(1)
    circuit.ry(1.0, 0)
    metadata = noisegrad.qiskit.Estimator().run([(circuit, SparsePauliOp("Z"))]).result()[0].metadata
    assert (metadata["method"], metadata["evidence"]) == ("exact", "exact")
