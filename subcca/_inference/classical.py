"""The textbook tests of a pair of views, for Gaussian rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from subcca._base.checks import choice, quotient
from subcca._base.kernels import Array
from subcca._base.text import table
from subcca._data.prepare import moments_of
from subcca._inference.jacobi import DRAWS, drawn_pvalues, pillai_pvalue, wilks_pvalue
from subcca._inference.null import noise_pvalue
from subcca._input.rows import RowArguments
from subcca._input.source import open_source
from subcca._input.split import Split
from subcca._spectral.whitening import unshrunk_blocks

# With fewer rows than this beyond p + q, no approximation of a trace or of Roy's root will do.
_FEW_DF = 30


@dataclass(frozen=True, eq=False, repr=False)
class ClassicalTest:
    """Entry j of each array tests that the correlations from j on are all zero.

    Attributes
    ----------
    correlations, statistics, pvalues : arrays of shape (smaller rank,)
        The p-values are not adjusted: stop at the first that is not significant.
    f, df1, df2 : arrays of that shape
        The F approximation. For Roy's root it is an upper bound, and the p-value is its own.
    exact : boolean array of that shape
        Where the rows are too few for an approximation, so that the p-value is from the exact null.
    name : str
    """

    name: str
    correlations: Array
    statistics: Array
    f: Array
    df1: Array
    df2: Array
    pvalues: Array
    exact: Array

    def __repr__(self) -> str:
        columns = (self.correlations, self.statistics, self.f, self.df1, self.df2, self.pvalues)
        notes = ["This assumes Gaussian rows."]
        if steps := self.exact.sum():
            notes.append(f"The first {steps} p-value(s) are from the exact null, and not from F.")
        return table(
            f"{self.name.title()} test that the correlations from each component on are zero",
            ("component", "correlation", "statistic", "F", "df1", "df2", "p-value"),
            [(j + 1, *(f"{x:.4g}" for x in row)) for j, row in enumerate(zip(*columns))],
            notes,
        )


def classical_test(
    X: Any, statistic: str = "wilks", *, views: Split = None, confounds: Any = None
) -> ClassicalTest:
    """Test the canonical correlations of two views: by F, or by the exact null if rows are few.

    On heavy-tailed rows these tests reject far too often: use a model's ``permutation_test``.

    Parameters
    ----------
    X : two views in any form that ``fit`` takes, or their ``Moments``
        Weighted moments count as Kish's effective number of rows, which is conservative.
    statistic : {"wilks", "pillai", "hotelling-lawley", "roy"}, default "wilks"
    views : optional
        How to split X when it is one table.
    confounds : table, dict of columns or one column, optional
        Regressed out of both views, as in ``fit``. Each degree of freedom costs a row.
    """
    spelled = statistic.lower().replace("_", "-") if isinstance(statistic, str) else statistic
    name = choice("statistic", spelled, _STATISTICS)
    moments = moments_of(
        open_source(X, RowArguments(confounds=confounds), views, dependence="none")
    )
    n, ranks = moments.effective_n, moments.ranks
    if len(ranks) != 2:
        raise ValueError(f"These tests compare two views, and X has {len(ranks)}. Pass a pair.")
    if 0 in ranks:
        raise ValueError(f"{moments.layout.view(ranks.index(0))} is constant. Pass another view.")
    if n < sum(ranks) + 2:
        left = "" if n == moments.n else f", or an effective sample size of {n:.4g}"
        raise ValueError(
            f"Views of ranks {ranks} need at least {sum(ranks) + 2} rows for this test, and have "
            f"{moments.n}{left}. Use permutation_test on a model with shrinkage."
        )
    correlations = np.linalg.svdvals(unshrunk_blocks(moments)[0, 1]).clip(0, 1)
    step = np.arange(len(correlations))
    p, q, df = max(ranks) - step, min(ranks) - step, n - 1 - sum(ranks)
    values, f, df1, df2 = _STATISTICS[name](correlations**2, df, p, q)
    pvalues = special.fdtrc(df1, df2, f)
    if name == "roy":  # the bound is exact where one column is left
        pvalues = np.where(q > 1, noise_pvalue(n - step, p, q, correlations), pvalues)
    exact = _too_few_rows(name, df + step, p, q)
    if exact.any():
        pvalues[exact] = _exact_pvalues(name, correlations, values, pvalues[exact], df, p[0])
    return ClassicalTest(
        name, correlations, values, f, df1.astype(float), df2.astype(float), pvalues, exact
    )


def _too_few_rows(name: str, df: Array, p: Array, q: Array) -> Array:
    """Mark the steps, always the first few, at which the approximation misses its level."""
    # The relative error of Rao's F is of the order of (p q)^(5/2) / df^4.
    inaccurate = df < 2 * (p * q) ** (5 / 8)
    if name == "wilks":
        return inaccurate & (q > 2)
    return ((df < _FEW_DF) | (inaccurate & (name == "pillai"))) & (q > 1)


def _exact_pvalues(
    name: str, correlations: Array, values: Array, approximate: Array, df: float, p: int
) -> Array:
    """Those of the first steps, in place of the approximate ones."""
    q, steps = len(correlations), len(approximate)
    if name == "wilks":
        logs = _log_wilks(correlations**2)  # as Lambda itself can underflow
        return np.array([wilks_pvalue(-logs[j], df + j, p - j, q - j) for j in range(steps)])
    step = np.arange(steps)
    pvalues = approximate.copy()
    if name == "pillai":  # with enough df, two moments do as well as draws
        pvalues = pillai_pvalue(values[:steps], df + step, p - step, q - step)
    if few := np.count_nonzero(df + step < _FEW_DF):
        drawn = drawn_pvalues(name, values[:few], df, p, q)
        # Past the last draw an approximation takes over, unless its tail is far too light.
        past = (drawn == 1 / (DRAWS + 1)) & (name != "hotelling-lawley")
        pvalues[:few] = np.where(past, np.minimum(drawn, approximate[:few]), drawn)
    return pvalues


# Each takes the squared correlations, df = n - 1 - p1 - p2, and the widths p >= q at each step.
Approximation = tuple[Array, Array, Array, Array]


def _wilks(squares: Array, df: float, p: Array, q: Array) -> Approximation:
    """Rao's F. Each step also takes a row, so its multiplier stays that of the first."""
    logs, df1 = _log_wilks(squares), p * q
    t = np.where(q > 1, np.sqrt(np.abs(df1**2 - 4) / np.maximum(p**2 + q**2 - 5, 1)), 1)
    df2 = (df + (p[0] + q[0] - 1) / 2) * t - df1 / 2 + 1
    return np.exp(logs), np.expm1(-logs / t) * df2 / df1, df1, df2


