"""Ranks, tests and error bars on messy rows; the accuracy of EM; who shares what."""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks.calibration.running import many, row
from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, metrics

KINDS = ("gaussian", "t6", "lognormal")
STRUCTURE = [(0, 1, 2, 3), (0, 1, 2, 3), (0, 1, 2), (1, 2, 3), (0, 1), (2, 3), (0, 3)]


class Setting(NamedTuple):
    n: int
    widths: tuple
    sites: int = 0
    family_size: int = 1
    weighted: bool = False
    cells: float = 0.0
    whole_views: float = 0.0
    estimator: type = GCCA
    strength: float = 1.5


SETTINGS = {
    "5 sites and age": Setting(300, (6, 8), sites=5),
    "30 sites and age": Setting(150, (6, 8), sites=30),
    "sites, filter": Setting(400, (5, 6, 7), sites=5, estimator=IntersectionFilter),
    "sites and families": Setting(400, (6, 8), sites=5, family_size=4),
    "sites, wide": Setting(60, (50, 80), sites=6, strength=4),
    "weights": Setting(400, (6, 8), weighted=True),
    "weights, wide": Setting(60, (50, 80), weighted=True, strength=4),
    "20% of cells": Setting(400, (6, 8), cells=0.2),
    "20% of cells, few rows": Setting(120, (6, 8), cells=0.2),
    "30% of views, filter": Setting(600, (4, 5, 6), whole_views=0.3, estimator=IntersectionFilter),
    "20% of cells, wide": Setting(60, (50, 80), cells=0.2, strength=4),
    "30% of views, wide": Setting(80, (50, 80), whole_views=0.3, strength=4),
    "all together": Setting(800, (4, 5, 6), 5, 2, True, 0.1, 0.1),
}


def holed(rng, views, cells=0.0, whole_views=0.0):
    """Missing at random: the chance of a hole rises with one column, which is always there."""
    chance = 2 * special.expit(2 * (views[0][:, :1] - np.median(views[0][:, 0])))
    chance /= chance.mean()
    found = []
    for i, view in enumerate(views):
        gone = rng.random(view.shape) < cells * chance
        gone |= rng.random((len(view), 1)) < whole_views * chance * (i > 0)
        gone[:, 0] &= i > 0
        found.append(np.where(gone, np.nan, view))
    return found


