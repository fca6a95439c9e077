"""Ranks and error bars on rows that depend on each other.

python -m benchmarks.dependent [grid | fresh | power | real] [RUNS]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import ndimage, signal

from benchmarks import real_data
from benchmarks.calibration.running import many, row
from benchmarks.simulate import planted, uncorrelated
from subcca import GCCA, metrics

BURN_IN = 600
# The process and its parameter, the innovations, the rows and the widths.
GRID = [
    *(("ar", phi, "gaussian", 500, (10, 10)) for phi in (0.2, 0.5, 0.9, 0.99, -0.7)),
    ("ar", 0.5, "t6", 500, (10, 10)),
    ("ar", 0.5, "lognormal", 500, (10, 10)),
    ("ar", 0.5, "gaussian", 100, (5, 5)),
    ("ar", 0.9, "gaussian", 5000, (10, 10)),
    ("ar", 0.7, "t6", 2000, (8, 8, 8)),
    ("ar", 0.99, "gaussian", 100_000, (5, 5)),
    ("unlike", 0.95, "gaussian", 1000, (10, 10)),
    ("average", 5, "gaussian", 500, (10, 10)),
    ("smooth", 3, "gaussian", 2000, (10, 10)),
    ("band", 0.1, "gaussian", 1000, (10, 10)),
    ("walk", 1, "gaussian", 500, (10, 10)),
    *(("repeats", r, "gaussian", n, (10, 10)) for r, n in ((2, 500), (5, 1000), (20, 4000))),
    ("repeats", 5, "t6", 500, (10, 10)),
    ("copies", 3, "gaussian", 600, (10, 10)),
    ("copies", 2, "lognormal", 100_000, (5, 5)),
    ("ar", 0.5, "gaussian", 100, (1000, 500)),
    ("ar", 0.9, "t6", 100, (1000, 500)),
    ("ar", 0.7, "gaussian", 200, (60, 60)),
    ("smooth", 2, "gaussian", 100, (1000, 500)),
    ("band", 0.1, "gaussian", 150, (500, 500)),
    ("walk", 1, "gaussian", 100, (1000, 500)),
    ("repeats", 3, "gaussian", 120, (1000, 500)),
    ("copies", 2, "gaussian", 100, (1000, 500)),
]
FRESH = [
    ("ar", 0.35, "lognormal", 300, (6, 12)),
    ("ar", 0.8, "t6", 3000, (20, 5, 5)),
    ("ar", -0.5, "gaussian", 120, (700, 300)),
    ("unlike", 0.8, "t6", 400, (6, 6)),
    ("average", 12, "lognormal", 6000, (8, 8)),
    ("band", 0.3, "gaussian", 600, (15, 7)),
    ("walk", 1, "t6", 3000, (4, 4, 4)),
    ("repeats", 8, "gaussian", 1600, (6, 14)),
    ("repeats", 4, "lognormal", 160, (400, 800)),
    ("copies", 5, "t6", 1500, (7, 7, 7)),
]


def dependent(rng, process, value, kind, n, width):
    """Uncorrelated columns of unit variance, each of which follows the process down the rows."""
    if process in ("repeats", "copies"):
        subjects = uncorrelated(rng, n // value, width, kind)
        if process == "copies":
            return subjects[rng.integers(len(subjects), size=n)]
        return 0.8**0.5 * subjects.repeat(value, 0) + 0.2**0.5 * uncorrelated(rng, n, width, kind)
    if process == "walk":
        return uncorrelated(rng, n, width, kind).cumsum(axis=0) * np.sqrt(6 / n)
    impulse = np.zeros((2 * BURN_IN, width))
    impulse[BURN_IN // 2] = 1
    values = rng.uniform(0, value, width) if process == "unlike" else value
    rows = _filtered(process, values, uncorrelated(rng, n + 2 * BURN_IN, width, kind))
    return rows[BURN_IN:-BURN_IN] / np.linalg.norm(_filtered(process, values, impulse), axis=0)


def _filtered(process, value, rows):
    if process == "unlike":
        return np.column_stack([_filtered("ar", *pair) for pair in zip(value, rows.T)])
    if process == "ar":
        return signal.lfilter([1], [1, -value], rows, axis=0)
    if process == "average":
        return ndimage.uniform_filter1d(rows, value, axis=0)
    if process == "smooth":
        return ndimage.gaussian_filter1d(rows, value, axis=0)
    band = signal.butter(3, [value, 3 * value], "bandpass", output="sos")
    return signal.sosfilt(band, rows, axis=0)


def views_of(rng, cell, strength):
    """Views that share one source of this strength along their first columns, or nothing."""
    *process, widths = cell
    source, *views = np.split(
        dependent(rng, *process, 1 + sum(widths)), np.cumsum([1, *widths[:-1]]), 1
    )
    return [view + strength * source * (np.arange(view.shape[1]) == 0) for view in views]


def null_trial(rng, *cell):
    """Whether the rank is above 0, and whether the first p-value is at most 5%."""
    model = GCCA().fit(views := views_of(rng, cell, 0))
    return model.rank_ > 0, model.permutation_test(views, n_resamples=99).pvalues[0] <= 0.05


def certificate_trial(rng, *cell):
    """The first view's true angle and its bound, at a correlation of 0.8."""
    model = GCCA(1).fit(views := views_of(rng, cell, 2))
    truth = np.eye(len(model.weights_[0]))[:, :1]
    covariance = np.eye(len(truth)) + 4 * truth @ truth.T
    angle = metrics.largest_angle(model.weights_[0], truth, covariance)
    return angle, model.certify(views, n_resamples=199).angles[0]


