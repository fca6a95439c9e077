"""Rows and columns in the fit's order, put back where a caller's tables have them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals as nw
import numpy as np

from subcca._base.kernels import Array
from subcca._input.align import index_order
from subcca._input.blocks import dense
from subcca._input.categories import Level, locate_sources, source_counts, sources
from subcca._input.layout import Labels, Layout, casefolded
from subcca._input.schema import Schema
from subcca._input.table import Table


@dataclass(frozen=True)
class LinedUp:
    """A table in the caller's order. If ``moved``, the model would misread it without labels."""

    values: Array
    labels: Sequence[Hashable]
    index: Any
    moved: bool = False
    others: dict[int, nw.Series] = field(default_factory=dict)  # columns that hold no floats


def like_table(table: Table, blocks: Sequence[Array], schema: Schema, model: str) -> LinedUp:
    """Every view's block, with its columns where the one table has them."""
    positions = [list(columns) for columns in schema.positions_in(table, model).values()]
    labels = [names or range(p) for names, p in zip(schema.layout.columns, schema.layout.widths)]
    fitted = (schema.positions, schema.with_indicators()[1])
    moved = all(positions != [list(columns) for columns in known.values()] for known in fitted)
    return _placed(table, positions, blocks, labels, moved)


def like_view(table: Table | None, block: Array, index: Any, layout: Layout, view: int) -> LinedUp:
    """One view's block, whose rows follow ``index``, in its table's row and column order."""
    fitted, moved = layout.columns[view], False
    if table and table.index is not None and not table.index.equals(index):
        order = index_order(table.index, index, "The views' indexes")
        block, index, moved = np.where(order[:, None] < 0, np.nan, block[order]), table.index, True
    if not (table and table.columns and fitted) or table.columns == fitted:
        names = table.columns if table and not fitted and table.width == block.shape[1] else None
        return LinedUp(block, names or layout.labels(view), index, moved)
    table = replace(_by_source(table, fitted), index=index)
    positions = locate_sources(fitted, table.columns or (), layout.view(view))
    return _placed(table, [positions], [block], [fitted], moved or positions != sorted(positions))


def _by_source(table: Table, fitted: Labels) -> Table:
    """The table with one column in the place of each fitted category's indicators."""
    known, kept, labels = set(map(casefolded, sources(fitted))), [], list[Hashable]()
    for j, label in enumerate(table.columns or ()):
        expanded = isinstance(label, Level) and casefolded(label.column) in known
        source = sources([label])[0] if expanded else getattr(label, "text", label)
        if not (expanded and labels[-1:] == [source]):
            kept.append(j)
            labels.append(source)
    return replace(table.select(kept), columns=tuple(labels))


def _placed(
    table: Table,
    positions: Sequence[list[int]],
    blocks: Sequence[Array],
    labels: Sequence[Sequence[Hashable]],
    moved: bool,
) -> LinedUp:
    """The table with the blocks in their positions, and its other columns unchanged."""
    origins: dict[tuple[int, str], int] = {}  # a column that two views have comes back once
    names: list[Hashable] = []
    for places, fitted in zip(positions, labels):
        if len(places) != len(fitted):
            places = np.repeat(places, source_counts(fitted)).tolist()
        for at, label in zip(places, fitted):
            level = label.text if isinstance(label, Level) else ""
            origins.setdefault((at, level), len(names))
            names.append(level or (table.columns[at] if table.columns else label))
    extras = sorted(set(range(table.width)).difference(*positions))
    for at in extras:
        origins[at, ""] = len(names)
        names.append(table.columns[at] if table.columns else at)
    keys = sorted(origins, key=lambda key: key[0])
    order, (rest, others) = [origins[key] for key in keys], _unused_columns(table, extras)
    return LinedUp(
        np.hstack([*blocks, *rest])[:, order],
        [names[j] for j in order],
        table.index,
        moved or bool(extras and table.columns),
        {j: others[at] for j, (at, _) in enumerate(keys) if at in others},
    )


def _unused_columns(table: Table, columns: list[int]) -> tuple[list[Array], dict[int, nw.Series]]:
    """These columns as blocks, and a frame's non-float ones, for which the blocks hold NaN."""
    if not columns:
        return [], {}
    data = table.select(columns).data
    if not isinstance(data, nw.DataFrame):
        return [dense(data)], {}
    block, others = np.full(data.shape, np.nan), {}
    for j, (at, series) in enumerate(zip(columns, data.iter_columns())):
        if series.dtype == nw.Float64:
            block[:, j] = series.to_numpy()
        else:
            others[at] = series
    return [block], others
