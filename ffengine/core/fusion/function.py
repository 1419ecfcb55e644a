"""The ``fused`` decorator: tracing on first use, and the link to torch's autograd."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from ffengine.core.fusion.graph import Graph, Output, Program, Signature
from ffengine.core.fusion.machine_code import MachineCode
from ffengine.core.fusion.tracing import Traced

Formula = TypeVar("Formula", bound=Callable[..., Any])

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


def fused(formula: Formula) -> Formula:
    """Arguments are tensors, [n] or [rows, n], named tuples of them, or hashable settings; each distinct setting is
    compiled separately. Integer tensors are int64 and, used as indices, must be in range: they are not checked.
    The result is a tensor or a tuple of them."""
    kernels: dict[Hashable, tuple[_Kernel, bool]] = {}

    @wraps(formula)
    def run(*args: Any) -> Any:
        tensors: list[Tensor] = []
        key = tuple(_flatten(arg, tensors) for arg in args)
        if not tensors or not compiles_for(tensors[0].device):  # no tensors: called by a formula being traced
            return formula(*args)
        if key not in kernels:
            kernels[key] = _trace(formula, args, tensors)
        kernel, is_single = kernels[key]
        results = kernel([tensor.double() if tensor.dtype is torch.float32 else tensor for tensor in tensors])
        return results[0] if is_single else results

    return cast(Formula, run)


def _flatten(arg: Any, tensors: list[Tensor]) -> Hashable:
    """Collect an argument's tensors, and return what else there is to it."""
    if isinstance(arg, Tensor):
        tensors.append(arg)
        return arg.shape[:-1], arg.dtype
    return tuple([_flatten(part, tensors) for part in arg]) if hasattr(arg, "_fields") else arg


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
    """A program, compiled when first run, with the backward programs that have been asked of it."""

    def __init__(self, program: Program):
        self._program = program
        self._backward: dict[Hashable, _Kernel] = {}

    @cached_property
    def code(self) -> MachineCode:
        return MachineCode(self._program)

    def __call__(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return _Differentiable.apply(self, *tensors)
        return self.code(tensors)

    def backward(self, given: tuple[bool, ...], wanted: tuple[bool, ...]) -> _Kernel:
        if (given, wanted) not in self._backward:
            self._backward[given, wanted] = _Kernel(self._program.backward(given, wanted))
        return self._backward[given, wanted]


class _Differentiable(torch.autograd.Function):
    """Keeps only the inputs: the backward program recomputes what it needs, which is quicker than storing it."""

    @staticmethod
    def forward(ctx: Any, kernel: _Kernel, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.kernel = kernel
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return kernel.code(tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        wanted = ctx.needs_input_grad[1:]
        kernel = ctx.kernel.backward(tuple(gradient is not None for gradient in gradients), wanted)
        results = iter(kernel([*ctx.saved_tensors, *(gradient for gradient in gradients if gradient is not None)]))
        return None, *(next(results) if needed else None for needed in wanted)
