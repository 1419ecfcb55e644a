"""One evaluation of ReaxFF-nn: its bond orders and networks, around the terms of ``Evaluation``."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_array
from ffengine.core.energy import Term
from ffengine.core.geometry import separations
from ffengine.reaxff import nn_terms, stages
from ffengine.reaxff.evaluation import Evaluation
from ffengine.reaxff.nn_field import NetworkField


class NetworkEvaluation(Evaluation):
    _field: NetworkField

    def bonded_terms(self, lammps_forces: bool) -> dict[str, Term]:
        terms, function = super().bonded_terms(lammps_forces=False), self._field.functions.energy
        if function:
            depths = self._rows(self._field.bond_depths, self._bond_kinds, self._bonded[0]).gather().de_sigma
            network = self._network("bond_energy_network", self._bond_kinds, self._bonded[0])
            terms["bond"] = Term(nn_terms.neural_bond_energy(self.orders[1:], depths, network, function), self.bonded)
        return terms

    def _bond_orders(self, points: Tensor) -> tuple[Tensor, Tensor]:
        field, functions = self._field, self._field.functions
        rows = self._rows(field.bond_orders, self._bond_kinds, self._bonded[0])
        sites = self._tensor(self._bond_sites)
        directions, self._lengths, parts = stages.switched_orders(points, sites, rows)
        if not functions.message:
            return directions, stages.classical_correction(parts, self.bonded, rows, self._atom_rows)
        ends = self._bonded.ravel()
        network = self._network("message_network", self._kinds[ends], ends)
        for _ in range(functions.n_messages):
            summed = parts if functions.message == 1 else parts.sum(0, keepdim=True)
            others = nn_terms.sums_at_ends(summed, self.bonded, self._chi) - summed[:, None]
            parts = nn_terms.pass_message(parts, others, network)
        return directions, torch.cat([parts.sum(0, keepdim=True), parts])

    def _listed_orders(self) -> np.ndarray:
        assert self._lengths is not None
        return np.where(
            to_array(self._lengths) < self._field.angle_ranges[self._bond_kinds], super()._listed_orders(), -1
        )

    def _pair_energies(self, points: Tensor, sites: Tensor, atoms: np.ndarray) -> tuple[Tensor, Tensor]:
        energies, couplings = super()._pair_energies(points, sites, atoms)
        if not self._field.van_der_waals.tapered:
            taper = self._network("van_der_waals_network", self._pair_kinds(atoms), atoms[0])
            energies = energies * taper(separations(points, sites, energies.dtype)[1][None])[0]
        return energies, couplings

    def _network(self, name: str, kinds: np.ndarray, atoms: np.ndarray) -> nn_terms.Network:
        """The networks for items of these kinds, from the copies of the structures that ``atoms`` lie in."""
        networks, layout = self._field.networks[name], self._field.layout
        rows = (layout.atoms if name == "message_network" else layout.bonds.ravel())[kinds]
        return partial(networks, rows=rows, structures=self._batch.structure.numpy(force=True)[atoms])
