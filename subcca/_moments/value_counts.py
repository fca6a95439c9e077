"""Find near-constant columns: those in which all subjects but one or two have the same value.

The covariances with such a column are, up to a factor, the row of the subject who differs, or the
sum of the two. Sums cannot show which columns those are, so the rows' values are counted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array, deferred_kernel, kernel
from subcca._base.linalg import spans
from subcca._input.blocks import Block
from subcca._moments.basis import MeanAndCovariance

# This many subjects must differ from the commonest value.
ENOUGH = 3
_ROUNDING = 4 * float(np.finfo(np.float64).eps)
_FIRST_ROWS, _WINDOW_CELLS, _SPARSE_ROWS = 8, 2**18, 2**14


@saved_as("value_counts", "values counts")
@dataclass(frozen=True)
class ValueCounts:
    """Each column's first three values, and how often each was seen, up to three times.

    That is enough to merge. A column in which enough subjects differ is cleared: it is read no
    further, and its values are forgotten. A few rows clear most columns.
    """

    values: Array
    counts: Array

    @classmethod
    def empty(cls, width: int) -> "ValueCounts":
        return cls(np.zeros((width, ENOUGH)), np.zeros((width, ENOUGH), np.int8))

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> "ValueCounts":
        """The counts of blocks side by side. Missing values do not count."""
        return cls.empty(sum(block.shape[1] for block in blocks))._counting(blocks)

    @classmethod
    def of_measured(
        cls, blocks: Sequence[Block], means: Sequence[Array], scales: Sequence[Array]
    ) -> "ValueCounts":
        """The counts of blocks of known moments, without reading constant columns to their end."""
        if all(isinstance(b, np.ndarray) and _all_differ(_table(b[: ENOUGH + 1])) for b in blocks):
            return _all_cleared(sum(map(len, means)))
        mean, scale = np.concatenate(means), np.concatenate(scales)
        constant = cls.of([np.tile(mean, (min(blocks[0].shape[0], ENOUGH), 1))])
        counted = cls.empty(len(mean)).cleared(scale == 0)._counting(blocks)
        return constant.where(scale == 0, counted)

    @classmethod
    def of_sums(cls, mean: Array, deviations: Array, n: int) -> "ValueCounts":
        """Counts from moments alone, which show columns that are constant or nearly all 0."""
        n_nonzero = n * (mean / (np.hypot(mean, deviations) + 1e-300)) ** 2
        few = np.rint(n_nonzero) * (np.abs(n_nonzero - np.rint(n_nonzero)) < 1e-9)
        rare = (few > 0) & (few < ENOUGH) & (few < n)
        rows = np.arange(min(n, 2 * ENOUGH))[:, None]
        counted = cls.of([np.where(rare, (rows < few) * mean * n / few.clip(1), mean)])
        return counted.cleared(~rare & (deviations > _ROUNDING * np.abs(mean)))

    def beside(self, other: "ValueCounts") -> "ValueCounts":
        """The counts of these columns, and then the other's."""
        pairs = (self.values, other.values), (self.counts, other.counts)
        return ValueCounts(*map(np.vstack, pairs))

    @property
    def differing(self) -> Array:
        """How many subjects differ from each column's commonest value; at least 3 once cleared."""
        return _differing(self.counts)

    @property
    def near_constant(self) -> Array:
        differing = self.differing
        return (differing > 0) & (differing < ENOUGH)

    def plus(self, blocks: Sequence[Block]) -> "ValueCounts":
        """The counts with more rows."""
        if not len(_undecided(self.counts)):
            return self
        return ValueCounts(self.values.copy(), self.counts.copy())._counting(blocks)

    def __add__(self, other: "ValueCounts") -> "ValueCounts":
        values, counts = self.values.copy(), self.counts.copy()
        columns = np.arange(len(values)).repeat(ENOUGH)
        times = other.counts.astype(int).ravel()
        _add_cells(values, counts, columns, other.values.flatten(), times)
        return ValueCounts(values, counts)

    def __getitem__(self, columns: slice | Array) -> "ValueCounts":
        return ValueCounts(self.values[columns], self.counts[columns])

    def recoded(self, order: Array) -> "ValueCounts":
        """The counts with the columns in this order, where -1 is a column of zeros."""
        zeros = ValueCounts.of([np.zeros((min(self.counts[0].sum(), ENOUGH), len(order)))])
        return self[order].where(order >= 0, zeros)

    def where(self, chosen: Array, other: "ValueCounts") -> "ValueCounts":
        """These counts in the chosen columns, and the other's in the rest."""
        pairs = (self.values, other.values), (self.counts, other.counts)
        return ValueCounts(*(np.where(chosen[:, None], *pair) for pair in pairs))

    def cleared(self, chosen: Array) -> "ValueCounts":
        return _all_cleared(len(chosen)).where(chosen, self)

    def _counting(self, blocks: Sequence[Block]) -> "ValueCounts":
        """Count the blocks' values, in place."""
        for block, span in zip(blocks, spans(block.shape[1] for block in blocks)):
            _add_block(self.values[span], self.counts[span], block)
        return self


