"""Sparse multilinear products with gathers and a scatter: the one operation behind every tensor product here.

    result[row[n], k, c] += Σ_terms coefficient · a[row_a[n], i, c] · b[row_b[n], j, c] · …

for each item n (an edge or atom) and channel c. An operand or result without a channel axis is shared by, or
summed over, the channels. The derivative by any operand is the same sum with that operand and the result swapped,
so one compiled loop gives derivatives of every order, and no tensor per item and term is ever stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ffengine.core.fusion import compiles_for
from xnn_ml.layers.contraction_code import Loop

Rows = Sequence[Tensor | None]
MOST_PRODUCTS = 2**25  # held at once by plain torch


class Form:
    """The terms of a contraction: a coefficient, and the component of each operand and then of the result.

    In a ``banded`` form, components may run on into the following rows, so that a row index places a window.
    """

    def __init__(
        self,
        coefficients: Sequence[float] | np.ndarray,
        components: Sequence[Sequence[int]] | np.ndarray,
        banded: bool = False,
    ):
        table, self._banded = np.asarray(components, dtype=np.int64), banded
        order = np.lexsort(table.T)
        self.coefficients, self.components = np.asarray(coefficients, dtype=float)[order], table[order]
        self._swapped: dict[int, Form] = {}
        self._loops: dict[tuple[Any, ...], Loop] = {}
        self._tables: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}  # by device and dtype

    @classmethod
    def of_products(cls, components: Sequence[Sequence[int]], banded: bool = False) -> Form:
        return cls(np.ones(len(components)), components, banded)

    def __reduce__(self) -> tuple[Any, ...]:
        return Form, (self.coefficients, self.components, self._banded)  # machine code is neither copied nor pickled

    def __call__(self, operands: Sequence[Tensor], rows: Rows, shape: Sequence[int]) -> Tensor:
        """Operands are [rows, components, channels] or [rows, components], and ``shape`` is the result's.

        ``rows`` has an int64 index over the items for each operand and for the result, or None for one row per item.
        Indices must be in range: they are not checked.
        """
        if torch.is_grad_enabled() and any(operand.requires_grad for operand in operands):
            return _Differentiable.apply(self, rows, shape, *operands)
        return self.computed(operands, rows, shape)

    def swapped(self, operand: int) -> Form:
        if operand not in self._swapped:
            columns = _swap(range(self.components.shape[1]), operand)
            self._swapped[operand] = Form(self.coefficients, self.components[:, columns], self._banded)
        return self._swapped[operand]

    def computed(self, operands: Sequence[Tensor], rows: Rows, shape: Sequence[int]) -> Tensor:
        tensors = [*(operand.contiguous() for operand in operands), operands[0].new_zeros(shape)]
        if not compiles_for(operands[0].device):
            return self._in_torch(tensors, rows)
        key = tuple((t.dtype, t.shape[1:], index is not None) for t, index in zip(tensors, rows, strict=True))
        if key not in self._loops:
            self._loops[key] = Loop(self.coefficients, self.components, key, self._banded)
        self._loops[key](tensors, rows)
        return tensors[-1]

    def _in_torch(self, tensors: Sequence[Tensor], rows: Rows) -> Tensor:
        """A slice of the items at a time, which bounds the memory. The result is the last of ``tensors``."""
        result, device = tensors[-1], tensors[-1].device
        if (key := (device, result.dtype)) not in self._tables:
            self._tables[key] = torch.as_tensor(self.components.T, device=device), result.new_tensor(self.coefficients)
        components, coefficients = self._tables[key]
        *operands, total = (torch.atleast_3d(tensor).flatten(0, 1) for tensor in tensors)
        indices = [torch.arange(len(x), device=device) if i is None else i for x, i in zip(tensors, rows, strict=True)]
        step = max(1, MOST_PRODUCTS // (len(coefficients) * max(x.shape[1] for x in (*operands, total))))
        for parts in zip(*(index.split(step) for index in indices), strict=True):
            places = [part[:, None] * x.shape[1] + own for part, x, own in zip(parts, tensors, components, strict=True)]
            terms = coefficients[:, None]
            for place in sorted(range(len(operands)), key=lambda place: operands[place].shape[1]):
                terms = terms * operands[place][places[place]]
            terms = terms if result.dim() == 3 else terms.sum(2, keepdim=True)
            total.index_add_(0, places[-1].flatten(), terms.flatten(0, 1).expand(-1, total.shape[1]))
        return result


def _swap(items: Sequence[Any], place: int) -> list[Any]:
    swapped = list(items)
    swapped[place], swapped[-1] = swapped[-1], swapped[place]
    return swapped


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: Form, rows: Rows, shape: Sequence[int], *operands: Tensor) -> Tensor:
        ctx.form, ctx.rows = form, rows
        ctx.save_for_backward(*operands)
        return form.computed(operands, rows, shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        tensors = [*ctx.saved_tensors, gradient.contiguous()]
        gradients = [
            ctx.form.swapped(k)(_swap(tensors, k)[:-1], _swap(ctx.rows, k), tensors[k].shape) if wanted else None
            for k, wanted in enumerate(ctx.needs_input_grad[3:])
        ]
        return None, None, None, *gradients
