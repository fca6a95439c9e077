"""BLAS's thread limits: hold them at one for a while, and leave them as they were."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

from threadpoolctl import LibController, ThreadpoolController


@dataclass
class _Hold:
    before: int
    holders: set[tuple[int, object]] = field(default_factory=set)  # each a thread and its call


# Keyed by BLAS thread pool and thread; the thread is None where the limit is process-wide.
_holds: dict[tuple[LibController, int | None], _Hold] = {}
_is_process_wide: dict[LibController, bool] = {}
_lock = threading.Lock()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_limits() -> list[int]:
    """Each pool's limit in this thread, as it would be without our holds."""
    with _lock:
        limits = [(_limit(pool), _hold_on(pool)) for pool in _controller().lib_controllers]
    return [hold.before if hold and limit == 1 else limit for limit, hold in limits]


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Concurrent calls share a process-wide limit; the last lifts it."""
    holder = threading.get_ident(), object()
    try:
        with _lock:
            # All are read before any is set, as two pools may share one OpenMP runtime.
            for pool, limit in [(pool, _limit(pool)) for pool in _controller().lib_controllers]:
                if hold := _hold_on(pool):
                    hold.holders.add(holder)
                elif limit > 1:
                    _take(pool, _Hold(limit, {holder}))
        yield
    finally:
        with _lock:
            for key, hold in list(_holds.items()):
                hold.holders.discard(holder)
                if not hold.holders:
                    _lift(key)


def _hold_on(pool: LibController) -> _Hold | None:
    return _holds.get((pool, None)) or _holds.get((pool, threading.get_ident()))


def _take(pool: LibController, hold: _Hold) -> None:
    key = pool, threading.get_ident()
    # Limits are per thread in MKL and in OpenBLAS on OpenMP, but not on every version of
    # threadpoolctl or every system. So the first hold looks on from another thread.
    outside = None if pool in _is_process_wide else _limit_elsewhere(pool)
    _holds[key] = hold
    _set(pool, 1)
    if _limit(pool) > 1:  # the user's limit in another thread controls this pool
        del _holds[key]
        return
    if pool not in _is_process_wide:
        _is_process_wide[pool] = outside == hold.before and _limit_elsewhere(pool) == 1
    if _is_process_wide[pool]:
        _holds[pool, None] = _holds.pop(key)


def _lift(key: tuple[LibController, int | None]) -> None:
    pool, before = key[0], _holds[key].before
    if _limit(pool) == 1:  # or else the user has set another since
        _set(pool, before)
    if _limit(pool) == 1 and hasattr(pool, "clear_controlling_thread"):
        # The thread that began the hold has left, and controls the pool for its own limit.
        pool.clear_controlling_thread(force=True)
        _set(pool, before)
    del _holds[key]


def _set(pool: LibController, limit: int) -> None:
    # In threadpoolctl 3.8, a thread that sets OpenBLAS's limit controls it, and all others are
    # ignored, until that thread leaves its outermost ``limit`` block. This one limits nothing.
    with _controller().select().limit():
        pool.set_num_threads(limit)


def _limit(pool: LibController) -> int:
    return pool.get_num_threads() or 1


def _limit_elsewhere(pool: LibController) -> int | None:
    limits: list[int] = []
    thread = threading.Thread(target=lambda: limits.append(_limit(pool)))
    with suppress(RuntimeError):  # no more threads can be started
        thread.start()
        thread.join()
    return limits[0] if limits else None


def _after_fork() -> None:
    """Only the thread that forked lives on, so the others' holds would never end."""
    _lock.release()
    for key, hold in list(_holds.items()):
        hold.holders = {holder for holder in hold.holders if holder[0] == threading.get_ident()}
        if not hold.holders and key[1] is None:
            _lift(key)
        elif not hold.holders:
            del _holds[key]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork
    )
