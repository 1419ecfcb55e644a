"""Structures labelled with a property of the whole, such as a band gap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import numpy as np
from ase import Atoms

from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.frames import Frame
from ffengine.fitting.data.splitting import FEWEST_FRAMES_TO_SPLIT
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.structure_files import read_structures
from xnn_ml.models.crystalformer import elements_of


def read_property(source: Any, targets: list[str] | None) -> tuple[Dataset, int]:
    """The frames that have every target, and the number of those that lack one."""
    items = list(_structures(source))
    stated = [_values(atoms) | known for atoms, _, known in items]
    numeric = sorted({key for values in stated for key, value in values.items() if _number(value) is not None})
    choices = f"The data's numeric keys are: {', '.join(numeric) or 'none'}."
    if not targets:
        raise FFEngineError(f"name the property to learn with --target KEY (target=KEY). {choices}")
    frames = []
    for index, ((atoms, name, _), values) in enumerate(zip(items, stated, strict=True)):
        if all(key in values for key in targets):
            name, labels = name or f"frame {index}", {}
            for key in targets:
                if (number := _number(values[key])) is None:
                    raise FFEngineError(f"{name}: {key} must be one finite number, got {values[key]!r}")
                labels[key] = np.array([[number]])
            if (weight := _number(values.get("config_weight", 1.0))) is None or weight < 0:
                raise FFEngineError(f"{name}: config_weight must be a number, zero or more")
            frames.append(Frame(atoms, name, labels, {key: key for key in targets}, weight))
    if not any(frame.weight for frame in frames):
        raise FFEngineError(f"no frame has {' and '.join(map(repr, targets))} and a weight above zero. {choices}")
    return Dataset(frames), len(items) - len(frames)


def _structures(source: Any) -> Iterator[tuple[Atoms, str | None, dict[str, Any]]]:
    if isinstance(source, str | PathLike):
        yield from ((atoms, f"{source}, frame {i}", {}) for i, atoms in enumerate(read_structures(source)))
    elif isinstance(source, Atoms):
        yield source, None, {}
    elif isinstance(source, Frame):
        yield source.atoms, source.name, source.labels
    elif isinstance(source, Iterable):
        for part in source:
            yield from _structures(part)
    else:
        raise FFEngineError(f"data must be file names or ase.Atoms, got {type(source).__name__}")


def _values(atoms: Atoms) -> dict[str, Any]:
    """ASE moves some keys, such as ``energy``, from a frame's info to its calculator."""
    return getattr(atoms.calc, "results", {}) | atoms.info


def _number(value: Any) -> float | None:
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        return None
    return number if np.isfinite(number) else None


def split(dataset: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """Training frames, and random validation frames that leave every element in training."""
    elements = [elements_of(frame.atoms) for frame in dataset]
    left, aside = Counter(number for each in elements for number in each), set[int]()
    count = round(fraction * len(dataset)) if len(dataset) >= FEWEST_FRAMES_TO_SPLIT else 0
    for index in np.random.default_rng(seed).permutation(len(dataset)):
        if len(aside) < count and all(left[number] > 1 for number in elements[index]):
            aside.add(index)
            left.subtract(elements[index])
    return dataset[[i for i in range(len(dataset)) if i not in aside]], dataset[sorted(aside)]
