"""The free entries that the ``params`` file of a ReaxFF training set names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ffengine.core.table_potential import Range, TablePotential
from ffengine.fitting.config import Entries
from ffengine.fitting.parameters.selection import Place, Selection
from ffengine.parsers.params import Parameter

SCALES_BETWEEN_BOUNDS = 6


def select_listed(
    model: TablePotential, listed: Sequence[Parameter], elements: set[str], heats: bool, fixed: list[Entries]
) -> tuple[Selection, list[str]]:
    """The selection, and remarks on it. The model's entries move into their bounds, and linked ones become equal.

    ``heats`` says whether any target is a heat of formation.
    """
    chosen: dict[Place, tuple[Range, object]] = {}
    remarks = []
    for parameter in listed:
        table, row, column = parameter.place
        name, given = model.loaded[table].columns[column], model.tables[table][row, column].item()
        inside = float(np.clip(given, *parameter.bounds or (-np.inf, np.inf)))
        model.tables[table][row, column] = inside
        span = model.ranges(table, row, elements)[name]
        if name == "heat_increment" and heats:
            span = Range(-np.inf, np.inf, 0.1)
        if isinstance(span, str):
            model.tables[table][row, column] = given
            remarks.append(f"{parameter.record.source}: this entry stays as it is, because {span}")
            continue
        if inside != given:
            remarks.append(f"{parameter.record.source}: {name} starts outside its bounds, and is moved onto one")
        for place in (parameter.place, *parameter.linked):
            model.tables[place[0]][place[1:]] = inside
            chosen[place] = _with_bounds(span, parameter.bounds, inside), parameter.place
    return Selection.without(model, chosen, fixed), remarks


def _with_bounds(span: Range, bounds: tuple[float, float] | None, start: float) -> Range:
    if bounds is None:
        return replace(span, lower=min(span.lower, start), upper=max(span.upper, start))
    lower, upper = np.clip(bounds, *span.limits).tolist()
    return replace(span, lower=lower, upper=upper, scale=(upper - lower) / SCALES_BETWEEN_BOUNDS or span.scale)
