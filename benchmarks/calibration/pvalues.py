"""The level and power of ``permutation_test``, beside plain permutation and Wilks' test."""

from contextlib import suppress

import numpy as np

from benchmarks.calibration.running import many, row
from benchmarks.simulate import KINDS, planted
from subcca import GCCA, IntersectionFilter, classical_test

RESAMPLES = 199
# Estimator, rows, widths, strong sources, and rows in a family.
LEVEL_CELLS = [
    (GCCA, 40, (3, 3), 1, 1),
    (GCCA, 40, (120, 21), 0, 1),
    (GCCA, 40, (120, 21), 2, 1),
    (GCCA, 100, (10, 10), 0, 1),
    (GCCA, 100, (10, 10), 1, 1),
    (GCCA, 100, (10, 10), 3, 1),
    (GCCA, 100, (40, 30), 2, 1),
    (GCCA, 100, (60, 40, 20), 1, 1),
    (GCCA, 300, (8, 8, 8, 8), 2, 1),
    (GCCA, 500, (10, 10, 10), 0, 1),
    (GCCA, 500, (10, 10, 10), 3, 1),
    (GCCA, 3000, (20, 20), 2, 1),
    (IntersectionFilter, 300, (8, 8, 8), 2, 1),
    (GCCA, 300, (10, 10), 0, 3),
    (GCCA, 300, (10, 10), 2, 3),
    (GCCA, 2000, (5, 5, 5), 1, 100),
    (GCCA, 300, (4, 4), 1, 30),
]
# Rows, widths, and the one correlation, chosen for a power near one half.
POWER_CELLS = [
    (30, (1, 1), 0.38),
    (50, (3, 3), 0.45),
    (100, (10, 1), 0.32),
    (100, (10, 10), 0.52),
    (100, (30, 20), 0.8),
    (500, (10, 10), 0.24),
    (2000, (2, 2), 0.06),
    (2000, (40, 20), 0.17),
]


def sample(rng, n, widths, sources, family, kind):
    """The members of a family share 70% of their variance."""
    strengths = np.linspace(1.2, 0.9, sources) * max(3, 8 * np.sqrt(max(widths) / n))
    views = planted(rng, n + n // family * (family > 1), widths, strengths, kind)[0]
    if family == 1:
        return views, None
    groups = np.arange(n) // family
    return [0.3**0.5 * view[:n] + 0.7**0.5 * view[n:][groups] for view in views], groups


def plain_permutation(rng, model, views):
    """Shuffle each view's rows, and compare each MAXVAR eigenvalue with those of the shuffles."""
    whitened = []
    for view, c in zip(views, model.shrinkage_):
        view = (view - view.mean(axis=0)) / (view.std(axis=0) + 1e-12)
        left, sizes, _ = np.linalg.svd(view, full_matrices=False)
        whitened.append(left * sizes / np.sqrt((1 - c) * sizes**2 + (c + 1e-12) * len(view)))
    k, own = len(model.canonical_correlations_), np.hstack(whitened)
    within = np.diag(np.sum(own**2, axis=0))

    def last(rows):
        return np.linalg.eigvalsh(rows.T @ rows - within)[-k]

    null = [last(np.hstack([rng.permutation(view) for view in whitened])) for _ in range(19)]
    return (1 + np.sum(np.array(null) >= last(own))) / 20


def first_null(rng, cell, kind):
    """Whether ours and the plain test reject the first null component, and ours all the others."""
    estimator, n, widths, sources, family = cell
    model = None
    while model is None:
        views, groups = sample(rng, n, widths, sources, family, kind)
        with suppress(ValueError):  # sparse counts can vary in too few dimensions
            model = estimator(sources + 1).fit(views)
    found = model.permutation_test(views, n_resamples=RESAMPLES, groups=groups, random_state=rng)
    rejected = found.pvalues <= 0.05
    return rejected[-1], plain_permutation(rng, model, views) <= 0.05, rejected[:-1].all()


def detections(rng, n, widths, correlation):
    views = planted(rng, n, widths, [np.sqrt(correlation / (1 - correlation))])[0]
    ours = GCCA(1).fit(views).permutation_test(views, random_state=rng).pvalues[0]
    return ours <= 0.05, classical_test(views).pvalues[0] <= 0.05


def main(runs):
    print(row("estimator", "rows x widths", "strong", "family", "ours", "plain", "strong found"))
    print(row(*["---"] * 7))
    for cell in LEVEL_CELLS:
        rates = np.array([many(first_null, runs, cell, kind).mean(axis=0) for kind in KINDS])
        shares = (", ".join(f"{100 * x:.3g}" for x in column) for column in rates.T)
        print(row(cell[0].__name__, f"{cell[1]:,} x {cell[2]}", *cell[3:], *shares), flush=True)
    print("", row("rows x widths", "correlation", "ours", "Wilks"), row(*["---"] * 4), sep="\n")
    for n, widths, correlation in POWER_CELLS:
        powers = many(detections, runs, n, widths, correlation).mean(axis=0)
        print(
            row(f"{n:,} x {widths}", correlation, *(f"{100 * x:.1f}" for x in powers)), flush=True
        )
