"""Which crystals a model's elements form, and which of them the model prefers."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii

from ffengine.core.potential import Potential
from ffengine.properties import references
from ffengine.properties.molecules import energy_of
from ffengine.properties.prototypes import BINARY, ELEMENTAL, Phase, sized_for
from ffengine.properties.relaxation import Effort
from ffengine.properties.species import is_metal, valence
from ffengine.properties.structure import Structure
from ffengine.properties.survey import values_where_possible

NETWORK_FORMERS = ("B", "C", "Si", "Ge")
_FROM_CATION_TO_ANION = ("B", "Si", "Ge", "As", "Te", "P", "H", "C", "Se", "S", "I", "Br", "N", "Cl", "O", "F")

_OPEN = ("cristobalite", "rutile", "corundum")  # these have larger cells

Pair = frozenset[str]


class Phases(NamedTuple):
    elements: dict[str, Structure]  # each element's own state: its crystal, or else its diatomic molecule
    crystals: dict[Phase, Structure]


def dimer(pair: Collection[str], factor: float = 1.0) -> Atoms:
    """At this multiple of the sum of covalent radii."""
    symbols = sorted(pair, key=atomic_numbers.__getitem__)
    numbers = [atomic_numbers[symbols[end]] for end in (0, -1)]
    return Atoms(numbers, [[0, 0, 0], [factor * covalent_radii[numbers].sum(), 0, 0]])


def evaluable_pairs(model: Potential, elements: Sequence[str]) -> set[Pair]:
    """A field need not have rows for every pair of its elements."""
    pairs = [frozenset(pair) for pair in itertools.combinations_with_replacement(elements, 2)]
    energies = [energy_of("", "energy", [(1.0, Structure("a dimer", dimer(pair, 1.1), False))]) for pair in pairs]
    return set(itertools.compress(pairs, np.isfinite(values_where_possible(model, energies, Effort())[0])))


def is_covered(atoms: Atoms, pairs: Collection[Pair]) -> bool:
    symbols = [*atoms.symbols, *atoms.symbols] if atoms.pbc.any() else list(atoms.symbols)
    return all(frozenset(pair) in pairs for pair in set(itertools.combinations(symbols, 2)))


def is_solid(symbol: str) -> bool:
    return is_metal(symbol) or symbol in NETWORK_FORMERS


def find_phases(model: Potential, pairs: Collection[Pair], involving: Collection[str], primitive: bool) -> Phases:
    """The elemental crystals, and the binary ones with an element of ``involving``; an open structure only if it is
    the lowest of its formula. Those with a ``primitive`` cell are cheaper; the others have the usual axes."""
    order = sorted((symbol for pair in pairs if len(pair) == 1 for symbol in pair), key=_cation_first)
    candidates = [
        Phase((x,), name) for x in order if is_solid(x) for name in ELEMENTAL if name != "graphite" or x == "C"
    ]
    for first, second in itertools.combinations(order, 2):
        if {first, second} & {*involving} and frozenset((first, second)) in pairs and is_solid(first) and first != "C":
            candidates += [Phase((first, second), name) for name in BINARY if _suits(name, first, second)]
    sized = sized_for(model, candidates, primitive)
    per_atom = [energy_of("", "energy", [(1 / len(each.atoms), each)]) for each in sized.values()]
    energies = values_where_possible(model, per_atom, Effort(iterations=8))[0]
    lowest: dict[str, Phase] = {}
    for phase in (phase for _, phase in sorted(zip(energies, sized, strict=True), key=_energy_or_last)):
        lowest.setdefault(sized[phase].name.split()[0], phase)
    elements = {}
    for symbol in order:
        own = Phase((symbol,), references.ground_state(symbol) or "")
        if own in sized or symbol in lowest:
            elements[symbol] = sized[own if own in sized else lowest[symbol]]
        else:
            elements[symbol] = Structure(f"{symbol}2", dimer([symbol], 1.1))
    kept = [phase for phase in sized if phase.prototype not in _OPEN or phase in lowest.values()]
    return Phases(elements, {phase: sized[phase] for phase in kept})


def _energy_or_last(found: tuple[float, Phase]) -> float:
    return float(np.nan_to_num(found[0], nan=np.inf))


def _cation_first(symbol: str) -> tuple[int, int]:
    rank = _FROM_CATION_TO_ANION.index(symbol) if symbol in _FROM_CATION_TO_ANION else -1
    return rank, atomic_numbers[symbol]


def _suits(prototype: str, first: str, second: str) -> bool:
    """Only oxides and fluorides try the open structures, and wurtzite is left to zincblende."""
    if not valence(second) or prototype == "wurtzite":
        return False
    if prototype in _OPEN:
        return second in ("O", "F") and valence(first) > 1
    return is_metal(first) or second not in ("H", "F", "Cl", "Br", "I")
