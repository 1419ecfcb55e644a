"""The data of a fit, batched once, and what follows from it before any step."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.baseline import Baseline, energy_groups
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, read_dataset
from ffengine.fitting.problem import DatasetProblem, influence
from ffengine.fitting.remainder import Remainder
from ffengine.fitting.scoring import Errors, usable_weights
from ffengine.fitting.selection import Selection, select
from ffengine.fitting.targets import Chunks
from ffengine.parsers.errors import FFEngineError

MAX_OFFSET_MISMATCH = 3.0  # eV per atom
LARGE_FRAME = 60  # atoms


class Study:
    """``dataset`` holds the training frames first, then the validation frames."""

    cheap_errors = True  # cheap enough to show while the fit runs
    latest = ""  # if they are not: what to show instead

    def __init__(
        self, model: Any, config: FitConfig, training: Dataset, validation: Dataset, beneath: Potential | None = None
    ):
        """``beneath`` is the rest of a sum: this model is fitted to what that leaves."""
        both, self._beneath = training + validation, beneath
        self.dataset, self.n_training = both if beneath is None else Remainder(both.frames, beneath), len(training)
        self.labels = {label for label in training.labels if getattr(config.weights, label)}
        self.start = copy.deepcopy(model.prepared(both.structures, self.labels)).double().requires_grad_(False)
        weights, left_out = usable_weights(self.start, both, config.weights)
        self.config, self.remarks = (
            config.model_copy(update={"weights": weights}),
            model.remarks(both.structures) + left_out,
        )
        for symbol, offset in config.offsets.items():
            self.start.offsets[atomic_numbers[symbol]] = offset
        self.baseline, self.structures = Baseline(self.start, both, held=config.offsets), training.structures
        self.summary = f"{both}\nTraining on {len(training)} frames, validating on {len(validation)}"
        self.origin = f"{len(training)} frames" + f" of {', '.join(training.files)}" * bool(training.files)
        self.elements = training.elements
        self.extra_files: dict[str, str] = {}
        self._rng = np.random.default_rng(config.seed)
        self.orders = {"training": self._rng.permutation(len(training))}
        if validation:
            self.orders["validation"] = np.arange(len(training), len(both))
        self.chunks = {
            part: Chunks(self.dataset, order, weights, model, keep=self.cheap_errors)
            for part, order in self.orders.items()
        }
        for part, chunks in self.chunks.items():
            if not chunks.labels:
                raise FFEngineError(f"no {part} frame has a label with a weight, so there is nothing to fit")

    def errors(self, model: TablePotential) -> dict[str, Errors]:
        """Errors after setting the model's offsets to those that suit the training frames best."""
        return errors_with_best_offsets(model, self.chunks, self.baseline)

    def check(self, errors: Any) -> None:
        """Look at the starting model's errors for signs of wrong units."""
        if self._beneath is not None:
            return
        errors.warn_of_wrong_units()
        if self.config.offsets and "energy" in errors.labels:
            mismatch = np.median(np.abs(errors.errors_per_atom()))
            if mismatch > MAX_OFFSET_MISMATCH:
                raise FFEngineError(
                    f"with the given offsets, energies are off by {mismatch:.3g} eV per atom. Offsets are the energies "
                    "of lone atoms in eV, at the data's level of theory; leave them out to have them fitted."
                )

    def problem(self) -> tuple[Selection, DatasetProblem]:
        config, model, chunks = self.config, self.start, self.chunks["training"]
        selection = select(model, influence(model, chunks, self._rng), set(self.elements), config.free, config.fixed)
        large = bool(np.median(self.dataset.sizes[: self.n_training]) >= LARGE_FRAME)
        return selection, DatasetProblem(model, selection, chunks, self.baseline, large)

    def digest(self) -> str:
        return f"{self.dataset.digest()} {self.n_training}"


def errors_with_best_offsets(model: Potential, chunks: Mapping[str, Chunks], baseline: Baseline) -> dict[str, Errors]:
    errors = {part: Errors.of(model, each) for part, each in chunks.items()}
    shifts = errors["training"].best_shifts(baseline)
    baseline.store(model, shifts)
    for each in errors.values():
        each.shift(baseline, shifts)
    return errors


def read_and_split(model: Potential, data: Any, validation: Any, config: FitConfig) -> tuple[Dataset, Dataset]:
    """Training and validation frames."""
    dataset = read_dataset(data, **config.data.model_dump())
    present = sorted(dataset.labels)
    for label in config.weights.model_fields_set - dataset.labels:
        if getattr(config.weights, label):
            raise FFEngineError(f"{label} is given a weight, but no frame has it. The data has {', '.join(present)}.")
    if not any(getattr(config.weights, label) * x.weight for x in set(dataset.outlines) for label in x.labels):
        raise FFEngineError(
            f"the data's labels ({', '.join(present)}) all have zero weight, so there is nothing to fit"
        )
    if validation is not None:
        return dataset, read_dataset(validation, **config.data.model_dump())
    return dataset.split(config.validation_fraction, config.seed, energy_groups(model, dataset))
