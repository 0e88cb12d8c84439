"""Vectors of 32 float32 values that compiled code keeps in registers.

Numba vectorises a loop over an array, but stores its result before the next loop, which dominates on short rows. A
vector supports +, -, * and / with another vector. In plain Python it is a NumPy array.
"""

import functools
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from mtc_envs.core.simd import broadcast_scalar, get_vector, load_vector, lower_with

LANES = 32
_CACHE_LINE_BYTES = 64


class _VectorType(types.Type):
    """Numba's type for a vector."""


_VECTOR = _VectorType("float32_vector")
register_model(_VectorType)(functools.partial(models.PrimitiveModel, be_type=ir.VectorType(ir.FloatType(), LANES)))


def _register_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda left, right: _VECTOR if left == right == _VECTOR else None)
    lower_builtin(function, _VECTOR, _VECTOR)(
        lambda context, builder, signature, arguments: getattr(builder, instruction)(*arguments, flags=["contract"])
    )


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start = builder.mul(arguments[1], arguments[1].type(LANES))
    return load_vector(context, builder, signature.args[0], arguments[0], start, LANES)


def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start = builder.mul(arguments[1], arguments[1].type(LANES))
    builder.store(arguments[2], get_vector(context, builder, signature.args[0], arguments[0], start, LANES)[1], align=4)
    return context.get_dummy_value()


def _emit_fill(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return broadcast_scalar(builder, context.cast(builder, arguments[0], signature.args[0], types.float32), LANES)


def _emit_selection(comparison: str, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)


def allocate_rows(row_count: int) -> np.ndarray:
    """Return zeros of shape (row_count, LANES) whose rows start on cache lines, which NumPy does not ensure."""
    buffer = np.zeros((row_count + 1) * LANES, np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + row_count * LANES].reshape(row_count, LANES)


@lower_with(_emit_load, _VECTOR)
def load_row(array: np.ndarray, row: int | np.int64) -> Any:
    """Return a row of a C-contiguous float32 array of shape (rows, LANES). `row` has 64 bits."""
    return array[row].copy()


@lower_with(_emit_store, types.none)
def store_row(array: np.ndarray, row: int | np.int64, vector: Any) -> None:
    """Overwrite a row, as in `load_row`."""
    array[row] = vector


@lower_with(_emit_fill, _VECTOR)
def fill_vector(value: float | np.float32) -> Any:
    """Return a vector with `value` in every lane."""
    return np.full(LANES, value, np.float32)


@lower_with(lambda *call: _emit_selection("<", *call), _VECTOR)
def take_minimum(left: Any, right: Any) -> Any:
    """Return the smaller value in each lane."""
    return np.minimum(left, right)


@lower_with(lambda *call: _emit_selection(">", *call), _VECTOR)
def take_maximum(left: Any, right: Any) -> Any:
    """Return the larger value in each lane."""
    return np.maximum(left, right)
