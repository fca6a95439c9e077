"""Sparse weights: python -m benchmarks.sparse planted|fresh|null|real|peers|large [RUNS]"""

import resource
import signal
import sys
import time
import warnings

import numpy as np
from sklearn.model_selection import KFold

from benchmarks import dependent, real_data, timing
from benchmarks.calibration.running import many
from benchmarks.simulate import planted, uncorrelated
from subcca import GCCA, SparseGCCA, datasets

# The rows, widths, correlations, active columns and further options of ``sparse_views``.
PLANTED = {
    "identity, 0.9": (500, (1000, 1000), (0.9,), 10, {}),
    "Toeplitz, 0.9": (500, (1000, 1000), (0.9,), 10, {"toeplitz": 0.8}),
    "Toeplitz, 0.7": (500, (1000, 1000), (0.7,), 10, {"toeplitz": 0.8}),
    "identity, 0.7": (500, (1000, 1000), (0.7,), 10, {}),
}
FRESH = {
    "three views": (400, (600, 400, 200), (0.8,), 8, {"toeplitz": 0.5}),
    "five views": (300, (300,) * 5, (0.8,), 6, {}),
    "three components": (800, (500, 500), (0.9, 0.85, 0.8), 6, {"toeplitz": 0.3}),
    "adjacent": (500, (800, 800), (0.85,), 10, {"toeplitz": 0.6, "adjacent": True}),
    "100 active": (3000, (400, 400), (0.9,), 100, {}),
    "t6": (500, (1000, 1000), (0.9,), 10, {"toeplitz": 0.5}),
}
REAL = {
    "nutrimouse": None,
    "liver_toxicity": ("gene", "clinic"),
    "breast_tcga": ("mrna", "protein"),
}
MOST_SECONDS = 15  # for a search of a peer
FOLDS = KFold(5, shuffle=True, random_state=0)


def draw(rng, name):
    n, *model, options = (PLANTED | FRESH)[name]
    population = datasets.sparse_views(*model, **options, random_state=rng)
    views = population.sample(n, rng).views
    scale = np.sqrt(4 / rng.chisquare(6, (n, 1))) if name == "t6" else 1
    return [view * scale for view in views], population


def judged(weights, population):
    """The mean over the views of the largest angle, the precision and the recall."""
    true, kept = ([(np.abs(W) > 1e-8).any(axis=1) for W in x] for x in (population.joint, weights))
    hits = np.array([np.sum(a & b) for a, b in zip(true, kept)])
    rates = (np.mean(hits / np.maximum([*map(np.sum, x)], 1)) for x in (kept, true))
    return population.angles(weights).mean(), *rates


def planted_trial(rng, name):
    views, population = draw(rng, name)
    start = time.perf_counter()
    model = SparseGCCA().fit(views)
    return time.perf_counter() - start, model.rank_, *judged(model.weights_, population)


def on_planted(cells, runs):
    for name, (*_, correlations, _, _) in cells.items():
        seconds, ranks, angles, precision, recall = many(planted_trial, runs, name).T
        medians = dict(
            zip(("degrees", "precision", "recall"), np.median([angles, precision, recall], 1))
        )
        yield {"data": name, **medians} | {
            "under 25": f"{np.mean(angles < 25):.0%}",
            "right rank": f"{np.mean(ranks == len(correlations)):.0%}",
            "rank 0": f"{np.mean(ranks == 0):.0%}",
            "seconds": np.median(seconds),
        }


def null_trial(rng, kind, n, widths):
    if kind in ("ar", "repeats"):
        views = dependent.views_of(
            rng, (kind, 0.8 if kind == "ar" else 4, "gaussian", n, widths), 0
        )
    else:
        views = np.hsplit(uncorrelated(rng, n, sum(widths), kind), np.cumsum(widths)[:-1])
    return SparseGCCA().fit(views).rank_ == 0


def on_noise(runs):
    kinds = ("gaussian", "t6", "lognormal", "counts", "ar", "repeats")
    for n, widths in [(40, (120, 21)), (100, (1000, 500, 50)), (300, (300, 300)), (400, (8, 12))]:
        rates = {kind: f"{many(null_trial, runs, kind, n, widths).mean():.0%}" for kind in kinds}
        yield {"rows x widths": f"{n} x {widths}"} | rates


