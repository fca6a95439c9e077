"""``confounds=``: a table of numbers, dates and labels, as a matrix."""

import datetime
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from subcca._base.archive import saved_as
from subcca._base.checks import require_memory
from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input import categories
from subcca._input.align import followed_index, row_order
from subcca._input.blocks import dense
from subcca._input.layout import Labels, locate
from subcca._input.table import Table, cells_of, is_categorical, require_readable

# An integer column with more values than this is a measurement.
MOST_CODES = 32
# The rows that a level which fit never saw needs, to be centred on its own mean.
FEWEST_FOR_A_MEAN = 5


class Column(NamedTuple):
    values: Array  # numbers, or the spellings of labels
    declared: bool = False  # whether its type says that it is categorical
    dated: bool = False

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "U"

    @property
    def missing(self) -> Array:
        return self.values == "" if self.is_text else ~np.isfinite(self.values)


@dataclass(frozen=True)
class Confounds:
    """The confounds' columns before encoding, in the order of the views' rows."""

    names: Labels | None
    columns: list[Column]

    @classmethod
    def read(cls, argument: Any, n_rows: int, index: Any, name: str = "confounds") -> "Confounds":
        if isinstance(argument, Confounds):
            return argument
        if isinstance(argument, Mapping):
            if index is None:
                index = followed_index(name, argument, n_rows)
                index = index if index is not None and len(index) == n_rows else None
            parts = [cls.read(column, n_rows, index, name).columns for column in argument.values()]
            if not parts or any(len(part) != 1 for part in parts):
                raise ValueError(f"A dict of {name} needs one column under each name.")
            return cls(tuple(argument), [part[0] for part in parts])
        if isinstance(argument, str):
            raise TypeError(f"{name} must be the values, and not a name; got {argument!r}.")
        if is_list := isinstance(argument, list | tuple):
            require_readable(argument, name)
        table = Table.read(np.array(argument, dtype=object) if is_list else argument, name)
        order = row_order(name, table, table.data.shape[0], n_rows, index)
        if isinstance(table.data, np.ndarray) and table.data.dtype.kind in "fiub":
            columns = list(map(Column, np.array(table.data.T, dtype=np.float64, order="C")))
        else:
            columns = [_column(table.select([j])) for j in range(table.width)]
        if not columns:
            raise ValueError(f"{name} has no columns. Give it one, or leave it out.")
        confounds = cls(table.columns, columns)[order]
        if not isinstance(order, slice):
            for column in confounds.columns:
                column.values[order < 0] = "" if column.is_text else np.nan
        return confounds

    def __getitem__(self, rows: Any) -> "Confounds":
        return Confounds(self.names, [c._replace(values=c.values[rows]) for c in self.columns])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0].values), len(self.columns)

    @property
    def incomplete(self) -> Array:
        return np.logical_or.reduce([column.missing for column in self.columns])

    def where(self, j: int) -> str:
        return f"column {self.names[j] if self.names else j!r} of confounds"

    def require_complete(self, positions: Array) -> None:
        for j, column in enumerate(self.columns):
            if (missing := column.missing).any():
                raise ValueError(
                    f"{self.where(j)} has no finite value at row position {positions[missing][0]} "
                    f"({missing.sum()} such rows). Fill it in, with a label such as 'unknown' for "
                    "a category, or leave those rows out with missing='drop'."
                )


