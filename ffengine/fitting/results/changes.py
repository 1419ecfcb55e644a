"""How each free parameter moved in a fit, and how well the data fixes it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.fitting.parameters.selection import Selection
from ffengine.fitting.parameters.weights import ScaledWeights
from ffengine.fitting.results.uncertainty import estimate
from ffengine.parsers.errors import FFEngineError
from ffengine.runs.computing import computing


@dataclass(frozen=True)
class Change:
    """A free entry before and after, in eV, Å, e and degrees."""

    table: str
    row: str
    column: str
    unit: str
    start: float
    value: float
    lower: float
    upper: float
    scale: float
    at_bound: bool = False
    error_bar: float | None = None  # one standard deviation
    verdict: str | None = None  # "fixed" by the data, "weak" or "not determined"
    trades_with: str | None = None
    correlation: float | None = None

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.table, self.row, self.column)))


def changes_of(model: Potential, optimizer: Optimizer) -> list[Change]:
    """Every free entry but network weights, those that moved the most scales first."""
    parameters = optimizer.problem.parameters
    if isinstance(parameters, Selection) and isinstance(model, TablePotential):
        plain = list(_of_entries(model, parameters))
    elif isinstance(parameters, ScaledWeights):
        plain = list(_of_weights(parameters, optimizer.x))
    else:
        return []
    try:
        with computing():
            uncertainties = estimate(optimizer)
    except FFEngineError:  # the fit ended on a gradient that is not finite
        uncertainties = []
    names, changes = {variable: change.name for variable, change in plain}, []
    for variable, change in plain:
        if uncertainties:
            sigma, verdict, partner, correlation = uncertainties[variable]
            change = replace(change, error_bar=sigma * change.scale, verdict=verdict)
            if partner is not None:
                change = replace(change, trades_with=names[partner], correlation=correlation)
        if not change.table.endswith("_network"):
            changes.append(change)
    return most_moved_first(changes)


def most_moved_first(changes: list[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: -abs(change.value - change.start) / change.scale)


def _of_entries(model: TablePotential, selection: Selection) -> Iterator[tuple[int, Change]]:
    tables = model.current_tables()
    for entry in selection.entries:
        table, span = tables[entry.table], entry.range
        value = float(table.values[entry.row, entry.column])
        at_bound = bool(min(value - span.lower, span.upper - value) < 1e-9 * span.scale)
        names = entry.table, " ".join(table.keys[entry.row]), table.columns[entry.column], table.units[entry.column]
        yield entry.variable, Change(*names, entry.start, value, span.lower, span.upper, span.scale, at_bound)


def _of_weights(weights: ScaledWeights, x: np.ndarray) -> Iterator[tuple[int, Change]]:
    names = [(name, " ".join(map(str, index))) for name, shape in weights.shapes.items() for index in np.ndindex(shape)]
    for variable, (name, index) in enumerate(names):
        start, scale = float(weights.origin[variable]), float(weights.scales[variable])
        yield variable, Change(name, index, "", "", start, start + scale * float(x[variable]), -np.inf, np.inf, scale)
