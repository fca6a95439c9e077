"""Any accepted form of ``X``, at ``fit`` and afterwards."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.blocks import is_mudata
from subcca._input.categories import (
    Level,
    check_levels,
    levels_by_column,
    locate_sources,
    source_counts,
    sources,
)
from subcca._input.layout import SPLIT_BY_VIEW, Labels, Layout, casefolded
from subcca._input.split import Positions, Split, split_columns
from subcca._input.table import Table, require_readable
from subcca._input.views import Views


@saved_as("schema", "layout width columns positions")
@dataclass(frozen=True)
class Schema:
    """What a fit saw: the views, and where their columns lie in one table."""

    layout: Layout
    width: int
    columns: Labels | None
    positions: Positions

    @classmethod
    def side_by_side(cls, layout: Layout) -> "Schema":
        by_view = [sources(labels or ()) for labels in layout.columns]
        widths = [len(labels) or width for labels, width in zip(by_view, layout.widths)]
        places = [range(span.start, span.stop) for span in spans(widths)]
        columns = tuple(label for labels in by_view for label in labels) if all(by_view) else None
        return cls(layout, sum(widths), columns, dict(zip(layout.names, places)))

    @property
    def feature_names_in(self) -> Array | None:
        """The columns' labels, if all are text."""
        named = self.columns and all(isinstance(label, str) for label in self.columns)
        return np.array(self.columns, dtype=object) if named else None

    def read(self, X: Any, model: str) -> Views:
        """Read new rows in any form, arranged as the fitted ones were."""
        return self.cut(X, model).arranged_as(self.layout)

    def with_layout(self, layout: Layout) -> "Schema":
        """The schema of the same tables, once more of their names or levels are known."""
        if layout == self.layout:
            return self
        if self.columns is None and self.positions == Schema.side_by_side(self.layout).positions:
            return Schema.side_by_side(layout)
        positions = dict(zip(layout.names, self.positions.values()))
        return Schema(layout, self.width, self.columns, positions)

    def cut(self, X: Any, model: str, extra_ok: bool = True) -> Views:
        """New rows as views, whose columns may be in any order."""
        if not is_one_table(X):
            views, layout = Views(X), self.layout
            layers = {name: x for name, x in zip(layout.names, layout.layers) if x}
            if layers and views.is_annotated and not views.layout.layers:
                raise ValueError(
                    f"The model was fitted on the layers {layers}, and this would read X. Name "
                    "them, with Views.from_mudata(mdata, layer=...), or pass adata.to_df(layer)."
                )
            return views.typed_as(layout)
        table = Table.read(X, "X", vector_ok=False)
        views = _cut(table, self.positions_in(table, model, extra_ok), self.layout.named)
        return views.typed_as(self.layout)

    def positions_in(self, table: Table, model: str, extra_ok: bool = True) -> Positions:
        """Where each view's columns are in a new table, which may have categories as indicators."""
        by_name = self.columns and (extra_ok or table.width <= self.width)
        if by_name and table.columns and table.columns != self.columns:
            return {
                name: locate_sources(labels or (), table.columns, f"X, for view {name!r},")
                for name, labels in zip(self.layout.names, self.layout.columns)
            }
        if table.width == self.width:
            return self.positions
        width, positions = self.with_indicators()
        if table.width != width or table.columns:
            raise ValueError(
                f"X has {table.width} features, but {model} is expecting {self.width} features as "
                "input. Pass the fitted columns, or a list with None for each view that you lack."
            )
        return positions

    def with_indicators(self) -> tuple[int, Positions]:
        """The table's width and positions, with indicators in the place of each category."""
        counts = np.ones(self.width, int)
        for columns, labels in zip(self.positions.values(), self.layout.columns):
            if labels and len(labels) != len(columns):
                counts[list(columns)] = source_counts(labels)
        starts = np.cumsum(counts) - counts
        return int(counts.sum()), {
            name: [at for j in columns for at in range(starts[j], starts[j] + counts[j])]
            for name, columns in self.positions.items()
        }


def read_for_fit(X: Any, split: Split) -> tuple[Views, Schema]:
    """Read the rows to fit, and remember how to read later ones."""
    if not is_one_table(X):
        views = Views(X)
        schema = Schema.side_by_side(views.layout)
        check_split(views.layout, split)
    elif split is None:
        Table.read(X, "X")  # what is not even a table has a better message
        raise ValueError(
            "X is a single table, and views= does not say how to split it. For two views, call "
            "fit([X, Y]), not fit(X, Y). For one table, give views=, such as views=(3, 4)."
        )
    else:
        table = Table.read(X, "X", vector_ok=False)
        positions = split_columns(table, split)
        views = _cut(table, positions, isinstance(split, Mapping | str))
        schema = Schema(views.layout, table.width, table.columns, positions)
    require_all(views, "Fitting needs every view.")
    return views, schema


