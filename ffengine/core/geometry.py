"""Distances and angles of many interactions at once. Vectors are laid out [3, n]."""

from typing import NamedTuple

import torch
from torch import Tensor

_STRAIGHT = {torch.float64: 1e-6, torch.float32: 1e-4}  # the sine below which an angle has no plane


def take(table: Tensor, index: Tensor) -> Tensor:
    """``table[..., index]`` for a vector or a [k, n] table, by the quickest route forwards and backwards."""
    flat = index.view(-1) if index.dim() > 1 else index
    taken = table.gather(1, flat.expand(len(table), -1)) if table.dim() > 1 else table.gather(0, flat)
    return taken.view(*table.shape[:-1], *index.shape) if index.dim() > 1 else taken


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)


def separations(sites: Tensor, pairs: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Vectors from the first site of each pair to the second, and their lengths. ``sites`` is [sites, 3]."""
    first, second = take(sites.T, pairs).unbind(1)
    vectors = (second - first).to(dtype)
    return vectors, dot(vectors, vectors).sqrt()


class Angles(NamedTuple):
    cos: Tensor
    sin: Tensor
    normal: Tensor  # unit vector along first arm × second arm


def angles_between(a: Tensor, b: Tensor) -> Angles:
    """The angles between unit vectors.

    The sine has a kink at 0 and 180 degrees. There it and the normal are zero with zero derivatives of all orders,
    so forces on a straight molecule do not depend on round-off.
    """
    cross = torch.linalg.cross(a, b, dim=0)
    sin_squared = dot(cross, cross)
    floor = _STRAIGHT[a.dtype] ** 2
    inverse_sin = sin_squared.clamp(min=floor).rsqrt() * (sin_squared > floor)
    return Angles(dot(a, b), sin_squared * inverse_sin, cross * inverse_sin)
