"""Principal angles between two sets of scores, and the prediction losses that they measure.

``cka``, ``svcca`` and ``pwcca`` compare two layers' activations on the same rows.
Every other function takes an ``estimate`` and a ``truth``. They are scores, one column each, on the
same rows; or, with a ``covariance``, weights on the columns that have that covariance. Only their
spans matter. ML is Ma and Li's "Subspace Perspective on Canonical Correlation Analysis".
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from subcca._base.checks import Values, number, within
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal, square_root
from subcca._input.blocks import dense
from subcca._input.missing import all_missing_rows, refuse_missing
from subcca._input.views import Views
from subcca._moments.moments import covariance_root

__all__ = [
    "bayes_loss",
    "cka",
    "largest_angle",
    "mean_angle",
    "non_oracle_loss",
    "principal_angles",
    "pwcca",
    "svcca",
    "worst_case_loss",
]


def principal_angles(
    estimate: ArrayLike, truth: ArrayLike, covariance: ArrayLike | None = None
) -> Array:
    """The principal angles in degrees, largest first, with covariance as the inner product.

    Their cosines are the canonical correlations between the two sets of scores (ML, "Measuring
    Subspace Distance by Principal Angles"). With unequal dimensions there are as many as the
    smaller. A column of the estimate that is constant or depends on the others recovers nothing,
    and counts as 90 unless a spare column makes up for it. Small angles come from sines, so they
    are accurate to about 1e-13 degrees.
    """
    angles, columns = _angles_of_truth(estimate, truth, covariance)
    return np.degrees(angles[max(len(angles) - columns, 0) :])


def largest_angle(
    estimate: ArrayLike, truth: ArrayLike, covariance: ArrayLike | None = None
) -> float:
    """The largest principal angle in degrees (MV's ``PA_max``); 90 if either has no columns."""
    angles = principal_angles(estimate, truth, covariance)
    return float(angles[0]) if len(angles) else 90.0


def mean_angle(estimate: ArrayLike, truth: ArrayLike, covariance: ArrayLike | None = None) -> float:
    """The mean principal angle in degrees (MV's ``PA_mean``); 90 if either has no columns."""
    angles = principal_angles(estimate, truth, covariance)
    return float(angles.mean()) if len(angles) else 90.0


def worst_case_loss(
    estimate: ArrayLike,
    truth: ArrayLike,
    covariance: ArrayLike | None = None,
    *,
    explained: ArrayLike = 1.0,
) -> Values:
    """The most that regression loses on the estimate, for a response that the truth captures.

    Returns ``explained * max(sin^2)`` (ML's first theorem). ``explained`` is the response's
    explainable variance ``sigma^2 R^2``, so the default gives a share. A dimension of the truth
    that the estimate lacks has sine 1.
    """
    return within("explained", explained) * _sines(estimate, truth, covariance).max() ** 2


def bayes_loss(
    estimate: ArrayLike,
    truth: ArrayLike,
    covariance: ArrayLike | None = None,
    *,
    explained: ArrayLike = 1.0,
) -> Values:
    """The mean of that loss over responses drawn uniformly from the truth's span.

    Returns ``explained * mean(sin^2)`` (ML's first theorem), as in ``worst_case_loss``.
    """
    return within("explained", explained) * np.mean(_sines(estimate, truth, covariance) ** 2)


def non_oracle_loss(
    estimate: ArrayLike,
    truth: ArrayLike,
    covariance: ArrayLike | None = None,
    *,
    explained: ArrayLike = 1.0,
) -> Values:
    """The most that regression loses on the estimate beside the truth, for any response at all.

    Returns ``explained * max(sin)`` (ML's first theorem), as in ``worst_case_loss``.
    """
    return within("explained", explained) * _sines(estimate, truth, covariance).max()


def cka(X: ArrayLike, Y: ArrayLike, *, unbiased: bool = False) -> float:
    """Linear centred kernel alignment, ``|Y'X|² / (|X'X| |Y'Y|)`` (Kornblith et al. 2019).

    It is near 1 on noise when columns outnumber rows. ``unbiased=True`` uses the estimate of HSIC
    by Song et al. (2012), which is near 0 there, and may be negative.
    """
    if not isinstance(unbiased, bool | np.bool_):
        raise ValueError(f"unbiased must be True or False; got {unbiased!r:.60}.")
    x, y = _activations(X, Y, 4 if unbiased else 2)
    x, y = (square_root(a @ a.T).T if a.shape[1] > len(a) else a for a in (x, y))

    def hsic(a: Array, b: Array) -> float:
        total, n = np.sum((a.T @ b) ** 2), len(a)
        if unbiased:
            own, other = np.vecdot(a, a), np.vecdot(b, b)
            total += (own.sum() * other.sum() / (n - 1) - n * own @ other) / (n - 2)
        return float(total)

    return hsic(x, y) / max(hsic(x, x) * hsic(y, y), 1e-300) ** 0.5


def svcca(X: ArrayLike, Y: ArrayLike, variance: float = 0.99) -> float:
    """The mean canonical correlation of the principal components that have this share of variance.

    This is Raghu et al.'s (2017) SVCCA, with the threshold on variance of Kornblith et al. (2019).
    """
    share = number("variance", variance, 0, 1, "(]")
    x, y = _activations(X, Y, 2)
    return float(_canonical(x, y, share)[1].mean())


def pwcca(X: ArrayLike, Y: ArrayLike) -> float:
    """The canonical correlations' mean, weighted by ``sum_j |<h_i, x_j>|`` (Morcos et al. 2018).

    ``h_i`` are X's canonical variates and ``x_j`` its centred columns, so it is not symmetric.
    """
    x, y = _activations(X, Y, 2)
    variates, correlations = _canonical(x, y, 1.0)
    return float(np.average(correlations, weights=np.abs(variates.T @ x).sum(axis=1)))


def _activations(X: ArrayLike, Y: ArrayLike, fewest: int) -> list[Array]:
    """Centred, and scaled as a whole."""
    views = Views({"X": X, "Y": Y})
    refuse_missing(views)
    found = []
    for name, block in zip("XY", views[~all_missing_rows(views)].blocks):
        rows = dense(block).astype(np.float64)
        if len(rows) < fewest or not (rows := rows - rows[0]).any():
            raise ValueError(f"{name} is constant, or has under {fewest} rows. Pass more inputs.")
        found.append((rows - rows.mean(axis=0)) / np.abs(rows).max())
    return found


def _canonical(x: Array, y: Array, share: float) -> tuple[Array, Array]:
    """X's canonical variates and the correlations, within this share of each one's variance."""
    bases = []
    for left, sizes, _ in (np.linalg.svd(a, full_matrices=False) for a in (x, y)):
        before = np.cumsum(sizes**2) - sizes**2
        bases.append(
            left[:, ((before < share * sizes @ sizes) | (share == 1)) & (sizes > 1e-10 * sizes[0])]
        )
    if (total := bases[0].shape[1] + bases[1].shape[1]) >= len(x):
        raise ValueError(
            f"With {total} dimensions in X and Y, and only {len(x)} rows, some correlations are 1 "
            "whatever the data are. Pass more rows, or use cka(X, Y, unbiased=True)."
        )
    left, correlations, _ = np.linalg.svd(bases[0].T @ bases[1], full_matrices=False)
    return bases[0] @ left, correlations.clip(0, 1)


def _sines(estimate: ArrayLike, truth: ArrayLike, covariance: ArrayLike | None) -> Array:
    angles, _ = _angles_of_truth(estimate, truth, covariance)
    return np.sin(angles) if len(angles) else np.zeros(1)  # an empty truth has nothing to lose


def _angles_of_truth(
    estimate: ArrayLike, truth: ArrayLike, covariance: ArrayLike | None
) -> tuple[Array, int]:
    """One angle in radians for each dimension of the truth, and the estimate's column count."""
    a, b = _columns("estimate", estimate), _columns("truth", truth)
    root = None if covariance is None else covariance_root(covariance)
    if len(a) != len(b) or (root is not None and root.shape[1] != len(a)):
        given = "" if root is None else f", and the covariance {root.shape[1]}"
        raise ValueError(
            f"estimate has {len(a)} rows and truth has {len(b)}{given}. Pass scores on the same "
            "rows, or weights on the columns of one covariance."
        )
    if root is None and len(a) <= a.shape[1] + b.shape[1]:
        raise ValueError(
            f"Scores on only {len(a)} rows must overlap, whatever they are. Pass more "
            "rows; if these are weights, pass their covariance."
        )
    found, wanted = (_basis(x, root) for x in (a, b))
    inside = found.T @ wanted
    cosines = np.linalg.svdvals(inside)[::-1]
    sines = np.linalg.svdvals(wanted - found @ inside)
    return np.arctan2(sines, np.pad(cosines, (len(sines) - len(cosines), 0))), a.shape[1]


def _columns(name: str, values: ArrayLike) -> Array:
    array = within(f"Each number of the {name}", values, -np.inf, ends="()")
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {array.shape}. Pass one view's table at a time.")
    return array[:, None] if array.ndim == 1 else array


def _basis(columns: Array, root: Array | None) -> Array:
    if root is None:
        vectors = columns - columns[0]  # exactly 0 where constant
        vectors -= vectors.mean(axis=0)
    else:
        vectors = root @ columns
        rounding = 1e-13 * (np.abs(root) @ np.abs(columns)).max(axis=0, initial=0)
        vectors *= np.abs(vectors).max(axis=0, initial=0) > rounding
    if not vectors.size:
        return np.empty((len(vectors), 0))
    return linalg.orth(vectors * reciprocal(np.abs(vectors).max(axis=0)), rcond=1e-12)
