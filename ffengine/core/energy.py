"""What a potential returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch


class Term(NamedTuple):
    """Energies of one kind, eV: one per atom, or one per interaction, shared equally by its ``atoms`` [k, n]."""

    values: Tensor
    atoms: Tensor | None = None

    def per_atom(self, n_atoms: int) -> Tensor:
        values = self.values.double()
        if self.atoms is None:
            return values
        shares = (values / len(self.atoms)).expand(self.atoms.shape)
        return values.new_zeros(n_atoms).index_add(0, self.atoms.flatten(), shares.flatten())


@dataclass
class Energy:
    """Named terms, and what was found on the way. Sums are taken in float64, and only when asked for."""

    terms: dict[str, Term]
    charges: Tensor | None = None  # [atoms], e
    bond_orders: Term | None = None
    properties: dict[str, Tensor] = field(default_factory=dict)  # further outputs, per atom or per structure

    def total(self) -> Tensor:
        """The energy of the whole batch."""
        return torch.cat([term.values for term in self.terms.values()]).sum(dtype=torch.float64)

    def total_value(self) -> float:
        """``total`` as a number. On the CPU, torch would start its threads for it."""
        values = [term.values for term in self.terms.values()]
        if not values[0].is_cpu:
            return self.total().item()
        return float(np.concatenate([each.numpy(force=True) for each in values]).sum(dtype=float))

    def per_atom_terms(self, batch: Batch) -> Tensor:
        """[atoms, terms]"""
        return torch.stack([term.per_atom(batch.n_atoms) for term in self.terms.values()], dim=1)

    def dipole(self, batch: Batch) -> Tensor | None:
        """Σ q r of each structure in e Å, with the positions as given."""
        return None if self.charges is None else batch.sum_by_structure(self.charges[:, None] * batch.positions)

    def per_structure(self, batch: Batch) -> Tensor:
        return batch.sum_by_structure(self.per_atom_terms(batch).sum(1))
