"""Add ``rows.T @ rows`` to an upper triangle, from inside a kernel."""

import ctypes
import sys
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from subcca._runtime.kernels import Array, kernel

# SciPy's Python wrapper of syrk holds the GIL, and NumPy's cannot add to its output. A cached
# kernel cannot keep an address, so it takes this as an argument.
SYRK = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(
    get_cython_function_address("scipy.linalg.cython_blas", "dsyrk")
)
# SciPy's BLAS takes integers of 32 bits or, in an ILP64 build, of 64. With the low bytes first,
# a pointer to 64 serves for both.
_INTEGER = np.int64 if sys.byteorder == "little" else np.int32


@kernel
def add_gram(syrk: Any, rows: Array, out: Array, sign: float) -> None:
    """Both arrays are in C order, and ``syrk`` is ``SYRK``."""
    letters, sizes, factors = np.empty(2, np.uint8), np.empty(2, _INTEGER), np.ones(2)
    letters[0], letters[1], factors[0] = ord("L"), ord("N"), sign
    sizes[1], sizes[0] = rows.shape
    lower, plain, p, k = letters.ctypes, letters[1:].ctypes, sizes.ctypes, sizes[1:].ctypes
    syrk(lower, plain, p, k, factors.ctypes, rows.ctypes, p, factors[1:].ctypes, out.ctypes, p)
