"""A network for some atoms, inside a classical environment."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from ase import Atoms

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy, Term
from ffengine.core.potential import Potential
from ffengine.core.rigid import RigidBonds
from ffengine.hybrid.capping import Capped
from ffengine.hybrid.composite import Composite, name_of, not_covered, with_own_cache
from ffengine.hybrid.cutting import BONDS_KEY, Choice, Cut, covalent_bonds, cut
from ffengine.hybrid.embedding import Coupling
from ffengine.opls.frames import located, stated
from ffengine.opls.layout import REACTIVE, Layout
from ffengine.opls.model import OPLS
from ffengine.opls.perception import mixture_of
from ffengine.parsers.errors import FFEngineError

EMBEDDINGS = ("mechanical", "electrostatic")


@dataclass
class _Plan:
    """What is kept while the atoms move."""

    capped: Capped
    frames: Sequence[Atoms]
    stated: list[tuple[str, ...]]
    layout: Layout | None = None
    coupling: Coupling | None = None


class Region(Composite):
    """E = classical(all) − classical(region) + network(region), each in the structure's own cell.

    ``atoms`` is a list of indices, or a SMARTS pattern whose matches count with their hydrogens. ``molecules`` lists
    whole molecules by SMILES or by index. A hydrogen caps each bond that is cut.

    The region meets its environment through the classical terms. With ``embedding="electrostatic"``, it does so with
    the network's charges. ``charge`` is the region's net charge, for a structure without formal charges.
    """

    def __init__(
        self,
        network: Potential,
        classical: Potential,
        atoms: Sequence[int] | np.ndarray | str | None = None,
        embedding: str = "mechanical",
        *,
        molecules: Sequence[int | str] | int | str | None = None,
        charge: float | None = None,
    ):
        if not isinstance(network, Potential) or not isinstance(classical, Potential):
            raise FFEngineError("a Region takes two models from ffengine.load: the network, then the classical one")
        if embedding not in EMBEDDINGS:
            raise FFEngineError(f"the embedding is {' or '.join(EMBEDDINGS)}, not {embedding!r}")
        if embedding == "electrostatic" and not isinstance(classical, OPLS):
            raise FFEngineError("electrostatic embedding needs the fixed charges of OPLS; use mechanical embedding")
        super().__init__([network, classical])
        self.choice, self.embedding, self.charge = Choice.of(atoms, molecules), embedding, charge

    @property
    def network(self) -> Any:
        return self.parts[0]

    @property
    def classical(self) -> Any:
        return self.parts[1]

    @property
    def name(self) -> str:
        return f"{name_of(self.network)} in {name_of(self.classical)}"

    @property
    def settings(self) -> dict[str, Any]:
        return vars(self.choice) | {"embedding": self.embedding, "charge": self.charge}

    def interactions(self, batch: Batch) -> Energy:
        """The classical terms of the whole, then "subtracted", "network" and, if electrostatic, "embedding"."""
        plan, energy = self._environment(batch)
        names = ["subtracted", "network"] + ["embedding"] * (self.embedding == "electrostatic")
        if plan.capped.is_empty:
            energy.terms |= dict.fromkeys(names, Term(batch.positions.new_zeros(batch.n_atoms)))
            return energy
        region, hosts = plan.capped.of(batch), plan.capped.host[None]
        inner = with_own_cache(region, "classical")
        inner.cache[REACTIVE] = np.ones(region.n_atoms, bool)
        low, high = self.classical(inner), self.network(with_own_cache(region, "network"))
        offsets = plan.capped.onto_hosts(high.terms.pop("offset").values - low.terms.pop("offset").values)
        energy.terms["offset"] = Term(energy.terms["offset"].values + offsets)
        added = [Term(-low.per_atom_terms(region).sum(1), hosts), Term(high.per_atom_terms(region).sum(1), hosts)]
        if self.embedding == "electrostatic":
            if high.charges is None:
                raise FFEngineError(f"{name_of(self.network)} predicts no charges; use mechanical embedding")
            assert plan.layout and energy.charges is not None
            plan.coupling = plan.coupling or Coupling(batch, plan.capped.mask, plan.layout, self.classical.nonbonded)
            change = plan.capped.onto_hosts(high.charges.double() - low.charges.double())
            added.append(Term(plan.coupling.energies(with_own_cache(batch, (Coupling, self)), change, energy.charges)))
            energy.charges = energy.charges + change
        for name, term in zip(names, added, strict=True):
            energy.terms[name if name not in energy.terms else f"{len(energy.terms)} {name}"] = term
        return energy

    def indices(self, atoms: Atoms) -> np.ndarray:
        """The atoms of a structure that are in the region."""
        return self._cuts(Batch.from_atoms([atoms], ["the structure"]))[0].inside

    def capped(self, atoms: Atoms) -> Atoms:
        """What the network sees of a structure: the region's atoms in order, then the link atoms."""
        batch = Batch.from_atoms([atoms], ["the structure"])
        (found,) = self._cuts(batch)
        if len(found.inside):
            found.capped.positions = Capped(batch, [found]).of(batch).positions.numpy()
        return found.capped

    def topology(self, atoms: Atoms) -> dict[str, Any]:
        """Entries for ``atoms.info`` that keep the region and its links as they are now, however the atoms move."""
        if "mapped_smiles" in atoms.info:
            return {}
        if self._typed or self.choice.needs_molecules:
            return {"mapped_smiles": mixture_of(atoms).mapped_smiles()}
        return {BONDS_KEY: covalent_bonds(atoms).ravel()}

    def constraints(self, atoms: Atoms) -> list[Any]:
        """The classical part's, except within the region, whose geometry is the network's."""
        inside, kept = self.indices(atoms), []
        for rigid in super().constraints(atoms):
            if (outer := ~np.isin(rigid.pairs, inside).all(axis=1)).any():
                kept.append(RigidBonds(rigid.pairs[outer], np.asarray(rigid.bondlengths)[outer]))
        return kept

    def prepared(self, frames: Sequence[Atoms], labels: Collection[str] = ()) -> Self:
        regions = [each.capped for each in self._cuts(Batch.from_atoms(frames)) if len(each.inside)]
        network = self.network.prepared(regions or frames, set(labels))
        return self.with_parts([network, self.classical.prepared(frames, set(labels))])

    def energy_groups(self, frames: Sequence[Atoms]) -> list[Hashable] | None:
        return self.classical.energy_groups(frames)

    @property
    def _typed(self) -> bool:
        return any(isinstance(part, OPLS) for part in self.classical.modules())

    def _environment(self, batch: Batch) -> tuple[_Plan, Energy]:
        """The plan is made again when the frames state other molecules, or OPLS finds that they have become others."""
        whole = with_own_cache(batch, (Region, self))
        plan: _Plan | None = whole.cache.get(_Plan)
        if plan and plan.frames is not batch.frames and plan.stated != list(map(stated, batch.frames)):
            plan = None
        if plan is None:
            whole.cache.clear()
            plan = whole.cache[_Plan] = self._plan(batch)
            whole.cache[REACTIVE] = plan.capped.mask
        energy = self.classical(whole)
        if isinstance(self.classical, OPLS):
            known, plan.layout = plan.layout, whole.cache[Layout, self.classical.typer]
            if known not in (None, plan.layout):
                del whole.cache[_Plan]
                return self._environment(batch)
        return plan, energy

    def _cuts(self, batch: Batch) -> list[Cut]:
        cuts = []
        for atoms, name, charge in zip(batch.frames, batch.names, batch.total_charge, strict=True):
            try:
                cuts.append(cut(atoms, self.choice, self._typed, charge, self.charge))
            except FFEngineError as error:
                raise located(error, name) from None
        return cuts

    def _plan(self, batch: Batch) -> _Plan:
        cuts = self._cuts(batch)
        for found, name in zip(cuts, batch.names, strict=True):
            if len(found.inside) and (refusal := not_covered(self.network, found.capped)):
                raise FFEngineError(f"{name}: the region {refusal}. Change the region, or use another network.")
        return _Plan(Capped(batch, cuts), batch.frames, list(map(stated, batch.frames)))
