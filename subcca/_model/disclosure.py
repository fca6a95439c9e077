"""What a linear model's file would show of the subjects who differ in a lone column.

Their scores are in the loadings, whatever is done. Anything that has the covariance of the view
would add the rest of their rows, even without that column: loadings are covariance times weights.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.layout import Layout
from subcca._model.result import FitResult
from subcca._model.stream import State, Stream
from subcca._moments.confounds import ConfoundModel, column_name
from subcca._moments.privacy import for_sharing, near_constant_cause, refusal, require_enough_rows
from subcca._spectral.components import Structure

# A row counts as known if it is within a tenth of the columns' standard deviations.
_LEAST_UNKNOWN = 0.01
_MOST_OUTCOMES = 2


def for_file(state: State, sensitive: bool) -> State:
    """The state that a file is to hold. Unless it is ``sensitive``, none that gives a row away."""
    if isinstance(state, Stream):
        if sensitive:  # perhaps unsolved, as there may be too few rows so far
            return replace(state, accumulator=state.accumulator.copy())
        shared = for_sharing(state.accumulator)
        return replace(state, accumulator=shared, result=_for_sharing(state.solve()))
    return (
        replace(state, sums=state.sums and state.sums.copy()) if sensitive else _for_sharing(state)
    )


def _for_sharing(result: FitResult) -> FitResult:
    require_enough_rows(result.n_samples, result.effective_n)
    _refuse_single_effects(result.confound_model)
    whitened, ranks = result.whitened, result.null_model.ranks
    if result.near_constant:
        structure, columns = result.components.structure, np.array(result.near_constant)
        _refuse_telling_scores(structure, columns, ranks, result.schema.layout)
        whitened = None if whitened is None else _rotated(whitened, ranks)
    return replace(result, sums=None, whitened=whitened, null_model=result.null_model.for_sharing())


def _refuse_single_effects(model: ConfoundModel | None) -> None:
    """The effect of a confound that one subject has is that subject's row."""
    if model and model.holds_a_row:
        where = "a combination of their columns"
        if model.single_effect is not None:
            where = column_name(model.encoding, model.single_effect)
        raise refusal(
            f"Only one subject has some level of the confounds, in {where}",
            "Merge it with another and fit again",
        )


def _refuse_telling_scores(
    structure: Structure, lone: Array, ranks: list[int], layout: Layout
) -> None:
    """Refuse a model whose weights and loadings alone give such a subject's row in some view."""
    precision = structure.precision(np.eye(len(structure.scores)))
    left = np.concatenate([1 - np.sum(own @ precision * own, axis=1) for own in structure.columns])
    others = np.concatenate(structure.scales) > 0
    others[lone] = False
    for view, span in enumerate(spans(layout.widths)):
        own = lone[(span.start <= lone) & (lone < span.stop)]
        free = ranks[view] - structure.counts[view]
        # An outcome or two, beside the lone column's wider view, are only those subjects' scores.
        outcomes = not (free or len(own)) and ranks[view] <= _MOST_OUTCOMES
        if outcomes or not others[span].any():
            continue
        # Regress the view on the scores, and put in the subject's.
        if left[lone].min() * left[span][others[span]].mean() < _LEAST_UNKNOWN:
            column = lone[left[lone].argmin()]
        # The unit diagonal of the view's correlations settles what the components leave free.
        elif len(own) and structure.counts[view] and free * (free + 1) / 2 <= ranks[view]:
            column = own[0]
        else:
            continue
        raise refusal(
            f"{near_constant_cause(layout, int(column))}, and the loadings leave little of "
            f"{layout.view(view)} unknown",
            "Drop that column and fit again"
            if len(lone) == 1
            else f"Drop the {len(lone):,} columns of that kind and fit again",
        )


def _rotated(whitened: Array, ranks: list[int]) -> Array:
    """In axes that depend on the canonical correlations alone, and no longer on the columns."""
    axes = block_diag(*(np.linalg.eigh(whitened[s] @ whitened[s].T)[1] for s in spans(ranks)))
    return axes.T @ whitened @ axes
