from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermegauss
from scipy import special, stats

from subcca import hermite

seeds = st.integers(0, 2**32).map(np.random.default_rng)
spectra = st.lists(st.floats(-0.8, 0.8), min_size=1, max_size=3).map(np.array)


def normal_grid(dimensions, size=12):
    """Points and weights that integrate polynomials exactly under the standard normal law."""
    points, weights = hermegauss(size)
    grid = np.array(list(product(range(size), repeat=dimensions)))
    return points[grid], (weights / weights.sum())[grid].prod(axis=1)


def test_polynomials_are_scipys_normalized():
    x, n = np.linspace(-4, 4, 9), np.arange(31)
    expected = special.eval_hermitenorm(n, x[:, None]) / np.sqrt(special.factorial(n))
    np.testing.assert_allclose(hermite.polynomials(x, 30), expected, atol=1e-10)
    assert hermite.polynomials(2.0, 0).tolist() == [1]


def test_modes_are_orthonormal_and_correlate_as_lemma_2_says():
    t, (points, weights) = np.array([0.8, 0.5]), normal_grid(4, 8)
    u, v = points[:, :2], t * points[:, :2] + np.sqrt(1 - t**2) * points[:, 2:]
    modes = hermite.strongest_modes(t, 10)
    left, right = (hermite.multivariate(x, modes.degrees) for x in (u, v))
    np.testing.assert_allclose((left.T * weights) @ left, np.eye(10), atol=1e-12)
    np.testing.assert_allclose((left.T * weights) @ right, np.diag(modes.strengths), atol=1e-12)
    np.testing.assert_array_equal(hermite.multivariate(u, modes.degrees[3]), left[:, 3])


@given(seeds, spectra)
def test_mehlers_expansion_converges_to_the_density(rng, t):
    u, v = rng.uniform(-2, 2, (2, 20, len(t)))
    covariance = np.block([[np.eye(len(t)), np.diag(t)], [np.diag(t), np.eye(len(t))]])
    density = stats.multivariate_normal(cov=covariance).pdf(np.hstack([u, v]))
    np.testing.assert_allclose(hermite.joint_density(u, v, t), density, rtol=1e-10)
    margins = stats.norm.pdf(np.hstack([u, v])).prod(axis=1)
    for degree in (10, 40, 200, None):
        error = np.abs(hermite.mehler_kernel(u, v, t, degree) * margins - density).max()
        assert error < 1e-14 + (3 * np.abs(t).max() ** degree if degree else 0)


def test_coordinates_must_match():
    with pytest.raises(ValueError, match="last axis"):
        hermite.mehler_kernel(np.zeros(5), np.zeros(5), [0.5])
