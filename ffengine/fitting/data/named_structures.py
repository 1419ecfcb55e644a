"""The structures that the names in a table of targets stand for."""

from __future__ import annotations

import re
from collections import Counter
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from ffengine.fitting.config import DataOptions
from ffengine.fitting.data.dft_output import read_calculations
from ffengine.fitting.data.frames import labelled
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.records import Record
from ffengine.properties import references
from ffengine.properties.prototypes import BINARY, ELEMENTAL, Phase
from ffengine.properties.structure import BASE_AND_HEIGHT, LENGTHS, MAX_RELAXED_ATOMS, VOLUME, Structure, strains_of

_NAME_KEYS = ("name", "label", "config_type")
_STRUCTURE_SUFFIXES = (".extxyz", ".xyz", ".cif", ".pdb", ".mol2", ".vasp", ".traj", ".log", ".out", ".gjf", ".com")


class NamedStructures:
    """A name is looked for among the frames of the files given to ``add``, the files in the folder, and then the
    molecules and crystals that ffengine can build."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._frames: dict[str, Atoms] = {}
        self._made: dict[tuple[str, bool, bool], Structure] = {}

    def add(self, file: str, record: Record) -> None:
        frames = self._read(self._folder / file, record)
        key = next((key for key in _NAME_KEYS if all(key in atoms.info for atoms in frames)), None)
        if key is None:
            raise record.error(f"each frame of {file} needs a name=, a label= or a config_type= to be called by")
        names = [str(atoms.info[key]) for atoms in frames]
        name, count = Counter([*names, *self._frames]).most_common(1)[0]
        if count > 1:
            raise record.error(f"{count} frames are called {name!r}; give each a name= of its own")
        self._frames.update(zip(names, frames, strict=True))

    def knows(self, name: str, record: Record) -> bool:
        return self._given(name, record) is not None or name in references.molecule_names() or name in atomic_numbers

    def get(self, name: str, record: Record, relaxed: bool, crystal: bool = False) -> Structure:
        """The cell of a ``crystal`` relaxes too, and an element's symbol then stands for its crystal, not its atom."""
        key = name, relaxed, crystal
        if key not in self._made:
            self._made[key] = structure = self._make(name, record, relaxed, crystal)
            structure.source = record.source
            if relaxed and len(structure.atoms) > MAX_RELAXED_ATOMS:
                raise record.error(f"{name} has over {MAX_RELAXED_ATOMS} atoms, too many to relax inside a fit")
            if crystal and not structure.atoms.pbc.all():
                raise record.error(f"{name} is no crystal; give a periodic structure, or a name such as Si:diamond")
        return self._made[key]

    def _make(self, name: str, record: Record, relaxed: bool, crystal: bool) -> Structure:
        atoms = self._given(name, record)
        if atoms is not None:
            fixed = [i for each in atoms.constraints if type(each).__name__ == "FixAtoms" for i in each.get_indices()]
            atoms = labelled(atoms, name, DataOptions()).atoms
            modes = _modes(atoms) if crystal and atoms.pbc.all() else []
            return Structure(name, atoms, relaxed, strains_of(atoms, modes), fixed)
        if name.lower().startswith("smiles:"):
            from ffengine.opls.reading import embedded  # loads the typing rules' toolkit

            return Structure(name, embedded(name.partition(":")[2]), relaxed)
        if ":" in name or (crystal and name in atomic_numbers):
            phase = _phase(name, record)
            atoms = references.crystal_of(phase)
            return phase.structure(atoms) if relaxed else Structure(name, atoms, relaxed=False)
        if name in atomic_numbers:
            return Structure(name, Atoms(name))
        if name in references.molecule_names():
            return Structure(name, references.molecule(name), relaxed)
        known = [*self._frames, *(path.name for path in self._folder.iterdir()), *references.molecule_names()]
        hint = "".join(f" Is it {other}?" for other in get_close_matches(name, known, n=1))
        raise record.error(
            f"there is no structure {name[:40]!r}.{hint} Name a file beside the table, a frame of a file given on a "
            "'structures' line, a molecule of the G2 set such as CH4, or a SMILES such as smiles:CCO"
        )

    def _given(self, name: str, record: Record) -> Atoms | None:
        """Of a file with several frames, such as a relaxation's output, the last; or ``file@place``."""
        if name in self._frames:
            return self._frames[name]
        file, place = re.fullmatch(r"(.{1,200}?)(?:@(-?\d{1,9}))?", name[:200]).groups()  # type: ignore[union-attr]
        paths = [path for suffix in ("", *_STRUCTURE_SUFFIXES) if (path := self._folder / (file + suffix)).is_file()]
        if not paths:
            return None
        if len(paths) > 1 and paths[0].name != file:
            raise record.error(f"{file} could be {' or '.join(path.name for path in paths)}; give the whole name")
        frames = self._read(paths[0], record)
        if not -len(frames) <= int(place or -1) < len(frames):
            raise record.error(f"{paths[0].name} has {len(frames)} frames, counted from 0, so there is no {name}")
        return frames[int(place or -1)]

    @staticmethod
    def _read(path: Path, record: Record) -> list[Atoms]:
        try:
            return list(read_calculations(path))
        except FFEngineError as error:
            raise record.error(str(error)) from None


def _modes(atoms: Atoms) -> list[np.ndarray]:
    """Cell vectors of equal length stay equal, and the angles stay as they are."""
    a, b, c = atoms.cell.lengths()
    if not np.isclose(a, b, rtol=1e-4):
        return LENGTHS
    return VOLUME if np.isclose(a, c, rtol=1e-4) else BASE_AND_HEIGHT


def _phase(name: str, record: Record) -> Phase:
    formula, _, prototype = name.partition(":")
    elements = tuple(re.findall("[A-Z][a-z]?", formula))
    prototypes = {1: ELEMENTAL, 2: BINARY}.get(len(elements), {})
    if not prototypes or not set(elements) <= atomic_numbers.keys():
        raise record.error(f"{formula[:40]!r} is no formula of one or two elements; give the crystal as a file")
    phase = Phase(elements, prototype.lower() or references.ground_state(elements[0]) or "")
    if phase.prototype not in prototypes:
        raise record.error(f"write {formula}:STRUCTURE, with one of {', '.join(prototypes)}; or give a file")
    return phase
