"""Confounds as further columns of a tally, regressed out only once all the rows are in."""

from dataclasses import dataclass

import numpy as np

from subcca._moments import factor
from subcca._moments.census import ENOUGH, Census, lone_references
from subcca._moments.tally import Recoding, Tally
from subcca._runtime.kernels import Array
from subcca._views.confounds import Confounds, Encoding


@dataclass(frozen=True)
class Design:
    """A tally has every column of the encoding but the first level of each set of labels."""

    encoding: Encoding
    declared: bool  # whether every set of labels had a categorical type
    subjects: Array  # the rows in which each column of the encoding is not 0

    @classmethod
    def of(cls, confounds: Confounds) -> "Design":
        encoding = Encoding.learn(confounds, whole=False)
        matrix = encoding.design(confounds)
        declared = all(column.declared for column in confounds.columns if column.is_text)
        return cls(encoding, declared, np.count_nonzero(matrix, axis=0))

    @property
    def kept(self) -> list[int]:
        firsts = {span.start for span, own in zip(self.encoding.spans, self.encoding.levels) if own}
        return [j for j in range(len(self.subjects)) if j not in firsts]

    def lone(self, tally: Tally, n: int, most: int) -> Array:
        """Mark the columns of the encoding that single out from 1 to ``most`` of the n subjects."""
        differing = tally.census.differing[len(tally.frame.scale) - len(self.kept) :]
        references = lone_references(tally.spread(), self.subjects[self.kept], n, most)
        for counts in (self.subjects, self.in_full(differing), self.in_full(references)):
            if (found := (counts > 0) & (counts <= most) & (counts < n)).any():
                break
        return np.asarray(found)

    def __add__(self, other: "Design") -> "Design":
        declared = self.declared and other.declared
        encoding = self.encoding.united(other.encoding, declared)
        subjects = self.encoded_as(encoding).subjects + other.encoded_as(encoding).subjects
        return Design(encoding, declared, subjects)

    def encoded_as(self, encoding: Encoding) -> "Design":
        if encoding == self.encoding:
            return self
        subjects = self.subjects @ (encoding.map_from(self.encoding) != 0)
        return Design(encoding, self.declared, subjects)

    @property
    def to_full(self) -> Array:
        """The matrix that takes the tally's columns, and a 1, to all those of the encoding."""
        matrix = np.vstack([np.eye(len(self.subjects))[self.kept], np.zeros(len(self.subjects))])
        for span, levels in zip(self.encoding.spans, self.encoding.levels):
            if levels:
                matrix[:-1, span.start], matrix[-1, span.start] = -matrix[:-1, span].sum(axis=1), 1
        return matrix

    def recoding(self, other: "Design") -> Recoding:
        from_full = other.encoding.map_from(self.encoding)[:, other.kept]
        matrix, derived = self.to_full @ from_full, Census.of([np.zeros((ENOUGH, len(other.kept)))])
        for span, levels in zip(self.encoding.spans, self.encoding.levels):
            if levels:  # a few rows of each level stand for all
                rows = np.repeat(from_full[span], np.minimum(self.subjects[span], ENOUGH), axis=0)
                derived = Census.of([rows]).where(np.count_nonzero(rows, axis=0) > 0, derived)
        copies = (np.count_nonzero(matrix, axis=0) == 1) & (matrix[:-1].sum(axis=0) == 1)
        return Recoding(matrix, np.where(copies, matrix.argmax(axis=0), -1), derived)

    def in_full(self, kept: Array) -> Array:
        """Something with an entry for each of the tally's columns, and 0 for the first levels."""
        found = np.zeros((len(self.subjects), *kept.shape[1:]))
        found[self.kept] = kept
        return found


def column_name(encoding: Encoding, column: int) -> str:
    """Name a column of the design in a message."""
    j, level = [(j, v) for j, own in enumerate(encoding.levels) for v in own or [""]][column]
    return f"{encoding.where(j)} (level {level!r})" if level else encoding.where(j)


@dataclass(frozen=True)
class Confounding:
    """What the confounds add to the columns: ``(confounds - centre) @ effects``."""

    centre: Array
    effects: Array
    spent: int  # degrees of freedom


def regress_out(mean: Array, root: Array, epsilons: Array) -> tuple[Array, Confounding]:
    """The root of the first columns' residuals; ``epsilons`` is their relative rounding.

    Least squares on a root of the covariance is as accurate as on the rows.
    """
    width, sizes = len(epsilons), np.hypot.reduce(root, initial=0)
    centre, rows = mean[width:], root[:, :width]
    scale = factor.spread(np.sign(sizes[width:]), factor.reciprocal(sizes[width:]), centre)
    gain = factor.reciprocal(scale)
    basis, spreads, axes = np.linalg.svd(root[:, width:] * gain, full_matrices=False)
    keep = factor.exceeds_rounding(spreads, axes.T, factor.rounding(scale, centre, factor.EPSILON))
    coordinates = basis[:, keep].T @ rows
    residuals = rows - basis[:, keep] @ coordinates
    rounding = factor.regression_rounding(sizes[:width], mean[:width], epsilons)
    residuals[:, np.hypot.reduce(residuals, initial=0) <= rounding] = 0
    effects = (axes[keep] * gain).T / spreads[keep] @ coordinates
    return residuals, Confounding(centre, effects, int(keep.sum()))
