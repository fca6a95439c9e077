import numpy as np
import pytest

from benchmarks.calibration.truth import Truth
from benchmarks.simulate import gaussian_moments
from subcca import GCCA, IntersectionFilter, bounds, datasets
from subcca.bounds._residual import _least_correlation, largest_singular_value, least_singular_value
from tests.checks import assert_rate_at_least


@pytest.mark.simulation
@pytest.mark.parametrize("shape", [(10, 1), (30, 3), (12, 12), (200, 20)])
def test_the_limits_of_singular_values_hold(rng, shape):
    values = np.linalg.svdvals(rng.standard_normal((1000, *shape)))
    limit = largest_singular_value(*shape, 0.1)
    assert_rate_at_least(values[:, 0] <= limit, 0.9)
    assert limit < 1.15 * np.quantile(values[:, 0], 0.9)
    assert_rate_at_least(values[:, -1] >= least_singular_value(*shape, 0.1), 0.9)


@pytest.mark.simulation
def test_the_lower_limit_holds_when_every_correlation_ties(rng):
    population = datasets.two_views([0.5] * 8, (8, 12), random_state=0)
    fits = (GCCA(1, shrinkage=0).fit(gaussian_moments(rng, population, 2000)) for _ in range(100))
    limits = [
        _least_correlation(1999, 8, 12, 1, fit.canonical_correlations_[0], 0.1) for fit in fits
    ]
    assert_rate_at_least(np.less_equal(limits, 0.5), 0.7)
    assert np.median(limits) > 0.3


def errors_and_bounds(rng, population, model, n, level):
    truth, found = Truth(population.moments.covariance, population.widths), []
    for _ in range(100):
        model.fit(moments := gaussian_moments(rng, population, n))
        found.append([truth.errors(model), model.certify(moments, level, method="wedin").angles])
    return np.transpose(found, (1, 0, 2))


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("n", "width", "correlations"),
    [(2000, 10, [0.8]), (20_000, 30, [0.7, 0.6, 0.5]), (100_000, 10, [0.8])],
)
def test_the_residual_bound_covers_within_three_times_the_ideal(rng, n, width, correlations):
    population = datasets.two_views(correlations, (width, width), random_state=0)
    errors, limits = errors_and_bounds(rng, population, GCCA(len(correlations)), n, 0.95)
    assert_rate_at_least((errors <= limits).ravel(), 0.95)
    assert np.median(limits) < 3 * np.quantile(errors, 0.95)


@pytest.mark.simulation
@pytest.mark.parametrize("shrinkage", [0, 0.1])
def test_the_filter_is_covered_through_its_pairs_even_at_a_lax_level(rng, shrinkage):
    sources = {(0, 1, 2): [0.7], (0, 1): [0.8], (0, 2): [0.6]}
    population = datasets.shared_sources((6, 5, 7), sources, random_state=0)
    ranks = [[0, 2, 2], [2, 0, 1], [2, 1, 0]]
    model = IntersectionFilter(1, pairwise_ranks=ranks, shrinkage=shrinkage)
    errors, limits = errors_and_bounds(rng, population, model, 20_000, 0.5)
    assert_rate_at_least((errors <= limits).ravel(), 0.5)
    assert np.median(limits) < 8 * np.median(errors)


def test_the_calculator_gives_the_certificate_and_names_bad_arguments(rng):
    views = datasets.two_views([0.8, 0.3], (9, 5), random_state=0).sample(5000, rng).views
    sample = GCCA(2).fit(views).canonical_correlations_
    sines = [bounds.gaussian_residual(5000, widths, sample) for widths in ((9, 5), (5, 9))]
    certificate = GCCA(1).fit(views).certify(views, method="wedin")
    np.testing.assert_allclose(np.degrees(np.arcsin(sines)), certificate.angles, atol=1e-4)
    assert bounds.gaussian_residual(20, (9, 5), sample) == 1
    assert bounds.gaussian_residual(5000, (9, 5), [0.5, 0.5]) == 1
    with pytest.raises(ValueError, match="at least 2 values"):
        bounds.gaussian_residual(5000, (9, 5), [0.8])
    with pytest.raises(ValueError, match="one width for each view"):
        bounds.gaussian_residual(5000, (9, 5, 5), sample)
