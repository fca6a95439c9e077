"""``feature_test``: which columns carry the components."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import linalg, sparse

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._inference.features import FeatureTest, joint_pvalues, qvalues, single_pvalues
from subcca._inference.held_out import centred
from subcca._input.blocks import Block, dense
from subcca._model.evidence import NO_REFIT, NOT_SIGNIFICANT, Evidence

_CHUNK_CELLS = 2**19


def feature_test(evidence: Evidence, component: int | None) -> FeatureTest:
    result, layout = evidence.result, evidence.result.schema.layout
    if component is not None:
        component = checks.component(component, result.components.k) + 1
    evidence.checked.require_fitted_rows("feature_test")
    count, notes = evidence.n_significant, []
    pvalues = [np.ones(width) for width in layout.widths]
    if count < (component or 1):
        notes.append(f"No column is tested, as component {component or 1} {NOT_SIGNIFICANT}.")
    elif np.isnan(evidence.cross_fit.held_out.correlations).all():
        notes.append(f"No column is tested, as {NO_REFIT}.")
    else:
        chosen, test = list(range(count)), partial(joint_pvalues)
        if component:
            chosen.insert(0, chosen.pop(component - 1))
            turns = evidence.cross_fit.rotations[:, chosen, component - 1]
            # A refit may have the opposite sign, which is no error.
            turns = turns[:, 1:] * np.copysign(np.sqrt(1 - 1 / len(turns)), turns[:, :1])
            test = partial(single_pvalues, rotations=turns)
        elif count < result.components.k:
            notes.append(
                f"Only the first {count} component(s) count, as the next {NOT_SIGNIFICANT}."
            )
        pvalues = over_columns(evidence, chosen, test)
    fit = result.components.pair_correlations.copy()
    return FeatureTest(pvalues, qvalues(pvalues), component, tuple(notes), layout, fit)


def over_columns(
    evidence: Evidence, chosen: list[int], statistic: Callable[..., Array]
) -> list[Array]:
    """A statistic of each view's columns and these components of the others' out-of-fold scores."""
    result, held_out, rows = evidence.result, evidence.cross_fit.uncentred, evidence.rows
    model, found = result.confound_model, []
    steps = None if model is None else rows.encoded_as(model.encoding).confounds - model.centre
    for i, (block, scale) in enumerate(zip(rows.views.blocks, result.components.structure.scales)):
        scores, parts = held_out.predicted(i)[:, chosen], []
        df = np.sum(~np.isnan(scores[:, 0])) - 1 - evidence.checked.data.moments.confound_df
        for span, cells in in_chunks(block, scores.size):
            cells = cells if model is None else cells - steps @ model.effects[i][:, span]
            pair = standardized(cells * reciprocal(scale[span]), scores, held_out.weights)
            parts.append(statistic(*pair, held_out.terms, df))
        found.append(np.hstack(parts))
    return found


def in_chunks(block: Block, cells_per_column: int) -> Iterator[tuple[slice, Array]]:
    """Some columns at a time, so that a sparse view is never dense as a whole."""
    size = max(_CHUNK_CELLS // cells_per_column, 1)
    block = block.tocsc() if sparse.issparse(block) else block
    for start in range(0, block.shape[1], size):
        yield (span := slice(start, start + size)), dense(block[:, span])


def standardized(
    cells: Array, scores: Array, weights: Array, confounds: Array | None = None
) -> tuple[Array, Array]:
    """Weighted and centred, less any confounds, on the rows with scores. Columns have length 1."""
    used = ~np.isnan(scores[:, :1])
    columns, scores = _weighted(np.where(used, cells, np.nan), weights), _weighted(scores, weights)
    least = 1e-9 * np.linalg.norm(columns, axis=0) + 1e-13 * np.nan_to_num(np.abs(cells)).max(0)
    if confounds is not None:
        adjusting = _weighted(np.where(used, confounds, np.nan), weights)
        basis = linalg.orth(adjusting * reciprocal(np.linalg.norm(adjusting, axis=0)), 1e-9)
        columns, scores = (x - basis @ (basis.T @ x) for x in (columns, scores))
    lengths = np.linalg.norm(columns, axis=0)
    return columns * reciprocal(lengths * (lengths > least * len(cells) ** 0.5)), scores


def _weighted(values: Array, weights: Array) -> Array:
    """Less their weighted means, times the roots of the weights, and 0 where they are missing."""
    return np.nan_to_num(centred(values, weights) * np.sqrt(weights)[:, None], copy=False)
