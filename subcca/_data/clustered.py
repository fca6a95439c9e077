"""Standard errors of sums over rows that may be clustered, or in time order."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, sparse

from subcca._base.kernels import Array
from subcca._data.prepare import Data
from subcca._moments.serial import memory_of

_MOST_TERMS, _FEWEST_COSINES = 1024, 3
# Rows for each cosine, for each unit of variance inflation. The spectrum is nearly flat that far.
_ROWS_PER_COSINE = 3


@dataclass(frozen=True)
class VarianceTerms:
    """Turns a value for each row into ``df`` independent terms of the error of their sum.

    The terms are the sums of clusters (Liang and Zeger 1986) or, of a time series, its slowest
    cosines (Lazarus et al. 2018). Their squares add up to the variance.
    """

    df: int
    labels: Array | None = None  # each row's cluster
    order: Array | None = None  # or the rows in time order

    @classmethod
    def of(cls, data: Data, rows: Array, scores: Array) -> "VarianceTerms":
        """For these rows of the data, which may repeat. The scores show any autocorrelation."""
        resampler, runs = data.resampler, data.diagnostics.runs
        if data.diagnostics.dependence == "serial":
            order = np.lexsort((rows, rows if runs is None else runs[rows]))
            own = memory_of([np.nan_to_num(values[order]) for values in scores]).inflation
            count = len(rows) / (_ROWS_PER_COSINE * max(own, resampler.inflation or 1))
            return cls(int(np.clip(count, _FEWEST_COSINES, _MOST_TERMS)), order=order)
        units = rows if resampler.groups is None else resampler.groups[rows]
        distinct, labels = np.unique(units, return_inverse=True)
        shuffled = np.random.default_rng(0).permutation(len(distinct)) % _MOST_TERMS
        return cls(min(len(distinct), _MOST_TERMS) - 1, shuffled[labels])

    def __call__(self, values: Array) -> Array:
        """The terms of each column of ``values``, along the first axis."""
        n = len(values)
        if self.labels is None:
            cosines = fft.dct(values[self.order], axis=0, norm="ortho")[1 : self.df + 1]
            return np.asarray(cosines * np.sqrt(n / self.df))
        members = sparse.csc_array((np.ones(n), self.labels, np.arange(n + 1)))
        sums, shares = members @ values, np.bincount(self.labels)[:, None] / n
        return np.asarray((sums - shares * sums.sum(axis=0)) / np.sqrt(1 - shares))
