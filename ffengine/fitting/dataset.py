"""Structures with reference values."""

from __future__ import annotations

import hashlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from scipy.spatial import KDTree

from ffengine.core.batch import frame_names, total_charge
from ffengine.fitting.config import DataOptions
from ffengine.fitting.labels import find_labels, unit_factors
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.parsers.structure_files import read_structures

Source = str | PathLike[str] | Atoms | Iterable[Any]

FEWEST_FRAMES_TO_SPLIT = 20


@dataclass(frozen=True)
class Frame:
    atoms: Atoms  # in Å, without calculator or constraints
    name: str
    labels: dict[str, np.ndarray]  # in eV, Å and e: [atoms, k] or [1, k]
    keys: dict[str, str]  # what each label was called
    weight: float = 1.0


class Dataset(Sequence[Frame]):
    """Labelled frames. Slice it, index it with a list, or add two together."""

    def __init__(self, frames: Iterable[Frame]):
        self.frames = list(frames)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self.frames[index]
        return Dataset(self.frames[i] for i in np.arange(len(self))[index])

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.frames)

    def __add__(self, other: Dataset) -> Dataset:
        return Dataset(self.frames + other.frames)

    def __str__(self) -> str:
        sizes = [len(frame.atoms) for frame in self]
        atoms = f"{min(sizes)} to {max(sizes)}" if min(sizes) < max(sizes) else sizes[0]
        found = Counter(item for frame in self for item in frame.keys.items())
        lines = [f"  {label} from {key!r} in {count} frames" for (label, key), count in found.items()]
        return "\n".join([f"{len(self)} frames of {atoms} atoms ({' '.join(self.elements)})", *lines])

    @property
    def structures(self) -> list[Atoms]:
        return [frame.atoms for frame in self]

    @property
    def elements(self) -> list[str]:
        return [chemical_symbols[z] for z in np.unique(np.concatenate([frame.atoms.numbers for frame in self]))]

    def split(self, fraction: float, seed: int, groups: Sequence[Any] | None = None) -> tuple[Dataset, Dataset]:
        """Training and validation frames. One frame of every group (by default, formula) always trains."""
        if groups is None:
            groups = [np.sort(frame.atoms.numbers).tobytes() for frame in self]
        order = np.random.default_rng(seed).permutation(len(self))
        essential = set({groups[index]: index for index in order}.values())
        count = round(fraction * len(self)) if len(self) >= FEWEST_FRAMES_TO_SPLIT else 0
        aside = set([index for index in order if index not in essential][:count])
        return self[[i for i in range(len(self)) if i not in aside]], self[sorted(aside)]

    def digest(self) -> str:
        """Changes with any number that a fit would read."""
        digest = hashlib.sha256()
        for frame in self:
            atoms = frame.atoms
            scalars = [frame.weight, total_charge(atoms, frame.name)]
            for part in (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, scalars, *frame.labels.values()):
                digest.update(np.asarray(part).tobytes())
        return digest.hexdigest()


def read_dataset(*sources: Source | Dataset, **options: str | None) -> Dataset:
    """Read files that ASE knows, or ``ase.Atoms``, with their energies, forces, stress, charges and dipoles.

    Labels are found under their usual names. The options, those of ``[data]`` in a fit's configuration, name other
    keys (``energy_key="E_pbe"``) and declare other units (``energy_unit="hartree"``, ``length_unit="bohr"``).
    """
    settings = DataOptions.checked(options, "read_dataset")
    items = list(_flatten(sources))
    loose_names, frames = iter(frame_names(len(items))), []
    for item in items:
        if isinstance(item, Frame):
            frames.append(item)
        elif isinstance(item, Atoms):
            frames.append(_label(item, next(loose_names), settings))
        else:
            read = [_label(atoms, f"{item}, frame {i}", settings) for i, atoms in enumerate(read_structures(item))]
            _require_labels(read, str(item))
            frames += read
    _require_labels(frames, "the data")
    if not any(isinstance(item, Frame) for item in items):
        _require_keys(frames, settings)
        for suspicion in _suspicions(frames):
            warnings.warn(suspicion, FFEngineWarning, stacklevel=2)
    return Dataset(frames)


