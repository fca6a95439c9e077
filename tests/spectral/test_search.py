from itertools import combinations

import numpy as np
import pytest
from scipy import linalg

from benchmarks import real_data
from benchmarks.simulate import planted
from subcca import GCCA


def polar(matrix):
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def whitened_problem(views, shrinkage):
    """The blocks R_ij and each view's metric root, straight from the definition."""
    roots, rows = [], []
    for view, c in zip(views, shrinkage):
        covariance, scale = np.corrcoef(view.T), view.std(axis=0, ddof=1)
        values, vectors = linalg.eigh((1 - c) * covariance + c * np.eye(len(scale)))
        values, vectors = values[values > 1e-11], vectors[:, values > 1e-11]
        roots.append((vectors * np.sqrt(values)).T * scale)
        rows.append((view - view.mean(axis=0)) / scale @ (vectors / np.sqrt(values)))
    return [[a.T @ b / (len(a) - 1) for b in rows] for a in rows], roots


def nuclear(R, bases):
    pairs = combinations(range(len(R)), 2)
    return sum(np.linalg.norm(bases[i].mT @ R[i][j] @ bases[j], "nuc", (-2, -1)) for i, j in pairs)


def plain_ascent(R, k, rng, n_starts):
    """The best objective from random starts, which are stacked, and leave as they converge."""
    starts = [[rng.standard_normal((len(row[0]), k)) for row in R] for _ in range(n_starts)]
    bases, objectives = [polar(np.array(view)) for view in zip(*starts)], np.zeros(n_starts)
    active = np.arange(n_starts)
    for _ in range(150):
        for i, row in enumerate(R):
            images = [block @ basis for j, (block, basis) in enumerate(zip(row, bases)) if j != i]
            bases[i] = polar(sum(image @ polar(bases[i].mT @ image).mT for image in images))
        before, objectives[active] = objectives[active], nuclear(R, bases)
        rising = objectives[active] - before >= 1e-9
        active, bases = active[rising], [basis[rising] for basis in bases]
        if not active.size:
            break
    return objectives.max()


def assert_best_of_twenty(views, k, shrinkage, rng):
    model = GCCA(k, shrinkage=shrinkage).fit(views)
    R, roots = whitened_problem(views, model.shrinkage_)
    ours = nuclear(R, [linalg.orth(root @ w) for root, w in zip(roots, model.weights_)])
    assert model.converged_
    assert ours >= plain_ascent(R, k, rng, 20) - 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "subset", "shrinkage", "most"),
    [
        ("bfi", None, 0, 5),
        ("holzinger", None, 0, 3),
        ("russett", None, 0, 2),
        ("russett", None, "auto", 2),
        ("mfeat", ("fou", "kar", "zer"), 0, 5),
        ("mfeat", None, "auto", 5),
        ("breast_tcga", None, "auto", 5),
    ],
)
def test_nuclear_reaches_the_best_random_start(data_folder, rng, name, subset, shrinkage, most):
    views = real_data.read(name, subset)
    for k in range(1, most + 1):
        assert_best_of_twenty(views, k, shrinkage, rng)


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 3, 4])
def test_nuclear_reaches_the_best_random_start_among_many_optima(rng, k):
    assert_best_of_twenty(planted(rng, 300, (6, 7, 8, 6), (1.0,))[0], k, 0, rng)
