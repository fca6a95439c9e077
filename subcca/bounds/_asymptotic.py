"""What plain CCA does in the limit: of many rows, or of many rows and columns in proportion."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import Values, broadcasting, quotient, within
from subcca._base.kernels import Array
from subcca.bounds._problem import Problem, two_widths


@broadcasting
def expected_loss(
    n: ArrayLike, widths: Sequence[ArrayLike], correlations: ArrayLike, n_components: ArrayLike
) -> Values:
    """The expected sum of squared sines between the first view's fitted and true scores.

    To first order, for plain CCA on Gaussian rows, it is the sum over ``j <= k < i <= p1`` of
    ``(1 - l_j^2) (l_j^2 + l_i^2 - 2 l_j^2 l_i^2) / (n (l_j^2 - l_i^2)^2)``, with ``l_i = 0`` past
    the last correlation. It needs ``n gap^2`` well above ``p1 + p2``, and is an approximation,
    not a bound. It is capped at the largest possible loss, which is what a tie at the cut gives,
    and what ``p1 + p2 >= n`` does.
    """
    problem = Problem.of(widths, correlations, n_components)
    squares = problem.correlations**2

    def total(p1: int, k: int) -> float:
        kept, dropped = squares[:k, None], squares[k:p1]
        terms = quotient((1 - kept) * (kept + dropped - 2 * kept * dropped), (kept - dropped) ** 2)
        unlisted = p1 - len(squares)  # more zeros, each like the last listed one
        return float(terms.sum() + (unlisted * terms[:, -1].sum() if unlisted > 0 else 0))

    totals = np.vectorize(total, otypes=[float])(problem.p1, problem.k)
    rows = within("n", n, 1, ends="[)")
    return np.minimum(
        quotient(totals, rows * (rows > problem.p1 + problem.p2)), problem.free_angles
    )


def detection_threshold(n: ArrayLike, widths: Sequence[ArrayLike]) -> Values:
    """The true correlation below which plain CCA sees only noise.

    Returns ``(c1 c2 / ((1 - c1) (1 - c2)))^(1/4)`` with ``c = p / n``, and 1 once
    ``p1 + p2 >= n``. It is the limit as n and both widths grow in proportion, for Gaussian rows
    and a few correlations (Bao, Hu, Pan and Zhou, arXiv 1704.02408).
    """
    return _threshold(*_shares(n, widths))


@broadcasting
def limiting_correlation(
    n: ArrayLike, widths: Sequence[ArrayLike], correlation: ArrayLike
) -> Values:
    """The sample correlation that a true one gives, in the limit of ``detection_threshold``.

    Its square is ``((1 - c1) r^2 + c1) ((1 - c2) r^2 + c2) / r^2``. A correlation below the
    threshold gives what the threshold does: the largest correlation of pure noise.
    """
    c1, c2 = _shares(n, widths)
    square = np.maximum(within("correlation", correlation, 0, 1), _threshold(c1, c2)) ** 2
    return np.sqrt(np.minimum(((1 - c1) * square + c1) * ((1 - c2) * square + c2) / square, 1))


@broadcasting
def limiting_angle(
    n: ArrayLike, widths: Sequence[ArrayLike], correlation: ArrayLike, *, in_sample: bool = False
) -> Values:
    """Degrees between the first view's fitted and true score, in that same limit.

    On the fitted rows, with ``a = 1 / c1 - 1`` and ``b = 1 / c2 - 1``,
    ``sin^2 = (1 - r^2) a (b r^2 + 1) / ((a b r^2 - 1) (a r^2 + 1))`` (Bykhovskaya and Gorin, arXiv
    2306.16393). On new rows, which is the default, ``tan^2`` is larger by ``1 / (1 - c1)``. Below
    the threshold the angle is 90. The correlation must differ from all the others.
    """
    c1, c2 = _shares(n, widths)
    r = within("correlation", correlation, 0, 1)
    a, b, square = 1 / c1 - 1, 1 / c2 - 1, r**2
    sine2 = quotient((1 - square) * a * (b * square + 1), (a * b * square - 1) * (a * square + 1))
    sine2 = np.where(r > _threshold(c1, c2), np.minimum(sine2, 1), 1)
    return np.degrees(
        np.arctan2(np.sqrt(sine2), np.sqrt((1 - sine2) * np.where(in_sample, 1, 1 - c1)))
    )


def _shares(n: ArrayLike, widths: Sequence[ArrayLike]) -> tuple[Array, Array]:
    rows, (p1, p2) = within("n", n, 1, ends="[)"), two_widths(widths)
    return np.minimum(p1 / rows, 1), np.minimum(p2 / rows, 1)


def _threshold(c1: Array, c2: Array) -> Values:
    return np.minimum(quotient(c1 * c2, (1 - c1) * (1 - c2)), 1) ** 0.25
