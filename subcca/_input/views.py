"""``Views``: the checked form that every input takes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from subcca._base.archive import saved_as
from subcca._base.checks import choice
from subcca._base.kernels import Array
from subcca._base.text import some
from subcca._input.align import TRANSPOSED, align_rows, index_order, mostly_among, transposed_views
from subcca._input.blocks import Block, dense, is_anndata, is_mudata, take_columns, take_rows
from subcca._input.categories import as_fitted, levels_by_column, typed_as
from subcca._input.confounds import Confounds
from subcca._input.layout import SPLIT_BY_VIEW, Labels, Layout, casefolded, locate
from subcca._input.table import Table


class Views:
    """Several views of the same rows, indexed by row.

    scikit-learn splits a plain list by view. Wrap the list in ``Views`` for ``Pipeline``,
    ``GridSearchCV`` and ``cross_val_score``. Frames are aligned by their index.

    Parameters
    ----------
    views : list, tuple or dict of arrays, sparse matrices, frames or AnnData; or a MuData
        A dict names the views. A view may be None, for ``transform``.
    join : {"inner", "outer"}, optional
        For pandas views of different subjects: keep those in every view, or those in any. By
        default they are refused.
    confounds : table, dict of columns or one column, optional
        As in ``fit``. They then go wherever these rows go, without metadata routing. Such
        ``Views`` refuse to become an array, which would lose them.

    Attributes
    ----------
    blocks : list
        Each view's numbers. They are not copied where that can be avoided.
    layout : Layout
        The views' ``names``, ``widths`` and ``columns``.
    index : pandas index or None
        The labels of the rows.
    """

    blocks: list[Block]
    layout: Layout
    index: Any = None
    confounds: Confounds | None = None
    is_annotated = False  # whether some view came from an AnnData

    def __init__(self, views: Any, *, join: str | None = None, confounds: Any = None) -> None:
        if join is not None:
            choice("join", join, ("inner", "outer"))
        if isinstance(views, Views):
            vars(self).update(vars(views))
        elif is_mudata(views):
            vars(self).update(vars(self.from_mudata(views, join=join or "outer")))
            self.layout = replace(self.layout, layers=())
        else:
            self._align(views, join)
        if confounds is not None:
            self.confounds = Confounds.read(confounds, len(self), self.index)

    @classmethod
    def from_mudata(
        cls, mdata: Any, layer: Any = None, *, join: str = "outer", confounds: Any = None
    ) -> "Views":
        """A view for each modality, with the cells in the order of ``mdata.obs_names``.

        ``layer`` is a name, or a dict from some modalities to names; the others give their ``X``.
        ``join="inner"`` keeps only the cells that are in every modality.
        """
        if not is_mudata(mdata):
            raise TypeError(f"Expected a MuData, not {type(mdata).__name__}. Use Views([...]).")
        names = tuple(mdata.mod)
        layers = dict.fromkeys(names, None if isinstance(layer, Mapping) else layer)
        for name, own in layer.items() if isinstance(layer, Mapping) else ():
            layers[names[locate([name], names, "The MuData", "modality")[0]]] = own
        tables = {x: Table.of_anndata(mdata.mod[x], layers[x], f"view {x!r}") for x in names}
        views = cls(tables, join=join)
        if not views.index.equals(cells := mdata.obs_names[mdata.obs_names.isin(views.index)]):
            views = views[
                index_order(
                    views.index, cells, "The cells of the modalities and of the MuData"
                ).argsort()
            ]
        views.is_annotated, views.layout = True, replace(views.layout, layers=(*layers.values(),))
        return cls(views, confounds=confounds)

    def _align(self, views: Any, join: str | None) -> None:
        if not isinstance(views, Mapping | list | tuple):
            raise TypeError(
                f"Expected a list or dict of views, not {type(views).__name__}. "
                "Pass [X, Y], one table for each view."
            )
        items = views.items() if isinstance(views, Mapping) else enumerate(views)
        tables = {name: _read(name, view) for name, view in items}
        if not any(tables.values()):
            raise ValueError("No view was given. Pass a list of tables, one for each view.")
        self.layout = Layout(
            tuple(tables),
            tuple(table.width if table else 0 for table in tables.values()),
            tuple(table.columns if table else None for table in tables.values()),
            named=isinstance(views, Mapping),
        )
        self.is_annotated = any(is_anndata(views[name]) for name in tables)
        blocks = [table.data if table else None for table in tables.values()]
        indexes = [table.index if table else None for table in tables.values()]
        try:
            self.blocks, self.index = align_rows(blocks, indexes, self.layout, join)
        except ValueError as error:
            if hint := transposed_views(list(tables.values()), self.layout):
                raise ValueError(f"{error} {hint}") from None
            raise

    @property
    def shape(self) -> tuple[int, int]:
        """Rows, and columns in all views together."""
        return len(self), sum(self.layout.widths)

    def __len__(self) -> int:
        return next(int(block.shape[0]) for block in self.blocks if block is not None)

    def __getitem__(self, rows: Any) -> "Views":
        if isinstance(rows, tuple) and len(rows) == 2 and rows[1] is Ellipsis:
            rows = rows[0]
        if isinstance(rows, tuple | str):
            raise TypeError(
                "Views is indexed by row position. For one view, use views.blocks[i]. "
                "ColumnTransformer needs one table, with any confounds passed as confounds=."
            )
        if isinstance(rows, int | np.integer):
            rows = [rows]
        blocks = [None if block is None else take_rows(block, rows) for block in self.blocks]
        views = self.with_blocks(blocks)
        views.index = None if self.index is None else self.index[rows]
        views.confounds = self.confounds and self.confounds[rows]
        return views

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.confounds is not None:
            raise TypeError(
                "These Views carry confounds, which an array would lose, as in a scikit-learn step "
                "before the estimator. Leave that step out: the estimator needs no scaling, and "
                "takes missing='em'. Or give Views no confounds, call sklearn.set_config("
                "enable_metadata_routing=True), give the estimator views=, and pass confounds= "
                "to the pipeline's methods."
            )
        if copy is False:
            raise ValueError("Views cannot stand side by side without a copy.")
        return np.asarray(np.hstack([dense(block) for block in self.blocks]), dtype=dtype)

    def __repr__(self) -> str:
        return f"Views({len(self)} rows, widths={dict(zip(self.layout.names, self.layout.widths))})"

    def arranged_as(self, layout: Layout) -> "Views":
        """The same numbers with views and columns in the order of ``layout``, matched by name."""
        if self.layout == layout:
            return self
        blocks = [
            None if i is None else self._arranged_block(i, layout, view)
            for view, i in enumerate(self.view_order(layout))
        ]
        return self.with_blocks(blocks, layout)

    def typed_as(self, layout: Layout) -> "Views":
        """The views with each column of codes as ``layout`` has it: numbers, or indicators."""
        old = self.layout
        if old == layout or not any(old.columns):
            return self
        blocks, widths, columns = list(self.blocks), list(old.widths), list(old.columns)
        for view, i in enumerate(self.view_order(layout)):
            if i is not None and (present := columns[i]):
                blocks[i], columns[i] = typed_as(blocks[i], present, layout, view)
                widths[i] = blocks[i].shape[1]
        return self.with_blocks(blocks, replace(old, widths=tuple(widths), columns=tuple(columns)))

    def in_order_of(self, layout: Layout) -> "Views":
        """The views in the order of ``layout`` if it has the same names; else as they are."""
        old = self.layout
        if not layout.shares_names(old) or len(old.names) != len(layout.names):
            return self
        order = locate(layout.names, old.names, "X", "view")
        blocks = [self.blocks[i] for i in order]
        widths = tuple(old.widths[i] for i in order)
        columns = tuple(old.columns[i] for i in order)
        return self.with_blocks(blocks, Layout(layout.names, widths, columns, layout.named))

    def with_blocks(self, blocks: list[Block], layout: Layout | None = None) -> "Views":
        """Other numbers for the same rows."""
        views = views_of(layout or self.layout, blocks)
        views.index, views.confounds = self.index, self.confounds
        views.is_annotated = self.is_annotated
        return views

    def view_order(self, layout: Layout) -> list[int | None]:
        """The position here of each view of ``layout``, or None for an absent one."""
        if layout.shares_names(self.layout):
            places = locate(self.layout.names, layout.names, "The model", "view")
            return [places.index(i) if i in places else None for i in range(len(layout.names))]
        if len(self.blocks) != len(layout.names):
            raise ValueError(
                f"The model has {len(layout.names)} views, but {len(self.blocks)} were given. "
                f"Put None in the place of a view that you lack. {SPLIT_BY_VIEW}"
            )
        return list(range(len(self.blocks)))

    def _arranged_block(self, i: int, layout: Layout, view: int) -> Block:
        block, present, wanted = self.blocks[i], self.layout.columns[i], layout.columns[view]
        if block is None:
            return None
        if (
            present != wanted
            and mostly_among(wanted, self.index)
            and not mostly_among(wanted, present)
        ):
            raise ValueError(
                f"The fitted columns of {layout.view(view)} are its rows. {TRANSPOSED}"
            )
        if present and wanted:
            block, present = _with_levels(block, present, wanted, layout.view(view))
            return take_columns(block, locate(wanted, present, layout.view(view), "column"))
        if block.shape[1] != layout.widths[view]:
            known = f" ({some(wanted)})" if wanted else ""
            raise ValueError(
                f"{layout.view(view)} has {block.shape[1]} columns, but the model expects "
                f"{layout.widths[view]}{known}. Pass the views and columns that it was fitted on, "
                "in the same order; a single row is x.reshape(1, -1)."
                + f" {TRANSPOSED}"
                * (block.shape[0] == layout.widths[view] and block.shape[1] > 1)
            )
        return block


def views_of(layout: Layout, blocks: list[Block]) -> Views:
    """Views of blocks that are checked already, without an index or confounds."""
    views = Views.__new__(Views)
    views.layout, views.blocks = layout, blocks
    return views


saved_as("views", "layout blocks", views_of)(Views)


def stacked(parts: Sequence[Views]) -> Views:
    """The rows of several views that have one layout."""
    if len(parts) == 1:
        return parts[0]
    blocks = [
        sparse.vstack([sparse.csr_array(block) for block in blocks], "csr")
        if any(map(sparse.issparse, blocks))
        else np.concatenate(blocks)
        for blocks in zip(*(part.blocks for part in parts))
    ]
    return views_of(parts[0].layout, blocks)


def _read(name: Hashable, view: Any) -> Table | None:
    owner = f"view {name!r}"
    return None if view is None else Table.read(view, owner).as_numbers(owner)


def _with_levels(block: Block, present: Labels, wanted: Labels, view: str) -> tuple[Block, Labels]:
    """Add the indicators of the fitted levels that these rows happen to lack."""
    have, need = (levels_by_column(labels) for labels in (present, wanted))
    absent = []
    for column, levels in need.items():
        if column in have:
            fitted = as_fitted(list(have[column]), list(levels), f"column {column!r} of {view}")
            have[column] = dict(zip(fitted, have[column].values()))
            like = present.index(next(iter(have[column].values())))
        elif column in (folded := [casefolded(label) for label in present]):
            like = folded.index(column)
            if not np.isnan(block[:, like]).all():
                continue
        else:
            continue
        absent += [(level, like) for v, level in levels.items() if v not in have.get(column, ())]
    if not absent:
        return block, present
    labels, likes = zip(*absent)
    return np.hstack([block, 0 * block[:, list(likes)]]), present + labels
