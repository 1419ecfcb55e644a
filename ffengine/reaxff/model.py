"""The ReaxFF potential."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np
import torch
from ase import Atoms

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy, Term
from ffengine.core.fusion import compiles_for
from ffengine.core.table_potential import Range, TablePotential
from ffengine.parsers import Library
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.nn_library import NetworkLibrary
from ffengine.parsers.reaxff import reaxff_requirements, reaxff_tables, with_values
from ffengine.reaxff import growth, ranges
from ffengine.reaxff.evaluation import Evaluation
from ffengine.reaxff.field import Field
from ffengine.reaxff.layout import Layout
from ffengine.reaxff.nn_evaluation import NetworkEvaluation
from ffengine.reaxff.nn_field import NetworkField

MAX_TAPER_RADIUS = 30.0  # Å


class ReaxFF(TablePotential):
    """A reactive force field from a library.

    Forces are the exact gradient of the energy. With ``charge_response=False`` they are LAMMPS's instead, which
    holds the charges fixed when it differentiates, and has one stray derivative for π bonds to heavy elements.

    With ``networks=True``, a classical field grows into a ReaxFF-nn model, which imitates it until it is fitted.
    """

    def __init__(self, library: Library, *, charge_response: bool = True, networks: bool = False):
        if networks and not (isinstance(library, NetworkLibrary) and library.document.get("m")):
            classical = ReaxFF(library)
            library = growth.grow(classical, classical._field_of_elements)
        needs = reaxff_requirements(library)
        super().__init__(library, reaxff_tables(library))
        self.charge_model = needs.charges
        self.equilibrates_charges = needs.charges != "none"
        self.charge_response = charge_response
        self.elements = [symbol for (symbol,) in self.loaded["atoms"].keys]
        self._data_shows_charges = False
        self._field: tuple[object, Field] | None = None

    @property
    def is_nn(self) -> bool:
        """Whether the library is in the ReaxFF-nn format, and so follows I-ReaxFF rather than LAMMPS."""
        return isinstance(self.library, NetworkLibrary)

    @property
    def taper_radii(self) -> tuple[float, float]:
        general = self.tables["general"].detach().flatten()
        lower, upper = (
            float(general[self.loaded["general"].columns.index(f"taper_{end}")]) for end in ("lower", "upper")
        )
        if not (lower < upper and 0 < upper <= MAX_TAPER_RADIUS):
            raise FFEngineError(
                f"{self.library.name}: the taper radii are {lower:g} and {upper:g} Å; the upper must be the larger, "
                f"and between 0 and {MAX_TAPER_RADIUS:g} Å"
            )
        return lower, upper

    def interactions(self, batch: Batch) -> Energy:
        layout, kinds = self._layout(batch)
        field = self._field_for(layout, batch.first_order)
        evaluation = (NetworkEvaluation if isinstance(field, NetworkField) else Evaluation)(batch, field, kinds)
        terms = evaluation.bonded_terms(lammps_forces=not self.charge_response)
        pair_terms, charges = evaluation.nonbonded_terms(self.charge_model, self.charge_response)
        return Energy(terms | pair_terms, charges, bond_orders=Term(evaluation.orders[0], evaluation.bonded))

    def prepared(self, frames: Sequence[Atoms], labels: Collection[str]) -> Self:
        """Forces on lone molecules cannot tell charges from bonds, and a fit to them would make charges unphysical."""
        model = copy.copy(self)
        model._data_shows_charges = bool({"charges", "dipole"} & {*labels}) or any(atoms.pbc.any() for atoms in frames)
        return model

    def ranges(self, table: str, row: int, elements: set[str]) -> dict[str, Range | str]:
        """General parameters act on every element, so by default they move only if ``elements`` has them all."""
        held = set() if self._data_shows_charges else {"chi", "eta", "gamma", "bond_softness", "softness_cutoff"}
        if table == "general" and not elements >= {*self.elements} - {"X"}:
            held = set(self.loaded[table].columns)
        if table == "torsions" and self.loaded[table].keys[row][1:3] == ("H", "H"):
            held = set(self.loaded[table].columns)  # such bond orders hover at the threshold, where the energy jumps
        return ranges.of_row(table, self.loaded[table], self.tables[table][row].numpy(force=True), held, self.is_nn)

    def export_library(self, note: str | None = None) -> Library:
        return with_values(self.library, self.current_tables(), note or self.provenance)

    def _layout(self, batch: Batch) -> tuple[Layout, np.ndarray]:
        key = (Layout, id(self.loaded))
        if key not in batch.cache:
            numbers, kinds = np.unique(batch.numbers, return_inverse=True)
            layout = Layout(self.loaded, numbers, swap_torsions=self.is_nn)
            layout.check_covers(batch, kinds, self.library.name, self.elements)
            batch.cache[key] = layout, kinds, self.loaded  # holding the tables keeps their id from being reused
        if not self.equilibrates_charges and batch.total_charge.any():
            raise FFEngineError(
                f"{batch.names[int((batch.total_charge != 0).argmax())]} has a net charge, but {self.library.name} "
                "is a field without charges"
            )
        return batch.cache[key][:2]

    def _field_of_elements(self, numbers: list[int]) -> Field:
        return self._field_for(Layout(self.loaded, np.array(numbers)), first_order=True)

    def _field_for(self, layout: Layout, first_order: bool) -> Field:
        """The coefficients, kept from the last call while no gradient must reach the parameters and none changed."""
        dtype = torch.float64 if compiles_for(self.device) else self.dtype
        make = NetworkField if self.is_nn else Field
        if not first_order:
            return make(self, layout, self.taper_radii[1], dtype)
        key, kept = (layout.symbols, dtype, self.device, self.fingerprint()), self._field
        if kept is None or kept[0] != key:
            with torch.no_grad():
                self._field = kept = key, make(self, layout, self.taper_radii[1], dtype)
        return kept[1]
