"""Principal angles between two sets of scores, and the prediction losses that they measure.

Every function takes an ``estimate`` and a ``truth``. They are scores, one column each, on the
same rows; or, with a ``covariance``, weights on the columns that have that covariance. Only their
spans matter. ML is Ma and Li's "Subspace Perspective on Canonical Correlation Analysis".
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from subcca._base.checks import Values, within
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._moments.moments import covariance_root

__all__ = [
    "bayes_loss",
    "largest_angle",
    "mean_angle",
    "non_oracle_loss",
    "principal_angles",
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
