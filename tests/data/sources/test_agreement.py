import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, Moments, datasets
from tests.checks import assert_rate_at_least, assert_same_scores, largest_angle
from tests.data.sources.feeding import assert_same_fit, in_batches, sorted_sites

N = 12_000
CUTS = [1, 2, 9, 400, 4000, 4001, 8500]


@pytest.fixture
def drifting(rng):
    views, _ = planted(rng, N, (4, 5, 6), (2, 1.3), "t6")
    drift = np.linspace(0, 1, N)[:, None]
    return [
        (view + drift * rng.normal(size=view.shape[1]) + 1e6) * np.logspace(-8, 8, view.shape[1])
        for view in views
    ]


@pytest.mark.parametrize("shrinkage", [0, 0.2])
@pytest.mark.parametrize("model", [GCCA(2), IntersectionFilter(2, pairwise_ranks=2)])
def test_every_route_gives_the_fit_in_memory(route, model, shrinkage, drifting, tmp_path):
    model = clone(model).set_params(shrinkage=shrinkage)
    route(model, drifting, {}, CUTS, tmp_path)
    assert_same_fit(model, clone(model).fit(drifting))


@pytest.mark.parametrize("weights", ["whole", "real", None])
@pytest.mark.parametrize("confounded", [False, True])
def test_weights_and_confounds_work_on_every_route(
    route, weights, confounded, rng, drifting, tmp_path
):
    extras, sites = {}, sorted_sites(rng, N)
    if weights:
        extras["sample_weight"] = rng.poisson(2, N) if weights == "whole" else rng.random(N) / 1e9
    if confounded:
        extras["confounds"] = sites
        drifting[0][:, 0] += 1e-8 * (sites["age"] + 50 * (sites["site"] == "north"))
    X = route(model := GCCA(2, dependence="none"), drifting, extras, CUTS, tmp_path)
    expected = GCCA(2, dependence="none").fit(drifting, **extras)
    assert_same_fit(model, expected)
    beside = {"confounds": extras.get("confounds")}
    assert_same_scores(model.transform(drifting, **beside), expected.transform(drifting, **beside))
    certificate = model.certify(X, **({} if isinstance(X, Moments) else extras))
    assert not certificate.held_out
    np.testing.assert_allclose(certificate.angles, expected.certify(drifting, **extras).angles, 0.3)


@settings(suppress_health_check=list(HealthCheck), max_examples=8)
@given(st.lists(st.integers(0, N), max_size=8))
def test_any_chunking_gives_the_same_fit(route, drifting, tmp_path, cuts):
    route(model := GCCA(2), drifting, {}, cuts, tmp_path)
    assert_same_fit(model, GCCA(2).fit(drifting))


def nearly_collinear(rng, views):
    views[0] = (views[0] * np.logspace(0, -8, 4)) @ stats.ortho_group.rvs(4, random_state=rng)


