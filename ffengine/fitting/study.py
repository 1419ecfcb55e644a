"""The data of a fit, batched once, and what follows from it before any step."""

from __future__ import annotations

import copy
import hashlib

import numpy as np
from ase.data import atomic_numbers

from ffengine.core.table_potential import TablePotential
from ffengine.fitting.baseline import Baseline
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset
from ffengine.fitting.problem import DatasetProblem, influence
from ffengine.fitting.scoring import Errors
from ffengine.fitting.selection import Selection, select
from ffengine.fitting.targets import make_chunks
from ffengine.parsers.errors import FFEngineError

MAX_OFFSET_MISMATCH = 3.0  # eV per atom
LARGE_FRAME = 60  # atoms


class Study:
    """``dataset`` holds the training frames first, then validation frames."""

    def __init__(self, model: TablePotential, config: FitConfig, training: Dataset, validation: Dataset):
        self.config, self.dataset, self.n_training = config, training + validation, len(training)
        self.labels = {label for frame in training for label in frame.labels if getattr(config.weights, label)}
        self.start = copy.deepcopy(model.prepared(self.dataset.structures, self.labels)).double().requires_grad_(False)
        for symbol, offset in config.offsets.items():
            if symbol not in atomic_numbers:
                raise FFEngineError(f"offsets: {symbol!r} is not an element")
            self.start.offsets[atomic_numbers[symbol]] = offset
        self.baseline = Baseline(self.start, self.dataset, held=config.offsets)
        self._rng = np.random.default_rng(config.seed)
        self._orders = {"training": self._rng.permutation(len(training))}
        if validation:
            self._orders["validation"] = np.arange(len(training), len(self.dataset))
        self.chunks = {
            part: make_chunks(self.dataset, order, config.weights, model.device) for part, order in self._orders.items()
        }

    def errors(self, model: TablePotential) -> dict[str, Errors]:
        """Errors after setting the model's offsets to those that suit the training frames best."""
        errors = {part: Errors.of(model, self.dataset, chunks) for part, chunks in self.chunks.items()}
        shifts = errors["training"].best_shifts(self.baseline)
        self.baseline.store(model, shifts)
        for each in errors.values():
            each.shift(self.baseline, shifts)
        return errors

    def check_offsets(self, errors: Errors) -> None:
        if self.config.offsets and "energy" in errors.labels:
            energy = errors.labels["energy"]
            per_atom = energy.error / np.array([len(self.dataset[frame].atoms) for frame in energy.frame])
            if (mismatch := np.median(np.abs(per_atom))) > MAX_OFFSET_MISMATCH:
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

    def fingerprint(self) -> str:
        """Equal for two fits if one can continue the other."""
        settings = self.config.model_dump_json(exclude={"max_time", "max_steps", "data"})
        digest = hashlib.sha256(f"{settings} {self.dataset.digest()} {self.n_training}".encode())
        for table in self.start.tables.values():
            digest.update(table.numpy(force=True).tobytes())
        return digest.hexdigest()
