"""Rows with a known truth, for the benchmarks and the tests."""

import numpy as np
from scipy import sparse, stats

from subcca import GCCA, IntersectionFilter, Moments, datasets, metrics

KINDS = ("gaussian", "t6", "lognormal", "counts")


def uncorrelated(rng, n, width, kind="gaussian"):
    """Uncorrelated columns of unit variance. Under "t6" all columns of a row share one scale."""
    if kind == "counts":
        return (rng.poisson(0.05, (n, width)) - 0.05) / np.sqrt(0.05)
    rows = rng.standard_normal((n, width))
    if kind == "t6":
        return rows * np.sqrt(4 / rng.chisquare(6, (n, 1)))
    if kind == "lognormal":
        return (np.exp(rows) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
    return rows


def planted(rng, n, widths, strengths=(), kind="gaussian", seen_by=None):
    """Views of unit noise plus sources along orthogonal directions; also those directions.

    A source of strength ``s`` has correlation ``s^2 / (1 + s^2)`` between the views that see it.
    ``seen_by[a]`` lists the views that see source ``a``; by default all do.
    """
    rows = uncorrelated(rng, n, len(strengths) + sum(widths), kind)
    sources, *noises = np.split(rows, np.cumsum([len(strengths), *widths[:-1]]), axis=1)
    views, directions = [], []
    for i, noise in enumerate(noises):
        seen = [a for a in range(len(strengths)) if seen_by is None or i in seen_by[a]]
        axes = np.linalg.qr(rng.standard_normal((noise.shape[1], len(seen))))[0]
        views.append(noise + (sources * strengths)[:, seen] @ axes.T)
        directions.append(axes)
    return views, directions


def joint_under_pairs(rng, kind="gaussian"):
    """Two weak sources in all three views, under a strong one for each pair; and the truth."""
    seen_by = [(0, 1, 2), (0, 1, 2), (0, 1), (0, 2), (1, 2)]
    views, directions = planted(rng, 5000, (10, 10, 10), (0.8, 0.8, 3, 3, 3), kind, seen_by)
    covariances = [np.eye(10) + (d * [0.64, 0.64, 9, 9]) @ d.T for d in directions]
    return views, [d[:, :2] for d in directions], covariances


def gaussian_moments(rng, population, n):
    """The moments of ``n`` Gaussian rows, drawn from their Wishart law at a cost free of ``n``."""
    covariance = population.moments.covariance
    sample = stats.wishart.rvs(n - 1, covariance, random_state=rng) / (n - 1)
    return Moments.from_covariance(sample, population.widths, n)


def mean_loss(rng, population, n, k, fit, runs, draw=gaussian_moments):
    """The first view's mean sum of squared sines; ``fit(draw, k)`` gives that view's weights."""
    truth, covariance = population.joint[0][:, :k], population.covariances[0]
    fits = (fit(draw(rng, population, n), k) for _ in range(runs))
    return k * np.mean([metrics.bayes_loss(weights, truth, covariance) for weights in fits])


def plain_gcca(data, k):
    return GCCA(k, shrinkage=0).fit(data).weights_[0]


def plain_filter(data, k, pairwise_ranks=None):
    model = IntersectionFilter(k, pairwise_ranks=pairwise_ranks or k, shrinkage=0, max_angle=0)
    return model.fit(data).weights_[0]


def nearly_joint(rng, tilt, correlation=0.6, spare=1):
    """One joint source, and one for each pair; view 0 sees its two ``tilt`` radians apart."""
    size = np.sqrt(correlation / (1 - correlation))
    loadings = np.zeros((3, 3 + spare, 4))
    loadings[:, 0, 0] = size
    loadings[0, 1:3, 1], loadings[0, 1:3, 2] = (
        (size, 0),
        size * np.array([np.cos(tilt), np.sin(tilt)]),
    )
    loadings[1, 1, 1] = loadings[2, 1, 2] = loadings[1, 2, 3] = loadings[2, 2, 3] = size
    return datasets.from_loadings(loadings, random_state=rng)


def sparse_counts(rng, n, widths, density):
    """Rows of one of three topics, each of which favours its own third of every view's columns."""
    topics, views = rng.integers(3, size=n), []
    for width in widths:
        rows = rng.integers(n, size=int(density * n * width))
        thirds = np.where(
            rng.random(len(rows)) < 0.7, topics[rows], rng.integers(3, size=len(rows))
        )
        columns = thirds + 3 * rng.integers(width // 3, size=len(rows))
        views.append(sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n, width)))
    return views
