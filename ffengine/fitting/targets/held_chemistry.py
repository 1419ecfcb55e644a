"""What the anchor holds: molecules, curves and crystals of a field's own elements, as the starting field has them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from ase import Atoms

from ffengine.core.batch import Batch
from ffengine.core.potential import Potential
from ffengine.fitting.data.coverage import Coverage
from ffengine.properties import crystals, molecules
from ffengine.properties.phases import Pair, Phases, dimer, evaluable_pairs, find_phases, is_covered
from ffengine.properties.property import Property
from ffengine.properties.prototypes import scaled
from ffengine.properties.relaxation import Effort, Minimum
from ffengine.properties.species import Species, geometry_of, small_species, smiles_of
from ffengine.properties.structure import Structure
from ffengine.properties.survey import Minima, values_where_possible
from ffengine.reaxff.conventions import BOND_RANGE

# Springs keep each molecule in its conformer, and so a few iterations find its energy to a hundredth of its tolerance.
RELAXATION = Effort(tether=1.0, iterations=15, tolerance=0.02, negligible=0.01)
MOST_ATOMS = 1800  # of all the molecules
SHAPED_ATOMS = 6  # molecules with up to this many atoms have their shapes held, as do chains such as propane
STRETCHES = (0.8, 1.0, 1.12, 1.3, 1.7, 2.2)  # of a bond, times its length
SCALES = (0.9, 0.95, 1.05, 1.09, 1.15)  # of an element's own crystal, times its lattice
# Tolerances, in the units of each kind.
MOLECULE, PER_HEAVY_ATOM, CURVE, BOND, ANGLE, CRYSTAL, LATTICE = 0.06, 0.05, 0.3, 0.04, 6.0, 0.06, 0.015
STEP = 1e-4  # eV
SPOKEN_OF = 5.0  # times the tolerance
OF_CURVE, OF_PHASE = 0.35, 0.12  # a point of a curve, or a crystal, may move by this share of its height more


@dataclass(frozen=True)
class HeldChemistry:
    properties: list[Property]  # with the starting field's values as their references
    starts: Minima  # each structure is given at its minimum, and this holds its inverse Hessian

    @classmethod
    def of(
        cls, model: Potential, elements: Sequence[str], involving: Collection[str], shown: Collection[str]
    ) -> HeldChemistry:
        """What contains one of the elements ``involving``. Molecules of those ``shown`` by the data come first."""
        pairs = evaluable_pairs(model, elements)
        phases = find_phases(model, pairs, involving, primitive=True)
        species = dict(_molecules(elements, involving, shown, pairs))
        given = [*species.values(), *phases.crystals.values(), *phases.elements.values()]
        relaxed, starts = _relaxed(model, list(dict.fromkeys(given)))
        phases = Phases(
            {symbol: relaxed[each] for symbol, each in phases.elements.items() if each in relaxed},
            {phase: relaxed[each] for phase, each in phases.crystals.items() if each in relaxed},
        )
        properties = [
            found for each, structure in species.items() if structure in relaxed
            for found in _of_molecule(each, relaxed[structure])
        ]  # fmt: skip
        properties += _of_crystals(phases, involving)
        properties += [_step(pair) for pair in sorted(pairs, key=sorted) if pair & {*involving}]
        values = values_where_possible(model, properties, RELAXATION)[0]
        known = [replace(x, reference=value) for x, value in zip(properties, values, strict=True) if np.isfinite(value)]
        return cls(_with_tolerances(known), starts)

    def yielding_to(self, coverage: Coverage, start: Potential) -> HeldChemistry:
        """Where the data speaks, the data wins: references move as it implies, and what it shows is held loosely."""
        spoken_of, changes = coverage.speaks_of(self.properties), coverage.implied_changes(start, self.properties)
        widening = np.sqrt(coverage.breadth)
        properties = [
            replace(
                x,
                reference=x.reference + change,
                tolerance=np.hypot(x.sigma * (SPOKEN_OF if spoken else widening), change / 4),
            )
            for x, spoken, change in zip(self.properties, spoken_of, changes, strict=True)
        ]
        return replace(self, properties=properties)

    @property
    def structures(self) -> list[Atoms]:
        """The molecules, the points of their curves, and the crystals."""
        structures = dict.fromkeys(each for found in self.properties for each in found.structures)
        return [each.atoms for each in structures if len(each.atoms) > 1 or each.atoms.pbc.any()]


def rough_molecules(elements: Sequence[str]) -> list[Atoms]:
    """Closed-shell ones, unrelaxed, for a model that has no reactions to relax them with."""
    found = (geometry_of(species) for species in small_species(elements) if species.is_saturated)
    return [atoms for atoms in found if atoms is not None]


def _molecules(
    elements: Sequence[str], involving: Collection[str], shown: Collection[str], pairs: Collection[Pair]
) -> Iterator[tuple[Species, Structure]]:
    """Those of the data's elements come first, and then the simplest with others, while there is room."""

    def rank(species: Species) -> tuple[int, int]:
        others = len(species.elements - {*shown})
        return (0, 0) if not others or len(species.symbols) <= 2 else (others, len(species.symbols))

    room = MOST_ATOMS
    for species in sorted((x for x in small_species(elements) if x.elements & {*involving}), key=rank):
        atoms = geometry_of(species) if species.n_atoms <= room else None
        if atoms is not None and is_covered(atoms, pairs):
            room -= len(atoms)
            yield species, Structure(smiles_of(species), atoms)


