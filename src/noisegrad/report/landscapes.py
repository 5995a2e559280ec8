"""Cost landscapes, tiled into one panel so that dozens cost little more than one."""

import numpy as np

from noisegrad.study.results import Analysis

from . import canvas
from .frame import Frame, value_range
from .heatmap import Matrix
from .page import Block, Picture, Section, Table
from .spec import Chart
from .sweep import Sweep, thin
from .words import capital, label, number, slug

_MARGIN = 0.03  # of a tile's side, left blank around it


def section(sweep: Sweep) -> Section:
    """A figure for each channel, and a table of each landscape's minima and flatness."""
    found = {a.cell: a for a in sweep.results.analyses("landscape") if a.cell in sweep.cells.index}
    if not found:
        return Section("Landscapes", [])
    cells = sweep.cells.loc[list(found)]
    where = {axis: list(cells[axis].unique()) for axis in sweep.axes}
    varied = [axis for axis in sweep.axes if len(where[axis]) > 1]
    columns = [sweep.carrier] if sweep.carrier in varied else varied[-1:]
    rows = sorted((axis for axis in varied if axis not in columns), key=lambda axis: axis in sweep.quiet)
    parts = (
        [{}] if len(rows) < 2 else [{rows[-1]: [v]} for v in sweep.levels[rows[-1]] if v in where[rows[-1]]]
    )
    blocks: list[Block] = []
    for part in thin(parts, 6):
        name = slug("landscapes", *(values[0] for values in part.values()))
        chart = Chart(
            kind="heatmap", rows=rows[:1], columns=columns, where=where | part, name=name, folded=bool(blocks)
        )
        blocks.append(_picture(Frame(sweep, chart), found))
    return Section("Landscapes", [*blocks, _table(sweep, varied, found)])


def _picture(frame: Frame, found: dict[int, Analysis]) -> Picture:
    rows, columns = frame.points(frame.chart.rows, 8), frame.points(frame.chart.columns, 8)
    tiles = {
        (i, j): found[cell]
        for i, row in enumerate(rows)
        for j, column in enumerate(columns)
        if (cell := frame.cell(row, column)) in found
    }
    everything = np.concatenate([landscape.arrays["values"].ravel() for landscape in found.values()])
    norm = canvas.norm(*value_range("cost", everything, log=False))
    grid = Matrix(frame.sweep, rows, columns)
    for (i, j), landscape in tiles.items():
        extent = j + _MARGIN, j + 1 - _MARGIN, i + 1 - _MARGIN, i + _MARGIN
        image = grid.axes.imshow(
            landscape.arrays["values"],
            norm=norm,
            cmap="viridis_r",
            origin="lower",
            extent=extent,
            aspect="auto",
            interpolation="none",
        )
        grid.write(
            i + 0.38, j, f"lowest {landscape.arrays['values'].min() + 1e-12:.2f}", bright=True, boxed=True
        )
    grid.axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    grid.explain(image, "Cost")
    x, y = (
        f"{landscape.facts.get(f'{side}_label', side)} from {number(at[0])} to {number(at[-1])}"
        for side, at in ((side, landscape.arrays[side]) for side in "xy")
    )
    caption = f"In each tile, rightwards: {x}; upwards: {y}. Bright is a low cost, and a tile of one colour is flat."
    return frame.picture("cost landscapes", caption, grid.figure)


def _table(sweep: Sweep, axes: list[str], found: dict[int, Analysis]) -> Table:
    facts = [name for name, x in next(iter(found.values())).facts.items() if isinstance(x, int | float)]
    rows = [
        [
            *(label(sweep.point(cell)[axis]) for axis in axes),
            *((label if isinstance(x, int) else number)(x) for x in map(found[cell].facts.get, facts)),
        ]
        for cell in thin(list(found), 200)
    ]
    caption = "These describe the two-dimensional slice that is drawn, not the space of all weights."
    columns = [capital(label(name)) for name in [*axes, *facts]]
    return Table("Minima and flatness of each landscape", caption, columns, rows, len(facts), len(rows) > 12)
