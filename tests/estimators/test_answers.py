"""Imputation, labelled tables, who shares what, and the summary."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from benchmarks import messy, real_data
from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, Moments, Views, load
from tests.checks import assert_rate_at_least, assert_same_scores


def regressed(columns, on):
    return LinearRegression().fit(on, columns).predict(on)


@pytest.mark.parametrize("shrinkage", [0, 0.5])
def test_impute_and_inverse_transform_are_least_squares(estimator, views, shrinkage):
    views = [view * 7 + 100 for view in views]
    model = estimator(2, shrinkage=shrinkage).fit(views)
    scores = model.transform(views)
    wanted = [views[0], regressed(views[1], np.hstack(scores[::2])), views[2]]
    assert_same_scores(model.impute([views[0], None, views[2]]), wanted)
    assert_same_scores(model.inverse_transform(scores), list(map(regressed, views, scores)))
    assert model.inverse_transform([None, scores[1], None])[0] is None
    consensus = model.set_params(output="consensus").transform(views)
    assert_same_scores(
        [model.inverse_transform(consensus)], [regressed(np.hstack(views), consensus)]
    )


def test_reconstructions_get_their_confounds_back(rng, views):
    age = rng.random((400, 1))
    views = [view + 9 * age for view in views]
    model = GCCA(2).fit(views, confounds=age)
    scores = model.transform(views, age)
    wanted = regressed(views[1], np.hstack([scores[0], age]))
    np.testing.assert_allclose(model.impute([views[0], None, None], age)[1], wanted)
    wanted = regressed(views[0], np.hstack([scores[0], age]))
    np.testing.assert_allclose(model.inverse_transform(scores, age)[0], wanted)


def test_impute_fills_only_the_holes_and_keeps_the_tables_form(frames):
    table = pd.concat(frames.values(), axis=1).sample(frac=1, axis=1, random_state=0)
    model = GCCA(2, views={name: list(f) for name, f in frames.items()}, missing="em")
    model.set_output(transform="pandas").fit(table)
    holed = table.copy()
    holed.loc["s1", list(frames["scan"])] = holed.loc["s2", "gene1"] = np.nan
    filled = model.impute(holed)
    pd.testing.assert_frame_equal(filled.where(holed.notna()), holed)
    assert filled.notna().all(axis=None)
    wanted = model.impute({"gene": frames["gene"], "lipid": frames["lipid"]})["scan"]
    np.testing.assert_allclose(filled.loc["s1", list(wanted)], wanted.loc["s1"])
    assert list(model.inverse_transform(model.transform(table))) == list(table)


@pytest.fixture
def holed(frames):
    """A model, frames with holes, and those frames filled, all in the fit's order."""
    frames["lipid"].iloc[::7, 1] = frames["scan"].iloc[3] = np.nan
    model = GCCA(2, missing="em").fit(frames)
    filled = model.impute(frames)
    assert all(isinstance(block, np.ndarray) for block in filled.values())
    return (
        model,
        frames,
        {n: pd.DataFrame(filled[n], f.index, f.columns) for n, f in frames.items()},
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("extra", [{}, {"age": 3.5}, {"site": "north", "visit": 2}])
def test_impute_lines_up_with_one_table(holed, library, extra):
    model, *views = holed
    given, wanted = (pd.concat(v.values(), axis=1).assign(**extra).iloc[:, ::-1] for v in views)
    if library == "polars":
        given, wanted = pl.from_pandas(given), wanted.reset_index(drop=True)
    found = model.impute(given)
    assert_same_scores([model.transform(found)], [model.transform(wanted)])
    pd.testing.assert_frame_equal(found.to_pandas() if library == "polars" else found, wanted)


CHANGES = {
    "columns": lambda f: f.iloc[:, ::-1],
    "extra": lambda f: f.assign(age=3.5).iloc[:, [-1, *range(f.shape[1])]],
    "rows": lambda f: f.sample(frac=1, random_state=f.shape[1]),
    "views": lambda f: f,
}


@pytest.mark.parametrize("change", CHANGES)
def test_impute_lines_up_with_each_view(holed, change):
    model, *views = holed
    step = -1 if change == "views" else 1
    given, wanted = ({n: CHANGES[change](v[n]) for n in list(v)[::step]} for v in views)
    found = model.impute(given)
    assert list(found) == list(given)
    for name in given:
        np.testing.assert_allclose(found[name], wanted[name])
    assert_same_scores(model.transform(found).values(), model.transform(wanted).values())
    found = model.impute(Views(given))
    np.testing.assert_allclose(found, Views(wanted))
    np.testing.assert_allclose(model.transform(found), model.transform(Views(wanted)))
    part = model.impute({name: given[name] for name in given if name != "lipid"})
    assert list(part) == list(given)
    assert np.isfinite(np.hstack([*model.transform(part).values()])).all()


@pytest.mark.filterwarnings("ignore:column 2 of view")
def test_impute_keeps_the_columns_of_an_array_that_no_view_has(views):
    table = np.hstack(views)
    model = GCCA(1, views={"a": [6, 0, 1], "b": [1, 9, 4]}, missing="em").fit(table)
    np.testing.assert_array_equal(model.impute(table), table)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_indicators_take_the_place_of_their_category(frames, output):
    table = frames["gene"].set_axis([*"abcd"], axis=1)
    table["b"] = pd.Categorical(np.digitize(table["b"], [-1, 1]))
    model = GCCA(1, views={"x": ["b", "c"], "y": ["a", "d"]}).set_output(transform=output)
    scores, indicators = model.fit_transform(table), np.eye(3)[table["b"]]
    wanted = np.column_stack([table["a"], indicators, table[["c", "d"]]])
    np.testing.assert_array_equal(model.impute(table), wanted)
    assert list(model.impute(table.iloc[:, ::-1])) == ["d", "c", "b=0", "b=1", "b=2", "a"]
    for given in (table, table.iloc[:, ::-1], Views([table[["c", "b"]], table[["a", "d"]]])):
        np.testing.assert_allclose(model.transform(model.impute(given)), scores)
    np.testing.assert_allclose(model.transform(model.inverse_transform(scores)), scores)


@pytest.mark.parametrize(
    ("missing", "extra"),
    [
        ("error", None),
        ("error", "confounds"),
        ("drop", None),
        ("em", None),
        ("em", "confounds"),
        ("em", "sample_weight"),
    ],
)
def test_a_column_that_was_never_observed_stays_empty(rng, views, tmp_path, missing, extra):
    views[1][:, :3] = [0, 7, np.nan]
    extras = {extra: rng.random(400)} if extra else {}
    if missing != "error":
        views[0][::9, 0] = np.nan
    if extra == "sample_weight":
        views[1][0, 2], extras[extra][0] = 5, 0  # its only number does not count
    fitted = GCCA(1, missing=missing).fit(views, **extras)
    fitted.save(tmp_path / "model")
    views[1][0, 2], confounds = np.nan, extras.get("confounds")
    for model in (fitted, load(tmp_path / "model")):
        scores = model.transform(views, confounds)
        assert_same_scores(model.transform(model.impute(views, confounds), confounds), scores)
        for found in (
            model.impute(views, confounds),
            model.impute([views[0], None, None], confounds),
            model.inverse_transform(scores, confounds),
        ):
            np.testing.assert_allclose(found[1][:, :3], views[1][:, :3], atol=1e-12)
            assert np.isnan(np.hstack(found)).sum() == 400
            assert np.isfinite(np.hstack(model.transform(found, confounds))).all()
    views[1][0, 2] = 3
    assert fitted.impute(views, confounds)[1][0, 2] == 3


@pytest.mark.parametrize("shrinkage", [0, 0.5])
def test_the_tables_follow_their_definitions(estimator, frames, shrinkage):
    model = estimator(2, shrinkage=shrinkage).fit(frames)
    gene, lipid, scan = model.transform(frames).values()
    columns = frames["lipid"]
    for table, scores in [
        (model.loadings(), lipid),
        (model.cross_loadings(), gene + scan),
        (model.cross_loadings("SCAN"), scan),
    ]:
        np.testing.assert_allclose(table.loc["lipid"], np.corrcoef(columns.T, scores.T)[:5, 5:])
        assert table.loc["lipid"].index.tolist() == list(columns)
    for table, by in [(model.explained_variance(), [lipid]), (model.redundancy(), [gene, scan])]:
        fits = [regressed(columns, np.hstack([s[:, :k] for s in by])) for k in (1, 2)]
        np.testing.assert_allclose(
            table.loc["lipid"].cumsum(), [r2_score(columns, f) for f in fits]
        )
    top = model.top_features(3).query("component == 2 and view == 'lipid'")
    assert (
        top["feature"].tolist() == model.loadings().loc["lipid", 2].abs().nlargest(3).index.tolist()
    )


def test_redundancy_of_two_views_is_stewart_and_loves(views):
    model = GCCA(2).fit(Moments.from_views(views[:2]))
    wanted = model.explained_variance() * model.canonical_correlations_**2
    pd.testing.assert_frame_equal(model.redundancy(), wanted)


@pytest.mark.simulation
@pytest.mark.parametrize("kind", messy.KINDS)
def test_sharing_recovers_a_planted_structure_of_four_views(rng, kind):
    assert_rate_at_least([messy.structure_trial(rng, kind) for _ in range(25)], 0.9)


def test_shares_of_variance_are_those_of_the_planted_sources(rng):
    sources, views = rng.standard_normal((20_000, 2)), list(rng.standard_normal((3, 20_000, 4)))
    for view in views:
        view[:, :2] += 2 * sources[:, :1]
    for view in views[:2]:
        view[:, 2] += 2 * sources[:, 1]
    table = GCCA(1).fit(views).sharing(views)
    first = table[table["view"] == 0]
    assert first["shared_with"].tolist() == [(1, 2), (1,), ()]
    assert first["dimensions"].tolist() == [1, 1, 2]
    np.testing.assert_allclose(first["variance"], [0.45, 0.25, 0.3], atol=0.01)
    np.testing.assert_allclose(table.groupby("view")["variance"].sum(), 1)


@pytest.mark.simulation
@pytest.mark.parametrize(("n", "widths"), [(50, (4, 6)), (60, (3, 5, 8)), (30, (50, 20))])
def test_the_noise_level_is_what_fits_on_noise_reach(rng, n, widths):
    maps = [rng.standard_normal((p, p)) for p in widths]
    fits = [GCCA(2).fit([rng.standard_normal((n, len(a))) @ a for a in maps]) for _ in range(200)]
    found = np.array([model.canonical_correlations_.max() for model in fits])
    level = np.median([model.summary().noise for model in fits[:3]])
    assert_rate_at_least(found <= level, 0.95)
    assert level < np.quantile(found, 0.95) + 0.03


def test_a_summary_tells_signal_from_noise(estimator, frames):
    model = estimator(3).fit(frames)
    assert model.summary().verdicts == ("above noise, untested",) * 2 + ("may be noise",)
    summary = model.summary(frames)
    assert summary.verdicts == ("real", "real", "may be noise")
    np.testing.assert_allclose(summary.held_out, [0.8, 0.63, 0], atol=0.12)
    np.testing.assert_array_equal(summary.pvalues, model.permutation_test(frames).pvalues)
    assert "do not trust single weights" in str(summary)
    with pytest.raises(ValueError, match="not quite the rows"):
        model.summary(Views(frames)[:-1])


@pytest.mark.parametrize(
    ("shrinkage", "shown"), [(0.0012, "0.0012"), (0.998, "0.9980"), (0, "0.00")]
)
def test_a_summary_shows_any_shrinkage(views, shrinkage, shown):
    summary = GCCA(1, shrinkage=shrinkage).fit(views).summary()
    assert summary.views["shrinkage"] == [shown] * 3
    assert any("shrinkage=0 gives the textbook" in n for n in summary.notes) == bool(shrinkage)


def test_cross_validation_keeps_families_together(rng):
    twins = [
        rng.standard_normal((60, 80)).repeat(2, 0) + 0.1 * rng.standard_normal((120, 80))
        for _ in "xy"
    ]
    summary = GCCA(1).fit(twins).summary(twins, groups=np.arange(120) // 2)
    assert summary.correlations[0] > 0.9
    assert abs(summary.held_out[0]) < 0.5
    narrow, families = [view[:, :5] for view in twins], np.arange(120) // 2
    wanted = GCCA(1, shrinkage=0).fit([view[::2] for view in narrow]).summary().noise
    assert GCCA(1).fit(narrow, groups=families).summary().noise == pytest.approx(wanted)


def test_a_summary_warns_of_partly_shared_and_of_forced_components(rng):
    views = planted(rng, 2000, (3, 3, 3), (3, 3, 3), seen_by=[(0, 1), (0, 2), (1, 2)])[0]
    assert "IntersectionFilter finds" in " ".join(GCCA(2).fit(views).summary().notes)
    forced = IntersectionFilter(pairwise_ranks=2, max_angle=90).fit(views)
    assert "would look joint whatever" in " ".join(forced.summary().notes)


@pytest.mark.filterwarnings("ignore:No direction is shared")
def test_a_filter_of_rank_zero_has_a_summary_and_empty_tables(rng):
    noise = list(rng.standard_normal((3, 200, 4)))
    model = IntersectionFilter(pairwise_ranks=0).fit(noise)
    assert "No direction is shared" in str(model.summary(noise))
    assert model.loadings().empty
    assert model.redundancy().empty
    assert model.top_features().empty


def test_names_in_html_stay_text(views):
    html = GCCA(1).fit(dict(zip(["<b>", "$x$", "a&b"], views))).summary()._repr_html_()
    assert "<td>&lt;b&gt;</td>" in html
    assert "<td>a&amp;b</td>" in html
    assert "mathjax_ignore" in html


@pytest.mark.simulation
@pytest.mark.parametrize("name", ["nutrimouse", "breast_tcga"])
def test_no_fitted_correlation_of_wide_data_stands_without_its_noise_level(data_folder, name):
    views = real_data.read(name)
    model = GCCA(3).fit(views)
    for summary in (model.summary(), model.summary(views, n_resamples=99)):
        assert summary.noise > 0.5
        for value in model.canonical_correlations_:
            lines = [line for line in str(summary).splitlines() if f"{value:.3f}" in line]
            assert lines
            assert all(f"{summary.noise:.3f}" in line for line in lines)


def test_a_filter_of_rank_zero_imputes_means_and_leaves_blank_rows(rng):
    noise = list(rng.normal(size=(3, 500, 4)))
    with pytest.warns(UserWarning, match="No direction is shared"):
        model = IntersectionFilter(missing="drop").fit(noise)
    noise[0][3] = np.nan
    np.testing.assert_allclose(model.impute(noise)[0][3], model.means_[0])
    assert np.isnan(model.impute([noise[0], None, None])[1][3]).all()


@pytest.mark.parametrize("changes", [{"shrinkage": 0}, {"significance": 0.5, "missing": "em"}])
def test_a_fitted_model_answers_from_its_fit(rng, estimator, changes):
    views = planted(rng, 100, (30, 30, 20), (2.5, 0.8))[0]
    model = estimator(1).fit(views)

    def answers():
        return str(model.summary(views, n_resamples=99)), str(model.sharing(views))

    before = answers()
    model.set_params(
        **changes, **{"criterion": "sumcor"} if estimator is GCCA else {"max_angle": 0}
    )
    assert answers() == before
