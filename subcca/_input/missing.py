"""Missing values and infinities: find them, refuse them, or zero a column that has no number."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from subcca._base.kernels import Array
from subcca._input.blocks import Block, dense
from subcca._input.views import Views


def is_finite(block: Block | None) -> bool:
    """Whether the block's sum is finite: one pass, which also fails numbers too large to add."""
    with np.errstate(invalid="ignore", over="ignore"):
        return block is None or block.dtype.kind != "f" or bool(np.isfinite(block.sum()))


def missing_counts(views: Views) -> Array:
    """The NaNs of each row in each view that is present, as (rows, views)."""
    blocks = [block for block in views.blocks if block is not None]
    return np.array([_nans_by_row(block) for block in blocks]).T


def _nans_by_row(block: Block) -> Array:
    if sparse.issparse(block):
        return np.asarray((block != block).sum(axis=1)).ravel()
    mask = np.isnan(block)
    if not mask.flags.c_contiguous:
        return mask.sum(axis=1)
    return np.bincount(np.flatnonzero(mask) // block.shape[1], minlength=len(block))


def all_missing_rows(views: Views) -> Array:
    """Mark the rows that are missing in every column of every view."""
    rows, mask = np.arange(len(views)), np.zeros(len(views), bool)
    for block in views.blocks:
        if block is not None and len(rows):
            rows = rows[np.isnan(dense(block[:, :1])).ravel()[rows]]  # a cheap first screen
        if block is not None and len(rows):
            rows = rows[_nans_by_row(block[rows]) == block.shape[1]]
    mask[rows] = True
    return mask


def refuse_missing(views: Views, nan_ok: bool = False) -> None:
    """Name the first infinity or, unless ``nan_ok``, the first NaN outside all-missing rows."""
    for i, block in enumerate(views.blocks):
        if not _has_infinity(block) if nan_ok else is_finite(block):
            continue
        rows, columns, values = _not_finite(block)
        stray = np.flatnonzero(np.isinf(values) if nan_ok else ~all_missing_rows(views)[rows])
        if not len(stray):
            continue
        at = stray[0]
        remedy = _REMEDY if np.isnan(values[at]) else "Correct it, or make it NaN if it is missing."
        raise ValueError(
            f"{views.layout.column(i, columns[at])} holds "
            f"{'NaN' if np.isnan(values[at]) else 'infinity'} at row position {rows[at]} "
            f"({len(stray)} such cell(s) in this view). {remedy}"
        )


_REMEDY = (
    "Drop those rows or the column, or fit a linear estimator with missing='drop', for the "
    "complete rows, or missing='em', for all of them."
)


def without_empty_columns(views: Views) -> Views:
    """Make constant each column that has no number at all, so that it gets no weight."""
    blocks, zeroed = list(views.blocks), []
    for i, block in enumerate(blocks):
        if not may_have_empty_column(block):
            continue
        mask = np.isnan(block)
        if (empty := mask.all(axis=0)).all():
            raise ValueError(f"{views.layout.view(i)} has no rows with numbers. Leave it out.")
        if empty.any():
            blocks[i] = np.where(empty & ~mask.all(axis=1)[:, None], 0, block)
            zeroed += (sum(views.layout.widths[:i]) + np.flatnonzero(empty)).tolist()
    if not zeroed:
        return views
    return views.with_blocks(blocks, replace(views.layout, empty=(*views.layout.empty, *zeroed)))


def may_have_empty_column(block: Block) -> bool:
    """Whether some column has no number in the first rows."""
    return bool(not sparse.issparse(block) and len(block) and np.isnan(block[:16]).all(0).any())


def _has_infinity(block: Block | None) -> bool:
    return block is not None and np.isinf(block.data if sparse.issparse(block) else block).any()


def _not_finite(block: Block) -> tuple[Array, ...]:
    if not sparse.issparse(block):
        places = np.nonzero(~np.isfinite(block))
        return (*places, block[places])
    cells = block.tocoo()
    bad = ~np.isfinite(cells.data)
    return cells.row[bad], cells.col[bad], cells.data[bad]
