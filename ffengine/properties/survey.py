"""Evaluate many properties at once: relax their structures, measure them, and differentiate through the minima."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from ffengine.core.batch import chunks
from ffengine.core.potential import Potential
from ffengine.core.trial import Trial
from ffengine.parsers.errors import FFEngineError
from ffengine.properties.measuring import DERIVATIVE_KINDS, ENERGY_KINDS, Group, Varied
from ffengine.properties.property import Combination, Property
from ffengine.properties.relaxation import Effort, Minimum, Relaxer
from ffengine.properties.structure import Quantity, Structure
from ffengine.runs import ranks

Model = TypeVar("Model", bound=Potential)

ATOMS_PER_GROUP = 2000
ATOMS_PER_PASS, MOST_REPLICAS = 1000, 16  # with fewer atoms than this, a pass costs mostly its overhead
PERIODIC_COST = 10  # small cells have many images
SOFTEST_MODE = 0.01  # eV/Å²; free translations and rotations count as this stiff
LONGEST_GUESS = 0.1  # Å

Minima = Mapping[Structure, Minimum]


def on_cpu(model: Model) -> Model:
    """A copy as relaxations need it: on the CPU, in float64, and without gradients."""
    return copy.deepcopy(model).to("cpu").double().requires_grad_(False)


class Point(NamedTuple):
    """What one model gives."""

    values: np.ndarray  # of the properties
    slopes: scipy.sparse.csr_array  # [properties, quantities]
    minima: Minima


class Response(NamedTuple):
    """How a minimum yields."""

    compliance: np.ndarray  # the inverse Hessian, made positive
    shift: np.ndarray  # du/dx

    def moved(self, minimum: Minimum, change: np.ndarray) -> Minimum:
        """Where to start after this change of the variables x."""
        move = self.shift @ change
        return Minimum(minimum.freedom + move / max(1, np.abs(move).max() / LONGEST_GUESS), self.compliance)


class Linearised(NamedTuple):
    jacobian: np.ndarray  # [properties, variables]
    responses: dict[Structure, Response]
    by_slope: scipy.sparse.csr_array  # how the quantities follow ∂Φ/∂u through the minima, [quantities, freedoms]


class Survey:
    """Under torchrun, the ranks share the structures."""

    def __init__(self, properties: Sequence[Property]):
        self.properties = properties
        self._quantities: dict[Structure, list[Quantity]] = {}
        needed = dict.fromkeys(quantity for each in properties for quantity in each.formula.quantities)
        for quantity in needed:
            self._quantities.setdefault(quantity.structure, []).append(quantity)
        self._parents = dict.fromkeys(each.parent for each in self._quantities if each.parent is not None)
        for parent in self._parents:
            self._quantities.setdefault(parent, [Quantity(parent)])
        self.structures = list(self._quantities)
        self._members = self._like_with_like()
        self._groups = [Group(members, self._quantities) for members in self._members]
        ordered = (quantity for group in self._groups for quantity in group.quantities)
        self._column = {quantity: column for column, quantity in enumerate(ordered)}
        self._columns = [np.array([self._column[x] for x in each.formula.quantities]) for each in properties]
        self._slack = self._energy_tolerances()
        self._relaxers: dict[tuple[bool, int, int], Relaxer] = {}

    def follows_minimum(self, structure: Structure) -> bool:
        """An unrestrained energy is stationary, so it alone needs no derivative of the minimum."""
        beyond_energy = any(x.kind not in (*ENERGY_KINDS, "area") for x in self._quantities[structure])
        return bool(structure.movable.any()) and bool(
            beyond_energy or structure.restraints or structure in self._parents
        )

    def relax(self, trial: Trial, effort: Effort, starts: Minima | None = None) -> Minima:
        """From ``starts``, or else the given geometries. Structures that follow a parent relax after it."""
        starts = starts or {}
        minima: dict[Structure, Minimum] = {}
        for derived in (False, True):
            structures = [each for each in self.structures if (each.parent is not None) == derived]
            if structures:
                firsts = [_start(each, starts.get(each), minima) for each in structures]
                minima |= zip(structures, self._relax(structures, trial, firsts, effort), strict=True)
        return minima

    def evaluate(self, trial: Trial, effort: Effort, starts: Minima | None = None) -> Point:
        minima = self.relax(trial, effort, starts)
        for minimum in minima.values():
            if minimum.failure:
                raise FFEngineError(minimum.failure)
        own = self._groups[ranks.share([_size(group.structures) for group in self._groups])]
        quantities = np.concatenate(ranks.joined(lambda: [x.values(trial, _freedom(x, minima)) for x in own]))
        finite = np.isfinite(quantities)
        if not finite.all():
            quantity = list(self._column)[finite.argmin()]
            raise FFEngineError(f"{quantity.structure.label}: the {quantity.kind.replace('_', ' ')} is not finite")
        results = [x.formula(quantities[own]) for x, own in zip(self.properties, self._columns, strict=True)]
        values, slopes = zip(*results, strict=True)
        starts_of_rows = np.cumsum([0, *map(len, slopes)])
        entries = np.concatenate(slopes), np.concatenate(self._columns), starts_of_rows
        return Point(np.array(values), scipy.sparse.csr_array(entries, (len(values), len(quantities))), minima)

    def linearise(self, varied: Varied, point: Point, tether: float) -> Linearised:
        """At a minimum of Φ over the freedoms u, du/dx = −(∂²Φ/∂u²)⁻¹ ∂²Φ/∂u∂x."""
        work = [_size(members) * max(map(self._passes, members)) for members in self._members]
        own = self._replicated[ranks.share(work)]
        found = ranks.joined(
            lambda: [x.derivatives(varied, _freedom(x, point.minima), tether, self._is_curved(x)) for x in own]
        )
        direct = np.vstack([rows.by_variable for rows, _ in found])
        by_freedom = [row for rows, _ in found for row in rows.by_freedom]
        mixed = np.vstack([direct[:0], *(rows.by_variable for _, rows in found if rows is not None)])
        hessian_rows = [row for _, rows in found if rows is not None for row in rows.by_freedom]
        curvatures: dict[Structure, _Curvature] = {}
        first = 0
        for structure in (each for group in self._groups if self._is_curved(group) for each in group.structures):
            count = int(structure.movable.sum())
            curvatures[structure] = _curvature(structure, np.array(hessian_rows[first : first + count]), first)
            first += count
        by_slope = self._through_minima(by_freedom, curvatures, first)
        responses = {structure: each.response(structure, mixed) for structure, each in curvatures.items()}
        return Linearised(point.slopes @ (direct + by_slope @ mixed), responses, by_slope)

    def held(self, trial: Trial, point: Point, linearised: Linearised, tether: float) -> Tensor:
        """The properties of a trial near the one at ``point``, up to a constant, to first order in the moves of the
        minima and without relaxing. Gradients reach the trial's parameters."""
        found = [x.values_and_slopes(trial, _freedom(x, point.minima), tether) for x in self._groups]
        quantities = torch.cat([values for values, _ in found])
        result = torch.from_numpy(point.slopes.toarray()) @ quantities
        slopes = [slopes for group, (_, slopes) in zip(self._groups, found, strict=True) if self._is_curved(group)]
        if slopes:
            result = result + torch.from_numpy((point.slopes @ linearised.by_slope).toarray()) @ torch.cat(slopes)
        return result

    def probe(self, trial: Trial, point: Point, rng: np.random.Generator) -> Tensor:
        """A number whose gradient reaches each parameter that the properties can depend on."""
        found = [x.values_and_slopes(trial, _freedom(x, point.minima), 0.0) for x in self._groups]
        values = torch.cat([each for both in found for each in both])
        return values @ torch.from_numpy(rng.normal(size=len(values)))

    def _relax(self, structures: list[Structure], trial: Trial, starts: list[Minimum], effort: Effort) -> list[Minimum]:
        own = ranks.share([1 + structure.movable.sum() for structure in structures])
        key = structures[0].parent is not None, own.start, own.stop
        if key not in self._relaxers:
            self._relaxers[key] = Relaxer(structures[own])
        slack = [self._slack.get(structure, 0.0) for structure in structures[own]]
        return ranks.joined(lambda: self._relaxers[key].relax(trial, starts[own], effort, slack))

    def _through_minima(
        self, by_freedom: list[np.ndarray], curvatures: Mapping[Structure, _Curvature], width: int
    ) -> scipy.sparse.csr_array:
        """A derived structure's own freedoms relax, and its others move with its parent's."""
        blocks: list[tuple[int, int, np.ndarray]] = []
        for row, (quantity, gradient) in enumerate(zip(self._column, by_freedom, strict=True)):
            structure = quantity.structure
            if structure in curvatures:
                own = curvatures[structure]
                blocks.append((row, own.first, -gradient[structure.movable] @ own.inverse))
                gradient = gradient + blocks[-1][2] @ own.hessian
            parent = structure.parent
            if parent is not None and parent in curvatures:
                gradient = np.bincount(structure.inherited, gradient * ~structure.movable, parent.size)
                blocks.append((row, curvatures[parent].first, -gradient[parent.movable] @ curvatures[parent].inverse))
        shape = len(by_freedom), width
        if not blocks:
            return scipy.sparse.csr_array(shape)
        rows = np.repeat([row for row, _, _ in blocks], [len(values) for _, _, values in blocks])
        columns = np.concatenate([first + np.arange(len(values)) for _, first, values in blocks])
        return scipy.sparse.csr_array((np.concatenate([values for _, _, values in blocks]), (rows, columns)), shape)

    def _is_curved(self, group: Group) -> bool:
        return self.follows_minimum(group.structures[0])

    def _passes(self, structure: Structure) -> int:
        """Backward passes through the model, for its Jacobian."""
        if self.follows_minimum(structure):
            return int(structure.movable.sum())
        return max(1, sum(x.kind in (*DERIVATIVE_KINDS, "charge") for x in self._quantities[structure]))

    def _like_with_like(self) -> list[list[Structure]]:
        """A group costs as many backward passes as its most demanding structure."""
        alike: dict[tuple[bool, int], list[Structure]] = {}
        for structure in self.structures:
            demand = int(np.log(self._passes(structure)) / np.log(4))
            alike.setdefault((self.follows_minimum(structure), demand), []).append(structure)
        return [
            members[part]
            for members in alike.values()
            for part in chunks([len(structure.atoms) for structure in members], ATOMS_PER_GROUP)
        ]

    @cached_property
    def _replicated(self) -> list[Group]:
        groups = []
        for group, members in zip(self._groups, self._members, strict=True):
            replicas = min(ATOMS_PER_PASS // _size(members), max(map(self._passes, members)), MOST_REPLICAS)
            groups.append(Group(members, self._quantities, replicas) if replicas > 1 else group)
        return groups

    def _energy_tolerances(self) -> dict[Structure, float]:
        """For structures of which only sums of energies are asked: the least change that moves one by its tolerance."""
        slack = {each: np.inf for each in self.structures if not self.follows_minimum(each)}
        for each in self.properties:
            formula = each.formula
            is_sum = isinstance(formula, Combination) and formula.per is None
            factors = (
                formula(np.ones(len(formula.quantities)))[1] if is_sum else np.full(len(formula.quantities), np.inf)
            )
            for factor, quantity in zip(factors, formula.quantities, strict=True):
                if quantity.structure in slack:
                    slack[quantity.structure] = min(slack[quantity.structure], each.sigma / max(abs(factor), 1e-9))
        return slack


class _Curvature(NamedTuple):
    hessian: np.ndarray  # [movable freedoms, all freedoms]
    stiffness: np.ndarray
    modes: np.ndarray
    inverse: np.ndarray
    first: int  # its first row among those of all structures

    def response(self, structure: Structure, mixed: np.ndarray) -> Response:
        compliance = np.zeros((structure.size, structure.size))
        cautious = self.modes / np.maximum(np.abs(self.stiffness), 10 * SOFTEST_MODE)
        compliance[np.ix_(structure.movable, structure.movable)] = cautious @ self.modes.T
        shift = np.zeros((structure.size, mixed.shape[1]))
        shift[structure.movable] = -self.inverse @ mixed[self.first : self.first + len(self.inverse)]
        return Response(compliance, shift)


def _curvature(structure: Structure, hessian: np.ndarray, first: int) -> _Curvature:
    stiffness, modes = np.linalg.eigh(hessian[:, structure.movable])
    yielding = modes * np.sign(stiffness) / np.maximum(np.abs(stiffness), SOFTEST_MODE)
    return _Curvature(hessian, stiffness, modes, yielding @ modes.T, first)


def _start(structure: Structure, earlier: Minimum | None, minima: Minima) -> Minimum:
    if structure.parent is None:
        return earlier or Minimum(np.zeros(structure.size))
    parent = minima[structure.parent]
    freedom = parent.freedom[structure.inherited]
    if earlier is None:
        return Minimum(freedom, failure=parent.failure)
    return Minimum(np.where(structure.movable, earlier.freedom, freedom), earlier.inverse_hessian)


def _size(structures: Sequence[Structure]) -> int:
    return sum(len(each.atoms) * (PERIODIC_COST if each.atoms.pbc.any() else 1) for each in structures)


def _freedom(group: Group, minima: Minima) -> np.ndarray:
    return np.concatenate([minima[structure].freedom for structure in group.structures])


def values_where_possible(
    model: Potential, properties: Sequence[Property], effort: Effort
) -> tuple[np.ndarray, Minima]:
    """Each property's value, or NaN where the model cannot evaluate one of its structures; and the minima."""
    values = np.full(len(properties), np.nan)
    if not properties:
        return values, {}
    trial = Trial(model)
    minima = Survey(properties).relax(trial, effort)

    def measure(places: list[int]) -> None:
        try:
            survey = Survey([properties[place] for place in places])
            values[places] = survey.evaluate(trial, Effort(effort.tether, iterations=1), minima).values
        except FFEngineError:
            if len(places) > 1:
                measure(places[: len(places) // 2])
                measure(places[len(places) // 2 :])

    possible = [place for place, x in enumerate(properties) if not any(minima[s].failure for s in x.structures)]
    if possible:
        measure(possible)
    return values, minima
