"""The exponential and the logarithm, for loops that the compiler is to vectorise.

A call of ``math.exp`` or ``math.log`` keeps a loop scalar. These versions have no calls, branches or tables, and are
accurate to a few units in the last place. Vector and scalar instructions round alike, so a result does not depend on
its index in a loop.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable
from numpy.polynomial import Chebyshev, Polynomial

from mtc_envs.core.compilation import kernel

_LN_2 = math.log(2)
_ROUNDING_SHIFT = 1.5 * 2**52 + 1023  # adding it rounds to an integer k, and leaves 2^k's exponent in the lowest bits
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SQRT_HALF_BITS_32 = int(np.float32(math.sqrt(0.5)).view(np.int32))


def _fit_atanh_series(term_count: int) -> np.ndarray:
    """Return (2·atanh(s) - 2s) / s³ as a polynomial in s² ≤ 0.03, highest power first, by Chebyshev economisation."""
    taylor = Polynomial(2 / (2 * np.arange(12) + 3))
    return taylor.convert([0, 0.03], Chebyshev).truncate(term_count).convert(kind=Polynomial).coef[::-1]


_ATANH_SERIES, _ATANH_SERIES_32 = tuple(_fit_atanh_series(6)), tuple(_fit_atanh_series(3).astype(np.float32))


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c for floats of one type. In compiled code this is one instruction, on processors that have it."""
    return a * b + c


type_callable(_multiply_add)(lambda context: lambda a, b, c: a if a == b == c else None)


@lower_builtin(_multiply_add, types.Float, types.Float, types.Float)
def _emit_multiply_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    scalar = arguments[0].type
    function = builder.module.declare_intrinsic("llvm.fmuladd", [scalar], ir.FunctionType(scalar, [scalar] * 3))
    return builder.call(function, arguments)


@kernel
def _evaluate_polynomial(coefficients: tuple[Any, ...], x: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = _multiply_add(total, x, coefficient)
    return total


@kernel
def compute_exp(x: float) -> float:
    """Return exp(`x`), with `x` clipped to [-708, 708].

    With x = k·ln 2 + r, that is 2^k times the [5/5] Padé approximant of exp(r), which needs half as many operations as
    a polynomial.
    """
    x = min(max(x, -708.0), 708.0)
    shifted = np.float64(_multiply_add(x, 1 / _LN_2, _ROUNDING_SHIFT))
    r = _multiply_add(shifted - _ROUNDING_SHIFT, -_LN_2, x)
    even, odd = _evaluate_polynomial((30.0, 3360.0, 30240.0), r * r), _evaluate_polynomial((1.0, 420.0, 15120.0), r * r)
    power_of_two = np.int64(shifted.view(np.int64) << 52).view(np.float64)
    return float(_multiply_add(r, odd, even) / _multiply_add(-r, odd, even) * power_of_two)


@kernel
def _compute_log_near_one(series: tuple[Any, ...], mantissa: Any, one: Any) -> Any:
    """Return ln m = 2·atanh(s), where s = (m - 1) / (m + 1), for a `mantissa` m from √½ to √2."""
    s = (mantissa - one) / (mantissa + one)
    return _multiply_add(s * s * s, _evaluate_polynomial(series, s * s), s + s)


@kernel
def compute_log(x: float) -> float:
    """Return ln `x` for a finite `x` of at least 2^-1022. From zero to that bound, the result is about -709."""
    offset = np.float64(x).view(np.int64) - _SQRT_HALF_BITS
    power = np.int32(offset >> 32) >> 20  # x = 2^power · mantissa; vector units convert only 32-bit integers
    mantissa = np.int64((offset & (2**52 - 1)) + _SQRT_HALF_BITS).view(np.float64)
    return _multiply_add(np.float64(np.int32(power)), _LN_2, _compute_log_near_one(_ATANH_SERIES, mantissa, 1.0))


@kernel
def compute_log32(x: float | np.float32) -> np.float32:
    """Return ln `x` in single precision, for a finite `x` of at least 2^-126. Below it, the result is about -88."""
    offset = np.int32(np.float32(x).view(np.int32) - _SQRT_HALF_BITS_32)
    mantissa = np.int32((offset & (2**23 - 1)) + _SQRT_HALF_BITS_32).view(np.float32)
    log_mantissa = _compute_log_near_one(_ATANH_SERIES_32, mantissa, np.float32(1))
    return _multiply_add(np.float32(np.int32(offset >> 23)), np.float32(_LN_2), log_mantissa)
