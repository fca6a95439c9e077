"""``confounds=``: a table of numbers, dates and labels, as a matrix."""

import datetime
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from subcca._runtime.kernels import Array
from subcca._runtime.memory import require_memory
from subcca._views import categories
from subcca._views.alongside import row_order
from subcca._views.container import Views
from subcca._views.layout import Labels, locate, some
from subcca._views.table import Table, cells_of, is_categorical


class Column(NamedTuple):
    values: Array  # numbers, or the keys of labels
    declared: bool = False  # whether its type says that it is categorical
    spellings: dict[str, str] | None = None  # how each key was first written

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "U"

    @property
    def missing(self) -> Array:
        return self.values == "" if self.is_text else ~np.isfinite(self.values)


@dataclass(frozen=True)
class Confounds:
    """The columns as they were given, in the order of the views' rows."""

    names: Labels | None
    columns: list[Column]

    @classmethod
    def read(cls, given: Any, views: Views, name: str = "confounds") -> "Confounds":
        if isinstance(given, Mapping):
            parts = [cls.read(column, views, name).columns for column in given.values()]
            if not parts or any(len(part) != 1 for part in parts):
                raise ValueError(f"A dict of {name} needs one column under each name.")
            return cls(tuple(given), [part[0] for part in parts])
        if isinstance(given, str):
            raise TypeError(f"{name} must be the values, and not a name; got {given!r}.")
        plain = isinstance(given, list | tuple)
        table = Table.read(np.array(given, dtype=object) if plain else given, name)
        order = row_order(name, table, table.data.shape[0], views)
        columns = [_column(table.select([j])) for j in range(table.width)]
        if not columns:
            raise ValueError(f"{name} has no columns. Give it one, or leave it out.")
        found = cls(table.columns, columns)[order]
        if not isinstance(order, slice):
            for column in found.columns:
                column.values[order < 0] = "" if column.is_text else np.nan
        return found

    def __getitem__(self, rows: Any) -> "Confounds":
        return Confounds(self.names, [c._replace(values=c.values[rows]) for c in self.columns])

    @property
    def incomplete(self) -> Array:
        return np.logical_or.reduce([column.missing for column in self.columns])

    def where(self, j: int) -> str:
        return f"column {self.names[j] if self.names else j!r} of confounds"

    def lone_level(self) -> str:
        """Name a level that only one row has, if there is one."""
        for j, column in enumerate(self.columns):
            if column.is_text:
                levels, counts = np.unique(column.values, return_counts=True)
                if counts.min() == 1:
                    return f"level {str(levels[counts.argmin()])!r} in {self.where(j)}"
        return ""

    def require_complete(self, positions: Array) -> None:
        for j, column in enumerate(self.columns):
            if (missing := column.missing).any():
                raise ValueError(
                    f"{self.where(j)} has no finite value at row position {positions[missing][0]} "
                    f"({missing.sum()} such rows). Fill it in, with a label such as 'unknown' for "
                    "a category, or leave those rows out with missing='drop'."
                )


@dataclass(frozen=True)
class Encoding:
    """The columns that a fit saw: each one's levels, or None for numbers."""

    names: Labels | None
    levels: list[list[str] | None]

    @classmethod
    def learn(cls, confounds: Confounds) -> "Encoding":
        found: list[list[str] | None] = []
        for j, column in enumerate(confounds.columns):
            if not column.is_text:
                found.append(None)
                continue
            found.append(levels := np.unique(column.values).tolist())
            if example := categories.misread_number(levels, codes_ok=column.declared):
                raise ValueError(
                    f"{confounds.where(j)} holds numbers as text, such as {example!r}. Check the "
                    "decimal mark and the code for missing values that the file was read with. "
                    "If they are whole-number labels, give the column a categorical type."
                )
            categories.check_levels(levels, len(column.values), confounds.where(j))
        return cls(confounds.names, found)

    def design(self, confounds: Confounds) -> Array:
        """Numbers as they are, and an indicator for each level. A missing value gives NaN."""
        width, parts = sum(len(levels or "1") for levels in self.levels), []
        require_memory(4 * width * len(confounds.incomplete), "The confounds", "Merge some levels.")
        for j, levels in zip(self._places(confounds), self.levels):
            column = confounds.columns[j]
            if levels is None:
                if column.is_text:
                    raise ValueError(
                        f"{confounds.where(j)} holds labels, such as {str(column.values[0])!r}, "
                        "but held numbers in fit. Convert it to numbers."
                    )
                parts.append(np.where(column.missing, np.nan, column.values)[:, None])
                continue
            labels = column.values if column.is_text else categories.keys(column.values.tolist())
            if unseen := np.setdiff1d(labels, ["", *levels]).tolist():
                raise ValueError(
                    f"{confounds.where(j)} has level {some(unseen)}, which fit never saw, so its "
                    f"effect is unknown. Fit saw {some(levels)}. Merge rare levels, or split the "
                    "rows so that the fitted ones have every level."
                )
            parts.append(categories.indicators(labels, levels))
        return np.hstack(parts)

    def _places(self, confounds: Confounds) -> list[int]:
        if self.names and confounds.names and len(self.names) + len(confounds.names) > 2:
            return locate(self.names, confounds.names, "confounds", "column")
        if len(confounds.columns) != len(self.levels):
            raise ValueError(
                f"confounds has {len(confounds.columns)} columns, and had {len(self.levels)} in "
                "fit. Pass the same columns."
            )
        return list(range(len(self.levels)))


def _column(table: Table) -> Column:
    if isinstance(table.data, nw.DataFrame):
        series = next(table.data.iter_columns())
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return Column(np.array(table.numbers("confounds")[:, 0], dtype=np.float64))
        cells, declared = cells_of(series), is_categorical(series)
    else:
        cells, declared = table.data[:, 0], False
        cells = cells.toarray().ravel() if hasattr(cells, "toarray") else cells
        if cells.dtype.kind in "fiub":
            return Column(cells.astype(np.float64))
    if cells.dtype.kind in "mM":
        cells = cells.astype(f"{cells.dtype.kind}8[us]")
    items: list[Hashable] = cells.tolist()
    labels = categories.keys(items)
    if declared or any(isinstance(item, str | bytes) for item in items):
        distinct, first = np.unique(labels, return_index=True)
        return Column(labels, declared, {k: str(items[at]) for k, at in zip(distinct, first)})
    return Column(np.array([_number(x) if key else np.nan for x, key in zip(items, labels)]))


def _number(cell: Any) -> float:
    """A date or a duration counts in seconds."""
    if isinstance(cell, datetime.datetime):
        return cell.replace(tzinfo=cell.tzinfo or datetime.UTC).timestamp()
    if isinstance(cell, datetime.date):
        return _number(datetime.datetime.combine(cell, datetime.time()))
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    try:
        return float(cell)
    except TypeError:
        raise TypeError(f"confounds holds {cell!r:.60}. Give numbers, dates or labels.") from None
