"""The commands `train` and `predict`."""

import contextlib
import csv
import gc
import importlib
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from noisegrad._util.options import offers
from noisegrad.cli.model_folder import MODEL, ModelFolder
from noisegrad.errors import NoisegradError
from noisegrad.learn import METRICS, ClassificationOptions, Design, Settings, uncertainty_of

if TYPE_CHECKING:
    from noisegrad.learn import FitSummary, Prediction, Training

_LINE_WIDTH = 100
_MOST_LINES_OF_COLUMNS = 40
_MOST_PRACTICAL_SHOTS = 1e15


@offers(Design, ClassificationOptions, Settings, but=["restart_every"])
def train(
    data: str,
    /,
    *,
    out: Path,
    target: str | None = None,
    noise: list[str] | None = None,
    test_noise: list[str] | None = None,
    backend: str | None = None,
    scale: float | None = None,
    idle: bool | None = None,
    seed: int = 0,
    task: str = "auto",
    ignore: list[str] | None = None,
    file_encoding: str = "utf-8-sig",
    header: bool | None = None,
    **options: object,
) -> None:
    """Train a classifier or regressor on a table under noise, and write the model and its report.

    With --folds, scores are cross-validated and the model trains on all rows.

    Args:
        data: A CSV or .xlsx file, or built-in data: iris, breast-cancer, wine, moons, digits, diabetes.
        out: The directory for model.json, report.html and figures/.
        target: The column to predict.
        noise: CHANNEL:STRENGTH, with an optional @PLACEMENT, such as depolarizing:0.02 or readout:0.01,0.03.
            It acts after rotations and entanglers unless placed. May be repeated.
        test_noise: Also score the trained model under this noise, or under none.
        backend: Train under a device's calibration: a Qiskit fake backend's name, the CSV file from IBM's site,
            or a JSON file of a backend's properties or a saved calibration. It is kept as calibration.json.
        scale: Multiply the backend's errors by this.
        idle: Let the backend's qubits relax while they wait.
        seed: Picks the split, the initial weights and the shots.
        task: classify or regress. auto regresses on numbers with fractions or over 20 values.
        ignore: A column that is not a feature. May be repeated.
        file_encoding: The text encoding of the file, such as cp1252.
        header: --no-header names the columns 1, 2, and so on. --header takes any first row as names.
    """
    device_options = _without_unset({"scale": scale, "idle": idle})
    if backend is None and device_options:
        raise NoisegradError("--scale and --idle describe a device, so they need --backend.")

    with _loading():
        from noisegrad.circuit import NoiseModel
        from noisegrad.circuit.noise import DeviceNoise, Noise, parse_noise
        from noisegrad.learn import Supervised, UnfinishedTraining, fit

        # The baseline needs this later. It loads faster here.
        importlib.import_module("sklearn.svm")

    channels: Noise = noise
    calibration = None
    if backend is not None:
        calibrated = NoiseModel.from_backend(backend, transpile=True, **device_options)
        assert isinstance(calibrated, DeviceNoise)
        channels = parse_noise(noise or [], Supervised.placement, calibrated)
        calibration = calibrated.calibration
    folder = ModelFolder(out, calibration)
    refusal = ""
    try:
        with _warnings_as_lines():
            predictor = fit(
                data,
                target,
                channels,
                task=task,
                seed=seed,
                test_noise=test_noise,
                ignore=ignore or (),
                file_encoding=file_encoding,
                header=header,
                progress=True,
                **_without_unset(options),
            )
    except UnfinishedTraining as error:
        refusal = f"The training is unfinished. {error.reasons[min(error.reasons)]}"
        if error.predictor is None:
            raise NoisegradError(f"{refusal} {_keep_parameters(error.training, out)}") from None
        predictor = error.predictor
    with _loading():
        folder.write(predictor)
    _print_summary(predictor.summary)
    print(f"Wrote {out / 'model.json'} and {out / 'report.html'}")
    if refusal:
        raise NoisegradError(f"{refusal} The model is saved as it stands.")


def _keep_parameters(training: "Training", directory: Path) -> str:
    """Save what a training has reached when no model can be made of it, and say where."""
    import numpy as np

    directory.mkdir(parents=True, exist_ok=True)
    # A name of its own, so that nothing is overwritten.
    with tempfile.NamedTemporaryFile(
        prefix="parameters-", suffix=".npy", dir=directory, delete=False
    ) as file:
        np.save(file, training.parameters)
    return f"The trained parameters are in {file.name}, and `ng.fit` takes them as `init`."


@offers(Settings, but=Settings.options().keys() - Settings().engine.keys())
def predict(
    directory: Path,
    data: Path,
    /,
    *,
    probabilities: bool = False,
    file_encoding: str = "utf-8-sig",
    header: bool | None = None,
    **engine: object,
) -> None:
    """Print a trained model's prediction for each row of a table, as CSV.

    It simulates as in training, unless --method or --tolerance is given.
    Approximate numbers come with their uncertainty, and classes with whether
    they are settled within it. The last columns name the method and the evidence.

    Args:
        directory: What `noisegrad train` wrote.
        data: A CSV or .xlsx file with the model's feature columns, in any order. Other columns are ignored.
        probabilities: Add a column for the probability of each class.
        file_encoding: The text encoding of the file, such as cp1252.
        header: Whether the file has one; unless given, as the training file. Without one, columns go by
            position.
    """
    with _loading():
        from noisegrad.learn import Predictor
        from noisegrad.report import holds_study

    if holds_study(directory) and not (directory / MODEL).is_file():
        raise NoisegradError(
            f"{directory} holds a study, which compares settings and keeps no predictor. Train one with the "
            "settings that did best, as in `noisegrad train data.csv --layers 2 --out model`, and predict with "
            "that directory."
        )
    predictor = Predictor.load(directory).using(**_without_unset(engine))
    with _warnings_as_lines():
        rows = predictor.read(data, file_encoding, header)
    columns = _prediction_columns(predictor.estimate(rows), probabilities, predictor.approximate)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values()))


