"""What a reader could wrongly conclude from a study, each with the numbers that show why."""

import pandas as pd

from noisegrad.learn import COST, LEAK
from noisegrad.measure import NORMAL_NOTE
from noisegrad.report.cells import thin
from noisegrad.report.findings import evidence
from noisegrad.report.page import Finding
from noisegrad.report.sweep import Sweep
from noisegrad.report.words import count, label, listing, number, span

# A cost under the first looks solved, and an overlap with the target under the second is not.
_LOW_COST = 0.1
_LOW_OVERLAP = 0.5
# Noise that raises the untrained overlap by this much does a real part of the task.
_HEAD_START = 0.25
_MEANING_OF_ERRORS = (
    "A number after ± and a capped bar are the error, which covers the exact value 95% of the time. No finding "
    "rests on a smaller gap."
)
_EXACT_VALUES = (
    "A simulation can learn from a signal of 10⁻¹² that no device could see, so a result counts "
    "on hardware only at a stated number of shots."
)


# Cautions that belong among the findings


def unfaithful(sweep: Sweep) -> Finding | None:
    """Cells whose cost says solved while their overlap with the target does not."""
    overlap = sweep.overlap
    if not (overlap and sweep.has(COST.name) and sweep.trained):
        return None
    costs = sweep.centre(COST.name)
    # A cost that goes below zero is on some other scale, where 0.1 means nothing.
    looks_solved = (costs > -1e-9) & (sweep.bounds(COST.name)["high"] <= _LOW_COST)
    cells = costs.index[looks_solved & (sweep.bounds(overlap)["high"] < _LOW_OVERLAP)]
    if cells.empty:
        return None

    subject = count(len(cells), "cell")
    if "observable" in sweep.axes:
        tally = sweep.cells.loc[cells, "observable"].value_counts()
        if len(tally) > 1:
            subject += f" ({listing(f'{amount} with {label(name)}' for name, amount in tally.items())})"
    worst = int((costs + sweep.centre(overlap))[cells].idxmin())
    qubits = sweep.describe(worst).qubits
    chance = f", where chance is {number(2.0**-qubits)}" if qubits else ""
    return Finding(
        "A low cost is not a solved task.",
        f"In {subject} the cost ends under {_LOW_COST} while {label(overlap)} stays under {_LOW_OVERLAP}. With "
        f"{sweep.name(worst)}, the cost is {sweep.text(COST.name, [worst])} and {label(overlap)} "
        f"{sweep.text(overlap, [worst])}{chance}.",
    )


def head_start(sweep: Sweep) -> Finding | None:
    """Cells where the noise, not the training, does much of the task."""
    untrained = sweep.untrained(sweep.overlap) if sweep.overlap else ""
    if not untrained or not sweep.noise_axis:
        return None
    overlaps = sweep.centre(untrained)
    if overlaps[sweep.noisy].isna().all():
        return None
    cell = int(overlaps[sweep.noisy].idxmax())
    baseline = sweep.counterpart(cell, sweep.noise_free)
    if baseline is None:
        return None
    error = sweep.error(untrained)[[cell, baseline]].sum()
    if overlaps[cell] - overlaps[baseline] < _HEAD_START + error:
        return None
    return Finding(
        "The noise can prepare the target by itself.",
        f"With {sweep.name(cell)}, {label(sweep.overlap)} is {sweep.text(untrained, [cell])} before any training, "
        f"against {sweep.text(untrained, [baseline])} without noise. Read every final value beside its untrained "
        "one.",
    )


def notes_on_table(sweep: Sweep) -> list[str]:
    """What the cells say of the table that they trained on."""
    return list(dict.fromkeys(note for cell in sweep.sample() for note in sweep.describe(cell).table))


def leaks(notes: list[str]) -> list[Finding]:
    """The notes on columns that give the target away, which must come before any score."""
    return [Finding(LEAK, note.removeprefix(LEAK)) for note in notes if note.startswith(LEAK)]


# Cautions for the section on reading the results


def cautions(sweep: Sweep) -> list[Finding]:
    """The cautions that apply to this study. Those about a user's own function are not ours to give."""
    if not sweep.has_task or not len(sweep.cells):
        return []
    findings: list[Finding | None] = [
        Finding("How the data was prepared.", note)
        for note in notes_on_table(sweep)
        if not note.startswith(LEAK)
    ]
    approximation = _approximation(sweep)
    findings.append(approximation)
    for note in dict.fromkeys(note for cell in sweep.sample() for note in sweep.describe(cell).notes):
        lead = "The shot noise is approximate." if note == NORMAL_NOTE else "A metric is missing."
        findings.append(Finding(lead, note))
    if sweep.trained:
        training_shots = set(sweep.setting("shots"))
        prediction_shots = set(sweep.setting("prediction_shots"))
        findings.append(shots(training_shots, prediction_shots, approximate=bool(approximation)))
    checks = [_noisy_baseline, _mitigation, _sampled_variance, _routing, _strengths, _easy_target]
    findings += [check(sweep) for check in checks]
    return [finding for finding in findings if finding]


def shots(training: set[int | None], prediction: set[int | None], approximate: bool = False) -> Finding:
    """Whether any device could see what was learned.

    Args:
        training: The shots per circuit that occur in training. None stands for exact values.
        prediction: Likewise, the shots per prediction.
        approximate: Whether the simulation has an error of its own.
    """
    if not any(training | prediction):
        lead = (
            "These values have no shot noise."
            if approximate
            else "These values are exact, with no shot noise."
        )
        return Finding(lead, f"{_EXACT_VALUES} The setting “shots” tests one.")
    text = f"Training uses {_shots_in_words(training, 'circuit')}"
    if any(prediction):
        text += f", and scores use {_shots_in_words(prediction, 'prediction')}"
    text += "." if all(training) else f". {_EXACT_VALUES}"
    if approximate:
        text += " An error after ± is the simulation's alone. Shot noise adds to the spread between seeds."
    return Finding("Mind which numbers pay for their shots.", text)


