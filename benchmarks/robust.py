"""Fits on rows of which some are bad.

python -m benchmarks.robust [few | clean | many | peers | coverage | cost | schooldata] [RUNS]
"""

import sys
import time
import warnings
from functools import partial

import numpy as np

from benchmarks import real_data, timing
from benchmarks.calibration.running import many
from benchmarks.simulate import planted
from subcca import GCCA, metrics

# Rows, widths, and the strengths of the sources.
SHAPES = {
    "tall": (500, (10, 10), (2,)),
    "three views": (1000, (8, 12, 10), (2, 1.5)),
    "wide": (100, (300, 200), (9,)),
}
PURSUIT_RUNS = 1  # it takes seconds
SPOILS = [
    (0.0, "cluster", 0, "all"),
    *((share, "cluster", 12, "all") for share in (0.1, 0.2)),
    *((share, "scattered", 6, "all") for share in (0.1, 0.2)),
    (0.2, "cluster", 12, "one"),
    (0.2, "scattered", 6, "one"),
]


def spoiled(rng, views, count, pattern, distance, where="all"):
    """The first rows moved together this many standard deviations, or scattered that widely."""
    views = [view.copy() for view in views]
    for view in views if where == "all" else views[:1]:
        if pattern == "scattered":
            view[:count] = distance * rng.standard_normal(view[:count].shape)
        else:
            steps = rng.standard_normal((1 if pattern == "cluster" else count, view.shape[1]))
            # A wide row is long anyway, so its distance counts for every ten columns.
            size = distance * max(view.shape[1] / 10, 1) ** 0.5
            view[:count] += size * steps / np.linalg.norm(steps, axis=1, keepdims=True)
    return views


def error(weights, directions, strengths):
    """The first view's largest angle, in the clean population."""
    covariance = np.eye(len(directions)) + directions * np.square(strengths) @ directions.T
    return metrics.largest_angle(weights, directions, covariance)


def angle_trial(rng, shape, robust, count, *spoil):
    n, widths, strengths = SHAPES[shape]
    clean, truth = planted(rng, n, widths, strengths)
    views, k = spoiled(rng, clean, count, *spoil), len(strengths)
    fits = (GCCA(k, robust=r).fit(X) for X, r in [(clean, False), (views, False), (views, robust)])
    return [error(model.weights_[0], truth[0], strengths) for model in fits]


def angles(runs, *cell):
    clean, textbook, ours = np.median(many(angle_trial, runs, *cell), axis=0)
    return {"clean": clean, "robust=False": textbook, "robust": ours, "over clean": ours / clean}


def few(runs):
    for shape in SHAPES:
        for count, pattern in [(1, "cluster"), (3, "cluster"), (3, "apart")]:
            for distance in (5, 10, 30, 10**6):
                cell = {"shape": shape, "rows": f"{count}, {pattern}", "distance": distance}
                yield cell | angles(runs, shape, "auto", count, pattern, distance)


def changed_trial(rng, kind, n, widths):
    return GCCA(1).fit(planted(rng, n, widths, (2,), kind)[0]).n_outliers_ > 0


def clean(runs):
    for n, widths in [(30, (3, 3)), (500, (10, 10)), (6000, (5, 5, 5)), (100, (300, 200))]:
        kinds = ("gaussian", "t6", "lognormal")
        rates = {kind: f"{many(changed_trial, runs, kind, n, widths).mean():.1%}" for kind in kinds}
        yield {"shape": f"{n:,} x {widths}"} | rates


def many_bad(runs):
    for shape, (n, *_) in SHAPES.items():
        for share, *spoil in SPOILS:
            cell = {"shape": shape, "bad rows": f"{share:.0%} {spoil[0]}, {spoil[2]} view(s)"}
            yield cell | angles(runs, shape, True, int(share * n), *spoil)


def peers(runs):
    """Median degrees and milliseconds on the tall shape."""
    from cca_zoo import linear as zoo

    n, widths, strengths = SHAPES["tall"]
    for share, *spoil in SPOILS:
        models = {
            "subcca": GCCA(1, robust=True),
            "Huber": zoo.HuberCCA(random_state=0),
            "trimmed": zoo.TrimmedCCA(support_fraction=1 - share, random_state=0),
            "RANSAC": zoo.RANSACCCA(random_state=0),
            "pursuit": zoo.ProjectionPursuitCCA(random_state=0),
        }
        outcomes = {name: [] for name in models}
        for run in range(runs):
            views, truth = planted(rng := np.random.default_rng(run), n, widths, strengths)
            views = spoiled(rng, views, int(share * n), *spoil)
            for name, model in models.items():
                if name == "pursuit" and run >= PURSUIT_RUNS:
                    continue
                start = time.perf_counter()
                weights = model.fit(views).weights_[0]
                spent = 1e3 * (time.perf_counter() - start)
                outcomes[name].append((error(weights, truth[0], strengths), spent))
        cells = {name: "{:.1f}, {:.0f} ms".format(*np.median(x, 0)) for name, x in outcomes.items()}
        yield {"bad rows": f"{share:.0%} {spoil[0]}, {spoil[2]} view(s)"} | cells


def coverage_trial(rng, robust, count, *spoil):
    n, widths, strengths = SHAPES["tall"]
    views, truth = planted(rng, n, widths, strengths)
    model = GCCA(1, robust=robust).fit(views := spoiled(rng, views, count, *spoil))
    bound = model.certify(views, n_resamples=199).angles[0]
    return error(model.weights_[0], truth[0], strengths) <= bound < 90


def coverage(runs):
    cells = [("auto", 3, "apart", 100), (True, 0, "cluster", 0), (True, 100, "cluster", 12)]
    for cell in [*cells, (True, 100, "scattered", 6)]:
        covered = f"{many(coverage_trial, runs, *cell).mean():.1%}"
        yield {"robust": cell[0], "bad rows": f"{cell[1]}, {cell[2]}", "covered": covered}


def cost(_):
    for n, widths in [(500_000, (10, 10, 10)), (100_000, (100, 100)), (1_000_000, (5, 5))]:
        views = planted(np.random.default_rng(0), n, widths, (2, 1.3))[0]
        calls = [partial(m.fit, views) for m in (GCCA(dependence="none", robust=False), GCCA())]
        times = [[timing.seconds(call, 0.1, 0) for call in calls] for _ in range(9)]
        ratio = float(np.median([checked / plain for plain, checked in times]))
        memory = timing.extra_memory(calls[1]) / sum(view.nbytes for view in views)
        yield {"shape": f"{n:,} x {widths}", "time with the checks": ratio, "memory, of X": memory}


def schooldata():
    views = real_data.read("schooldata", ("inputs", "scores"))
    for robust in (False, "auto", True):
        model = GCCA(3, robust=robust, shrinkage=0).fit(views)
        schools = (np.flatnonzero(model.outliers(views)) + 1).tolist()
        correlations = model.canonical_correlations_.round(3)
        yield {"robust": robust, "schools set aside": schools, "correlations": correlations}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"few": few, "clean": clean, "many": many_bad, "peers": peers, "coverage": coverage}
    parts |= {"cost": cost, "schooldata": lambda _: schooldata()}
    timing.table(parts[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 200))
