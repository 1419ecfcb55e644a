"""The quantities of a training set at relaxed geometries, and their derivatives through the minimum."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from ase import units
from ase.data import chemical_symbols
from torch import Tensor

from ffengine.core.table_potential import TablePotential
from ffengine.fitting.trainset.system import Chains, State, Structure, System
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.trainset import Quantity

THERMAL_ENTHALPY = 4 * units.kB * 298.15  # translation, rotation and pV of a molecule, eV
SOFTEST_MODE = 0.01  # eV/Å²; free translations and rotations count as this stiff
_CHAIN_KINDS = ("distance", "angle", "torsion")

Tables = Mapping[str, Tensor]


class Response(NamedTuple):
    compliance: np.ndarray  # the inverse Hessian, made positive
    shift: np.ndarray  # du/dx


class _Kind(NamedTuple):
    quantities: list[Quantity]
    owners: np.ndarray
    chains: Chains | None


class Group:
    """Structures that are evaluated together, ``replicas`` times over so that a backward pass yields as many rows."""

    def __init__(self, structures: Sequence[Structure], columns: Mapping[Quantity, int], replicas: int = 1):
        self._replicas, self._distinct, structures = replicas, structures, [*structures] * replicas
        self.system, self._kinds = System(structures), {}
        owned = [(owner, quantity) for owner, structure in enumerate(structures) for quantity in structure.quantities]
        for kind in dict.fromkeys(quantity.kind for _, quantity in owned):
            owners, quantities = zip(*((owner, q) for owner, q in owned if q.kind == kind), strict=True)
            chains = [(owner, quantity.indices) for owner, quantity in zip(owners, quantities, strict=True)]
            self._kinds[kind] = _Kind(
                list(quantities), np.array(owners), Chains(self.system, chains) if kind in _CHAIN_KINDS else None
            )
        self.columns = np.array([columns[quantity] for kind in self._kinds.values() for quantity in kind.quantities])
        self._follows_minimum = any(map(depends_on_minimum, structures))

    def values(self, model: TablePotential, freedom: np.ndarray) -> np.ndarray:
        at = torch.from_numpy(freedom).requires_grad_()
        measured = self._measure(model, dict(model.tables), self.system.state(model, at, first_order=True), at, False)
        return torch.cat(measured).numpy(force=True)

    def jacobian(
        self,
        model: TablePotential,
        tables_at: Callable[[Tensor], Tables],
        x: np.ndarray,
        freedom: np.ndarray,
        tether: float,
    ) -> tuple[np.ndarray, list[Response]]:
        """d(quantities)/dx, and each structure's response if it was needed.

        At a minimum of Φ over the freedoms u, du/dx = −(∂²Φ/∂u²)⁻¹ ∂²Φ/∂u∂x.
        """
        system, at = self.system, torch.from_numpy(np.tile(freedom, self._replicas)).requires_grad_()
        copies = torch.tensor(x).repeat(len(system.structures), 1).requires_grad_()
        tables = tables_at(copies)
        state = system.state(model.with_tables(tables), at, first_order=False, tether=tether)
        measured = self._measure(model, tables, state, at, True)
        rows = [
            self._rows(values, kind.owners, at, copies)
            for values, kind in zip(measured, self._kinds.values(), strict=True)
        ]
        direct = np.concatenate([by_x for _, by_x in rows])
        if not self._follows_minimum:
            return direct, []
        by_freedom = [row for each, _ in rows for row in each]
        owners = np.concatenate([kind.owners[kind.owners < len(self._distinct)] for kind in self._kinds.values()])
        (slopes,) = torch.autograd.grad(state.energy.total() + state.restraints.sum(), at, create_graph=True)
        hessian_rows, mixed = self._rows(
            slopes, np.arange(len(system.structures)).repeat(np.diff(system.starts)), at, copies
        )
        responses = []
        for owner, structure in enumerate(self._distinct):
            own = slice(*system.starts[owner : owner + 2])
            responses.append(_response(np.array(hessian_rows[own]), mixed[own], structure.movable))
            for row in np.flatnonzero(owners == owner):
                direct[row] += by_freedom[row] @ responses[-1].shift
        return direct, responses

    def _rows(
        self, values: Tensor, owners: np.ndarray, at: Tensor, copies: Tensor
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each value's gradient in its structure's freedoms and in x. A pass takes one value of every structure."""
        starts, n_rows = self.system.starts, len(owners) // self._replicas
        turns, replica = np.divmod(np.arange(n_rows) - np.searchsorted(owners, owners[:n_rows]), self._replicas)
        places = replica * n_rows + np.arange(n_rows)
        owners, by_x = owners[places], np.zeros((n_rows, copies.shape[1]))
        by_freedom = [np.zeros(starts[owner + 1] - starts[owner]) for owner in owners]
        for turn in range(turns.max() + 1 if values.requires_grad else 0):
            chosen, weights = np.flatnonzero(turns == turn), torch.zeros_like(values)
            weights[places[chosen]] = 1
            gradients = torch.autograd.grad(values, (at, copies), weights, retain_graph=True, materialize_grads=True)
            by_x[chosen], flat = gradients[1].numpy()[owners[chosen]], gradients[0].numpy()
            for row in chosen:
                by_freedom[row] = flat[starts[owners[row]] : starts[owners[row] + 1]]
        if not np.isfinite(by_x).all():
            name = self.system.batch.names[owners[np.isfinite(by_x).all(axis=1).argmin()]]
            raise FFEngineError(f"{name}: a gradient is not finite")
        return by_freedom, by_x

    def _measure(
        self, model: TablePotential, tables: Tables, state: State, at: Tensor, keep_graph: bool
    ) -> list[Tensor]:
        batch, gradient = state.batch, None
        if self._kinds.keys() & {"force", "rms_force"}:
            total = state.energy.total()
            gradient = torch.autograd.grad(total, at, create_graph=keep_graph)[0][self.system.moves].view(-1, 3)
        measured = []
        for name, (quantities, owners, chains) in self._kinds.items():
            first, last = (np.array([q.indices[end] if q.indices else 0 for q in quantities]) for end in (0, -1))
            if chains is not None:
                values = chains.measure(batch) * (1.0 if name == "distance" else 180 / np.pi)
            elif name == "energy":
                values = state.energies[owners]
            elif name == "heat_of_formation":
                values = (state.energies + _heat_increments(model, tables, state) + THERMAL_ENTHALPY)[owners]
            elif name == "charge" and state.energy.charges is not None:
                charges = at.new_zeros(batch.n_atoms).index_add(0, self.system.real, state.energy.charges)
                values = charges[batch.starts[owners] + first]
            elif name == "force" and gradient is not None:
                values = -gradient[batch.starts[owners] + first, last]
            elif name == "rms_force" and gradient is not None:
                squares = batch.sum_by_structure(gradient.square().mean(1))[owners]
                values = (squares / torch.from_numpy(np.diff(batch.starts)[owners]) + 1e-20).sqrt()
            else:
                values = _cell_parameter(batch.cells[owners], first, is_length=name == "cell_length")
            measured.append(values)
        return measured


