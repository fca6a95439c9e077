"""Confounds as further columns of the sums: their effects, and a lack-of-fit test of codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._input.blocks import dense
from subcca._input.confounds import Confounds, Encoding
from subcca._input.rows import Rows
from subcca._input.views import Views
from subcca._moments import factor
from subcca._moments.sums import FoldSums, Recoding
from subcca._moments.value_counts import ENOUGH, ValueCounts, rare_references

_LEVEL = 0.01


@saved_as("confound_columns", "encoding subjects")
@dataclass(frozen=True)
class ConfoundColumns:
    """The confounds' columns in the sums: all of the encoding's but each first level."""

    encoding: Encoding
    subjects: Array  # the number of rows in which each column of the encoding is not 0

    @classmethod
    def of(cls, rows: Rows) -> "ConfoundColumns | None":
        if rows.confounds is None or rows.encoding is None:
            return None
        return cls(rows.encoding, np.count_nonzero(rows.confounds, axis=0))

    @property
    def kept(self) -> list[int]:
        firsts = {span.start for span, levels in self._by_column() if levels}
        return [j for j in range(len(self.subjects)) if j not in firsts]

    def near_constant(self, sums: FoldSums, n: int, most: int) -> Array:
        """Mark the columns of the encoding that single out from 1 to ``most`` of the n subjects."""
        differing = sums.value_counts.differing[len(sums.basis.scale) - len(self.kept) :]
        references = rare_references(sums.mean_and_covariance(), self.subjects[self.kept], n, most)
        for counts in (self.subjects, self.in_full(differing), self.in_full(references)):
            if (mask := (counts > 0) & (counts <= most) & (counts < n)).any():
                break
        return np.asarray(mask)

    def __add__(self, other: "ConfoundColumns") -> "ConfoundColumns":
        encoding = self.encoding.united(other.encoding)
        subjects = self.encoded_as(encoding).subjects + other.encoded_as(encoding).subjects
        return ConfoundColumns(encoding, subjects)

    def encoded_as(self, encoding: Encoding) -> "ConfoundColumns":
        if encoding == self.encoding:
            return self
        subjects = self.subjects @ (encoding.map_from(self.encoding) != 0)
        return ConfoundColumns(encoding, subjects)

    @property
    def to_full(self) -> Array:
        """The matrix that takes the kept columns, and a 1, to all those of the encoding."""
        matrix = np.vstack([np.eye(len(self.subjects))[self.kept], np.zeros(len(self.subjects))])
        for span, levels in self._by_column():
            if levels:
                matrix[:-1, span.start], matrix[-1, span.start] = -matrix[:-1, span].sum(axis=1), 1
        return matrix

    def recoding(self, other: "ConfoundColumns") -> Recoding:
        from_full = other.encoding.map_from(self.encoding)[:, other.kept]
        matrix = self.to_full @ from_full
        derived = ValueCounts.of([np.zeros((ENOUGH, len(other.kept)))])
        for span, levels in self._by_column():
            if levels:  # a few rows of each level stand for all
                rows = np.repeat(from_full[span], np.minimum(self.subjects[span], ENOUGH), axis=0)
                derived = ValueCounts.of([rows]).where(np.count_nonzero(rows, axis=0) > 0, derived)
        copies = (np.count_nonzero(matrix, axis=0) == 1) & (matrix[:-1].sum(axis=0) == 1)
        return Recoding(matrix, np.where(copies, matrix.argmax(axis=0), -1), derived)

    def in_full(self, kept: Array) -> Array:
        """An array over the kept columns, padded with 0 for the first levels."""
        full = np.zeros((len(self.subjects), *kept.shape[1:]))
        full[self.kept] = kept
        return full

    def _by_column(self) -> Iterator[tuple[slice, list[str] | None]]:
        return zip(self.encoding.spans, self.encoding.levels)


def column_name(encoding: Encoding, column: int) -> str:
    """Name an encoded column in a message."""
    j, level = [(j, v) for j, levels in enumerate(encoding.levels) for v in levels or [""]][column]
    return f"{encoding.where(j)} (level {level!r})" if level else encoding.where(j)


def regress_out(mean: Array, root: Array, epsilons: Array) -> tuple[Array, Array, int]:
    """Return the root of the first columns' residuals, the others' effects, and the df they take.

    Least squares on a root of the covariance is as accurate as on the rows. ``epsilons`` is the
    relative rounding of each of the first columns.
    """
    width, sizes = len(epsilons), np.hypot.reduce(root, initial=0)
    centre, rows = mean[width:], root[:, :width]
    scale = factor.standard_deviations(np.sign(sizes[width:]), reciprocal(sizes[width:]), centre)
    inverse_scale = reciprocal(scale)
    basis, singular_values, axes = np.linalg.svd(
        root[:, width:] * inverse_scale, full_matrices=False
    )
    keep = factor.exceeds_rounding(
        singular_values, axes.T, factor.rounding(scale, centre, factor.EPSILON)
    )
    coordinates = basis[:, keep].T @ rows
    residuals = rows - basis[:, keep] @ coordinates
    rounding = factor.regression_rounding(sizes[:width], mean[:width], epsilons)
    residuals[:, np.hypot.reduce(residuals, initial=0) <= rounding] = 0
    effects = (axes[keep] * inverse_scale).T / singular_values[keep] @ coordinates
    return residuals, effects, int(keep.sum())


def common_values(columns: ConfoundColumns, least: int = 2) -> dict[int, list[str]]:
    """The values of each integer confound that at least this many subjects have."""
    encoding, subjects = columns.encoding, columns.subjects
    return {
        j: [value for value, n in zip(encoding.levels[j] or (), subjects[span]) if n >= least]
        for j, span in enumerate(encoding.spans)
        if j in encoding.coded
    }


def chosen_encoding(
    columns: ConfoundColumns, n: float, widths: Sequence[int], sums: FoldSums
) -> Encoding:
    """Keep the values of the columns that fail a lack-of-fit test; make the others numbers."""
    encoding = columns.encoding
    linear, chosen = encoding.with_codes({}), {}
    candidates = {j: values for j, values in common_values(columns).items() if len(values) > 2}
    if not candidates:
        return linear
    *views, kept = np.hsplit(sums.mean_and_root()[1], np.cumsum(widths))
    confounds = kept @ columns.to_full[:-1]
    base = _basis(confounds @ linear.map_from(encoding))
    df = n - 1 - base.shape[1]
    spectra = [_principal_components(view, base) for view in views]
    for j, values in candidates.items():
        full = _basis(confounds @ encoding.with_codes({j: values}).map_from(encoding))
        axes, sines, _ = np.linalg.svd(full - base @ (base.T @ full), full_matrices=False)
        extra = axes[:, sines > 0.5]
        pvalues = (_pvalue(*spectrum, extra, df) for spectrum in spectra)
        if 0 < extra.shape[1] < df - 2 and min(pvalues) < _LEVEL / len(views):
            chosen[j] = values
    return encoding.with_codes(chosen)


def _basis(columns: Array) -> Array:
    return linalg.orth(columns * reciprocal(np.linalg.norm(columns, axis=0)), 1e-7)


def _principal_components(view: Array, base: Array) -> tuple[Array, Array]:
    """The principal scores of the view's standardized residuals, and their sums of squares."""
    rows = view * reciprocal(np.abs(view).max(axis=0))
    before = np.linalg.norm(rows, axis=0)
    rows -= base @ (base.T @ rows)
    after = np.linalg.norm(rows, axis=0)
    rows *= reciprocal(after) * (after > 1e-6 * before)
    wide = rows.shape[1] > len(rows)
    values, axes = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    return (axes * np.sqrt(values.clip(0)) if wide else rows @ axes), values.clip(0)


