"""Typing molecules with a library's fragments and templates, and completing what the library lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from rdkit import Chem

from ffengine.libraries import find_library
from ffengine.opls import molecules, topology
from ffengine.opls.analogy import Analogies
from ffengine.opls.assignment import Assignment, Gap, Interaction, TypedStructure
from ffengine.opls.charges import complete_charges
from ffengine.opls.generic_torsions import Context, bond_character
from ffengine.opls.lookup import FORMULA_KINDS, Lookup, Parameters
from ffengine.opls.molecules import CACHED_MOLECULES, Mixture, Molecule
from ffengine.opls.patterns import Pattern, PatternSet
from ffengine.opls.reference import Reference
from ffengine.parsers import Entry, Library, read_library
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.model import Key

if TYPE_CHECKING:
    from ase import Atoms

Place = tuple[int, ...]
Estimator = Callable[[Place, Key, Parameters | None], Parameters | None]  # atoms, their types, the row for those

UNTYPED = "?"
ESTIMATES = "estimates"  # the field of a fragment that lists which of its molecule's values are estimated
HOW_TO_ADD = "Add templates and rows for these to a .frc file that includes the library (docs/typing.md shows how)"


class Typer:
    """Types molecules with one library, each distinct molecule once.

    With ``strict``, a molecule that would need an estimate is refused.
    """

    def __init__(self, library: str | PathLike[str] | Library = "oplsaa", *, strict: bool = False):
        self.library = library if isinstance(library, Library) else read_library(find_library(library))
        self.strict = strict
        self.lookup = Lookup(self.library)
        fragments = list(self.library.entries("fragments").values())
        whole = [entry for entry in fragments if ESTIMATES in entry.values]
        self.fragments = PatternSet(
            [
                Pattern(entry, entry.values["SMARTS"], entry.source)
                for entry in fragments
                if ESTIMATES not in entry.values
            ]
        )
        skeletons = ((entry, *molecules.canonical_skeleton(str(entry.values.get("SMILES")))) for entry in whole)
        self._whole_molecules = {skeleton: (entry, order) for entry, skeleton, order in skeletons}
        self.analogies = Analogies(self.lookup, {name for entry in whole for name in entry.values["atom types"]})
        self.assign = lru_cache(CACHED_MOLECULES)(lambda molecule: _Completion(self, molecule).run())

    @cached_property
    def templates(self) -> PatternSet[str]:
        entries = self.library.entries("templates").items()
        return PatternSet([Pattern(name, text, e.source) for (name,), e in entries for text in e.values["smarts"]])

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (self.library, self.strict)

    def __deepcopy__(self, memo: object) -> Typer:
        return self  # nothing in it ever changes

    def __call__(self, structure: str | Chem.Mol | Atoms | Mixture) -> TypedStructure:
        """Type a SMILES, an RDKit molecule or an ``ase.Atoms``. Whatever is left incomplete is an error."""
        typed = self.attempt(structure)
        if refusal := self.refusal(typed):
            raise FFEngineError(refusal)
        return typed

    def attempt(self, structure: str | Chem.Mol | Atoms | Mixture) -> TypedStructure:
        """Like calling the typer, but an incomplete result is returned, with its ``status`` and ``gaps``."""
        mixture = as_mixture(structure)
        return TypedStructure(mixture, [self.assign(molecule) for molecule in mixture.groups])

    def refusal(self, typed: TypedStructure) -> str | None:
        """One message with all the gaps of a structure that this typer does not accept."""
        if typed.status == "exact" or (typed.status == "estimated" and not self.strict):
            return None
        names = ", ".join(assignment.molecule.name for assignment in typed.assignments if assignment.gaps)
        gaps = "".join(f"\n  {gap}" for gap in typed.describe_gaps(with_estimates=typed.status == "failed"))
        alternative = ", or leave out strict to have them estimated" if typed.status == "estimated" else ""
        return f"{self.library.name} does not cover {names}:{gaps}\n{HOW_TO_ADD}{alternative}."

    def fragments_in(self, molecule: Molecule) -> Iterator[tuple[Entry, Sequence[int]]]:
        """Each fragment with its atoms. Those written for one whole molecule are found by name, not by search."""
        yield from ((pattern.label, atoms) for pattern, atoms in self.fragments.occurrences(molecule))
        if self._whole_molecules and molecule.skeleton[0] in self._whole_molecules:
            entry, order = self._whole_molecules[molecule.skeleton[0]]
            yield entry, [atom for _, atom in sorted(zip(order, molecule.skeleton[1], strict=True))]

    def accepts(self, name: str, molecule: Molecule, atom: int) -> bool:
        """Whether a type is of the atom's element, and has Lennard-Jones parameters."""
        return self.lookup.elements.get(name) == molecule.symbols[atom] and bool(self.lookup.find("nonbond", (name,)))


