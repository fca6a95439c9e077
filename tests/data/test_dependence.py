import warnings

import dask.array as da
import numpy as np
import pytest

from benchmarks import dependent, real_data
from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, Moments, load
from tests.checks import assert_rate_at_least, assert_same_scores

pytestmark = pytest.mark.filterwarnings("ignore:The views share nothing", "ignore:No direction")

WALK = ("walk", 1, "gaussian", 3000, (4, 4))
AR = ("ar", 0.9, "gaussian", 600, (6, 6))


def series(rng, strength=0.0, cell=AR):
    return dependent.views_of(rng, cell, strength)


@pytest.mark.simulation
@pytest.mark.parametrize(
    "cell",
    [
        ("ar", 0.9, "t6", 300, (6, 6)),
        ("walk", 1, "gaussian", 300, (6, 6, 6)),
        ("repeats", 5, "lognormal", 300, (6, 6)),
        ("copies", 3, "gaussian", 300, (6, 6)),
        ("smooth", 2, "gaussian", 60, (300, 200)),
    ],
)
def test_unrelated_dependent_views_have_rank_zero(rng, cell):
    assert GCCA(dependence="none").fit(series(rng, cell=cell)).rank_ > 0
    assert_rate_at_least([GCCA().fit(series(rng, cell=cell)).rank_ == 0 for _ in range(60)], 0.95)


@pytest.mark.simulation
@pytest.mark.parametrize("process", [("ar", 0.7, "t6"), ("repeats", 4, "gaussian")])
def test_certificates_cover_and_are_not_wide(rng, process):
    trials = [dependent.certificate_trial(rng, *process, 800, (5, 5)) for _ in range(60)]
    angles, bounds = np.transpose(trials)
    assert_rate_at_least(angles <= bounds, 0.93)
    assert np.median(bounds) < 2 * np.quantile(angles, 0.95)


def test_what_was_seen_is_said_and_saved_and_the_weights_stay(estimator, rng, views, tmp_path):
    drawn = rng.integers(400, size=1200)
    for X, seen, note in [
        (series(rng, 2), "serial", "depends on its neighbours"),
        ([view[drawn] for view in views], "copies", "exact copies"),
        (views, "none", ""),
    ]:
        model, plain = (estimator(1, dependence=option).fit(X) for option in ("auto", "none"))
        model.save(tmp_path / "model")
        assert (load(tmp_path / "model").dependence_, plain.dependence_) == (seen, "none")
        assert note in " ".join(model.summary().notes)
        assert (model.summary().noise > 1.2 * plain.summary().noise) == (seen != "none")
        if estimator is GCCA:
            assert_same_scores(model.weights_, plain.weights_, atol=0)
    assert estimator(1, dependence="serial").fit(views).dependence_ == "serial"
    with pytest.raises(ValueError, match="dependence must be one of"):
        estimator(dependence=True).fit(views)


def test_every_error_bar_counts_fewer_rows(rng):
    X = series(rng, 2, ("ar", 0.9, "gaussian", 3000, (6, 6)))
    model, plain = GCCA(1).fit(X), GCCA(1, dependence="none").fit(X)
    for width in (
        lambda m: m.certify(X, n_resamples=99).angles[0],
        lambda m: np.ptp(m.confidence_intervals(X, n_resamples=99).correlations),
        lambda m: m.sample_size(10).n ** 0.5,
        lambda m: m.sample_size(10, X=X).n ** 0.5,
    ):
        assert 2 < width(model) / width(plain) < 6  # the root of the inflation is 3.1
    with pytest.raises(ValueError, match="assumes independent rows"):
        model.certify(X, method="gaussian")


def test_folds_and_sharing_find_nothing_in_unrelated_series(rng):
    X = series(rng, cell=("smooth", 6, "gaussian", 400, (12, 12, 12)))
    summary = GCCA(2).fit(X).summary(X, n_resamples=99)
    leaky = GCCA(2, dependence="none").fit(X).summary(X, n_resamples=99)
    assert summary.held_out.mean() < 0.4 < 0.6 < leaky.held_out.mean()
    table = IntersectionFilter().fit(X).sharing(X)
    assert table.query("kind != 'private'")["dimensions"].sum() == 0


