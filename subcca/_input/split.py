"""The ``views=`` argument: which columns of one table belong to which view."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from subcca._base.linalg import spans
from subcca._base.text import some
from subcca._input.layout import locate
from subcca._input.table import Table

Split: TypeAlias = int | str | Sequence[int] | Mapping[Any, Any] | None
Positions: TypeAlias = dict[Hashable, Sequence[int]]


def split_columns(table: Table, views: Split) -> Positions:
    """The positions of each view's columns in the table, by view name."""
    if isinstance(views, Mapping):
        return {name: _named_columns(table, name, columns) for name, columns in views.items()}
    if isinstance(views, str) and views == "prefix":
        return _by_prefix(table)
    widths = _widths(table, views)
    if sum(widths) != table.width:
        raise ValueError(
            f"The views' widths {tuple(widths)} add up to {sum(widths)}, but X has {table.width} "
            "columns. Give one width for each view, covering every column."
        )
    return {view: range(span.start, span.stop) for view, span in enumerate(spans(widths))}


def _widths(table: Table, views: Any) -> list[int]:
    if isinstance(views, Integral) and int(views) >= 1:
        if table.width < int(views):
            raise ValueError(
                f"X has {table.width} feature(s) (shape={table.data.shape}) while a minimum of "
                f"{views} is required. With views={views}, each view needs a column."
            )
        return [len(part) for part in np.array_split(np.arange(table.width), int(views))]
    if isinstance(views, list | tuple | np.ndarray) and all(
        isinstance(width, Integral) and int(width) > 0 for width in views
    ):
        return [int(width) for width in views]
    raise ValueError(
        "views must be a number of views, a tuple of positive widths, a dict of view name to "
        f"column names, or 'prefix'; got {views!r}."
    )


def _named_columns(table: Table, name: Hashable, columns: Any) -> Sequence[int]:
    if isinstance(columns, slice):
        if isinstance(columns.start, str) or isinstance(columns.stop, str):
            ends = [end for end in dict.fromkeys((columns.start, columns.stop)) if end is not None]
            at = dict(zip(ends, _named_columns(table, name, ends)))
            stop = None if columns.stop is None else at[columns.stop] + 1  # as in pandas
            columns = slice(at.get(columns.start), stop, columns.step)
        return range(table.width)[columns]
    columns = [columns] if np.ndim(columns) == 0 else list(columns)
    if len(columns) == table.width and all(isinstance(c, bool | np.bool_) for c in columns):
        return np.flatnonzero(columns).tolist()
    if repeated := [label for label, count in Counter(columns).items() if count > 1]:
        raise ValueError(f"view {name!r} lists column {some(repeated)} twice. List it once.")
    owner = f"The table given for view {name!r}"
    labels = table.columns or ()
    by_position = all(isinstance(column, Integral) for column in columns) and not any(
        isinstance(label, Integral) for label in labels
    )
    if by_position:
        columns = [c + table.width if -table.width <= c < 0 else c for c in columns]
        return locate(columns, tuple(range(table.width)), owner, "column")
    if not labels:
        raise ValueError(
            f"view {name!r} is given by column names, but X has none. "
            "Pass a data frame, or give column positions."
        )
    return locate(columns, labels, owner, "column")


def _by_prefix(table: Table) -> Positions:
    if table.columns is None:
        raise ValueError(
            "views='prefix' needs column names such as 'gene__BRCA1', but X has none. Pass a "
            "data frame; in a pipeline, call set_output(transform='pandas')."
        )
    if bare := [label for label in table.columns if "__" not in str(label)]:
        raise ValueError(
            f"Column {some(bare)} names no view. With views='prefix', call every column "
            "'view__column', or drop it."
        )
    positions: dict[str, list[int]] = {}
    spelling: dict[str, str] = {}
    for position, label in enumerate(table.columns):
        prefix = str(label).partition("__")[0].strip()
        if spelling.setdefault(prefix.casefold(), prefix) != prefix:
            raise ValueError(
                f"The prefixes {spelling[prefix.casefold()]!r} and {prefix!r} (column {label!r}) "
                "differ only in letter case. Spell them alike, or give views= a dict."
            )
        positions.setdefault(prefix, []).append(position)
    return dict(positions.items())
