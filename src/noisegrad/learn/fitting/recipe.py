"""From a table to a trained predictor, with defaults that suit most small data sets."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisegrad._util import checks
from noisegrad.circuit import Circuit, NoiseModel, Z, with_states_as_rows
from noisegrad.circuit.noise import Calibration, DeviceNoise, Noise, parse_noise
from noisegrad.errors import NoisegradError, TooLargeError, unknown
from noisegrad.learn.data.coding import coded_width
from noisegrad.learn.data.datasets import Dataset, holds_states, load_data, unnamed_dataset
from noisegrad.learn.data.files import DEFAULT_ENCODING
from noisegrad.learn.data.labels import are_classes
from noisegrad.learn.data.layout import TableLayout, TableSource
from noisegrad.learn.fitting.design import MAX_QUBIT_LAYERS, default_circuit, default_qubits
from noisegrad.learn.fitting.evaluation import summarise, trained_network
from noisegrad.learn.fitting.notes import LeakWarning, leak_note, treatments
from noisegrad.learn.fitting.predictor import Predictor, Prepared
from noisegrad.learn.fitting.summary import FitSummary, ShotsNeeded
from noisegrad.learn.network_options import Design
from noisegrad.learn.options import Settings
from noisegrad.learn.tasks.classification import Classification
from noisegrad.learn.tasks.heads import Affine
from noisegrad.learn.tasks.regression import Regression
from noisegrad.learn.tasks.supervised import Supervised
from noisegrad.learn.training.batches import train_runs
from noisegrad.learn.training.display import shown_progress
from noisegrad.learn.training.progress import Progress
from noisegrad.learn.training.record import Run, Training, UnfinishedTraining
from noisegrad.measure import MAX_TABLE_WIRES, Mitigation, RunBatch

KINDS: dict[str, type[Supervised]] = {"classify": Classification, "regress": Regression}
#: The qubits and layers of the corner of a large circuit that is tried first. It builds in a moment.
_TRIAL_SIZE = 32
#: The held-out rows whose price in shots is worked out. Each takes a covariance, and quantiles need no more.
_ROWS_TO_PRICE = 500
#: Fewer serve under an approximate method, whose covariance takes far longer than its value.
_APPROXIMATE_ROWS_TO_PRICE = 40


def fit(
    data: TableSource | Dataset,
    target: str | int | ArrayLike | None = None,
    noise: Noise = None,
    *,
    task: str = "auto",
    circuit: Circuit | None = None,
    seed: int = 0,
    test_noise: Noise = None,
    ignore: Sequence[str] = (),
    file_encoding: str = DEFAULT_ENCODING,
    header: bool | None = None,
    progress: bool | None = None,
    on_step: Callable[[Progress], object] | None = None,
    **options: Any,
) -> Predictor:
    """Train a hybrid network on a table, and score it on held-out rows beside a classical model.

    Args:
        data: The path of a CSV or .xlsx file, a DataFrame, an array shaped (rows, features), or built-in data
            such as "iris". If the rows are ordered by a date, the latest are held out.
        target: The name of the column to predict, or the labels themselves, shaped (rows,).
        noise: A `NoiseModel`, or texts like "depolarizing:0.02", which acts after rotations and entanglers.
        task: "classify" or "regress". "auto" regresses on numbers with fractions or over 20 values.
        circuit: A ready circuit with inputs, in place of the one that the options of `Design` describe.
        seed: Picks the split, the initial weights and the shots.
        test_noise: Another noise to score under as well.
        ignore: Columns that are no features. `load_data` says how a table is read.
        file_encoding: The text encoding of the file.
        header: False names the columns 1, 2, …. True takes a first row that looks like data as names.
        progress: None shows a line of progress in a terminal or notebook. True also writes one to a log now
            and then, and False shows nothing.
        on_step: A function that is called with the `Progress` after each step.
        **options: Those of `Design`, `ClassificationOptions` and `Settings`, which `noisegrad train --help`
            lists. With `folds`, the scores are cross-validated and the predictor is trained on all rows.

    Returns:
        A `Predictor`, whose `summary` holds the scores.

    Raises:
        UnfinishedTraining: If the scores cannot be brought within a tolerance. The error holds the `predictor`.

    Warns:
        LeakWarning: If a feature copies the target.

    Examples:
        >>> predictor = ng.fit("iris", noise="depolarizing:0.02", layers=1, steps=60)
        >>> predictor.summary["rows"]
        {'train': 112, 'test': 38}
        >>> predictor.predict([[5.1, 3.5, 1.4, 0.2]]).tolist()
        ['setosa']
    """
    checks.choice("task", task, ["auto", *KINDS])
    checks.seed(seed)
    dataset = load_data(data, target, task == "regress", ignore=ignore, encoding=file_encoding, header=header)
    if task == "auto":
        task = "classify" if are_classes(dataset.labels) else "regress"
    kind = KINDS[task]
    design, task_options, training_options = _sorted_options(kind, options)
    settings = Settings.of(training_options, "fit")
    noises = [parse_noise(text, kind.placement) for text in (noise, test_noise)]
    width = coded_width(dataset.features)
    if circuit is None:
        num_classes = len(set(dataset.labels.tolist())) if kind is Classification else 0
        if holds_states(dataset.features):
            design = _design_for_states(dataset.features, design)
        design = _complete_design(design, width, num_classes, noises)
        _refuse_early(width, design, noises[0], settings)
        circuit = default_circuit(width, **design)
    else:
        _check_own_circuit(circuit, design)
    circuit, rows = with_states_as_rows(circuit, dataset.features)
    if rows is not dataset.features:
        dataset = unnamed_dataset(rows, dataset.labels, dataset.target)._replace(
            unlabelled=dataset.unlabelled
        )
    task_options = _complete_task_options(kind, task_options, has_surplus=width > circuit.num_inputs)
    if leak := leak_note(dataset):
        warnings.warn(leak, LeakWarning, stacklevel=2)

    refusals: list[UnfinishedTraining] = []
    with shown_progress(progress) as display:

        def train(seeds: Sequence[int], options: dict[str, Any]) -> Training:
            problem = kind(circuit, dataset.features, dataset.labels, timeline=dataset.timeline, **options)
            runs = [Run(run_seed, *noises) for run_seed in seeds]
            try:
                return train_runs(problem, runs, settings, on_step=on_step, display=display)
            except UnfinishedTraining as refusal:
                if not all(refusal.training.final_methods):  # a run could not even be scored
                    raise
                # The error is raised once it can carry the predictor.
                refusals.append(refusal)
                return refusal.training

        if folds := task_options["folds"]:
            checks.count("folds", folds, 2, len(dataset.features))
            scored = train(range(seed * folds, (seed + 1) * folds), task_options)
            on_all_rows = task_options | {"folds": None, "validation": 0.0, "split": "auto"}
            on_all_rows.pop("stratify", None)
            kept = train([seed], on_all_rows)
        else:
            scored = kept = train([seed], task_options)
        all_task_options = vars(kind.Options.of(task_options, "fit"))
        summary = summarise(scored, dataset, {**design, **all_task_options, "seed": seed})

    predictor = _predictor(kept, dataset.described, summary)
    summary["settings"]["scaling"] = predictor.scaler.scaling
    summary["columns"] = treatments(dataset, predictor.scaler.coding)
    summary["shots_needed"] = _shots_needed(predictor, scored)
    if refusals:
        reasons = [reason for refusal in refusals for reason in refusal.reasons.values()]
        summary["notes"].append(f"The training is unfinished. {reasons[0]}")
        refusals[0].predictor = predictor
        raise refusals[0]
    return predictor


def _sorted_options(kind: type[Supervised], options: dict[str, Any]) -> list[dict[str, Any]]:
    """The user's options of the circuit's design, of the task and of training. Any other is refused."""
    Settings.refuse_removed(options)
    groups = (Design, kind.Options, Settings)
    known = [name for group in groups for name in group.options()]
    if strangers := options.keys() - set(known):
        raise unknown(f"option of {kind.__name__}", min(strangers), known)
    return [{name: options[name] for name in group.options() if name in options} for group in groups]


def _check_own_circuit(circuit: object, design: dict[str, Any]) -> None:
    if not isinstance(circuit, Circuit):
        raise NoisegradError(f"circuit must be a Circuit, not a {type(circuit).__name__}.")
    if names := [name for name, value in design.items() if value is not None]:
        raise NoisegradError(
            f"Beside a circuit of your own, {' and '.join(names)} would have no effect. Build your circuit that "
            "way, or leave circuit out."
        )


def _design_for_states(states: np.ndarray, design: dict[str, Any]) -> dict[str, Any]:
    """The design, by default with the encoding that takes these states and the qubits that hold them."""
    if states.ndim == 2 and np.isrealobj(states) and design.get("encoding") != "amplitude":
        return design  # A wide real array may as well be a table, which the task then refuses.
    qubits = max(1, (states.shape[1] - 1).bit_length())
    return {"encoding": "density" if states.ndim == 3 else "amplitude", "qubits": qubits} | design


def _complete_design(
    options: dict[str, Any], width: int, num_classes: int, noises: list[NoiseModel | None]
) -> dict[str, Any]:
    """Every option of the built-in circuit. Unless told, it takes no more qubits than a device has."""
    design = dict(vars(Design.of(options, "fit")))
    if design["encoding"] in ("amplitude", "density"):
        if options.get("reupload"):
            raise NoisegradError("Amplitudes and densities can be loaded only once. Leave reupload out.")
        design["reupload"] = False
    if design["qubits"] is None:
        calibrations = [getattr(noise, "calibration", None) for noise in noises]
        device_sizes = [len(device.qubits) for device in calibrations if isinstance(device, Calibration)]
        design["qubits"] = min([default_qubits(width, num_classes), *device_sizes])
    return design


def _complete_task_options(
    kind: type[Supervised], options: dict[str, Any], has_surplus: bool
) -> dict[str, Any]:
    """The options of the task, with the defaults that depend on the data or on other options."""
    if kind is Regression and "stratify" in options:
        raise NoisegradError("A regression has no classes to keep in proportion. Leave stratify out.")
    defaults = {name: option.default_in("fit") for name, option in kind.Options.options().items()}
    # The task refuses `stratify` where it has no effect, so it must see whether the user gave it.
    del defaults["stratify"]
    defaults["layer_before"] = has_surplus
    if options.get("measurement") == "learned":
        defaults["layer_after"] = False
        if kind is Classification:
            defaults["loss"] = "square"
    if options.get("folds"):
        defaults["test"] = 0.0
    complete = defaults | options
    if "penalty" not in options and not (complete["layer_before"] or complete["layer_after"]):
        complete["penalty"] = 0.0
    return complete


def _refuse_early(width: int, design: dict[str, Any], noise: NoiseModel | None, settings: Settings) -> None:
    """A large circuit takes long even to build, so first see whether a corner of it fits."""
    qubits = design["qubits"]
    layers = design["layers"]
    corner = {"qubits": min(qubits, _TRIAL_SIZE), "layers": min(layers, _TRIAL_SIZE)}
    is_small = qubits * layers < 4 * corner["qubits"] * corner["layers"]
    # Past the limit, `default_circuit` refuses at once.
    if is_small or qubits * layers > MAX_QUBIT_LAYERS:
        return
    circuit = default_circuit(width, **design | corner)
    if noise is not None and not isinstance(noise, DeviceNoise):
        circuit = noise.apply(circuit)
    outputs = [Z(wire) for wire in range(circuit.num_wires)]
    if refusal := RunBatch.of(circuit, [0], **settings.engine).build(circuit, outputs).plan.refusal:
        raise TooLargeError(
            f"{qubits} qubits × {layers} layers are too many: even {corner['qubits']} × {corner['layers']} "
            f"would be refused. {refusal}"
        )


def _predictor(training: Training, layout: TableLayout, summary: FitSummary) -> Predictor:
    network, arrays, after = trained_network(training, [0])
    task = network.task
    seed = training.runs[0].seed
    centre, half_range = task.target_scale(seed)
    # New rows choose their own method under a tolerance. A method stays as tight as it was for the scores.
    settings = training.settings if training.settings.tolerance else network.settings
    factors = Mitigation.of(settings.mitigation).folding_factors
    return Predictor(
        circuit=network.batch.circuit,
        weights=arrays["angles"][0],
        scaler=task.scaler(seed),
        before=network.before(arrays),
        after=Affine(after.matrix * half_range, after.offset * half_range + centre),
        measurement=task.measurement,
        read_wires=len(task.read_wires),
        shots=network.shots,
        mitigation=training.settings.mitigation,
        seed=seed,
        layout=layout,
        classes=task.classes.tolist() if isinstance(task, Classification) else None,
        summary=summary,
        engine=settings.engine,
        folded=network.batch.placed[0].folded(factors) if factors else [],
    )


def _shots_needed(predictor: Predictor, training: Training) -> ShotsNeeded | None:
    """The shots at which half, and nine in ten, of the held-out predictions stand out from shot noise.

    It is None where an approximate method cannot give the shot noise, or its error hides the lead of too many rows.
    """
    task = training.task
    if (
        not isinstance(task, Classification)
        or task.judged == "train"
        or predictor.read_wires > MAX_TABLE_WIRES
    ):
        return None
    if predictor.approximate and "shots_needed" not in training.final:  # that had fewer rows, and gave up
        return None
    rows = task.split(training.runs[0].seed)[task.judged]
    most_rows = _APPROXIMATE_ROWS_TO_PRICE if predictor.approximate else _ROWS_TO_PRICE
    sample = rows[:: 1 + len(rows) // most_rows]
    try:
        needed = predictor.shots_needed(Prepared(predictor.scaler(task.features[sample]), []))
    except TooLargeError:
        return None
    median, ninety_percent = np.quantile(needed, [0.5, 0.9], method="higher").tolist()
    if predictor.approximate and np.isinf(ninety_percent):
        return None
    return ShotsNeeded(median=median, ninety_percent=ninety_percent)
