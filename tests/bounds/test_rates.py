"""The error follows each predicted rate, and each check of a rate rejects a wrong estimator.

Tolerances are at least four standard errors of the simulation that they judge.
"""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulate import mean_loss, nearly_joint, plain_filter, plain_gcca
from subcca import GCCA, Moments, bounds, datasets, hermite
from tests.checks import EXHAUSTIVE, combinations_of

pytestmark = pytest.mark.simulation

MANY = 10**9  # rows at which only the leading term is left
seeds = st.integers(0, 2**32).map(np.random.default_rng)
RIGHT_ESTIMATORS = [plain_gcca, plain_filter]
few = settings(max_examples=5 if EXHAUSTIVE else 3)


@st.composite
def problems(draw):
    """Widths, and a spectrum whose every gap is at least 0.08."""
    widths = draw(st.lists(st.integers(6, 9), min_size=2, max_size=3))
    top = draw(st.floats(0.7, 0.95))
    steps = draw(st.lists(st.floats(0.08, 0.2), max_size=2))
    return widths, top - np.cumsum([0, *steps])


def joint(rng, widths, spectrum, **options):
    sources = {tuple(range(len(widths))): spectrum}
    return datasets.shared_sources(widths, sources, random_state=rng, **options)


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def rows(rng, population, n, heavy=False):
    scale = np.sqrt(4 / rng.chisquare(6, (n, 1))) if heavy else 1
    return [view * scale for view in population.sample(n, rng).views]


def check_root_n(fit, rng, widths, spectrum, kind="gaussian"):
    prior = hermite.Gamma(1) if kind == "skewed" else "gaussian"
    population, sizes = joint(rng, widths, spectrum, prior=prior), [1000, 64_000]
    draw = partial(rows, heavy=kind == "t6")
    losses = [mean_loss(rng, population, n, len(spectrum), fit, 50, draw) for n in sizes]
    assert slope(sizes, np.sqrt(losses)) == pytest.approx(-0.5, abs=0.05)


def check_gap(fit, rng, widths, spectrum):
    gaps = [1e-2, 1e-4]
    populations = [joint(rng, widths, [*spectrum, spectrum[-1] - gap]) for gap in gaps]
    losses = [mean_loss(rng, p, 1000 * MANY, len(spectrum), fit, 100) for p in populations]
    assert slope(gaps, np.sqrt(losses)) == pytest.approx(-1, abs=0.1)


def check_own_width(fit, rng, widths, spectrum):
    k, spare = len(spectrum), [3, 48]
    populations = [joint(rng, [k + extra, *widths[1:]], spectrum) for extra in spare]
    losses = [mean_loss(rng, population, MANY, k, fit, 60) for population in populations]
    assert slope(spare, losses) == pytest.approx(1, abs=0.16)


def check_near_one(fit, rng, widths, spectrum):
    lacks = np.array([1e-2, 1e-5])
    populations = [joint(rng, widths, np.sqrt(1 - lack * spectrum)) for lack in lacks]
    losses = [mean_loss(rng, p, MANY, len(spectrum), fit, 50) for p in populations]
    assert slope(lacks, losses) == pytest.approx(1, abs=0.08)


def check_other_width(fit, rng, widths, spectrum):
    others = [4, 64]
    populations = [joint(rng, [widths[0], other, *widths[2:]], spectrum) for other in others]
    losses = [mean_loss(rng, p, MANY, len(spectrum), fit, 80) for p in populations]
    assert slope(others, losses) == pytest.approx(0, abs=0.15)


def check_condition(fit, rng, widths, spectrum):
    conditions = [1, 1e4]  # of the data; the covariance has their squares
    populations = [joint(rng, widths, spectrum, condition=c) for c in conditions]
    losses = [mean_loss(rng, p, 10_000, len(spectrum), fit, 80) for p in populations]
    assert slope(conditions, losses) == pytest.approx(0, abs=0.05)


def check_eigengap(fit, rng, correlation, spare):
    populations = [nearly_joint(rng, tilt, correlation, spare) for tilt in (3e-2, 3e-4)]
    losses = [mean_loss(rng, p, 10**5 * MANY, 1, fit, 100) for p in populations]
    gaps = [population.eigengaps[0] for population in populations]
    assert slope(gaps, np.sqrt(losses)) == pytest.approx(-0.5, abs=0.05)


