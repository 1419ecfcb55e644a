"""The reference values of one file of properties."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ffengine.properties.property import Property
from ffengine.properties.structure import Structure

_LIKE_LABELS = {"charge": "charges"} | dict.fromkeys(
    [
        "force",
        "rms_force",
        "distance",
        "angle",
        "torsion",
        "cell_length",
        "cell_angle",
        "elastic",
        "frequency",
        "hessian",
    ],
    "forces",
)


@dataclass(frozen=True)
class PropertySet:
    path: Path
    properties: list[Property]
    left_out: list[str]  # a note for each line that cannot be used

    def __str__(self) -> str:
        kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(x.kind for x in self.properties).items())
        n_relaxed = sum(structure.relaxed or bool(structure.movable.any()) for structure in self.structures)
        return (
            f"{len(self.properties)} reference values ({kinds})\n"
            f"  on {len(self.structures)} structures ({' '.join(self.elements)}), {n_relaxed} of them relaxed"
        )

    @cached_property
    def structures(self) -> list[Structure]:
        """Those that were given; others may be derived from them."""
        return list(dict.fromkeys(each.parent or each for found in self.properties for each in found.structures))

    @property
    def elements(self) -> list[str]:
        return sorted({symbol for structure in self.structures for symbol in structure.atoms.symbols})

    @property
    def labels(self) -> set[str]:
        """What it shows of a model, in the words of frames where they have one."""
        kinds = {found.kind for found in self.properties}
        return kinds | {_LIKE_LABELS.get(kind, "energy") for kind in kinds}

    def digest(self) -> str:
        """Changes with any number that a fit would read."""
        digest = hashlib.sha256(repr([(x.name, x.kind, x.reference, x.sigma) for x in self.properties]).encode())
        for structure in self.structures:
            atoms = structure.atoms
            for part in (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, structure.movable):
                digest.update(np.asarray(part).tobytes())
        return digest.hexdigest()
