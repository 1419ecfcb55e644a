"""A model's current parameter values, gathered for the interactions of one layout."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_tensor
from ffengine.core.table_potential import Coefficients, Rows, TablePotential
from ffengine.opls.layout import Layout, Listed
from ffengine.opls.lookup import LENNARD_JONES, Parameters
from ffengine.parsers.errors import FFEngineError


class Interactions(NamedTuple):
    atoms: Tensor  # [atoms of each, n]
    weights: Tensor
    rows: Rows


class Field:
    """``atoms`` holds, per atom, its share of σ (see ``terms.mixed_sigma``), √ε and its charge: [3, atoms]."""

    def __init__(self, model: TablePotential, layout: Layout, batch: Batch, geometric: bool):
        self._model, self._layout, self._batch = model, layout, batch
        self.terms = {
            name: self._interactions(name.kind if isinstance(name, Parameters) else name, listed)
            for name, listed in layout.lists.items()
        }
        per_atom = self.terms.pop(LENNARD_JONES)
        p, order = per_atom.rows.gather(), per_atom.atoms[0].argsort()
        if (torch.minimum(p.sigma, p.eps) < 0).any():
            raise FFEngineError(f"{model.library.name}: a Lennard-Jones sigma or epsilon is negative; correct it")
        self.charges = self._charges()
        shares = _root(p.sigma) if geometric else p.sigma / 2
        self.atoms = torch.stack([shares[order], _root(p.eps)[order], self.charges.to(model.dtype)])

    def _interactions(self, kind: str, listed: Listed) -> Interactions:
        model, like = self._model, self._batch.positions
        columns = model.columns(kind, np.array([row.row for row in listed.rows] + [-1]))
        estimates = [row.values if row.is_estimate else [0.0] * len(columns) for row in listed.rows]
        added = to_tensor(np.array([*estimates, [0.0] * len(columns)]), like)
        coefficients = Coefficients({name: columns[name] + added[:, i] for i, name in enumerate(columns)}, model.dtype)
        atoms = to_tensor(listed.atoms, like)
        structures = self._batch.structure[atoms[0]] if coefficients.n_copies > 1 else None
        weights = to_tensor(listed.weights, like).to(model.dtype)
        return Interactions(atoms, weights, coefficients.rows(to_tensor(listed.which, like), structures))

    def _charges(self) -> Tensor:
        """The assigned charges, plus what their table entries have changed by since; a molecule's total never does."""
        model, layout, batch = self._model, self._layout, self._batch
        change = batch.positions.new_zeros(batch.n_atoms)
        for kind in ("charges", "bond_increments"):
            atoms, rows, columns = to_tensor(layout.charge_entries(kind), change)
            moved = model.tables[kind] - to_tensor(model.loaded[kind].values, change)
            change = change.index_add(
                0, atoms, moved[rows, columns] if moved.dim() == 2 else moved[batch.structure[atoms], rows, columns]
            )
        molecule, sizes = (
            to_tensor(layout.molecule, change),
            to_tensor(np.bincount(layout.molecule)[layout.molecule], change),
        )
        drift = torch.zeros_like(change).index_add(0, molecule, change)[molecule] / sizes
        return to_tensor(layout.charges, change) + change - drift


def _root(values: Tensor) -> Tensor:
    """√x, with a finite gradient at the zeros that polar hydrogens have."""
    return torch.where(values > 0, values, 1.0).sqrt() * (values > 0)
