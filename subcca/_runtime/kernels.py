"""The one way that kernels are compiled, and the type of the arrays they work on."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a serial kernel that releases the GIL, cached on disk where that is possible."""
    # Sums may be reordered, so that they vectorize; NaN and infinity keep their meaning.
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": {"reassoc", "contract"},
        "error_model": "numpy",
    }
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return cast(Function, numba.njit(**options)(function))
