"""Which properties a fit's data speaks of, and what it implies for the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy.linalg
from ase.data import chemical_symbols

from ffengine.core.potential import Potential
from ffengine.fitting.data.dataset import Dataset
from ffengine.properties.composition import Composition, as_matrix, balance, compositions, compositions_of
from ffengine.properties.property import Property
from ffengine.properties.relaxation import Effort
from ffengine.properties.species import valence
from ffengine.properties.survey import on_cpu, values_where_possible

SAMPLED_ATOMS = 50_000
MOST_SPECIES = 1500  # the rarest beyond this count as not shown
MOST_ALIKE, MOST_BREADTH = 250, 8  # frames of the same species that count, and sets of them
FEWEST_FRAMES = 3  # of one composition; a molecule can seem to break in one frame by chance
# eV: how far a starting field's bond may be off, how far it must be to count, and the least noise of an energy.
BOND_ERROR, CLEAR_ERROR, LEAST_NOISE = 0.8, 0.5, 0.05


class Coverage:
    """The data speaks of a shape if it holds that species. It speaks of an energy if its own energies add up to it: one
    molecule says nothing of reactions, and a solid says nothing of cohesion until there is a lone atom beside it."""

    def __init__(self, frames: Dataset, properties: Sequence[Property]):
        stride = 1 + frames.sizes.sum() // SAMPLED_ATOMS
        sample = list(frames[[place % stride == 0 or x.is_lone_atom for place, x in enumerate(frames.outlines)]])
        found, known = compositions([frame.atoms for frame in sample]), compositions_of(properties)
        self._species = {species for each in (*found, *known.values()) for species in each.species}
        self._n_alike = [stride * n for n in Counter(frozenset(each.species) for each in found).values()]
        self._frames = [
            (x, own) for x, own in zip(sample, found, strict=True) if "energy" in x.outline.labels and not x.zero
        ]
        counts = Counter(frozenset(own.species.items()) for _, own in self._frames)
        self._frames = [
            (frame, own)
            for frame, own in self._frames
            if len(own.species) == 1 or len(frame.atoms) == 2 or counts[frozenset(own.species.items())] >= FEWEST_FRAMES
        ]
        self._sums = [(x, own) for x in properties if (own := balance(x, known))]
        # The elements whose free atoms the data sets against bonded ones, in frames or in cohesive energies.
        self._free = {number for frame, own in self._frames if frame.outline.is_lone_atom for number in own.elements}
        self._free |= {number for found, own in self._sums if found.kind == "cohesive" for number in own.bonding}
        energies = [own for _, own in (*self._frames, *self._sums)]
        common = Counter(species for each in energies for species in each.species).most_common(MOST_SPECIES)
        self._columns = [species for species, _ in common]
        distinct = {frozenset(x.species.items()): x for x in energies if x.species.keys() <= set(self._columns)}
        self._span = np.zeros((len(self._columns), 0))
        if distinct and self._columns:
            self._span = scipy.linalg.orth(as_matrix([x.species for x in distinct.values()], self._columns).T)

    @property
    def breadth(self) -> float:
        """How many times the evidence of frames of one molecule or solid the data holds.

        A force field's errors are systematic, so more frames of the same species soon add nothing.
        """
        return float(np.clip(np.minimum(self._n_alike, MOST_ALIKE).sum() / MOST_ALIKE, 1, MOST_BREADTH))

    def speaks_of(self, properties: Sequence[Property]) -> np.ndarray:
        known, columns, spoken = compositions_of(properties), set(self._columns), []
        for found in properties:
            is_shown = all(known[each.parent or each].species.keys() <= self._species for each in found.structures)
            own = balance(found, known)
            if is_shown and own is not None:
                vector = as_matrix([own.species], self._columns)[0]
                beyond = np.linalg.norm(vector - self._span @ (vector @ self._span))
                is_shown = own.species.keys() <= columns and bool(beyond <= 1e-6 * np.linalg.norm(vector))
            spoken.append(is_shown)
        return np.array(spoken, bool)

    def implied_changes(self, start: Potential, properties: Sequence[Property]) -> np.ndarray:
        """How each energy should change, if the starting model's errors on the data are those of its atoms and bonds.

        Data that finds the O-H bond of water too weak thus also speaks, in part, of every molecule that has one. The
        errors per atom and per bond come from a ridge regression, and those of bonds count only if they are large.
        """
        rows, misses, noise = self._misses(start)
        keys = list(
            dict.fromkeys(key for x in rows for key in x.bonding if isinstance(key, tuple) or key in self._free)
        )
        if not keys:
            return np.zeros(len(properties))
        elements = list(dict.fromkeys(number for each in rows for number in each.elements))
        zeros = as_matrix([x.elements for x in rows], elements) / noise[:, None]
        both = np.column_stack([as_matrix([x.bonding for x in rows], keys), misses]) / noise[:, None]
        if elements:
            both -= zeros @ np.linalg.lstsq(zeros, both)[0]
        is_bond = np.array([isinstance(key, tuple) for key in keys])
        widths = [BOND_ERROR * (max(valence(chemical_symbols[x]), 1) if isinstance(x, int) else 1) for x in keys]
        design = both[:, :-1]
        errors = np.linalg.solve(design.T @ design + np.diag(np.power(widths, -2.0)), design.T @ both[:, -1])
        sizes = np.sqrt(np.mean((design @ errors) ** 2 * noise**2))
        errors *= np.where(is_bond, errors**2 / (errors**2 + CLEAR_ERROR**2), sizes**2 / (sizes**2 + CLEAR_ERROR**2))
        known = compositions_of(properties)
        balances = [balance(found, known) for found in properties]
        return as_matrix([own.bonding if own else {} for own in balances], keys) @ errors

    def _misses(self, start: Potential) -> tuple[list[Composition], np.ndarray, np.ndarray]:
        """Reference minus model, with its noise: for the frames of each composition, and for each sum of energies."""
        rows: list[Composition] = []
        misses: list[float] = []
        noise: list[float] = []
        if self._frames:
            energies = start.evaluate([frame.atoms for frame, _ in self._frames], forces=False)["energy"]
            alike: dict[frozenset, list[tuple[Composition, float]]] = {}
            for (frame, own), energy in zip(self._frames, energies.tolist(), strict=True):
                alike.setdefault(frozenset(own.species.items()), []).append(
                    (own, frame.labels["energy"].item() - energy)
                )
            for members in alike.values():
                own, values = members[0][0], [miss for _, miss in members]
                rows.append(own)
                misses.append(float(np.median(values)))
                noise.append(float(np.std(values)) + LEAST_NOISE * sum(own.elements.values()))
        sums = [found for found, _ in self._sums]
        found_values = values_where_possible(on_cpu(start), sums, Effort(iterations=50))[0]
        for (found, own), value in zip(self._sums, found_values, strict=True):
            if np.isfinite(value):
                rows.append(own)
                misses.append((found.reference or 0.0) - value)
                noise.append(found.sigma + 4 * LEAST_NOISE)
        return rows, np.array(misses), np.array(noise)
