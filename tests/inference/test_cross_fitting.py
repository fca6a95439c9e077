import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RepeatedKFold,
    cross_val_score,
)

from benchmarks import dependent, real_data
from benchmarks.calibration.truth import Truth
from benchmarks.simulate import planted
from benchmarks.wide import replication
from benchmarks.wide.cells import Cell
from subcca import GCCA, IntersectionFilter, Moments, Views, datasets, load
from tests.checks import assert_rate_at_least

pytestmark = pytest.mark.filterwarnings("ignore:The views share nothing", "ignore:.*set aside")


@pytest.fixture
def wide(rng):
    return planted(rng, 80, (300, 200, 40), (9, 7))[0]


@pytest.mark.simulation
@pytest.mark.parametrize(
    "cell",
    [
        Cell(60, (300, 200), 2, 1, 0, False, "gaussian", "confounds"),
        Cell(80, (400, 200, 30), 2, 1, 3, False, "t6", "plain"),
        Cell(80, (300, 200), 1, 1.5, 0, False, "log counts", "families"),
    ],
    ids=str,
)
def test_wide_error_bars_hold_their_levels(rng, cell):
    found = [replication.trial(cell, *x) for x in replication.samples(rng, cell, 40)]

    def pooled(name):
        return np.array([x for outcomes in found for x in outcomes.get(name, [])])

    assert len(pooled("interval covers")) >= 25
    assert_rate_at_least(pooled("interval covers"), 0.93)
    assert_rate_at_least(pooled("bound covers"), 0.93)
    assert np.median(pooled("excess")) < 14
    assert pooled("false discoveries").mean() < 0.1
    assert replication.share_found(pooled("columns found")) > (0.7 if cell.private else 0.85)


@pytest.mark.simulation
def test_a_large_training_row_does_not_raise_the_held_out_correlation(rng):
    def held_out():
        views = [rng.normal(size=(50, 1500)) * np.append(5, np.ones(49))[:, None] for _ in range(2)]
        return GCCA(1, robust=False).fit(views).summary(views, n_resamples=19).held_out[0]

    assert abs(np.mean([held_out() for _ in range(12)])) < 0.15


def test_a_wide_fit_is_certified_against_what_is_shared(estimator, wide, tmp_path):
    estimator(2).fit(wide).save(tmp_path / "model")
    model = load(tmp_path / "model")
    certificate, summary = model.certify(wide), model.summary(wide)
    assert (certificate.target, certificate.n_certified) == ("shared", 2)
    assert "everything that the view shares" in str(certificate)
    assert (certificate.angles < 40).all()
    np.testing.assert_array_equal(certificate.by_components, summary.certificate.by_components)
    intervals = model.confidence_intervals(wide)
    np.testing.assert_array_equal(intervals.correlations, summary.intervals)
    np.testing.assert_array_equal(intervals.corrected, summary.held_out)
    assert intervals.target == "fitted"
    assert f"{summary.intervals[0, 0]:.2f} to" in str(summary)


def test_noise_gets_no_bound_interval_or_feature(wide):
    model = GCCA(3).fit(wide)
    certificate, intervals = model.certify(wide), model.confidence_intervals(wide)
    assert (certificate.n_certified, certificate.identified.any()) == (2, False)
    assert "component 3 cannot be told from noise" in certificate.reasons[0]
    assert intervals.correlations[2].tolist() == [-1, 1]
    assert np.hstack(model.feature_test(wide, 3).qvalues).min() == 1
    assert "of the first 2" in str(model.summary(wide))


def test_moments_of_wide_rows_still_have_no_bound(wide):
    assert not GCCA(1).fit(wide).certify(Moments.from_views(wide)).identified.any()


def test_each_leading_subspace_has_the_bound_of_a_smaller_fit(rng):
    views = datasets.two_views([0.8, 0.6, 0.3, 0.3], (6, 6), random_state=0).sample(3000, rng).views
    certificate = GCCA(3).fit(views).certify(views)
    assert (certificate.target, certificate.n_certified) == ("leading", 2)
    for k in (1, 2):
        alone = GCCA(k).fit(views).certify(views).angles
        np.testing.assert_allclose(certificate.by_components[k - 1], alone, rtol=0.15)


