"""The layout of pooled batches, whose columns come in any order and whose levels at any time."""

from collections.abc import Hashable

import numpy as np

from subcca._runtime.kernels import Array
from subcca._views.categories import Level, check_levels, levels_by_column, sources
from subcca._views.container import Views
from subcca._views.layout import Labels, Layout, fold
from subcca._views.table import Table


def pooled_layout(ours: Layout, theirs: Layout) -> Layout:
    """Our layout, with the names and the levels that only theirs has. Other columns must match."""
    if ours == theirs:
        return ours
    widths = [source_widths(layout) for layout in (ours, theirs)]
    names = [[fold(name) for name in layout.names] for layout in (ours, theirs)]
    if widths[0] != widths[1] or (ours.shares_names(theirs) and names[0] != names[1]):
        raise ValueError(
            f"Views {ours.names} of widths {widths[0]} cannot be pooled with views "
            f"{theirs.names} of widths {widths[1]}. Give both the same views, in one order, and "
            "the same columns."
        )
    columns = tuple(
        _with_all_levels(own, other) if own and other else own or other
        for own, other in zip(ours.columns, theirs.columns)
    )
    named = ours if ours.named else theirs
    sizes = tuple(len(own) if own else width for own, width in zip(columns, ours.widths))
    layout = Layout(named.names, sizes, columns, named.named)
    column_orders(theirs, layout)  # which refuses columns that do not match
    return layout


def source_widths(layout: Layout) -> tuple[int, ...]:
    """The widths before categorical columns were expanded."""
    return tuple(len(sources(c)) if c else w for c, w in zip(layout.columns, layout.widths))


def column_orders(given: Layout, wanted: Layout) -> list[Array]:
    """Where each view's wanted columns are, or -1 for a level that the given ones lack."""
    numbered = [Table(np.arange(w)[None] + 1, c) for w, c in zip(given.widths, given.columns)]
    return [block[0] - 1 for block in Views(numbered).arranged_as(wanted).blocks]


def _with_all_levels(ours: Labels, theirs: Labels) -> Labels:
    known, more = levels_by_column(ours), levels_by_column(theirs)
    found: list[Hashable] = []
    for column in sources(ours):
        levels = sorted({*known.get(fold(column), ()), *more.get(fold(column), ())})
        check_levels(levels, 0, f"column {column!r}")
        found += [Level(column, v) for v in levels] if fold(column) in known else [column]
    return tuple(found)
