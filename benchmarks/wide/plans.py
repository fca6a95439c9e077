"""Plans under shrinkage, beside the n that simulation finds: python -m benchmarks.wide.plans"""

import sys
import time
import warnings

import numpy as np
from joblib import Parallel, delayed

from benchmarks import timing
from benchmarks.calibration.running import seed_of
from subcca import GCCA, sample_size

POWER, PILOTS = 0.8, 9
# The widths, each view's rate of decay, the true correlation, and the held-out one to reach.
GRID = [
    ((4950, 40), (1, 1), 0.6, 0.3),
    ((2000, 500), (1, 1), 0.8, 0.5),
    ((1000, 1000), (1.5, 1.5), 0.6, 0.4),
    ((3000, 100), (0.8, 0.5), 0.9, 0.5),
    ((300, 200), (0, 0), 0.9, 0.5),
    ((1500, 600, 50), (1.2, 1, 0.5), 0.7, 0.45),
]
FRESH = [
    ((2500, 25), (1.3, 0.7), 0.7, 0.5),
    ((800, 400), (0.7, 0.9), 0.95, 0.65),
    ((600, 600, 300, 300), (1, 1, 1.4, 0.6), 0.6, 0.35),
]


class Population:
    """Variances that fall as a power, rotated onto the columns; true scores of random weights."""

    def __init__(self, rng, widths, decays, rho):
        self.rho, self.parts = rho, []
        for width, decay in zip(widths, decays):
            deviations = np.arange(1, width + 1) ** (-decay / 2)
            direction = deviations * rng.choice([-1, 1], width)
            self.parts.append(
                (deviations, direction / np.linalg.norm(direction), rng.permutation(width))
            )

    def sample(self, rng, n):
        common, views = rng.standard_normal(n), []
        for deviations, direction, order in self.parts:
            z = rng.standard_normal((n, len(direction)))
            score = self.rho**0.5 * common + (1 - self.rho) ** 0.5 * rng.standard_normal(n)
            z += np.outer(score - z @ direction, direction)
            views.append(_hartley((z * deviations)[:, order]))
        return views

    def held_out(self, model):
        cosines = []
        for (deviations, direction, order), W in zip(self.parts, model.weights_):
            w = _hartley(W.T)[0][order.argsort()] * deviations
            cosines.append(w @ direction / np.linalg.norm(w))
        return self.rho * np.outer(cosines, cosines)[np.triu_indices(len(cosines), 1)].mean()


def _hartley(rows):
    """A rotation that is its own inverse, and gives all columns about the same variance."""
    spectrum = np.fft.fft(rows, norm="ortho")
    return spectrum.real - spectrum.imag


def simulated(outcome, target, guess, runs):
    """Where the mean outcome crosses the target, by steps of 1.3 and interpolation."""

    def mean(n):
        return np.mean([outcome(round(n)) for _ in range(runs)])

    n, value = guess, mean(guess)
    step = 1.3 if value < target else 1 / 1.3
    while ((following := mean(n * step)) < target) == (value < target):
        n, value = n * step, following
    return round(n * step ** ((target - value) / (following - value)))


def measure(cell, runs):
    widths, decays, rho, target = cell
    population = Population(rng := np.random.default_rng(seed_of(cell)), widths, decays, rho)

    def is_found(n):
        views = population.sample(rng, n)
        return GCCA(1).fit(views).permutation_test(views, n_resamples=39).pvalues[0] <= 0.05

    def held_out(n):
        return population.held_out(GCCA(1).fit(population.sample(rng, n)))

    row, longest = {"widths": widths, "decay": decays, "true, held out": f"{rho}, {target}"}, 0
    with warnings.catch_warnings(action="ignore"):
        goals = {"power": (POWER, is_found, runs), "held_out": (target, held_out, runs // 4)}
        for name, (value, outcome, count) in goals.items():
            planned = sample_size(widths, [rho], spectra=decays, **{name: value})
            row[name] = [simulated(outcome, value, planned, count), planned]
        # A pilot that barely has the power often finds nothing, so these have a fifth more rows.
        row["pilot"], plans = round(1.2 * row["power"][0]), []
        for _ in range(PILOTS):
            model = GCCA(1).fit(views := population.sample(rng, row["pilot"]))
            start = time.perf_counter()
            plans.append([model.sample_size(X=views, **{x: goals[x][0]}).n for x in goals])
            longest = max(longest, (time.perf_counter() - start) / 2)
    for name, from_pilots in zip(goals, np.median(plans, axis=0)):
        row[name] = ", ".join(f"{n:.0f}" for n in (*row[name], from_pilots))
    return row | {"seconds": longest}


if __name__ == "__main__":
    cells, runs = {"grid": GRID, "fresh": FRESH}[sys.argv[1]], int((sys.argv[2:] or [40])[0])
    timing.table(Parallel(-1, return_as="generator")(delayed(measure)(c, runs) for c in cells))
