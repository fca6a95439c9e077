import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.simulate import planted
from subcca import GCCA, Moments
from tests.checks import assert_same_scores


@pytest.mark.parametrize(
    ("n", "widths"), [(1, (2, 3)), (8, (30, 3)), (50, (3, 4)), (70_001, (9, 8))]
)
def test_moments_are_numpys(rng, n, widths):
    views = [view * 3 + 5 for view in planted(rng, n, widths, (1,))[0]]
    moments, table = Moments.from_views(views), np.hstack(views)
    centred = table - table.mean(axis=0)
    assert (moments.n, moments.widths) == (n, widths)
    np.testing.assert_allclose(np.concatenate(moments.means), table.mean(axis=0))
    np.testing.assert_allclose(moments.covariance, centred.T @ centred / max(n - 1, 1), atol=1e-11)


@pytest.mark.slow
@given(
    st.lists(st.integers(1, 119), min_size=1, max_size=5, unique=True), st.sampled_from([5, 200])
)
def test_merging_any_batches_equals_one_pass(cuts, width):
    views, _ = planted(np.random.default_rng(cuts), 120, (width, 4, 6), (4, 3))
    views[1] = np.column_stack([views[1], views[1][:, 0], np.full(120, 0.3)])
    views = [
        view + 1e4 + np.linspace(0, 3, 120)[:, None] * (view.std(axis=0) > 0.1) for view in views
    ]
    pooled = sum(map(Moments.from_views, zip(*(np.split(view, sorted(cuts)) for view in views))))
    assert pooled.ranks == [min(width, 119), 4, 6]
    assert_same_scores(GCCA(2).fit(pooled).transform(views), GCCA(2).fit_transform(views))
    totals = pooled.groups.sum(axis=0)
    np.testing.assert_allclose(totals[:-1, :-1] / 119, pooled.whitened, atol=1e-8)
    np.testing.assert_allclose(totals[-1], np.eye(len(totals))[-1] * 120, atol=1e-6)


def test_merging_keeps_an_ill_conditioned_view_at_full_rank(rng, views):
    expected = GCCA(2).fit(views).canonical_correlations_
    views[0] = (views[0] * np.logspace(0, -9, 4)) @ stats.ortho_group.rvs(4, random_state=rng)
    first, second = (Moments.from_views([v[half::2] for v in views]) for half in (0, 1))
    found = GCCA(2).fit(first + second).canonical_correlations_
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_merging_matches_columns_by_name_or_refuses(frames):
    whole = Moments.from_views(frames)
    first = Moments.from_views({name: frame[:100] for name, frame in frames.items()})
    rest = {name: frame.iloc[100:, ::-1] for name, frame in frames.items()}
    np.testing.assert_allclose((first + Moments.from_views(rest)).covariance, whole.covariance)
    with pytest.raises(ValueError, match="no column 'gene0'"):
        first + Moments.from_views(rest | {"gene": rest["gene"].rename(columns={"gene0": "x"})})
    with pytest.raises(ValueError, match="cannot be merged"):
        first + Moments.from_views([rest["gene"], rest["lipid"]])


def test_a_published_covariance_gives_the_fit_of_its_rows(estimator, frames, views):
    table = pd.concat(frames.values(), axis=1)
    columns = {name: list(frame) for name, frame in frames.items()}
    moments = Moments.from_covariance(
        table.cov().iloc[::-1], columns, 400, means=table.mean().iloc[::-1]
    )
    with pytest.warns(UserWarning, match="assume Gaussian rows"):
        model = estimator().fit(moments)
    assert_same_scores(model.transform(frames).values(), estimator().fit_transform(views))


def test_a_singular_covariance_keeps_its_rank(rng):
    views, _ = planted(rng, 30, (50, 8), (6,))
    moments = Moments.from_covariance(np.cov(np.hstack(views).T), (50, 8), 30)
    assert moments.ranks == [29, 8]
    with pytest.warns(UserWarning, match="assume Gaussian rows"):
        assert GCCA().fit(moments).rank_ == 1


@pytest.mark.parametrize(
    ("matrix", "n", "message"),
    [
        ([[1, 0], [0.5, 1]], 10, "both triangles"),
        ([[1, np.nan], [0.5, 1]], 10, "finite"),
        ([[1, 1.1], [1.1, 1]], 10, "No data has this covariance"),
        ([[-1, 0], [0, 1]], 10, "No data has this covariance"),
        ([[0, 0.5], [0.5, 1]], 10, "No data has this covariance"),
        (np.ones((3, 2)), 10, "square"),
        (np.eye(2), 1, "number of rows"),
    ],
)
def test_impossible_covariances_are_refused(matrix, n, message):
    with pytest.raises(ValueError, match=message):
        Moments.from_covariance(matrix, (1, 1), n)


def test_a_column_that_varies_in_one_unsampled_row_is_not_constant(views):
    rare = np.zeros((400, 1))
    rare[1] = 1e-3
    assert Moments.from_views([np.hstack([views[0], rare]), views[1]]).ranks == [5, 5]


@pytest.mark.slow
def test_a_tall_fit_makes_no_copy(rng, estimator):
    views, _ = planted(rng, 400_000, (10, 10, 10), (2, 1))
    estimator().fit(views)
    tracemalloc.start()
    estimator().fit(views)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(view.nbytes for view in views) / 10


def test_merging_keeps_the_names_that_any_part_has(frames, views):
    backwards = {name: frame.iloc[:, ::-1] for name, frame in frames.items()}
    pooled = sum(map(Moments.from_views, (views, frames, backwards)))
    np.testing.assert_allclose(pooled.covariance, np.cov(np.tile(np.hstack(views), (3, 1)).T))
    assert GCCA().fit(pooled).view_names_ == list(frames)


def test_unknown_means_are_not_merged_with_known_ones(views):
    known = Moments.from_views(views)
    with pytest.raises(ValueError, match="means of both"):
        known + Moments.from_covariance(known.covariance, known.widths, 400)
    twice = known + Moments.from_covariance(known.covariance, known.widths, 400, means=known.means)
    np.testing.assert_allclose(twice.covariance, known.covariance * 798 / 799)
