import numpy as np
import pytest

from benchmarks.simulate import planted
from subcca import GCCA, metrics
from subcca._spectral.criteria import CRITERIA
from tests.checks import assert_rate_at_least, assert_same_scores


@pytest.mark.parametrize(("n", "widths"), [(400, (4, 5, 6)), (40, (8, 9)), (20, (30, 50))])
def test_frequency_weights_are_repeated_rows(rng, n, widths):
    views, counts = planted(rng, n, widths, (3, 2))[0], rng.integers(0, 4, n)
    repeated = [view.repeat(counts, axis=0) + 1e4 for view in views]
    views = [view + 1e4 for view in views]
    model, wanted = GCCA(2).fit(views, sample_weight=counts), GCCA(2).fit(repeated)
    assert_same_scores(model.transform(views), wanted.transform(views), atol=1e-7)
    assert model.score(views, sample_weight=counts) == pytest.approx(wanted.score(repeated))
    assert model.effective_n_ == pytest.approx(counts.sum() ** 2 / np.sum(counts**2))


def test_the_scale_of_the_weights_changes_no_error_bar(estimator, rng, views):
    counts, found = rng.integers(1, 5, 400), []
    for weights in (counts, 1000 * counts, counts / 1000):
        model = estimator().fit(views, sample_weight=weights)
        angles = model.certify(views, sample_weight=weights).angles
        test = model.permutation_test(views, sample_weight=weights)
        found.append([*angles, *test.statistics, model.effective_n_])
        assert "whatever the scale of the weights" in " ".join(model.summary().notes)
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-4)


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:The views share nothing")
def test_neither_large_weights_nor_copies_of_wide_rows_make_noise_significant(rng):
    weighted, copied = [], []
    for _ in range(40):
        noise = list(rng.standard_normal((2, 30, 40)))
        weighted.append(GCCA().fit(noise, sample_weight=1000).rank_)
        copied.append(GCCA().fit([view.repeat(3, axis=0) for view in noise]).rank_)
    assert_rate_at_least(np.equal(weighted + copied, 0), 0.99)


def test_bad_weights_are_named(views):
    for weights, message in [
        (np.ones(5), "has 5 rows"),
        (np.ones((400, 2)), "has shape"),
        (np.arange(-1, 399), "-1.0 at row position 0"),
        ([1, None] * 200, "nan at row position 1"),
        (["1"] * 400, "holds text"),
        (np.zeros(400), "is zero"),
        ([1e9] + [1] * 399, "effective sample size of 1,"),
    ]:
        with pytest.raises(ValueError, match=message):
            GCCA().fit(views, sample_weight=weights)
    model = GCCA(1).fit(views, sample_weight=np.arange(400))
    with pytest.raises(ValueError, match="fitted with sample_weight"):
        model.certify(views)
    with pytest.raises(ValueError, match="of equal weight"):
        model.certify(views, method="wedin", sample_weight=np.arange(400))


@pytest.fixture
def rivals(rng):
    """Views 0 and 1 share a strong source, and views 0 and 2 a weaker one."""
    return planted(rng, 2000, (4, 4, 4), (2, 1.2), seen_by=[(0, 1), (0, 2)])[0]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_view_weights_steer_the_fit_and_zero_leaves_a_view_out(rivals, criterion):
    def fit(weights):
        return GCCA(1, criterion=criterion, view_weights=weights).fit(rivals)

    assert_same_scores(fit([3, 3, 3]).weights_, fit(None).weights_)
    assert fit([1, 1, 9]).pair_correlations_[0, 2, 0] > fit(None).pair_correlations_[0, 2, 0] + 0.1
    pair = GCCA(1).fit(rivals[::2])
    assert_same_scores(fit([1, 0, 1]).weights_[::2], pair.weights_, atol=1e-4, up_to_sign=True)


def test_a_view_weight_multiplies_that_views_pairs(rng, views):
    weights = np.array([1, 4, 0.5])
    objective = np.triu(np.outer(weights, weights), 1)
    model = GCCA(1, criterion="sumcor", view_weights=weights).fit(views)
    best = np.sum(objective * model.pair_correlations_[..., 0])
    for _ in range(20):
        nudged = [
            v @ (w + 1e-3 * rng.standard_normal(w.shape)) for v, w in zip(views, model.weights_)
        ]
        assert np.sum(objective * np.corrcoef(np.hstack(nudged).T)) < best
    for bad in ([1, 0, 0], [1, 1], [1, -1, 1]):
        with pytest.raises(ValueError, match="view_weights"):
            GCCA(view_weights=bad).fit(views)


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_certificates_follow_the_view_weights(rng, kind):
    model, covered, widths = GCCA(1, view_weights=[1, 5, 0]), [], []
    for _ in range(60):
        views, directions = planted(rng, 600, (5, 5, 5), (1.5,), kind)
        covariance = np.eye(5) + 2.25 * directions[0] @ directions[0].T
        error = metrics.largest_angle(model.fit(views).weights_[0], directions[0], covariance)
        bound = model.certify(views, n_resamples=199).angles[0]
        covered.append(error <= bound)
        widths.append(bound / error)
    assert_rate_at_least(covered, 0.95)
    assert np.median(widths) < 3


def test_survey_weights_do_not_switch_off_a_shrinkage_that_is_needed(rng):
    views, weights = planted(rng, 40, (50, 60), (6,))[0], rng.integers(1000, 5000, 40)
    found = [GCCA(1).fit(views, sample_weight=w).shrinkage_ for w in (weights, weights / 1e4)]
    np.testing.assert_allclose(*found, rtol=0.1)
    assert found[0].min() > 0.3
    with pytest.warns(UserWarning, match="counts 40,000 rows, where there are 40"):
        GCCA(1).fit([view[:, :5] for view in views], sample_weight=1000)