def check_first_order(fit, rng, widths, spectrum, k):
    population, total = joint(rng, widths[:2], spectrum), sum(widths[:2])
    gap = spectrum[k - 1] - np.append(spectrum, 0)[k]
    n = int(np.ceil(max(50 * total, 20 * total / gap**2)))
    # The loss may have one degree of freedom, so 3,000 runs leave a standard error of 2.6%.
    measured = mean_loss(rng, population, n, k, fit, 3000)
    assert bounds.expected_loss(n, widths[:2], spectrum, k) == pytest.approx(measured, rel=0.1)


@pytest.mark.parametrize(
    ("kind", "fit"), combinations_of(["gaussian", "t6", "skewed"], RIGHT_ESTIMATORS)
)
@settings(max_examples=3 if EXHAUSTIVE else 2)
@given(seeds, problems())
@pytest.mark.filterwarnings("ignore:.*set aside")
def test_error_falls_as_one_over_root_n(fit, kind, rng, problem):
    check_root_n(fit, rng, *problem, kind)


DEPENDENCES = [check_gap, check_own_width, check_near_one, check_other_width, check_condition]


@pytest.mark.parametrize(("check", "fit"), combinations_of(DEPENDENCES, RIGHT_ESTIMATORS))
@few
@given(seeds, problems())
def test_error_follows_the_predicted_dependence(fit, check, rng, problem):
    check(fit, rng, *problem)


@few
@given(seeds, st.floats(0.3, 0.9), st.integers(0, 3))
def test_filter_error_grows_as_one_over_root_eigengap(rng, correlation, spare):
    check_eigengap(partial(plain_filter, pairwise_ranks=2), rng, correlation, spare)


@settings(max_examples=5 if EXHAUSTIVE else 2)
@given(seeds, problems(), st.integers(1, 3))
def test_expected_loss_is_within_a_tenth_at_the_edge_of_its_range(rng, problem, k):
    check_first_order(plain_gcca, rng, *problem, min(k, len(problem[1])))


def few_rows(views, k):
    """Uses only 30 sqrt(n) rows."""
    return plain_gcca([view[: int(30 * np.sqrt(len(view)))] for view in views], k)


def blurred(moments, k, size=1e6, fit=plain_gcca):
    """Adds an error that knows of nothing but n."""
    weights = fit(moments, k)
    return (
        weights
        + np.sqrt(size / moments.n / len(weights)) * np.cos(np.arange(len(weights)))[:, None]
    )


def blurred_by_the_other_width(moments, k):
    """Has the error that Wedin's bound allows."""
    return blurred(moments, k, size=10 * moments.widths[1])


def ridge(moments, k):
    return GCCA(k, shrinkage=0.02).fit(moments).weights_[0]


def half_the_rows(moments, k):
    """Has sampling error twice."""
    rng = np.random.default_rng(np.abs(moments.whitened[0]).view(np.uint64))
    root = np.linalg.cholesky(moments.covariance)
    again = np.cov(root @ rng.standard_normal((len(root), moments.n)))
    return plain_gcca(Moments.from_covariance(again, moments.widths, moments.n), k)


PROBLEM = ([6, 7], np.array([0.8, 0.6]))


@pytest.mark.parametrize(
    ("check", "wrong", "arguments"),
    [
        (check_root_n, few_rows, PROBLEM),
        (check_gap, blurred, PROBLEM),
        (check_own_width, blurred, PROBLEM),
        (check_near_one, blurred, PROBLEM),
        (check_other_width, blurred_by_the_other_width, PROBLEM),
        (check_condition, ridge, PROBLEM),
        (check_eigengap, partial(blurred, fit=partial(plain_filter, pairwise_ranks=2)), (0.6, 1)),
        (check_first_order, half_the_rows, (*PROBLEM, 2)),
    ],
)
def test_each_check_rejects_a_wrong_estimator(rng, check, wrong, arguments):
    with pytest.raises(AssertionError, match="Expected"):
        check(wrong, rng, *arguments)