def rare_references(moments: MeanAndCovariance, subjects: Array, n: float, most: int) -> Array:
    """Mark the first of adjacent indicators whose left-out level has from 1 to ``most`` subjects.

    No one column shows that level, but their sum does. ``subjects`` counts the rows of ``n`` in
    which each of the last columns is 1.
    """
    skip = len(moments.basis.scale) - len(subjects)
    mean = moments.column_means[skip:]
    binary = _is_binary(mean, moments.deviations[skip:].clip(0, 1) ** 2)
    totals = np.cumsum([0, *np.where(binary, subjects / n, 2)])
    stops = np.searchsorted(totals, totals[:-1] + 1 - 0.01 / n) - 1
    mask = totals[stops] - totals[:-1] > 1 - (most + 0.5) / n
    mask &= stops > np.arange(len(stops)) + 1
    if mask.any():
        terms = np.where(binary, np.vstack([moments.basis.colouring[:, skip:], mean]), 0)
        running = np.pad(terms.cumsum(axis=1), ((0, 0), (1, 0)))
        sums = running[:, stops[mask]] - running[:, :-1][:, mask]
        mask[mask] = _is_binary(sums[-1], np.sum(moments.covariance @ sums[:-1] * sums[:-1], 0))
    return np.asarray(mask)


def _is_binary(mean: Array, variance: Array) -> Array:
    share = mean.clip(0, 1)
    return np.asarray(np.isclose(variance, share * (1 - share), 1e-4, 0) & (share == mean))


def undecided_windows(counts: Array, n: int, least: int = 0) -> Iterator[tuple[slice, Array]]:
    """Ever more rows at a time, and the columns that are still undecided, while there are any."""
    start, size = 0, _FIRST_ROWS
    while start < n and len(columns := _undecided(counts)):
        yield slice(start, start + size), columns
        most = max(_WINDOW_CELLS // len(columns), _FIRST_ROWS, least)
        start, size = start + size, min(32 * size, most)


def _add_block(values: Array, counts: Array, block: Block) -> None:
    is_dense = isinstance(block, np.ndarray)
    for rows, columns in undecided_windows(counts, block.shape[0], 0 if is_dense else _SPARSE_ROWS):
        window = block[rows] if len(columns) == len(counts) else block[rows][:, columns]
        if is_dense:
            count_rows(values, counts, columns, _table(window))
            continue
        cells = window.tocoo()
        cells.sum_duplicates()
        ones = np.ones(len(cells.data), int)
        zeros = window.shape[0] - np.bincount(cells.col, minlength=len(columns))
        _add_cells(values, counts, columns[cells.col], cells.data.astype(np.float64), ones)
        _add_cells(values, counts, columns, np.zeros(len(columns)), zeros)


def _table(window: Array) -> Array:
    """The window as float64 in C order, so that the kernels are compiled once."""
    return np.array(window, np.float64, order="C")


@deferred_kernel
def _all_differ(rows: Array) -> bool:
    """Whether these few rows clear every column, as those of measurements do."""
    for i in range(len(rows)):
        for before in range(i):
            for j in range(rows.shape[1]):
                if not abs(rows[before, j] - rows[i, j]) > _ROUNDING * abs(rows[i, j]):
                    return False
    return len(rows) > ENOUGH


@lru_cache(maxsize=16)
def _all_cleared(width: int) -> ValueCounts:
    """The counts of columns that are all cleared. They are shared, so they must not be changed."""
    values = np.tile(np.arange(ENOUGH, dtype=np.float64), (width, 1))
    return ValueCounts(values, np.full((width, ENOUGH), ENOUGH, np.int8))


@deferred_kernel
def _differing(counts: Array) -> Array:
    differing = np.empty(len(counts), np.int64)
    for j in range(len(counts)):
        a, b, c = counts[j, 0], counts[j, 1], counts[j, 2]
        differing[j] = a + b + c - max(a, b, c)
    return differing


def _undecided(counts: Array) -> Array:
    return np.flatnonzero(_differing(counts) < ENOUGH)


@kernel
def count_rows(values: Array, counts: Array, columns: Array, rows: Array) -> None:
    for i in range(len(rows)):
        for at in range(len(columns)):
            j = columns[at]
            if rows[i, at] != values[j, 0] or counts[j, 0] < ENOUGH:
                _add(values, counts, j, rows[i, at], 1)


@kernel
def _add_cells(values: Array, counts: Array, columns: Array, cells: Array, times: Array) -> None:
    for at in range(len(columns)):
        _add(values, counts, columns[at], cells[at], times[at])


@kernel
def _add(values: Array, counts: Array, j: int, value: float, times: int) -> None:
    if np.isnan(value) or not times:
        return
    for a in range(ENOUGH):
        if not counts[j, a]:
            values[j, a] = value
        if abs(values[j, a] - value) <= _ROUNDING * abs(value):
            counts[j, a] = min(counts[j, a] + times, ENOUGH)
            x, y, z = counts[j, 0], counts[j, 1], counts[j, 2]
            if x + y + z - max(x, y, z) < ENOUGH:
                return
            break
    for a in range(ENOUGH):  # made-up counts, which clear any column that they are added to
        values[j, a], counts[j, a] = a, ENOUGH
