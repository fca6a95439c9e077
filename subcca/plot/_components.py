"""How strong the components are, which rows lie far out, and how many rows they need."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from subcca._base import checks
from subcca._inference.intervals import Intervals
from subcca._input.connection import pairs_of
from subcca._input.rows import RowArguments
from subcca._model.outliers import mean_squares
from subcca._model.project import adjusted, encoded_confounds, read_views
from subcca.plot import _canvas as canvas
from subcca.plot._canvas import Artists


def correlations(
    model: Any, intervals: Intervals | None = None, *, ax: Axes | None = None
) -> Artists:
    """Each fitted correlation above what noise reaches, with any ``confidence_intervals``."""
    result = canvas.result(model, outcome_ok=False)
    values, m = result.components.correlations, len(result.means)
    checks.component(1, len(values))
    canvas.check_intervals(result, intervals)
    ax, places = canvas.axes(ax, (6.4, 3.6)), np.arange(1, len(values) + 1)
    pairs = result.components.pair_correlations[
        *np.transpose(pairs_of(m, result.components.connected))
    ]
    limits = np.zeros((len(values), 2)) if intervals is None else intervals.correlations
    held_out = intervals is not None and intervals.target == "fitted"
    known = np.diff(limits)[:, 0] < (1 if m == 2 and not held_out else 2)  # not the whole range
    lowest = min(pairs.min(), limits[known].min(initial=0))
    noise = ax.axhspan(lowest - 1, result.noise_level(), color="0.88", zorder=0)
    artists = {"fitted": ax.plot(places, values, "o", zorder=3)[0], "noise": noise}
    labels = ["on the fitted rows", "noise, 19 times in 20"]
    if m > 2:
        beside = np.tile(places - 0.15, len(pairs))
        artists["pairs"] = ax.plot(beside, pairs.ravel(), "_", color="C0", alpha=0.6)[0]
        labels.append("each pair of views")
    if intervals is not None and known.any():
        beside, corrected = places[known] + 0.15, intervals.corrected[known]
        artists["intervals"] = ax.vlines(beside, *limits[known].T, color="C1")
        artists["corrected"] = ax.plot(beside, corrected, "s", color="C1", ms=4)[0]
        labels += [
            f"{intervals.level:.0%} interval",
            "held out" if held_out else "corrected for bias",
        ]
    if not known.all():
        artists["unknown"] = ax.plot(places[~known] + 0.15, values[~known], "x", color="C1")[0]
        labels.append("no interval")
    ax.set(xlabel="component", ylabel="correlation", ylim=(lowest - 0.02, 1.02))
    ax.set_xlim(0.5, len(values) + 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return artists | {"legend": canvas.legend(ax, list(artists.values()), labels), "ax": ax}


def error_against_n(
    model: Any,
    angles: Sequence[float] = (30, 20, 10, 5),
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Artists:
    """The largest angle that a study of each size would stay within, with this fit as its pilot.

    ``options``, such as ``X`` and ``level``, go to the model's ``sample_size``.
    """
    result, angles = canvas.result(model, outcome_ok=False), sorted(angles)
    plans = [model.sample_size(angle, **options) for angle in angles]
    n, low, high = (
        np.array([getattr(p, end) for p in plans], float) for end in ("n", "low", "high")
    )
    if not np.isfinite(n).any():
        raise ValueError(f"There is no curve to draw. {plans[0].reason}")
    ax, rows = canvas.axes(ax, (6.4, 3.6)), result.n_samples
    right = 2 * max(n[np.isfinite(n)].max(), high[np.isfinite(high)].max(initial=0), rows)
    artists = {
        "curve": ax.plot(n, angles, "o-")[0],
        "band": ax.fill_betweenx(angles, low, np.minimum(high, right), alpha=0.2, linewidth=0),
        "pilot": ax.axvline(rows, color="0.4", linestyle=":"),
    }
    level = f"largest angle at {plans[0].goal.level:.0%}, degrees"
    ax.set(xscale="log", yscale="log", xlabel="rows", ylabel=level)
    ax.set_xlim(min(low.min(), rows) / 1.5, right)
    ax.set_yticks(angles, [f"{angle:g}" for angle in angles])
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if right < 300 * low.min() else (1,)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_minor_formatter(NullFormatter())
    labels = ["best guess", "range from the pilot", f"the pilot: {rows:,} rows"]
    return artists | {"legend": canvas.legend(ax, list(artists.values()), labels), "ax": ax}


def outliers(model: Any, X: Any, *, ax: Axes | None = None, **arguments: Any) -> Artists:
    """Each row's distance from the centre, in its farthest view, with the outliers marked.

    ``arguments`` are those of the model's ``outliers``, such as ``confounds``.
    """
    result, flagged = canvas.result(model, outcome_ok=False), model.outliers(X, **arguments)
    rows = read_views(result.open(X, RowArguments(), type(model).__name__))
    rows = adjusted(result, rows, encoded_confounds(result, arguments.get("confounds"), rows))
    distances, places = np.sqrt(mean_squares(result, rows).max(axis=0)), np.arange(len(rows))
    ax, size = canvas.axes(ax, (6.4, 3.6)), np.clip(6000 / len(rows), 3, 16)
    rasterized = len(rows) > canvas.MOST_VECTOR_POINTS
    artists = {
        "kept": ax.scatter(
            places[~flagged], distances[~flagged], size, lw=0, alpha=0.6, rasterized=rasterized
        ),
        "outliers": ax.scatter(places[flagged], distances[flagged], 30, "C3", marker="x"),
    }
    ax.set(xlabel="row position", ylabel="root mean square, in standard deviations", yscale="log")
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.yaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if np.ptp(np.log10(ax.get_ylim())) < 3 else (1,))
    )
    ax.yaxis.set_minor_formatter(NullFormatter())
    labels = [f"other rows ({np.sum(~flagged):,})", f"outliers ({flagged.sum():,})"]
    return artists | {"legend": canvas.legend(ax, list(artists.values()), labels), "ax": ax}
