"""Types and bonded terms by analogy, for what a library lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ffengine.opls import generic_torsions
from ffengine.opls.generic_torsions import BY_BOND, Context
from ffengine.opls.lookup import KCAL_PER_MOL, Lookup, Parameters
from ffengine.opls.reference import Reference
from ffengine.parsers.model import Key

TOLERANCE = {"bond": 0.035, "angle": 5.0}  # Å and degrees by which a borrowed rest value may miss the natural one
_WEIGHTS = {"bond": np.array([1, 1]), "angle": np.array([1, 2, 1])}  # of a mismatch in each place
_OTHER_ELEMENT = 4  # mismatches of class that one mismatch of element is worth
_IMPROPERS = {"a carbonyl carbon": 21.0, "an aromatic carbon": 5.0}  # kcal/mol


class Analogies:
    """Estimates from one library. Types in ``private`` belong to single molecules and lend nothing."""

    def __init__(self, lookup: Lookup, private: set[str]):
        self._lookup, self._private = lookup, private
        self._estimates: dict[object, Parameters | None] = {}
        self.increments: Mapping[str, Sequence[float]] | None = None  # of the generic torsions; None: those that ship

    def nearest_type(self, reference: Reference, atom: int) -> str | None:
        """The stand-in of the atom's generic kind, or else a type of its element with the nearest connections."""
        molecule, lookup = reference.molecule, self._lookup
        symbol, degree, preferred = (
            molecule.symbols[atom],
            len(molecule.neighbours[atom]),
            reference.groups[atom].nearest,
        )
        if degree and lookup.elements.get(preferred) == symbol and lookup.find("nonbond", (preferred,)):
            return preferred
        misfits = {
            name: abs(int(count) - degree)
            for name, count in lookup.connections.items()
            if lookup.elements[name] == symbol and name not in self._private and lookup.find("nonbond", (name,))
            if count.isdecimal() and (count == "0") == (degree == 0)
            if degree or ((charge := lookup.find("charge", (name,))) and charge.values[0] == molecule.charge)
        }
        return min(misfits, key=misfits.__getitem__, default=None)

    def harmonic(
        self, family: str, types: Key, found: Parameters | None, natural: tuple[float, str]
    ) -> Parameters | None:
        """A bond or angle: the row ``found`` for the stand-in types if its rest value suits, else the nearest row."""
        if found and found.kind.startswith("quadratic") and abs(found.values[0] - natural[0]) <= TOLERANCE[family]:
            return found
        classes = self._lookup.classes(family, types)
        key = (min(classes, classes[::-1]), natural)
        if key not in self._estimates:
            self._estimates[key] = self._nearest_row(family, key[0], *natural)
        return self._estimates[key]

    def torsion(self, context: Context, found: Parameters | None, centre_is_exact: bool) -> Parameters | None:
        """The row ``found`` for the stand-in types where it suits the central bond, else a generic torsion."""
        if found:
            planarity, expected = found.values[1] / KCAL_PER_MOL, BY_BOND[context.bond][1]
            suits = expected / 2 <= planarity <= 2 * expected if expected else planarity < 2
            if centre_is_exact or (suits and context.in_ring):
                return found
        if context not in self._estimates:
            increments = generic_torsions.fitted_increments() if self.increments is None else self.increments
            values = generic_torsions.amplitudes(context, increments) * KCAL_PER_MOL
            self._estimates[context] = Parameters("torsion_opls", tuple(values.tolist()), context.describe())
        return self._estimates[context]

    def improper(self, reference: Reference, centre: int) -> Parameters | None:
        group = reference.groups[centre]
        if not group.is_planar or group.name == "aniline":
            return None
        like = "a carbonyl carbon" if group.family.endswith("2") else "an aromatic carbon"
        return self._estimates.setdefault(
            like, Parameters("improper_opls", (_IMPROPERS[like] * KCAL_PER_MOL,), f"the OPLS-AA value for {like}")
        )

    def _nearest_row(self, family: str, classes: Key, natural: float, origin: str) -> Parameters | None:
        rows, keys, elements, rest = self._donors[family]
        if not rows:
            return None
        wanted = [self._codes.get(name, -1) for name in classes]
        wanted_elements = [self._codes.get(self._element(name), -1) for name in classes]
        mismatches = ((keys != wanted) + _OTHER_ELEMENT * (elements != wanted_elements)) @ _WEIGHTS[family]
        best = int(np.argmin(mismatches + np.abs(rest - natural) / TOLERANCE[family]))
        donor = rows[best]
        source = f"{' '.join(donor.key)} ({donor.source})"
        if abs(donor.values[0] - natural) <= TOLERANCE[family] and (elements[best] == wanted_elements).all():
            return Parameters(donor.kind, donor.values, f"the row {source}")
        return Parameters(
            donor.kind, (natural, donor.values[1]), f"the stiffness of {source}, rest value from {origin}"
        )

    def _element(self, name: str) -> str:
        return "element " + self._class_elements.get(name, "")

    @cached_property
    def _class_elements(self) -> dict[str, str]:
        lookup = self._lookup
        members = ((row, lookup.elements.get(name, "")) for name, row in lookup.equivalents.items())
        return {name: element for row, element in members for name in row.values()} | lookup.elements

    @cached_property
    def _codes(self) -> dict[str, int]:
        names = {*self._class_elements, *map(self._element, self._class_elements)}
        return {name: code for code, name in enumerate(sorted(names))}

    @cached_property
    def _donors(self) -> dict[str, tuple[list[Parameters], np.ndarray, np.ndarray, np.ndarray]]:
        """For bonds and angles: every row read both ways, the codes of its classes and elements, and its rest value."""
        donors = {}
        for family in TOLERANCE:
            rows = [row for row in self._lookup.rows[f"quadratic_{family}"] if self._private.isdisjoint(row.key)]
            keys = [row.key for row in rows] + [row.key[::-1] for row in rows]
            donors[family] = (
                rows * 2,
                np.array([[self._codes.get(name, -2) for name in key] for key in keys]),
                np.array([[self._codes.get(self._element(name), -2) for name in key] for key in keys]),
                np.array([row.values[0] for row in rows * 2]),
            )
        return donors
