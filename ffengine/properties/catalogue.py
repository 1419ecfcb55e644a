"""The properties that ``check`` reports for a set of elements, with their reference values."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from ase import Atoms
from ase.data import atomic_numbers

from ffengine.properties import crystals, molecules, references
from ffengine.properties.phases import Pair, Phases, is_covered
from ffengine.properties.property import Property
from ffengine.properties.prototypes import PROTOTYPES, Phase
from ffengine.properties.structure import Structure

MOST_HEAVY_ATOMS = 2  # in a molecule whose shape is reported, but for those below
_ALSO_SHAPES = ("CO2", "C6H6", "CH3OCH3", "HCOOH", "SO2", "NO2", "CF4", "CH3NO2", "H2CCl2", "SiF4")
_FACES = {"fcc": [(1, 1, 1), (1, 0, 0)], "bcc": [(1, 1, 0), (1, 0, 0)], "diamond": [(1, 1, 1)], "hcp": [(0, 0, 1)]}


def of_molecules(elements: Collection[str], pairs: Collection[Pair] | None) -> Iterator[Property]:
    """Without ``pairs``, for a model whose bonds are fixed: the shapes of closed-shell molecules alone."""
    structures = {symbol: molecules.lone_atom(symbol) for symbol in elements}
    for name in references.molecule_names():
        atoms = references.molecule(name)
        usable = not references.is_radical(name) if pairs is None else is_covered(atoms, pairs)
        if usable and set(atoms.symbols) <= set(elements):
            structures[name] = Structure(name, atoms)
    named = {name: structure for name, structure in structures.items() if name not in atomic_numbers}
    if pairs is not None:
        for reaction in references.REACTIONS:
            terms = references.terms_of(reaction)
            if all(name in structures for _, name in terms):
                found = molecules.energy_of(reaction, "reaction", [(count, structures[name]) for count, name in terms])
                energy = -sum(count * references.atomisation_energy(name) for count, name in terms)
                yield replace(found, reference=energy, source=references.G2)
        for name, structure in named.items():
            energy = references.atomisation_energy(name)
            yield replace(molecules.atomisation(structure), reference=energy, source=references.G2)
    for name, structure in named.items():
        if (structure.atoms.numbers > 1).sum() <= MOST_HEAVY_ATOMS or name in _ALSO_SHAPES:
            yield from (replace(x, source=references.MP2) for x in molecules.shape(structure, distinct=True))


def of_crystals(phases: Phases) -> Iterator[Property]:
    for phase, crystal in phases.crystals.items():
        if len(phase.elements) > 1:
            yield crystals.formation_energy(crystal, phases.elements)
            yield crystals.lattice_constant(crystal)
        elif crystal is phases.elements[phase.elements[0]]:
            yield from _of_element(phase, crystal)
            others = (x for key, x in phases.crystals.items() if key.elements == phase.elements and x is not crystal)
            yield from (crystals.formation_energy(other, phases.elements) for other in others)


def _of_element(phase: Phase, crystal: Structure) -> Iterator[Property]:
    symbol, is_cubic = phase.elements[0], PROTOTYPES[phase.prototype].is_cubic
    is_own = references.ground_state(symbol) == phase.prototype
    a, c = references.lattice_constants(phase) or (None, None)
    yield _measured(crystals.lattice_constant(crystal), a)
    if not is_cubic:
        yield _measured(crystals.lattice_constant(crystal, 2), c)
    cohesive = references.COHESIVE_ENERGIES[symbol] if is_own else None
    yield _measured(crystals.cohesive_energy(crystal), cohesive, references.KITTEL)
    yield _measured(crystals.bulk_modulus(crystal), references.bulk_modulus(symbol) if is_own else None)
    for row, column in [(0, 0), (0, 1), (3, 3)] if is_cubic else [(0, 0), (0, 1), (0, 2), (2, 2), (3, 3)]:
        yield crystals.elastic_constant(crystal, row, column)
    yield crystals.vacancy_energy(crystal)
    for face in _FACES.get(phase.prototype, ()):
        yield crystals.surface_energy(crystal, face)


def _measured(found: Property, value: float | None, source: str = references.MEASURED) -> Property:
    return replace(found, reference=value, source=source if value else "")


def hot_gas(candidates: Collection[Structure]) -> Atoms | None:
    """A box of eight small molecules, with as many of the elements as they can hold."""
    small = sorted((x.atoms for x in candidates if 1 < len(x.atoms) <= 9), key=lambda atoms: -len(set(atoms.symbols)))
    chosen: list[Atoms] = []
    for atoms in small:
        if not set(atoms.symbols) <= {symbol for each in chosen for symbol in each.symbols}:
            chosen.append(atoms)
    chosen += small[:: max(1, len(small) // 8)]
    if not chosen:
        return None
    gas = Atoms(cell=[12.0] * 3, pbc=True)
    for corner in range(8):
        atoms = chosen[corner % len(chosen)].copy()
        atoms.translate([6.0 * (corner >> axis & 1) for axis in range(3)] - atoms.positions.mean(0))
        gas += atoms
    return gas
