"""What the views have in common."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._estimators.intersection import IntersectionFilter
from subcca._model import tables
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
    names = canvas.shortened((f"view {v}" if isinstance(v, int) else v for v in views), 24)
    shown = sorted(partial[:top], key=len, reverse=True)
    joined = (" + ".join(name for name, v in zip(names, views) if v in s) for s in shown)
    rows = [(label, s, sets[s]) for label, s in zip(canvas.shortened(joined, 40), shown)]
    if rest := partial[top:]:
        rows.append(
            (f"{len(rest)} other sets", frozenset(views), np.sum([sets[s] for s in rest], 0))
        )
    everyone, nothing = frozenset(views), np.zeros((2, len(views)))
    rows = [("all views", everyone, sets.get(everyone, nothing)), *rows]
    rows.append(("private", everyone, sets.get(frozenset(), nothing)))
    shares = np.array([np.where([v in s for v in views], cells[1], np.nan) for _, s, cells in rows])
    texts = [[f"{d:.0f} ({x:.0%})" for d, x in zip(*cells)] for _, _, cells in rows]
    labels = [label for label, _, _ in rows]
    return _heat_map(shares, texts, labels, names, "dimensions (share of variance)", ax)


def explained_variance(model: Any, *, top: int = 12, ax: Axes | None = None) -> Artists:
    """The share of each view's standardized variance that each of the first components adds."""
    result = canvas.result(model)
    shares = (
        tables.explained_variance(result, by_others=False).to_numpy().T[: checks.count("top", top)]
    )
    checks.component(1, len(shares))
    texts = [[f"{x:.1%}" for x in line] for line in shares]
    labels, names = [f"component {a + 1}" for a in range(len(shares))], canvas.view_names(result)
    return _heat_map(shares / np.nanmax(shares), texts, labels, names, "variance explained", ax)


def associations(table: Any, *, top: int = 10, ax: Axes | None = None) -> Artists:
    """R² of the first components on each variable, from ``model.associate``."""
    if "variable" not in getattr(table, "columns", ()):
        raise TypeError(
            "associations draws the table from model.associate(X, metadata). Pass that."
        )
    table = table[table["component"] <= checks.count("top", top)].dropna(subset="R²")
    if table.empty:
        raise ValueError("No variable could be tested, so there is nothing to draw.")
    variables, numbers = (list(dict.fromkeys(table[key])) for key in ("variable", "component"))
    wide = table.pivot_table(["R²", "q-value"], "variable", "component", sort=False)
    shares, q = (
        wide[key].reindex(variables, columns=numbers).to_numpy() for key in ("R²", "q-value")
    )
    texts = [[f"{x:.2f}{'*' * int(p <= 0.05)}" for x, p in zip(*line)] for line in zip(shares, q)]
    labels, title = canvas.shortened(variables, 30), "R² of each component; * where q ≤ 0.05"
    return _heat_map(shares, texts, labels, [*map(str, numbers)], title, ax)


def _heat_map(
    shades: Array,
    cells: list[list[str]],
    rows: list[str],
    columns: list[str],
    title: str,
    ax: Axes | None,
) -> Artists:
    """Shades from 0 to 1, with a text in each cell that is not NaN."""
    width = (
        1 + 0.08 * max(map(len, rows)) + (0.25 + 0.09 * len(max(cells[0], key=len))) * len(columns)
    )
    ax = canvas.axes(ax, (max(5, width), 1.9 + 0.32 * len(rows)))
    image = ax.pcolormesh(shades, cmap="Blues", vmin=-0.15, vmax=1, edgecolors="white", linewidth=2)
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": "small"}
    texts = [
        ax.text(
            j + 0.5,
            r + 0.5,
            cells[r][j],
            color="white" if shades[r, j] > 0.55 else "black",
            **style,
        )
        for r, j in np.argwhere(~np.isnan(shades))
    ]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if max(map(len, columns)) > 10 else {}
    ax.set_xticks(np.arange(len(columns)) + 0.5, columns, **slant, **AS_TYPED)
    ax.set_yticks(np.arange(len(rows)) + 0.5, rows, **AS_TYPED)
    ax.set(ylim=(len(rows), 0), frame_on=False)
    ax.set_title(title, fontsize="medium")
    ax.tick_params(length=0)
    return {"ax": ax, "cells": image, "texts": texts}