def power_trial(rng, kind, n, widths, strength):
    views = planted(rng, n, widths, (strength,), kind)[0]
    return [GCCA(dependence=dependence).fit(views).rank_ > 0 for dependence in ("auto", "none")]


def print_cells(cells, runs):
    print(
        row(
            "rows",
            "shape",
            "runs",
            "false rank",
            "p <= 5%",
            "covered",
            "ideal, degrees",
            "over the ideal",
        )
    )
    print("|---" * 8 + "|")
    for cell in cells:
        process, value, kind, n, widths = cell
        count = runs // (4 if n >= 100_000 else 1)
        false_rank, significant = many(null_trial, count, *cell).mean(axis=0)
        bounds = ["-"] * 3
        if n > sum(widths) and process != "walk":  # else no solution exists to bound the angle to
            angles, bound = many(certificate_trial, count, *cell).T
            ideal = np.quantile(angles, 0.95)
            bounds = [
                f"{np.mean(angles <= bound):.0%}",
                f"{ideal:.1f}",
                f"{np.median(bound) / ideal:.2f}",
            ]
        rates = f"{false_rank:.1%}", f"{significant:.1%}"
        print(
            row(f"{process} {value}, {kind}", f"{n:,} x {widths}", count, *rates, *bounds),
            flush=True,
        )


def print_power(runs):
    print(row("independent rows", "shape", "found", 'with "none"') + "\n" + "|---" * 4 + "|")
    for kind in ("gaussian", "t6", "lognormal"):
        for n, widths, strength in [(500, (10, 10), 0.65), (100, (1000, 500), 2.6)]:
            rates = many(power_trial, runs, kind, n, widths, strength).mean(axis=0)
            print(row(kind, f"{n} x {widths}", *(f"{rate:.1%}" for rate in rates)), flush=True)


def lap_residuals():
    """Mortality and pollution, less a trend and three annual harmonics."""
    views = real_data.read("lap", ("mortality", "pollution"))
    weeks = np.arange(len(views[0]))
    phases = np.outer(weeks, [1, 2, 3]) * 2 * np.pi / 52.18
    design = np.column_stack([np.ones(len(weeks)), weeks, np.cos(phases), np.sin(phases)])
    return [view - design @ np.linalg.lstsq(design, view)[0] for view in views]


def print_real():
    mortality, pollution = lap_residuals()
    sorted_files = {name: real_data.read(name) for name in ("mfeat", "breast_tcga", "nutrimouse")}
    sorted_files["liver_toxicity"] = real_data.read("liver_toxicity", ("gene", "clinic"))
    results = {}
    for dependence in ("auto", "none"):
        model, shifts = GCCA(dependence=dependence), range(30, 481, 2)
        related = [model.fit([mortality, np.roll(pollution, s, 0)]).rank_ > 0 for s in shifts]
        results[dependence] = {
            "lap, shifts called related": f"{np.mean(related):.1%}",
            "lap, rank": model.fit([mortality, pollution]).rank_,
            **{f"{name}, rank": model.fit(X).rank_ for name, X in sorted_files.items()},
        }
    print(pd.DataFrame(results))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    part = sys.argv[1] if sys.argv[1:] else "grid"
    runs = int(sys.argv[2]) if sys.argv[2:] else 200
    if part in ("grid", "fresh"):
        print_cells(GRID if part == "grid" else FRESH, runs)
    else:
        print_power(runs) if part == "power" else print_real()