def _prediction_columns(prediction: "Prediction", probabilities: bool, with_errors: bool) -> dict[str, list]:
    from noisegrad.learn import spreadsheet_text

    columns = {"prediction": [spreadsheet_text(value) for value in prediction.values.tolist()]}
    if with_errors and prediction.classes is None:
        columns["uncertainty"] = prediction.errors[:, 0].tolist()
    elif with_errors:
        columns["settled"] = prediction.settled.tolist()
    if probabilities:
        names = [f"p({label})" for label in prediction.classes or ()]
        columns |= zip(names, prediction.probabilities.T.tolist())
        if with_errors:
            columns |= zip(map(uncertainty_of, names), prediction.probability_errors.T.tolist())
    if with_errors:
        columns["simulated_by"] = [prediction.method] * len(prediction.scores)
        columns["evidence"] = [prediction.evidence] * len(prediction.scores)
    return columns


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    """What libraries make as they load stays, and searching it for garbage takes a fifth of a short run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """Print warnings without the file and line of code that Python adds."""
    from noisegrad.learn import LeakWarning, MissingValueWarning

    with warnings.catch_warnings():
        for category in (LeakWarning, MissingValueWarning):
            warnings.simplefilter("always", category)
        warnings.showwarning = lambda message, *_: print(_printable(f"Warning: {message}"), file=sys.stderr)
        yield


def _without_unset(options: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _print_summary(summary: "FitSummary") -> None:
    print(f"Task: {summary['kind']} {summary['target']!r} from {len(summary['features'])} features")
    _print_columns(summary["columns"])
    rows = ", ".join(f"{count} {name}" for name, count in summary["rows"].items())
    if folds := summary["settings"]["folds"]:
        which = "the first" if summary["split"] == "time" else "each"
        rows += f", in {which} of {folds} folds. Scores are their means, and the model is trained on all rows"
    print("Rows:", rows)
    if summary["split"]:
        print("Split:", _printable(summary["split_note"]))
    print("Noise:", summary["noise"])
    _print_scores(summary)
    for note in summary["notes"]:
        print(_printable(note))
    if shots_needed := summary["shots_needed"]:
        shots = shots_needed["ninety_percent"]
        price = f"{shots:,.0f}" if shots < _MOST_PRACTICAL_SHOTS else "no practical number of"
        print(f"Nine in ten predictions stand out from shot noise at {price} shots.")


def _print_scores(summary: "FitSummary") -> None:
    metric = summary["metric"]
    is_approximate = summary["method"] not in (None, "exact")
    if is_approximate:
        print(f"Scored by: {summary['method']}. ± is the error of the simulation.")
        if summary["evidence"] == "heuristic":
            print("That error is unchecked: no second method could confirm it, so it may be too small.")
        else:
            print(f"Evidence for that error: {summary['evidence']}.")
    elif summary["method"]:
        print("Scored by: exact.")
    shots = summary["prediction_shots"]
    print(f"{metric} at {shots:,} shots per prediction:" if shots else f"{metric}:")

    def print_score(words: str, scores: Mapping[str, float], name: str = metric) -> None:
        if name not in scores:
            return
        line = f"  {words:21}{scores[name]:6.3f}"
        if is_approximate and uncertainty_of(name) in scores:
            line += f" ± {scores[uncertainty_of(name)]:.2g}"
        print(line)

    print_score("quantum network", summary["final"])
    if summary["split"]:
        print_score("on its training rows", summary["final"], METRICS[metric].on("train").name)
    print_score("under the test noise", summary["final"], METRICS[metric].at("transfer").name)
    print_score("untrained", {name: curve[0] for name, curve in summary["curves"].items()})
    print_score("without the circuit", summary["without_circuit"])
    print_score("classical baseline", summary["baseline"])
    print_score("chance", {metric: summary["chance"]})


def _print_columns(treatments: dict[str, str]) -> None:
    """Columns that were treated alike share a line."""
    names_by_treatment: dict[str, list[str]] = {}
    for name, treatment in treatments.items():
        names_by_treatment.setdefault(treatment, []).append(name)
    for treatment, names in list(names_by_treatment.items())[:_MOST_LINES_OF_COLUMNS]:
        listed = textwrap.shorten(", ".join(names), _LINE_WIDTH, placeholder=f" ... ({len(names)} columns)")
        print(_printable(f"  {listed}: {treatment}"))
    if len(names_by_treatment) > _MOST_LINES_OF_COLUMNS:
        print("  The report lists the other columns.")


def _printable(text: str) -> str:
    """A table's text must not drive the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
