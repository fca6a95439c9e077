"""Who gets the cores: our threads or those of BLAS, never both."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

# BLAS's own threads repay their cost only on matrices wider than this.
THREADED_BLAS_WIDTH = 3000
_OPERATIONS_PER_THREAD = 2e7


@cache
def _pools() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="subcca")


class _SerialBlas:
    """Holds BLAS to one thread. The limit is process-wide, so concurrent fits share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[int] = []

    def allowed_threads(self) -> int:
        with self._lock:
            counts = self._before if self._holders else [p.get_num_threads() for p in _pools()]
        return min(counts, default=1)

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._before = [pool.get_num_threads() for pool in _pools()]
                for pool in _pools():
                    pool.set_num_threads(1)
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                for pool, count in zip(_pools(), self._before):
                    pool.set_num_threads(count)

    def renew_lock(self) -> None:
        self._lock = threading.Lock()


_serial = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_serial.renew_lock)
    os.register_at_fork(after_in_child=_workers.cache_clear)


def allowed_threads() -> int:
    """The threads that the user allows BLAS, which is how many we use in its place."""
    return _serial.allowed_threads()


def blas_for(width: int) -> AbstractContextManager[None]:
    """Choose BLAS's threads for work on matrices of this width.

    NumPy and SciPy each carry a pool, and one pool's idle threads spin while the other works.
    On middling matrices that costs more than threads gain.
    """
    return _serial if width <= THREADED_BLAS_WIDTH else nullcontext()


def blas_for_rows(n: int, widths: Sequence[int]) -> AbstractContextManager[None]:
    """For views of this shape. Very wide ones are as much work as a large square."""
    kept = sum(min(width, n) for width in widths)
    return blas_for(
        max(kept, int((8 * min(kept, n) ** 2 * sum(widths)) ** (1 / 3)) * (n < max(widths)))
    )


def in_threads(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    operations: float = math.inf,
    threads: int | None = None,
) -> list[Result]:
    """Map over tasks in threads, on a serial BLAS, if their multiplications are worth it."""
    worth_it = len(tasks) > 1 and operations >= 2 * _OPERATIONS_PER_THREAD
    threads = (threads or allowed_threads()) if worth_it else 1
    if threads < 2:
        return [work(task) for task in tasks]
    results: dict[int, Result] = {}
    queue = iter(range(len(tasks)))

    def drain() -> None:
        for at in queue:
            results[at] = work(tasks[at])

    with _serial:
        helpers = [_workers().submit(drain) for _ in range(min(len(tasks), threads) - 1)]
        try:
            drain()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
    return [results[at] for at in range(len(tasks))]
