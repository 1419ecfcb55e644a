"""Activations and perceptrons."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional


def shifted_softplus(x: Tensor) -> Tensor:
    return functional.softplus(x) - math.log(2.0)


def exact_softplus(x: Tensor) -> Tensor:
    """ln(1 + eˣ). torch's default turns linear at 20, which is wrong by 2e-9."""
    return functional.softplus(x, threshold=40.0)


class ShiftedSoftplus(nn.Module):
    """ln((1 + eˣ)/2)"""

    def forward(self, x: Tensor) -> Tensor:
        return exact_softplus(x) - math.log(2.0)


def tight_celu(x: Tensor) -> Tensor:
    """CELU with α = 0.1"""
    return functional.celu(x, 0.1)


def identity(x: Tensor) -> Tensor:
    return x


ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: identity,
    "abs": torch.abs,
    "celu": tight_celu,
    "gelu": functional.gelu,
    "mish": functional.mish,
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "ssp": shifted_softplus,
    "tanh": torch.tanh,
}
Activation = Literal["gelu", "mish", "sigmoid", "silu", "softplus", "ssp", "tanh"]

# 1/√⟨σ(z)²⟩ over a unit normal z. These are e3nn's estimates from a fixed sample, on which trained weights rely.
GAINS: dict[str | None, float] = {
    None: 1.0,
    "abs": 1.001110600838467,
    "silu": 1.6791767923989418,
    "ssp": 1.878204668541552,
    "tanh": 1.5937334472592695,
}
NormalisedActivation = Literal["abs", "silu", "ssp", "tanh"]


def normalised(activation: str | None, x: Tensor) -> Tensor:
    return ACTIVATIONS[activation](x) * GAINS[activation]


_blank_dtype: ContextVar[torch.dtype | None] = ContextVar("blank_dtype", default=None)


@contextmanager
def blank_weights(dtype: torch.dtype) -> Iterator[None]:
    """Leave new weights unset, and in this dtype: for a model whose every weight is about to be overwritten."""
    token = _blank_dtype.set(dtype)
    try:
        yield
    finally:
        _blank_dtype.reset(token)


def normal(*shape: int, scale: float = 1.0) -> nn.Parameter:
    if (dtype := _blank_dtype.get()) is not None:
        return nn.Parameter(torch.empty(shape, dtype=dtype))
    return nn.Parameter(scale * torch.randn(shape, dtype=torch.float64))


def entries(parameters: nn.ParameterList) -> list[Any]:
    """``list(parameters)``, several times as fast: it shows on small molecules."""
    return list(parameters._parameters.values())


class MLP(nn.Module):
    """A perceptron without biases, so that zero maps to zero. Weights are [in, out] with unit variance; each is scaled
    by 1/√fan-in when used, and by ``gain`` if it follows an activation. ``by_outputs`` mirrors that scaling."""

    def __init__(self, sizes: Sequence[int], activation: str | None, gain: float, by_outputs: bool = False):
        super().__init__()
        self.activation = activation
        self.weights = nn.ParameterList(normal(*shape) for shape in itertools.pairwise(sizes))
        gains = [1.0] + [gain if activation else 1.0] * (len(sizes) - 2)
        factors = zip(gains[::-1], sizes[1:], strict=True) if by_outputs else zip(gains, sizes[:-1], strict=True)
        self._scales = [factor / math.sqrt(size) for factor, size in factors]

    def matrices(self) -> list[Tensor]:
        return [weight * scale for weight, scale in zip(entries(self.weights), self._scales, strict=True)]

    def factors(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The last hidden layer and the last matrix, whose product is the output: callers often need only parts."""
        *inner, last = self.matrices()
        for matrix in inner:
            x = ACTIVATIONS[self.activation](x @ matrix)
        return x, last

    def forward(self, x: Tensor) -> Tensor:
        return torch.mm(*self.factors(x))


def perceptron(sizes: Sequence[int], activation: type[nn.Module]) -> nn.Sequential:
    """torch's linear layers, with biases, and an activation between each two."""
    layers = [[nn.Linear(*shape, dtype=torch.float64), activation()] for shape in itertools.pairwise(sizes)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


def dense(n_in: int, n_out: int, gain: float = 1.0, bias: bool = True) -> nn.Linear:
    """A linear layer whose weights have the deviation gain/√fan-in, and whose biases are zero."""
    layer = nn.Linear(n_in, n_out, bias, dtype=torch.float64)
    nn.init.normal_(layer.weight, std=gain * n_in**-0.5)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Readout(nn.Module):
    """A perceptron with SiLU and, if ``linear``, a linear layer beside it. ``gain`` sizes the initial outputs."""

    def __init__(self, sizes: Sequence[int], linear: bool, bias: bool = True, gain: float = 1.0):
        super().__init__()
        gains = [1.0] * (len(sizes) - 2) + [gain]
        shapes = zip(itertools.pairwise(sizes), gains, strict=True)
        self.outnet = nn.ModuleList(dense(*shape, own, bias) for shape, own in shapes)
        self.linear_nn = dense(sizes[0], sizes[-1], gain / 10, bias) if linear else None

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for depth, layer in enumerate(self.outnet):
            y = layer(functional.silu(y) if depth else y)
        return y if self.linear_nn is None else y + self.linear_nn(x)


def by_fan_in(module: nn.Module, rate: float) -> dict[str, float]:
    """Adam's step for each parameter: ``rate``, over √fan-in for linear layers, whose weights are that much smaller."""
    fans = {f"{path}.": layer.in_features for path, layer in module.named_modules() if isinstance(layer, nn.Linear)}
    return {name: rate * fans.get(name.rpartition(".")[0] + ".", 1) ** -0.5 for name, _ in module.named_parameters()}
