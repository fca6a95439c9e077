"""``feature_test``: which columns carry the components."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._inference.features import FeatureTest, joint_pvalues, qvalues, single_pvalues
from subcca._inference.held_out import HeldOutScores, centred
from subcca._input.blocks import Block, dense
from subcca._model.crossfit import adjusted_rows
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
    result, held_out = evidence.result, evidence.cross_fit.uncentred
    blocks, lost = (
        adjusted_rows(result, evidence.rows).blocks,
        evidence.checked.data.moments.confound_df,
    )
    return [
        np.hstack([*_of_view(block, scale, held_out, i, chosen, statistic, lost)])
        for i, (block, scale) in enumerate(zip(blocks, result.components.structure.scales))
    ]


def _of_view(
    block: Block,
    scale: Array,
    held_out: HeldOutScores,
    view: int,
    chosen: list[int],
    statistic: Callable[..., Array],
    confound_df: int,
) -> Iterator[Array]:
    """A chunk of the columns at a time, each with length 1."""
    scores = held_out.predicted(view)[:, chosen]
    used = ~np.isnan(scores[:, :1])
    scores, gains = _weighted(scores, held_out.weights), reciprocal(scale)
    size = max(_CHUNK_CELLS // scores.size, 1)
    for start in range(0, len(scale), size):
        cells = dense(block[:, start : start + size]) * gains[start : start + size]
        columns = _weighted(np.where(used, cells, np.nan), held_out.weights)
        columns *= reciprocal(np.linalg.norm(columns, axis=0))
        yield statistic(columns, scores, held_out.terms, used.sum() - 1 - confound_df)


def _weighted(values: Array, weights: Array) -> Array:
    """Less their weighted means, times the roots of the weights, and 0 where they are missing."""
    return np.nan_to_num(centred(values, weights) * np.sqrt(weights)[:, None], copy=False)
