"""Small functions that several terms share."""

import torch
from torch import Tensor

from ffengine.reaxff.conventions import NN_SWITCH_GUARD

_EXPONENT_LIMIT = {torch.float64: 200.0, torch.float32: 40.0}


def bounded_exp(x: Tensor) -> Tensor:
    """exp(x), held where its square would overflow or underflow. ReaxFF's switches have saturated long before."""
    limit = _EXPONENT_LIMIT[x.dtype]
    return x.clamp(-limit, limit).exp()


def coordination_switch(rising: Tensor, falling: Tensor) -> Tensor:
    """(2 + eᵃ) / (1 + eᵃ + eᵇ), the form of f8, f9 and f11."""
    shifted = bounded_exp(rising) + 1
    return (shifted + 1) / (shifted + bounded_exp(falling))


def order_switch(order: Tensor, threshold: Tensor) -> Tensor:
    """I-ReaxFF's cubic from 0 at the threshold to 1 at twice that. Its guard makes a step of it under about 0.01."""
    above = order - threshold
    cubic = above.square() * (2 * above - 3 * threshold) / (NN_SWITCH_GUARD - threshold**3)
    on = above > threshold
    return (above > 0) * cubic * (1 - 1.0 * on) + on


def product(factors: Tensor) -> Tensor:
    """The product over a short first axis; quicker to differentiate than ``torch.prod``."""
    result, *others = factors.unbind()
    for other in others:
        result = result * other
    return result
