"""The quantities of a batch of structures at given geometries, and their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from ase import units
from ase.data import chemical_symbols
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.derivatives import Prediction
from ffengine.core.trial import Trial
from ffengine.parsers.errors import FFEngineError
from ffengine.properties.structure import Quantity, Structure
from ffengine.properties.system import Chains, State, System
from ffengine.reaxff import ReaxFF

THERMAL_ENTHALPY = 4 * units.kB * 298.15  # translation, rotation and pV of a molecule, eV
ENERGY_KINDS = ("energy", "heat_of_formation")
DERIVATIVE_KINDS = ("force", "rms_force", "stress")
_CHAIN_KINDS = ("distance", "angle", "torsion")

# For a number of structures: a trial, and the copies of its variables that it follows from, [structures, variables].
Varied = Callable[[int], tuple[Trial, Tensor]]


class Rows(NamedTuple):
    """The gradients of some values, each of which belongs to one structure."""

    by_freedom: list[np.ndarray]  # by that structure's degrees of freedom
    by_variable: np.ndarray  # [values, variables]


class _Kind(NamedTuple):
    quantities: list[Quantity]
    owners: np.ndarray
    chains: Chains | None


class Group:
    """Structures that are evaluated together, ``replicas`` times over so that a backward pass yields as many rows."""

    def __init__(
        self, structures: Sequence[Structure], quantities: Mapping[Structure, Sequence[Quantity]], replicas: int = 1
    ):
        self.structures = structures
        self._replicas = replicas
        self._system = System([*structures] * replicas)
        self._kinds: dict[str, _Kind] = {}
        owned = [
            (owner, each) for owner, structure in enumerate(self._system.structures) for each in quantities[structure]
        ]
        for kind in dict.fromkeys(quantity.kind for _, quantity in owned):
            alike = [(owner, quantity) for owner, quantity in owned if quantity.kind == kind]
            chains = None
            if kind in _CHAIN_KINDS:
                chains = Chains(self._system, [(owner, quantity.indices) for owner, quantity in alike])
            self._kinds[kind] = _Kind([each for _, each in alike], np.array([owner for owner, _ in alike]), chains)
        # Of one replica, in the order of the values.
        self.quantities = [x for kind in self._kinds.values() for x in kind.quantities[: len(kind.owners) // replicas]]

    def values(self, trial: Trial, freedom: np.ndarray) -> np.ndarray:
        at = torch.from_numpy(freedom).requires_grad_()
        state = self._state(trial, at, first_order=True)
        return torch.cat(self._measure(trial, state, keep_graph=False)).numpy(force=True)

    def values_and_slopes(self, trial: Trial, freedom: np.ndarray, tether: float) -> tuple[Tensor, Tensor]:
        """The values, and ∂Φ/∂u of the movable freedoms u, with their graph to the trial's parameters."""
        at = torch.from_numpy(freedom).requires_grad_()
        state = self._state(trial, at, first_order=False, tether=tether)
        return torch.cat(self._measure(trial, state, keep_graph=True)), self._slopes(state, at)

    def derivatives(self, varied: Varied, freedom: np.ndarray, tether: float, curved: bool) -> tuple[Rows, Rows | None]:
        """Of the values and, if ``curved``, of ∂Φ/∂u for the movable freedoms u."""
        system = self._system
        at = torch.from_numpy(np.tile(freedom, self._replicas)).requires_grad_()
        trial, copies = varied(len(system.structures))
        state = self._state(trial, at, first_order=False, tether=tether)
        measured = zip(self._measure(trial, state, keep_graph=True), self._kinds.values(), strict=True)
        parts = [self._rows(values, kind.owners, at, copies) for values, kind in measured]
        rows = Rows([row for part in parts for row in part.by_freedom], np.vstack([x.by_variable for x in parts]))
        if not curved:
            return rows, None
        return rows, self._rows(self._slopes(state, at), system.owners[system.movable], at, copies)

    def _state(self, trial: Trial, at: Tensor, first_order: bool, tether: float = 0.0) -> State:
        return self._system.state(trial, at, first_order, tether, stress="stress" in self._kinds)

    def _slopes(self, state: State, at: Tensor) -> Tensor:
        (slopes,) = torch.autograd.grad(state.total(), at, create_graph=True, materialize_grads=True)
        return slopes[torch.from_numpy(self._system.movable)]

    def _rows(self, values: Tensor, owners: np.ndarray, at: Tensor, copies: Tensor) -> Rows:
        """A backward pass takes one value of every structure."""
        starts, n_rows = self._system.starts, len(owners) // self._replicas
        turns, replica = np.divmod(np.arange(n_rows) - np.searchsorted(owners, owners[:n_rows]), self._replicas)
        places = replica * n_rows + np.arange(n_rows)
        owners = owners[places]
        by_variable = np.zeros((n_rows, copies.shape[1]))
        by_freedom = [np.zeros(starts[owner + 1] - starts[owner]) for owner in owners]
        for turn in range(turns.max(initial=-1) + 1 if values.requires_grad else 0):
            chosen = np.flatnonzero(turns == turn)
            weights = torch.zeros_like(values)
            weights[places[chosen]] = 1
            gradients = torch.autograd.grad(values, (at, copies), weights, retain_graph=True, materialize_grads=True)
            by_variable[chosen] = gradients[1].numpy()[owners[chosen]]
            flat = gradients[0].numpy()
            for row in chosen:
                by_freedom[row] = flat[starts[owners[row]] : starts[owners[row] + 1]]
        finite = np.isfinite(by_variable).all(axis=1)
        if not finite.all():
            raise FFEngineError(f"{self._system.batch.names[owners[finite.argmin()]]}: a gradient is not finite")
        return Rows(by_freedom, by_variable)

    def _measure(self, trial: Trial, state: State, keep_graph: bool) -> list[Tensor]:
        prediction = Prediction(state.batch, state.energy)
        if self._kinds.keys() & set(DERIVATIVE_KINDS):
            inputs = [state.batch.positions]
            if "stress" in self._kinds:
                inputs.append(state.batch.cells)
            total = state.energy.total()
            gradient, *by_cell = torch.autograd.grad(total, inputs, create_graph=keep_graph, materialize_grads=True)
            prediction = Prediction(state.batch, state.energy, -gradient, *by_cell)
        return [self._of_kind(name, trial, state, prediction) for name in self._kinds]

    def _of_kind(self, name: str, trial: Trial, state: State, prediction: Prediction) -> Tensor:
        quantities, owners, chains = self._kinds[name]
        batch = state.batch
        if name == "energy":
            return state.energies[owners]
        if name == "heat_of_formation":
            return (state.energies + _heat_increments(trial, state.seen) + THERMAL_ENTHALPY)[owners]
        if chains is not None:
            return chains.measure(batch) if name == "distance" else chains.measure(batch).rad2deg()
        first, last = (np.array([x.indices[end] if x.indices else 0 for x in quantities]) for end in (0, -1))
        if name == "charge":
            if state.energy.charges is None:
                raise FFEngineError(f"{quantities[0].structure.label}: this model predicts no charges")
            charges = batch.positions.new_zeros(batch.n_atoms).index_add(0, self._system.real, state.energy.charges)
            return charges[batch.starts[owners] + first]
        if name in DERIVATIVE_KINDS:
            assert prediction.forces is not None
            if name == "force":
                return prediction.forces[batch.starts[owners] + first, last]
            if name == "stress":
                return prediction.strain_gradient()[owners, first] / _of_cells("volume", batch.cells[owners], first)
            squares = batch.sum_by_structure(prediction.forces.square().mean(1))[owners]
            return (squares / torch.from_numpy(np.diff(batch.starts)[owners]) + 1e-20).sqrt()
        return _of_cells(name, batch.cells[owners], first)


