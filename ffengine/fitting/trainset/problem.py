"""Least squares over a training set, with relaxations inside the loss."""

from __future__ import annotations

import copy

import numpy as np

from ffengine.core.batch import chunks
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.problem import Linearisation
from ffengine.fitting.selection import Selection
from ffengine.fitting.trainset.data import Trainset
from ffengine.fitting.trainset.measuring import Group, depends_on_minimum
from ffengine.fitting.trainset.relaxation import Minimum, relax
from ffengine.fitting.trainset.system import Structure
from ffengine.parsers.errors import FFEngineError

ATOMS_PER_GROUP = 2000


class Evaluator:
    """Relaxes and measures the structures of a training set."""

    def __init__(self, trainset: Trainset):
        self.trainset = trainset
        self.structures = [Structure(each, trainset.quantities_of[each.name]) for each in trainset.geometries]
        self.given = [Minimum(np.zeros(structure.size)) for structure in self.structures]
        alike: dict[tuple[bool, int], list[int]] = {}
        for index, structure in enumerate(self.structures):
            # A group costs as many backward passes as its most demanding structure, so like goes with like.
            follows = depends_on_minimum(structure)
            passes = structure.size if follows else sum(q.kind in ("force", "charge") for q in structure.quantities)
            alike.setdefault((follows, int(1.5 * np.log2(max(passes, 1)))), []).append(index)
        self._members = [
            members[part]
            for members in alike.values()
            for part in chunks([len(self.structures[index].atoms) for index in members], ATOMS_PER_GROUP)
        ]
        self._groups = [Group([self.structures[i] for i in members], trainset.quantities) for members in self._members]

    def errors(self, model: TablePotential, starts: list[Minimum]) -> tuple[np.ndarray, list[Minimum]]:
        """Model minus reference for each line, and the minima reached from ``starts``."""
        minima, values = relax(model, self.structures, starts), np.zeros(len(self.trainset.quantities))
        for group, freedom in self._groups_at(minima):
            values[group.columns] = group.values(model, freedom)
        errors = self.trainset.errors(values)
        if not np.isfinite(errors).all():
            raise FFEngineError(f"{self.trainset.lines[np.isfinite(errors).argmin()].record.source}: not finite")
        return errors, minima

    def jacobian(self, model: TablePotential, selection: Selection, x: np.ndarray, minima: list[Minimum]) -> np.ndarray:
        """Of the errors over their sigmas."""
        rows = np.zeros((len(self.trainset.quantities), len(x)))
        for group, freedom in self._groups_at(minima):
            rows[group.columns] = group.jacobian(model, selection.tables, x, freedom)
        return self.trainset.combination @ rows / self.trainset.sigmas[:, None]

    def _groups_at(self, minima: list[Minimum]) -> list[tuple[Group, np.ndarray]]:
        freedoms = (np.concatenate([minima[index].freedom for index in members]) for members in self._members)
        return list(zip(self._groups, freedoms, strict=True))


class TrainsetProblem:
    """Relaxations start from the minima of the last point that was differentiated, until ``forget``."""

    n_parts = 1

    def __init__(self, model: TablePotential, selection: Selection, evaluator: Evaluator):
        self._model, self._selection, self._evaluator = copy.deepcopy(model), selection, evaluator
        self.n_residuals = len(evaluator.trainset.lines)
        self.forget()

    def forget(self) -> None:
        self._starts = self._evaluator.given
        self._last: tuple[bytes, np.ndarray, list[Minimum]] | None = None

    def loss(self, x: np.ndarray) -> float:
        residuals = self._evaluate(x)[0]
        return float(residuals @ residuals)

    def loss_and_gradient(self, x: np.ndarray, part: int | None = None) -> tuple[float, np.ndarray]:
        residuals, jacobian = self._differentiate(x)
        return float(residuals @ residuals), 2 * residuals @ jacobian

    def linearise(self, x: np.ndarray, rng: np.random.Generator) -> Linearisation:
        residuals, jacobian = self._differentiate(x)
        return Linearisation(float(residuals @ residuals), 2 * residuals @ jacobian, 2 * jacobian.T @ jacobian)

    def _differentiate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals, self._starts = self._evaluate(x)
        return residuals, self._evaluator.jacobian(self._model, self._selection, x, self._starts)

    def _evaluate(self, x: np.ndarray) -> tuple[np.ndarray, list[Minimum]]:
        if self._last is None or self._last[0] != x.tobytes():
            self._selection.assign(self._model, x)
            errors, minima = self._evaluator.errors(self._model, self._starts)
            self._last = x.tobytes(), errors / self._evaluator.trainset.sigmas, minima
        return self._last[1:]
