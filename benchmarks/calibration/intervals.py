"""The coverage of ``confidence_intervals``, beside the percentile bootstrap."""

import numpy as np
from sklearn.base import clone

from benchmarks.calibration.cells import Cell, Synthetic
from benchmarks.calibration.running import many, row, seed_of
from benchmarks.calibration.truth import Truth

KINDS = ("gaussian", "t6", "lognormal", "ordinal")
# Method, views, rows, rows per column, components, the weakest correlation, the gap below it.
SHAPES = [
    ("nuclear", 2, 100, 10, 1, 0.6, 1.0),
    ("nuclear", 2, 200, 10, 2, 0.5, 1.0),
    ("nuclear", 2, 200, 10, 3, 0.99, 0.0),
    ("nuclear", 2, 1000, 10, 2, 0.8, 0.3),
    ("nuclear", 2, 1000, 100, 1, 0.95, 1.0),
    ("nuclear", 3, 300, 10, 2, 0.5, 1.0),
    ("maxvar", 4, 400, 10, 1, 0.2, 1.0),
    ("sumcor", 3, 1000, 50, 3, 0.4, 0.02),
    ("ssqcor", 3, 600, 10, 1, 0.7, 1.0),
    ("filter", 3, 600, 20, 2, 0.6, 1.0),
]


def cell_of(shape, kind):
    method, views, n, ratio, k, weakest, gap = shape
    return Cell(method, views, n, ratio, "correlated", k, weakest, gap, "even", kind, "given", "0")


def trial(cell, plain_share=0.0):
    """A function of a generator that gives one run's coverages, identification and width."""
    population = Synthetic(cell, np.random.default_rng(seed_of(cell)))
    truth = Truth(population.covariance, population.widths)

    def within(values, limits):
        return (limits[..., 0] - 1e-9 <= values) & (values <= limits[..., 1] + 1e-9)

    def run(rng, _):
        views = population.sample(rng)
        model = cell.model().fit(views)
        found, true = model.confidence_intervals(views), truth.fit(model)
        pairs = zip(truth.colourings, model.weights_, true.weights_)
        signs = [np.sign(np.sum((root @ a) * (root @ b), axis=0)) for root, a, b in pairs]
        loadings, weights = (
            np.mean(
                np.concatenate([within(x * s, ends) for x, s, ends in zip(values, signs, limits)])
            )
            for values, limits in ((true.loadings_, found.loadings), (true.weights_, found.weights))
        )
        plain = np.nan
        if rng.random() < plain_share:
            resamples = (rng.integers(cell.n, size=cell.n) for _ in range(39))
            refits = (clone(model).fit([view[rows] for view in views]) for rows in resamples)
            first = [refit.canonical_correlations_[0] for refit in refits]
            plain = min(first) <= true.canonical_correlations_[0] <= max(first)
        width = np.diff(found.correlations[0])[0]
        correlations = within(true.canonical_correlations_, found.correlations)
        return [loadings, weights, plain, np.mean(found.identified), width, *correlations]

    return run


def main(runs):
    header = "method", "rows x widths", "k, weakest, gap", "correlations", "loadings", "weights"
    print(row(*header, "percentile bootstrap", "identified", "width"), row(*["---"] * 9), sep="\n")
    for shape in SHAPES:
        cells = [cell_of(shape, kind) for kind in KINDS]
        means = np.array([np.nanmean(many(trial(c, 0.1), runs, c), axis=0) for c in cells])
        shares = [means[:, 5:].min(axis=1), *means.T[:4]]
        columns = [", ".join(f"{100 * x:.0f}" for x in column) for column in shares]
        size = f"{cells[0].n:,} x {cells[0].widths}"
        print(row(shape[0], size, shape[4:], *columns, f"{means[0, 4]:.2g}"), flush=True)