@saved_as("encoding", "names levels dated coded categorical")
@dataclass(frozen=True)
class Encoding:
    """How confounds become a matrix: each column's levels, or None for a numeric one.

    A ``coded`` column holds a few integers, which are its levels. Any other number lies on the
    least-squares line through their effects.
    """

    names: Labels | None
    levels: list[list[str] | None]
    dated: list[bool]
    coded: tuple[int, ...] = ()
    # Whether every column of labels had a categorical type, and so needs no checks as text.
    declared: bool = field(default=True, compare=False)

    @classmethod
    def learn(cls, confounds: Confounds, is_batch: bool = False) -> "Encoding":
        """The encoding of these confounds. In a batch, every row may have a level to itself."""
        all_levels: list[list[str] | None] = []
        n_rows = 0 if is_batch else confounds.shape[0]
        for j, column in enumerate(confounds.columns):
            if not column.is_text:
                all_levels.append(None if column.dated else _codes(column.values))
                continue
            all_levels.append(levels := np.unique(column.values).tolist())
            if not column.declared:
                categories.check_text(levels, confounds.where(j))
            categories.check_levels(levels, n_rows, confounds.where(j))
        columns = confounds.columns
        coded = tuple(j for j, c in enumerate(columns) if all_levels[j] and not c.is_text)
        declared = all(column.declared for column in columns if column.is_text)
        return cls(confounds.names, all_levels, [c.dated for c in columns], coded, declared)

    @property
    def spans(self) -> tuple[slice, ...]:
        """Where each column lies in the encoded matrix."""
        return spans(len(levels or "1") for levels in self.levels)

    @property
    def width(self) -> int:
        return int(self.spans[-1].stop)

    @property
    def curved(self) -> list[int]:
        """The coded columns with more than two values, whose effects may be nonlinear."""
        return [j for j in self.coded if len(self.levels[j] or ()) > 2]

    def is_text(self, j: int) -> bool:
        return self.levels[j] is not None and j not in self.coded

    def where(self, j: int) -> str:
        return f"column {self.names[j] if self.names else j!r} of confounds"

    def with_codes(self, codes: Mapping[int, list[str]]) -> "Encoding":
        """The encoding with these levels for some coded columns, and the others numeric."""
        levels = [old if self.is_text(j) else codes.get(j) for j, old in enumerate(self.levels)]
        return replace(self, levels=levels, coded=tuple(sorted(codes)))

    def coded_like(self, fitted: "Encoding | None") -> "Encoding":
        """The encoding with each coded column numeric, unless a fit kept its levels."""
        if fitted is None:
            return self
        places = fitted._places(self.names, len(self.levels))
        curved = {places[j] for j in fitted.curved}
        return self.with_codes({j: self.levels[j] or [] for j in self.coded if j in curved})

    def united(self, other: "Encoding") -> "Encoding":
        """The encoding with the levels of both."""
        declared = self.declared and other.declared
        if self == other:
            return replace(self, declared=declared)
        all_levels: list[list[str] | None] = []
        for j, at in enumerate(self._matched(other)):
            first, second = self.levels[j], other.levels[at]
            if (self.is_text(j), self.dated[j]) != (other.is_text(at), other.dated[at]):
                raise ValueError(
                    f"{self.where(j)} holds numbers, dates or labels in some rows, and another of "
                    "those in the rest. Give it one type throughout."
                )
            levels = sorted({*first, *second}) if first and second else None
            if levels and self.is_text(j):
                if not declared:
                    categories.check_text(levels, self.where(j))
                categories.check_levels(levels, 0, self.where(j))
            elif levels:
                levels = _codes(np.array(levels, dtype=float))
            all_levels.append(levels)
        coded = tuple(j for j in self.coded if all_levels[j])
        return Encoding(self.names, all_levels, self.dated, coded, declared)

    def map_from(self, other: "Encoding") -> Array:
        """The matrix from the other's encoded columns to these, which cover all of its labels."""
        matrix = np.zeros((other.width, self.width))
        for j, at in enumerate(self._matched(other)):
            block, levels = matrix[other.spans[at], self.spans[j]], other.levels[at]
            if levels is None:
                block[:] = 1
            elif self.is_text(j):
                block[:] = categories.indicators(np.array(levels, dtype=str), self.levels[j] or ())
            else:
                block[:] = self._of_numbers(j, np.array(levels, dtype=float))
        return matrix

    def _of_numbers(self, j: int, values: Array) -> Array:
        """A numeric column as it is, or a coded one as indicators; unseen codes lie on the line."""
        if j not in self.coded:
            return values[:, None]
        codes = np.array(self.levels[j], dtype=float)
        centred, places = codes - codes.mean(), np.searchsorted(codes[:-1], values)
        columns, unseen = np.eye(len(codes)).take(places, axis=0), codes[places] != values
        slopes = centred / (centred @ centred or 1)
        columns[unseen] = 1 / len(codes) + np.outer(values[unseen] - codes.mean(), slopes)
        return columns

    def _matched(self, other: "Encoding") -> list[int]:
        return self._places(other.names, len(other.levels), extra_ok=False)

    def encode(self, confounds: Confounds) -> Array:
        """The matrix of numeric columns, and of an indicator for each level; NaN where missing."""
        parts, n = [], confounds.shape[0]
        require_memory(4 * self.width * n, "The confounds", "Merge some levels.")
        order = self._places(confounds.names, len(confounds.columns))
        for at, (j, levels, dated) in enumerate(zip(order, self.levels, self.dated)):
            column = confounds.columns[j]
            if levels is None or at in self.coded:
                if column.is_text or (column.dated != dated and not column.missing.all()):
                    kind = "dates or durations" if dated else "numbers"
                    raise ValueError(
                        f"{confounds.where(j)} held {kind} in fit. Convert it to {kind}."
                    )
                parts.append(self._of_numbers(at, np.where(column.missing, np.nan, column.values)))
                continue
            values = column.values
            labels = values if column.is_text else categories.spellings(values.tolist())
            distinct, places = np.unique(labels, return_inverse=True)
            fitted = categories.as_fitted(distinct.tolist(), levels, confounds.where(j))
            parts.append(categories.indicators(np.array(fitted, dtype=str), levels)[places])
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def with_unseen(self, confounds: Confounds) -> tuple[Confounds, Array]:
        """Label the rows of each new level that has enough of them for a mean; others get -1.

        Those rows are given a level that is known, which their own mean is to make up for.
        """
        columns, unseen = list(confounds.columns), np.zeros((confounds.shape[0], 1), int)
        for at, j in enumerate(self._places(confounds.names, len(columns))):
            column, levels = columns[j], self.levels[at]
            if levels is None or (column.is_text and at in self.coded):
                continue
            labels = (
                column.values if column.is_text else categories.spellings(column.values.tolist())
            )
            known = {"", *map(categories.casefolded, levels)}
            keys = np.array([*map(categories.casefolded, labels.tolist())])
            distinct, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
            new = (~np.isin(distinct, list(known)) & (counts >= FEWEST_FOR_A_MEAN))[places]
            unseen = np.column_stack([unseen, new * (places + 1)])
            if self.is_text(at):
                columns[j] = Column(np.where(new, levels[0], labels), column.declared)
        cells = np.unique(unseen, axis=0, return_inverse=True)[1].ravel()
        return Confounds(confounds.names, columns), np.where(unseen.any(axis=1), cells, -1)

    def _places(self, names: Labels | None, count: int, extra_ok: bool = True) -> list[int]:
        """The position of each fitted column among the new ones: by name, or else in order."""
        named = self.names and names and (0,) not in (self.names, names)
        if named and (extra_ok or count <= len(self.levels)):
            return locate(self.names or (), names or (), "confounds", "column")
        if count != len(self.levels):
            raise ValueError(
                f"confounds has {count} columns, and had {len(self.levels)} in fit. "
                "Pass the same columns."
            )
        return list(range(len(self.levels)))


