"""What a fit gives back, and the files it writes."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from ffengine import __version__
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.optimizers import Optimizer
from ffengine.fitting.scoring import Errors
from ffengine.fitting.selection import Selection
from ffengine.fitting.targets import TARGETS
from ffengine.fitting.training import Record
from ffengine.parsers.files import write_atomically

RESULT_FILES = ("fitted.frc", "ffield", "metrics.json", "report.html")
METRICS_FORMAT_VERSION = 1


def rmse(errors: Errors) -> dict[str, float]:
    return {label: float(np.sqrt(np.mean(compared.error**2))) for label, compared in errors.labels.items()}


def describe(errors: Errors) -> str:
    return ", ".join(f"{label} RMSE {value:.4g} {TARGETS[label].unit}" for label, value in rmse(errors).items())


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


@dataclass
class FitResult:
    model: TablePotential
    selection: Selection
    optimizer: Optimizer
    config: FitConfig
    history: list[Record]
    stop_reason: str
    before: dict[str, Errors]  # "training", and "validation" if frames were set aside
    after: dict[str, Errors]
    remarks: list[str]  # what the model says of this data, such as estimated parameters

    @property
    def changes(self) -> list[Change]:
        """Every free entry, those that moved the most scales first."""
        changes, tables = [], self.model.current_tables()
        for entry in self.selection.entries:
            table, span = tables[entry.table], entry.range
            value = float(table.values[entry.row, entry.column])
            names = (
                entry.table,
                " ".join(table.keys[entry.row]),
                table.columns[entry.column],
                table.units[entry.column],
            )
            at_bound = bool(min(value - span.lower, span.upper - value) < 1e-9 * span.scale)
            changes.append(Change(*names, entry.start, value, span.lower, span.upper, span.scale, at_bound))
        return sorted(changes, key=lambda change: -abs(change.value - change.start) / change.scale)

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of ``metrics.json``."""
        elements = self.after["training"].dataset.elements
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
            "offsets": {symbol: float(self.model.offsets[atomic_numbers[symbol]]) for symbol in elements},
            "parameters": [
                {name: None if value in (np.inf, -np.inf) else value for name, value in asdict(change).items()}
                for change in self.changes
            ],
        }

    def rmse_table(self) -> list[tuple[str, str, str, float, float]]:
        """Rows of label, unit, part, and the RMSE before and after."""
        return [
            (label, target.unit, part, rmse(self.before[part])[label], rmse(errors)[label])
            for label, target in TARGETS.items()
            for part, errors in self.after.items()
            if label in errors.labels
        ]

    def __str__(self) -> str:
        rows = [
            f"{f'{label} ({unit})':<17}{part:<12}{a:>10.4f}{b:>10.4f}" for label, unit, part, a, b in self.rmse_table()
        ]
        return "\n".join([f"{'RMSE':<29}{'before':>10}{'after':>10}", *rows])

    def provenance(self) -> str:
        """The reference that fitted rows carry in an exported library."""
        training, (part, errors) = self.after["training"], list(self.after.items())[-1]
        files = dict.fromkeys(Path(frame.name.rpartition(", frame ")[0]).name for frame in training.dataset)
        return (
            f"Fitted with ffengine {__version__} from {self.model.library.name} to {len(training.frames)} frames"
            f"{' of ' * any(files)}{', '.join(filter(None, files))}: {len(self.selection)} free parameters, "
            f"{len(self.history) - 1} steps of {self.config.optimizer}. On {part} frames: {describe(errors)}."
        )

    def save(self, folder: str | PathLike[str]) -> None:
        """Write ``fitted.frc``, ``metrics.json``, ``report.html`` and, for ReaxFF, ``ffield``, replacing any there."""
        from ffengine.fitting.report import render  # matplotlib is slow to import

        folder, library = Path(folder), self.model.export_library()
        library.save_frc(folder / "fitted.frc")
        if library.form == "reaxff":
            library.save_ffield(folder / "ffield")
        write_atomically(folder / "metrics.json", json.dumps(self.metrics, indent=2, allow_nan=False) + "\n")
        write_atomically(folder / "report.html", render(self))
