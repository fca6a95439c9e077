import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils import get_tags

from benchmarks import messy
from benchmarks.simulate import planted
from subcca import GCCA
from tests.checks import assert_same_scores, prepared


@pytest.fixture
def holed(rng, views):
    return messy.holed(rng, views, cells=0.08, whole_views=0.1)


def em(views, **extras):
    return prepared(views, "em", **extras)


def conditional(row, mean, covariance):
    gone = np.isnan(row)
    slopes = np.linalg.solve(covariance[~gone][:, ~gone], covariance[~gone][:, gone])
    filled, doubt = row.copy(), np.zeros(covariance.shape)
    filled[gone] = mean[gone] + (row - mean)[~gone] @ slopes
    doubt[np.ix_(gone, gone)] = covariance[gone][:, gone] - covariance[gone][:, ~gone] @ slopes
    return filled, doubt


def test_the_default_names_the_options(estimator, holed):
    with pytest.raises(ValueError, match=r"view 0 holds NaN.*missing='drop'.*missing='em'"):
        estimator().fit(holed)
    assert get_tags(estimator(missing="em")).input_tags.allow_nan
    assert not get_tags(estimator()).input_tags.allow_nan


def test_drop_is_the_fit_on_complete_rows(estimator, rng, holed):
    age = np.where(np.arange(400) % 50, rng.random(400), np.nan)
    keep = ~np.isnan(np.column_stack([*holed, age])).any(axis=1)
    complete = [view[keep] for view in holed]
    model = estimator(2, missing="drop").fit(holed, confounds=age)
    wanted = estimator(2).fit(complete, confounds=age[keep])
    assert_same_scores(model.weights_, wanted.weights_)
    np.testing.assert_allclose(
        model.certify(holed, confounds=age).angles,
        wanted.certify(complete, confounds=age[keep]).angles,
    )
    assert np.isnan(model.transform(holed, age)[0][:, 0]).tolist() == np.isnan(age).tolist()


def test_em_reaches_the_fixed_point_of_the_textbook_step(holed):
    moments = em(holed).moments
    mean, covariance = np.concatenate(moments.means), moments.covariance * 399 / 400
    rows, doubts = zip(*(conditional(row, mean, covariance) for row in np.hstack(holed)))
    np.testing.assert_allclose(np.mean(rows, axis=0), mean, atol=1e-6)
    step = np.cov(np.transpose(rows), ddof=0) + np.mean(doubts, axis=0)
    np.testing.assert_allclose(step, covariance, atol=1e-6)


def test_a_groups_pull_is_the_effect_of_its_weight_on_a_refit(rng, holed):
    age, labels = rng.random(400), np.arange(400) % 20
    study = em(holed, confounds=age)
    moments, group = study.moments, study.resampler.likelihood.folds(study.moments, labels)[3]
    nudged = em(holed, confounds=age, sample_weight=1 + 1e-3 * (labels == 3)).moments
    to_z = np.linalg.pinv(np.linalg.cholesky(moments.covariance)).T
    root = np.linalg.inv(np.linalg.cholesky(moments.whitened))
    found = np.linalg.eigvalsh(root @ (group[:-1, :-1] / 399 - moments.whitened / 20) @ root.T)
    wanted = np.linalg.eigvalsh(to_z.T @ (nudged.covariance - moments.covariance) @ to_z) / 1e-3
    np.testing.assert_allclose(found, wanted, atol=0.03 * np.abs(wanted).max())


def test_em_ignores_units_order_and_columns_that_add_nothing(rng, holed):
    wanted, order = GCCA(2, missing="em").fit_transform(holed), rng.permutation(400)
    absent = np.isnan(holed[2]).all(axis=1, keepdims=True)
    changed = [
        holed[0] * [1e-6, 1, 1e6, 1],
        holed[1] + 1e6,
        np.hstack([holed[2], 3 * holed[2][:, :1], np.where(absent, np.nan, [7, np.nan])]),
    ]
    model = GCCA(2, missing="em").fit([view[order] for view in changed])
    assert_same_scores(model.transform(changed), wanted, atol=1e-3)