def _codes(values: Array) -> list[str] | None:
    """The distinct values, if they are a few integers. The first rows rule most columns out."""
    for some in (values[: 4 * MOST_CODES], values):
        distinct = np.unique(some)
        if len(distinct) > MOST_CODES or (distinct % 1).any() or (np.abs(distinct) > 2**53).any():
            return None
    return [str(int(value)) for value in distinct]


def _column(table: Table) -> Column:
    if isinstance(table.data, nw.DataFrame):
        series = next(table.data.iter_columns())
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return Column(np.array(table.numbers("confounds")[:, 0], dtype=np.float64))
        cells, declared = cells_of(series), is_categorical(series.dtype)
    else:
        cells, declared = dense(table.data)[:, 0], False
        if cells.dtype.kind in "fiub":
            return Column(cells.astype(np.float64))
    if cells.dtype.kind in "mM":
        cells = cells.astype(f"{cells.dtype.kind}8[us]")
    items: list[Hashable] = cells.tolist()
    labels = categories.spellings(items)
    if declared or any(isinstance(item, str | bytes) for item in items):
        return Column(labels, declared)
    numbers = np.array([_number(item) if label else np.nan for item, label in zip(items, labels)])
    dated = any(isinstance(item, datetime.date | datetime.timedelta) for item in items)
    return Column(numbers, dated=dated)


def _number(cell: Any) -> float:
    """A cell as a float. A date or a duration counts in seconds."""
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
