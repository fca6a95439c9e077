"""MV's synthetic experiments: Tables 1 and 3 to 7, and Figures 1 and 2. Rows are always fresh."""

from itertools import product

import numpy as np
import torch

from benchmarks.calibration.running import row
from benchmarks.neural import figures, published, task
from subcca.neural import NeuralGCCA, gcca_loss

BUDGET = {"batch_size": 256, "max_steps": 2000}
PRIORS = (*published.TABLES, "binomial")
RATIOS, DIMENSIONS = (0.7, 0.85, 0.95, 1.05, 1.15), (3, 5, 8)
RATES = (3e-3, 1e-2, 3e-2)
TUNING_SEED = 100

# The first of each is as its authors published it.
OPTIONS = {
    "gcca": [{}],
    "barlow_twins": [{"redundancy": value} for value in (0.005, 0.1, 0.3, 1.0)],
    "wmse": [{"normalize": True}, {"normalize": False}],
    "infonce": [
        {"normalize": True, "temperature": 0.1},
        {"normalize": True, "temperature": 0.3},
        *({"norm_weight": value} for value in (0.0, 0.8, 1.0)),
    ],
}


def fresh_rows(seed, objective="gcca", options=None, k=5, peel=False, rate=1e-2, **law):
    population = task.population(seed, **law)
    test = population.sample(task.TEST_ROWS, task.rng(seed, 2))
    loss = task.objective(objective, options or {})
    model = NeuralGCCA(
        k, objective=loss, peel=peel, learning_rate=rate, random_state=seed, **BUDGET
    ).fit(population.stream(4096, task.rng(seed, 1)))
    scores = model.transform(test.views)
    reached, at_truth = (-gcca_loss([*map(torch.tensor, s)]) for s in (scores, test.scores))
    return {"angles": task.angles(scores, test.scores), "excess": float(reached - at_truth)}


def tune(store):
    """Each objective's best rate and options, by mean angle on a population of its own."""
    best = {}
    print("| objective | options | best rate | mean angle | largest |\n|---|---|---|---|---|")
    for name, choices in OPTIONS.items():
        grid = [{"objective": name, "options": o, "rate": r} for o, r in product(choices, RATES)]
        runs = store.many(fresh_rows, [settings | {"seed": TUNING_SEED} for settings in grid])
        errors, largest = task.means(runs), task.largest(runs)
        best[name] = grid[errors.argmin()]
        for at in errors.reshape(-1, len(RATES)).argmin(1) + np.arange(0, len(grid), len(RATES)):
            chosen = grid[at]["options"], grid[at]["rate"]
            print(row(name, *chosen, f"{errors[at]:.1f}", f"{largest[at]:.1f}"))
    return best


def law_of(prior):
    """Gaussian sources are Lancaster pairs however they are rotated."""
    return {"prior": prior, "lancaster": prior != "gaussian"}


def tables(store, seeds, best):
    print("\n| prior (table) | objective | mean | paper | largest | paper | excess |")
    print("|---" * 7 + "|")
    methods = best | {"gcca, peeled": best["gcca"] | {"peel": True}}
    cells = list(product(PRIORS, methods))
    settings = [methods[name] | law_of(prior) for prior, name in cells]
    for (prior, name), runs in zip(cells, store.over_seeds(fresh_rows, seeds, settings)):
        table, theirs = published.TABLES.get(prior), ("", "")
        if table and name in best:
            theirs = [f"{angle:.1f}" for angle in published.angles(table, name)]
        mean, largest = task.spread(task.means(runs)), task.spread(task.largest(runs))
        label = f"{prior} ({table})" if table else prior
        print(row(label, name, mean, theirs[0], largest, theirs[1], _excess(runs)))


def rotated(store, seeds, best):
    """Rotated sums of skewed draws break the assumption of MV's Appendix J."""
    print("\n| rotated prior | objective | mean | largest | excess |\n|---|---|---|---|---|")
    cells = list(product(PRIORS[1:], ("gcca", "infonce")))
    settings = [best[name] | {"prior": prior} for prior, name in cells]
    for cell, runs in zip(cells, store.over_seeds(fresh_rows, seeds, settings)):
        print(
            row(
                *cell, task.spread(task.means(runs)), task.spread(task.largest(runs)), _excess(runs)
            )
        )


def _excess(runs):
    return f"{np.mean([run['excess'] for run in runs]):+.2f}"


def mismatched(store, seeds, best):
    """Table 3 has seven outputs for five sources, and Figure 2 has four."""
    over, under = (
        store.over_seeds(fresh_rows, seeds, [best["gcca"] | law_of(p) | {"k": k} for p in PRIORS])
        for k in (7, 4)
    )
    print("\n| prior | mean angle with 7 outputs | paper |\n|---|---|---|")
    for prior, runs in zip(PRIORS, over):
        theirs = published.OVERCOMPLETE.get(prior)
        print(row(prior, task.spread(task.means(runs)), f"{np.mean(theirs):.1f}" if theirs else ""))
    return dict(zip(PRIORS, under))


def dominance(store, seeds, best):
    cells = list(product((False, True), DIMENSIONS, RATIOS))
    settings = [
        best["gcca"] | {"peel": peel, "k": d, "d": d, "strongest": 0.8, "weakest": ratio * 0.64}
        for peel, d, ratio in cells
    ]
    return dict(zip(cells, store.over_seeds(fresh_rows, seeds, settings)))


def main(store, seeds):
    best = tune(store)
    tables(store, seeds, best)
    rotated(store, seeds, best)
    figures.undercomplete(mismatched(store, seeds, best), store.path.with_name("undercomplete.png"))
    figures.dominance(dominance(store, seeds, best), store.path.with_name("dominance.png"))
