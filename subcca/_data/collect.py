"""The one choice between the two forms of data: rows in memory, and their sums."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from subcca._base.linalg import TALL_RATIO
from subcca._base.progress import reporting
from subcca._base.threads import blas_for
from subcca._data.outliers import may_have_extreme_rows
from subcca._input.blocks import is_too_large_to_factor
from subcca._input.rows import Rows
from subcca._input.schema import check_split, merged_layout
from subcca._input.source import Needs, Source
from subcca._input.views import Views
from subcca._moments.accumulator import Accumulator, accumulate
from subcca._moments.copies import find_copies
from subcca._moments.moments import Moments, from_accumulator
from subcca._moments.serial import are_autocorrelated

Collected: TypeAlias = Rows | Accumulator | Moments

_QUICKER_CELLS = 2**18


def collect(source: Source, needs: Needs, then: Callable[[Collected], Any] | None = None) -> Any:
    """Return a source's rows or their sums; or what ``then`` makes of those, where the rows are.

    The choice changes time and memory, and not the result. ``then`` lets a Dask worker do the fit.
    """
    finish, with_folds = then or _unchanged, needs != "moments"
    if isinstance(source.X, Moments):
        return finish(checked_moments(source, needs))
    if source.is_on_host and source.why_rows_are_needed(needs):
        return finish(source.read())
    if source.is_out_of_core:
        source.require_sums_suffice(needs)
        with reporting(source.model):
            if then is None:
                return accumulate(source, with_folds=with_folds).coded_like(source.encoding)
            return accumulate(source, None, partial(_flush_then, then, with_folds), with_folds)
    rows = source.read()
    if not with_folds and source.dependence != "serial" and _sums_are_quicker(rows):
        accumulator = replace(Accumulator.empty(rows), dependence="none")
        accumulator = accumulator.add(rows, with_folds=False, buffered=False)
        return finish(replace(accumulator, is_screened=True))
    return finish(rows)


def checked_moments(source: Source, needs: Needs) -> Moments:
    """Moments that were passed as X. For a fitted model, they take its columns and encoding."""
    moments = source.X
    if needs == "rows":
        source.require_sums_suffice(needs)
    if source.arguments.names:
        raise ValueError(
            f"Moments have no rows to apply {source.arguments.names[0]} to. Pass the rows, or give "
            "weights and confounds to Moments.from_views."
        )
    check_split(moments.layout, source.split, is_summed=bool(moments.accumulator))
    if source.schema is None or source.new_levels:
        return moments
    layout = merged_layout(source.schema.layout, moments.layout)
    if layout.widths != source.schema.layout.widths:
        raise ValueError("These moments have levels that fit never saw. Fit on them.")
    recoded = moments.accumulator and moments.accumulator.coded_like(source.encoding)
    if recoded and recoded is not moments.accumulator:
        moments = from_accumulator(recoded)
    return moments.arranged_as(layout)


def _sums_are_quicker(rows: Rows) -> bool:
    """Weighting or adjusting tall rows takes a copy of them, and adjusting their sums does not."""
    n, width = rows.views.shape
    tall = n >= 3 * TALL_RATIO * width and n * width >= _QUICKER_CELLS
    tall &= not any(map(is_too_large_to_factor, rows.views.blocks))
    return bool(rows.arguments) and tall and rows.can_be_summed and not _may_need_rows(rows.views)


def _may_need_rows(views: Views) -> bool:
    """Whether there may be outliers or dependence, which only the rows can settle."""
    blocks = views.blocks
    return (
        are_autocorrelated(blocks)
        or find_copies(blocks) is not None
        or may_have_extreme_rows(views)
    )


def _flush_then(then: Callable, with_folds: bool, accumulator: Accumulator) -> Any:
    with blas_for(min(accumulator.n, accumulator.width)):
        accumulator = accumulator.flush(with_folds) if accumulator.sums else accumulator
    return then(accumulator)


def _unchanged(collected: Collected) -> Collected:
    return collected
