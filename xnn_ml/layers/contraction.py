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


class Form:
    """The terms of a contraction: a coefficient, and the component of each operand and then of the result."""

    def __init__(self, coefficients: Sequence[float] | np.ndarray, components: Sequence[Sequence[int]] | np.ndarray):
        table = np.asarray(components, dtype=np.int64)
        order = np.lexsort(table.T)
        self.coefficients, self.components = np.asarray(coefficients, dtype=float)[order], table[order]
        self._swapped: dict[int, Form] = {}
        self._loops: dict[tuple[Any, ...], Loop] = {}

    @classmethod
    def of_products(cls, components: Sequence[Sequence[int]]) -> Form:
        return cls(np.ones(len(components)), components)

    def __reduce__(self) -> tuple[Any, ...]:
        return Form, (self.coefficients, self.components)  # machine code is neither copied nor pickled

    def __call__(self, operands: Sequence[Tensor], rows: Rows, shape: Sequence[int]) -> Tensor:
        """Operands are [rows, components, channels] or [rows, components], and ``shape`` is the result's.

        ``rows`` has an int64 index over the items for each operand and for the result, or None for one row per item.
        Indices must be in range: they are not checked.
        """
        if not compiles_for(operands[0].device):
            return self._in_torch(operands, rows, shape)
        if torch.is_grad_enabled() and any(operand.requires_grad for operand in operands):
            return _Differentiable.apply(self, rows, shape, *operands)
        return self.compiled(operands, rows, shape)

    def swapped(self, operand: int) -> Form:
        if operand not in self._swapped:
            columns = _swap(range(self.components.shape[1]), operand)
            self._swapped[operand] = Form(self.coefficients, self.components[:, columns])
        return self._swapped[operand]

    def compiled(self, operands: Sequence[Tensor], rows: Rows, shape: Sequence[int]) -> Tensor:
        tensors = [*(operand.contiguous() for operand in operands), operands[0].new_zeros(shape)]
        key = tuple((t.dtype, t.shape[1:], index is not None) for t, index in zip(tensors, rows, strict=True))
        if key not in self._loops:
            self._loops[key] = Loop(self.coefficients, self.components, key)
        self._loops[key](tensors, rows)
        return tensors[-1]

    def _in_torch(self, operands: Sequence[Tensor], rows: Rows, shape: Sequence[int]) -> Tensor:
        like = operands[0]
        components = torch.as_tensor(self.components.T, device=like.device)
        terms = like.new_tensor(self.coefficients)[:, None]
        for place in sorted(range(len(operands)), key=lambda place: operands[place].dim()):
            factor, index = torch.atleast_3d(operands[place]), rows[place]
            terms = terms * (factor if index is None else factor.index_select(0, index))[:, components[place]]
        terms = terms if len(shape) == 3 else terms.sum(2)
        per_item = like.new_zeros(len(terms), *shape[1:]).index_add(1, components[-1], terms)
        return per_item if rows[-1] is None else like.new_zeros(shape).index_add(0, rows[-1], per_item)


def _swap(items: Sequence[Any], place: int) -> list[Any]:
    swapped = list(items)
    swapped[place], swapped[-1] = swapped[-1], swapped[place]
    return swapped


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: Form, rows: Rows, shape: Sequence[int], *operands: Tensor) -> Tensor:
        ctx.form, ctx.rows = form, rows
        ctx.save_for_backward(*operands)
        return form.compiled(operands, rows, shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        tensors = [*ctx.saved_tensors, gradient.contiguous()]
        gradients = [
            ctx.form.swapped(k)(_swap(tensors, k)[:-1], _swap(ctx.rows, k), tensors[k].shape) if wanted else None
            for k, wanted in enumerate(ctx.needs_input_grad[3:])
        ]
        return None, None, None, *gradients
