"""Lattice sums of wide Gaussians, taken in reciprocal space."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_tensor
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.lattice import LARGE_CELL, Lattice
from xnn_ml.layers.padding import padded_groups

UPSTREAM_FLOOR, ROUND_OFF = 1e-6, 1e-14  # of the sum over waves
MOST_TERMS = 2e7  # atoms times waves, in one structure


def fourier_bias(lattice: Lattice, decay: Tensor, limit: int | None, cut: float) -> Tensor:
    """α = ln Σₖ exp(−γk²) cos(k·r) + (3/2) ln 4πγ − ln V for all pairs of each cell, [pairs, heads].

    By Poisson's formula this is ln Σₙ exp(−r²/4γ). ``decay`` is γ in Å², [atoms, heads]. The waves are those within
    ``limit`` along each axis, or else all with γk² < ``cut``. Structures of like size are padded and summed together.
    """
    gamma, sizes = decay.double(), lattice.sizes
    radius = math.sqrt(cut / gamma.nan_to_num(1.0).min().item())
    limits = radius / (2 * math.pi) * np.linalg.norm(lattice.cells, axis=2)
    limits = (limits if limit is None else np.minimum(limits, limit)).astype(int)
    n_waves = (2.0 * limits + 1).prod(axis=1) / 2
    if (too_large := (sizes > LARGE_CELL) | (sizes * n_waves > MOST_TERMS)).any():
        raise FFEngineError(
            f"{lattice.batch.names[int(too_large.argmax())]} is too large for Fourier-space heads, which take up to "
            f"{LARGE_CELL} atoms and {MOST_TERMS:.0e} atoms times wave vectors. Use a smaller cell, or domain='real'."
        )
    groups = list(padded_groups(lattice.batch, np.arange(len(sizes)), n_waves))
    sums = torch.cat([_sums(lattice, group, limits, gamma, radius) for group in groups])
    grouped = np.concatenate([group[0] for group in groups])
    sums = sums[to_tensor(np.argsort(np.repeat(grouped, sizes[grouped] ** 2), kind="stable"), sums)]
    own = 1.5 * torch.log(4 * math.pi * gamma) - to_tensor(np.log(lattice.volumes)[lattice.structure, None], gamma)
    centre = to_tensor(np.repeat(np.arange(len(gamma)), sizes[lattice.structure]), gamma)
    return (sums.clamp(min=ROUND_OFF if limit is None else UPSTREAM_FLOOR).log() + own[centre]).to(decay.dtype)


def _sums(lattice: Lattice, group: tuple[np.ndarray, ...], limits: np.ndarray, gamma: Tensor, radius: float) -> Tensor:
    structures, atoms, is_atom = group
    waves, squares = (to_tensor(x, gamma) for x in _waves(lattice.cells[structures], limits[structures], radius))
    phases = 2 * math.pi * to_tensor(lattice.fractions[atoms], gamma) @ waves.mT  # [structures, atoms, waves]
    weights = 2 * torch.exp(-gamma[to_tensor(atoms, gamma)][..., None] * squares[:, None, None])
    sums = sum(torch.einsum("sihk,sjk->sijh", weights * x[:, :, None], x) for x in (phases.cos(), phases.sin()))
    is_pair = np.flatnonzero(is_atom[:, :, None] & is_atom[:, None])
    return 1 + torch.flatten(sums, 0, 2)[to_tensor(is_pair, gamma)]  # type: ignore[arg-type]


def _waves(cells: np.ndarray, limits: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """One of each ±m ≠ 0 within the limits and the radius, [structures, waves, 3], and k²; huge for padding."""
    most = limits.max(axis=0)
    grid = np.indices(2 * most + 1).reshape(3, -1).T - most
    grid = grid[len(grid) // 2 + 1 :]
    squares = np.square(2 * math.pi * grid @ np.linalg.inv(cells).mT).sum(axis=2)
    is_kept = (squares <= radius**2) & (np.abs(grid) <= limits[:, None]).all(axis=2)
    order = np.argsort(~is_kept, axis=1, kind="stable")[:, : is_kept.sum(axis=1).max()]
    return grid[order].astype(float), np.take_along_axis(np.where(is_kept, squares, 1e30), order, 1)
