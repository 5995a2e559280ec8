"""Names and numbers as a reader should see them."""

import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from noisegrad.learn import METRICS, Metric

#: A result whose error is under this share of it is known to its order of magnitude.
CONVERGED = 0.75
# Numbers outside this range are written with a power of ten.
_SMALLEST_PLAIN = 1e-3
_LARGEST_PLAIN = 1e6
# Above this, a float no longer holds every whole number.
_LARGEST_WHOLE = 1e15
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPT = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


# Names


def label(value: object) -> str:
    """A metric, or a setting's name or value, with spaces for underscores."""
    if isinstance(value, str) and value in METRICS:
        value = METRICS[value]
    if isinstance(value, Metric):
        return printable(value.label)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        is_whole = abs(float(value)) < _LARGEST_WHOLE and value % 1 == 0
        digits = f"{int(float(value)):,}" if is_whole else f"{float(value):g}"
        return digits.replace("-", "−")
    text = "placement" if value == "after" else str(value)
    if re.fullmatch(r"[a-z0-9+]+(_[a-z0-9+]+)*", text):
        return text.replace("_", " ")
    return printable(text)


def printable(text: object) -> str:
    """A name from a user's data, unchanged but for characters that a page cannot hold."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def short(value: object, width: int = 26, spell: Callable[[object], str] = label) -> str:
    """A label that fits a figure. Both ends are kept, since similar names differ at either."""
    text = spell(value)
    if len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def short_and_distinct(texts: Sequence[str], width: int) -> list[str]:
    """Labels that fit a figure, and still tell different texts apart. Where none can, the texts stay whole."""
    cuts = {text: short(text, width, printable) for text in texts}
    names = {}
    for text, cut in cuts.items():
        look_alikes = [other for other in cuts if cuts[other] == cut]
        names[text] = _around_difference(text, look_alikes, width) if len(look_alikes) > 1 else cut
    if len(set(names.values())) < len(names):
        return list(texts)
    return [names[text] for text in texts]


def _around_difference(text: str, others: list[str], width: int) -> str:
    """The part of a text from the word in which it first differs from the others."""
    letters_by_position = enumerate(itertools.zip_longest(*others))
    difference = next(position for position, letters in letters_by_position if len(set(letters)) > 1)
    start_of_word = text.rfind(" ", 0, difference) + 1
    # Some letters after the difference must show too, even in a very long word.
    start = max(start_of_word, difference - width * 3 // 4)
    rest = f"…{text[start:]}" if start else text
    return rest if len(rest) <= width else f"{rest[: width - 1].rstrip()}…"


def capital(text: str) -> str:
    """The text with its first letter in upper case, and the others as they are."""
    return text[:1].upper() + text[1:]


def slug(*parts: object) -> str:
    """A file name or anchor made of letters, digits, underscores and hyphens."""
    text = "-".join(map(str, parts)).lower()
    return re.sub(r"[^a-z0-9_]+", "-", text).strip("-")[:80]


def formula(text: str) -> str:
    """An observable as a paper would print it: "0.5 Z₀Z₁" for "0.5 * Z(0) @ Z(1)"."""
    text = re.sub(r"\b([XYZ])\((\d+)\)", lambda match: match[1] + match[2].translate(_SUBSCRIPT), text)
    return text.replace(" @ ", "").replace(" * ", " ").replace(" - ", " − ").replace("⟨- ", "⟨−")


# Numbers


def power(exponent: int) -> str:
    """A power of ten, such as "10⁻³"."""
    return "10" + str(exponent).translate(_SUPERSCRIPT)


def number(value: float) -> str:
    """A result to two or three figures. A small value never reads as zero."""
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    size = abs(value)
    if size and not _SMALLEST_PLAIN <= size < _LARGEST_PLAIN:
        mantissa, exponent = f"{value:.1e}".split("e")
        text = f"{mantissa}×{power(int(exponent))}"
    else:
        text = f"{value:,.{_decimals(size)}f}"
    return text.replace("-", "−")


def _decimals(size: float) -> int:
    if size == 0 or size >= 100:
        return 0
    if size >= 10:
        return 2
    return 3 if size >= 0.01 else 4


def _two_figures(value: float) -> str:
    return label(float(f"{value:.2g}"))


def span(values: Iterable[float]) -> str:
    """The range of some results, or their common value."""
    known = [value for value in values if not math.isnan(value)] or [math.nan]
    low = number(min(known))
    high = number(max(known))
    return low if low == high else f"{low} to {high}"


def with_error(text: str, error: float) -> str:
    """A result with the error of its simulation, if it has one."""
    if not error > 0:
        return text
    rounded = _two_figures(error) if _SMALLEST_PLAIN <= error < _LARGEST_PLAIN else number(error)
    return f"{text} (± {rounded})" if " to " in text else f"{text} ± {rounded}"


def span_with_errors(values: np.ndarray, errors: np.ndarray, signed: bool, ceiling: float = math.inf) -> str:
    """The range of some results, with their largest error.

    Args:
        values: The results, shaped (cells,).
        errors: Their errors. An infinite one marks a result that did not converge.
        signed: Whether the quantity can be negative. If not, a result that its error swamps gives only a bound.
        ceiling: The most that the quantity can be.
    """
    not_converged = np.isinf(errors)
    swamped = ~not_converged & (errors > CONVERGED * values) & (errors > 0) & (not signed)
    known = ~(not_converged | swamped | np.isnan(values))
    parts: list[str] = []

    def add_exception(text: str, cells: np.ndarray) -> None:
        parts.append(f"{text} in {count(int(cells.sum()), 'cell')}" if parts else text)

    if known.any():
        parts.append(_span_of_known(values[known], errors[known]))
    if swamped.any():
        bound = min((values + errors)[swamped].max(), ceiling)
        add_exception(f"at most {number(bound)}", swamped)
    if not_converged.any():
        add_exception("not converged", not_converged)
    return ", and ".join(parts) or "–"


def _span_of_known(values: np.ndarray, errors: np.ndarray) -> str:
    """The error is given in percent if one absolute figure would not suit both ends of the range."""
    is_wide = values.min() < values.max() / 10 or CONVERGED * values.min() < errors.max()
    if is_wide and errors.any() and (errors < CONVERGED * values).all():
        return f"{span(values)} (± {_two_figures(100 * (errors / values).max())}%)"
    return with_error(span(values), errors.max())


# Phrases


def count(amount: int, noun: str) -> str:
    """An amount with its noun, such as "1 cell" or "1,000 cells"."""
    return f"{amount:,} {noun}" if amount == 1 else f"{amount:,} {noun}s"


def listing(items: Iterable[str], most: int = 6) -> str:
    """Items as a phrase: "a, b and c"."""
    items = list(items)
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    if any(", " in item for item in items):
        return "; ".join(items)
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def together(metrics: Sequence[str]) -> str:
    """Metrics as a phrase, with a shared last word said once: "train and validation accuracy"."""
    parts = [label(name).rpartition(" ") for name in metrics]
    beginnings = [beginning for beginning, _, _ in parts]
    last_words = {last_word for _, _, last_word in parts}
    if all(beginnings) and len(last_words) == 1:
        return f"{listing(beginnings)} {last_words.pop()}"
    return listing(map(label, metrics))


def setting(axis: str, value: object) -> str:
    """One setting as a phrase: "4 qubits", "phase flip", "observable z"."""
    if axis in ("qubits", "layers", "shots", "steps") and isinstance(value, numbers.Real):
        noun = axis.removesuffix("s") if value == 1 else axis
        return f"{label(value)} {noun}"
    if axis == "after":
        return f"after {label(value)}"
    if axis == "channel":
        return "no noise" if value == "none" else label(value)
    if axis == "test_channel":
        return "tested without noise" if value == "none" else f"tested under {label(value)}"
    return f"{label(axis)} {label(value)}"


def describe(settings: Mapping[str, object]) -> str:
    """Several settings as a phrase. A strength follows its channel: "phase flip 0.1"."""
    # Only NaN differs from itself.
    settings = {axis: value for axis, value in settings.items() if value is not None and value == value}
    if "channel" in settings and "strength" in settings:
        strength = settings.pop("strength")
        if settings["channel"] != "none":
            settings["channel"] = f"{label(settings['channel'])} {label(strength)}"
    test_noise_last = sorted(settings, key=lambda axis: axis.startswith("test_"))
    return ", ".join(setting(axis, settings[axis]) for axis in test_noise_last)