@pytest.mark.simulation
def test_choosing_the_number_of_components_keeps_the_coverage(rng):
    population = datasets.two_views([0.8, 0.55, 0.5, 0.5, 0.45], (6, 6), random_state=0)
    truth, covered = Truth(population.moments.covariance, (6, 6)), []
    for _ in range(100):
        views = population.sample(1500, rng).views
        certificate = GCCA(4).fit(views).certify(views, n_resamples=99)
        k = certificate.n_certified
        covered.append(truth.errors(GCCA(k).fit(views))[0] <= certificate.by_components[k - 1, 0])
    assert_rate_at_least(covered, 0.93)


@pytest.mark.slow
def test_real_omics_get_bounds_and_replicate(data_folder):
    breast = real_data.read("breast_tcga")
    for X in (real_data.read("liver_toxicity", ("gene", "clinic")), breast):
        model = GCCA().fit(X)
        assert model.certify(X).by_components[0].max() < 45
    assert model.stability(breast, 3).loadings[0].min() > 0.85
    evaluation = model.evaluate([*real_data.read("breast_tcga_test", ("mrna", "mirna")), None])
    assert evaluation.intervals[0, 0] > 0.85


@pytest.mark.simulation
@pytest.mark.parametrize(
    "process",
    [("ar", 0, "t6"), ("ar", 0, "lognormal"), ("ar", 0.8, "gaussian"), ("repeats", 4, "gaussian")],
)
def test_evaluate_holds_its_levels(rng, process):
    model = GCCA(1).fit(dependent.views_of(rng, (*process, 2000, (4, 4)), 1))
    large = model.transform(dependent.views_of(rng, (*process, 200_000, (4, 4)), 1))
    truth, covered, unrelated = np.corrcoef(np.hstack(large).T)[0, 1], [], []
    for _ in range(120):
        related, noise = (dependent.views_of(rng, (*process, 240, (4, 4)), s) for s in (1, 0))
        low, high = model.evaluate(related).intervals[0]
        covered.append(low <= truth <= high)
        unrelated.append(model.evaluate(noise).pvalues[0] > 0.05)
    assert_rate_at_least(covered, 0.93)
    assert_rate_at_least(unrelated, 0.95)


def test_evaluate_is_the_correlation_of_the_scores_and_refuses_the_fitted_rows(estimator, rng):
    views = planted(rng, 300, (4, 5, 6), (2,))[0]
    old, new = [view[:200] for view in views], [view[200:] for view in views]
    model, weights = estimator(1).fit(old), rng.integers(3, size=100)
    scores = np.hstack(model.transform(new)).repeat(weights, axis=0)
    expected = np.corrcoef(scores.T)[np.triu_indices(3, 1)]
    assert model.evaluate(new, sample_weight=weights).correlations == pytest.approx(expected.mean())
    assert model.evaluate([*new[:2], None], sample_weight=weights).correlations == pytest.approx(
        expected[0]
    )
    assert model.evaluate([new[0], -new[1], None]).pvalues[0] > 0.99
    with pytest.raises(ValueError, match="These are the fitted rows"):
        model.evaluate(old)
    with pytest.raises(ValueError, match="Pass at least 5"):
        model.evaluate([view[:4] for view in new])


@pytest.mark.parametrize("names", [np.array([*"abcdef"]), np.array([3, 1, 9, 4, 7, 2])])
def test_sites_that_the_fit_never_saw_get_their_own_means(rng, names):
    site, clean = rng.permutation(600) % 6, Views(planted(rng, 600, (4, 5), (1,))[0])
    views = [x + 9 * rng.normal(size=(6, x.shape[1]))[site] for x in clean.blocks]
    X, old, new = Views(views, confounds={"site": names[site]}), site < 4, site >= 3
    model, plain = GCCA(1).fit(X[old]), GCCA(1).fit(clean[old])
    assert model.evaluate(X[new]).correlations == pytest.approx(
        plain.evaluate(clean[new]).correlations, abs=0.02
    )
    assert model.score(X[new]) == pytest.approx(plain.score(clean[new]), abs=0.02)
    by_site = [cross_val_score(GCCA(1), x, groups=site, cv=LeaveOneGroupOut()) for x in (X, clean)]
    np.testing.assert_allclose(*by_site, atol=0.02)
    summary = model.fit(X).summary(X, cv=names[site], n_resamples=19)
    assert summary.held_out == pytest.approx(
        plain.fit(clean).summary(clean, cv=site, n_resamples=19).held_out, abs=0.02
    )
    assert "6-fold" in " ".join(summary.notes)


