"""Least squares over a training set, with relaxations inside the loss."""

from __future__ import annotations

import copy

import numpy as np

from ffengine.core.batch import chunks
from ffengine.core.table_potential import TablePotential
from ffengine.fitting import ranks
from ffengine.fitting.problem import Linearisation
from ffengine.fitting.selection import Selection
from ffengine.fitting.trainset.data import Trainset
from ffengine.fitting.trainset.measuring import Group, Response, depends_on_minimum
from ffengine.fitting.trainset.relaxation import Minimum, relax
from ffengine.fitting.trainset.system import Structure
from ffengine.parsers.errors import FFEngineError

ATOMS_PER_GROUP = 2000
ATOMS_PER_PASS, MOST_REPLICAS = 1000, 16  # with fewer atoms than this, a pass costs mostly its overhead
PERIODIC_COST = 10  # small cells have many images
NEGLIGIBLE_SIGMAS = 0.005
LONGEST_GUESS = 0.1  # Å
# eV/Å², by degree of smoothing. Tied to its given geometry, a floppy structure cannot jump between conformers.
TETHERS = (0.0, 0.01, 0.1, 1.0)
WARM_RANGE = 1.5  # in scales; further than this, structures drift into other minima than their given geometries reach


def _passes(structure: Structure) -> int:
    if depends_on_minimum(structure):
        return structure.size
    return max(1, sum(quantity.kind in ("force", "charge") for quantity in structure.quantities))


