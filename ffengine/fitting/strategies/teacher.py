"""A model or ASE calculator that labels new frames to match a data set."""

from __future__ import annotations

from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import CalculatorError
from ase.calculators.singlepoint import SinglePointCalculator

from ffengine.core.batch import total_charge
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.frames import Frame
from ffengine.parsers.errors import FFEngineError
from ffengine.simulate.working import calculator_of, parts_of

ANCHORS = 3  # frames of each formula that bring the teacher's energies to the data's zero
STRONG_FORCE = 4.0  # eV/Å, root mean square; frames with more count for less, so that none takes over the loss


class Teacher:
    def __init__(self, model: Any, training: Dataset):
        """Refuses a teacher that does not cover the data's elements and charges."""
        self._calculator, self._training = calculator_of(model), training
        self._shifts: dict[tuple[bytes, float], float | None] = {}
        for part in parts_of(model):
            if missing := set(training.elements) - set(getattr(part, "elements", ()) or training.elements):
                raise FFEngineError(f"the teacher does not cover {', '.join(sorted(missing))}; choose another")
            if not getattr(part, "uses_total_charge", True):
                for frame in (frame for frame in training if total_charge(frame.atoms, frame.name)):
                    raise FFEngineError(f"{frame.name} is charged, but the teacher does not see total charges")

    def label(self, atoms: Atoms) -> Atoms | None:
        """A copy with forces and, if its zero is known, the energy. None if the teacher fails on it."""
        try:
            energy, forces = self._evaluate(atoms)
        except (FFEngineError, CalculatorError):
            return None
        shift, labelled = self._shift(atoms), atoms.copy()
        labelled.info["config_weight"] = min(1.0, STRONG_FORCE**2 / max(float(np.mean(forces**2)), 1e-12))
        labelled.calc = SinglePointCalculator(labelled, forces=forces, energy=None if shift is None else energy + shift)
        return labelled

    def _evaluate(self, atoms: Atoms) -> tuple[float, np.ndarray]:
        atoms = atoms.copy()
        atoms.calc = self._calculator
        forces, energy = atoms.get_forces(), atoms.get_potential_energy()
        if not np.isfinite(energy + forces.sum()):
            raise FFEngineError("the result is not finite")
        return energy, forces

    def _shift(self, atoms: Atoms) -> float | None:
        """The data's energies less the teacher's, for this formula and charge."""
        if "energy" not in self._training.labels:
            return 0.0
        formula, charge = kind = Frame(atoms, "", {}, {}).outline.formula, total_charge(atoms, "a frame")
        if kind not in self._shifts:
            alike = self._training[
                [x.formula == formula and "energy" in x.labels and not x.zero for x in self._training.outlines]
            ]
            anchors = [frame for frame in alike.sample() if total_charge(frame.atoms, frame.name) == charge][:ANCHORS]
            self._shifts[kind] = float(np.mean([self._difference(frame) for frame in anchors])) if anchors else None
        return self._shifts[kind]

    def _difference(self, frame: Frame) -> float:
        try:
            return frame.labels["energy"].item() - self._evaluate(frame.atoms)[0]
        except (FFEngineError, CalculatorError) as error:
            raise FFEngineError(f"the teacher fails on {frame.name} of the data: {error}") from error
