"""A typed molecule: its types, charges and terms, and what among them is estimated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ffengine.opls import topology
from ffengine.opls.lookup import Parameters
from ffengine.opls.molecules import Mixture, Molecule
from ffengine.opls.reference import LINEAR
from ffengine.parsers.errors import FFEngineError

_LISTED = 6  # atoms or interactions named in one gap


class Interaction(NamedTuple):
    atoms: tuple[int, ...]
    parameters: Parameters
    weight: float = 1.0


@dataclass(frozen=True)
class Gap:
    """Something that the library lacks, and what stands in for it."""

    what: str
    places: Sequence[tuple[int, ...]]  # atoms of the molecule, one tuple for each occurrence
    estimate: str  # empty if there is none

    def describe(self, index: Sequence[Any], with_estimate: bool = True) -> str:
        """``index`` gives the caller's number or name for each atom."""
        places = sorted(
            {min(named, named[::-1]) for place in self.places if (named := tuple([index[a] for a in place]))}
        )
        listed = ", ".join("-".join(map(str, place)) for place in places[:_LISTED])
        more = f" and {len(places) - _LISTED} more" if len(places) > _LISTED else ""
        text = (
            f"{self.what} (atom{'s' * (len(places) > 1 or len(places[0]) > 1)} {listed}{more})" if places else self.what
        )
        return f"{text}: {self.estimate or 'cannot be estimated'}" if with_estimate else text


@dataclass(eq=False)
class Assignment:
    """Everything is in the molecule's canonical atom order."""

    molecule: Molecule
    types: list[str]
    typed_by: list[str]  # the pattern or rule behind each type
    charges: np.ndarray = field(default_factory=lambda: np.zeros(0))
    charge_terms: list[tuple[int, Parameters, int]] = field(default_factory=list)  # atom, row and column in its charge
    lennard_jones: list[Parameters] = field(default_factory=list)
    terms: dict[str, list[Interaction]] = field(default_factory=dict)  # bond, angle, torsion and improper
    gaps: list[Gap] = field(default_factory=list)

    @property
    def status(self) -> str:
        if not self.gaps:
            return "exact"
        return "estimated" if all(gap.estimate for gap in self.gaps) else "failed"

    @cached_property
    def torsions(self) -> list[Interaction]:
        """Those that are evaluated: a dihedral across a straight angle is undefined."""
        straight = {
            atoms[1]
            for atoms, row, _ in self.terms["angle"]
            if row.kind == "quadratic_angle" and row.values[0] > LINEAR
        }
        return [term for term in self.terms["torsion"] if straight.isdisjoint(term.atoms[1:3])]

    def evaluated(self, family: str) -> list[Interaction]:
        return self.torsions if family == "torsion" else self.terms[family]

    @cached_property
    def close_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The excluded pairs and the 1-4 pairs, each [pairs, 2]."""
        excluded, scaled = (np.array(pairs, int).reshape(-1, 2) for pairs in topology.close_pairs(self.molecule))
        return excluded, scaled

    @cached_property
    def constraints(self) -> list[tuple[int, int, float]]:
        """The pairs of atoms that rigid bonds and angles hold at a distance, and that distance in Å."""
        fixed = {frozenset(atoms): row.values[0] for atoms, row, _ in self.terms["bond"] if row.kind == "rigid_bond"}
        for (i, j, k), row, _ in self.terms["angle"]:
            if row.kind == "rigid_angle":
                a, b = fixed.get(frozenset((i, j))), fixed.get(frozenset((j, k)))
                if a is None or b is None:
                    raise FFEngineError(f"{row.source}: a rigid angle needs both of its bonds in #rigid_bond; add them")
                fixed[frozenset((i, k))] = math.sqrt(a * a + b * b - 2 * a * b * math.cos(math.radians(row.values[0])))
        return [(min(pair), max(pair), distance) for pair, distance in fixed.items()]


@dataclass(frozen=True, eq=False)
class TypedStructure:
    """The molecules of one input with their assignments. ``types`` and ``charges`` are in the input's atom order."""

    mixture: Mixture
    assignments: list[Assignment]

    @property
    def groups(self) -> list[tuple[Assignment, np.ndarray]]:
        """Each distinct molecule, with the atoms of its copies."""
        return list(zip(self.assignments, self.mixture.groups.values(), strict=True))

    @property
    def smiles(self) -> str:
        return self.mixture.smiles

    @property
    def status(self) -> str:
        """``exact``, ``estimated`` or ``failed``: the worst among the molecules."""
        return max((a.status for a in self.assignments), key=["exact", "estimated", "failed"].index)

    @property
    def types(self) -> list[str]:
        return self.mixture.per_atom([a.types for a in self.assignments]).tolist()

    @property
    def charges(self) -> np.ndarray:
        if self.status == "failed":
            return np.zeros(0)
        return self.mixture.per_atom([a.charges for a in self.assignments])

    @property
    def gaps(self) -> list[str]:
        """What was estimated and from what. Atoms are those of each molecule's first copy."""
        return self.describe_gaps(with_estimates=True)

    def describe_gaps(self, with_estimates: bool) -> list[str]:
        return [
            (f"{assignment.molecule.name}: " if len(self.assignments) > 1 else "") + gap.describe(index, with_estimates)
            for assignment, copies in self.groups
            for index in [copies[0].tolist()]
            for gap in assignment.gaps
        ]
