"""Assertions and independent reference computations that several tests share."""

import os
from itertools import product

import numpy as np
from scipy import linalg, stats

from subcca._data.options import Options
from subcca._data.prepare import prepare
from subcca._input.rows import RowArguments
from subcca._input.source import open_source

# ``make exhaustive`` sets this, to simulate every cell of each grid. A cell's trials are the same.
EXHAUSTIVE = bool(os.environ.get("SUBCCA_EXHAUSTIVE"))


def combinations_of(*factors):
    """The fewest cells that have every level of each factor, or all cells if ``EXHAUSTIVE``."""
    if EXHAUSTIVE:
        return list(product(*factors))
    count = max(map(len, factors))
    return [tuple(levels[i % len(levels)] for levels in factors) for i in range(count)]


def assert_same_scores(found, expected, atol=1e-8, up_to_sign=False):
    assert len(found) == len(expected)
    for a, b in zip(found, expected):
        a, b = np.asarray(a), np.asarray(b)
        assert a.size
        if up_to_sign:
            a = a * np.sign(np.sum(a * b, axis=0))
        np.testing.assert_allclose(a, b, atol=atol, rtol=0)


def assert_rate_at_least(outcomes, rate):
    """Fail if so few successes would have a chance under 1 in 1000 at this true rate."""
    successes = int(np.sum(outcomes))
    assert stats.binom.cdf(successes, len(outcomes), rate) > 1e-3, f"{successes}/{len(outcomes)}"


def canonical_correlations(x, y):
    """By orthonormal bases of the rows, with no covariance."""
    x, y = (linalg.orth(view - view.mean(axis=0)) for view in (x, y))
    return linalg.svdvals(x.T @ y)


def largest_angle(weights, truth, covariance):
    root = linalg.cholesky(covariance)
    return np.degrees(linalg.subspace_angles(root @ weights, root @ truth)[0])


def prepared(X, missing="error", **arguments):
    """The ``Data`` that a fit would see."""
    rows = open_source(X, RowArguments(**arguments), missing=missing).read()
    return prepare(rows, "resampling", Options(0, missing, 0, "none", False))