def require_all(views: Views, remedy: str) -> None:
    for i, block in enumerate(views.blocks):
        if block is None:
            raise ValueError(f"{views.layout.view(i)} is absent. {remedy}")


def require_several(layout: Layout) -> None:
    if len(layout.names) < 2:
        raise ValueError(
            f"Only {layout.view(0)} was given, and CCA needs at least two views. "
            f"Pass [X, Y]. {SPLIT_BY_VIEW}"
        )


def check_split(layout: Layout, split: Split, is_summed: bool = False) -> None:
    """Refuse a ``views=`` that contradicts an X which is views already."""
    if split is None:
        return
    if isinstance(split, Integral):
        agrees = split == len(layout.widths)
    elif isinstance(split, Mapping | str):
        same_names = tuple(split) == layout.names or (split == "prefix" and layout.named)
        agrees = is_summed and same_names
    else:
        agrees = isinstance(split, list | tuple) and tuple(split) == layout.widths
    if not agrees:
        raise ValueError(
            f"views={split!r} splits one table, but X is already views of widths {layout.widths}. "
            "Leave views= out, or pass one table."
        )


def is_one_table(X: Any) -> bool:
    """Whether X is one table, such as a nested list of numbers, and not a collection of views."""
    if isinstance(X, list | tuple):
        first = X[0] if X else None
        if not isinstance(first, list | tuple):
            return False
        require_readable(first, "X")
        return not first or np.ndim(first[0]) == 0
    return sparse.issparse(X) or not (
        isinstance(X, Views | Mapping) or is_mudata(X)
    )  # DOK is a dict


def gives_one_table(X: Any) -> bool:
    return isinstance(X, Views) or is_mudata(X) or is_one_table(X)


def _cut(table: Table, positions: Positions, named: bool) -> Views:
    tables = {name: table.select(columns) for name, columns in positions.items()}
    return Views(tables if named else list(tables.values()))


def merged_layout(first: Layout, second: Layout) -> Layout:
    """The first layout, with the second's names and levels too. Other columns must match."""
    if first == second:
        return first
    widths = [source_widths(layout) for layout in (first, second)]
    names = [[casefolded(name) for name in layout.names] for layout in (first, second)]
    if widths[0] != widths[1] or (first.shares_names(second) and names[0] != names[1]):
        raise ValueError(
            f"Views {first.names} of widths {widths[0]} cannot be merged with views "
            f"{second.names} of widths {widths[1]}. Give both the same views, in one order, and "
            "the same columns."
        )
    pairs = zip(first.columns, second.columns)
    columns = tuple(_with_all_levels(a, b) if a and b else a or b for a, b in pairs)
    named = first if first.named else second
    sizes = tuple(len(labels) if labels else width for labels, width in zip(columns, first.widths))
    layout = Layout(named.names, sizes, columns, named.named)
    column_orders(second, layout)  # which refuses columns that do not match
    return layout


def source_widths(layout: Layout) -> tuple[int, ...]:
    """The widths before categorical columns were expanded."""
    return tuple(len(sources(c)) if c else w for c, w in zip(layout.columns, layout.widths))


def column_orders(present: Layout, wanted: Layout) -> list[Array]:
    """Where each view's wanted columns are, or -1 for a level that the present ones lack.

    A row of column numbers is arranged as data would be, so the matching is written once.
    """
    numbered = [Table(np.arange(w)[None] + 1, c) for w, c in zip(present.widths, present.columns)]
    return [block[0] - 1 for block in Views(numbered).arranged_as(wanted).blocks]


def _with_all_levels(first: Labels, second: Labels) -> Labels:
    known, more = levels_by_column(first), levels_by_column(second)
    labels: list[Hashable] = []
    for column in sources(first):
        levels = sorted({*known.get(casefolded(column), ()), *more.get(casefolded(column), ())})
        check_levels(levels, 0, f"column {column!r}")
        labels += [Level(column, v) for v in levels] if casefolded(column) in known else [column]
    return tuple(labels)


def refuse_confounds(X: Any) -> None:
    if isinstance(X, Views) and X.confounds is not None:
        raise ValueError(
            "Only the linear estimators and classical_test can adjust for these views' confounds."
        )
