"""One progress bar for a public call, which appears once the call has proved slow."""

import sys
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
_QUIET_SECONDS = 2.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}]"
_thread = threading.local()  # helper threads have no call, and leave the reports to their caller


class reporting:
    """Show what is reported within this block, on a terminal or in a notebook. Blocks may nest."""

    def __init__(self, name: str) -> None:
        self.name, self.start, self.bar = name, time.time(), None

    def __enter__(self) -> None:
        vars(_thread).setdefault("call", self)

    def __exit__(self, *_: Any) -> None:
        if vars(_thread).get("call") is self:
            del _thread.call
        if self.bar is not None:
            self.bar.close()


def report(stage: str, done: int, total: int) -> None:
    """Say how far a stage of the present call has come."""
    call = vars(_thread).get("call")
    if call is None or time.time() - call.start < _QUIET_SECONDS:
        return
    label = f"{call.name}, {stage}"
    if call.bar is None:
        hidden = False if "ipykernel" in sys.modules else None  # None asks if it is a terminal
        settings = {"leave": False, "disable": hidden, "miniters": 0, "bar_format": _FORMAT}
        call.bar = tqdm(desc=label, total=total, initial=done, **settings)
    call.bar.set_description_str(label, refresh=False)
    call.bar.total = total
    call.bar.update(done - call.bar.n)


def reported(stage: str, items: Collection[Item]) -> Iterator[Item]:
    """Report each item as it is taken."""
    for done, item in enumerate(items):
        report(stage, done, len(items))
        yield item