def _rebuild(library: Library, strict: bool) -> Typer:
    return Typer(library, strict=strict)


def as_mixture(structure: str | Chem.Mol | Atoms | Mixture) -> Mixture:
    if isinstance(structure, Mixture):
        return structure
    if isinstance(structure, str):
        return molecules.mixture_from_smiles(structure.strip())
    if isinstance(structure, Chem.Mol):
        return molecules.mixture_from_rdkit(structure)
    from ffengine.opls import perception  # ASE and SciPy take longer to load than a molecule to type

    if not isinstance(structure, perception.Atoms):
        raise FFEngineError(f"expected SMILES, an RDKit molecule or ase.Atoms, got {type(structure).__name__}")
    return perception.mixture_of(structure)


class _Completion:
    """The assignment of one molecule, step by step."""

    def __init__(self, typer: Typer, molecule: Molecule):
        self.typer, self.lookup, self.analogies = typer, typer.lookup, typer.analogies
        self.molecule, self.reference = molecule, Reference(molecule)
        self.result = Assignment(molecule, [UNTYPED] * len(molecule), [""] * len(molecule))
        self.guessed: set[int] = set()
        self.fragment_charges: dict[int, float] = {}
        self._characters: dict[Place, tuple[str, bool]] = {}
        self._places: dict[tuple[str, str], list[tuple[int, ...]]] = {}

    def run(self) -> Assignment:
        self._match_templates()
        self._match_fragments()
        self._guess_types()
        if all(estimate for _, estimate in self._places):
            self.result.lennard_jones = [row for t in self.result.types if (row := self.lookup.find("nonbond", (t,)))]
            self._assign_charges()
            self.result.terms = {
                "bond": self._terms("bond", self.molecule.bonds, self._estimate_bond),
                "angle": self._angles(),
                "torsion": self._terms("torsion", topology.torsions(self.molecule), self._estimate_torsion),
                "improper": self._impropers(),
            }
        self.result.gaps += [Gap(what, places, estimate) for (what, estimate), places in self._places.items()]
        return self.result

    def _note(self, what: str, atoms: tuple[int, ...], estimate: str) -> None:
        self._places.setdefault((what, estimate), []).append(atoms)

    def _match_templates(self) -> None:
        for pattern, atoms in self.typer.templates.matches(self.molecule):
            for atom in atoms:
                if self.typer.accepts(pattern.label, self.molecule, atom):
                    self.result.types[atom], self.result.typed_by[atom] = pattern.label, pattern.smarts

    def _match_fragments(self) -> None:
        recorded: list[str] = []
        for entry, atoms in self.typer.fragments_in(self.molecule):
            names = entry.values["atom types"]
            if len(names) != len(atoms):
                raise entry.row.error(f"the fragment {entry.key[0]} needs one atom type for each atom of its SMARTS")
            if not all(self.typer.accepts(name, self.molecule, atom) for name, atom in zip(names, atoms, strict=True)):
                continue
            for place, atom in enumerate(atoms):
                self.result.types[atom], self.result.typed_by[atom] = names[place], f"fragment {entry.key[0]}"
                self.fragment_charges.pop(atom, None)
            self.fragment_charges.update(zip(atoms, entry.values.get("charges", ()), strict=False))
            recorded += entry.values.get(ESTIMATES, ())
        for text in dict.fromkeys(map(str, recorded)):
            what, _, estimate = text.partition(": ")
            self.result.gaps.append(Gap(what, [], estimate or "estimated"))

    def _guess_types(self) -> None:
        for atom, name in enumerate(self.result.types):
            if atom in self.molecule.radicals:
                self._note(f"OPLS has no type for a radical, {self.molecule.surroundings(atom)}", (atom,), "")
            elif name == UNTYPED:
                nearest = self.analogies.nearest_type(self.reference, atom)
                self._note(
                    f"type of {self.molecule.surroundings(atom)}", (atom,), f"nearest type {nearest}" if nearest else ""
                )
                self.result.types[atom], self.result.typed_by[atom] = nearest or UNTYPED, "nearest type"
                self.guessed.add(atom)

    def _assign_charges(self) -> None:
        given = np.full(len(self.molecule), np.nan)
        for atom in range(len(given)):
            if atom in self.fragment_charges:
                given[atom] = self.fragment_charges[atom]
            elif terms := self._charge_terms(atom):
                given[atom] = sum(row.values[column] for row, column in terms)
                self.result.charge_terms += [(atom, row, column) for row, column in terms]
        self.result.charges, repairs = complete_charges(self.reference, given)
        self.result.gaps += [Gap("charges", [(atom,) for atom in repair.atoms], repair.reason) for repair in repairs]

    def _charge_terms(self, atom: int) -> list[tuple[Parameters, int]]:
        """The entries that add up to an atom's charge; none if the library does not give it."""
        types, partners = self.result.types, self.molecule.neighbours[atom]
        if atom in self.guessed and not (self.molecule.numbers[atom] == 1 and self.molecule.numbers[partners[0]] == 6):
            return []
        own = [(row, 0) for row in [self.lookup.find("charge", (types[atom],))] if row]
        if not self.lookup.rows["bond_increments"]:
            return own
        increments = [found for other in partners if (found := self.lookup.increment(types[atom], types[other]))]
        return own + increments if own or len(increments) == len(partners) else []

    def _terms(self, family: str, places: Sequence[Place], estimate: Estimator) -> list[Interaction]:
        """The library's row where it has one and all the types are exact, and else an estimate."""
        terms, types, find, is_exact = [], self.result.types, self.lookup.find, self.guessed.isdisjoint
        for atoms in places:
            row = find(family, key := itemgetter(*atoms)(types))
            if not (row and is_exact(atoms)):
                row = estimate(atoms, key, row)
                if row is None or row.is_estimate:
                    self._note(f"{family} {' '.join(min(key, key[::-1]))}", atoms, row.source if row else "")
            if row:
                terms.append(Interaction(atoms, row))
        return terms

    def _estimate_bond(self, atoms: Place, key: Key, row: Parameters | None) -> Parameters | None:
        return self.analogies.harmonic("bond", key, row, self.reference.length(*atoms))

    def _estimate_angle(self, atoms: Place, key: Key, row: Parameters | None) -> Parameters | None:
        if len(self.molecule.neighbours[atoms[1]]) > 4:
            return None
        return self.analogies.harmonic("angle", key, row, self.reference.angle(*atoms))

    def _estimate_torsion(self, atoms: Place, key: Key, row: Parameters | None) -> Parameters | None:
        if (axis := atoms[1:3]) not in self._characters:
            self._characters[axis] = bond_character(self.reference, *axis)
        groups = itemgetter(*atoms)(self.reference.groups)
        context = Context(*self._characters[axis], min(groups, groups[::-1]))
        return self.analogies.torsion(context, row, self.guessed.isdisjoint(axis))

    def _angles(self) -> list[Interaction]:
        """A centre with over four neighbours needs a formula: one rest angle cannot serve both cis and trans."""
        terms = self._terms("angle", topology.angles(self.molecule), self._estimate_angle)
        if max(map(len, self.molecule.neighbours)) > 4:
            for atoms, row, _ in terms:
                if len(self.molecule.neighbours[atoms[1]]) > 4 and row.kind not in FORMULA_KINDS:
                    self._note(f"angle formula for {self.molecule.surroundings(atoms[1])}", atoms, "")
        return terms

    def _impropers(self) -> list[Interaction]:
        """OPLS gives many three-connected types no improper, so only guessed ones count as lacking it."""
        terms, types = [], self.result.types
        for centre, outer in enumerate(self.molecule.neighbours):
            if len(outer) == 3:
                row = self.lookup.find("improper", itemgetter(*outer[:2], centre, outer[2])(types))
                if not row and centre in self.guessed and (row := self.analogies.improper(self.reference, centre)):
                    self._note(f"improper at {types[centre]}", (centre,), row.source)
                if row:
                    ways = topology.impropers(self.molecule, centre)
                    terms += [Interaction(atoms, row, 1 / len(ways)) for atoms in ways]
        return terms
