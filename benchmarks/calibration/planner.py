"""``sample_size`` beside the n that simulation finds, and plans from pilots beside the truth's."""

import time

import numpy as np
from scipy import special

from benchmarks.calibration.running import many, row
from benchmarks.simulate import planted
from subcca import GCCA, Moments, sample_size

# Widths, correlations, components wanted, and degrees.
ANGLE_CELLS = [
    ((10, 10), (0.7, 0.5), 2, 10),
    ((2, 2), (0.3,), 1, 15),
    ((5, 5), (0.95,), 1, 10),
    ((5, 40), (0.6, 0.55), 1, 20),
    ((50, 20), (0.4,), 1, 45),
    ((60, 60), (0.9, 0.8, 0.7), 3, 25),
    ((10, 10, 10), (0.7, 0.5), 2, 10),
    ((4, 12, 40), (0.5, 0.4, 0.3), 2, 30),
    ((8, 8, 8, 8, 8), (0.3,), 1, 30),
    ((3, 3), (0.6, 0.58), 1, 10),
    ((20, 20, 20), (0.5, 0.42), 1, 35),
    ((6, 6, 6, 6), (0.8, 0.7, 0.6, 0.5), 4, 5),
]
# Widths, correlations, and power.
POWER_CELLS = [
    ((1, 1), (0.3,), 0.8),
    ((10, 10), (0.7, 0.3), 0.8),
    ((30, 5), (0.4,), 0.9),
    ((30, 30), (0.5,), 0.5),
    ((6, 6, 6), (0.25,), 0.8),
    ((4, 8, 8, 16), (0.6, 0.2), 0.9),
]
# Pilot rows, widths, correlations, and the kind of row.
PILOT_CELLS = [
    (200, (10, 10), (0.7, 0.6), "gaussian"),
    (300, (40, 30), (0.7,), "gaussian"),
    (300, (8, 8, 8), (0.6, 0.4), "gaussian"),
    (500, (10, 10), (0.7, 0.6), "t6"),
    (200, (10, 10), (), "gaussian"),
    (200, (10, 10), (), "t6"),
]
_STEP = 1.15


def largest_angle(rng, widths, correlations, k, n):
    """Of one fit on Gaussian rows, whose moments are drawn by Bartlett's decomposition."""
    size, starts = sum(widths), np.cumsum([0, *widths[:-1]])
    covariance = np.eye(size)
    for a, t in enumerate(correlations):
        covariance[np.ix_(starts + a, starts + a)] = np.where(np.eye(len(widths)), 1, t)
    root = np.tril(rng.standard_normal((size, size)), -1)
    root = np.linalg.cholesky(covariance) @ (
        root + np.diag(rng.chisquare(n - 1 - np.arange(size)) ** 0.5)
    )
    model = GCCA(k, shrinkage=0).fit(Moments.from_covariance(root @ root.T / (n - 1), widths, n))
    sines = [np.linalg.norm(np.linalg.qr(weights)[0][k:], 2) for weights in model.weights_]
    return np.degrees(np.arcsin(min(max(sines), 1)))


def strengths(correlations):
    return np.sqrt(np.divide(correlations, np.subtract(1, correlations)))


def detected(rng, widths, correlations, n):
    views = planted(rng, n, widths, strengths(correlations))[0]
    model = GCCA(len(correlations), shrinkage=0).fit(views)
    return model.permutation_test(views, n_resamples=199, random_state=rng).pvalues[-1] <= 0.05


def crossing(measure, planned, goal):
    """The n at which a line through measurements on either side of the plan meets the goal."""
    sizes = np.round(planned * _STEP ** np.array([-1, 1])).astype(int)
    values = [measure(int(n)) for n in sizes]
    return np.exp(np.polyval(np.polyfit(values, np.log(sizes), 1), goal))


def pilot(rng, n, widths, correlations, kind):
    views = planted(rng, n, widths, strengths(correlations), kind)[0]
    model = GCCA(max(len(correlations), 1)).fit(views)
    plan = model.sample_size(angle=10, X=None if kind == "gaussian" else views)
    naive = sample_size(widths, model.canonical_correlations_, 10)
    return plan.n, plan.low, plan.high, naive


def timed(**arguments):
    start = time.perf_counter()
    return sample_size(**arguments), time.perf_counter() - start


def main(runs):
    print(row("widths", "correlations", "target", "planned", "simulated", "ratio", "seconds"))
    print(row(*["---"] * 7))

    def report(widths, correlations, target, planned, simulated, seconds):
        figures = (
            f"{planned:,}",
            f"{simulated:,.0f}",
            f"{planned / simulated:.2f}",
            f"{seconds:.2f}",
        )
        print(row(widths, correlations, target, *figures), flush=True)

    for widths, correlations, k, angle in ANGLE_CELLS:
        n, seconds = timed(widths=widths, correlations=correlations, angle=angle, n_components=k)

        def quantile(n, cell=(widths, correlations, k)):
            return np.log(np.quantile(many(largest_angle, 5 * runs, *cell, n), 0.95))

        found = crossing(quantile, n, np.log(angle))
        report(widths, correlations, f"{k} within {angle} degrees", n, found, seconds)
    for widths, correlations, power in POWER_CELLS:
        n, seconds = timed(widths=widths, correlations=correlations, power=power)

        def rate(n, cell=(widths, correlations)):
            return special.ndtri(many(detected, 2 * runs, *cell, n).mean())

        report(
            widths,
            correlations,
            f"power {power}",
            n,
            crossing(rate, n, special.ndtri(power)),
            seconds,
        )
    header = "pilot", "correlations", "rows", "finite", "median / needed", "uncorrected", "in range"
    print("", row(*header), row(*["---"] * 7), sep="\n")
    for cell in PILOT_CELLS:
        n, widths, correlations, kind = cell
        best, low, high, naive = many(pilot, runs // 4, *cell).T
        figures = [""] * 3
        if correlations:
            # A shared t6 scale doubles every fourth moment, and so the rows that are needed.
            needed = sample_size(widths, correlations, 10) * (2 if kind == "t6" else 1)
            ratios = (f"{np.median(x) / needed:.2f}" for x in (best, naive))
            figures = [*ratios, f"{np.mean((low <= needed) & (needed <= high)):.0%}"]
        finite = f"{np.isfinite(best).mean():.0%}"
        print(row(f"{n} x {widths}", correlations or "none", kind, finite, *figures), flush=True)
