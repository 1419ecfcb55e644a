"""Which entries of a model's tables a fit may change, as one flat vector."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import torch
from torch import Tensor

from ffengine.core.potential import Potential
from ffengine.core.table_potential import Range, TablePotential
from ffengine.fitting.config import Entries, Free
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.parsers.errors import FFEngineError

Place = tuple[str, int, int]  # table, row, column

NEGLIGIBLE_INFLUENCE = 1e-5  # root mean square change of the residuals for a change of one scale


@dataclass(frozen=True)
class Entry:
    table: str
    row: int
    column: int
    start: float
    range: Range
    variable: int


class Selection(Parameters):
    """Each free entry is its start plus ``scale`` times a variable, so a fit starts at zero with steps of order one."""

    per_structure = True

    def __init__(self, model: TablePotential, chosen: Mapping[Place, tuple[Range, object]]):
        """``chosen`` gives each entry's range, and a label that tied entries share."""
        self._model = model
        self._starts = {name: table.detach().clone() for name, table in model.tables.items()}
        variables = {tie: place for place, tie in enumerate(dict.fromkeys(tie for _, tie in chosen.values()))}
        self.entries = [
            Entry(*place, float(self._starts[place[0]][place[1:]]), span, variables[tie])
            for place, (span, tie) in chosen.items()
        ]
        self.lower, self.upper = np.full(len(variables), -np.inf), np.full(len(variables), np.inf)
        for entry in self.entries:
            span, place = entry.range, entry.variable
            self.lower[place] = max(self.lower[place], (span.lower - entry.start) / span.scale)
            self.upper[place] = min(self.upper[place], (span.upper - entry.start) / span.scale)
        if (self.lower > self.upper).any():
            raise FFEngineError("tied entries have bounds that no common change satisfies; widen them")
        self.start = np.clip(0.0, self.lower, self.upper)
        self._maps = {name: self._map(name) for name in self._starts}

    @classmethod
    def without(
        cls, model: TablePotential, chosen: Mapping[Place, tuple[Range, object]], fixed: list[Entries]
    ) -> Selection:
        held = {place for rule in fixed for place in _matches(model, rule)}
        if held >= chosen.keys():
            raise FFEngineError("no parameter is free: the data depends on none of the chosen entries")
        return cls(model, {place: choice for place, choice in chosen.items() if place not in held})

    def including(self, values: Mapping[Place, float], elements: set[str]) -> Selection:
        """With these entries free too, as far as they can move, and with bounds that take in these values."""
        chosen: dict[Place, tuple[Range, object]] = {
            (x.table, x.row, x.column): (x.range, x.variable) for x in self.entries
        }
        for place, value in values.items():
            table, row, column = place
            if place not in chosen:
                span = self._model.ranges(table, row, elements)[self._model.loaded[table].columns[column]]
                if isinstance(span, str):
                    continue
                chosen[place] = _bounded(span, Free(), float(self._starts[table][row, column]), table), place
            span, tie = chosen[place]
            if not span.lower - 1e-9 * span.scale <= value <= span.upper + 1e-9 * span.scale:
                chosen[place] = replace(span, lower=min(span.lower, value), upper=max(span.upper, value)), tie
        return Selection(self._model, chosen)

    def _map(self, name: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        start, entries = self._starts[name], [entry for entry in self.entries if entry.table == name]
        places = start.new_tensor([entry.row * start.shape[1] + entry.column for entry in entries], dtype=torch.long)
        variables = start.new_tensor([entry.variable for entry in entries], dtype=torch.long)
        free = torch.zeros_like(start, dtype=torch.bool).view(-1).index_fill(0, places, True).view_as(start)
        return places, variables, start.new_tensor([entry.range.scale for entry in entries]), free

    def values(self, x: Tensor) -> dict[str, Tensor]:
        maps = {name: [part.to(x.device) for part in parts] for name, parts in self._maps.items()}
        variables = [variables for _, variables, _, _ in maps.values()]
        moves = x.index_select(-1, torch.cat(variables)).split([len(each) for each in variables], dim=-1)
        tables = {}
        for (name, (places, _, scales, free)), move in zip(maps.items(), moves, strict=True):
            start = self._starts[name].to(x.device)
            values = start.view(-1).expand(*x.shape[:-1], -1).index_add(-1, places, move * scales)
            values = values.view(*x.shape[:-1], *start.shape)
            tables[f"tables.{name}"] = self._model.constrain(name, values, start, free)
        return tables

    def locate(self, model: Potential) -> np.ndarray:
        tables = {name: model.get_parameter(f"tables.{name}").numpy(force=True) for name in self._starts}
        x = np.zeros(len(self))
        for entry in self.entries:
            x[entry.variable] = (tables[entry.table][entry.row, entry.column] - entry.start) / entry.range.scale
        return x.clip(self.lower, self.upper)

    def describe(self) -> str:
        return repr([(x.table, x.row, x.column, x.variable, x.range.scale) for x in self.entries])


def select(
    model: TablePotential,
    influence: Mapping[str, np.ndarray],
    elements: set[str],
    free: list[Free],
    fixed: list[Entries],
    with_steps: bool = False,
) -> Selection:
    """Apply rules in order. ``influence`` is how much the residuals change per unit of each entry.

    An entry that would put steps into the energy moves only if a rule names it, or ``with_steps``.
    """
    chosen: dict[Place, tuple[Range, object]] = {}
    for number, rule in enumerate(free or [Free()]):
        candidates, first_scale = list(_candidates(model, rule, influence, elements, with_steps)), None
        found = {place: span for place, span, usual in candidates if usual}
        if not found and (rule.table or rule.rows):
            found = {place: span for place, span, _ in candidates}
        for place, span in found.items():
            first_scale = first_scale or span.scale
            chosen[place] = (replace(span, scale=first_scale), number) if rule.tie else (span, place)
    return Selection.without(model, chosen, fixed)


def _candidates(
    model: TablePotential, rule: Free, influence: Mapping[str, np.ndarray], elements: set[str], with_steps: bool
) -> Iterator[tuple[Place, Range, bool]]:
    """A rule's entries that the data depends on or that are tied, and whether each is free by default or by name."""
    ranges: dict[tuple[str, int], dict[str, Range | str]] = {}
    for table, row, column in _matches(model, rule):
        name = model.loaded[table].columns[column]
        named = name in (rule.columns or ())
        if not (influence[table][row, column] or (named and rule.rows) or rule.tie):
            continue
        if (table, row) not in ranges:
            ranges[table, row] = model.ranges(table, row, elements)
        span, label = ranges[table, row][name], " ".join([table, *model.loaded[table].keys[row], name])
        if isinstance(span, str):
            if named and (rule.rows or len(model.loaded[table].keys) == 1):
                raise FFEngineError(f"{label} cannot be fitted: {span}")
        elif span.steps and not (named or with_steps):
            continue
        elif rule.tie or influence[table][row, column] * span.scale > NEGLIGIBLE_INFLUENCE:
            start = float(model.tables[table].detach()[row, column])
            yield (table, row, column), _bounded(span, rule, start, label), span.default or named


def _bounded(span: Range, rule: Free, start: float, label: str) -> Range:
    """Default bounds widen to take in the starting value. The user's do not, and none pass the limits."""
    lower, upper = rule.bounds or (min(span.lower, start), max(span.upper, start))
    lower, upper = max(lower, span.limits[0]), min(upper, span.limits[1])
    if lower > upper:
        raise FFEngineError(f"{label} must stay between {span.limits[0]:g} and {span.limits[1]:g}; change its bounds")
    return replace(span, lower=lower, upper=upper, scale=rule.scale or span.scale)


def _matches(model: TablePotential, rule: Entries) -> Iterator[Place]:
    if rule.table is not None and rule.table not in model.loaded:
        raise FFEngineError(f"there is no table {rule.table!r}; the tables are {', '.join(model.loaded)}")
    tables = {name: table for name, table in model.loaded.items() if rule.table in (None, name)}
    keys = {row: {tuple(row.split()), tuple(row.split()[::-1])} for row in rule.rows or ()}
    for row, spellings in keys.items():
        if not any(key in spellings for table in tables.values() for key in table.keys):
            example = next((" ".join(key) for table in tables.values() for key in table.keys if key), "C H")
            raise FFEngineError(f"{rule.table or 'the library'} has no row {row!r}; write rows like {example!r}")
    columns = [column for table in tables.values() for column in table.columns]
    for pattern in rule.columns or ():
        if not any(fnmatchcase(column, pattern) for column in columns):
            raise FFEngineError(f"no column matches {pattern!r}; choose from {', '.join(dict.fromkeys(columns))}")
    wanted = set().union(*keys.values())
    for name, table in tables.items():
        matching = [
            place
            for place, column in enumerate(table.columns)
            if any(fnmatchcase(column, x) for x in rule.columns or "*")
        ]
        for row_number, key in enumerate(table.keys):
            if rule.rows is None or key in wanted:
                yield from ((name, row_number, column) for column in matching)
