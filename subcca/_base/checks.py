"""Checks of the numbers, choices and seeds that users pass, and of the memory that a job needs."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Collection
from numbers import Integral
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.kernels import Array

# A NumPy float where every argument was a scalar, and an array otherwise.
Values: TypeAlias = Any
Seed: TypeAlias = int | np.random.Generator | None
Function = TypeVar("Function", bound=Callable[..., Any])
_MOST_RESAMPLES = 100_000


def within(
    name: str, values: ArrayLike, low: float = 0, high: float = np.inf, ends: str = "[]"
) -> Array:
    """The values as floats, if all lie in the interval; ``ends`` is written as in "[)"."""
    try:
        # NumPy would take these for real numbers.
        if values is None or isinstance(values, str | bool) or np.iscomplexobj(values):
            raise TypeError
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} must be a number or one array of numbers; got {values!r:.60}."
        ) from error
    inside = (array >= low if ends[0] == "[" else array > low) & (
        array <= high if ends[1] == "]" else array < high
    )
    if not inside.all():
        wanted = f"{name} must be in {ends[0]}{low:g}, {high:g}{ends[1]}"
        raise ValueError(f"{wanted}; got {array[~inside].flat[0]:g}.")
    return array


def integers(name: str, values: ArrayLike, low: int = 1) -> Array:
    """The values as integers, if none has a fraction or is below ``low``."""
    array = within(name, within(name, values, low, ends="[)"), low, 2.0**62)
    if (array % 1).any():
        raise ValueError(f"{name} must be whole; got {array[array % 1 > 0].flat[0]:g}.")
    return array.astype(np.int64)


def integer(name: str, value: ArrayLike, low: int = 1, high: float = np.inf) -> int:
    """One integer from ``low`` to ``high``. Unlike ``count``, this takes 3.0 for 3."""
    if type(value) is int and low <= value <= min(high, 2**62):
        return value
    return int(integers(name, number(name, value, low, high), low))


def number(
    name: str, value: ArrayLike, low: float = 0, high: float = np.inf, ends: str = "[]"
) -> float:
    """One number in the interval."""
    if type(value) in (float, int) and low < cast(float, value) < min(high, 1e300):
        return float(cast(float, value))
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


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}; got {value!r:.60}.")
    return value


def seed(random_state: Any) -> Seed:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    raise ValueError(
        "random_state must be None, an integer of at least 0 or a NumPy generator; "
        f"got {random_state!r:.60}."
    )


def generator(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(seed(random_state))


def broadcasting(function: Function) -> Function:
    """Name the arguments of a formula whose shapes do not go together."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        try:
            with np.errstate(over="ignore"):  # a bound may be infinite
                return function(*args, **keywords)
        except ValueError as error:
            if "broadcast" not in str(error):
                raise
            arguments = signature.bind(*args, **keywords).arguments
            shapes = {name: np.array(v, dtype=object).shape for name, v in arguments.items()}
            listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
            raise ValueError(
                f"The shapes of {listed} do not go together. Give single numbers, or arrays that "
                "broadcast."
            ) from error

    return cast(Function, checked)


def quotient(top: ArrayLike, bottom: ArrayLike) -> Array:
    """``top / bottom``, and infinity where the divisor is not positive."""
    with np.errstate(all="ignore"):
        return np.where(np.greater(bottom, 0), np.divide(top, bottom), np.inf)


def require_memory(n_floats: float, job: str, remedy: str) -> None:
    """Raise MemoryError if this many float64 numbers exceed the machine's physical memory."""
    if not hasattr(os, "sysconf"):  # Windows does not overcommit: the allocation itself fails
        return
    present = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if 8 * n_floats > present:
        raise MemoryError(
            f"{job} needs about {8 * n_floats / 2**30:,.0f} GiB of memory, and this machine "
            f"has {present / 2**30:,.0f} GiB. {remedy}"
        )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def count(name: str, value: Any, also: str = "") -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(f"{name} must be {also}an integer of at least 1; got {value!r}.")
    return int(value)


def count_or_auto(name: str, value: Any) -> int | None:
    return None if is_auto(value) else count(name, value, also="'auto' or ")


def resamples(value: Any, tail: float) -> int:
    """``n_resamples``, if that many can reach a quantile with this share beyond it."""
    if count("n_resamples", value) < (least := math.ceil((1 - 1e-9) / tail - 1)):
        raise ValueError(f"This level needs n_resamples of at least {least}; got {value}.")
    if value > _MOST_RESAMPLES:
        raise ValueError(f"n_resamples can be at most {_MOST_RESAMPLES:,}; got {value:,}.")
    return int(value)


def n_threads(n_jobs: Any) -> int | None:
    """``n_jobs`` as scikit-learn counts it: -1 is every core, -2 all but one."""
    if isinstance(n_jobs, Integral) and int(n_jobs) < 0:
        return max((os.cpu_count() or 1) + 1 + int(n_jobs), 1)
    return None if n_jobs is None else count("n_jobs", n_jobs, also="None, negative or ")


def component(value: Any, available: int) -> int:
    """The position of a component that is counted from 1."""
    if count("component, counted from 1,", value) > available:
        raise ValueError(
            f"There is no component {value}, only {available}. Fit more, or ask for fewer."
        )
    return int(value) - 1
