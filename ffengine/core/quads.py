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


def _access(step: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Functions that load and store the quad ``step`` × index doubles into a contiguous array."""

    def address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        index = context.cast(builder, args[1], signature.args[1], types.intp)
        return builder.bitcast(builder.gep(data, [builder.mul(index, index.type(step))]), _VECTOR.as_pointer())

    def load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _quad(builder, builder.load(address(context, builder, signature, args), align=8))

    def store(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(_vector(builder, args[2]), address(context, builder, signature, args), align=8)

    return (
        _intrinsic(lambda typing, array, index: (_QUAD(array, index), load)),
        _intrinsic(lambda typing, array, index, quad: (types.void(array, index, quad), store)),
    )


load, store = _access(4)
load_at, store_at = _access(1)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _quad(builder, getattr(builder, instruction)(*(_vector(builder, x) for x in args), flags=["contract"]))

    return _intrinsic(lambda typing, a, b: (_QUAD(a, b), generate))


add, subtract, multiply = map(_arithmetic, ("fadd", "fsub", "fmul"))
