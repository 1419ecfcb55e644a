"""The ``fused`` decorator: tracing on first use, and the link to torch's autograd."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ffengine.core.fusion.graph import Graph, Output, Program, Signature
from ffengine.core.fusion.tracing import Traced

Result = TypeVar("Result")

_eager = ContextVar("eager", default=False)


@contextmanager
def eager() -> Iterator[None]:
    """Run fused formulas as plain torch, as on a GPU: for debugging, and for testing the compiled code."""
    token = _eager.set(True)
    try:
        yield
    finally:
        _eager.reset(token)


def compiles_for(device: torch.device) -> bool:
    """Whether fused formulas run compiled on this device. They then compute in float64."""
    return device.type == "cpu" and not _eager.get()


def fused(formula: Callable[..., Result]) -> Callable[..., Result]:
    """Arguments are tensors, [n] or [rows, n], named tuples of them, or hashable settings; each distinct setting is
    compiled separately. Integer tensors are int64 and, used as indices, must be in range: they are not checked.
    The result is a tensor or a tuple of them.

    Call it with ``summed=True`` if the gradient of the sum of its one result is about to be taken: a single pass
    then computes both.
    """
    kernels: dict[Hashable, tuple[_Kernel, bool]] = {}

    @wraps(formula)
    def run(*args: Any, summed: bool = False) -> Any:
        tensors: list[Tensor] = []
        key = _flatten(args, tensors)
        if not tensors or not compiles_for(tensors[0].device):  # no tensors: called by a formula being traced
            return formula(*args)
        kernel, is_single = kernels.get(key) or kernels.setdefault(key, _trace(formula, args, tensors))
        results = kernel([tensor.double() if tensor.dtype is torch.float32 else tensor for tensor in tensors], summed)
        return results[0] if is_single else results

    return run


def _flatten(args: tuple[Any, ...], tensors: list[Tensor]) -> Hashable:
    """Collect the arguments' tensors, and return what else there is to them."""
    key: list[Hashable] = []
    for arg in args:
        if isinstance(arg, Tensor):
            tensors.append(arg)
            key += arg.ndim > 1 and arg.shape[:-1], arg.dtype
        else:
            key.append(_flatten(arg, tensors) if hasattr(arg, "_fields") else arg)
    return tuple(key)


def _trace(formula: Callable[..., Any], args: tuple[Any, ...], tensors: list[Tensor]) -> tuple[_Kernel, bool]:
    for tensor in tensors:
        if tensor.dim() not in (1, 2) or tensor.dtype not in (torch.float64, torch.float32, torch.int64):
            raise TypeError(f"{formula.__name__} cannot take a {tensor.dtype} tensor of shape {tuple(tensor.shape)}")
    graph = Graph()
    inputs = tuple(Signature(t.shape[:-1], place, not t.is_floating_point()) for place, t in enumerate(tensors))
    rows = (Program(graph, inputs, ()).rows_of_input(place) for place in range(len(inputs)))

    def stand_in(arg: Any) -> Any:
        if isinstance(arg, Tensor):
            return Traced(graph, np.array(next(rows)).reshape(arg.shape[:-1]))
        return type(arg)(*map(stand_in, arg)) if hasattr(arg, "_fields") else arg

    results = formula(*map(stand_in, args))
    outputs = []
    for result in [results] if isinstance(results, Traced) else results:
        domain = graph.join(result.nodes.flat)
        if domain is None or result.nodes.ndim > 1:
            raise TypeError(f"{formula.__name__} must return tensors of shape [n] or [rows, n]")
        outputs.append(Output(result.nodes.shape, domain, tuple(result.nodes.flat)))
    return _Kernel(Program(graph, inputs, tuple(outputs))), isinstance(results, Traced)


class _Kernel:
    """A program, compiled when first run, with the derivative programs that have been asked of it."""

    def __init__(self, program: Program):
        self._program = program
        self._derived: dict[Hashable, _Kernel] = {}

    @cached_property
    def code(self) -> Callable[[Sequence[Tensor]], tuple[Tensor, ...]]:
        from ffengine.core.fusion.execution import Executable  # LLVM is slow to load

        return Executable(self._program)

    def __call__(self, tensors: list[Tensor], summed: bool = False) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return _Differentiable.apply(self, summed, *tensors)
        return self.code(tensors)

    def derived(self, derive: Callable[..., Program], *masks: tuple[bool, ...]) -> _Kernel:
        if (derive, masks) not in self._derived:
            self._derived[derive, masks] = _Kernel(derive(self._program, *masks))
        return self._derived[derive, masks]


class _Differentiable(torch.autograd.Function):
    """Keeps only the inputs: the backward program recomputes what it needs, which is quicker than storing it."""

    @staticmethod
    def forward(ctx: Any, kernel: _Kernel, summed: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.kernel, ctx.of_sum = kernel, None
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        if not summed:
            return kernel.code(tensors)
        result, *ctx.of_sum = kernel.derived(Program.with_gradient_of_sum, ctx.needs_input_grad[2:]).code(tensors)
        return (result,)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        wanted, given = ctx.needs_input_grad[2:], [gradient for gradient in gradients if gradient is not None]
        if ctx.of_sum is not None and given and not torch.is_grad_enabled() and (given[0].numpy() == 1).all():
            results = iter(ctx.of_sum)
        else:
            kernel = ctx.kernel.derived(Program.backward, tuple(each is not None for each in gradients), wanted)
            results = iter(kernel([*ctx.saved_tensors, *given]))
        return None, None, *(next(results) if needed else None for needed in wanted)