def _log_wilks(squares: Array) -> Array:
    with np.errstate(divide="ignore"):
        return _tail_sums(np.log1p(-squares))


def _pillai(squares: Array, df: float, p: Array, q: Array) -> Approximation:
    trace, df1, df2 = _tail_sums(squares), p * q, q * _error_df(df, q)
    return trace, quotient(trace, q - trace) * df2 / df1, df1, df2


def _hotelling_lawley(squares: Array, df: float, p: Array, q: Array) -> Approximation:
    """McKeon's (1974) F, which matches two moments; or Pillai's, where those do not exist."""
    trace, df1, error_df = _tail_sums(quotient(squares, 1 - squares)), p * q, _error_df(df, q)
    nu = error_df - q - 1
    ratio = quotient((p + nu) * (q + nu), (nu + 1) * (nu - 2))
    df2 = np.where(nu > 2, 4 + (df1 + 2) / (ratio - 1), q * nu + 2)
    scale = np.where(nu > 2, quotient(df2 - 2, nu), q)
    return trace, trace * df2 / (scale * df1), df1, df2


def _roy(squares: Array, df: float, p: Array, q: Array) -> Approximation:
    df2 = _error_df(df, q)
    return squares, quotient(squares, 1 - squares) * df2 / p, p, df2


def _error_df(df: float, q: Array) -> Array:
    """The residual degrees of freedom, ``n - 1 - p1``, at each step."""
    return np.full(len(q), df + q[0])


def _tail_sums(terms: Array) -> Array:
    return np.cumsum(terms[::-1])[::-1]


_STATISTICS = {
    "wilks": _wilks,
    "pillai": _pillai,
    "hotelling-lawley": _hotelling_lawley,
    "roy": _roy,
}
