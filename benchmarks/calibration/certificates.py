"""The coverage and width of ``certify``, beside the plain bootstrap."""

import warnings

import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from sklearn.base import clone

from benchmarks import real_data
from benchmarks.calibration.cells import REAL_CELLS, Real, RealCell, Synthetic, grid, random_cells
from benchmarks.calibration.running import row, seed_of
from benchmarks.calibration.truth import Truth, angle
from subcca import GCCA, Moments

FRESH_SEED = 2027
# The plain bootstrap refits, so it gets a tenth of the runs and few resamples.
PLAIN_SHARE, PLAIN_RESAMPLES, PLAIN_GROUPS = 10, 39, 300


def plain_bootstrap(rng, model, views):
    """The 95% quantile of the angle to refits on resampled rows, or on groups of tall ones."""
    if not min(weights.shape[1] for weights in model.weights_):
        return np.full(len(views), 90.0)
    twin = clone(model).set_params(n_components=len(model.canonical_correlations_))
    if not isinstance(model, GCCA):
        twin.set_params(pairwise_ranks=model.pairwise_ranks_)
    rows, widths = np.hstack([*views, np.ones((len(views[0]), 1))]), [v.shape[1] for v in views]
    if tall := len(rows) > 10 * PLAIN_GROUPS:
        products = np.array([part.T @ part for part in np.array_split(rows, PLAIN_GROUPS)])
    roots = [np.linalg.cholesky(np.cov(view.T) + 1e-12 * np.eye(view.shape[1])).T for view in views]
    angles = []
    for _ in range(PLAIN_RESAMPLES):
        if tall:
            counts = rng.multinomial(PLAIN_GROUPS, np.full(PLAIN_GROUPS, 1 / PLAIN_GROUPS))
            sums = np.tensordot(counts, products, 1)
            sums = (sums - np.outer(sums[-1], sums[-1]) / sums[-1, -1])[:-1, :-1]
            twin.fit(Moments.from_covariance(sums / len(rows), widths, len(rows)))
        else:
            chosen = rng.integers(len(rows), size=len(rows))
            twin.fit([view[chosen] for view in views])
        pairs = zip(roots, model.weights_, twin.weights_)
        angles.append([angle(root @ ours, root @ theirs) for root, ours, theirs in pairs])
    return np.quantile(angles, 0.95, axis=0, method="weibull")


def simulate(cell, runs, plain_runs=0):
    """The true errors, our certificates and the plain ones, (runs, views); and any shrinkage."""
    rng, other = (np.random.default_rng([seed_of(cell), stream]) for stream in (0, 1))
    population = Real(cell) if isinstance(cell, RealCell) else Synthetic(cell, rng)
    truth, errors, ours, plain = Truth(population.covariance, population.widths), [], [], []
    with warnings.catch_warnings(action="ignore"):
        for run in range(runs):
            views = population.sample(rng)
            model = cell.model().fit(views)
            errors.append(truth.errors(model))
            ours.append(model.certify(views, random_state=run).angles)
            if run < plain_runs:
                plain.append(plain_bootstrap(other, model, views))
    return np.array(errors), np.array(ours), np.array(plain), model.shrinkage_.any()


def covered(errors, bounds):
    return errors[: len(bounds)] <= bounds + 1e-5  # a whole view has the bound 0


def report(title, cells, runs):
    header = type(cells[0])._fields
    print(f"\n## {title}\n")
    print(row(*header, "ideal", "covers", "width", "says 90", "plain covers", "plain width"))
    print(row(*["---"] * (len(header) + 6)))
    work = (delayed(simulate)(cell, runs, max(runs // PLAIN_SHARE, 1)) for cell in cells)
    ours_cover, plain_cover, held, rest = [], [], [], []
    for cell, (errors, ours, plain, shrunk) in zip(
        cells, Parallel(-1, return_as="generator")(work)
    ):
        ideal = np.quantile(errors, 0.95, axis=0)
        widths, plain_widths = (
            (np.median(x, axis=0) + 1e-3) / (ideal + 1e-3) for x in (ours, plain)
        )
        ours_cover.append(covered(errors, ours).mean(axis=0).min())
        plain_cover.append(covered(errors, plain).mean())
        strict = (ideal > 1e-3) & (ideal < 20) & (not shrunk)
        held += [widths[strict].max()] if strict.any() else []
        rest += [widths[~strict].max()] if not strict.all() else []
        figures = (
            f"{ideal.min():.1f} to {ideal.max():.1f}",
            f"{ours_cover[-1]:.1%}",
            f"{widths.max():.2f}",
            f"{np.mean(ours >= 90):.0%}",
            f"{plain_cover[-1]:.0%}",
            f"{plain_widths.max():.2f}",
        )
        print(row(*cell, *figures), flush=True)
    print()
    for name, rates, count in (
        ("Our worst view", ours_cover, runs),
        ("The plain bootstrap's mean view", plain_cover, max(runs // PLAIN_SHARE, 1)),
    ):
        failed = np.sum(stats.binom.cdf(np.multiply(rates, count).round(), count, 0.93) < 0.01)
        print(
            f"- {name} covers {np.median(rates):.1%} in the median cell and {min(rates):.1%} in "
            f"the worst. {np.sum(np.less(rates, 0.93))} of {len(rates)} cells are under 93%, and "
            f"{failed} significantly so, at 1%."
        )
    for name, found in (("unshrunk, with an ideal under 20 degrees", held), ("other", rest)):
        if found:
            print(
                f"- Widest view that is {name}: {np.median(found):.2f} in the median of "
                f"{len(found)} cells, and at most {max(found):.2f}."
            )


def on_grid(runs):
    report("Certificates: the grid", grid(), runs)


def on_fresh_cells(runs):
    report("Certificates: fresh random cells", random_cells(20, FRESH_SEED), runs)


def on_real_rows(runs):
    if real_data.folder():
        report("Certificates: real rows", REAL_CELLS, runs)
