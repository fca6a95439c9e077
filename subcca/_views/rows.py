"""Rows must be the same subjects in every view, and hold finite numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from subcca._runtime.kernels import Array
from subcca._views.layout import Layout, some
from subcca._views.table import Block, dense


def align_rows(
    blocks: Sequence[Block | None], indexes: Sequence[Any], layout: Layout
) -> tuple[list[Block | None], Any]:
    """Put every view's rows in the order of the first index, and return that index."""
    counts = {i: block.shape[0] for i, block in enumerate(blocks) if block is not None}
    labelled = [i for i in counts if indexes[i] is not None]
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{layout.view(i)} has {count}" for i, count in counts.items())
        raise ValueError(
            f"The views have unequal numbers of rows: {listed}. "
            "Keep only the subjects that every view has, one to a row; "
            "a single row is x.reshape(1, -1)."
        )
    aligned = list(blocks)
    if not labelled:
        return aligned, None
    first, *others = labelled
    for i in others:
        if indexes[i].equals(indexes[first]):
            continue
        pair = f"The indexes of {layout.view(first)} and {layout.view(i)}"
        order = index_order(indexes[first], indexes[i], pair)
        if bare := [j for j in counts if j not in labelled]:
            raise ValueError(
                f"{pair} are in different orders, and {layout.view(bare[0])} has no index to "
                "say which it follows. Give it an index, or sort the views alike."
            )
        aligned[i] = aligned[i][order]  # type: ignore[index]
    return aligned, indexes[first]


def index_order(wanted: Any, present: Any, pair: str) -> Array:
    by_position = "or pass .to_numpy() to pair the rows by position."
    for index in (wanted, present):
        if not index.is_unique:
            raise ValueError(
                f"{pair} differ, and repeat {some(index[index.duplicated()].tolist())}. "
                f"Give every row a label of its own, {by_position}"
            )
    order = present.get_indexer(wanted)
    if (order < 0).any():
        raise ValueError(
            f"{pair} do not match: only the first has {some(wanted[order < 0].tolist())}. "
            f"Keep the rows that both have, {by_position}"
        )
    return order


def empty_rows(blocks: Sequence[Block | None], layout: Layout) -> Array:
    """Mark the rows that are blank in every view. Any other NaN or infinity is an error."""
    present = {i: block for i, block in enumerate(blocks) if block is not None}
    bad = {i: _not_finite(block) for i, block in present.items()}
    empty = np.logical_and.reduce([_count_nan(b) == b.shape[1] for b in present.values()])
    for i, (rows, columns) in bad.items():
        stray = np.flatnonzero(~empty[rows])
        if len(stray):
            row, column = int(rows[stray[0]]), int(columns[stray[0]])
            is_nan = np.isnan(dense(present[i][row : row + 1])[0, column])
            raise ValueError(
                f"{layout.column(i, column)} holds {'NaN' if is_nan else 'infinity'} at row "
                f"position {row} ({len(stray)} such cell(s) in this view). Drop those rows from "
                "every view or drop the column, or fill the cells with an imputer."
            )
    return empty


def _not_finite(block: Block) -> tuple[Array, ...]:
    if not sparse.issparse(block):
        return np.nonzero(~np.isfinite(block))
    cells = block.tocoo()
    bad = ~np.isfinite(cells.data)
    return cells.row[bad], cells.col[bad]


def _count_nan(block: Block) -> Array:
    return np.asarray((block != block).sum(axis=1)).ravel()
