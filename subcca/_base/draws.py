"""Random draws in batches, with one answer on any number of threads."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from subcca._base.kernels import Array
from subcca._base.threads import in_threads

_BATCH_CELLS = 2**20
_MOST_IN_A_BATCH = 250


def batch_sizes(count: int, cells: int, most: int = sys.maxsize) -> list[int]:
    """Split draws of this many numbers each into batches that stay small in memory."""
    size = min(max(_BATCH_CELLS // max(cells, 1), 1), most)
    return [min(size, count - start) for start in range(0, count, size)]


@dataclass(frozen=True)
class Draws:
    """How many draws to make, and on how many threads."""

    count: int
    threads: int | None

    def draw(
        self, work: Callable[[int, np.random.Generator], Array], seed: int, cells: int = 1
    ) -> Array:
        """Stack ``work(size, rng)`` over batches, each with a generator of its own."""
        sizes = batch_sizes(self.count, cells, _MOST_IN_A_BATCH)

        def run(batch: int) -> Array:
            return work(sizes[batch], np.random.default_rng([seed, batch]))

        return self._stacked(run, range(len(sizes)))

    def share(self, work: Callable[[Array], Array], rows: Array) -> Array:
        """Stack ``work`` over blocks of rows, where it makes ``count`` draws for each row."""
        return self._stacked(
            work, np.split(rows, np.cumsum(batch_sizes(len(rows), self.count))[:-1])
        )

    def _stacked(self, work: Callable, tasks: Sequence) -> Array:
        return np.concatenate(in_threads(work, tasks, threads=self.threads, stage="resamples"))
