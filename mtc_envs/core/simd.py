"""Bit counts, and comparisons of many array elements at once, for kernels.

Numba has no syntax for these. Each operation is a Python function that defines it, and is given to Numba's extension
interface in LLVM's portable vector form, which becomes a few instructions on any processor. Bit i of a mask stands for
the element at ``start + i``.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import do_boundscheck
from numba.extending import lower_builtin, type_callable

from mtc_envs.core.compilation import kernel

WORD = 64
WINDOW = 16
_NTH_BIT_IN_BYTE = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8)

to_signed = cast(Callable[[Any], int], np.int64)  # Numba's int() would leave an unsigned number unsigned


def lower_with[Function: Callable[..., Any]](emit: Callable[..., Any], result: Any) -> Callable[[Function], Function]:
    """In compiled code, replace calls of a function by the instructions that `emit` builds."""

    def register(function: Function) -> Function:
        type_callable(function)(lambda context: functools.wraps(function)(lambda *arguments: result))
        lower_builtin(function, types.VarArg(types.Any))(emit)
        return function

    return register


def get_vector(context: Any, builder: Any, array_type: Any, array: Any, start: Any, width: int) -> tuple[Any, Any]:
    """Return the type and address of ``array[start : start + width]``, checked when Numba's bounds checks are on."""
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for end in (start, builder.add(start, start.type(width - 1))):
            do_boundscheck(context, builder, end, fields.nitems)
    vector = ir.VectorType(context.get_data_type(array_type.dtype), width)
    return vector, builder.bitcast(builder.gep(fields.data, [start]), vector.as_pointer())


def load_vector(context: Any, builder: Any, array_type: Any, array: Any, start: Any, width: int) -> Any:
    vector, address = get_vector(context, builder, array_type, array, start, width)
    return builder.load(address, align=4, typ=vector)


def broadcast_scalar(builder: Any, scalar: Any, width: int) -> Any:
    zero = ir.IntType(32)(0)
    first = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, zero)
    return builder.shuffle_vector(first, first, ir.VectorType(zero.type, width)(None))


def _emit_mask(builder: Any, booleans: Any) -> Any:
    return builder.zext(builder.bitcast(booleans, ir.IntType(booleans.type.count)), ir.IntType(64))


def _emit_word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.cast(builder, arguments[0], signature.args[0], types.uint64)


def _emit_comparison(operator: str, width: int, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (values, start, bound), (array_type, _, bound_type) = arguments, signature.args
    bounds = broadcast_scalar(builder, context.cast(builder, bound, bound_type, array_type.dtype), width)
    compare = builder.fcmp_ordered if isinstance(array_type.dtype, types.Float) else builder.icmp_signed
    vector = load_vector(context, builder, array_type, values, start, width)
    return _emit_mask(builder, compare(operator, vector, bounds))


def _emit_within_range(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    *axes, start, center_index, range_squared = arguments
    array_type, squares = signature.args[0], []
    for axis in axes:
        center = builder.load(builder.gep(context.make_array(array_type)(context, builder, axis).data, [center_index]))
        vector = load_vector(context, builder, array_type, axis, start, WINDOW)
        offsets = builder.fsub(vector, broadcast_scalar(builder, center, WINDOW))
        squares.append(builder.fmul(offsets, offsets))
    limits = broadcast_scalar(builder, range_squared, WINDOW)
    return _emit_mask(builder, builder.fcmp_ordered("<", builder.fadd(*squares), limits))


def _emit_expansion(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector, address = get_vector(context, builder, signature.args[1], arguments[1], arguments[2], WORD)
    bits = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(1), WORD))
    builder.store(builder.uitofp(bits, vector), address, align=4)
    return context.get_dummy_value()


def _pack_window(booleans: np.ndarray) -> int:
    return int(booleans @ (1 << np.arange(WINDOW)))


@lower_with(lambda *call: call[1].cttz(_emit_word(*call), ir.IntType(1)(0)), types.int64)
def find_lowest_bit(word: Any) -> int:
    """Return the index of the lowest set bit of a word that is not zero."""
    return (int(word) & -int(word)).bit_length() - 1


@lower_with(lambda *call: call[1].ctpop(_emit_word(*call)), types.int64)
def count_bits(word: Any) -> int:
    """Return the number of set bits."""
    return int(word).bit_count()


@kernel
def find_nth_bit(mask: int, n: int) -> int:
    """Return the index of the set bit of a 16-bit `mask` that has `n` set bits below it."""
    low_count = count_bits(mask & 255)
    is_high = n >= low_count
    return 8 * is_high + to_signed(_NTH_BIT_IN_BYTE[(mask >> 8 * is_high) & 255, (n - is_high * low_count) & 7])


@lower_with(lambda *call: _emit_comparison(">", WORD, *call), types.uint64)
def mask_greater(values: np.ndarray, start: int, bound: float | np.float32) -> np.uint64:
    """Return which of the 64 int32 or float32 `values` from `start` exceed `bound`."""
    return np.packbits(values[start : start + WORD] > values.dtype.type(bound), bitorder="little").view("<u8")[0]


@lower_with(lambda *call: _emit_comparison("<", WINDOW, *call), types.int64)
def mask_less(values: np.ndarray, start: int, bound: int | np.uint32) -> int:
    """Return which of the 16 `values` from `start` are below `bound`. The test is signed, so top bits must be clear."""
    return _pack_window(values[start : start + WINDOW] < bound)


@lower_with(_emit_within_range, types.int64)
def mask_within_range(x: np.ndarray, y: np.ndarray, start: int, center: np.uint32, range_squared: np.float32) -> int:
    """Return which of the 16 points from `start` are within range of the point at index `center`."""
    window = slice(start, start + WINDOW)
    return _pack_window((x[window] - x[center]) ** 2 + (y[window] - y[center]) ** 2 < range_squared)


@lower_with(_emit_expansion, types.none)
def expand_word(word: np.uint64, out: np.ndarray, start: int) -> None:
    """Write the bits of `word` as zeros and ones to ``out[start : start + 64]``."""
    out[start : start + WORD] = word >> np.arange(WORD, dtype=np.uint64) & np.uint64(1)