def _pvalue(scores: Array, values: Array, extra: Array, df: float) -> float:
    """The p-value of Pillai's trace in the ridge metric, by its moments for random directions."""
    ridge, d = values.sum() / df + 1e-12, extra.shape[1]
    leverages = values / (values + ridge)
    trace = np.sum((extra.T @ scores) ** 2 / (values + ridge))
    mean = leverages.sum() / df
    squares, cubes = (
        np.sum((leverages - mean) ** k) + (df - len(values)) * (-mean) ** k for k in (2, 3)
    )
    variance = 2 * d * (df - d) / ((df - 1) * (df + 2) * df) * squares
    if variance <= 1e-20:
        return 1.0
    shape = d * squares**3 / (2 * max(cubes, 1e-3 * squares**1.5) ** 2)  # a gamma of its skewness
    standardized = (trace - d * mean) / np.sqrt(variance)
    return float(special.gammaincc(shape, max(shape + standardized * np.sqrt(shape), 0)))


@saved_as("confound_model", "encoding centre effects holds_a_row single_effect")
@dataclass(frozen=True)
class ConfoundModel:
    """What the confounds add to each view, beyond its mean: ``(columns - centre) @ effects[i]``."""

    encoding: Encoding
    centre: Array
    effects: list[Array]
    holds_a_row: bool  # whether some effect is that of one subject alone,
    single_effect: int | None = None  # and which, unless it is a combination

    @classmethod
    def of(
        cls, encoding: Encoding, centre: Array, effects: list, single: Array, mixed: bool = False
    ) -> "ConfoundModel":
        """``single`` marks the effects of one subject alone; ``mixed``, that a mixture is one."""
        first = int(single.argmax()) if single.any() else None
        return cls(encoding, centre, effects, mixed or first is not None, first)

    def encode(self, argument: Any, views: Views, optional: Array) -> Array:
        """The encoded confounds of new rows. Only an ``optional`` row may have NaN."""
        confounds = Confounds.read(argument, len(views), views.index)
        needed = np.flatnonzero(~optional)
        columns = self.encoding.encode(confounds)
        if np.isnan(columns[needed]).any():
            confounds[needed].require_complete(needed)
        return columns

    def shifted(self, blocks: Sequence[Any], columns: Array, sign: float) -> list[Any]:
        """The blocks with the effects added, or with sign -1 removed."""
        steps = sign * (columns - self.centre)
        return [None if b is None else dense(b) + steps @ e for b, e in zip(blocks, self.effects)]
