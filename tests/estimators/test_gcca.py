import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from benchmarks.simulate import planted
from subcca import GCCA
from tests.checks import assert_same_scores, canonical_correlations

CRITERIA = ["nuclear", "sumcor", "ssqcor", "maxvar"]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_two_views_are_plain_cca(views, criterion):
    model = GCCA(4, criterion=criterion).fit(views[:2])
    np.testing.assert_allclose(model.canonical_correlations_, canonical_correlations(*views[:2]))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("shrinkage", [0, 0.3, (0, 0.5, 1)])
def test_attributes_describe_the_scores(views, criterion, shrinkage):
    model = GCCA(3, criterion=criterion, shrinkage=shrinkage).fit(views)
    scores = model.transform(views)
    for i, view in enumerate(views):
        np.testing.assert_allclose(scores[i], (view - model.means_[i]) @ model.weights_[i])
        np.testing.assert_allclose(scores[i].std(axis=0, ddof=1), 1)
        loadings = np.corrcoef(view.T, scores[i].T)[:-3, -3:]
        np.testing.assert_allclose(model.loadings_[i], loadings, atol=1e-12)
    pairs = np.stack([np.corrcoef([s[:, a] for s in scores]) for a in range(3)], axis=2)
    np.testing.assert_allclose(model.pair_correlations_, pairs, atol=1e-12)
    above = pairs[np.triu_indices(3, 1)]
    np.testing.assert_allclose(model.canonical_correlations_, above.mean(axis=0))
    assert model.score(views) == pytest.approx((above * np.abs(above)).mean(axis=0).sum())


@pytest.mark.parametrize("criterion", CRITERIA[:3])
def test_scores_are_uncorrelated_within_a_view_and_ordered(views, criterion):
    model = GCCA(4, criterion=criterion).fit(views)
    for scores in model.transform(views):
        np.testing.assert_allclose(np.cov(scores.T), np.eye(4), atol=1e-10)
    assert (np.diff(model.canonical_correlations_[:3]) < 0).all()


@pytest.mark.parametrize("criterion", CRITERIA[1:])
def test_kettenrings_later_components_leave_the_earlier_alone(views, criterion):
    few, many = (GCCA(k, criterion=criterion).fit_transform(views) for k in (1, 3))
    assert_same_scores([scores[:, :1] for scores in many], few)


@pytest.mark.parametrize("criterion", ["sumcor", "ssqcor"])
def test_second_stage_is_the_first_stage_of_the_residuals(views, criterion):
    scores = GCCA(2, criterion=criterion).fit_transform(views)
    residuals = [v - s[:, :1] @ np.linalg.lstsq(s[:, :1], v)[0] for v, s in zip(views, scores)]
    again = GCCA(1, criterion=criterion).fit_transform(residuals)
    assert_same_scores(again, [s[:, 1:] for s in scores], 1e-7, up_to_sign=True)


def test_defaults_find_the_planted_sources(views):
    model = GCCA().fit(views)
    assert (model.rank_, model.n_components_, model.n_views_) == (2, 2, 3)
    np.testing.assert_allclose(
        model.canonical_correlations_, [4 / 5, 1.69 / 2.69], atol=0.1
    )  # 3 SE


def test_components_stop_at_the_smallest_view(rng):
    views, _ = planted(rng, 900, (1, 6, 6), (2, 2, 2), seen_by=[(0, 1, 2), (1, 2), (1, 2)])
    model = GCCA().fit(views)
    assert (model.rank_, model.n_components_) == (3, 1)


def test_noise_says_that_nothing_is_shared(rng):
    with pytest.warns(UserWarning, match="share nothing"):
        model = GCCA().fit(planted(rng, 200, (4, 4))[0])
    assert (model.rank_, model.n_components_) == (0, 1)


def test_maxvar_can_exceed_a_views_rank(views):
    assert [s.shape for s in GCCA(6, criterion="maxvar").fit_transform(views)] == [(400, 6)] * 3
    two = GCCA(5, criterion="maxvar").fit(views[:2])
    np.testing.assert_allclose(
        two.canonical_correlations_, [*canonical_correlations(*views[:2]), 0], atol=1e-10
    )


def test_consensus_has_unit_variance_with_any_views_present(views):
    model = GCCA(output="consensus").fit(views)
    for given in (views, [views[0], None, views[2]]):
        np.testing.assert_allclose(model.transform(given).std(axis=0, ddof=1), [1, 1])
    total = sum(GCCA().fit_transform(views))
    np.testing.assert_allclose(model.transform(views), total / total.std(axis=0, ddof=1))


def test_score_is_negative_for_reversed_views_and_zero_for_constant_ones(views):
    model = GCCA().fit(views[:2])
    assert model.score([views[0], -views[1]]) == pytest.approx(-model.score(views[:2]))
    assert model.score([views[0], np.full_like(views[1], 0.1)]) == 0


def test_a_short_ascent_warns(views):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not GCCA(3, max_iter=2).fit(views).converged_


def test_plain_cca_on_too_few_rows_warns(rng):
    with pytest.warns(UserWarning, match="even noise correlates perfectly"):
        GCCA(1, shrinkage=0).fit(planted(rng, 20, (15, 15))[0])


def test_refitting_forgets_the_earlier_fit(frames, views):
    model = GCCA().fit(frames).set_params(n_components=1).fit(views)
    assert not hasattr(model, "rank_")
    assert not hasattr(model, "feature_names_in_")
