"""Typing many frames, with the conformers of a molecule recognised together rather than one by one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from ase import Atoms

from ffengine.core.compiled import kernel
from ffengine.core.neighbour_search import squared_distance
from ffengine.opls.assignment import TypedStructure
from ffengine.opls.perception import BOND_SLACK, OVERLAP, bonding_radii, find_bonds
from ffengine.opls.typer import Typer
from ffengine.parsers.errors import FFEngineError

_FEWEST_FRAMES, _MOST_ATOMS = 20, 500  # for which comparing all distances beats finding each frame's bonds


def located(error: FFEngineError, name: str) -> FFEngineError:
    """An error about a structure, with the structure's name in front."""
    text = str(error).removeprefix("the structure")
    return FFEngineError(f"{name}{'' if text[0] == ' ' else ', ' if text.startswith('atom') else ': '}{text}")


def stated(atoms: Atoms) -> tuple[str, ...]:
    """What a frame says of its molecules."""
    info = atoms.info
    return str(info.get("mapped_smiles")), str(info.get("total_charge")), str(info.get("charge"))


def type_frames(typer: Typer, frames: Sequence[Atoms], names: Sequence[str]) -> list[TypedStructure]:
    alike: dict[Hashable, list[int]] = {}
    for index, atoms in enumerate(frames):
        alike.setdefault((atoms.numbers.tobytes(), stated(atoms)), []).append(index)
    followers = {first: others for first, *others in alike.values()}
    typed: dict[int, TypedStructure] = {}
    for index, atoms in enumerate(frames):
        if index in typed:
            continue
        try:
            typed[index] = typer(atoms)
        except FFEngineError as error:
            raise located(error, names[index]) from None
        if others := followers.get(index):
            same = _has_same_bonds(atoms, [frames[other] for other in others])
            typed.update(dict.fromkeys(np.array(others)[same].tolist(), typed[index]))
    return [typed[index] for index in range(len(frames))]


def _has_same_bonds(first: Atoms, others: list[Atoms]) -> np.ndarray:
    """Which of these frames surely have the bonds of the first: those in which no other atoms are within reach."""
    if "mapped_smiles" in first.info:
        return np.ones(len(others), bool)
    if len(others) < _FEWEST_FRAMES or len(first) > _MOST_ATOMS or first.pbc.any():
        return np.zeros(len(others), bool)
    bonded, radii = np.zeros((len(first), len(first)), bool), bonding_radii(first.numbers)
    bonded[tuple(find_bonds(first).T)] = True
    if ((bonded | bonded.T)[first.numbers == 1].sum(axis=1) > 1).any():  # a shared proton goes to the nearer atom
        return np.zeros(len(others), bool)
    positions = np.concatenate([atoms.positions for atoms in others]).reshape(len(others), -1, 3)
    periodic = np.concatenate([atoms.pbc for atoms in others]).reshape(-1, 3).any(axis=1)
    return _only_within(positions, (radii[:, None] + radii + BOND_SLACK).clip(min=0) ** 2, bonded) & ~periodic


@kernel
def _only_within(positions: np.ndarray, squared_reach: np.ndarray, bonded: np.ndarray) -> np.ndarray:
    same = np.empty(len(positions), np.bool_)
    for frame in range(len(positions)):
        points, agrees = positions[frame], True
        for i in range(len(points)):
            for j in range(i + 1, len(points)):
                squared = squared_distance(points, i, j)
                agrees &= ((squared < squared_reach[i, j]) == bonded[i, j]) & (squared >= OVERLAP**2)
        same[frame] = agrees
    return same
