"""What is said of rows in groups depends on the groups, and not on the order within them."""

import numpy as np
import pytest

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter
from subcca._inference.joint_rank import cross_validated_correlations
from subcca._spectral.criteria import pairwise_bases
from subcca._spectral.whitening import whiten
from tests.checks import assert_rate_at_least, largest_angle, prepared


def visits(rng, subjects, count, widths, effect):
    """Every column rises from visit to visit."""
    subject, trend = np.repeat(np.arange(subjects), count), np.linspace(-1, 1, count)
    views = [
        effect * np.tile(trend, subjects)[:, None]
        + 0.3 * rng.normal(size=(subjects, p))[subject]
        + rng.normal(size=(len(subject), p))
        for p in widths
    ]
    return views, subject


def families(rng, n, widths, strengths, size):
    """Their members share 90% of everything."""
    views, truth = planted(rng, n + n // size + 1, widths, strengths)
    family = np.arange(n) // size
    return [0.1**0.5 * view[:n] + 0.9**0.5 * view[n:][family] for view in views], family, truth


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3, 6])
@pytest.mark.parametrize("widths", [(6, 5), (300, 200)])
def test_the_order_of_visits_changes_nothing(rng, estimator, count, widths):
    views, subject = visits(rng, 40, count, widths, 0.8)
    shuffled = np.lexsort((rng.random(len(subject)), subject))
    results = []
    for X in (views, [view[shuffled] for view in views]):
        assert len(estimator().fit(X, groups=subject).canonical_correlations_) == 1
        test = estimator(3).fit(X).permutation_test(X, groups=subject, n_resamples=99)
        assert test.pvalues[0] == 0.01
        results.append(test.distribution)
    np.testing.assert_allclose(*results, atol=1e-3)  # large draws are in single precision


@pytest.mark.simulation
def test_a_plan_allows_for_the_fitted_groups(rng):
    views, family, _ = families(rng, 2000, (5, 5), (1.5,), 5)
    model = GCCA(1).fit(views, groups=family)
    plan, measured = model.sample_size(8), model.sample_size(8, X=views, groups=family)
    assert "alike rows" in repr(plan)
    assert measured.n * 0.8 < plan.n < measured.n * 1.6
    reached = []
    for _ in range(60):
        views, _, truth = families(rng, plan.n, (5, 5), (1.5,), 5)
        pairs = zip(GCCA(1).fit(views).weights_, truth)
        reached.append(max(largest_angle(w, t, np.eye(5) + 2.25 * t @ t.T) for w, t in pairs) < 8)
    assert_rate_at_least(reached, 0.95)


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:No direction is shared")
def test_the_filter_allows_for_the_error_of_related_rows(rng):
    samples = (families(rng, 1500, (12, 12, 12), (1.6,), 10) for _ in range(20))
    fits = (IntersectionFilter(max_angle=0).fit(x, groups=family) for x, family, _ in samples)
    assert_rate_at_least([(model.ranks_ == 1).all() for model in fits], 0.95)


def test_the_filters_folds_keep_clusters_whole(rng):
    views, family, _ = families(rng, 200, (80, 80, 80), (), 4)
    data = prepared(views, groups=family)
    whitening = whiten(data.moments, [0.3] * 3)
    bases = pairwise_bases(whitening.blocks, np.full((3, 3), 5))
    # The views are unrelated. With a row's relatives among the fitted ones, this is about 0.8.
    assert abs(cross_validated_correlations(whitening, data.resampler, bases)[0, 1].mean()) < 0.25