def test_a_new_site_of_a_few_rows_is_named(views):
    model = GCCA(1).fit(views, confounds=["a", "b"] * 200)
    with pytest.raises(ValueError, match="level 'c', which fit never saw"):
        model.evaluate([view[:40] for view in views], confounds=["a"] * 37 + ["c"] * 3)


def test_cv_takes_what_scikit_learn_does(views):
    views[0][5], groups = np.nan, np.arange(400) // 2
    model = GCCA(1, missing="drop").fit(views)

    def held_out(cv, **more):
        return model.summary(views, cv=cv, n_resamples=19, **more).held_out[0]

    labels = np.arange(400) // 100
    assert held_out(KFold(4)) == held_out(KFold(4).split(labels)) == held_out(labels)
    assert held_out(pd.Series(labels)) == held_out(labels.tolist()) == held_out(labels)
    assert held_out(GroupKFold(3), groups=groups) == pytest.approx(held_out(5), abs=0.02)
    for cv in (10, RepeatedKFold(n_repeats=2, random_state=0)):
        assert held_out(cv) == pytest.approx(held_out(5), abs=0.02)
    for cv, message in [
        (1, "only one fold"),
        (LeaveOneGroupOut(), "pass the sites themselves"),
        ([(np.arange(300), np.arange(200, 400))], "no row on both sides"),
    ]:
        with pytest.raises(ValueError, match=message):
            held_out(cv)


def test_stability_tells_a_source_from_noise(estimator, wide):
    model = estimator(2).fit(wide)
    found = model.stability(wide, 3, n_jobs=2)
    assert found.loadings.shape == (2, 3)
    assert found.agreement.min() > 0.7
    np.testing.assert_allclose(found.scores, model.stability(wide, 3, n_jobs=1).scores)
    if estimator is not IntersectionFilter:
        assert abs(GCCA(3).fit(wide).stability(wide, 4).agreement[2]) < 0.3


def standardized(views):
    return [(view - view.mean(axis=0)) / view.std(axis=0) for view in views]


@pytest.mark.parametrize("prepare", [list, standardized])
def test_the_fitted_rows_do_not_pass_for_new_ones_after_a_small_change(rng, prepare):
    noise = prepare(planted(rng, 60, (300, 200, 100))[0])
    model = GCCA(1).fit(noise)
    for X in ([x.round(3) for x in noise], [x[1:] for x in noise], [x[:30] for x in noise]):
        for call in (model.evaluate, model.certify):
            with pytest.raises(ValueError, match="These are the fitted rows"):
                call(X)
    with pytest.raises(ValueError, match="These are the fitted rows"):
        model.evaluate([*noise[:2], None])


@pytest.mark.parametrize(("n", "widths"), [(60, (300, 200)), (500, (5, 5))])
def test_cohorts_that_were_standardized_apart_are_new_rows(rng, n, widths):
    for _ in range(10):
        views = planted(rng, 2 * n, widths, (widths[0] ** 0.5 / 2,))[0]
        old, new = (standardized([view[rows] for view in views]) for rows in np.s_[:n, n:])
        assert GCCA(1).fit(old).evaluate(new).pvalues[0] < 0.01


def test_cv_must_keep_groups_whole(views):
    groups = np.arange(400) // 4
    with pytest.raises(ValueError, match="on both sides of a split"):
        GCCA(1).fit(views, groups=groups).summary(views, groups=groups, cv=np.arange(400) % 5)
