"""What a fit gives back, and the files it writes."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from ase.data import atomic_numbers

from ffengine import __version__
from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.optimize.loop import Record
from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.fitting.results.changes import Change, changes_of, most_moved_first
from ffengine.fitting.results.health import check_fit
from ffengine.fitting.targets.residuals import Residuals
from ffengine.hybrid import Sum
from ffengine.hybrid.composite import Composite, name_of
from ffengine.parsers.files import write_together
from ffengine.properties.check import has_fixed_bonds
from ffengine.properties.check_result import LONG_SECTIONS, CheckResult
from ffengine.properties.health import Check
from ffengine.reaxff import ReaxFF
from ffengine.runs import ranks
from ffengine.runs.computing import computing
from xnn_ml.models.crystalformer import Crystalformer
from xnn_ml.potential import NeuralPotential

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
MOST_CONFIG_TYPES = 20  # that are printed


@dataclass
class FitResult:
    """``before`` and ``after`` hold the errors of each part of the data: "training", "validation" if there is any,
    and each further file of properties under its name."""

    model: Potential
    start: Potential | None  # the model as it was given, less any network that knew nothing yet
    config: FitConfig
    data: FitData
    optimizer: Optimizer
    n_parameters: int
    history: list[Record]
    stop_reason: str
    before: Mapping[str, Residuals]
    after: Mapping[str, Residuals]
    notes: list[str]  # on the model and its parameters
    extra_files: dict[str, str] = field(default_factory=dict)
    stages: list[FitResult] = field(default_factory=list)  # of a sum: the turns of its parts, in order
    files: list[Path] = field(default_factory=list)  # those that ``save`` wrote

    @property
    def name(self) -> str:
        return name_of(self.model)

    @property
    def remarks(self) -> list[str]:
        """What was mended, estimated, left out or not converged."""
        on_errors = (remark for errors in self.after.values() for remark in errors.remarks())
        return list(dict.fromkeys([*self.data.repairs, *self.data.remarks, *self.notes, *on_errors]))

    @cached_property
    def check(self) -> CheckResult | None:
        """For a model with ReaxFF in it: the properties of ``ffengine.check``, against those before the fit."""
        is_reactive = any(isinstance(part, ReaxFF) for part in self.model.modules()) and not has_fixed_bonds(self.model)
        if not is_reactive or self.start is None:
            return None
        training = self.data.training
        with ranks.alone(), computing():
            return check_fit(self.model, self.start, training.structures, training.elements, self.data.coverage)

    @property
    def health(self) -> list[Check]:
        return [] if self.check is None else self.check.health

    @property
    def passed(self) -> bool:
        """Whether every health check passed."""
        return all(check.passed for check in self.health)

    def health_lines(self) -> list[str]:
        return list(map(str, self.health))

    @cached_property
    def changes(self) -> list[Change]:
        """Every free entry but network weights, from its first value to its last, those that moved most first."""
        if not self.stages:
            return changes_of(self.model, self.optimizer)
        merged: dict[tuple[str, str], Change] = {}
        for stage in self.stages:
            for change in stage.changes:
                key = stage.name, change.name
                merged[key] = replace(change, start=merged.get(key, change).start)
        return most_moved_first(list(merged.values()))

    @property
    def metrics(self) -> dict[str, Any]:
        """Errors before and after, and how the fit went. ``metrics.json`` adds the check and the parameters."""
        offsets = torch.stack([part.offsets for part in self.model.modules() if isinstance(part, Potential)]).sum(0)
        metrics = {
            "format_version": METRICS_FORMAT_VERSION,
            "before": {part: errors.metrics() for part, errors in self.before.items()},
            "after": {part: errors.metrics() for part, errors in self.after.items()},
            "frames": {part: len(errors.frames) for part, errors in self.after.items()},
            "config_types": {part: types for part, errors in self.after.items() if (types := errors.by_config_type())},
            "optimizer": " and ".join(dict.fromkeys(each.config.optimizer for each in self.stages or [self])),
            "steps": len(self.history) - 1,
            "seconds": self.history[-1].seconds,
            "stop_reason": self.stop_reason,
            "remarks": self.remarks,
            "offsets": {symbol: float(offsets[atomic_numbers[symbol]]) for symbol in self.data.training.elements},
        }
        if self.stages:
            metrics["stages"] = [{"part": stage.name, **stage.metrics} for stage in self.stages]
        if isinstance(self.model, Crystalformer):
            metrics |= {"offsets": {}, "targets": self.model.config.targets}
        return metrics

    def error_table(self) -> list[tuple[str, str, float, float]]:
        """Rows of quantity, part of the data, and the value before and after: each label's RMSE, then the loss."""
        rows = [
            (quantity, part, self.before[part].table()[quantity], value)
            for part, errors in self.after.items()
            for quantity, value in errors.table().items()
        ]
        order = [quantity for quantity, *_ in rows]
        return sorted(rows, key=lambda row: (row[0] == "loss", order.index(row[0])))

    def __str__(self) -> str:
        rows = self.error_table()
        first, second = max(len(row[0]) for row in rows) + 2, max(len(row[1]) for row in rows) + 2
        lines = [f"{'before':>{first + second + 12}}{'after':>12}"]
        lines += [f"{quantity:<{first}}{part:<{second}}{a:>12.4f}{b:>12.4f}" for quantity, part, a, b in rows]
        types = self.after["training"].describe_config_types()
        if 0 < len(types) <= MOST_CONFIG_TYPES:
            lines += ["", "Training errors by config_type, after", *types]
        if self.check is not None:
            lines += ["", self.check.table(("before", "after"), summarised=LONG_SECTIONS)]
        return "\n".join(lines)

    def provenance(self) -> str:
        """The reference that fitted rows carry in an exported library."""
        part = "validation" if "validation" in self.after else "training"
        return (
            f"Fitted with ffengine {__version__} from {self.name} to {self.data.origin}: "
            f"{self.n_parameters} free parameters, {len(self.history) - 1} steps of {self.config.optimizer}. "
            f"On the {part} data: {self.after[part].describe()}."
        )

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model, ``metrics.json`` and ``report.html``, replacing any there: all of them, or none."""
        from ffengine.fitting.results.report import render  # matplotlib is slow to import

        with tempfile.TemporaryDirectory() as drafts:
            _save_model(self.model, Path(drafts))
            contents: dict[str, str | bytes] = {x.name: x.read_bytes() for x in sorted(Path(drafts).iterdir())[::-1]}
        metrics = self.metrics | {
            "health": [check._asdict() for check in self.health],
            "properties": []
            if self.check is None
            else [_as_before_and_after(row._asdict()) for row in self.check.rows],
            "parameters": [
                {name: None if value in (np.inf, -np.inf) else value for name, value in asdict(change).items()}
                for change in self.changes
            ],
        }
        contents |= self.extra_files
        contents |= {"metrics.json": json.dumps(metrics, indent=2, allow_nan=False) + "\n", "report.html": render(self)}
        files = {Path(folder, name): content for name, content in contents.items()}
        write_together(files)
        self.files = list(files)


def _as_before_and_after(row: dict[str, Any]) -> dict[str, Any]:
    return {{"against": "before", "value": "after"}.get(name, name): value for name, value in row.items()}


def _save_model(model: Potential, folder: Path) -> None:
    if isinstance(model, TablePotential):
        library = model.export_library()
        if "frc" in library.spellings:
            library.save_frc(folder / "fitted.frc")
        else:
            library.save_json(folder / "fitted.json")
        if "ffield" in library.spellings:
            library.save_ffield(folder / "ffield")
    elif isinstance(model, NeuralPotential) or (isinstance(model, Sum) and all(map(_can_be_saved, model.parts))):
        model.save(folder / "fitted.safetensors")
    else:  # a class of the user's own, whose load_state_dict takes these
        tensors = {name: values.detach().cpu().contiguous().clone() for name, values in model.state_dict().items()}
        safetensors.torch.save_file(tensors, folder / "fitted.safetensors")


def _can_be_saved(part: Potential) -> bool:
    return isinstance(part, TablePotential | NeuralPotential | Composite)
