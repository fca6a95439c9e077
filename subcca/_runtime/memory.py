"""Refuse a job that cannot fit, before it starts."""

import os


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
