"""How fast a variance falls with width or depth: a barren plateau is an exponential fall."""

from typing import NamedTuple

import numpy as np

from .page import Point, Table
from .sweep import Sweep, thin
from .words import capital, describe, label, listing, number

METRIC = "gradient_variance"


class Fit(NamedTuple):
    """Straight lines through the logarithm of a variance, against x and against log x."""

    factor: float  # by which it falls with each step in x
    exponent: float  # of the power law
    exponential: bool  # whether the first line fits better, and falls
    error: float  # the largest factor by which the better line misses a point

    @property
    def law(self) -> str:
        return (
            f"÷ {self.factor:.3g} each"
            if self.exponential
            else f"power {self.exponent:.2f}".replace("-", "−").replace("−0.00", "0.00")
        )


def fit(x: np.ndarray, variance: np.ndarray) -> Fit | None:
    """Fit both laws, or give None with fewer than three usable points."""
    usable = np.isfinite(variance) & (variance > 0) & (x > 0)
    if usable.sum() < 3:
        return None
    x, y = x[usable], np.log(variance[usable])
    lines = [(np.polyfit(at, y, 1), at) for at in (x, np.log(x))]
    misses = [np.abs(np.polyval(line, at) - y).max() for line, at in lines]
    (slope, _), (exponent, _) = (line for line, _ in lines)
    exponential = bool(misses[0] < misses[1] and slope < -1e-3)
    return Fit(float(np.exp(-slope)), float(exponent), exponential, float(np.exp(misses[not exponential])))


def rates(sweep: Sweep) -> tuple[list[Point], list[Table]]:
    """The fitted fall of the gradient variance along each of `qubits` and `layers`."""
    points, tables = [], []
    for axis in ("qubits", "layers"):
        if axis not in sweep.axes or not sweep.has(METRIC):
            continue
        others = [name for name in sweep.axes if name != axis]
        fits = {}
        for cells in sweep.groups(others):
            if found := fit(
                sweep.cells.loc[cells, axis].to_numpy(float), sweep.centre(METRIC)[cells].to_numpy()
            ):
                fits[cells[0]] = found
        if fits:
            points.append(_finding(sweep, axis, fits))
            tables.append(_table(sweep, axis, others, fits))
    return points, tables


def _finding(sweep: Sweep, axis: str, fits: dict[int, Fit]) -> Point:
    groups: dict[str, dict[str, list[Fit]]] = {}
    for cell, found in fits.items():
        name = describe({key: value for key, value in sweep.point(cell).items() if key == "observable"})
        noise = "with noise" if cell in sweep.noisy else "without noise"
        groups.setdefault(name, {}).setdefault(noise, []).append(found)
    parts = [
        (f"{name}: " if name else "")
        + listing(f"{_laws(found)} {noise}" for noise, found in by_noise.items())
        for name, by_noise in list(groups.items())[:8]
    ]
    return Point(
        f"The fall of the gradient variance with each {axis[:-1]}.",
        " ".join(f"{capital(part)}." for part in parts),
    )


def _laws(fits: list[Fit]) -> str:
    factors = sorted(found.factor for found in fits if found.exponential)
    if not factors:
        return "not exponential"
    ends = " to ".join(dict.fromkeys(f"{factor:.3g}" for factor in (factors[0], factors[-1])))
    return f"a factor of {ends}" + (
        f" in {len(factors)} of {len(fits)} settings" if len(factors) < len(fits) else ""
    )


def _table(sweep: Sweep, axis: str, others: list[str], fits: dict[int, Fit]) -> Table:
    rows = [
        [*(label(sweep.point(cell)[name]) for name in others), fits[cell].law, number(fits[cell].error)]
        for cell in thin(list(fits), 200)
    ]
    caption = (
        f"Least-squares fits to the logarithm of the variance: an exponential in the {axis}, given as the factor "
        f"lost with each {axis[:-1]}, or a power of the {axis}, whichever fits better. Misfit is the largest "
        "factor between the fit and a point; 1 is a perfect fit."
    )
    columns = [*(capital(label(name)) for name in others), "Decay", "Misfit"]
    return Table(f"Fitted decay with the number of {axis}", caption, columns, rows, 2, len(rows) > 24)