def draw(rng, setting, kind, strengths):
    """The views, the arguments that go with them, and the true directions."""
    n, size, extras = setting.n, setting.family_size, {}
    rows, directions = planted(rng, n + n // size * (size > 1), setting.widths, strengths, kind)
    views, families = [view[:n] for view in rows], np.arange(n) // size
    if size > 1:
        extras["groups"] = families
        views = [(own + view[n:][families]) / np.sqrt(2) for own, view in zip(views, rows)]
    if setting.weighted:
        extras["sample_weight"] = rng.lognormal(0, 0.8, n)
    views = holed(rng, views, setting.cells, setting.whole_views)
    if setting.sites:
        sites, age = families % setting.sites, rng.normal(50, 10, n)
        extras["confounds"] = {"site": [f"site {s}" for s in sites], "age": age}
        design = np.column_stack([np.eye(setting.sites)[sites], age / 10])
        views = [v + design @ rng.standard_normal((design.shape[1], v.shape[1])) for v in views]
    return views, extras, directions


def fitted(setting, k, views, extras, **options):
    missing = "em" if setting.cells or setting.whole_views else "error"
    with warnings.catch_warnings(action="ignore"):
        return setting.estimator(k, missing=missing, **options).fit(views, **extras)


def rank_of(model):
    return model.rank_ if isinstance(model, GCCA) else model.ranks_.max()


def null_trial(rng, setting, kind):
    """Whether unrelated views get rank 0, and a p-value above 5%."""
    views, extras, _ = draw(rng, setting, kind, ())
    model = fitted(setting, "auto", views, extras)
    rank = rank_of(model)
    if isinstance(model, IntersectionFilter):
        model = fitted(setting, 1, views, extras)
    return rank == 0, model.permutation_test(views, n_resamples=99, **extras).pvalues[0] > 0.05


def angle(weights, direction, strength):
    covariance = np.eye(len(direction)) + strength**2 * direction @ direction.T
    return metrics.largest_angle(weights, direction, covariance)


def signal_trial(rng, setting, kind):
    """Whether one source gets its rank, a certificate and an interval that cover; the angles."""
    strength = setting.strength
    views, extras, directions = draw(rng, setting, kind, (strength,))
    model = fitted(setting, "auto", views, extras)
    right = rank_of(model) == 1
    if not right or not all(weights.size for weights in model.weights_):
        model = fitted(setting, 1, views, extras)
    error = angle(model.weights_[-1], directions[-1], strength)
    bound = model.certify(views, n_resamples=199, **extras).angles[-1]
    low, high = model.confidence_intervals(views, n_resamples=199, **extras).correlations[0]
    return right, error <= bound, low <= strength**2 / (1 + strength**2) <= high, error, bound


def accuracy_trial(rng, setting, mixed, kind="gaussian"):
    """The mean angle under EM, on the complete rows, and with each column's mean filled in.

    Unless ``mixed``, the columns of a view correlate only through the shared source.
    """
    full, directions = planted(rng, setting.n, setting.widths, (setting.strength,), kind)
    maps = [
        np.eye(p) + mixed * rng.standard_normal((p, p)) / np.sqrt(2 * p) for p in setting.widths
    ]
    views = holed(rng, list(map(np.matmul, full, maps)), setting.cells, setting.whole_views)
    means = [np.where(np.isnan(view), np.nanmean(view, axis=0), view) for view in views]
    found = []
    for missing, rows in (("em", views), ("drop", views), ("error", means)):
        try:
            weights = map(np.matmul, maps, GCCA(1, missing=missing).fit(rows).weights_)
        except ValueError:  # too few complete rows
            found.append(90.0)
            continue
        found.append(np.mean([angle(*pair, setting.strength) for pair in zip(weights, directions)]))
    return found


def structure_trial(rng, kind, n=5000):
    """Whether every view's dimensions are all given to the right sets of views."""
    rows, _ = planted(
        rng, n, (10, 12, 9, 11), rng.uniform(0.8, 1.5, len(STRUCTURE)), kind, STRUCTURE
    )
    views = [view @ rng.standard_normal((view.shape[1],) * 2) for view in rows]
    table = GCCA(1).fit(views).sharing(views)
    found = [
        (part.view, tuple(sorted((part.view, *part.shared_with))))
        for part in table[table["kind"] != "private"].itertuples()
        for _ in range(part.dimensions)
    ]
    return sorted(found) == sorted((i, members) for members in STRUCTURE for i in members)


def validity(runs, names):
    print("| setting | rows | rank 0 | level | right rank | certificate | width | interval |")
    print("|---" * 8 + "|")
    for name in names:
        cells = []
        for kind in KINDS:
            null = many(null_trial, runs, SETTINGS[name], kind).mean(axis=0)
            signal = many(signal_trial, runs, SETTINGS[name], kind)
            width = np.median(signal[:, 4]) / np.quantile(signal[:, 3], 0.95)
            right, covered, inside = (f"{100 * x:.0f}" for x in signal[:, :3].mean(axis=0))
            rates = f"{100 * null[0]:.0f}", f"{100 - 100 * null[1]:.0f}"
            bounded = np.median(signal[:, 4]) < 90
            if name.endswith("wide"):  # their error bars make other claims: see benchmarks.wide
                covered, inside, bounded = "-", "-", False
            cells.append((*rates, right, covered, f"{width:.1f}" if bounded else "-", inside))
        shape = f"{SETTINGS[name].n} x {SETTINGS[name].widths}"
        print(row(name, shape, *(" / ".join(column) for column in zip(*cells))), flush=True)


def accuracy(runs, _):
    print("| rows | missing | columns | EM | complete rows | means filled in |")
    print("|---" * 6 + "|")
    tall, wide = Setting(1000, (6, 8, 10)), Setting(100, (60, 90), strength=4)
    cases = [(tall, "cells", True, kind) for kind in KINDS]
    cases += [(tall, "cells", False, "gaussian"), (tall, "whole_views", True, "gaussian")]
    cases += [(wide, what, True, "gaussian") for what in ("cells", "whole_views")]
    for base, what, *law in cases:
        settings = [base._replace(**{what: share}) for share in (0.05, 0.15, 0.3)]
        angles = np.array([many(accuracy_trial, runs, s, *law).mean(axis=0) for s in settings])
        cells = (" / ".join(f"{a:.2f}" for a in method) for method in angles.T)
        columns = f"{law[1]}, {'correlated' if law[0] else 'independent'}"
        print(row(f"{base.n} x {base.widths}", what, columns, *cells), flush=True)


def structure(runs, _):
    print({kind: many(structure_trial, runs, kind).mean() for kind in KINDS})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (validity, accuracy, structure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    given = parser.parse_args()
    parts[given.part](given.runs, given.settings)