def collinear_only_later(rng, views):
    views[0][:, 1] = views[0][:, 0] + 1e-6 * views[0][:, 1]
    views[0][N // 2 :, :2] += 1e3 * rng.normal(size=(N - N // 2, 1))


def jumping_together(rng, views):
    views[0][N // 2 :] += 1e6


def constant_then_tiny(rng, views):
    views[0][: N // 2, 0] = 0
    views[0][:, 0] *= 1e-30
    views[1][:, 2] = 7.1


def dependent(rng, views):
    views[2][:, 3:] = np.eye(3)[np.arange(N) * 3 // N]


def with_a_huge_row(rng, views):
    views[2][N - 3, 0] = 1e8


@pytest.mark.slow
@pytest.mark.parametrize(
    "spoil",
    [
        nearly_collinear,
        collinear_only_later,
        jumping_together,
        constant_then_tiny,
        dependent,
        with_a_huge_row,
    ],
)
def test_ill_conditioned_rows_lose_nothing_on_any_route(route, spoil, rng, tmp_path):
    views, _ = planted(rng, N, (4, 5, 6), (2, 1.3))
    spoil(rng, views)
    route(model := GCCA(2), views, {}, range(3000, N, 3000), tmp_path)
    expected = GCCA(2).fit(views)
    assert model.summary().views == expected.summary().views
    assert_same_scores(model.transform(views), expected.transform(views), atol=1e-5)


def test_sites_far_apart_are_adjusted_for_and_their_constants_vanish(route, rng, tmp_path):
    views, sites = planted(rng, N, (4, 5), (2, 1.3))[0], sorted_sites(rng, N)
    north = (sites["site"] == "north").to_numpy()
    views[0] += 1e6 * north[:, None]
    views[1][:, 0] = 0.3 * north + sites["age"]
    route(model := GCCA(2), views, {"confounds": sites}, CUTS, tmp_path)
    assert not model.weights_[1][0].any()
    assert_same_fit(model, GCCA(2).fit(views, confounds=sites), 1e-8)


@pytest.mark.filterwarnings("ignore:These moments have no rows")
def test_wide_rows_agree_too(route, rng, tmp_path):
    views, _ = planted(rng, 60, (300, 8, 90), (9, 7))
    views = [view + 1e6 for view in views]
    extras = {"sample_weight": rng.random(60), "confounds": rng.normal(size=60)}
    route(model := GCCA(2), views, extras, [1, 2, 30], tmp_path)
    assert_same_fit(model, GCCA(2).fit(views, **extras), 1e-8)


def test_missing_values_are_dropped_or_named_on_every_route(route, drifting, tmp_path):
    for view in drifting:
        view[[5, 7000]] = np.nan
    route(model := GCCA(2), drifting, {}, CUTS, tmp_path)
    assert_same_fit(model, GCCA(2).fit(drifting))
    drifting[1][9000:, 3] = np.nan
    with pytest.raises(ValueError, match="column 3 of view 1 holds NaN"):
        route(GCCA(2), drifting, {}, [*CUTS, 9000], tmp_path)
    if route.__name__ != "in_saved_moments":
        route(model := GCCA(2, missing="drop"), drifting, {}, [*CUTS, 9000], tmp_path)
        assert_same_fit(model, GCCA(2, missing="drop").fit(drifting))
        assert "3,000 rows were left out" in str(model.summary())


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:The views share nothing")
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_ranks_stay_calibrated_on_every_route(route, kind, rng, tmp_path):
    right = []
    for _ in range(25):
        views, _ = planted(rng, 3000, (10, 10), (1.0,), kind)
        route(model := GCCA(), views, {}, [700, 2000], tmp_path)
        right.append(model.rank_ == 1)
    assert_rate_at_least(right, 0.98)


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_certificates_of_weighted_confounded_streams_cover(kind, rng):
    covered, n = [], 3000
    for _ in range(80):
        (views, axes), sites = planted(rng, n, (5, 6), (1.2,), kind), sorted_sites(rng, n)
        views = [view + sites[["age"]].to_numpy() / 10 for view in views]
        extras = {"sample_weight": rng.exponential(size=n), "confounds": sites}
        moments = in_batches(model := GCCA(1), views, extras, [700, 2000], None)
        angle = largest_angle(model.weights_[0], axes[0], np.eye(5) + 1.44 * axes[0] @ axes[0].T)
        covered.append(angle <= model.certify(moments, n_resamples=199).angles[0] < 30)
    assert_rate_at_least(covered, 0.95)


def test_a_sorted_stream_has_the_error_bars_of_its_rows(rng):
    views = datasets.three_views([0.8, 0.6], 5, random_state=0).sample(N, 1).views
    order = GCCA(2).fit_transform(views)[0].sum(axis=1).argsort()
    model = GCCA(2, dependence="none")
    moments = in_batches(model, [view[order] for view in views], {}, CUTS, None)
    ours, theirs = (np.diff(model.confidence_intervals(X).correlations) for X in (moments, views))
    np.testing.assert_allclose(ours, theirs, 0.35)
    assert model.permutation_test(moments).pvalues.max() < 0.01


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("widths", [(1, 7), (1, 1, 6), (3, 1, 4), (7, 1)])
def test_the_views_of_one_table_are_read_in_either_order(rng, order, widths):
    table = np.asarray(rng.normal(size=(500, 1)) + rng.normal(size=(500, 8)), order=order)
    np.testing.assert_allclose(Moments.from_views(table, widths).covariance, np.cov(table.T))
    model, views = GCCA(1, views=widths).fit(table), np.split(table, np.cumsum(widths)[:-1], 1)
    expected = [(x - mean) @ w for x, mean, w in zip(views, model.means_, model.weights_)]
    assert_same_scores([model.transform(table)], [np.hstack(expected)])


def test_tall_rows_in_memory_are_adjusted_alike_at_given_and_automatic_ranks(rng):
    views, sites = planted(rng, 30_000, (4, 5, 6), (2, 1.3))[0], sorted_sites(rng, 30_000)
    extras = {"sample_weight": rng.poisson(2, 30_000), "confounds": sites}
    assert_same_fit(GCCA(2).fit(views, **extras), GCCA().fit(views, **extras))
