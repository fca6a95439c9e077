"""Which columns make up the components."""

from collections.abc import Hashable, Sequence
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._estimators.supervised import OutcomeEstimator
from subcca._inference.features import FeatureTest, require_own_test
from subcca._inference.intervals import Intervals
from subcca._moments.scores import deviations_or_ones
from subcca.plot import _canvas as canvas
from subcca.plot._canvas import AS_TYPED, Artists

_RATE = 0.1


def loadings(
    model: Any,
    view: Hashable = 0,
    intervals: Intervals | None = None,
    *,
    test: FeatureTest | None = None,
    component: int | None = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Artists:
    """A view's ``top`` loadings in size, with any ``confidence_intervals`` or ``feature_test``.

    ``component`` is by default the one that was tested, or else the first. A sparse model
    shows only the columns that it keeps.
    """
    result = canvas.result(model)
    i, tested = result.schema.layout.position(view), None
    require_own_test(test, result.components)
    if test and (tested := test.component) and component not in (None, tested):
        raise ValueError(f"test is of component {tested}. Test component {component}, or all.")
    component = (tested or 1) if component is None else component
    a = checks.component(component, model.loadings_[i].shape[1])
    canvas.check_intervals(result, intervals)
    values, labels = model.loadings_[i][:, a], result.schema.layout.labels(i)
    chosen, support = np.argsort(-np.abs(values), stable=True), result.solution.support
    chosen = (chosen[support[i][chosen, a]] if support else chosen)[: checks.count("top", top)]
    chosen, places = chosen[values[chosen].argsort()], np.arange(len(chosen))
    caption = ["loading"]
    if intervals is not None and not intervals.identified[i][a]:
        caption = [
            "loading, without intervals",
            *wrap(f"Component {a + 1} {intervals.reasons[a]}.", 50),
        ]
    elif intervals is not None:
        caption = [f"loading, with {intervals.level:.0%} intervals"]
    ax = canvas.axes(ax, (6.8, 1 + 0.2 * (len(chosen) + len(caption))))
    colours = np.where(values[chosen] > 0, "C0", "C3")
    artists = {"ax": ax, "bars": ax.barh(places, values[chosen], color=colours, alpha=0.6)}
    if intervals is not None and intervals.identified[i][a]:
        artists["intervals"] = ax.hlines(places, *intervals.loadings[i][chosen, a].T, color="k")
    if test is not None:
        artists["qvalues"] = _mark_discoveries(ax, artists["bars"], test.qvalues[i][chosen])
        of = "this component" if tested else "any component"
        of = "the outcome" if isinstance(model, OutcomeEstimator) else of
        caption.append(f"filled where q ≤ {_RATE}, for {of}")
    ax.axvline(0, color="0.4", linewidth=0.8)
    ax.set_yticks(
        places, canvas.shortened((labels[j] for j in chosen), 40), fontsize="small", **AS_TYPED
    )
    ax.set(xlim=(-1.02, 1.02), ylim=(-0.7, len(chosen) - 0.3))
    ax.set_xlabel("\n".join(caption), **AS_TYPED)
    part = f": {len(chosen)} of {len(values)} columns" if len(chosen) < len(values) else ""
    title = f"{canvas.view_names(result)[i]}, component {component}{part}"
    ax.set_title(title, fontsize="medium", **AS_TYPED)
    return artists


def _mark_discoveries(ax: Axes, bars: Any, qvalues: Array) -> list[Any]:
    """Leave the other columns' bars hollow, and write each q-value at the edge opposite its bar."""
    texts = []
    for place, (bar, q) in enumerate(zip(bars, qvalues)):
        bar.set(fill=q <= _RATE, edgecolor=bar.get_facecolor())
        x, side = (-1, "left") if bar.get_width() > 0 else (1, "right")
        texts.append(ax.text(x, place, f"q = {q:.2g}", ha=side, va="center", size="x-small"))
    return texts


def correlation_circle(
    model: Any, components: Sequence[int] = (1, 2), *, top: int = 14, ax: Axes | None = None
) -> Artists:
    """Every column's correlations with two consensus scores. The ``top`` outermost are named.

    The second score is made uncorrelated with the first, so a squared radius is a column's R².
    """
    result, top = canvas.result(model), checks.count("top", top)
    structure, layout = result.components.structure, result.schema.layout
    if len(components) != 2 or components[0] == components[1]:
        raise ValueError(f"components must be two different numbers; got {components!r}.")
    pair = [checks.component(component, min(structure.counts)) for component in components]
    first, second = structure.summed(range(len(layout.names)))[:, pair].T
    overlap = first @ structure.scores @ second
    rest = (second - overlap * first) / deviations_or_ones(1 - overlap**2)
    mixture = np.column_stack([first, rest])
    points = [columns @ mixture for columns in structure.columns]
    ax = canvas.axes(ax, (9.4, 5.8))
    for radius in (0.5, 1):
        ax.add_patch(Circle((0, 0), radius, fill=False, color="0.75", linewidth=0.8))
    ax.plot([-1, 1, np.nan, 0, 0], [0, 0, np.nan, -1, 1], color="0.85", linewidth=0.8, zorder=0)
    clouds = [
        ax.scatter(
            own[:, 0], own[:, 1], 14, color=f"C{i}", marker=canvas.MARKERS[i % 10], alpha=0.7, lw=0
        )
        for i, own in enumerate(points)
    ]
    # Views take turns, so that one with many strong columns does not get every name.
    ranked = [np.argsort(-np.hypot(*own.T), stable=True)[:top] for own in points]
    turns = sorted((turn, i, j) for i, order in enumerate(ranked) for turn, j in enumerate(order))
    named = sorted(((i, j) for _, i, j in turns[:top]), key=lambda at: points[at[0]][at[1], 0])
    texts = dict(zip(named, canvas.shortened((layout.labels(i)[j] for i, j in named), 32)))
    names = []
    for side, half in ((-1, named[: len(named) // 2]), (1, named[len(named) // 2 :])):
        half.sort(key=lambda at: points[at[0]][at[1], 1])
        for (i, j), height in zip(half, np.linspace(-1, 1, len(half) + 2)[1:]):
            line = {"arrowstyle": "-", "color": f"C{i}", "lw": 0.5, "relpos": (side < 0, 0.5)}
            style: dict[str, Any] = {
                "ha": "left" if side > 0 else "right",
                "va": "center",
                "size": "x-small",
            }
            text, place = texts[i, j], (1.1 * side, height)
            names.append(
                ax.annotate(text, points[i][j], place, arrowprops=line, **style, **AS_TYPED)
            )
    ax.set(
        xlim=(-2.1, 2.1), ylim=(-1.05, 1.05), aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1]
    )
    adjusted = f", adjusted for component {components[0]}" if abs(overlap) > 0.005 else ""
    ax.set(xlabel=f"component {components[0]}", ylabel=f"component {components[1]}{adjusted}")
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3, "markerscale": 1.6}
    legend = canvas.legend(ax, clouds, canvas.view_names(result), **above)
    return {"ax": ax, "points": clouds, "names": names, "legend": legend}
