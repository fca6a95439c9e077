"""What a linear model's file would show of the subjects who differ in a lone column.

Their scores are in the loadings, whatever is done. Anything that has the covariance of the view
would add the rest of their rows, even without that column: loadings are covariance times weights.
"""

import numpy as np
from scipy.linalg import block_diag

from subcca._moments.confounding import column_name
from subcca._moments.privacy import lone_column, refusal
from subcca._runtime.kernels import Array
from subcca._spectral.structure import Structure
from subcca._study.regression import Adjustment
from subcca._views.layout import Layout, spans

# A row counts as known if it is within a tenth of the columns' standard deviations.
_LEAST_UNKNOWN = 0.01
_MOST_OUTCOMES = 2


def refuse_own_effects(adjustment: Adjustment | None) -> None:
    """The effect of a confound that one subject has is that subject's row."""
    if adjustment and adjustment.holds_a_row:
        where = "a combination of their columns"
        if adjustment.own_effect is not None:
            where = column_name(adjustment.encoding, adjustment.own_effect)
        raise refusal(
            f"Only one subject has some level of the confounds, in {where}",
            "Merge it with another and fit again",
        )


def refuse_telling_scores(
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
            f"{lone_column(layout, int(column))}, and the loadings leave little of "
            f"{layout.view(view)} unknown",
            "Drop that column and fit again"
            if len(lone) == 1
            else f"Drop the {len(lone):,} columns of that kind and fit again",
        )


def turned(whitened: Array, ranks: list[int]) -> Array:
    """In axes that depend on the canonical correlations alone, and no longer on the columns."""
    axes = block_diag(*(np.linalg.eigh(whitened[s] @ whitened[s].T)[1] for s in spans(ranks)))
    return axes.T @ whitened @ axes
