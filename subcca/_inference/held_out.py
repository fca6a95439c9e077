"""Pairwise canonical correlations that a formula can trust."""

import numpy as np

from subcca._inference.evidence import Evidence
from subcca._moments.count import AMPLE_ROWS
from subcca._runtime.kernels import Array
from subcca._spectral.components import unit_scores
from subcca._spectral.eigen import top_singular
from subcca._spectral.projectors import Pairwise
from subcca._spectral.whitening import Whitening, shrunk_whitener

_FOLDS = 5


def honest_correlations(whitening: Whitening, evidence: Evidence, bases: Pairwise) -> Pairwise:
    """The correlation of each pairwise component: held out, where shrinkage hides overfitting."""
    units = {(i, j): unit_scores(whitening, i, basis) for (i, j), basis in bases.items()}
    plain, n = whitening.plain, whitening.moments.effective_n
    pairs = [(i, j) for i, j in bases if i < j]
    crowded = 2 * _FOLDS <= n < AMPLE_ROWS * sum(sorted(plain.sizes)[-2:])
    if any(whitening.shrinkage) and crowded and not evidence.study.regroup:
        found = _cross_validated(whitening, evidence, units, pairs)
    else:
        found = {(i, j): np.sum(units[i, j] * (plain[i, j] @ units[j, i]), 0) for i, j in pairs}
    return found | {(j, i): values for (i, j), values in found.items()}


def _cross_validated(
    whitening: Whitening, evidence: Evidence, units: Pairwise, pairs: list[tuple[int, int]]
) -> Pairwise:
    rows = evidence.rows
    views = [rows[:, span] for span in whitening.plain.spans]
    standardized = [z @ factor.root for z, factor in zip(views, whitening.moments.factors)]
    # Folds follow the rows' content, so that their order changes nothing, and keep a family whole.
    sizes = sum(np.einsum("ij,ij->i", x, x) / (1 + x.shape[1]) ** 0.5 for x in standardized)
    families = np.arange(len(rows)) if evidence.families is None else evidence.families
    folds = (np.argsort(np.argsort(np.bincount(families, sizes))) % _FOLDS)[families]
    scores = {pair: np.zeros((len(rows), unit.shape[1])) for pair, unit in units.items()}
    for fold in range(_FOLDS):
        train = folds != fold
        refitted = [_whitened_on(x, train, c) for x, c in zip(standardized, whitening.shrinkage)]
        for i, j in pairs:
            if count := units[i, j].shape[1]:
                left, _, right = top_singular(refitted[i][train].T @ refitted[j][train], count)
                u, v = refitted[i] @ left, refitted[j] @ right
                whole = views[i] @ units[i, j] + views[j] @ units[j, i]
                # Close components swap and mix between folds: turn them back onto the whole fit's.
                a, _, b = np.linalg.svd((u + v)[train].T @ whole[train])
                scores[i, j][~train], scores[j, i][~train] = u[~train] @ a @ b, v[~train] @ a @ b
    norms = {pair: np.linalg.norm(values, axis=0) + 1e-150 for pair, values in scores.items()}
    return {
        (i, j): np.sum(scores[i, j] * scores[j, i], axis=0) / (norms[i, j] * norms[j, i])
        for i, j in pairs
    }


def _whitened_on(x: Array, train: Array, shrinkage: float) -> Array:
    centred = x - x[train].mean(axis=0)
    return centred @ shrunk_whitener(
        centred[train].T @ centred[train] / (train.sum() - 1), shrinkage
    )
