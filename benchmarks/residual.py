"""The proven bound beside the true error: python -m benchmarks.residual"""

import numpy as np

from benchmarks import timing
from benchmarks.calibration.running import many
from benchmarks.calibration.truth import Truth
from subcca import GCCA, datasets

CELLS = [(2000, 10, (0.8,)), (20_000, 30, (0.7, 0.6, 0.5)), (100_000, 10, (0.8,))]
FRESH = [(500, 5, (0.9, 0.8)), (5000, 40, (0.6,))]


def trial(rng, n, width, correlations):
    population = datasets.two_views(correlations, (width, width), random_state=0)
    model = GCCA(len(correlations), dependence="none").fit(views := population.sample(n, rng).views)
    error = Truth(population.moments.covariance, population.widths).errors(model)[0]
    return error, model.certify(views, method="wedin").angles[0]


def measure(*cell):
    errors, bounds = many(trial, 200, *cell).T
    ideal, bound = np.quantile(errors, 0.95), np.median(bounds)
    row = {"rows x widths": f"{cell[0]:,} x {(cell[1],) * 2}", "correlations": cell[2]}
    row |= {"ideal": ideal, "bound": bound, "width": bound / ideal}
    return row | {"covers": f"{np.mean(errors <= bounds):.0%}"}


if __name__ == "__main__":
    timing.table(measure(*cell) for cell in CELLS + FRESH)
