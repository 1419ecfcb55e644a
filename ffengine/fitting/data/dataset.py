"""Structures with reference values."""

from __future__ import annotations

import hashlib
import itertools
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from scipy.spatial import KDTree

from ffengine.core.batch import total_charge
from ffengine.fitting.config import DataOptions
from ffengine.fitting.data.database import ROWS_PER_QUERY, Database, StoredFrame
from ffengine.fitting.data.dft_output import read_calculations
from ffengine.fitting.data.frames import Amendment, Frame, Outline, labelled
from ffengine.parsers.errors import FFEngineError, FFEngineWarning

Source = str | PathLike[str] | Atoms | Iterable[Any]

STREAMED_BYTES = 32 * 2**20  # databases that are larger than this, taken together, stay on disk
SAMPLED_FRAMES = 50


class Dataset(Sequence[Frame]):
    """Labelled frames, in memory or on disk. Slice it, index it with a list, or add two together."""

    def __init__(self, frames: Iterable[Frame | StoredFrame]):
        self.frames: list[Any] = list(frames)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self._load([int(index)])[0]
        return Dataset(self.frames[i] for i in np.arange(len(self))[index])

    def __iter__(self) -> Iterator[Frame]:
        for start in range(0, len(self), ROWS_PER_QUERY):
            yield from self._load(range(start, min(start + ROWS_PER_QUERY, len(self))))

    def __add__(self, other: Dataset) -> Dataset:
        return Dataset(self.frames + other.frames)

    def __str__(self) -> str:
        if not self:
            return "0 frames"
        fewest, most = self.sizes.min(), self.sizes.max()
        atoms = f"{fewest} to {most}" if fewest < most else most
        found = Counter(item for outline in self.outlines for item in outline.keys)
        lines = [f"  {label} from {key!r} in {count} frames" for (label, key), count in found.items()]
        where = ", read from disk as they are needed" * self.streams
        return "\n".join([f"{len(self)} frames of {atoms} atoms ({' '.join(self.elements)}){where}", *lines])

    @cached_property
    def outlines(self) -> list[Outline]:
        return [frame.outline for frame in self.frames]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([outline.n_atoms for outline in self.outlines], int)

    @cached_property
    def streams(self) -> bool:
        return any(isinstance(frame, StoredFrame) for frame in self.frames)

    @property
    def structures(self) -> Any:
        """A list of ``ase.Atoms``; if they are on disk, a sequence that reads them."""
        return _Structures(self) if self.streams else [frame.atoms for frame in self]

    @property
    def elements(self) -> list[str]:
        return [chemical_symbols[z] for z in sorted(set().union(*{outline.formula for outline in self.outlines}))]

    @property
    def labels(self) -> set[str]:
        return {label for outline in set(self.outlines) for label in outline.labels}

    @property
    def files(self) -> list[str]:
        """The names of the files that the frames came from."""
        return list(dict.fromkeys(Path(path).name for path in dict.fromkeys(self.paths) if path))

    @cached_property
    def paths(self) -> list[str]:
        """Each frame's file, or "" if it came from none."""
        return [
            str(frame.database.path) if isinstance(frame, StoredFrame) else frame.name.rpartition(", frame ")[0]
            for frame in self.frames
        ]

    def amended(self, amendments: Mapping[int, Amendment]) -> Dataset:
        """With the frames at these places changed."""
        frames = list(self.frames)
        for place, amendment in amendments.items():
            frame = frames[place]
            if isinstance(frame, StoredFrame):
                outline = self[place].amended(amendment).outline
                frames[place] = frame._replace(outline=outline, amendments=(*frame.amendments, amendment))
            else:
                frames[place] = frame.amended(amendment)
        return Dataset(frames)

    def take(self, places: Iterable[int]) -> list[Frame]:
        """These frames, as a fit compares with them."""
        return self._load(places)

    def sample(self, count: int = SAMPLED_FRAMES) -> list[Frame]:
        """A few frames from all over the set."""
        return self._load(range(0, len(self), max(1, len(self) // count)))

    def _load(self, places: Iterable[int]) -> list[Frame]:
        loaded: list[Frame] = []
        entries: Any = (self.frames[place] for place in places)
        for database, run in itertools.groupby(entries, lambda frame: getattr(frame, "database", None)):
            alike = list(run)
            if database is None:
                loaded += alike
                continue
            for stored, frame in zip(alike, database.load(each.row for each in alike), strict=True):
                loaded.append(reduce(Frame.amended, stored.amendments, frame))
        return loaded

    def digest(self) -> str:
        """Changes with any number that a fit would read."""
        digest = hashlib.sha256()
        for frame in self:
            atoms = frame.atoms
            scalars = [frame.weight, total_charge(atoms, frame.name)]
            for part in (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, scalars, *frame.labels.values()):
                digest.update(np.asarray(part).tobytes())
        return digest.hexdigest()


class _Structures(Sequence[Atoms]):
    def __init__(self, dataset: Dataset):
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        return (
            [frame.atoms for frame in self._dataset[index]] if isinstance(index, slice) else self._dataset[index].atoms
        )

    def __iter__(self) -> Iterator[Atoms]:
        return (frame.atoms for frame in self._dataset)


def read_dataset(*sources: Source | Dataset, **options: str | None) -> Dataset:
    """Read files that ASE knows, or ``ase.Atoms``, with their energies, forces, stress, charges and dipoles.

    Labels are found under their usual names. The options, those of ``[data]`` in a fit's configuration, name other
    keys (``energy_key="E_pbe"``) and declare other units (``energy_unit="hartree"``, ``length_unit="bohr"``).
    Large ASE databases stay on disk.
    """
    settings, items = DataOptions.checked(options, "read_dataset"), list(flattened(sources))
    on_disk = sum(Path(item).stat().st_size for item in items if _is_database(item) and Path(item).is_file())
    frames: list[Frame | StoredFrame] = []
    n_loose = 0
    for item in items:
        if isinstance(item, Frame | StoredFrame):
            frames.append(item)
        elif isinstance(item, Atoms):
            frames.append(labelled(item, f"frame {n_loose}", settings))
            n_loose += 1
        else:
            frames += _require_labels(_read_file(item, settings, on_disk > STREAMED_BYTES), str(item)).frames
    dataset = _of_head(_require_labels(Dataset(frames), "the data"), settings.head)
    if not any(isinstance(item, Frame | StoredFrame) for item in items):
        _require_keys(dataset, settings)
        for suspicion in _suspicions(dataset.sample()):
            warnings.warn(suspicion, FFEngineWarning, stacklevel=2)
    return dataset


def _of_head(dataset: Dataset, head: str | None) -> Dataset:
    heads = [outline.zero for outline in dataset.outlines]
    if head is None or not any(heads):
        return dataset
    if head not in heads:
        raise FFEngineError(f"no frame has the head {head!r}; the data has {', '.join(sorted(set(heads) - {''}))}")
    return dataset[[each in (head, "") for each in heads]]


def _is_database(item: Any) -> bool:
    return isinstance(item, str | PathLike) and Path(item).suffix.lower() == ".db"


def _read_file(path: str | PathLike[str], options: DataOptions, streamed: bool) -> Dataset:
    if not _is_database(path):
        return Dataset(
            labelled(atoms, f"{path}, frame {i}", options) for i, atoms in enumerate(read_calculations(path))
        )
    database = Database(Path(path), options)
    return Dataset(database.stored_frames() if streamed else (frame for _, frame in database.frames()))


def flattened(source: Any, also: tuple[type, ...] = ()) -> Iterator[Any]:
    """The files, structures, frames and objects of the classes ``also`` in any nest of lists."""
    if isinstance(source, (str, PathLike, Atoms, Frame, StoredFrame, *also)):
        yield source
    elif isinstance(source, Dataset):
        yield from source.frames
    elif isinstance(source, Iterable):
        for part in source:
            yield from flattened(part, also)
    else:
        raise FFEngineError(f"data must be file names or ase.Atoms, got {type(source).__name__}")


def _require_labels(dataset: Dataset, name: str) -> Dataset:
    if not dataset.labels:
        raise FFEngineError(
            f"{name} has no energies, forces, stress, charges or dipoles under their usual names. "
            f"Its keys are: {_keys_of(dataset)}. Name the right ones with energy_key, forces_key and so on."
        )
    return dataset


def _require_keys(dataset: Dataset, options: DataOptions) -> None:
    used = {key.lower() for outline in set(dataset.outlines) for _, key in outline.keys}
    for option, key in options.model_dump(exclude_none=True).items():
        if option.endswith("_key") and key.lower() not in used and not (option == "virial_key" and "stress" in used):
            raise FFEngineError(f"no frame has the {option} {key!r}. The data's other keys are: {_keys_of(dataset)}.")


def _keys_of(dataset: Dataset) -> str:
    keys = {key for frame in dataset.sample() for key in (*frame.atoms.info, *frame.atoms.arrays, *frame.keys.values())}
    return ", ".join(sorted(map(str, keys - {"numbers", "positions"}))) or "none"


def _suspicions(sample: list[Frame]) -> Iterator[str]:
    """Signs, in a sample of frames, that the data is not in the units it is taken to be in."""

    def typical(label: str, measure: Any) -> float:
        return float(np.median([measure(f.labels[label], f.atoms) for f in sample if label in f.labels] or [0.0]))

    if 0.93 < typical("energy", lambda energy, atoms: all_electron_ratio(energy.item(), atoms.numbers)) < 1.1:
        yield "The energies look like Hartree, but are read as eV. If they are Hartree, set energy_unit='hartree'."
    if typical("forces", lambda forces, _: np.sqrt(np.mean(forces**2))) > 10:
        yield "Typical forces are over 10 eV/Å. If they are in kcal/mol/Å or kJ/mol/Å, set energy_unit or forces_unit."
    if typical("stress", lambda stress, _: np.abs(stress).max()) > 1:
        yield "Typical stresses are over 1 eV/Å³ (160 GPa). If they are in GPa or kbar, set stress_unit."
    if typical("charges", lambda charges, atoms: abs(charges.sum() - total_charge(atoms, "a frame"))) > 0.1:
        yield "The reference charges do not sum to the frames' total charge. Set total_charge in each frame."
    if np.median([closest_contact(frame.atoms) for frame in sample if len(frame.atoms) > 2] or [0.0]) > 1.5:
        yield "No atoms are close enough to bond. If the positions are in Bohr, set length_unit='bohr'."


def all_electron_ratio(energy: float, numbers: Sequence[int]) -> float:
    """Near 1 for a total energy in Hartree, since an atom's is close to −0.51 Z^2.4."""
    return energy / (-0.51 * float((np.asarray(numbers) ** 2.4).sum()) - 1e-9)


def closest_contact(atoms: Atoms) -> float:
    """The shortest distance between atoms, over the sum of their covalent radii."""
    positions = np.nan_to_num(atoms.positions, posinf=0, neginf=0)  # evaluation reports such frames
    distances, nearest = KDTree(positions).query(positions, k=[2])
    radii = covalent_radii[atoms.numbers]
    return float((distances[:, 0] / (radii + radii[nearest[:, 0]])).min())