@pytest.mark.parametrize("given", ["confounds", "sample_weight", "missing", "runs"])
def test_order_is_allowed_for_beside_the_other_features(rng, given):
    arguments = {
        "confounds": {"confounds": {"time": np.arange(600.0), "site": np.array(["a", "b"] * 300)}},
        "sample_weight": {"sample_weight": rng.uniform(1, 2, 600)},
        "runs": {"groups": np.arange(600) // 200},
    }.get(given, {})
    for strength in (0, 2):
        X = series(rng, strength)
        if given == "missing":
            X[0][rng.random(X[0].shape) < 0.02] = np.nan
        model = GCCA(missing="em", significance=0.001).fit(X, **arguments)
        assert (model.rank_, model.dependence_) == (strength > 0, "serial")
    assert model.summary(X, n_resamples=99, **arguments).verdicts == ("real",)


def test_a_shared_season_is_named_and_can_be_a_confound(rng):
    season = np.sin(2 * np.pi * np.arange(600) / 50)[:, None]
    X = [view + 2 * season for view in series(rng, cell=("ar", 0.5, *AR[2:]))]
    assert "a cycle of about 50 rows" in " ".join(GCCA().fit(X).summary().notes)
    assert "a cycle" not in " ".join(GCCA().fit(X, confounds=season).summary().notes)


@pytest.mark.parametrize("widths", [(200, 100), (10, 10)])
@pytest.mark.parametrize(
    "cases", [np.arange(100) < 40, np.arange(500) < 25, np.arange(100) % 2, np.arange(500) % 6 < 2]
)
def test_classes_that_are_sorted_or_take_turns_keep_their_component(rng, cases, widths):
    X = [
        rng.normal(size=(len(cases), p)) + np.outer(cases, np.arange(p) < 20) * 1.5 for p in widths
    ]
    model = GCCA().fit(X)
    assert (model.rank_, model.dependence_) == (1, "none")
    if widths == (10, 10):  # among many columns, a few cases may not show at all
        assert "classes of a sorted file" in " ".join(model.summary().notes)


def test_discrete_rows_that_meet_by_chance_are_no_copies(rng):
    first = rng.integers(12, size=3000)
    second = np.where(rng.random(3000) < 0.9, first, rng.integers(12, size=3000))
    zeros = (rng.random((3000, 1)) < 0.7) * rng.normal(size=(3000, 6))
    for X in (
        [np.eye(12)[first], np.eye(12)[second]],
        [rng.poisson(0.1, (3000, 20)) for _ in range(2)],
        np.hsplit(zeros, 2),
    ):
        assert GCCA(1).fit(X).dependence_ == "none"


@pytest.mark.parametrize("process", [("ar", 0.9), ("copies", 4)])
def test_batches_and_chunks_are_checked_within_each_piece(rng, process):
    pieces = [series(rng, cell=(*process, "gaussian", 8000, (6, 6))) for _ in range(3)]
    X, stream = [np.vstack(parts) for parts in zip(*pieces)], GCCA()
    for piece in pieces:
        stream.partial_fit(piece)
    lazy = GCCA().fit([da.from_array(view, (8000, -1)) for view in X])
    for model in (stream, lazy, GCCA().fit(sum(map(Moments.from_views, pieces)))):
        assert (model.rank_, model.dependence_) == (0, "serial" if "ar" in process else "copies")
        assert "not between them" in " ".join(model.summary().notes)
    assert GCCA(dependence="none").partial_fit(X).rank_ > 0
    with pytest.warns(UserWarning, match="over much of a batch"):
        model = GCCA().fit(walks := Moments.from_views(series(rng, 3, WALK)))
    assert "over much of a batch" in model.certify(walks).reasons[0]
    with pytest.raises(ValueError, match="would be too optimistic"):
        model.permutation_test(walks)


@pytest.mark.slow
def test_real_series_and_sorted_files(data_folder):
    mortality, pollution = dependent.lap_residuals()
    shifted = [GCCA().fit([mortality, np.roll(pollution, s, 0)]).rank_ for s in range(30, 481, 15)]
    assert np.mean(np.greater(shifted, 0)) <= 0.1
    assert GCCA().fit([mortality, pollution]).rank_ > 0
    liver = real_data.read("liver_toxicity", ("gene", "clinic"))
    for X in (real_data.read("breast_tcga"), real_data.read("nutrimouse"), liver):
        assert GCCA().fit(X).rank_ == GCCA(dependence="none").fit(X).rank_


@pytest.mark.parametrize("views", [("fou", "kar"), ("zer", "mor"), ("fou", "fac", "kar", "zer")])
def test_any_views_of_ten_sorted_digits_count_as_independent(data_folder, views):
    assert GCCA(3).fit(real_data.read("mfeat", views)).dependence_ == "none"


@pytest.mark.parametrize(("runs", "seen"), [(9, "none"), (16, "serial")])
def test_up_to_eleven_long_runs_are_classes(rng, runs, seen):
    def kind():
        X = [rng.normal(size=(runs, 12)).repeat(40, 0) + rng.normal(size=(40 * runs, 12))] * 2
        return GCCA(1).fit([x + rng.normal(size=x.shape) for x in X]).dependence_

    assert_rate_at_least([kind() == seen for _ in range(10)], 0.9)


@pytest.mark.parametrize("process", [("band", 0.25), ("band", 0.3), ("ar", -0.7)])
def test_an_oscillation_in_many_columns_is_not_taken_for_classes(rng, process):
    samples = (series(rng, cell=(*process, "gaussian", 600, (15, 7))) for _ in range(6))
    assert {GCCA(1).fit(X).dependence_ for X in samples} == {"serial"}


def test_independent_rows_of_any_tail_are_seldom_called_dependent(rng):
    kinds = ["gaussian", "t6", "lognormal", "counts"] * 25
    fits = (GCCA(1, robust=False).fit(planted(rng, 200, (8, 30), (2,), kind)[0]) for kind in kinds)
    assert_rate_at_least([model.dependence_ == "none" for model in fits], 0.98)


@pytest.mark.simulation
def test_a_drift_under_noise_is_not_taken_for_classes(rng):
    def drifting():
        return [
            x + rng.normal(size=x.shape)
            for x in series(rng, cell=("ar", 0.95, "gaussian", 200, (5, 6)))
        ]

    assert_rate_at_least([GCCA().fit(drifting()).rank_ == 0 for _ in range(100)], 0.95)


@pytest.mark.simulation
@pytest.mark.parametrize("process", [("ar", 0.9), ("copies", 3)])
def test_groups_do_not_hide_an_order_or_copies_between_them(rng, process):
    groups = np.arange(300) // 4 if "ar" in process else np.arange(300)
    fits = [
        GCCA().fit(series(rng, cell=(*process, "gaussian", 300, (6, 6))), groups=groups)
        for _ in range(40)
    ]
    assert_rate_at_least([fit.rank_ == 0 for fit in fits], 0.95)
    assert fits[0].dependence_ == ("serial" if "ar" in process else "copies")


def test_whatever_would_lose_the_order_is_refused(rng):
    model, order = GCCA(1).fit(X := series(rng)), rng.permutation(600)
    with pytest.raises(ValueError, match="in their fitted order"):
        model.permutation_test([view[order] for view in X])
    with pytest.raises(ValueError, match="KFold without shuffling"):
        model.summary(X, cv=order % 5)
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="does not work on tensors"):
        GCCA(dependence="serial").fit([*map(torch.from_numpy, X)])


def test_the_noise_level_allows_for_a_few_slow_columns(rng):
    def views():
        slow = series(rng, cell=("ar", 0.95, "gaussian", 300, (2, 2)))
        return [np.hstack([x, rng.normal(size=(300, 8))]) for x in slow]

    summaries = [GCCA(1).fit(views()).summary() for _ in range(40)]
    assert_rate_at_least([s.correlations[0] <= s.noise for s in summaries], 0.9)


@pytest.mark.simulation
@pytest.mark.parametrize("cell", [(3, "gaussian", 45, (300, 100)), (10, "gaussian", 130, (10, 10))])
def test_a_dozen_subjects_with_replicates_share_nothing(rng, cell):
    tables = (dependent.views_of(rng, ("repeats", *cell), 0) for _ in range(30))
    with warnings.catch_warnings(action="ignore"):
        assert_rate_at_least([GCCA().fit(views).rank_ == 0 for views in tables], 0.95)
