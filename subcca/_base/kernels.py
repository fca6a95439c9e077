"""The one way that kernels are compiled, and the type of the arrays they work on."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import typeof_impl
from numpy.typing import NDArray

from subcca._base.kernel_cache import CacheFiles, fingerprint

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorize; NaN and infinity keep their meaning.
_FASTMATH = ("reassoc", "contract")
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
# Until it is in the cache, a deferred kernel runs as Python. It does so for this long for each
# kernel that it reaches, which is about a third of the time that compiling them would take.
DEFERRED_SECONDS = 0.15
_MOST_LOOPED_CELLS = 2**17


def kernel(
    function: Function, as_python: Callable | None = None, most_cells: float = -1
) -> Function:
    """Compile a serial kernel that releases the GIL, cached on disk where that is possible."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    return cast(Function, Kernel(function, as_python or function, most_cells))


def deferred_kernel(function: Function) -> Function:
    """A kernel that passes over its arrays a few times, and can do without compiling small ones."""
    return kernel(function, most_cells=_MOST_LOOPED_CELLS)


def numpy_kernel(as_python: Callable | None = None) -> Callable[[Function], Function]:
    """A deferred kernel for any size: until compiled, it or ``as_python`` loops in NumPy."""
    return lambda function: kernel(function, as_python, math.inf)


@dataclass
class _Compiled:
    dispatcher: Any
    files: CacheFiles | None = None
    is_deferred: bool = True
    recorded: int = 0  # how many of the misses had been seen when the checksums were last written

    @functools.cached_property
    def misses(self) -> Any:
        """numba's own count, for each signature, of the times that it had to compile."""
        return self.dispatcher.stats.cache_misses


class Kernel:
    """A function that numba compiles once that pays, and all that it calls has been defined."""

    def __init__(self, function: Any, as_python: Callable, most_cells: float) -> None:
        functools.update_wrapper(self, function)
        self._function, self._name = function, function.__qualname__
        self._reachable: list[Kernel] = []  # itself, and the kernels that it reaches
        self._as_python, self._most_cells, self._seconds = as_python, most_cells, 0.0

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        compiled = self.compiled()
        if compiled.is_deferred:
            if self._is_quicker_as_python(args):
                return self._interpret(args, keywords)
            compiled.is_deferred = False
        try:
            result = compiled.dispatcher(*args, **keywords)
        except Exception as error:
            # A damaged file can raise anything. A kernel that ran may have written to its arrays.
            unsaved = isinstance(error, OSError) and error.errno
            if not compiled.files or (not unsaved and _can_run(compiled.dispatcher, args)):
                raise
            for member in self._reachable:
                member._do_without_cache()
            return self.compiled().dispatcher(*args, **keywords)
        if len(compiled.misses) != compiled.recorded:
            for member in self._reachable:
                member._record_checksums()
        return result

    def _is_quicker_as_python(self, args: tuple[Any, ...]) -> bool:
        cells = max((x.size for x in args if isinstance(x, np.ndarray)), default=0)
        budget = DEFERRED_SECONDS * len(self._reachable)
        return cells <= self._most_cells and self._seconds < budget

    def _interpret(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            result = self._as_python(*args, **keywords)
        self._seconds += time.perf_counter() - start
        return result

    def __reduce__(self) -> str:
        return str(self._name)

    def compiled(self) -> _Compiled:
        state = vars(self)  # no lock, which a fork could inherit while it is held
        return state.get("_compiled") or state.setdefault("_compiled", self._with_cache())

    def _with_cache(self) -> _Compiled:
        mark, reached = fingerprint(self._function, repr((self._name, _FASTMATH, _OPTIONS)))
        self._reachable = [self, *(other for other in reached if isinstance(other, Kernel))]
        # numba watches only the function's own file, but names its cache after the function.
        self._function.__qualname__ = f"{self._name}_{mark}"
        try:
            dispatcher = self._dispatcher(cache=True)
        except (RuntimeError, OSError):  # neither the install nor the user's folder is writable
            return _Compiled(self._dispatcher(cache=False))
        files = CacheFiles(Path(dispatcher.stats.cache_path), mark)
        files.drop_damaged()
        return _Compiled(dispatcher, files, is_deferred=not files.exist())

    def _dispatcher(self, cache: bool) -> Any:
        return numba.njit(cache=cache, fastmath=set(_FASTMATH), **_OPTIONS)(self._function)

    def _do_without_cache(self) -> None:
        """Stop using the cache, and delete its files, so that the next process starts afresh."""
        if files := self.compiled().files:
            self._compiled = _Compiled(self._dispatcher(cache=False), is_deferred=False)
            files.drop_all()

    def _record_checksums(self) -> None:
        compiled = vars(self).get("_compiled")  # a cached caller brings its callees' code with it
        if compiled and len(compiled.misses) != compiled.recorded:
            compiled.recorded = len(compiled.misses)
            if compiled.files:
                compiled.files.record_checksums()


@typeof_impl.register(Kernel)
def _type_in_another_kernel(callee: Kernel, context: Any) -> Any:
    return numba.typeof(callee.compiled().dispatcher)


def _can_run(dispatcher: Any, args: tuple[Any, ...]) -> bool:
    types = tuple(map(numba.typeof, args))
    return any(signature[: len(types)] == types for signature in dispatcher.signatures)