class Evaluator:
    """Relaxes and measures the structures of a training set."""

    def __init__(self, trainset: Trainset):
        self.trainset = trainset
        self.structures = [Structure(each, trainset.quantities_of[each.name]) for each in trainset.geometries]
        self.given = [Minimum(np.zeros(structure.size)) for structure in self.structures]
        sensitivity = (abs(trainset.combination) / trainset.sigmas[:, None]).max(axis=0).toarray().ravel()
        for structure in (each for each in self.structures if not depends_on_minimum(each)):
            steepest = max(sensitivity[trainset.quantities[quantity]] for quantity in structure.quantities)
            structure.negligible_energy = NEGLIGIBLE_SIGMAS / max(steepest, 1e-9)
        alike: dict[tuple[bool, int], list[int]] = {}
        for index, structure in enumerate(self.structures):
            # A group costs as many backward passes as its most demanding structure, so like goes with like.
            alike.setdefault((depends_on_minimum(structure), int(np.log(_passes(structure)) / np.log(4))), []).append(
                index
            )
        self._members = [
            members[part]
            for members in alike.values()
            for part in chunks([len(self.structures[index].atoms) for index in members], ATOMS_PER_GROUP)
        ]
        self._groups, self._replicated = [], []
        self._sizes, self._work = [], []  # of each group's values, and of its Jacobian
        for structures in ([self.structures[index] for index in members] for members in self._members):
            size = sum(len(each.atoms) * (PERIODIC_COST if each.atoms.pbc.any() else 1) for each in structures)
            replicas = int(np.clip(ATOMS_PER_PASS // size, 1, min(max(map(_passes, structures)), MOST_REPLICAS)))
            self._sizes.append(size)
            self._work.append(size * max(map(_passes, structures)))
            self._groups.append(Group(structures, trainset.quantities))
            self._replicated.append(
                Group(structures, trainset.quantities, replicas) if replicas > 1 else self._groups[-1]
            )

    def errors(
        self, model: TablePotential, starts: list[Minimum], tether: float = 0.0
    ) -> tuple[np.ndarray, list[Minimum]]:
        """Model minus reference for each line, and the minima reached from ``starts``."""
        own = ranks.share([1 + structure.movable.sum() for structure in self.structures])
        minima = ranks.joined(lambda: relax(model, self.structures, starts, tether, own))
        values, groups = np.zeros(len(self.trainset.quantities)), self._groups_at(minima)
        found = ranks.joined(
            lambda: [group.values(model, freedom) for group, freedom in groups[ranks.share(self._sizes)]]
        )
        for (group, _), measured in zip(groups, found, strict=True):
            values[group.columns] = measured
        errors = self.trainset.errors(values)
        if not np.isfinite(errors).all():
            raise FFEngineError(f"{self.trainset.lines[np.isfinite(errors).argmin()].record.source}: not finite")
        return errors, minima

    def jacobian(
        self, model: TablePotential, selection: Selection, x: np.ndarray, minima: list[Minimum], tether: float = 0.0
    ) -> tuple[np.ndarray, dict[int, Response]]:
        """Of the errors over their sigmas, with the responses of the structures for which it took them."""
        rows = np.zeros((len(self.trainset.quantities), len(x)))
        responses: dict[int, Response] = {}
        own = list(zip(self._replicated, self._groups_at(minima), strict=True))[ranks.share(self._work)]
        results = ranks.joined(lambda: [each.jacobian(model, selection.tables, x, at, tether) for each, (_, at) in own])
        for members, group, (slopes, found) in zip(self._members, self._groups, results, strict=True):
            rows[group.columns] = slopes
            responses |= dict(zip(members, found, strict=False))
        return self.trainset.combination @ rows / self.trainset.sigmas[:, None], responses

    def _groups_at(self, minima: list[Minimum]) -> list[tuple[Group, np.ndarray]]:
        freedoms = (np.concatenate([minima[index].freedom for index in members]) for members in self._members)
        return list(zip(self._groups, freedoms, strict=True))


class TrainsetProblem:
    """Relaxations start from the minima of the last point that was differentiated, while that stays near."""

    n_parts = 1

    def __init__(self, model: TablePotential, selection: Selection, evaluator: Evaluator):
        self._model, self._selection, self._evaluator = copy.deepcopy(model), selection, evaluator
        # Only geometric targets jump far enough to need their springs loosened by degrees.
        self._tethers = TETHERS if any(map(depends_on_minimum, evaluator.structures)) else (TETHERS[0], TETHERS[-1])
        self.most_smoothing = len(self._tethers) - 1
        self.n_residuals = len(evaluator.trainset.lines)
        self.forget()

    def forget(self, smoothing: int = 0) -> None:
        self._smoothing, self._tether = smoothing, self._tethers[smoothing]
        self._starts = self._evaluator.given
        self._responses: tuple[np.ndarray, dict[int, Response]] = np.zeros(0), {}
        self._fresh_at: np.ndarray | None = None
        self._last: tuple[bytes, np.ndarray, list[Minimum]] | None = None

    def loss(self, x: np.ndarray) -> float:
        residuals = self._evaluate(x)[0]
        return float(residuals @ residuals)

    def loss_and_gradient(self, x: np.ndarray, part: int | None = None) -> tuple[float, np.ndarray]:
        residuals, jacobian = self._differentiate(x)
        return float(residuals @ residuals), 2 * residuals @ jacobian

    def linearise(self, x: np.ndarray, rng: np.random.Generator) -> Linearisation:
        residuals, jacobian = self._differentiate(x)

        def slope_at(point: np.ndarray) -> np.ndarray:
            return 2 * self._evaluate(point)[0] @ jacobian

        return Linearisation(float(residuals @ residuals), slope_at(x), 2 * jacobian.T @ jacobian, slope_at)

    def _differentiate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._fresh_at is not None and np.linalg.norm(x - self._fresh_at) > WARM_RANGE:
            self.forget(self._smoothing)
        self._fresh_at = x if self._fresh_at is None else self._fresh_at
        residuals, self._starts = self._evaluate(x)
        jacobian, responses = self._evaluator.jacobian(self._model, self._selection, x, self._starts, self._tether)
        self._responses = x, responses
        return residuals, jacobian

    def _predicted_starts(self, x: np.ndarray) -> list[Minimum]:
        starts, (known_at, responses) = list(self._starts), self._responses
        for index, (compliance, shift) in responses.items():
            move = shift @ (x - known_at)
            starts[index] = Minimum(
                starts[index].freedom + move / max(1, np.abs(move).max() / LONGEST_GUESS), compliance
            )
        return starts

    def _evaluate(self, x: np.ndarray) -> tuple[np.ndarray, list[Minimum]]:
        if self._last is None or self._last[0] != x.tobytes():
            self._selection.assign(self._model, x)
            errors, minima = self._evaluator.errors(self._model, self._predicted_starts(x), self._tether)
            self._last = x.tobytes(), errors / self._evaluator.trainset.sigmas, minima
        return self._last[1:]
