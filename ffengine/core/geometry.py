"""Gathers, scatters, distances and angles of many interactions at once. Vectors are laid out [3, n].

All of it can be used inside fused formulas.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ffengine.core.fusion import Traced

_STRAIGHT = {torch.float64: 1e-6, torch.float32: 1e-4}  # the sine below which an angle has no plane


def take(table: Tensor, index: Tensor) -> Tensor:
    """``table[..., index]`` for a vector or a [k, n] table, by the quickest route forwards and backwards."""
    if isinstance(table, Traced):
        return table.take(index)
    flat = index.reshape(-1)
    return table.gather(-1, flat.expand(*table.shape[:-1], -1)).view(*table.shape[:-1], *index.shape)


def add_at(values: Tensor, index: Tensor, like: Tensor) -> Tensor:
    """A vector as long as ``like`` with each value added at its index; a [k, n] index sends it to k places."""
    if isinstance(values, Traced):
        return values.add_at(index, like)
    return values.new_zeros(like.shape[-1]).scatter_add(0, index.reshape(-1), values.expand(index.shape).reshape(-1))


def share_among(values: Tensor, index: Tensor, like: Tensor) -> Tensor:
    """Split each value equally among the places in a [k, n] index."""
    return add_at(values / len(index), index, like)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(0)


def cross(a: Tensor, b: Tensor) -> Tensor:
    (ax, ay, az), (bx, by, bz) = a.unbind(), b.unbind()
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])


def separations(points: Tensor, pairs: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Vectors from the first point of each pair to the second, and their lengths."""
    first, second = take(points, pairs).unbind(1)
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
    normal = cross(a, b)
    sin_squared = dot(normal, normal)
    floor = _STRAIGHT[a.dtype] ** 2
    inverse_sin = (sin_squared > floor) / sin_squared.clamp(min=floor).sqrt()
    return Angles(dot(a, b), sin_squared * inverse_sin, normal * inverse_sin)
