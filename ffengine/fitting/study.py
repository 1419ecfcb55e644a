"""The data of a fit, batched once, and what follows from it before any step."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.baseline import Baseline
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, read_dataset
from ffengine.fitting.problem import DatasetProblem, influence
from ffengine.fitting.scoring import Errors
from ffengine.fitting.selection import Selection, select
from ffengine.fitting.targets import ATOMS_PER_CHUNK, make_chunks
from ffengine.parsers.errors import FFEngineError

MAX_OFFSET_MISMATCH = 3.0  # eV per atom
LARGE_FRAME = 60  # atoms


class Study:
    """``dataset`` holds the training frames first, then the validation frames."""

    cheap_errors = True  # cheap enough to show while the fit runs
    latest = ""  # if they are not: what to show instead

    def __init__(self, model: TablePotential, config: FitConfig, training: Dataset, validation: Dataset):
        self.config, self.dataset, self.n_training = config, training + validation, len(training)
        self.labels = {label for frame in training for label in frame.labels if getattr(config.weights, label)}
        self.start = copy.deepcopy(model.prepared(self.dataset.structures, self.labels)).double().requires_grad_(False)
        for symbol, offset in config.offsets.items():
            if symbol not in atomic_numbers:
                raise FFEngineError(f"offsets: {symbol!r} is not an element")
            self.start.offsets[atomic_numbers[symbol]] = offset
        self.baseline = Baseline(self.start, self.dataset, held=config.offsets)
        self.structures, self.remarks = training.structures, model.remarks(self.dataset.structures)
        self.summary = f"{self.dataset}\nTraining on {len(training)} frames, validating on {len(validation)}"
        files = ", ".join(filter(None, dict.fromkeys(Path(x.name.rpartition(", frame ")[0]).name for x in training)))
        self.origin = f"{len(training)} frames" + f" of {files}" * bool(files)
        self.extra_files: dict[str, str] = {}
        self._rng = np.random.default_rng(config.seed)
        self._orders = {"training": self._rng.permutation(len(training))}
        if validation:
            self._orders["validation"] = np.arange(len(training), len(self.dataset))
        self.chunks = {
            part: make_chunks(
                self.dataset, order, config.weights, model.device, min(ATOMS_PER_CHUNK, model.atoms_per_batch)
            )
            for part, order in self._orders.items()
        }

    def errors(self, model: TablePotential) -> dict[str, Errors]:
        """Errors after setting the model's offsets to those that suit the training frames best."""
        errors = {part: Errors.of(model, self.dataset, chunks) for part, chunks in self.chunks.items()}
        shifts = errors["training"].best_shifts(self.baseline)
        self.baseline.store(model, shifts)
        for each in errors.values():
            each.shift(self.baseline, shifts)
        return errors

    def check(self, errors: Any) -> None:
        """Look at the starting model's errors for signs of wrong units."""
        errors.warn_of_wrong_units()
        if self.config.offsets and "energy" in errors.labels:
            mismatch = np.median(np.abs(errors.errors_per_atom()))
            if mismatch > MAX_OFFSET_MISMATCH:
                raise FFEngineError(
                    f"with the given offsets, energies are off by {mismatch:.3g} eV per atom. Offsets are the energies "
                    "of lone atoms in eV, at the data's level of theory; leave them out to have them fitted."
                )

    def problem(self) -> tuple[Selection, DatasetProblem]:
        config, model, chunks, order = self.config, self.start, self.chunks["training"], self._orders["training"]
        training = self.dataset[: self.n_training]
        selection = select(
            model, influence(model, chunks, self._rng), set(training.elements), config.free, config.fixed
        )
        large = np.median([len(frame.atoms) for frame in training]) >= LARGE_FRAME
        samples = make_chunks(self.dataset, order, config.weights, model.device, size=1) if large else None
        return selection, DatasetProblem(model, selection, chunks, self.baseline, samples)

    def digest(self) -> str:
        return f"{self.dataset.digest()} {self.n_training}"


def read_and_split(model: Potential, data: Any, validation: Any, config: FitConfig) -> tuple[Dataset, Dataset]:
    """Training and validation frames."""
    dataset = read_dataset(data, **config.data.model_dump())
    present = {label for frame in dataset for label in frame.labels}
    for label in config.weights.model_fields_set - present:
        if getattr(config.weights, label):
            raise FFEngineError(f"{label} is given a weight, but no frame has it. The data has {', '.join(present)}.")
    if not any(getattr(config.weights, label) * frame.weight for frame in dataset for label in frame.labels):
        raise FFEngineError(
            f"the data's labels ({', '.join(present)}) all have zero weight, so there is nothing to fit"
        )
    if validation is not None:
        return dataset, read_dataset(validation, **config.data.model_dump())
    return dataset.split(config.validation_fraction, config.seed, model.energy_groups(dataset.structures))
