"""A stand-in for a tensor that records what a formula does to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from ffengine.core.fusion.graph import Graph


def _operation(op: str, reflected: bool = False) -> Callable[..., Traced]:
    return lambda self, *others: self.apply(op, *((*others, self) if reflected else (self, *others)))


class Traced:
    """Nodes in an array of the tensor's leading shape; the last axis, over items, is implicit.

    It has the part of the tensor interface that formulas need. Comparisons give 1.0 and 0.0.
    """

    dtype = torch.float64

    def __init__(self, graph: Graph, nodes: Any):
        self.graph, self.nodes = graph, np.asarray(nodes, dtype=object)

    def _map(self, function: Callable[..., Any], *operands: Traced | float) -> Traced:
        arrays = [x.nodes if isinstance(x, Traced) else x for x in operands]
        return Traced(self.graph, np.frompyfunc(function, len(arrays), 1)(*arrays))

    def apply(self, op: str, *operands: Traced | float) -> Traced:
        return self._map(partial(self.graph.apply, op), *operands)

    __add__, __radd__ = _operation("add"), _operation("add", reflected=True)
    __sub__, __rsub__ = _operation("sub"), _operation("sub", reflected=True)
    __mul__, __rmul__ = _operation("mul"), _operation("mul", reflected=True)
    __truediv__, __rtruediv__ = _operation("div"), _operation("div", reflected=True)
    __neg__, sqrt, exp, log = _operation("neg"), _operation("sqrt"), _operation("exp"), _operation("log")
    sigmoid, erfc, atan2 = _operation("sigmoid"), _operation("erfc"), _operation("atan2")
    trunc, detach = _operation("trunc"), _operation("detach")

    def __pow__(self, exponent: int) -> Traced:
        if not isinstance(exponent, int) or exponent < 1:
            raise TypeError("a fused formula takes whole positive powers; write others as (p * x.log()).exp()")
        if exponent == 1:
            return self
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __lt__(self, other: Traced | float) -> Traced:
        return self.apply("choose", self, other, 1.0, 0.0)

    def __gt__(self, other: Traced | float) -> Traced:
        return self.apply("choose", other, self, 1.0, 0.0)

    def __ge__(self, other: Traced | float) -> Traced:
        return self.apply("choose", self, other, 0.0, 1.0)

    def __bool__(self) -> bool:
        raise TypeError("a fused formula cannot branch on values; multiply by a comparison instead")

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: int | slice) -> Traced:
        return Traced(self.graph, self.nodes[rows])

    def square(self) -> Traced:
        return self**2

    def relu(self) -> Traced:
        return self.apply("choose", 0.0, self, self, 0.0)

    def clamp(self, min: float | None = None, max: float | None = None) -> Traced:
        raised = self if min is None else self.apply("choose", self, min, min, self)
        return raised if max is None else self.apply("choose", max, raised, max, raised)

    def to(self, dtype: torch.dtype) -> Traced:
        return self

    def unbind(self, dim: int = 0) -> list[Traced]:
        return [Traced(self.graph, nodes) for nodes in np.moveaxis(self.nodes, dim, 0)]

    def flip(self, dim: int) -> Traced:
        return Traced(self.graph, np.flip(self.nodes, dim))

    def sum(self, dim: int) -> Traced:
        return reduce(Traced.__add__, self.unbind(dim))

    def mean(self, dim: int) -> Traced:
        return self.sum(dim) / self.nodes.shape[dim]

    def take(self, index: Traced) -> Traced:
        return Traced(self.graph, np.frompyfunc(self.graph.gather, 2, 1).outer(self.nodes, index.nodes))

    def add_at(self, index: Traced, like: Traced) -> Traced:
        parts = zip(*(nodes.flat for nodes in np.broadcast_arrays(self.nodes, index.nodes)), strict=True)
        return Traced(self.graph, self.graph.scatter(list(parts), like.nodes.flat[0].domain))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Traced:
        if function is not torch.stack or len(args) > 1 or kwargs:
            raise TypeError(f"a fused formula cannot call {function.__name__}; use tensor methods and torch.stack")
        return Traced(args[0][0].graph, np.stack([part.nodes for part in args[0]]))
