import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmarks.calibration.planner import detected, largest_angle, pilot
from benchmarks.simulate import gaussian_moments, joint_under_pairs, planted
from subcca import GCCA, IntersectionFilter, bounds, datasets, sample_size
from subcca._planning.limit import debiased, limit
from tests.checks import assert_rate_at_least, combinations_of


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("widths", "correlations", "k", "angle"),
    [((10, 10), (0.7, 0.5), 2, 10), ((3, 20), (0.6, 0.5), 1, 20), ((5, 8, 12), (0.5,), 1, 25)],
)
def test_the_planned_n_is_within_a_tenth_of_the_simulated_one(rng, widths, correlations, k, angle):
    n = sample_size(widths, correlations, angle, 0.8, n_components=k)
    more, fewer = (
        np.array([largest_angle(rng, widths, correlations, k, int(n * x)) for _ in range(600)])
        for x in (1.1, 0.9)
    )
    assert_rate_at_least(more < angle, 0.8)
    assert_rate_at_least(fewer > angle, 0.2)


@pytest.mark.simulation
@pytest.mark.parametrize(("widths", "correlations"), [((8, 8), (0.7, 0.35)), ((4, 4, 4), (0.3,))])
def test_the_planned_n_gives_the_power(rng, widths, correlations):
    n = sample_size(widths, correlations, power=0.7)
    more, fewer = (
        np.array([detected(rng, widths, correlations, int(n * x)) for _ in range(250)])
        for x in (1.1, 0.9)
    )
    assert_rate_at_least(more, 0.7)
    assert_rate_at_least(~fewer, 0.3)


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0.55, 0.99))
def test_two_views_give_the_published_limits(p, q, correlation):
    true, shares = np.array([[1, correlation], [correlation, 1]]), np.array([p, q]) / 1000
    # At the threshold of detection the fitted correlation is flat, and cannot be inverted.
    assume(correlation > 1.05 * np.prod(shares / (1 - shares)) ** 0.25)
    cotangents, seen = limit(true, shares)
    angle = np.degrees(np.arctan(cotangents[0] ** -0.5))
    assert angle == pytest.approx(bounds.limiting_angle(1000, (p, q), correlation), rel=1e-3)
    assert seen[0, 1] == pytest.approx(bounds.limiting_correlation(1000, (p, q), correlation), 1e-4)
    assert debiased(seen, shares)[0, 1] == pytest.approx(correlation, abs=1e-3)


@pytest.mark.slow
def test_harder_targets_need_more_rows():
    base = {"widths": (10, 10), "correlations": (0.7, 0.5), "angle": 10.0, "level": 0.95}
    n = sample_size(**base)
    assert isinstance(n, int)
    assert n == sample_size(**base | {"correlations": [0.5, 0.7]})
    for harder in (
        {"angle": 9},
        {"level": 0.99},
        {"widths": (10, 20)},
        {"correlations": (0.7, 0.4)},
    ):
        assert sample_size(**base | harder) > n
    assert sample_size(**base | {"widths": (10, 10, 10)}) < n
    assert sample_size(**base, power=0.8) == n > sample_size((10, 10), (0.7, 0.5), power=0.8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlations": (0.5, 0.5, 0.5), "n_components": 1}, "tie at 0.5.*n_components=3"),
        ({"correlations": (0.5, 0.0)}, "Component 2 has correlation 0"),
        ({"correlations": (0.5,) * 6}, "room for 1 to 5"),
        ({"correlations": ()}, "room for 1 to 5"),
        ({"correlations": 1.0}, r"correlations must be in \[0, 1\)"),
        ({"widths": (5,)}, "at least two views"),
        ({"angle": None}, "Give a target"),
        ({"angle": 90}, "angle, in degrees, must be"),
        ({"angle": 1e-9}, "more than 1e\\+15 rows"),
        ({"level": 95}, "level must be"),
    ],
)
def test_unreachable_and_bad_targets_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        sample_size(**{"widths": (5, 5), "correlations": (0.5,), "angle": 10} | options)


@pytest.mark.simulation
@pytest.mark.parametrize(("kind", "factor"), [("gaussian", 1), ("t6", 2)])
def test_a_pilots_inflation_is_corrected(rng, kind, factor):
    cell = 300 * factor, (30, 20), (0.7,), kind
    best, low, high, naive = np.array([pilot(rng, *cell) for _ in range(25)]).T
    needed = factor * sample_size((30, 20), (0.7,), 10)
    assert np.median(best) == pytest.approx(needed, rel=0.2)
    assert np.median(naive) < 0.8 * needed
    assert_rate_at_least((low <= needed) & (needed <= high), 0.93)


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
@pytest.mark.filterwarnings("ignore:.*set aside")
def test_a_pilot_of_noise_gives_no_finite_answer(rng, kind):
    plans = [pilot(rng, 200, (8, 8), (), kind)[0] for _ in range(40)]
    assert_rate_at_least(np.isinf(plans), 0.97)


def test_a_pilot_says_why_it_has_no_plan(rng, estimator):
    plan = estimator(1).fit(planted(rng, 40, (60, 30), (20,))[0]).sample_size(angle=10)
    assert plan.n == plan.low == plan.high == math.inf
    assert "more rows than 40" in str(plan)


@pytest.mark.slow
def test_the_filter_plans_for_its_joint_sources(rng):
    plan = IntersectionFilter().fit(joint_under_pairs(rng)[0]).sample_size(angle=5)
    np.testing.assert_allclose(plan.correlations, 0.39, atol=0.04)
    assert plan.low < sample_size((10, 10, 10), (0.39, 0.39), 5) < plan.high


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("estimator", "gains"),
    combinations_of([GCCA, IntersectionFilter], [(0.55, 0.55, 0.55), (0.65, 0.65, 0.3)]),
)
def test_a_pilot_plans_for_its_own_estimators_test(rng, estimator, gains):
    loadings = [np.eye(5, 1) * g / np.sqrt(1 - g**2) for g in gains]
    population = datasets.from_loadings(loadings, random_state=rng)
    n, found = estimator(1).fit(population.sample(50_000, rng).views).sample_size(power=0.7).n, []
    for _ in range(200):
        views = population.sample(n, rng).views
        found.append(
            estimator(1).fit(views).permutation_test(views, n_resamples=199).pvalues <= 0.05
        )
    assert_rate_at_least(found, 0.67)
    assert_rate_at_least(np.logical_not(found), 0.2)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("widths", "sources"),
    [
        ((6, 6, 1), {(0, 1, 2): [0.4], (0, 1): [0.7]}),
        ((6, 6, 6), {(0, 1, 2): [0.5], (0, 1): [0.8], (1, 2): [0.7], (0, 2): [0.6]}),
    ],
)
def test_a_pilot_plans_for_the_components_that_it_left_out(rng, widths, sources):
    population = datasets.shared_sources(widths, sources, random_state=rng)
    n = GCCA(1).fit(population.sample(200_000, rng).views).sample_size(angle=10).n
    fits = (GCCA(1).fit(gaussian_moments(rng, population, n)) for _ in range(200))
    angles = np.array([population.angles(model.weights_).max() for model in fits])
    assert_rate_at_least(angles < 10, 0.93)
    assert np.quantile(angles, 0.95) > 7


def test_clusters_raise_the_plan(rng):
    views = [np.repeat(view, 3, axis=0) for view in planted(rng, 400, (5, 5), (1.5,))[0]]
    plan = GCCA(1).fit(views).sample_size(10, X=views, groups=np.arange(1200) // 3)
    assert plan.design_effect == pytest.approx(3, rel=0.25)
