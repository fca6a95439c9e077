"""Who gets the cores, our threads or those of BLAS; and one lock for each model."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from queue import SimpleQueue
from typing import TypeVar
from weakref import WeakValueDictionary

from joblib import cpu_count

from subcca._base.blas import blas_limits, serial_blas
from subcca._base.progress import report, reported

Task = TypeVar("Task")
Result = TypeVar("Result")

# BLAS's own threads repay their cost only on matrices wider than this.
THREADED_BLAS_WIDTH = 3000
_OPERATIONS_PER_THREAD = 2e7
_cores = cache(cpu_count)  # which minds affinity and a container's quota


class _Helpers:
    """Threads that wait for jobs. ``ThreadPoolExecutor`` takes none once the main thread ends."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[None], Callable[[], None]]] = SimpleQueue()
        self._idle, self._started = threading.Semaphore(0), 0

    def submit(self, job: Callable[[], None]) -> Future[None]:
        """Queue a job. It may never start: the caller does the work too, and then cancels it."""
        if not self._idle.acquire(blocking=False) and self._started < (os.cpu_count() or 1):
            with suppress(RuntimeError):  # the system allows no more threads, or Python is exiting
                threading.Thread(target=self._serve, name="subcca", daemon=True).start()
                self._started += 1
        future: Future[None] = Future()
        if self._started:
            self._jobs.put((future, job))
        return future

    def _serve(self) -> None:
        while True:
            future, job = self._jobs.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)
            del future, job  # which would keep the caller's arrays
            self._idle.release()


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.reset)
# Where limits are per thread, a helper's own are not those that the user set.
_inherited = threading.local()


def allowed_threads() -> int:
    """The threads that the user allows BLAS, which is how many we use in its place."""
    return getattr(_inherited, "threads", 0) or min(blas_limits(), default=0) or _without_pools()


def _without_pools() -> int:
    """The thread count for a BLAS that threadpoolctl cannot see, such as Apple's Accelerate."""
    asked = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return next((int(text) for text in asked if text.isdecimal() and int(text)), 0) or _cores()


def blas_for(width: int) -> AbstractContextManager[None]:
    """Choose BLAS's threads for work on matrices of this width.

    NumPy and SciPy each carry a pool, and one pool's idle threads spin while the other works.
    On middling matrices that costs more than threads gain.
    """
    return serial_blas() if width <= THREADED_BLAS_WIDTH else nullcontext()


def blas_for_rows(n: int, widths: Sequence[int]) -> AbstractContextManager[None]:
    """Choose BLAS's threads for views of this shape. Wide ones cost as much as a large square."""
    kept = sum(min(width, n) for width in widths)
    return blas_for(
        max(kept, int((8 * min(kept, n) ** 2 * sum(widths)) ** (1 / 3)) * (n < max(widths)))
    )


def in_threads(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    operations: float = math.inf,
    threads: int | None = None,
    stage: str = "",
) -> list[Result]:
    """Map over tasks: in threads on a serial BLAS, if there are enough ``operations``.

    Tasks that are named as a ``stage`` report their progress.
    """
    is_large = len(tasks) > 1 and operations >= 2 * _OPERATIONS_PER_THREAD
    threads = (threads or allowed_threads()) if is_large else 1
    if threads < 2:
        return [work(task) for task in (reported(stage, tasks) if stage else tasks)]
    results: dict[int, Result] = {}
    queue = iter(range(len(tasks)))

    def drain() -> None:
        for at in queue:
            if stage:
                report(stage, at, len(tasks))
            results[at] = work(tasks[at])

    def assist() -> None:
        _inherited.threads = allowed
        with serial_blas():
            drain()

    allowed = allowed_threads()
    with serial_blas():
        helpers = [_helpers.submit(assist) for _ in range(min(len(tasks), threads) - 1)]
        try:
            drain()
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
    for helper in started:
        helper.result()
    return [results[at] for at in range(len(tasks))]


class _Locks:
    """A lock lasts while a thread holds it or waits for it, and so no longer than its object."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._guard = threading.Lock()
        self._by_id: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()

    def of(self, owner: object) -> AbstractContextManager[bool]:
        with self._guard:
            return self._by_id.setdefault(id(owner), threading.RLock())


_locks = _Locks()
lock_of = _locks.of
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.renew)
