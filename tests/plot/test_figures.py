from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, plot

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


@pytest.mark.parametrize("name", FIGURES)
def test_figures_use_the_given_axes(study, name):
    ax = Figure().subplots()
    assert FIGURES[name](*study, ax=ax)["ax"] is ax
    assert ax.has_data()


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
