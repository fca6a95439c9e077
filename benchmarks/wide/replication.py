"""Cross-fitted error bars: python -m benchmarks.wide.replication grid|fresh [RUNS]"""

import sys
import warnings
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from scipy import linalg

from benchmarks import timing
from benchmarks.calibration.running import seed_of
from benchmarks.wide import cells, trials
from subcca._estimators.linear import result_of
from subcca._input.rows import RowArguments
from subcca._model.certify import certify
from subcca._model.crossfit import CrossFit
from subcca._model.evidence import evidence_for
from subcca._model.features import feature_test

RATE = 0.1
# Samples share a population, and its fresh rows, which cost more to draw than a fit does.
_MOST_CELLS, _FRESH_ROWS = 2**26, 1200


def samples(rng, cell, count):
    """Views and row arguments; then fresh rows, the true factors, and the columns that have any."""
    n, width = cell.n, sum(cell.widths)
    n_fresh = max(_FRESH_ROWS, 6 * n)
    while count:
        size = min(max(_MOST_CELLS // width // n, 1), 10, count)
        views, extras, fresh, factors, loadings = cells.draw_with_truth(
            rng, cell._replace(n=n * size), n_fresh
        )
        for rows in np.split(np.arange(n * size), size):
            own = {
                name: {c: x[c][rows] for c in x} if isinstance(x, dict) else x[rows]
                for name, x in extras.items()
            }
            truth = factors[rows], factors[n * size :], [x.any(axis=0) for x in loadings]
            yield [view[rows] for view in views], own, fresh, *truth
        count -= size


def true_angles(scores, count, factors=None):
    """From each view's first scores to the others' first scores, or to the factors if closer.

    Either is at least the angle to everything that the view shares.
    """
    first = [values[:, :count] - values[:, :count].mean(axis=0) for values in scores]
    spans = [[np.hstack(first[:i] + first[i + 1 :])] for i in range(len(first))]
    if factors is not None and factors.shape[1] >= count:
        spans = [[*span, factors - factors.mean(axis=0)] for span in spans]
    return np.degrees(
        [min(linalg.subspace_angles(x, s)[0] for s in span) for x, span in zip(first, spans)]
    )


def trial(cell, views, extras, fresh, factors, fresh_factors, related):
    """Lists of outcomes, by name. The error bars share one set of refits, as in ``summary``."""
    model = trials.fitted(cell, "auto", views, extras)
    if not model.rank_:
        return {"false discoveries": [0]}
    result, scores = result_of(model), [x @ W for x, W in zip(fresh, model.weights_)]
    pairs = np.triu_indices(len(views), 1)
    truth = np.array([np.corrcoef(x)[pairs].mean() for x in np.transpose(scores, (2, 0, 1))])
    source = result.open(views, RowArguments(**extras), "GCCA")
    with evidence_for(result, source, trials.RESAMPLES, 1, 0) as evidence:
        low, high = evidence.held_out_intervals(0.95).T
        certificate = certify(evidence, 0.95, "cross-fit")
        found = np.hstack(feature_test(evidence, None).qvalues) <= RATE
        related, held_out = np.hstack(related), evidence.cross_fit.held_out
        outcomes = {
            "interval covers": (low <= truth) & (truth <= high),
            "false discoveries": [np.sum(found & ~related) / max(found.sum(), 1)],
        }
        if held_out.correlations.min() > 0.8 and model.rank_ == cell.shared:
            known = replace(
                held_out,
                scores=0 * held_out.scores
                + factors[evidence.rows.positions].reshape(-1, cell.shared),
            )
            vars(evidence)["cross_fit"] = CrossFit(known, known, known, np.eye(cell.shared)[None])
            best = np.hstack(feature_test(evidence, None).qvalues) <= RATE
            outcomes["columns found"] = [(np.sum(found & related), np.sum(best & related))]
    bounds = certificate.by_components[(count := max(certificate.n_certified, 1)) - 1]
    outcomes["bound covers"] = bounds >= true_angles(scores, count, fresh_factors)
    outcomes["strictly"] = bounds >= true_angles(scores, count)
    if truth[0] >= 0.8:
        outcomes["excess"] = certificate.by_components[0] - np.degrees(np.arccos(truth[0]))
    return outcomes


def share_found(counts):
    ours, best = np.sum(counts, axis=0)
    return ours / max(best, 1)


def measure(cell, runs):
    """Large cells get half the runs."""
    runs //= 2 if cell.n * sum(cell.widths) > 2 * 10**6 else 1
    with warnings.catch_warnings(action="ignore"):
        found = [trial(cell, *x) for x in samples(np.random.default_rng(seed_of(cell)), cell, runs)]

    def pooled(name, statistic=np.mean, form=".1%"):
        values = [x for outcomes in found for x in outcomes.get(name, ())]
        return format(statistic(values), form) if values else ""

    # Proportions add up to 1, so every column is related to the factors.
    return dict(zip(("rows x widths", "factors", "rows"), str(cell).split(" | "))) | {
        "runs": runs,
        **{name: pooled(name) for name in ("interval covers", "bound covers", "strictly")},
        "excess": pooled("excess", np.median, ".0f"),
        "false discoveries": pooled("false discoveries") * (cell.law != "proportions"),
        "columns found": pooled("columns found", share_found, ".0%"),
    }


if __name__ == "__main__":
    runs = int(sys.argv[2]) if sys.argv[2:] else 60
    tasks = (delayed(measure)(cell, runs) for cell in cells.read(sys.argv[1]) if cell.shared)
    timing.table(Parallel(-1, return_as="generator")(tasks))
