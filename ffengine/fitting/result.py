"""What a fit gives back, and the files it writes."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers

from ffengine import __version__
from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.health import Check, check_health
from ffengine.fitting.optimizers import Optimizer
from ffengine.fitting.problem import independent_residuals
from ffengine.fitting.residuals import Residuals
from ffengine.fitting.selection import Selection
from ffengine.fitting.study import Study
from ffengine.fitting.training import Record
from ffengine.fitting.trainset.study import TrainsetStudy
from ffengine.fitting.uncertainty import Uncertainty, estimate
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_together

RESULT_FILES = (
    "fitted.frc",
    "fitted.json",
    "fitted.safetensors",
    "ffield",
    "params",
    "active.extxyz",
    "metrics.json",
    "report.html",
)
METRICS_FORMAT_VERSION = 1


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
    at_bound: bool
    error_bar: float | None  # one standard deviation
    verdict: str | None  # "fixed" by the data, "weak" or "not determined"
    trades_with: str | None
    correlation: float | None


@dataclass
class FitResult:
    model: TablePotential
    study: Study | TrainsetStudy
    selection: Selection
    optimizer: Optimizer
    history: list[Record]
    stop_reason: str
    before: Mapping[str, Residuals]  # "training", and "validation" if there is any
    after: Mapping[str, Residuals]
    files: list[Path] = field(default_factory=list)  # those that ``save`` wrote

    @property
    def name(self) -> str:
        return self.model.library.name

    @property
    def config(self) -> FitConfig:
        return self.study.config

    @property
    def remarks(self) -> list[str]:
        """What was estimated, left out or not converged."""
        return [*self.study.remarks, *(remark for errors in self.after.values() for remark in errors.remarks())]

    @cached_property
    def health(self) -> list[Check]:
        """Checks of a ReaxFF field away from its data; none for other models."""
        return check_health(self.model, self.study.structures) if self.model.library.form == "reaxff" else []

    def health_lines(self) -> list[str]:
        return [f"{check.name}: {'ok' if check.passed else 'FAILED'} ({check.detail})" for check in self.health]

    @cached_property
    def changes(self) -> list[Change]:
        """Every free entry but network weights, those that moved the most scales first."""
        with torch.inference_mode(False), torch.enable_grad(), suppress(FFEngineError):
            uncertainties: list[Uncertainty] = []  # none if the fit ended on a gradient that is not finite
            uncertainties = estimate(self.optimizer, independent_residuals(self.optimizer.problem))
        tables, entries, changes = self.model.current_tables(), self.selection.entries, []
        names = [(x.table, " ".join(tables[x.table].keys[x.row]), tables[x.table].columns[x.column]) for x in entries]
        name_of = {entry.variable: " ".join(filter(None, name)) for entry, name in zip(entries, names, strict=True)}
        for entry, name in zip(entries, names, strict=True):
            table, span = tables[entry.table], entry.range
            value = float(table.values[entry.row, entry.column])
            at_bound = bool(min(value - span.lower, span.upper - value) < 1e-9 * span.scale)
            known: Any = (None,) * 4
            if uncertainties:
                sigma, verdict, partner, correlation = uncertainties[entry.variable]
                known = (
                    sigma * span.scale,
                    verdict,
                    *((None, None) if partner is None else (name_of[partner], correlation)),
                )
            bounds = span.lower, span.upper, span.scale
            changes.append(Change(*name, table.units[entry.column], entry.start, value, *bounds, at_bound, *known))
        changes = [change for change in changes if not change.table.endswith("_network")]
        return sorted(changes, key=lambda change: -abs(change.value - change.start) / change.scale)

    @property
    def metrics(self) -> dict[str, Any]:
        """Errors before and after, and how the fit went. ``metrics.json`` adds ``health`` and ``parameters``."""
        offsets: Any = sum(part.offsets for part in self.model.modules() if isinstance(part, Potential))
        return {
            "format_version": METRICS_FORMAT_VERSION,
            "before": {part: errors.metrics() for part, errors in self.before.items()},
            "after": {part: errors.metrics() for part, errors in self.after.items()},
            "frames": {part: len(errors.frames) for part, errors in self.after.items()},
            "optimizer": self.config.optimizer,
            "steps": len(self.history) - 1,
            "seconds": self.history[-1].seconds,
            "stop_reason": self.stop_reason,
            "remarks": self.remarks,
            "offsets": {
                symbol: float(offsets[atomic_numbers[symbol]]) for symbol in getattr(self.study, "elements", ())
            },
        }

    def error_table(self) -> list[tuple[str, str, float, float]]:
        """Rows of quantity, part of the data, and the value before and after: each label's RMSE, then the loss."""
        rows = [
            (f"{label} RMSE ({errors.unit(label)})", part, self.before[part].rmse()[label], rmse)
            for part, errors in self.after.items()
            for label, rmse in errors.rmse().items()
        ]
        order = [quantity for quantity, *_ in rows]
        losses = [
            ("loss", part, self.before[part].metrics()["loss"], errors.metrics()["loss"])
            for part, errors in self.after.items()
        ]
        return sorted(rows, key=lambda row: order.index(row[0])) + losses

    def __str__(self) -> str:
        rows = [f"{quantity:<30}{part:<12}{a:>12.4f}{b:>12.4f}" for quantity, part, a, b in self.error_table()]
        return "\n".join([f"{'before':>54}{'after':>12}", *rows])

    def provenance(self) -> str:
        """The reference that fitted rows carry in an exported library."""
        part, errors = list(self.after.items())[-1]
        return (
            f"Fitted with ffengine {__version__} from {self.name} to {self.study.origin}: "
            f"{len(self.selection)} free parameters, {len(self.history) - 1} steps of {self.config.optimizer}. "
            f"On the {part} data: {errors.describe()}."
        )

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model, ``metrics.json`` and ``report.html``, replacing any there: all of them, or none."""
        from ffengine.fitting.report import render  # matplotlib is slow to import

        with tempfile.TemporaryDirectory() as drafts:
            self._save_model(Path(drafts))
            contents: dict[str, str | bytes] = {x.name: x.read_bytes() for x in sorted(Path(drafts).iterdir())[::-1]}
        parameters = [
            {name: None if value in (np.inf, -np.inf) else value for name, value in asdict(change).items()}
            for change in self.changes
        ]
        metrics = self.metrics | {"health": [check._asdict() for check in self.health], "parameters": parameters}
        contents |= self.study.extra_files
        contents |= {"metrics.json": json.dumps(metrics, indent=2, allow_nan=False) + "\n", "report.html": render(self)}
        write_together(files := {Path(folder, name): content for name, content in contents.items()})
        self.files = list(files)

    def _save_model(self, folder: Path) -> None:
        library = self.model.export_library()
        if "frc" in library.spellings:
            library.save_frc(folder / "fitted.frc")
        else:
            library.save_json(folder / "fitted.json")
        if "ffield" in library.spellings:
            library.save_ffield(folder / "ffield")
