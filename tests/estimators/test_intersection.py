import numpy as np
import pytest
from scipy import linalg
from sklearn.datasets import load_digits

from benchmarks.simulate import joint_under_pairs, planted
from subcca import GCCA, IntersectionFilter, normalized_cross_covariances
from tests.checks import assert_rate_at_least, assert_same_scores, largest_angle


def angle_of_each_view(model, truths, covariances):
    return list(map(largest_angle, model.weights_, truths, covariances))


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_filter_finds_weak_joint_sources_under_strong_pairwise_ones(rng, kind):
    right, angles = [], []
    for _ in range(60):
        views, *truth = joint_under_pairs(rng, kind)
        model = IntersectionFilter().fit(views)
        right.append((model.ranks_ == 2).all())
        angles.append(angle_of_each_view(model, *truth))
    assert_rate_at_least(right, 0.95)
    assert np.median(angles, axis=0).max() < (6 if kind == "gaussian" else 9)
    assert min(angle_of_each_view(GCCA(2, criterion="maxvar").fit(views), *truth)) > 70


def test_uniform_weighting_is_the_papers_estimator(rng):
    views, _, _ = joint_under_pairs(rng)
    model = IntersectionFilter(2, pairwise_ranks=3, weighting="uniform").fit(views)
    R = normalized_cross_covariances(views)
    for i, view in enumerate(views):
        bases = [linalg.svd(R[i, j])[0][:, :3] for j in range(3) if j != i]
        values, vectors = linalg.eigh(np.mean([basis @ basis.T for basis in bases], axis=0))
        ours = linalg.sqrtm(np.cov(view.T)) @ model.weights_[i]
        assert linalg.subspace_angles(ours, vectors[:, -2:])[0] < 1e-9
        np.testing.assert_allclose(model.eigenvalues_[i], values[::-1], atol=1e-12)
        assert model.eigengaps_[i] == pytest.approx(1 - values[-3])


def test_precision_weighting_helps_when_one_view_is_weak(rng):
    angles = {"uniform": [], "precision": []}
    for _ in range(20):
        views, truths = planted(rng, 2000, (10, 10, 10), (2,))
        views[2] += 6 * rng.standard_normal(views[2].shape)
        covariance = np.eye(10) + 4 * truths[0] @ truths[0].T
        for weighting, found in angles.items():
            model = IntersectionFilter(1, weighting=weighting).fit(views)
            found.append(largest_angle(model.weights_[0], truths[0], covariance))
    assert np.median(angles["precision"]) < 0.7 * np.median(angles["uniform"])


@pytest.mark.simulation
def test_exact_intersection_is_found_at_zero_angle(rng):
    fits = [IntersectionFilter(max_angle=0).fit(joint_under_pairs(rng)[0]) for _ in range(60)]
    assert_rate_at_least([(model.ranks_ == 2).all() for model in fits], 0.9)


def test_a_source_that_one_of_many_views_lacks_is_not_joint(rng):
    views, _ = planted(rng, 3000, (4,) * 20, (2, 3), seen_by=[range(20), range(19)])
    assert IntersectionFilter().fit(views).ranks_.tolist() == [1] * 20


def test_rank_zero_is_an_answer(rng):
    views, _ = planted(rng, 2000, (5, 5, 5), (2, 2, 2), seen_by=[(0, 1), (0, 2), (1, 2)])
    with pytest.warns(UserWarning, match=r"view 0 \(nearest direction: 4\d degrees"):
        model = IntersectionFilter().fit(views)
    assert [scores.shape for scores in model.transform(views)] == [(2000, 0)] * 3
    assert model.pairwise_ranks_.tolist() == [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    assert model.score(views) == 0


def test_fewer_components_than_are_joint_gives_the_strongest(views):
    one, two = (IntersectionFilter(k).fit_transform(views) for k in (1, 2))
    assert_same_scores(one, [scores[:, :1] for scores in two], atol=0.05)


def test_two_views_are_plain_cca(views):
    assert_same_scores(
        IntersectionFilter().fit_transform(views[:2]), GCCA().fit_transform(views[:2])
    )


def test_estimated_pairwise_ranks_are_at_least_n_components(views):
    assert IntersectionFilter(3).fit(views).pairwise_ranks_[0].tolist() == [0, 3, 3]


def test_wide_views_keep_only_the_joint_source(rng):
    seen_by = [(0, 1, 2), (0, 1), (0, 2), (1, 2)]
    views, _ = planted(rng, 100, (150, 200, 120), (10, 15, 15, 15), seen_by=seen_by)
    model = IntersectionFilter().fit(views)
    assert model.ranks_.tolist() == [1, 1, 1]
    assert model.canonical_correlations_[0] > 0.9


def test_rarely_lit_pixels_do_not_hide_what_digits_share():
    images = load_digits().images
    views = [images[:, a : a + 4, b : b + 4].reshape(-1, 16) for a in (0, 4) for b in (0, 4)]
    model = IntersectionFilter().fit(views)
    assert model.pairwise_ranks_[np.triu_indices(4, 1)].min() >= 7
    assert model.ranks_.min() >= 6
    assert model.pair_correlations_.shape == (4, 4, model.ranks_.min())
    for rank, scores in zip(model.ranks_, model.transform(views)):
        np.testing.assert_allclose(np.cov(scores.T), np.eye(rank), atol=1e-10)


@pytest.mark.parametrize("given", [9, 1, [[0, 2], [2, 0]], 2.5, np.triu(np.full((3, 3), 2))])
def test_impossible_pairwise_ranks_are_refused(views, given):
    with pytest.raises(ValueError, match=r"pairwise.rank"):
        IntersectionFilter(2, pairwise_ranks=given).fit(views)


def test_the_warning_names_a_view_that_shares_nothing(rng):
    views, _ = planted(rng, 2000, (4,) * 6, (2,), seen_by=[range(5)])
    with pytest.warns(UserWarning, match=r"90 degrees.* 3 more. Nothing significant links view 5"):
        IntersectionFilter().fit(views)