def _relaxed(model: Potential, given: list[Structure]) -> tuple[dict[Structure, Structure], dict[Structure, Minimum]]:
    """Those that reach a minimum, each given there."""
    energies = [molecules.energy_of(each.name, "energy", [(1.0, each)]) for each in given]
    values, minima = values_where_possible(model, energies, Effort(iterations=100, tolerance=0.005))
    relaxed, starts = {}, {}
    for structure, value in zip(given, values, strict=True):
        minimum = minima[structure]
        if np.isfinite(value) and minimum.force < 0.2:
            relaxed[structure] = own = replace(structure, atoms=structure.at(minimum.freedom))
            starts[own] = Minimum(np.zeros(own.size), minimum.inverse_hessian)
    return relaxed, starts


def _of_molecule(species: Species, structure: Structure) -> Iterator[Property]:
    n_heavy = len(species.symbols)
    yield replace(molecules.atomisation(structure), tolerance=MOLECULE + PER_HEAVY_ATOM * (n_heavy - 1))
    is_chain = n_heavy == 3 and species.is_saturated and [order for *_, order in species.bonds] == [1, 1]
    if len(structure.atoms) <= SHAPED_ATOMS or is_chain:
        for found in molecules.shape(structure, distinct=True):
            yield replace(found, tolerance=BOND if found.kind == "distance" else ANGLE)
    if n_heavy <= 2 and (species.is_saturated or species.n_atoms == 2):
        yield from _curve(structure)


def _curve(molecule: Structure) -> Iterator[Property]:
    """The bond between the first two atoms is pulled apart, and each takes its hydrogens along."""
    atoms = molecule.atoms
    moving = [
        1,
        *(b if a == 1 else a for a, b in molecules.bonds(Batch.from_atoms([atoms])).T if 1 in (a, b) and a * b),
    ]
    for stretch in STRETCHES:
        pulled = atoms.copy()
        pulled.positions[moving] += (stretch - 1) * (atoms.positions[1] - atoms.positions[0])
        point = Structure(f"{molecule.name} stretched {stretch:g} times", pulled, relaxed=False)
        yield molecules.energy_of(point.name, "relative", [(1.0, point), (-1.0, molecule)])


def _of_crystals(phases: Phases, involving: Collection[str]) -> Iterator[Property]:
    for phase, crystal in phases.crystals.items():
        if not {*phase.elements} & {*involving} or not {*phase.elements} <= phases.elements.keys():
            continue
        if crystal is phases.elements[phase.elements[0]]:
            yield from _equation_of_state(crystal)
            yield crystals.cohesive_energy(crystal)
        else:
            yield crystals.formation_energy(crystal, phases.elements)
        yield crystals.lattice_constant(crystal)


def _equation_of_state(crystal: Structure) -> Iterator[Property]:
    for scale in SCALES:
        point = Structure(f"{crystal.name} scaled {scale:g} times", scaled(crystal.atoms, scale), relaxed=False)
        yield molecules.energy_of(
            point.name, "relative", [(1 / len(point.atoms), point), (-1 / len(point.atoms), crystal)]
        )


def _step(pair: Pair) -> Property:
    """ReaxFF cuts every bond off at one distance, so a bond order that grows to reach it puts a step in the energy."""
    symbols, terms = dimer(pair).symbols, []
    for sign in (1, -1):
        atoms = Atoms(symbols, [[0, 0, 0], [BOND_RANGE - sign * 1e-6, 0, 0]])
        terms.append((sign, Structure(f"{symbols} at {BOND_RANGE:g} Å", atoms, relaxed=False)))
    return molecules.energy_of(f"{symbols} step", "energy", terms)


def _with_tolerances(properties: list[Property]) -> list[Property]:
    """What lies high is held loosely."""
    held, height = [], 0.0
    for found in properties:
        reference = found.reference or 0.0
        if found.kind == "relative":
            least, share = (CRYSTAL / 2, OF_PHASE) if found.structures[0].atoms.pbc.any() else (CURVE, OF_CURVE)
            found = replace(found, tolerance=least + share * abs(reference))
        elif found.kind == "energy":
            found = replace(found, tolerance=STEP + abs(reference) / 2)
        elif found.kind in ("cohesive", "formation", "phase"):
            height = 0.0 if found.kind == "cohesive" else max(reference, 0.0)
            found = replace(found, tolerance=CRYSTAL + OF_PHASE * height)
        elif found.kind == "cell_length":  # follows its crystal's energy
            found = replace(found, tolerance=LATTICE * reference * (1 + 4 * height))
        held.append(found)
    return held
