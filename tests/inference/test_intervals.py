import warnings

import numpy as np
import pytest

from benchmarks import real_data
from benchmarks.calibration.intervals import KINDS, SHAPES, cell_of, trial
from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter
from tests.checks import EXHAUSTIVE, assert_rate_at_least, combinations_of

SOME_SHAPES = [SHAPES[i] for i in ((0, 2, 5, 8, 9) if EXHAUSTIVE else (0, 2, 9))]


@pytest.mark.simulation
@pytest.mark.parametrize(("shape", "kind"), combinations_of(SOME_SHAPES, KINDS[:3]), ids=str)
@pytest.mark.filterwarnings("ignore:.*set aside")
def test_intervals_cover(rng, shape, kind):
    run = trial(cell_of(shape, kind))
    found = np.array([run(rng, None) for _ in range(80)])
    for correlation in found[:, 5:].T:
        assert_rate_at_least(correlation, 0.93)
    for shares in found[:, :2].T:
        assert_rate_at_least(shares, 0.93)


@pytest.mark.simulation
def test_the_upward_bias_is_removed_at_ten_rows_a_column(rng):
    found = []
    for _ in range(40):
        views = planted(rng, 1000, (50, 50), (1.0,))[0]
        model = GCCA(1).fit(views)
        intervals = model.confidence_intervals(views)
        found.append(
            [*model.canonical_correlations_, *intervals.corrected, *intervals.correlations[0]]
        )
    raw, corrected, low, high = np.mean(found, axis=0)
    assert raw > 0.56
    assert corrected == pytest.approx(0.5, abs=0.015)
    assert high - low < 0.16


def test_intervals_have_the_models_signs_and_units(rng, estimator):
    views = planted(rng, 3000, (4, 5, 6), (3, 1.2))[0]
    views[1] *= [1e-6, 1, 1e6, -1, 1]
    model = estimator(2).fit(views)
    found = model.confidence_intervals(views)
    assert np.all(found.identified)
    assert found.reasons == ("", "")
    for values, limits in zip(model.loadings_ + model.weights_, found.loadings + found.weights):
        assert limits.shape == (*values.shape, 2)
        assert ((limits[..., 0] < values) & (values < limits[..., 1])).all()
    assert max(np.diff(limits).max() for limits in found.loadings) < 0.15


def test_tied_components_get_wide_intervals_and_a_reason(rng):
    views = planted(rng, 2000, (5, 5), (3, 1.5, 1.5))[0]
    found = GCCA(4).fit(views).confidence_intervals(views, 0.99)
    assert found.identified[0].tolist() == [True, False, False, False]
    assert (found.loadings[0][:, 1:] == [-1, 1]).all()
    assert "Component 2 is too close to another" in str(found)
    assert np.diff(found.correlations[1]) < 0.12
    assert found.correlations[3, 0] == 0


@pytest.mark.simulation
def test_sparse_columns_that_never_meet_are_still_uncertain(rng):
    found = []
    for _ in range(60):
        x, y = (rng.random((2, 2000, 4)) < 0.02) * 1.0
        y[:, 0] = np.where(rng.random(2000) < 0.6, x[:, 0], y[:, 0])
        found.append(GCCA(1).fit([x, y]).confidence_intervals([x, y]).loadings[0][1, 0])
    assert_rate_at_least(np.prod(found, axis=1) <= 0, 0.93)
    assert np.median(np.diff(found)) < 0.4


def test_a_perfect_correlation_has_a_tight_interval(rng):
    x, y = rng.standard_normal((2, 300, 4))
    x[:, 0] = y[:, 0] + y[:, 1]
    np.testing.assert_allclose(GCCA(1).fit([x, y]).confidence_intervals([x, y]).correlations, 1)


def test_more_columns_than_rows_give_no_limits_for_weights(rng):
    views = planted(rng, 40, (60, 30), (20,))[0]
    found = GCCA(1).fit(views).confidence_intervals(views)
    assert found.target == "fitted"
    assert np.isinf(found.weights[0]).all()
    assert "more rows than 40" in found.reasons[0]


def test_views_of_unequal_rank_get_intervals_for_their_own_columns(data_folder):
    views = real_data.read("bfi")
    with warnings.catch_warnings(action="ignore"):
        model = IntersectionFilter().fit(views)
    found, k = model.confidence_intervals(views), model.ranks_.min()
    assert k < model.ranks_.max()
    assert [limits.shape[1] for limits in found.loadings] == model.ranks_.tolist()
    assert found.correlations.shape == (k, 2)
    assert "not in every view" in found.reasons[-1]
