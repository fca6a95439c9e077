"""How one batch, of any form and on any device, joins a pool."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from subcca._moments.census import Census
from subcca._moments.pool import Policy, Pool
from subcca._runtime.threads import blas_for
from subcca._views import inputs
from subcca._views.batch import Batch
from subcca._views.blocks import dense, is_tensor
from subcca._views.bundle import tables_of
from subcca._views.cases import Extras, left_out, usable_rows
from subcca._views.container import Views
from subcca._views.inputs import Schema
from subcca._views.split import Split

TOO_LARGE = "holds numbers too large to square. Rescale or correct it."


@dataclass(frozen=True)
class Intake:
    """``schema`` is that of earlier rows. If ``fixed``, these can add no level to it."""

    split: Split
    missing: str
    policy: Policy
    model: str = "Moments"
    schema: Schema | None = None
    fixed: bool = False

    def check(self, extras: Extras) -> None:
        """Refuse what needs all the rows at once."""
        where = "on batches, Moments, Dask collections or tensors"
        if self.missing not in ("error", "drop"):
            raise ValueError(
                f"missing={self.missing!r} does not work {where}, as EM reads every row many "
                "times. Use missing='drop', or fit on NumPy arrays or frames in memory."
            )
        if extras.groups is not None:
            raise ValueError(
                f"groups= does not work {where}. Keep one row of each family, or fit on NumPy "
                "arrays or frames in memory."
            )

    def pool(self, X: Any, extras: Extras) -> Pool:
        return self.add(None, X, extras)

    def add(self, pool: Pool | None, X: Any, extras: Extras) -> Pool:
        """The pool that was given is spent, unless this fails."""
        try:
            if any(map(is_tensor, tables_of(X))):
                return self._add_tensors(pool, X, extras)
            return self._add_views(pool, *self._read(X), extras)
        except FloatingPointError:
            raise ValueError(f"X {TOO_LARGE}") from None

    def _read(self, X: Any) -> tuple[Views, Schema]:
        if self.schema is None:
            return inputs.read_for_fit(X, self.split, confounds_ok=True)
        if self.fixed:
            views = self.schema.read(X, self.model)
        else:
            views = self.schema.cut(X, self.model, extra_ok=isinstance(self.split, dict))
            views = views.in_order_of(self.schema.layout)
        inputs.require_all(views, "Every batch needs every view.")
        same = views.layout == self.schema.layout
        return views, self.schema if same else replace(self.schema, layout=views.layout)

    def _add_views(self, pool: Pool | None, views: Views, schema: Schema, extras: Extras) -> Pool:
        extras, pool = extras.beside(views), pool or Pool.holding(Batch(views[:0]), schema)
        with blas_for(min(pool.count.n + len(views), pool.width)):
            if not extras.given and self.missing == "error":
                with suppress(FloatingPointError):
                    return pool.plus(Batch(views), schema, self.policy)
            batch = Batch.read(views, self.missing, extras)
            try:
                return pool.plus(batch, schema, self.policy)
            except FloatingPointError:
                sizes = [dense(abs(block).max(axis=0)).ravel() for block in batch.views.blocks]
        view = int(np.argmax([own.max() for own in sizes]))
        raise ValueError(f"{views.layout.column(view, int(sizes[view].argmax()))} {TOO_LARGE}")

    def _add_tensors(self, pool: Pool | None, X: Any, extras: Extras) -> Pool:
        from subcca._moments.device import DeviceRows, DeviceViews, to_host

        views = DeviceViews(X)
        header, schema = self._read(views.header)
        views.arrange(header)
        extras, outline = Extras(*map(to_host, extras)), views.outline()
        used, batch = None, Batch(outline)
        if extras.given or any(block.nnz for block in outline.blocks):
            used, weights, confounds = usable_rows(outline, self.missing, extras)
            batch = Batch(outline[used], weights, confounds, left_out(outline, len(used)))
        own = Pool.holding(batch, schema)
        if own.is_crowded:
            return self._add_views(pool, views.on_host(), schema, extras)
        used = None if own.count.n == views.n_rows else used
        beside = own.design_columns(own.cases().design)
        rows = DeviceRows(views, used, batch.weights, beside)
        parts = [Census.of_tensors(views, view, used) for view in range(len(views.widths))]
        census = Census.side_by_side([*parts, Census.of(beside)])
        with blas_for(own.width):
            tally = own.tally_of(rows, self.policy.grouped, census)
            own = replace(own, tally=tally, held=(), n_held=0)
            return Pool.of_all([pool, own]) if pool else own
