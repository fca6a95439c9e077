from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.linear_model import LinearRegression

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, load, plot

NAMES = ["<b>", "$x", r"$\oops$", "_hidden", "a view with a very long name indeed", "f"]


@pytest.fixture(scope="module")
def study():
    """Six views, one with 200 long names."""
    seen_by = [range(6), range(6), (0, 1), (2, 3, 4)]
    rows = planted(np.random.default_rng(0), 3000, (200, *[6] * 5), (4, 2, 2, 2), seen_by=seen_by)[
        0
    ]
    views = {
        name: pd.DataFrame(view).add_prefix(r"$\bad$ thickness of the left superior gyrus, part ")
        for name, view in zip(NAMES, rows)
    }
    model = IntersectionFilter().fit(views)
    return model, views, model.confidence_intervals(views, n_resamples=99)


FIGURES = {
    "correlations": lambda m, X, ci, **o: plot.correlations(m, ci, **o),
    "scores": lambda m, X, ci, **o: plot.scores(m, X, NAMES * 500, views=NAMES[1:3], **o),
    "loadings": lambda m, X, ci, **o: plot.loadings(m, "<b>", ci, **o),
    "circle": lambda m, X, ci, **o: plot.correlation_circle(m, **o),
    "spectrum": lambda m, X, ci, **o: plot.spectrum(m, **o),
    "sharing": lambda m, X, ci, **o: plot.sharing(m.sharing(X), **o),
    "error": lambda m, X, ci, **o: plot.error_against_n(m, (20, 10), **o),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_figures_draw_with_names_as_typed_and_inside_the_canvas(study, name):
    artists = FIGURES[name](*study)
    ax = artists["ax"]
    ax.figure.draw_without_rendering()
    assert all(not t.get_parse_math() for t in ax.figure.findobj(Text) if "$\\o" in t.get_text())
    drawn, canvas = ax.figure.get_tightbbox(), ax.figure.bbox_inches.padded(0.02)
    assert canvas.contains(*drawn.min)
    assert canvas.contains(*drawn.max)
    texts = [*ax.texts, *(ax.get_yticklabels() if name == "loadings" else ())]
    boxes = [Text.get_window_extent(text) for text in texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_figures_use_the_given_axes(study, name):
    ax = Figure().subplots()
    assert FIGURES[name](*study, ax=ax)["ax"] is ax
    assert ax.has_data()


@pytest.mark.slow
def test_figures_show_the_models_numbers(study):
    model, views, intervals = study
    artists = plot.correlations(model, intervals)
    np.testing.assert_array_equal(artists["fitted"].get_ydata(), model.canonical_correlations_)
    assert artists["noise"].get_bbox().y1 == pytest.approx(model.summary().noise)
    widths = [bar.get_width() for bar in plot.loadings(model, 1, component=2)["bars"]]
    np.testing.assert_allclose(widths, np.sort(model.loadings_[1][:, 1]))
    artists, scores = plot.scores(model, views, NAMES[:4] * 750), model.transform(views)
    assert {text.get_text() for text in artists["legend"].get_texts()} == set(NAMES[:4])
    first = [text.get_text() for text in artists["legend"].get_texts()].index("<b>")
    np.testing.assert_allclose(artists["points"][first].get_offsets()[:, 1], scores["$x"][::4, 0])
    assert "colorbar" in plot.scores(model, views, np.arange(3000.0))


def test_bad_requests_are_explained(views):
    model = GCCA(1).fit(views)
    for draw, message in [
        (lambda: plot.correlation_circle(model), "no component 2"),
        (lambda: plot.loadings(model, "gene"), "no view 'gene'"),
        (lambda: plot.loadings(model, component=0), "counted from 1"),
        (lambda: plot.scores(model, views, [1, 2]), "labels has 2 rows"),
        (lambda: plot.spectrum(model), "Only an IntersectionFilter"),
        (lambda: plot.sharing(model), r"model.sharing\(X\)"),
        (lambda: plot.error_against_n(GCCA(1).fit([v[:9] for v in views])), "no curve"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            draw()


def test_shortened_names_stay_distinct(views):
    frame = (
        pd.DataFrame(views[0])
        .add_prefix("left hemisphere, region ")
        .add_suffix(", mean cortical thickness")
    )
    model = GCCA(1).fit([frame, views[1]])
    assert len({label.get_text() for label in plot.loadings(model)["ax"].get_yticklabels()}) == 4
    classes = [f"Schizophrenia, {un}treated, first episode" for un in ("", "un")] * 200
    assert len(plot.scores(model, [frame, views[1]], classes)["points"]) == 2


def test_no_bar_stands_for_an_interval_that_does_not_exist(rng, views):
    model = GCCA(3).fit(views)
    intervals = model.confidence_intervals(views, n_resamples=99)
    real, noise = (plot.loadings(model, 0, intervals, component=a) for a in (1, 3))
    assert len(real["intervals"].get_segments()) == 4
    assert not noise["ax"].collections
    assert noise["ax"].get_xlabel().startswith("loading, without intervals\nComponent 3")
    wide = planted(rng, 30, (50, 40), (6,))[0]
    model = GCCA(2).fit(wide)
    intervals = model.confidence_intervals(wide)
    assert "intervals" not in plot.loadings(model, 0, intervals)
    artists = plot.correlations(model, intervals)
    assert len(artists["intervals"].get_segments()) == 1
    assert [t.get_text() for t in artists["legend"].get_texts()[-2:]] == ["held out", "no interval"]


@pytest.mark.parametrize("draw", [plot.loadings, plot.correlations])
def test_the_intervals_of_another_fit_are_refused(estimator, views, tmp_path, draw):
    model = estimator(2).fit(views)
    intervals = model.confidence_intervals(views, n_resamples=99)
    model.save(tmp_path / "model")
    assert "intervals" in draw(load(tmp_path / "model"), intervals=intervals)
    for other in (
        estimator(2).fit([view[1:] for view in views]),
        estimator(2).fit([view[:, ::-1] for view in views]),
        estimator(2, shrinkage=0.5).fit(views),
        estimator(1).fit(views),
    ):
        with pytest.raises(ValueError, match="this model's own"):
            draw(other, intervals=intervals)


@pytest.mark.parametrize("messy", ["em", "confounds", "sample_weight", "float32"])
def test_a_messy_fit_knows_its_own_intervals(rng, views, messy):
    extras = {messy: rng.random(400)} if messy in ("confounds", "sample_weight") else {}
    views = [(view + 100).astype(np.float32 if messy == "float32" else float) for view in views]
    views[0][:, 3] = 1
    if messy == "em":
        views[1][::5, 0] = np.nan
    model = GCCA(1, shrinkage=0.3, missing="em").fit(views, **extras)
    intervals = model.confidence_intervals(views, n_resamples=99, **extras)
    assert "intervals" in plot.correlations(model, intervals)


@pytest.mark.parametrize("shrinkage", [0, 1])
def test_a_squared_radius_is_the_share_that_both_scores_explain(rng, shrinkage):
    a, b, c = rng.normal(size=(3, 500, 1))
    views = [
        np.hstack([a + c] * 4 + [b + c, a - b]) + 0.05 * rng.normal(size=(500, 6)),
        np.hstack([a, b, b + a]) + 0.05 * rng.normal(size=(500, 3)),
    ]
    model = GCCA(2, shrinkage=shrinkage, output="consensus").fit(views)
    scores, columns = model.transform(views), np.hstack(views)
    points = np.vstack([own.get_offsets() for own in plot.correlation_circle(model)["points"]])
    fitted = LinearRegression().fit(scores, columns).predict(scores)
    np.testing.assert_allclose(np.sum(points**2, axis=1), fitted.var(axis=0) / columns.var(axis=0))
    np.testing.assert_allclose(points[:, 0], np.corrcoef(scores[:, 0], columns.T)[0, 1:])


def test_the_outliers_are_marked_at_their_positions(views):
    for view in views:
        view[17] = 99
    with pytest.warns(UserWarning, match="set aside"):
        artists = plot.outliers(GCCA(2).fit(views), views)
    ((position, distance),) = artists["outliers"].get_offsets()
    assert (position, len(artists["kept"].get_offsets())) == (17, 399)
    assert distance > 10 * artists["kept"].get_offsets()[:, 1].max()


def test_loadings_show_a_feature_test(frames, rng):
    frames["gene"]["noise"] = rng.normal(size=400)
    model = GCCA(2).fit(frames)
    test = model.feature_test(frames, 2, n_resamples=99)
    artists = plot.loadings(model, "gene", test=test)
    order = model.loadings_[0][:, 1].argsort()
    assert [bar.get_fill() for bar in artists["bars"]] == (test.qvalues[0][order] <= 0.1).tolist()
    assert len({bar.get_fill() for bar in artists["bars"]}) == 2
    assert "component 2" in artists["ax"].get_title()
    with pytest.raises(ValueError, match="test is of component 2"):
        plot.loadings(model, "gene", test=test, component=1)