def _shots_in_words(amounts: set[int | None], unit: str) -> str:
    if not any(amounts):
        return "exact values"
    text = f"{listing(map(label, sorted(filter(None, amounts))))} shots per {unit}"
    return text if all(amounts) else f"exact values or {text}"


def _approximation(sweep: Sweep) -> Finding | None:
    """What the errors of `method` or `tolerance` mean, if the page shows any, and how many cells they swamp."""
    metrics = sweep.metrics if sweep.trained else sweep.shown
    if sweep.variances:
        metrics = [name for name in metrics if name not in sweep.variances[0]]
    in_metrics = any(sweep.error(name).any() for name in metrics)
    in_landscapes = any(landscape.facts.get("uncertainty") for landscape in sweep.landscapes.values())
    if not (in_metrics or in_landscapes or len(sweep.unchecked(*metrics))):
        return None

    sentences = []
    runs_by_method = sweep.runs.get("simulated_by", pd.Series()).dropna().value_counts()
    if len(runs_by_method):
        methods = listing(f"{name} in {count(runs, 'run')}" for name, runs in runs_by_method.items())
        sentences.append(f"The method behind the final metrics is {methods}.")
    sentences += [_MEANING_OF_ERRORS, "Intervals over seeds are widened by it.", *evidence.explained(sweep)]
    swamped = sweep.centre(sweep.score).notna() & ~sweep.converged(sweep.score)
    if swamped.any():
        cells = count(int(swamped.sum()), "cell")
        sentences.append(f"In {cells} the error is about as large as the {label(sweep.score)} itself.")
    return Finding("The simulation is approximate.", " ".join(sentences))


def _noisy_baseline(sweep: Sweep) -> Finding | None:
    """Channels that were placed in the circuit by hand, which no setting takes out."""
    baselines = thin(list(sweep.baselines), 40)
    channels = max((sweep.describe(cell).channels or 0 for cell in baselines), default=0)
    if not channels:
        return None
    return Finding(
        "The baseline is not free of noise.",
        f"“No noise” leaves out the study's noise, but keeps the circuit's own {count(channels, 'channel')}.",
    )


def _mitigation(sweep: Sweep) -> Finding | None:
    if set(sweep.setting("mitigation")) <= {"none", None} or not sweep.task_metric.of_state:
        return None
    return Finding(
        "Mitigation corrects an estimate, not the state.",
        "The cost is what the optimiser reads, with readout error and mitigation. The "
        f"{label(sweep.task_metric)} is that of the noisy state itself, so a remedy can lower the cost and "
        "leave it unchanged.",
    )


def _sampled_variance(sweep: Sweep) -> Finding | None:
    notes = [facts["note"] for facts in sweep.variances if facts["method"] == "sampled"]
    if not notes:
        return None
    return Finding(
        f"The gradient variance is sampled, not exact, in {len(notes):,} of {count(len(sweep.variances), 'cell')}.",
        f"{notes[0]} {_MEANING_OF_ERRORS}",
    )


def _routing(sweep: Sweep) -> Finding | None:
    """The gates that a device needs in order to bring uncoupled qubits together."""
    devices = [sweep.describe(cell).device for cell in sweep.sample()]
    routed = [device for device in devices if device.get("routing_gates")]
    if not routed:
        return None
    worst = max(routed, key=lambda device: device["routing_gates"])
    return Finding(
        "The device runs more gates than the circuit has.",
        f"On {worst['name']}, routing added {count(worst['routing_gates'], 'two-qubit gate')} and "
        f"{worst['routing_depth']:,} to their depth. Their noise is part of these results, and another layout may "
        "need fewer.",
    )


def _strengths(sweep: Sweep) -> Finding | None:
    """Where the noise acts, and how unequal the channels are at one strength."""
    infidelities = sweep.results.cells["gate_infidelity"][sweep.noisy].dropna()
    if infidelities.empty:
        return None
    placements = [sweep.describe(cell).placement for cell in sweep.sample() if cell in sweep.noisy]
    placements = list(dict.fromkeys(filter(None, placements)))
    opening = f"Here the noise acts {', or '.join(placements[:6])}," if placements else "Here it comes"
    text = f"{opening} with an average gate infidelity of {span(infidelities)} per channel."

    if "channel" in sweep.axes and "strength" in sweep.cells:
        cells = sweep.cells.loc[infidelities.index]
        strength = cells["strength"].iloc[0]
        cells = cells[cells["strength"] == strength]
        by_channel = infidelities[cells.index].groupby(cells["channel"], sort=False).mean()
        if len(by_channel) > 1:
            values = listing(f"{number(value)} for {label(name)}" for name, value in by_channel.items())
            text += f" At strength {label(strength)} that is {values}."
    return Finding("A strength means nothing without its channel and placement.", text)


def _easy_target(sweep: Sweep) -> Finding | None:
    aims_at_zeros = set(map(str, sweep.setting("target"))) == {"zeros"}
    if not (aims_at_zeros and sweep.overlap and sweep.trained) or sweep.noisy.empty:
        return None
    return Finding(
        "The target |0…0⟩ is an easy one under noise.",
        "Phase noise leaves it alone and amplitude damping drives every state towards it. To see what holds "
        'for other states, set target = "random", which is reachable by the circuit and differs by seed.',
    )
