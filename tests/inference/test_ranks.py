import numpy as np
import pytest

from benchmarks.close_calls import sample
from benchmarks.simulate import KINDS, planted
from subcca import GCCA, IntersectionFilter, Moments
from subcca._inference import ranks
from subcca._inference.null import noise_threshold
from tests.checks import assert_rate_at_least, canonical_correlations, combinations_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Rows, widths and the strengths of any sources.
NOISE = [(40, (5, 5)), (40, (120, 21)), (60, (90, 80, 70)), (500, (50, 50)), (10_000, (10, 10, 10))]
CLEAR = [(500, (10, 10), (2, 1.5, 1.2)), (3000, (20, 20, 20), (1.5, 1)), (300, (350, 40), (20, 15))]


@pytest.mark.simulation
@pytest.mark.parametrize(("shape", "kind"), combinations_of(NOISE, KINDS), ids=str)
def test_uncorrelated_views_have_rank_zero(rng, shape, kind):
    ranks = [GCCA().fit(planted(rng, *shape, kind=kind)[0]).rank_ for _ in range(150)]
    assert_rate_at_least(np.equal(ranks, 0), 0.97)


@pytest.mark.simulation
@pytest.mark.parametrize(("shape", "kind"), combinations_of(CLEAR, KINDS), ids=str)
def test_clear_components_are_all_found_and_no_more(rng, shape, kind):
    n, widths, strengths = shape
    ranks = [GCCA().fit(planted(rng, n, widths, strengths, kind)[0]).rank_ for _ in range(30)]
    assert_rate_at_least(np.equal(ranks, len(strengths)), 0.97)


def test_many_views_that_together_outnumber_the_rows(rng):
    assert GCCA().fit(planted(rng, 200, (10,) * 25, (2, 1.5))[0]).rank_ == 2


@pytest.mark.simulation
def test_the_filter_finds_no_pair_in_heavy_tailed_noise(rng):
    fits = [IntersectionFilter().fit(planted(rng, 500, (8,) * 4, kind="t6")[0]) for _ in range(150)]
    assert_rate_at_least([not model.pairwise_ranks_.any() for model in fits], 0.97)


def test_one_outlier_neither_counts_nor_hides_the_rest(rng):
    views, _ = planted(rng, 2000, (10, 10), (1, 0.8))
    for view in views:
        view[5] = 30 * rng.standard_normal(10)
    assert canonical_correlations(*views)[0] > 0.6  # the sources have 0.5 and 0.39
    assert GCCA().fit(views).rank_ == 2


@pytest.mark.simulation
def test_pooled_moments_stay_calibrated_on_heavy_tails(rng):
    ranks, gaussian_ranks = [], []
    for _ in range(100):
        views, _ = planted(rng, 3000, (10, 10), (1.5,), "t6")
        pooled = sum(Moments.from_views([view[at::3] for view in views]) for at in range(3))
        ranks.append(GCCA().fit(pooled).rank_)
        bare = Moments.from_covariance(pooled.covariance, (10, 10), 3000)
        gaussian_ranks.append(GCCA().fit(bare).rank_)
    assert_rate_at_least(np.equal(ranks, 1), 0.97)
    assert np.mean(np.greater(gaussian_ranks, 1)) > 0.5


@pytest.mark.simulation
@pytest.mark.parametrize(("n", "p", "q"), [(100, 10, 20), (60, 20, 25), (400, 5, 5)])
def test_the_gaussian_threshold_holds_its_level(rng, n, p, q):
    tops = np.array([canonical_correlations(*planted(rng, n, (p, q))[0])[0] for _ in range(1500)])
    above = tops > noise_threshold(n, p, q, 0.1)
    assert_rate_at_least(~above, 0.9)
    assert_rate_at_least(above, 0.08)


def test_the_default_fit_repeats_and_leaves_the_global_generator_alone(rng):
    views, _ = planted(rng, 60, (40, 30, 20), (3, 2.5, 2, 1.5))
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (GCCA().fit(views) for _ in range(2))
    np.testing.assert_array_equal(first.weights_[0], second.weights_[0])
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@pytest.mark.simulation
@pytest.mark.parametrize(("rate", "n", "width"), [(0.01, 200, 10), (0.01, 60, 100), (0.02, 40, 20)])
def test_chance_coincidences_of_rare_counts_are_not_shared_dimensions(rng, rate, n, width):
    ranks = [GCCA().fit(list(rng.poisson(rate, (2, n, width)))).rank_ for _ in range(500)]
    assert_rate_at_least(np.equal(ranks, 0), 0.985)


@pytest.mark.parametrize(("n", "width"), [(20, 3), (60, 20), (100, 40)])
def test_views_that_share_everything_are_not_their_own_null(rng, n, width):
    views, _ = planted(rng, n, (width, width), (30,) * width)
    assert GCCA(shrinkage=0).fit(views).rank_ == width


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_tall_data_keeps_a_weak_component_and_adds_none(rng, kind):
    ranks = [GCCA().fit(planted(rng, 40_000, (8, 8), (1, 0.27), kind)[0]).rank_ for _ in range(60)]
    assert_rate_at_least(np.equal(ranks, 2), 0.97)


def test_one_coincidence_that_a_subsample_skips_is_not_a_shared_dimension():
    x, y = np.zeros((2, 20_000, 2))
    x[1, 0] = y[1, 0] = x[2, 1] = y[4, 1] = 1
    assert GCCA().fit([x, y]).rank_ == 0


@pytest.mark.simulation
@pytest.mark.parametrize("rows", ["gaussian", "t6", "counts", "one scale", "smooth"])
@pytest.mark.parametrize("shape", [(300, (8, 12)), (400, (45, 25))], ids=["plain", "shrunk"])
def test_the_screens_keep_the_level_past_two_strong_sources(rng, shape, rows):
    fits = (GCCA(significance=0.05).fit(sample(rng, *shape, rows, False)) for _ in range(40))
    assert_rate_at_least([model.rank_ == 2 for model in fits], 0.95)


@pytest.mark.parametrize("shape", [(3000, (8, 12)), (1000, (200, 100))], ids=["plain", "shrunk"])
def test_gaussian_rows_seldom_need_resampling(rng, shape, monkeypatch):
    monkeypatch.setattr(ranks, "_count_above_flips", lambda *_: -1)
    found = [GCCA().fit(sample(rng, *shape, "gaussian", True)).rank_ for _ in range(10)]
    assert_rate_at_least(np.greater_equal(found, 2), 0.8)


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:The views share nothing")
def test_very_uneven_weights_make_no_component(rng):
    def rank():
        weights = np.exp(1.5 * rng.normal(size=1000))
        return GCCA().fit(planted(rng, 1000, (12, 12))[0], sample_weight=weights).rank_

    assert_rate_at_least([rank() == 0 for _ in range(60)], 0.99)


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:The views share nothing")
def test_a_few_large_rows_of_random_sign_make_no_component(rng):
    def rank():
        views = rng.normal(size=(2, 150, 1))
        views[:, :5] = 40 * rng.choice([-1, 1], (2, 5, 1))
        return GCCA(robust=False).fit(list(views)).rank_

    assert_rate_at_least([rank() == 0 for _ in range(150)], 0.99)
