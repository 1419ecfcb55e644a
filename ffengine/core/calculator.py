"""The ASE calculator of any potential."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator as ase_calculator

from ffengine.core.batch import Batch, total_charge
from ffengine.core.derivatives import Prediction, predict
from ffengine.core.potential import Potential, check_finite
from ffengine.parsers.errors import FFEngineError

_NAME = "the structure"
_GEOMETRY = {name: attrgetter(name) for name in ("positions", "numbers", "pbc")} | {"cell": attrgetter("cell.array")}


class Calculator(ase_calculator.Calculator):
    """Keeps neighbour lists and charges from step to step; results follow the atoms, their charge and the model."""

    implemented_properties = [  # noqa: RUF012  (ASE's own declaration)
        "energy", "free_energy", "energies", "forces", "stress", "charges", "dipole",
    ]  # fmt: skip

    def __init__(self, model: Potential, skin: float):
        if not skin >= 0:
            raise FFEngineError(f"the skin must be zero or positive, got {skin}")
        super().__init__()
        self.model, self.skin = model, skin
        self._batch: Batch | None = None
        self._prediction: Prediction | None = None
        self._model_tensors = [*model.parameters(), *model.buffers()]
        self._model_state: tuple[Any, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles start afresh: the last prediction holds a graph, which cannot be copied."""
        return vars(self) | {"_batch": None, "_prediction": None, "results": {}}

    def _get_name(self) -> str:
        return "ffengine"

    def _current_model_state(self) -> tuple[Any, ...]:
        """Changes with any in-place edit of a parameter."""
        return self.model.dtype, *(0 if t.is_inference() else t._version for t in self._model_tensors)

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        known = self.atoms
        if known is None or self._batch is None:
            return list(ase_calculator.all_changes)
        changes = [name for name, read in _GEOMETRY.items() if read(known).tobytes() != read(atoms).tobytes()]
        if total_charge(atoms, _NAME) != self._batch.total_charge[0]:
            changes.append("total_charge")
        if self._current_model_state() != self._model_state:
            changes.append("model")
        return changes

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = ase_calculator.all_changes,
    ) -> None:
        atoms = self.atoms if atoms is None else atoms
        with torch.inference_mode(False), torch.no_grad():
            if not self.results or self.check_state(atoms):
                self.results = {}
                self._evaluate(atoms)
            prediction = self._prediction
            assert prediction is not None
            if "stress" in properties:
                self.results["stress"] = prediction.stress()[0].numpy(force=True)
            if "energies" in properties:
                self.results["energies"] = prediction.energy.per_atom_terms(prediction.batch).sum(1).numpy(force=True)

    def _evaluate(self, atoms: Atoms) -> None:
        atoms, last = atoms.copy(), self._batch
        self._prediction = None  # frees its buffers for the next one
        batch = Batch.from_atoms([atoms], [_NAME], self.model.device, self.skin)
        if last is not None and np.array_equal(last.numbers, batch.numbers) and np.array_equal(last.pbc, batch.pbc):
            batch = replace(batch, cache=last.cache)
        self._batch, self.atoms, self._model_state = batch, atoms, self._current_model_state()
        self._prediction = prediction = predict(self.model, batch)
        assert prediction.forces is not None
        energy, forces = float(prediction.energy.total()), prediction.forces.numpy(force=True)
        if not np.isfinite(energy + forces.sum()):
            check_finite(batch, prediction.energy.per_atom_terms(batch), prediction.forces)
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}
        if prediction.energy.charges is not None:
            charges = prediction.energy.charges.numpy(force=True).astype(float)
            self.results.update(charges=charges, dipole=charges @ atoms.positions)
