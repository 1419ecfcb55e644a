"""Structures concatenated for one evaluation."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from ffengine.parsers.errors import FFEngineError, FFEngineWarning

MAX_COORDINATE = 1e9  # Å; beyond this, float64 cannot resolve a bond


@dataclass(frozen=True)
class Batch:
    """Structures with their own cells, periodicity and charges. Cell vectors are rows, as in ASE."""

    positions: Tensor  # [atoms, 3], Å, float64 whatever the model's dtype
    cells: Tensor  # [structures, 3, 3]
    structure: Tensor  # [atoms], the structure of each atom
    numbers: np.ndarray  # [atoms]
    starts: np.ndarray  # [structures + 1], the first atom of each structure
    pbc: np.ndarray  # [structures, 3]
    total_charge: np.ndarray  # [structures], e
    frames: Sequence[Atoms]  # for what else they state, such as bonds; geometry is read from the fields above
    names: Sequence[str]  # what error messages call each structure
    skin: float = 0.0  # Å added to neighbour lists, so that they outlive small moves
    first_order: bool = False  # a promise to take only first derivatives, of the geometry: allows compiled sums
    cache: dict[Any, Any] = field(default_factory=dict)  # shared by all batches of these atoms as they move

    @classmethod
    def from_atoms(
        cls,
        frames: Sequence[Atoms],
        names: Sequence[str] | None = None,
        device: torch.device | str = "cpu",
        skin: float = 0.0,
    ) -> Batch:
        names = names or frame_names(len(frames))
        sizes = np.array([len(atoms) for atoms in frames])
        if not sizes.all():
            raise FFEngineError(f"{names[int(sizes.argmin())]} has no atoms")
        positions = np.concatenate([atoms.positions for atoms in frames])
        cells = np.array([atoms.cell.array for atoms in frames])
        batch = cls(
            positions=torch.as_tensor(positions, device=device),
            cells=torch.as_tensor(cells, device=device),
            structure=torch.as_tensor(np.repeat(np.arange(len(frames)), sizes), device=device),
            numbers=np.concatenate([atoms.numbers for atoms in frames]),
            starts=np.concatenate([[0], np.cumsum(sizes)]),
            pbc=np.array([atoms.pbc for atoms in frames]),
            total_charge=np.array([total_charge(atoms, name) for atoms, name in zip(frames, names, strict=True)]),
            frames=frames,
            names=names,
            skin=skin,
        )
        batch._check_geometry(positions, cells)
        return batch

    def moved(self, atoms: Atoms) -> Batch:
        """This batch of one structure, with its cache, for the same atoms in other places or with another charge."""
        device, cells = self.positions.device, atoms.cell.array[None]
        batch = self.with_fields(
            positions=torch.as_tensor(atoms.positions, device=device),
            cells=torch.as_tensor(cells, device=device),
            total_charge=np.array([total_charge(atoms, self.names[0])]),
            frames=[atoms],
        )
        batch._check_geometry(atoms.positions, cells)
        return batch

    def with_fields(self, **fields: Any) -> Batch:
        """As ``dataclasses.replace``, in a tenth of its time."""
        batch = object.__new__(Batch)
        vars(batch).update(vars(self), **fields)
        return batch

    @property
    def n_structures(self) -> int:
        return len(self.pbc)

    @property
    def n_atoms(self) -> int:
        return len(self.numbers)

    def sum_by_structure(self, per_atom: Tensor) -> Tensor:
        return per_atom.new_zeros(self.n_structures, *per_atom.shape[1:]).index_add(0, self.structure, per_atom)

    def locate(self, *atoms: int) -> str:
        """Name atoms of one structure for an error message, such as "frame 2, atoms 0 and 5"."""
        structure = int(np.searchsorted(self.starts, atoms[0], side="right")) - 1
        listed = " and ".join(str(atom - self.starts[structure]) for atom in sorted(atoms))
        return f"{self.names[structure]}, atom{'s' * (len(atoms) > 1)} {listed}"

    def _check_geometry(self, positions: np.ndarray, cells: np.ndarray) -> None:
        usable = np.abs(positions) < MAX_COORDINATE
        if not usable.all():
            atom = int(usable.all(axis=1).argmin())
            raise FFEngineError(f"{self.locate(atom)}: the position {positions[atom]} is not a finite coordinate")
        usable = np.abs(cells) < MAX_COORDINATE
        if not usable.all():
            raise FFEngineError(f"{self.names[int(usable.all(axis=(1, 2)).argmin())]}: the cell is not finite")


def frame_names(count: int) -> list[str]:
    return [f"frame {index}" for index in range(count)]


def total_charge(atoms: Atoms, name: str) -> float:
    """The net charge in ``info["total_charge"]`` or ``info["charge"]``, else zero."""
    stated = atoms.info.get("total_charge", atoms.info.get("charge", 0.0))
    try:
        charge = float(stated)
    except (TypeError, ValueError):
        charge = math.nan
    if not math.isfinite(charge):
        raise FFEngineError(f"{name}: the total charge must be one number, got {stated!r}")
    if "initial_charges" in atoms.arrays:
        summed = atoms.arrays["initial_charges"]
        if summed.any() and abs(summed.sum() - charge) > 0.01:
            warnings.warn(
                f"{name}: the initial charges sum to {summed.sum():.3g} e, but the total charge is taken as "
                f"{charge:g} e. Set info['total_charge'] to the charge you mean.",
                FFEngineWarning,
                stacklevel=2,
            )
    return charge


def chunks(sizes: Sequence[float] | np.ndarray, limit: float) -> Iterator[slice]:
    """Split items, in order, into runs whose sizes sum to at most ``limit``; a larger item stands alone."""
    start, load = 0, 0.0
    for index, size in enumerate(sizes):
        if index > start and load + size > limit:
            yield slice(start, index)
            start, load = index, 0.0
        load += size
    yield slice(start, len(sizes))
