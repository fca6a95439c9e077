"""Who gets the cores: our threads or those of BLAS, never both."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

# BLAS starts no threads below the first width, and repays them only above the second.
_TINY_WIDTH = 48
THREADED_BLAS_WIDTH = 1024


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    return min((pool.num_threads for pool in _blas().lib_controllers), default=1)


class _SerialBlas:
    """Holds BLAS to one thread. The limit is process-wide, so concurrent fits share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit: Any = None
        self._allowed = 1

    def allowed_threads(self) -> int:
        with self._lock:
            return self._allowed if self._holders else _blas_threads()

    @contextmanager
    def hold(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._allowed = _blas_threads()
                self._limit = _blas().limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()


_serial = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_serial.renew_lock)


def allowed_threads() -> int:
    """The threads that the user allows BLAS, which is how many we use in its place."""
    return _serial.allowed_threads()


def blas_for(width: int) -> AbstractContextManager[None]:
    """Choose BLAS's threads for work on matrices of this width.

    NumPy and SciPy each carry a pool, and one pool's idle threads spin while the other works.
    On middling matrices that costs more than threads gain.
    """
    return _serial.hold() if _TINY_WIDTH < width <= THREADED_BLAS_WIDTH else nullcontext()


def in_threads(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Run each task in a thread of its own, on a serial BLAS."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    with _serial.hold(), ThreadPoolExecutor(len(tasks) - 1) as pool:
        others = [pool.submit(work, task) for task in tasks[1:]]
        return [work(tasks[0]), *(other.result() for other in others)]
