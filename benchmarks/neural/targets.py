"""Accuracy and time of the defaults, each fit alone on the machine."""

import time

import numpy as np

from benchmarks.calibration.running import row
from benchmarks.neural import task
from benchmarks.neural.store import timed
from subcca import GCCA, datasets
from subcca.neural import NeuralGCCA

GOAL = 5.0
PAPER_STEPS = 25_000  # a run that has not arrived by then counts with this time
PARTLY_SHARED = {(0, 1, 2): [0.7, 0.7], (0, 1): [0.8], (0, 2): [0.8], (1, 2): [0.8]}


def defaults(seed, n=200_000, peel=True, **law):
    """``n=None`` is fresh rows at every step."""
    population = task.population(seed, **law)
    test = population.sample(task.TEST_ROWS, task.rng(seed, 2))
    rows = (
        population.sample(n, task.rng(seed, 1)).views
        if n
        else population.stream(4096, task.rng(seed, 1))
    )
    model, seconds = timed(NeuralGCCA(5, peel=peel, random_state=seed).fit, rows)
    linear = GCCA(5).fit(rows if n else next(rows).views)
    return {
        "angles": task.angles(model.transform(test.views), test.scores),
        "linear": np.mean(task.angles(linear.transform(test.views), test.scores)),
        "seconds": seconds,
        "dominance": model.dominance_ratio_,
    }


def filter_head(seed):
    population = datasets.shared_sources(
        (5, 5, 5), PARTLY_SHARED, mixing="nonlinear", random_state=seed
    )
    rows, test = (
        population.sample(200_000, task.rng(seed, 1)),
        population.sample(task.TEST_ROWS, task.rng(seed, 2)),
    )
    model, seconds = timed(NeuralGCCA("auto", head="filter", random_state=seed).fit, rows.views)
    angles = task.angles(model.transform(test.views), test.scores)
    return {"angles": angles, "seconds": seconds, "ranks": model.ranks_.tolist()}


def time_to_goal(seed):
    """Ours is a whole fit, at the fewest steps that reach the goal; the paper's is watched."""
    population = task.population(seed)
    test = population.sample(task.TEST_ROWS, task.rng(seed, 2))

    def error(scores):
        return np.mean(task.angles(scores, test.scores))

    for steps in np.geomspace(200, 3200, 17).astype(int):
        model = NeuralGCCA(5, max_steps=steps, random_state=seed)
        _, seconds = timed(model.fit, population.stream(4096, task.rng(seed, 1)))
        if error(model.transform(test.views)) <= GOAL:
            break
    watching = 0.0

    def has_arrived(record, encode):
        nonlocal watching
        start = time.perf_counter()
        found = error(encode(test.views))
        watching += time.perf_counter() - start
        return found <= GOAL

    paper = NeuralGCCA.paper(5, max_steps=PAPER_STEPS, random_state=seed)
    _, theirs = timed(paper.fit, population.stream(4096, task.rng(seed, 1)), callback=has_arrived)
    return {
        "ours": [seconds, model.n_iter_, error(model.transform(test.views))],
        "paper": [theirs - watching, paper.n_iter_, error(paper.transform(test.views))],
    }


def main(store, seeds):
    NeuralGCCA(1, max_steps=40).fit(task.population(0, d=2).sample(500, 0).views)  # warm up
    settings = {
        "200,000 rows": {},
        "correlations 0.8 to 0.6": {"strongest": 0.8, "weakest": 0.6},
        "correlations 0.8 to 0.45": {"strongest": 0.8, "weakest": 0.45},
        "correlations 0.95 to 0.63": {"strongest": 0.95, "weakest": 0.63},
        **{f"{n:,} rows": {"n": n} for n in (500, 5000, 50_000)},
        "fresh rows": {"n": None},
    }
    print("| setting | mean angle | worst angle | seconds | dominance ratio | linear GCCA, mean |")
    print("|---" * 6 + "|")
    for name, runs in zip(settings, store.over_seeds(defaults, seeds, list(settings.values()), 1)):
        ratio, linear = (np.mean([run[key] for run in runs]) for key in ("dominance", "linear"))
        print(row(name, *_summary(runs), f"{ratio:.2f}", f"{linear:.0f}"))
    (runs,) = store.over_seeds(filter_head, seeds, [{}], 1)
    print(row("filter head", *_summary(runs), "ranks", [run["ranks"] for run in runs]))
    (runs,) = store.over_seeds(time_to_goal, seeds, [{}], 1)
    print(f"\n| to {GOAL:g} degrees | seconds | steps | angle |\n|---|---|---|---|")
    for name in ("ours", "paper"):
        print(row(name, *map(task.spread, zip(*(run[name] for run in runs)))))
    print("Ratios:", [round(run["paper"][0] / run["ours"][0], 1) for run in runs])


def _summary(runs):
    seconds = task.spread([run["seconds"] for run in runs])
    return task.spread(task.means(runs), 2), f"{task.worst(runs):.1f}", seconds