def held_out(model, views):
    """The mean over five folds of the first component's correlation; and the columns kept."""
    found = []
    for train, test in FOLDS.split(views[0]):
        weights = [W[:, 0] for W in model.fit([view[train] for view in views]).weights_]
        scores = [view[test] @ w for view, w in zip(views, weights)]
        found.append([np.corrcoef(scores)[0, 1], *map(np.count_nonzero, weights)])
    return np.mean(found, axis=0)[0], np.median(found, axis=0)[1:].astype(int).tolist()


def dense_trial(rng, n, widths, strength):
    views = planted(rng, n + 2000, widths, (strength,))[0]
    fits = (model().fit([view[:n] for view in views]) for model in (SparseGCCA, GCCA))
    return [fit.evaluate([view[n:] for view in views]).correlations[0] for fit in fits]


def on_real(runs):
    for name, chosen in REAL.items():
        r, kept = held_out(SparseGCCA(), views := real_data.read(name, chosen))
        yield {"data": name, "held out": r, "columns": kept, "GCCA": held_out(GCCA(), views)[0]}
    for cell in [(100, (1000, 500), 6), (300, (200, 200, 100), 2.5)]:
        ours, dense = np.median(many(dense_trial, runs, *cell), axis=0)
        yield {
            "data": f"dense, {cell[0]} x {cell[1]}",
            "held out": ours,
            "columns": "",
            "GCCA": dense,
        }


def peers(runs):
    """Each of cca-zoo's is tuned by its own three-fold grid search, which counts in its time."""
    from cca_zoo import sparse as zoo
    from cca_zoo.model_selection import GridSearchCV

    grids = {
        "PMD": (zoo.PMDCCA, {"l1_bound": [0.05, 0.1, 0.2, 0.4, 0.8]}),
        "IPLS": (zoo.IPLSCCA, {"alpha": [0.03, 0.1, 0.3]}),
        "ADMM": (zoo.ADMMCCA, {"alpha": [0.03, 0.1, 0.3, 1]}),
        "elastic net": (zoo.ElasticNetCCA, {"alpha": [0.03, 0.1, 0.3]}),
    }

    def timed(name, views):
        """The weights and the seconds. The peers get standardized columns."""
        signal.alarm(MOST_SECONDS)
        start, scales = time.perf_counter(), [view.std(axis=0) for view in views]
        if name == "subcca":
            return SparseGCCA().fit(views).weights_, time.perf_counter() - start
        model, grid = grids[name]
        search = GridSearchCV(model(random_state=0), grid, cv=3).fit(
            [*map(np.divide, views, scales)]
        )
        weights = [W / s[:, None] for W, s in zip(search.best_estimator_.weights_, scales)]
        return weights, time.perf_counter() - start

    def outcomes(name, data):
        if data in REAL:
            views = real_data.read(data, REAL[data])
            for train, test in FOLDS.split(views[0]):
                weights, seconds = timed(name, [view[train] for view in views])
                scores = [view[test] @ W[:, 0] for view, W in zip(views, weights)]
                yield np.nan_to_num(np.corrcoef(scores)[0, 1]), seconds
        for run in range(runs * (data in PLANTED)):
            views, population = draw(np.random.default_rng(run), data)
            weights, seconds = timed(name, views)
            yield judged(weights, population)[0], seconds

    signal.signal(signal.SIGALRM, signal.default_int_handler)  # which a search does not catch
    timed("subcca", draw(np.random.default_rng(0), "adjacent")[0])
    for data in (*PLANTED, *REAL):
        row = {"data": data}
        for name in ("subcca", *grids):
            try:
                value, seconds = (np.mean if data in REAL else np.median)(
                    [*outcomes(name, data)], 0
                )
                row[name] = f"{value:.3g}, {seconds:.2g} s"
            except KeyboardInterrupt:
                row[name] = f"over {MOST_SECONDS} s"
            signal.alarm(0)
        yield row


def large(_):
    rng = np.random.default_rng(0)
    views, source = planted(rng, 200, (20_000, 20_000))[0], rng.standard_normal((200, 1))
    for view in views:
        view[:, :10] += source
    start = time.perf_counter()
    model = SparseGCCA().fit(views)
    yield {
        "seconds": time.perf_counter() - start,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        "rank": model.rank_,
        "kept, true": [(int(s.sum()), int(s[:10].sum())) for s in model.support_],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        "planted": lambda runs: on_planted(PLANTED, runs),
        "fresh": lambda runs: on_planted(FRESH, runs),
    }
    parts |= {"null": on_noise, "real": on_real, "peers": peers, "large": large}
    timing.table(parts[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 20))
