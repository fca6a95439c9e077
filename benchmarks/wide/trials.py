"""What is measured in one cell."""

import numpy as np

from benchmarks.calibration.running import many
from benchmarks.wide.cells import draw
from subcca import GCCA

RESAMPLES = 99


def fitted(cell, n_components, views, extras):
    missing = "em" if cell.rows == "missing" else "error"
    return GCCA(n_components, missing=missing).fit(views, **extras)


def rank_and_null_pvalue(rng, cell):
    """The default rank, and the p-value of the first component past the true ones."""
    views, extras, _ = draw(rng, cell)
    test = fitted(cell, cell.shared + 1, views, extras).permutation_test(
        views, n_resamples=RESAMPLES, random_state=rng, **extras
    )
    return fitted(cell, "auto", views, extras).rank_, test.pvalues[-1]


def fresh_correlation(rng, cell):
    """Of the weakest true component on fresh rows, as a mean over the pairs of views."""
    views, extras, fresh = draw(rng, cell, n_fresh=300)
    weights = fitted(cell, cell.shared, views, extras).weights_
    scores = np.array([rows @ own for rows, own in zip(fresh, weights)])
    pairs = np.triu_indices(len(views), 1)
    return min(np.corrcoef(component)[pairs].mean() for component in scores.transpose(2, 0, 1))


def measure(cell, runs):
    """Larger cells get a half or a quarter of the runs."""
    runs //= 4 if cell.n > 300 else 2 if cell.n > 60 or sum(cell.widths) > 20_000 else 1
    ranks, pvalues = many(rank_and_null_pvalue, runs, cell, n_jobs=1).T
    fresh = f"{np.median(many(fresh_correlation, 9, cell, n_jobs=1)):.2f}" if cell.shared else ""
    shares = (ranks > cell.shared, ranks == cell.shared, pvalues <= 0.05)
    return runs, fresh, *(f"{100 * share.mean():.3g}" for share in shares)
