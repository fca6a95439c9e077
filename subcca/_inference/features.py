"""A test of each column against the other views' out-of-fold scores."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from subcca._base.kernels import Array
from subcca._base.text import table
from subcca._data.clustered import VarianceTerms
from subcca._input.layout import Layout
from subcca._spectral.components import Components

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = (0.01, 0.05, 0.1)


@dataclass(frozen=True, eq=False, repr=False)
class FeatureTest:
    """Which columns are related to what the other views share.

    Attributes
    ----------
    pvalues, qvalues : list of arrays of shape (n_columns,)
        One for each view. Among the columns with a q-value up to 0.1, the expected share of
        unrelated ones is at most 10%.
    component : int or None
        The one that was tested, counted from 1; None for all significant ones together.
    notes : tuple of str
    """

    pvalues: list[Array]
    qvalues: list[Array]
    component: int | None
    notes: tuple[str, ...]
    _layout: Layout
    _fit: Array  # the pair correlations of the fit that this belongs to
    _target: str = "what the other views share"

    def to_frame(self) -> "pd.DataFrame":
        """The p-values and q-values, indexed by view and feature."""
        import pandas as pd

        values = {"p-value": np.hstack(self.pvalues), "q-value": np.hstack(self.qvalues)}
        return pd.DataFrame(values, self._layout.feature_index())

    def __repr__(self) -> str:
        what = self._target
        if self.component:
            what = f"the other views' component {self.component}"
        return table(
            f"Columns related to {what}, by false discovery rate",
            ("view", "columns", *(f"at {rate:.0%}" for rate in _SHOWN)),
            [
                (name, len(q), *(np.count_nonzero(q <= rate) for rate in _SHOWN))
                for name, q in zip(self._layout.names, self.qvalues)
            ],
            self.notes,
        )


def require_own_test(test: object, components: Components) -> None:
    own = isinstance(test, FeatureTest) and np.array_equal(test._fit, components.pair_correlations)
    if not (own or test is None):
        raise ValueError("test must be this model's own feature_test(X), since its last fit.")


def joint_pvalues(columns: Array, scores: Array, terms: VarianceTerms, df: float) -> Array:
    """For no covariance between each column and any score. Both are centred, with 0 for missing.

    Hotelling's test of the products allows for heavy tails, but not for skewness, and the F test
    of the regression fails the other way round. So the larger p-value counts.
    """
    basis = np.linalg.qr(scores)[0]
    k, sums = basis.shape[1], columns.T @ basis
    if min(terms.df, df - 1) < k:
        return np.ones(len(sums))
    errors = np.stack([terms(columns * score[:, None]).T for score in basis.T], axis=1)
    covariances = errors @ errors.mT + 1e-12 * np.eye(k)
    squares = np.vecdot(sums, np.linalg.solve(covariances, sums[..., None])[..., 0])
    left = terms.df - k + 1
    robust = special.fdtrc(k, left, squares * left / (k * terms.df))
    return np.maximum(robust, _regression_pvalues(sums, df))


def single_pvalues(
    columns: Array, scores: Array, terms: VarianceTerms, df: float, rotations: Array
) -> Array:
    """For no covariance with the first score.

    ``rotations`` are jackknife terms of how far that score mixes with each of the others. They
    pass on to it a part of a column's covariance with those.
    """
    sums = columns.T @ scores
    own = np.sum(terms(columns * scores[:, :1]) ** 2, axis=0) + 1e-300
    mixing = np.sum((sums[:, 1:] @ rotations.T) ** 2, axis=1)
    share = own / (own + mixing)
    welch = 1 / (share**2 / terms.df + (1 - share) ** 2 / max(len(rotations) - 1, 1))
    robust = special.fdtrc(1, welch, sums[:, 0] ** 2 / (own + mixing))
    size = np.linalg.norm(scores[:, 0]) + 1e-150
    return np.maximum(robust, _regression_pvalues(sums[:, :1] / size, df))


def squared_correlations(columns: Array, scores: Array, terms: VarianceTerms, df: float) -> Array:
    """Each column's with the first score, less its sampling variance, and so without bias."""
    products = columns * (scores[:, :1] / np.linalg.norm(scores[:, 0]))
    return np.asarray(products.sum(axis=0) ** 2 - np.sum(terms(products) ** 2, axis=0))


def qvalues(pvalues: list[Array]) -> list[Array]:
    """Benjamini and Hochberg's (1995), within each view or over all, whichever is larger."""
    from scipy.stats import false_discovery_control  # slow to import

    pooled = false_discovery_control(np.hstack(pvalues))
    parts = np.split(pooled, np.cumsum([len(p) for p in pvalues])[:-1])
    return [np.maximum(false_discovery_control(p), q) for p, q in zip(pvalues, parts)]


def _regression_pvalues(correlations: Array, df: float) -> Array:
    """From each column's correlations with orthogonal scores."""
    k, explained = correlations.shape[1], np.sum(correlations**2, axis=1).clip(0, 1)
    return np.asarray(special.betaincc(k / 2, max(df - k, 1) / 2, explained))
