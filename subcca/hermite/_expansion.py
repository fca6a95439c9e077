"""Hermite polynomials, and Mehler's expansion of a Gaussian pair in them."""

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import Values, integers, within
from subcca._base.kernels import Array
from subcca.hermite._priors import Gaussian, Prior

_GAUSSIAN = Gaussian()


def polynomials(x: ArrayLike, degree: int) -> Array:
    """``psi_n(x) = He_n(x) / sqrt(n!)`` for n = 0 to ``degree``, along a new last axis.

    They are orthonormal under the standard normal law (MV, Lemma 2).
    """
    return _GAUSSIAN.polynomials(x, degree)


def multivariate(u: ArrayLike, degrees: ArrayLike, prior: Prior = _GAUSSIAN) -> Values:
    """``Psi_n(u)``, the product over k of ``psi_(n_k)(u_k)`` (MV, Lemmas 2 and 9).

    ``u`` has r standardized coordinates along its last axis. ``degrees`` is one multi-index of
    length r, or a table of them; the result then has one for each along its last axis. They are
    orthonormal when the coordinates are independent draws from ``prior``.
    """
    if not isinstance(prior, Prior):
        raise TypeError(f"prior must be an object such as hermite.Gamma(); got {prior!r}.")
    points, orders = (
        np.atleast_1d(within("u", u, -np.inf, ends="()")),
        np.atleast_1d(integers("degrees", degrees, 0)),
    )
    _check_coordinates(orders.shape[-1], "degrees", points)
    product = np.ones(points.shape[:-1] + orders.shape[:-1])
    for k in range(orders.shape[-1]):
        table = prior.polynomials(points[..., k], orders[..., k].max(initial=0))
        product *= table[..., orders[..., k]]
    return product[()]


def mehler_kernel(
    u: ArrayLike, v: ArrayLike, correlations: ArrayLike, degree: int | None = None
) -> Values:
    """The sum over multi-indices n of ``t^n Psi_n(u) Psi_n(v)`` (MV, Lemma 2).

    It is a Gaussian pair's density divided by the product of its margins. ``u`` and ``v`` have one
    canonical coordinate for each correlation ``t`` along their last axis. The default is the
    closed form; ``degree`` cuts the series off at that degree in each coordinate.
    """
    x, y, t = _pair(u, v, correlations)
    if degree is None:
        with np.errstate(over="ignore"):  # far out, the kernel is past any float
            return np.exp(_log_kernel(x, y, t))
    terms = polynomials(x, degree) * polynomials(y, degree) * t[:, None] ** np.arange(degree + 1)
    return terms.sum(axis=-1).prod(axis=-1)


def joint_density(u: ArrayLike, v: ArrayLike, correlations: ArrayLike) -> Values:
    """The density of a Gaussian pair in canonical coordinates (MV, Lemma 1).

    Returns ``phi(u) phi(v) mehler_kernel(u, v, correlations)``.
    """
    x, y, t = _pair(u, v, correlations)
    return np.exp(_log_kernel(x, y, t) - np.sum(x**2 + y**2, axis=-1) / 2) / (2 * np.pi) ** len(t)


def _log_kernel(x: Array, y: Array, t: Array) -> Array:
    exponent = (2 * t * x * y - t**2 * (x**2 + y**2)) / (1 - t**2)
    return np.sum(exponent - np.log1p(-(t**2)), axis=-1) / 2


def _pair(u: ArrayLike, v: ArrayLike, correlations: ArrayLike) -> tuple[Array, Array, Array]:
    t = within("correlations", correlations, -1, 1, "()").ravel()
    x, y = (np.atleast_1d(within("u and v", w, -1e100, 1e100)) for w in (u, v))
    _check_coordinates(len(t), "correlations", x, y)
    return x, y, t


def _check_coordinates(count: int, name: str, *points: Array) -> None:
    for array in points:
        if array.shape[-1] != count:
            raise ValueError(
                f"{name} is for {count} coordinate(s), but the points have shape {array.shape}. "
                "Put the coordinates on the last axis; points of one coordinate are x[:, None]."
            )
