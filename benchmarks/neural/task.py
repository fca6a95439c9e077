"""The synthetic task, and how a fit on it is scored. The paper gives neither spectra nor mixing."""

from functools import partial

import numpy as np

from subcca import datasets, hermite, metrics, neural

TEST_ROWS = 20_000
# The default sizes of these two allow only correlations that are multiples of 0.05.
FINER = {
    "binomial": hermite.Binomial(40, 0.15),
    "hypergeometric": hermite.Hypergeometric(250, 25, 50),
}


def population(seed, strongest=0.85, weakest=0.75, d=5, prior="gaussian", lancaster=False):
    spectrum = np.linspace(strongest, weakest, d)
    if lancaster:
        options = {"prior": FINER.get(prior, prior), "mixing": "nonlinear", "random_state": seed}
        return datasets.lancaster_sources([d] * 3, {(0, 1, 2): spectrum}, **options)
    return datasets.three_views(spectrum, mixing="nonlinear", prior=prior, random_state=seed)


def rng(seed, part):
    """Part 1 draws the training rows, and part 2 the test rows."""
    return np.random.default_rng([seed, part])


def angles(scores, truths):
    """Each view's principal angles, largest first."""
    return [metrics.principal_angles(s, t).tolist() for s, t in zip(scores, truths)]


def objective(name, options):
    return partial(getattr(neural, f"{name}_loss"), **options)


def means(runs):
    return np.array([np.mean(run["angles"]) for run in runs])


def largest(runs):
    """Of each run: the views' largest angles, averaged, as the paper's tables have them."""
    return np.array([np.mean(np.max(run["angles"], axis=1)) for run in runs])


def worst(runs):
    return max(max(map(max, run["angles"])) for run in runs)


def spread(values, digits=1):
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=len(values) > 1):.{digits}f}"
