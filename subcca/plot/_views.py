"""What the views have in common."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from subcca._base import checks
from subcca._estimators.intersection import IntersectionFilter
from subcca.plot import _canvas as canvas
from subcca.plot._canvas import AS_TYPED, Artists


def spectrum(model: Any, *, ax: Axes | None = None) -> Artists:
    """The eigenvalues of each view's mean projector in a filter. Those that it kept are filled."""
    result = canvas.result(model)
    if not isinstance(model, IntersectionFilter):
        raise TypeError(
            "Only an IntersectionFilter has this spectrum. Fit one, or plot correlations."
        )
    ax, lines, kept = canvas.axes(ax, (6.4, 3.6)), [], []
    shown = min(model.pairwise_ranks_.max(), 2 * model.ranks_.max() + 5) + 3
    for i, (values, rank) in enumerate(zip(model.eigenvalues_, model.ranks_)):
        values = values[:shown]
        places = np.arange(1, len(values) + 1) + 0.3 * ((i + 0.5) / len(model.ranks_) - 0.5)
        style: dict[str, Any] = {"color": f"C{i}", "marker": canvas.MARKERS[i % 10], "ms": 5}
        lines += ax.plot(places, values, markerfacecolor="white", linewidth=0.8, **style)
        kept += ax.plot(places[:rank], values[:rank], linestyle="", zorder=3, **style)
    ax.set(xlabel="direction (filled: joint)", ylabel="eigenvalue", ylim=(-0.04, 1.04))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    labels = [f"{name}: {rank}" for name, rank in zip(canvas.view_names(result), model.ranks_)]
    return {"ax": ax, "lines": lines, "kept": kept, "legend": canvas.legend(ax, kept, labels)}


def sharing(table: Any, *, top: int = 12, ax: Axes | None = None) -> Artists:
    """Who shares what, from ``model.sharing(X)``, with a row for each set of views.

    A cell has the view's dimensions and its share of variance. Past the ``top`` sets with the most
    variance, partly shared ones are added up.
    """
    if "shared_with" not in getattr(table, "columns", ()):
        raise TypeError("sharing draws the table from model.sharing(X). Pass that.")
    views = list(dict.fromkeys(table["view"]))
    sets: dict[frozenset, np.ndarray] = {}
    for part in table.itertuples():
        members = frozenset((part.view, *part.shared_with) if part.shared_with else ())
        cells = sets.setdefault(members, np.zeros((2, len(views))))
        cells[:, views.index(part.view)] = part.dimensions, part.variance
    partial = sorted((s for s in sets if 0 < len(s) < len(views)), key=lambda s: -sets[s][1].sum())
    top = checks.count("top", top)
    rows = [(f"{len(s)} views", s, sets[s]) for s in sorted(partial[:top], key=len, reverse=True)]
    if rest := partial[top:]:
        rows.append(
            (f"{len(rest)} other sets", frozenset(views), np.sum([sets[s] for s in rest], 0))
        )
    everyone, nothing = frozenset(views), np.zeros((2, len(views)))
    rows = [("all views", everyone, sets.get(everyone, nothing)), *rows]
    rows.append(("private", everyone, sets.get(frozenset(), nothing)))
    ax = canvas.axes(ax, (max(5, 2 + 0.95 * len(views)), 1.9 + 0.32 * len(rows)))
    shares = np.array([np.where([v in s for v in views], cells[1], np.nan) for _, s, cells in rows])
    image = ax.pcolormesh(shares, cmap="Blues", vmin=-0.15, vmax=1, edgecolors="white", linewidth=2)
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": "small"}
    texts = [
        ax.text(
            j + 0.5,
            r + 0.5,
            f"{rows[r][2][0, j]:.0f} ({shares[r, j]:.0%})",
            color="white" if shares[r, j] > 0.55 else "black",
            **style,
        )
        for r, j in np.argwhere(~np.isnan(shares))
    ]
    names = canvas.shortened((f"view {v}" if isinstance(v, int) else v for v in views), 24)
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if max(map(len, names)) > 10 else {}
    ax.set_xticks(np.arange(len(views)) + 0.5, names, **slant, **AS_TYPED)
    ax.set_yticks(np.arange(len(rows)) + 0.5, [label for label, _, _ in rows])
    ax.set(ylim=(len(rows), 0), frame_on=False)
    ax.set_title("dimensions (share of variance)", fontsize="medium")
    ax.tick_params(length=0)
    return {"ax": ax, "cells": image, "texts": texts}