def _response(hessian: np.ndarray, mixed: np.ndarray, movable: np.ndarray) -> Response:
    stiffness, free_modes = np.linalg.eigh(hessian[np.ix_(movable, movable)])
    modes = np.zeros((len(movable), len(stiffness)))
    modes[movable] = free_modes
    yielding = modes / np.maximum(np.abs(stiffness), SOFTEST_MODE)
    cautious = modes / np.maximum(np.abs(stiffness), 10 * SOFTEST_MODE)
    return Response(cautious @ modes.T, -(yielding * np.sign(stiffness)) @ (modes.T @ mixed))


def depends_on_minimum(structure: Structure) -> bool:
    """An unrestrained energy is stationary, so it alone needs no derivative of the minimum."""
    beyond_energy = any(quantity.kind not in ("energy", "heat_of_formation") for quantity in structure.quantities)
    return bool(structure.movable.any()) and (beyond_energy or bool(structure.geometry.restraints))


def _heat_increments(model: TablePotential, tables: Tables, state: State) -> Tensor:
    batch, atoms = state.seen, model.loaded["atoms"]
    increments = tables["atoms"][..., atoms.columns.index("heat_increment")].expand(batch.n_structures, -1)
    rows = [atoms.keys.index((chemical_symbols[number],)) for number in batch.numbers]
    return batch.sum_by_structure(increments[batch.structure, rows])


def _cell_parameter(cells: Tensor, axis: np.ndarray, is_length: bool) -> Tensor:
    """The length along an axis, or the angle in degrees between the other two."""
    own, a, b = (cells[np.arange(len(cells)), (axis + step) % 3] for step in range(3))
    return own.norm(dim=1) if is_length else torch.cosine_similarity(a, b).acos().rad2deg()
