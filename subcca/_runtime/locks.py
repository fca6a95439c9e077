"""One lock for each object, kept outside it, so that the object still copies and pickles."""

import os
import threading
from contextlib import AbstractContextManager
from weakref import WeakValueDictionary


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