def test_em_without_missing_values_is_the_usual_fit_and_takes_frequency_weights(rng, views, holed):
    assert_same_scores(GCCA(missing="em").fit(views).weights_, GCCA().fit(views).weights_)
    counts, model = rng.integers(1, 4, 400), GCCA(2, missing="em", shrinkage=0)
    wanted = clone(model).fit([view.repeat(counts, axis=0) for view in holed])
    assert_same_scores(model.fit(holed, sample_weight=counts).weights_, wanted.weights_, 1e-5)


@pytest.mark.simulation
@pytest.mark.parametrize("share", [0.05, 0.3])
@pytest.mark.parametrize("kind", messy.KINDS)
@pytest.mark.filterwarnings("ignore:.*set aside")
def test_em_beats_complete_rows_and_mean_imputation(rng, share, kind):
    setting = messy.Setting(1000, (6, 8, 10), cells=share)
    ours, *others = np.mean([messy.accuracy_trial(rng, setting, True, kind) for _ in range(12)], 0)
    assert ours < min(others)


@pytest.mark.slow
def test_error_bars_grow_with_what_is_missing(rng):
    views = planted(rng, 2000, (5, 6), (1.5,))[0]
    rows = [messy.holed(rng, views, cells=share) for share in (0, 0.15, 0.4)]
    models = [GCCA(1, missing="em").fit(X) for X in rows]
    angles = [model.certify(X).angles[1] for model, X in zip(models, rows)]
    needs = [model.sample_size(5, X=X).n for model, X in zip(models, rows)]
    assert angles == sorted(angles)
    assert angles[2] > 1.3 * angles[0]
    assert needs == sorted(needs)


@pytest.mark.parametrize("missing", ["drop", "em"])
def test_transform_fills_cells_from_their_view_and_views_from_the_others(views, holed, missing):
    model = GCCA(2, missing=missing).fit(views)
    scores, full = model.transform(holed), model.transform(views)
    absent = np.isnan(holed[1]).all(axis=1)
    filled = [conditional(row, model.means_[1], np.cov(views[1].T))[0] for row in holed[1][~absent]]
    np.testing.assert_allclose(scores[1][~absent], (filled - model.means_[1]) @ model.weights_[1])
    rows = absent & ~np.isnan(holed[2]).all(axis=1)
    slopes = np.linalg.lstsq(np.hstack(full[::2]), full[1])[0]
    np.testing.assert_allclose(scores[1][rows], np.hstack(scores[::2])[rows] @ slopes)


def test_missing_values_do_not_flatter_the_score(rng, views):
    model = GCCA(2, missing="em").fit(views)
    noise = messy.holed(rng, [rng.standard_normal((4000, p)) for p in (4, 5, 6)], 0.1, 0.4)
    assert abs(model.score(noise)) < 0.01


def test_too_few_rows_for_full_em_are_cross_fitted_and_say_why(rng):
    views = messy.holed(rng, planted(rng, 60, (12, 14), (4,))[0], cells=0.1)
    model = GCCA(missing="em").fit(views)
    assert model.rank_ == 1
    assert np.isfinite(model.transform(views)[0]).all()
    summary = model.summary(views, n_resamples=99)
    assert "need more rows for a full covariance" in " ".join(summary.notes)
    assert (summary.certificate.target, summary.certificate.n_certified) == ("shared", 1)


def test_missing_values_that_leave_nothing_to_estimate_are_named(views):
    views[1][:200], views[2][200:] = np.nan, np.nan
    with pytest.raises(ValueError, match="view 1 and view 2 have 0 rows in common"):
        GCCA(missing="em").fit(views)
    with pytest.raises(ValueError, match=r"Only 0 of 400 rows are complete.*missing='em'"):
        GCCA(missing="drop").fit(views)
    views[0][3, 1] = np.inf
    with pytest.raises(ValueError, match="column 1 of view 0 holds infinity"):
        GCCA(missing="em").fit(views)


@pytest.mark.simulation
def test_few_rows_that_lack_whole_views_still_beat_the_alternatives(rng):
    setting = messy.Setting(300, (40, 60), whole_views=0.3, strength=4)
    ours, *others = np.mean([messy.accuracy_trial(rng, setting, False) for _ in range(8)], axis=0)
    assert ours < min(others)
