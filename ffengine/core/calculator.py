"""The ASE calculator of any potential."""

from __future__ import annotations

import copy
from collections.abc import Sequence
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
_STATE = ("numbers", "pbc", "positions", "cell", "total_charge", "model")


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
        self._stress_in_use = True  # whether it was asked of the last geometry, and so is found along with the forces
        self._model_tensors = [t for t in (*model.parameters(), *model.buffers()) if not t.is_inference()]
        self._state: tuple[Any, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles start afresh: the last prediction holds a graph, which cannot be copied."""
        return vars(self) | {"_batch": None, "_prediction": None, "results": {}}

    def _get_name(self) -> str:
        return "ffengine"

    def _state_of(self, atoms: Atoms) -> tuple[Any, ...]:
        """What results depend on, in the order of ``_STATE``. A tensor's version changes with any in-place edit."""
        arrays = (atoms.numbers, atoms.pbc, atoms.positions, atoms.cell.array)
        model = [self.model.dtype, *[tensor._version for tensor in self._model_tensors]]
        return *[array.tobytes() for array in arrays], total_charge(atoms, _NAME), model

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        if self.atoms is None or self._batch is None:
            return list(ase_calculator.all_changes)
        return [name for name, old, new in zip(_STATE, self._state, self._state_of(atoms), strict=True) if old != new]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = ase_calculator.all_changes,
    ) -> None:
        atoms = self.atoms if atoms is None else atoms
        with torch.inference_mode(False), torch.no_grad():
            if not self.results or self.check_state(atoms):
                self._evaluate(atoms, stress=self._stress_in_use or "stress" in properties)
                self._stress_in_use = False
            if "stress" in properties:
                self._stress_in_use = True
                if self._prediction is not None and self._prediction.cell_gradient is None:
                    self._evaluate(atoms, stress=True)
            prediction = self._prediction
            assert prediction is not None
            if "stress" in properties:
                self.results["stress"] = prediction.stress()[0].numpy(force=True)
            if "energies" in properties:
                self.results["energies"] = prediction.energy.per_atom_terms(prediction.batch).sum(1).numpy(force=True)

    def _evaluate(self, atoms: Atoms, stress: bool) -> None:
        atoms, state, last = _snapshot(atoms), self._state_of(atoms), self._batch
        self.results, self._prediction = {}, None  # frees its buffers for the next one
        if last is not None and state[:2] == self._state[:2]:
            batch = last.moved(atoms)
        else:
            batch = Batch.from_atoms([atoms], [_NAME], self.model.device, self.skin)
        self._batch, self.atoms, self._state = batch, atoms, state
        self._prediction = prediction = predict(self.model, batch, stress=stress)
        assert prediction.forces is not None
        energy, forces = prediction.energy.total_value(), prediction.forces.numpy(force=True)
        if not np.isfinite(energy + forces.sum()):
            check_finite(batch, prediction.energy.per_atom_terms(batch), prediction.forces)
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}
        if prediction.energy.charges is not None:
            charges = prediction.energy.charges.numpy(force=True).astype(float)
            self.results.update(charges=charges, dipole=np.einsum("n,na", charges, atoms.positions))


def _snapshot(atoms: Atoms) -> Atoms:
    """A copy without the constraints, which can take longer to copy than a step to compute."""
    if atoms.constraints:
        atoms = copy.copy(atoms)
        atoms.set_constraint()
    return atoms.copy()
