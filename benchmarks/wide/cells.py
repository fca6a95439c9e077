"""Wide views that share a known number of factors."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

_DECAYING_FACTORS, _FAMILY, _ABSENT = 40, 4, 0.15


class Cell(NamedTuple):
    """A factor loads on a tenth of the columns, or on 15 if that is more.

    ``strength`` is the standard deviation of those loadings, beside noise of 1. ``private``
    factors load on every column, at 0.25. ``decay`` adds 40 more, with variances like ``1 / j``,
    and lets the shared strengths fall by half. ``rows`` is one of:

    - "confounds": four sites and an age, which move every view.
    - "families": groups of four, which share 70% of everything.
    - "missing": each view but the first lacks 15% of the rows.
    - "partial": the first view has every factor, and each other view every second one.
    """

    n: int
    widths: tuple[int, ...]
    shared: int
    strength: float
    private: int
    decay: bool
    law: str
    rows: str

    def __str__(self):
        factors = [f"{self.shared}" + f" at {self.strength:g}" * (self.strength != 1)]
        factors += [f"{self.private} private"] * bool(self.private) + ["decay"] * self.decay
        rows = self.law + f", {self.rows}" * (self.rows != "plain")
        return f"{self.n:,} x {self.widths} | {', '.join(factors)} | {rows}"


def read(name):
    with Path(__file__).with_name(f"{name}.csv").open() as file:
        return [
            Cell(int(n), tuple(map(int, widths.split())), int(k), float(s), int(u), d == "1", *rest)
            for n, widths, k, s, u, d, *rest in list(csv.reader(file))[1:]
        ]


def draw(rng, cell, n_fresh=0):
    """The views, the other arguments of ``fit``, and fresh rows without confounds or holes."""
    return draw_with_truth(rng, cell, n_fresh)[:3]


def draw_with_truth(rng, cell, n_fresh=0):
    """Also the shared factors of all those rows, and each view's loadings on them."""
    n, k, linear = cell.n + n_fresh, cell.shared, cell.law in ("gaussian", "t6")
    family = np.arange(n) // _FAMILY

    def normal(width):
        rows = rng.standard_normal((n, width))
        if cell.rows != "families":
            return rows
        return 0.3**0.5 * rows + 0.7**0.5 * rng.standard_normal((family[-1] + 1, width))[family]

    # Counts and proportions are curved in the factors. With two-valued factors, and one to a
    # column, the curve adds no shared dimension.
    factors = normal(k) if linear else np.sign(normal(k))
    scale = np.sqrt(4 / rng.chisquare(6, (n, 1))) if cell.law == "t6" else 1.0
    site, age = rng.permutation(cell.n) % 4, rng.standard_normal(cell.n)
    spectrum = [0.25] * cell.private
    spectrum += [0.5 / j**0.5 for j in range(1, _DECAYING_FACTORS + 1)] * cell.decay
    views, fresh, all_loadings = [], [], []
    for i, width in enumerate(cell.widths):
        loadings = _loadings(rng, cell, width, one_each=not linear)
        if cell.rows == "partial" and i:
            loadings[i % 2 :: 2] = 0
        private = np.array(spectrum)[:, None] * rng.standard_normal((len(spectrum), width))
        rows = normal(width) + factors @ loadings + normal(len(spectrum)) @ private
        rows = _observed(rng, rows * scale, cell.law)
        view = rows[: cell.n]
        if cell.rows == "confounds":
            effects = 0.5 * view.std(axis=0) * rng.standard_normal((5, width))
            view += effects[site] + age[:, None] * effects[4]
        if cell.rows == "missing" and i:
            view[rng.permutation(cell.n)[: int(_ABSENT * cell.n)]] = np.nan
        views.append(view)
        fresh.append(rows[cell.n :])
        all_loadings.append(loadings)
    extras = {
        "confounds": {"confounds": {"site": site.astype(str), "age": age}},
        "families": {"groups": family[: cell.n]},
    }
    return views, extras.get(cell.rows, {}), fresh, factors * scale, all_loadings


def _loadings(rng, cell, width, one_each):
    k, share = cell.shared, max(0.1, 15 / width)
    sizes = cell.strength * np.linspace(1, 0.5 if cell.decay else 1, k)[:, None]
    used = rng.random((k, width)) < share
    if one_each:
        used = rng.permutation(width) % max(k, round(1 / share)) == np.arange(k)[:, None]
    return sizes * used * rng.standard_normal((k, width))


def _observed(rng, rows, law):
    """Each view has its own sequencing depths, and columns of very unequal abundance."""
    if law in ("gaussian", "t6"):
        return rows
    amounts = np.exp(0.5 * rows + 1.5 * rng.standard_normal(rows.shape[1]))
    if law == "proportions":
        return amounts / amounts.sum(axis=1, keepdims=True)
    return np.log1p(rng.poisson(8 * amounts * rng.lognormal(0, 0.3, (len(rows), 1))))