def _heat_increments(trial: Trial, batch: Batch) -> Tensor:
    """Each structure's sum of the ReaxFF field's ``heat_increment``."""
    for name, part in trial.model.named_modules():
        if isinstance(part, ReaxFF):
            atoms = part.loaded["atoms"]
            table = trial.parameter(f"{name}.tables.atoms".lstrip("."))
            increments = table[..., atoms.columns.index("heat_increment")].expand(batch.n_structures, -1)
            rows = [atoms.keys.index((chemical_symbols[number],)) for number in batch.numbers]
            return batch.sum_by_structure(increments[batch.structure, rows])
    raise FFEngineError("a HEATFO line needs the heat increments of a ReaxFF field; remove those lines")


def _of_cells(kind: str, cells: Tensor, axis: np.ndarray) -> Tensor:
    """The volume, the area of the base, the length along an axis, or the angle in degrees between the other two."""
    if kind == "volume":
        return torch.linalg.det(cells).abs()
    if kind == "area":
        return torch.linalg.cross(cells[:, 0], cells[:, 1]).norm(dim=1)
    own, a, b = (cells[np.arange(len(cells)), (axis + step) % 3] for step in range(3))
    return own.norm(dim=1) if kind == "cell_length" else torch.cosine_similarity(a, b).acos().rad2deg()
