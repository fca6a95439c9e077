"""Checks of the numeric arguments of pure functions, which broadcast."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from subcca._runtime.kernels import Array

# A NumPy float where every argument was a scalar, and an array otherwise.
Values: TypeAlias = Any


def within(
    name: str, values: ArrayLike, low: float = 0, high: float = np.inf, ends: str = "[]"
) -> Array:
    """The values as floats, if all lie in the interval; ``ends`` is written as in "[)"."""
    wanted = f"{name} must be in {ends[0]}{low:g}, {high:g}{ends[1]}"
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a number or one array of numbers; got {values!r:.60}."
        ) from error
    inside = (array >= low if ends[0] == "[" else array > low) & (
        array <= high if ends[1] == "]" else array < high
    )
    if not inside.all():
        raise ValueError(f"{wanted}; got {array[~inside].flat[0]:g}.")
    return array


def whole(name: str, values: ArrayLike, low: int = 1) -> Array:
    """The values as integers, if all are whole and at least ``low``."""
    array = within(name, within(name, values, low, ends="[)"), low, 2.0**62)
    if (array % 1).any():
        raise ValueError(f"{name} must be whole; got {array[array % 1 > 0].flat[0]:g}.")
    return array.astype(np.int64)


def integer(name: str, value: ArrayLike, low: int = 1, high: float = np.inf) -> int:
    """One whole number from ``low`` to ``high``."""
    return int(whole(name, number(name, value, low, high), low))


def number(
    name: str, value: ArrayLike, low: float = 0, high: float = np.inf, ends: str = "[]"
) -> float:
    """One number in the interval."""
    array = within(name, value, low, high, ends)
    if array.ndim:
        raise ValueError(f"{name} must be a single number; got {value!r:.60}.")
    return float(array)


def spectrum(correlations: ArrayLike, ends: str = "[]") -> Array:
    """One list of canonical correlations, in the order given."""
    values = np.atleast_1d(within("correlations", correlations, 0, 1, ends))
    if values.ndim != 1:
        raise ValueError(f"correlations must be one list of numbers; got shape {values.shape}.")
    return values


def quotient(top: ArrayLike, bottom: ArrayLike) -> Array:
    """``top / bottom``, and infinity where the divisor is not positive."""
    with np.errstate(all="ignore"):
        return np.where(np.greater(bottom, 0), np.divide(top, bottom), np.inf)
