"""All that a fit or a score compares a model with: labelled frames, and files of properties."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from ase import Atoms
from ase.data import atomic_numbers

from ffengine.fitting.config import DataOptions
from ffengine.fitting.data.dataset import Dataset, flattened, read_dataset
from ffengine.fitting.data.property_set import PropertySet
from ffengine.fitting.data.table import is_table, read_targets
from ffengine.fitting.data.trainset import is_trainset, read_trainset
from ffengine.properties.property import Property

Data = str | PathLike[str] | Atoms | PropertySet | Iterable[Any]


@dataclass(frozen=True)
class References:
    frames: Dataset = field(default_factory=lambda: Dataset([]))
    sets: Sequence[PropertySet] = ()

    @classmethod
    def read(cls, data: Data | None, options: DataOptions) -> References:
        """Any mix of files, structures and what the readers give. A file's kind is told by its name and content."""
        if data is None:
            return cls()
        sources, sets = [], []
        for item in flattened(data, (PropertySet,)):
            if isinstance(item, PropertySet):
                sets.append(item)
            elif isinstance(item, str | PathLike) and is_trainset(item):
                sets.append(read_trainset(item))
            elif isinstance(item, str | PathLike) and is_table(item):
                sets.append(read_targets(item))
            else:
                sources.append(item)
        if sets and not sources:
            return cls(sets=sets)
        return cls(read_dataset(sources, **options.model_dump()), sets)

    def __bool__(self) -> bool:
        return bool(self.frames or self.sets)

    @property
    def properties(self) -> list[Property]:
        return [found for each in self.sets for found in each.properties]

    @property
    def structures(self) -> Sequence[Atoms]:
        others = [structure.atoms for each in self.sets for structure in each.structures]
        return [*self.frames.structures, *others] if others else self.frames.structures

    @property
    def elements(self) -> list[str]:
        return sorted(
            {*self.frames.elements, *(x for each in self.sets for x in each.elements)}, key=atomic_numbers.__getitem__
        )

    def digest(self) -> str:
        outlines = [(outline.weights, outline.zero) for outline in self.frames.outlines]
        parts = self.frames.digest(), outlines, [each.digest() for each in self.sets]
        return hashlib.sha256(repr(parts).encode()).hexdigest()
