"""Atomic operations and cache prefetches, for which Numba has no syntax. Only compiled code can call them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

CACHE_LINE_BYTES = 64
_intrinsic: Callable[..., Callable[..., Any]] = intrinsic  # callers do not pass `typing_context`
MIN_PREFETCH_BYTES = 2**21  # smaller arrays stay in the cache between steps, so prefetching them only costs time


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@_intrinsic
def load_atomic(typing_context: Any, array: Any, index: Any) -> Any:
    """Return ``array[index]`` of an int64 array. All atomic operations are sequentially consistent."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_get_address(context, builder, signature, arguments), "seq_cst", 8)

    return types.int64(array, types.intp), emit


@_intrinsic
def add_atomic(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Add `value` to ``array[index]`` of an int64 array, and return the element's previous value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _get_address(context, builder, signature, arguments), arguments[2], "seq_cst")

    return types.int64(array, types.intp, types.int64), emit


@_intrinsic
def prefetch_element(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of ``array.flat[index]``. An `index` out of bounds is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        function_type = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
        function = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        address = builder.bitcast(_get_address(context, builder, signature, arguments), pointer)
        builder.call(function, [address, integer(0), integer(3), integer(1)])  # a read, into all levels, of data
        return context.get_dummy_value()

    return types.none(array, types.intp), emit
