import numpy as np
import pytest

from benchmarks import robust
from benchmarks.simulate import planted
from subcca import GCCA, load
from tests.checks import assert_rate_at_least, assert_same_scores


@pytest.mark.parametrize("code", [30, -999, 1e9])
@pytest.mark.parametrize("labels", [["s17"], ["s3", "s17", "s399"]])
def test_a_few_typing_errors_are_named_and_change_nothing(estimator, frames, labels, code):
    clean = estimator(2).fit({name: frame.drop(labels) for name, frame in frames.items()})
    for frame in frames.values():
        frame.loc[labels, frame.columns[1]] = code
    with pytest.warns(UserWarning, match=", ".join(map(repr, labels))):
        model = estimator(2).fit(frames)
    assert_same_scores(model.weights_, clean.weights_)
    assert model.n_outliers_ == len(labels)
    assert frames["gene"].index[model.outliers(frames)].tolist() == labels
    summary = model.summary(frames, n_resamples=99)
    assert "'s17'" in " ".join(summary.notes)
    assert summary.held_out.min() > 0.5
    assert summary.certificate.angles.max() < 20


@pytest.mark.parametrize("n", [300, 40_000])
@pytest.mark.parametrize("given", ["nothing", "confounds", "sample_weight", "em", "drop", "blank"])
def test_the_rule_is_the_same_at_any_size_and_beside_the_other_features(rng, n, given):
    views = planted(rng, n, (4, 5), (2,))[0]
    arguments = {given: rng.uniform(1, 2, n)} if given in ("confounds", "sample_weight") else {}
    views[0][3, slice(None) if given == "blank" else 0] += (
        np.nan if given in ("em", "drop", "blank") else 0
    )
    views[1][3] += np.nan if given == "blank" else 0
    for view in views:
        view[200, 2] = 1e4
    model = GCCA(1, missing=given if given in ("em", "drop") else "error")
    with pytest.warns(UserWarning, match="set aside: position 200"):
        model.fit(views, **arguments)
    assert np.flatnonzero(model.outliers(views, **arguments)).tolist() == [200]
    assert model.canonical_correlations_[0] == pytest.approx(0.8, abs=0.06)


def test_false_keeps_every_row_and_a_heavy_weight_is_no_outlier(views):
    assert GCCA(1).fit(views, sample_weight=np.append(100, np.ones(399))).n_outliers_ == 0
    for view in views:
        view[0] = 999
    assert GCCA(1, robust=False).fit(views).canonical_correlations_[0] > 0.999
    with pytest.raises(ValueError, match="robust must be 'auto', True or False"):
        GCCA(robust="yes").fit(views)


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:.*set aside")
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_clean_rows_are_seldom_touched(rng, kind):
    shapes = [(300, (6, 6)), (60, (100, 80))] * 150
    assert_rate_at_least([not robust.changed_trial(rng, kind, *shape) for shape in shapes], 0.98)


@pytest.mark.simulation
@pytest.mark.parametrize("shape", robust.SHAPES)
@pytest.mark.parametrize("spoil", [("cluster", 12), ("scattered", 6)])
def test_true_withstands_a_fifth_of_bad_rows(rng, shape, spoil):
    count = robust.SHAPES[shape][0] // 5
    trials = [robust.angle_trial(rng, shape, True, count, *spoil) for _ in range(10)]
    clean, textbook, ours = np.median(trials, axis=0)
    assert ours < 1.5 * clean < textbook


@pytest.mark.simulation
def test_error_bars_replay_the_rule_and_cover_the_clean_population(rng):
    covered = [robust.coverage_trial(rng, True, 100, "cluster", 12) for _ in range(60)]
    assert_rate_at_least(covered, 0.93)


def test_a_cluster_is_kept_by_default_and_counted(rng):
    views = robust.spoiled(rng, planted(rng, 500, (10, 10), (2,))[0], 25, "cluster", 20)
    notes = GCCA(1).fit(views).summary(views, n_resamples=99).notes
    count, rest = notes[0].split(" ", 1)
    assert 25 <= int(count) <= 27  # a good row may lie as far out
    assert rest.startswith("of the rows carry component 1")
    assert "robust=True" in rest
    assert GCCA(1, robust=True).fit(views).outliers(views)[:25].all()


def test_new_rows_are_flagged_by_a_saved_model(rng, tmp_path):
    views = planted(rng, 2000, (4, 5), (2,))[0]
    GCCA(1).fit([view[:1000] for view in views]).save(tmp_path / "model")
    new = [view[1000:] for view in views]
    new[1][7, 0] = 40
    flagged = load(tmp_path / "model").outliers(new)
    assert flagged[7]
    assert flagged.sum() <= 4


def test_a_stream_says_what_it_could_not_check(rng):
    views = planted(rng, 8000, (4, 5), (2,))[0]
    notes = GCCA().partial_fit(views).summary().notes
    assert "could not be checked for outliers" in " ".join(notes)
    with pytest.raises(ValueError, match="needs every row, for its method or for robust=True"):
        GCCA(robust=True).partial_fit(views)


def test_gross_rows_do_not_take_their_site_with_them(views):
    site, bad = np.array([*"abcde"] * 80), [2, 7, 77, 102, 107]
    for view in views:
        view[bad] *= 300
    flagged = GCCA(1, robust=True).fit(views, confounds=site).outliers(views, confounds=site)
    assert flagged[bad].all()
    assert flagged.sum() < 10


def test_outliers_of_a_weighted_fit_need_the_weights(views):
    with pytest.raises(ValueError, match="fitted with sample_weight"):
        GCCA(1).fit(views, sample_weight=np.linspace(1, 2, 400)).outliers(views)


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:.*set aside")
def test_strong_sources_do_not_hide_a_bad_row_of_wide_views(rng):
    trials = [robust.angle_trial(rng, "wide", "auto", 1, "cluster", 30) for _ in range(15)]
    clean, textbook, ours = np.median(trials, axis=0)
    assert ours < 1.2 * clean < textbook / 5
