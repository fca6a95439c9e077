"""``Source``: where a call's rows are, and how to read them or to work on them in pieces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from scipy import sparse

from subcca._base.linalg import TALL_RATIO
from subcca._base.progress import reported
from subcca._input.blocks import is_lazy, is_mudata, is_tensor, is_too_large_to_factor
from subcca._input.confounds import Encoding
from subcca._input.missing import may_have_empty_column
from subcca._input.pieces import Form, is_on_disk, length_of, located, rows_of, tables_of
from subcca._input.rows import RowArguments, Rows, read_rows
from subcca._input.schema import Schema, read_for_fit, require_all
from subcca._input.split import Split
from subcca._input.views import Views

# What a method must see: the moments alone, something to resample too, or every row.
Needs: TypeAlias = Literal["moments", "resampling", "rows"]

# The sums of 20 folds of this many columns take 2 GiB.
MOST_FOLD_COLUMNS = 3662
_LARGE_CELLS, _BATCH_CELLS, _BATCH_ROWS = 2**22, 2**22, 8192


@dataclass(frozen=True)
class Source:
    """X in memory, with its row arguments. ``open_source`` chooses among the subclasses.

    ``schema`` and ``encoding`` are those of an earlier fit, if X is to be read as that was.
    """

    X: Any
    arguments: RowArguments
    split: Split = None
    missing: str = "error"
    schema: Schema | None = None
    encoding: Encoding | None = None
    model: str = "Moments"  # for messages
    new_levels: bool = False  # whether X may add levels to the schema, as a stream's batch may
    dependence: str = "auto"

    is_on_host: ClassVar[bool] = True
    is_remote: ClassVar[bool] = False

    @property
    def is_out_of_core(self) -> bool:
        """Whether the rows are out of reach, or keeping them would take a large copy."""
        return not self.is_on_host

    def parse(self, X: Any) -> tuple[Schema, Views]:
        """Check X, or anything of its form, and cut it into views."""
        if self.schema is None:
            return read_for_fit(X, self.split)[::-1]
        if not self.new_levels:
            return self.schema, self.schema.read(X, self.model)
        views = self.schema.cut(X, self.model, extra_ok=isinstance(self.split, dict))
        views = views.in_order_of(self.schema.layout)
        return replace(self.schema, layout=views.layout), views

    def read(self, is_batch: bool = False, check: bool = False) -> Rows:
        """Return the rows. Without ``check`` or row arguments, NaN is left for the sums to find."""
        schema, views = self.parse(self.X)
        require_all(views, "Every view is needed here.")
        if self.missing == "error" and not (check or self.arguments.names):
            return Rows(schema, views)
        rows = read_rows(schema, views, self.arguments, self.missing, is_batch)
        if is_batch or not rows.encoding:
            return rows
        return rows.encoded_as(rows.encoding.coded_like(self.encoding))

    def reduce(self, add: Callable, merge: Callable, start: Any, finish: Callable) -> Any:
        """Return ``finish`` of ``start`` with all the rows added. A failure leaves ``start`` alone.

        ``add(part, source)`` adds the rows of a piece to a part, or to None. ``merge`` joins parts.
        """
        return finish(add(start, self))

    def why_rows_are_needed(self, needs: Needs) -> str:
        """Why this call cannot work from sums, as an error message; or "" if it can."""
        where = "on batches, Moments, Dask collections or tensors"
        remedy = "fit on NumPy arrays or frames in memory"
        if self.missing not in ("error", "drop"):
            return (
                f"missing={self.missing!r} does not work {where}, as EM reads every row many "
                f"times. Use missing='drop', or {remedy}."
            )
        if self.arguments.groups is not None:
            return f"groups= does not work {where}. Keep one row of each group, or {remedy}."
        if needs == "rows":
            return (
                f"This {self.model} needs every row, for its method or for robust=True, so it does "
                f"not work {where}. Instead, {remedy}."
            )
        return ""

    def require_sums_suffice(self, needs: Needs) -> None:
        if reason := self.why_rows_are_needed(needs):
            raise ValueError(reason)

    def piece(self, X: Any, arguments: RowArguments) -> "Source":
        """A source of some of the rows, in memory, that is read as this one is."""
        return replace(Source(**vars(self)), X=X, arguments=arguments)


class LargeSource(Source):
    """Large, tall arrays, of which some are sparse or memory-mapped."""

    @property
    def is_out_of_core(self) -> bool:
        tables = tables_of(self.X)
        if any(map(may_have_empty_column, tables)):  # which only all the rows can tell
            return False
        narrow = sum(table.shape[1] for table in tables) <= MOST_FOLD_COLUMNS
        return bool(self.arguments.names) or (narrow and any(map(is_on_disk, tables)))

    def reduce(self, add: Callable, merge: Callable, start: Any, finish: Callable) -> Any:
        tables, part = tables_of(self.X), None
        if any(map(sparse.issparse, tables)):
            part = add(None, self)  # which takes no copy, and only one set of sums
        else:
            form, items = Form.of(self.X, self.arguments)
            size = max(_BATCH_CELLS // sum(table.shape[1] for table in tables), _BATCH_ROWS)
            n = form.require_equal([*map(length_of, items)])
            for first in reported("batches", range(0, n, size)):
                batch = form.rebuilt([rows_of(item, slice(first, first + size)) for item in items])
                with located(f"the rows from position {first:,} on"):
                    part = add(part, self.piece(*batch))
        return finish(merge(start, part) if start else part)


class DaskSource(Source):
    """Dask collections. Their chunks are read on the workers, where ``finish`` runs too."""

    is_on_host, is_remote = False, True

    def reduce(self, add: Callable, merge: Callable, start: Any, finish: Callable) -> Any:
        from subcca._input import dask

        work = self._on_piece(partial(add, None))
        part = dask.reduced(self.X, self.arguments, work, merge, finish)
        return merge(start, part) if start else part

    def map(self, work: Callable[[Source], Any], separable: bool = False) -> Any:
        """Lazy collections of what ``work`` gives. ``separable`` work treats each view alone."""
        from subcca._input import dask

        return dask.mapped(self.X, self.arguments, self._on_piece(work), separable)

    def _on_piece(self, work: Callable[[Source], Any]) -> Callable:
        settings = self.piece(None, RowArguments())  # the tasks must not hold the collections
        return lambda X, arguments: work(settings.piece(X, arguments))


class TensorSource(Source):
    """torch tensors, which stay on their device."""

    is_on_host = False

    def why_rows_are_needed(self, needs: Needs) -> str:
        if self.dependence == "serial":
            return "dependence='serial' does not work on tensors. Pass NumPy arrays."
        return super().why_rows_are_needed(needs)

    def tensors(self) -> tuple[Schema, Any]:
        """The schema, and the ``TensorViews`` in its order."""
        from subcca._input.torch import TensorViews

        views = TensorViews(self.X)
        schema, header = self.parse(views.header)
        views.arrange(header)
        return schema, views


def open_source(X: Any, arguments: RowArguments, *settings: Any, **named: Any) -> Source:
    """Return the source that suits X. The other arguments are the fields of ``Source``."""
    X = Views(X) if is_mudata(X) else X
    kind, tables = Source, tables_of(X)
    others = [table for table in tables if type(table) is not np.ndarray]
    if any(map(is_lazy, others)):
        kind = DaskSource
    elif any(map(is_tensor, others)):
        kind = TensorSource
    elif _is_large(tables):
        kind = LargeSource
    return kind(X, arguments.with_confounds_of(X), *settings, **named)


def _is_large(tables: list[Any]) -> bool:
    if not any(is_on_disk(t) if isinstance(t, np.ndarray) else sparse.issparse(t) for t in tables):
        return False
    if not all((isinstance(t, np.ndarray) or sparse.issparse(t)) and t.ndim == 2 for t in tables):
        return False
    if any(map(is_too_large_to_factor, tables)):
        return False
    n, width = tables[0].shape[0], sum(table.shape[1] for table in tables)
    return n >= TALL_RATIO * width and n * width >= _LARGE_CELLS
