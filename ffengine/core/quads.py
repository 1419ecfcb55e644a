"""Arithmetic on four doubles at once inside kernels, where Numba's loop vectoriser cannot reach.

A *quad* is a tuple of four floats; LLVM keeps it in one vector register.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_QUAD, _VECTOR = types.UniTuple(types.float64, 4), ir.VectorType(ir.DoubleType(), 4)

_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic  # callers do not pass the typing context


def _vector(builder: Any, value: Any) -> Any:
    """A quad, or one number in every lane, as an LLVM vector."""
    lanes = [value] * 4 if isinstance(value.type, ir.DoubleType) else cgutils.unpack_tuple(builder, value)
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane, number in enumerate(lanes):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _quad(builder: Any, vector: Any) -> Any:
    return cgutils.pack_array(builder, [builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(4)])


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


@_intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Quad number ``index`` of a contiguous float64 array."""
    return _QUAD(array, index), lambda *call: _quad(call[1], call[1].load(_address(*call), align=8))


@_intrinsic
def store(typing: Any, array: Any, index: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(_vector(builder, args[2]), _address(context, builder, signature, args), align=8)

    return types.void(array, index, quad), generate


def _arithmetic(instruction: str) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _quad(builder, getattr(builder, instruction)(*(_vector(builder, x) for x in args), flags=["contract"]))

    return _intrinsic(lambda typing, a, b: (_QUAD(a, b), generate))


add, subtract, multiply = map(_arithmetic, ("fadd", "fsub", "fmul"))
