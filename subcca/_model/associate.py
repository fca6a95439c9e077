"""``associate``: which components go with which columns of metadata."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg

from subcca._base.kernels import Array
from subcca._data.clustered import VarianceTerms
from subcca._inference.features import joint_pvalues, qvalues
from subcca._input.blocks import Block
from subcca._input.confounds import Column, Confounds
from subcca._input.rows import Rows
from subcca._model.crossfit import scores_of
from subcca._model.evidence import Evidence
from subcca._model.features import in_chunks, standardized
from subcca._model.project import read_views
from subcca._moments.scores import consensus

_MOST_LEVELS = 200


def associate(evidence: Evidence, metadata: Any) -> Any:
    import pandas as pd

    result, rows, views = evidence.result, evidence.rows, read_views(evidence.source)
    table = Confounds.read(metadata, len(views), views.index, "metadata")
    table = table if rows.positions is None else table[rows.positions]
    scores = scores_of(result, rows)
    shared = consensus(list(scores), result.components.pair_correlations)
    terms, lines = VarianceTerms.of(evidence.checked.data, np.arange(rows.n), scores), []
    for name, column in zip(table.names or range(len(table.columns)), table.columns):
        found = np.full((3, shared.shape[1]), np.nan)
        if (design := _design(column)) is not None:
            found = related_to(design, shared, rows, terms)
        found[0] = np.nan if column.is_text else found[0]
        lines += [(a + 1, name, *values) for a, values in enumerate(found.T)]
    frame = pd.DataFrame(lines, columns=["component", "variable", "correlation", "R²", "p-value"])
    tested = frame["p-value"].notna()
    frame["q-value"] = np.nan
    if tested.any():
        frame.loc[tested, "q-value"] = qvalues([frame["p-value"][tested].to_numpy()])[0]
    return frame


def _design(column: Column) -> Array | None:
    """The numbers, or indicators of the labels; None for labels as many as ids."""
    design = column.values[:, None]
    if column.is_text:
        levels = np.unique(column.values[~column.missing])
        if not 1 < len(levels) <= min(np.sum(~column.missing) / 2, _MOST_LEVELS):
            return None
        design = design == levels
    return np.where(column.missing[:, None], np.nan, design)


def related_to(design: Array, block: Block, rows: Rows, terms: VarianceTerms) -> Array:
    """For each column: its correlation with the design's first, R² on all, and a p-value.

    Both are adjusted for the rows' confounds. All three are NaN if nothing is left of the design.
    """
    return np.hstack([*_related_chunks(design, block, rows, terms)])


def _related_chunks(
    design: Array, block: Block, rows: Rows, terms: VarianceTerms
) -> Iterator[Array]:
    weights = rows.relative_weights
    lost = (
        0 if rows.confounds is None else np.linalg.matrix_rank(rows.confounds - rows.confounds[0])
    )
    for _, cells in in_chunks(block, design.size):
        own = np.where(np.isnan(cells).all(axis=1, keepdims=True), np.nan, design)
        columns, unit = (
            standardized(cells, own, weights, rows.confounds)[0],
            standardized(own, own, weights, rows.confounds)[0],
        )
        if not unit.any():
            yield np.full((3, cells.shape[1]), np.nan)
            continue
        basis, df = linalg.orth(unit, 1e-8), np.sum(~np.isnan(own[:, 0])) - 1 - lost
        explained = np.sum((columns.T @ basis) ** 2, axis=1)
        yield np.array([unit[:, 0] @ columns, explained, joint_pvalues(columns, basis, terms, df)])
