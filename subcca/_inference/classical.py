"""The textbook tests of a pair of views, for Gaussian rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from subcca._inference.tables import table
from subcca._inference.tracy_widom import noise_pvalue
from subcca._moments.moments import moments_of
from subcca._runtime.arguments import choice, quotient
from subcca._runtime.kernels import Array
from subcca._spectral.whitening import plain
from subcca._views.split import Split


@dataclass(frozen=True, eq=False, repr=False)
class ClassicalTest:
    """Entry j of each array tests that the correlations from j on are all zero.

    Attributes
    ----------
    correlations, statistics, pvalues : arrays of shape (smaller rank,)
        The p-values are not adjusted: stop at the first that is not significant.
    f, df1, df2 : arrays of that shape
        The F approximation. For Roy's root it is an upper bound, and the p-value is its own.
    name : str
    """

    name: str
    correlations: Array
    statistics: Array
    f: Array
    df1: Array
    df2: Array
    pvalues: Array

    def __repr__(self) -> str:
        columns = (self.correlations, self.statistics, self.f, self.df1, self.df2, self.pvalues)
        return table(
            f"{self.name.title()} test that the correlations from each component on are zero",
            ("component", "correlation", "statistic", "F", "df1", "df2", "p-value"),
            [(j + 1, *(f"{x:.4g}" for x in row)) for j, row in enumerate(zip(*columns))],
            ["This assumes Gaussian rows."],
        )


def classical_test(X: Any, statistic: str = "wilks", *, views: Split = None) -> ClassicalTest:
    """Test the canonical correlations of two views by an F approximation.

    On heavy-tailed rows these tests reject far too often: use a model's ``permutation_test``.

    Parameters
    ----------
    X : two views in any form that ``fit`` takes, or their ``Moments``
    statistic : {"wilks", "pillai", "hotelling-lawley", "roy"}, default "wilks"
    views : optional
        How to split X when it is one table.
    """
    spelled = statistic.lower().replace("_", "-") if isinstance(statistic, str) else statistic
    name = choice("statistic", spelled, _STATISTICS)
    moments = moments_of(X, views)
    n, ranks = moments.n, moments.ranks
    if len(ranks) != 2:
        raise ValueError(f"These tests compare two views, and X has {len(ranks)}. Pass a pair.")
    if 0 in ranks:
        raise ValueError(f"{moments.layout.view(ranks.index(0))} is constant. Pass another view.")
    if n < sum(ranks) + 2:
        raise ValueError(
            f"Views of ranks {ranks} need at least {sum(ranks) + 2} rows for this test, and have "
            f"{n}. Use permutation_test on a model with shrinkage."
        )
    correlations = np.linalg.svdvals(plain(moments)[0, 1]).clip(0, 1)
    step = np.arange(len(correlations))
    p, q = max(ranks) - step, min(ranks) - step
    values, f, df1, df2 = _STATISTICS[name](correlations**2, n - 1 - sum(ranks), p, q)
    pvalues = special.fdtrc(df1, df2, f)
    if name == "roy":  # the bound is exact where one column is left
        pvalues = np.where(q > 1, noise_pvalue(n - step, p, q, correlations), pvalues)
    return ClassicalTest(
        name, correlations, values, f, df1.astype(float), df2.astype(float), pvalues
    )


# Each takes the squared correlations, n - 1 - p1 - p2, and the widths p >= q left at each step.
Approximation = tuple[Array, Array, Array, Array]


def _wilks(squares: Array, spare: int, p: Array, q: Array) -> Approximation:
    """Rao's F. Each step also spends a row, so its multiplier stays that of the first."""
    with np.errstate(divide="ignore"):
        logs = _tails(np.log1p(-squares))
    df1 = p * q
    t = np.where(q > 1, np.sqrt(np.abs(df1**2 - 4) / np.maximum(p**2 + q**2 - 5, 1)), 1)
    df2 = (spare + (p[0] + q[0] - 1) / 2) * t - df1 / 2 + 1
    return np.exp(logs), np.expm1(-logs / t) * df2 / df1, df1, df2


def _pillai(squares: Array, spare: int, p: Array, q: Array) -> Approximation:
    trace, df1, df2 = _tails(squares), p * q, q * (_error(spare, q))
    return trace, quotient(trace, q - trace) * df2 / df1, df1, df2


def _hotelling_lawley(squares: Array, spare: int, p: Array, q: Array) -> Approximation:
    """McKeon's (1974) F, which matches two moments; or Pillai's, where those do not exist."""
    trace, df1, error = _tails(quotient(squares, 1 - squares)), p * q, _error(spare, q)
    free = error - q - 1
    ratio = quotient((p + free) * (q + free), (free + 1) * (free - 2))
    df2 = np.where(free > 2, 4 + (df1 + 2) / (ratio - 1), q * free + 2)
    scale = np.where(free > 2, quotient(df2 - 2, free), q)
    return trace, trace * df2 / (scale * df1), df1, df2


def _roy(squares: Array, spare: int, p: Array, q: Array) -> Approximation:
    df2 = _error(spare, q)
    return squares, quotient(squares, 1 - squares) * df2 / p, p, df2


def _error(spare: int, q: Array) -> Array:
    """The residual degrees of freedom, ``n - 1 - p1``, at each step."""
    return np.full(len(q), spare + q[0])


def _tails(terms: Array) -> Array:
    return np.cumsum(terms[::-1])[::-1]


_STATISTICS = {
    "wilks": _wilks,
    "pillai": _pillai,
    "hotelling-lawley": _hotelling_lawley,
    "roy": _roy,
}