def _flatten(source: Any) -> Iterator[Any]:
    if isinstance(source, str | PathLike | Atoms | Frame):
        yield source
    elif isinstance(source, Iterable):
        for part in source:
            yield from _flatten(part)
    else:
        raise FFEngineError(f"data must be file names or ase.Atoms, got {type(source).__name__}")


def _label(atoms: Atoms, name: str, options: DataOptions) -> Frame:
    try:
        factors = unit_factors(atoms, options)
        found = find_labels(atoms, options, factors)
        weight = atoms.info.get("config_weight", 1.0)
        if not (isinstance(weight, int | float | np.number) and 0 <= weight < np.inf):
            raise FFEngineError(f"config_weight must be a number, zero or more, got {weight!r}")
    except FFEngineError as error:
        raise FFEngineError(f"{name}: {error}") from None
    bare = atoms.copy()
    del bare.constraints
    bare.positions *= factors["length"]
    bare.cell.array[:] *= factors["length"]
    keys, labels = ({label: pair[part] for label, pair in found.items()} for part in (0, 1))
    return Frame(bare, name, labels, keys, float(weight))  # type: ignore[arg-type]


def _require_labels(frames: list[Frame], name: str) -> None:
    if not any(frame.labels for frame in frames):
        raise FFEngineError(
            f"{name} has no energies, forces, stress, charges or dipoles under their usual names. "
            f"Its keys are: {_keys_of(frames)}. Name the right ones with energy_key, forces_key and so on."
        )


def _require_keys(frames: list[Frame], options: DataOptions) -> None:
    used = {key.lower() for frame in frames for key in frame.keys.values()}
    for option, key in options.model_dump(exclude_none=True).items():
        if option.endswith("_key") and key.lower() not in used and not (option == "virial_key" and "stress" in used):
            raise FFEngineError(f"no frame has the {option} {key!r}. The data's other keys are: {_keys_of(frames)}.")


def _keys_of(frames: list[Frame]) -> str:
    keys = {key for frame in frames for key in (*frame.atoms.info, *frame.atoms.arrays, *frame.keys.values())}
    return ", ".join(sorted(keys - {"numbers", "positions"})) or "none"


def _suspicions(frames: list[Frame]) -> Iterator[str]:
    """Signs, in a sample of frames, that the data is not in the units it is taken to be in."""
    sample = frames[:: max(1, len(frames) // 50)]

    def typical(label: str, measure: Any) -> float:
        return float(np.median([measure(f.labels[label], f.atoms) for f in sample if label in f.labels] or [0.0]))

    # An atom's all-electron energy is close to −0.51 Z^2.4 Hartree.
    if (
        0.93
        < typical("energy", lambda energy, atoms: energy.item() / (-0.51 * (atoms.numbers**2.4).sum() - 1e-9))
        < 1.1
    ):
        yield "The energies look like Hartree, but are read as eV. If they are Hartree, set energy_unit='hartree'."
    if typical("forces", lambda forces, _: np.sqrt(np.mean(forces**2))) > 10:
        yield "Typical forces are over 10 eV/Å. If they are in kcal/mol/Å or kJ/mol/Å, set energy_unit or forces_unit."
    if typical("stress", lambda stress, _: np.abs(stress).max()) > 1:
        yield "Typical stresses are over 1 eV/Å³ (160 GPa). If they are in GPa or kbar, set stress_unit."
    if typical("charges", lambda charges, atoms: abs(charges.sum() - total_charge(atoms, "a frame"))) > 0.1:
        yield "The reference charges do not sum to the frames' total charge. Set total_charge in each frame."
    if np.median([_closest_contact(frame.atoms) for frame in sample if len(frame.atoms) > 2] or [0.0]) > 1.5:
        yield "No atoms are close enough to bond. If the positions are in Bohr, set length_unit='bohr'."


def _closest_contact(atoms: Atoms) -> float:
    """The shortest distance between atoms, over the sum of their covalent radii."""
    positions = np.nan_to_num(atoms.positions, posinf=0, neginf=0)  # evaluation reports such frames
    distances, nearest = KDTree(positions).query(positions, k=[2])
    radii = covalent_radii[atoms.numbers]
    return float((distances[:, 0] / (radii + radii[nearest[:, 0]])).min())
