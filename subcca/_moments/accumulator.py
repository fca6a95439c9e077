"""``Accumulator``: all that is kept of batches, chunks or sites, in a form that merges."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.linalg import TALL_RATIO, spans
from subcca._base.threads import blas_for
from subcca._input.blocks import dense, take_columns
from subcca._input.confounds import Encoding
from subcca._input.rows import RowArguments, Rows, concatenate, read_rows
from subcca._input.schema import Schema, column_orders, merged_layout, require_all
from subcca._input.source import Source, TensorSource
from subcca._moments.confounds import ConfoundColumns, chosen_encoding
from subcca._moments.factor import epsilons_of
from subcca._moments.folds import HostRows
from subcca._moments.pieces import Seen, fold_keys
from subcca._moments.sums import LARGEST, TOO_LARGE, FoldSums
from subcca._moments.value_counts import ValueCounts

WEIGHTS_OUT_OF_RANGE = "The sum of sample_weight must be from 1e-150 to 1e150. Rescale the weights."
_FEWEST_TO_SUM = 300
_MOST_WEIGHT = 1e150
# Smaller batches wait for others.
_BATCH_ROWS, _BATCH_CELLS = 1000, 2**15


@saved_as("weight_totals", "n weight norm is_frequency heaviest")
@dataclass(frozen=True)
class WeightTotals:
    n: int
    weight: float
    norm: float  # the root of the weights' sum of squares
    is_frequency: bool = True
    heaviest: float = 1.0

    @classmethod
    def of(cls, n: int, weights: Array | None = None) -> "WeightTotals":
        if weights is None or not n:
            return cls(n, float(n), math.sqrt(n))
        largest = float(weights.max())
        shares = weights / largest
        is_frequency = largest <= 2**53 and bool((weights == np.rint(weights)).all())
        weight, norm = largest * float(shares.sum()), largest * math.sqrt(shares @ shares)
        return cls(n, weight, norm, is_frequency, largest)

    def __add__(self, other: "WeightTotals") -> "WeightTotals":
        return WeightTotals(
            self.n + other.n,
            self.weight + other.weight,
            math.hypot(self.norm, other.norm),
            self.is_frequency and other.is_frequency,
            max(self.heaviest, other.heaviest),
        )

    @property
    def effective_n(self) -> float:
        """Kish's effective sample size: ``sum(w) ** 2 / sum(w ** 2)``."""
        effective_n = (self.weight / self.norm) ** 2 if self.n else 0.0
        return self.n if effective_n > self.n * (1 - 1e-11) else effective_n

    @property
    def n_counted(self) -> float:
        """The total of frequency weights, which count repeated rows; else the effective n."""
        return self.weight if self.is_frequency else self.effective_n

    @property
    def correction(self) -> float:
        """Bessel's correction, for a covariance whose divisor is the total weight."""
        return self.n_counted / max(self.n_counted - 1, 1e-9)


@saved_as(
    "accumulator",
    "schema totals epsilons confounds weighted dropped knows_means sums buffer summed seen",
)
@dataclass(frozen=True)
class Accumulator:
    """The rows in ``buffer``, and the ``sums`` of all others. The other fields cover both.

    Rows are buffered while they are smaller than their sums, or too few to repay a pass.
    """

    schema: Schema
    totals: WeightTotals
    epsilons: tuple[float, ...]
    confounds: ConfoundColumns | None = None
    weighted: bool = False
    n_dropped: int = 0
    knows_means: bool = True
    sums: FoldSums | None = None
    buffer: tuple[Rows, ...] = ()
    n_summed: int = 0
    seen: Seen = field(default_factory=Seen)
    dependence: str = field(default="auto", kw_only=True)  # what the next rows are checked for
    is_screened: bool = field(default=False, kw_only=True)  # for outliers and dependence

    @classmethod
    def of(cls, rows: Rows) -> "Accumulator":
        """An accumulator that has these rows in its buffer."""
        totals, weighted = WeightTotals.of(rows.n, rows.weights), rows.weights is not None
        if totals.weight > _MOST_WEIGHT or 0 < totals.weight < 1e-300:
            raise ValueError(WEIGHTS_OUT_OF_RANGE)
        fields = rows.schema, totals, epsilons_of(rows.views), ConfoundColumns.of(rows)
        return cls(*fields, weighted, rows.n_dropped, buffer=(rows,) * bool(rows.n))

    @classmethod
    def empty(cls, like: Rows) -> "Accumulator":
        return cls(like.schema, WeightTotals.of(0), epsilons_of(like.views))

    @classmethod
    def merge(cls, parts: Sequence["Accumulator"]) -> "Accumulator":
        """The accumulator of the rows of several, with every level that any of them has."""
        n_dropped, dependence = sum(part.n_dropped for part in parts), parts[0].dependence
        parts = [part for part in parts if part.n] or parts[:1]
        layout = reduce(merged_layout, (part.schema.layout for part in parts))
        if len({part.knows_means for part in parts}) > 1:
            raise ValueError(
                "Merging needs the means of both parts, or of neither. "
                "Give means= to Moments.from_covariance."
            )
        if 0 < len(confounds := [part.confounds for part in parts if part.confounds]) < len(parts):
            raise ValueError("Only some of the rows came with confounds. Give them for all.")
        merged = Accumulator(
            parts[0].schema.with_layout(layout),
            reduce(operator.add, (part.totals for part in parts)),
            tuple(map(max, zip(*(part.epsilons for part in parts)))),
            reduce(operator.add, confounds) if confounds else None,
            any(part.weighted for part in parts),
            n_dropped,
            parts[0].knows_means,
            buffer=sum((part.buffer for part in parts), ()),
            n_summed=sum(part.n_summed for part in parts),
            seen=reduce(operator.add, (part.seen for part in parts)),
            dependence=dependence,
        )
        sums = [part._recoded(part.sums, merged) for part in parts if part.sums]
        total = FoldSums.merge(sums) if len(sums) > 1 else next(iter(sums), None)
        return replace(merged, sums=total)

    @property
    def n(self) -> int:
        return self.totals.n

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names of the row arguments that came with the rows."""
        return ("sample_weight",) * bool(self.weighted) + ("confounds",) * bool(self.confounds)

    @property
    def width(self) -> int:
        return sum(self.schema.layout.widths) + (len(self.confounds.kept) if self.confounds else 0)

    @property
    def has_few_rows(self) -> bool:
        """Whether ranks and shrinkage need the rows, which are then smaller than their sums."""
        least = max(TALL_RATIO * self.width, _FEWEST_TO_SUM)
        return self.totals.effective_n < least and self.n < 10 * least

    def add(self, rows: Rows, with_folds: bool = True, buffered: bool = True) -> "Accumulator":
        """Return the accumulator with one more batch, which may be added to these sums in place.

        If an error is raised, this accumulator is unchanged.
        """
        with blas_for(min(self.n + rows.n, self.width)):
            # The sums show NaN and huge values, which saves a pass over the rows.
            with suppress(FloatingPointError):
                return self._add(rows, with_folds, buffered)
            if not rows.arguments:
                rows = read_rows(rows.schema, rows.views, RowArguments(), "error", is_batch=True)
                with suppress(FloatingPointError):
                    return self._add(rows, with_folds, buffered)
        sizes = [dense(abs(block).max(axis=0)).ravel() for block in rows.views.blocks]
        view = int(np.argmax([size.max() for size in sizes]))
        raise ValueError(f"{rows.views.layout.column(view, int(sizes[view].argmax()))} {TOO_LARGE}")

    def flush(
        self, with_folds: bool = True, in_place: bool = False, keep: tuple[Rows, ...] = ()
    ) -> "Accumulator":
        """Return the accumulator with its buffer summed, and with ``keep`` as its new buffer."""
        if not self.buffer:
            return self
        rows = self.buffered_rows()
        blocks = rows.views.blocks + self.confound_blocks(rows)
        keys, seen = fold_keys(rows.views.blocks, self.n_summed, self.dependence)
        batch = HostRows(blocks, rows.weights, keys)
        start = self.sums if in_place else self.copy().sums if with_folds else None
        if not (sums := start and start.absorb(batch)):
            sums = FoldSums.of(batch, with_folds, ValueCounts.of(blocks))
            sums = FoldSums.merge([self.sums, sums]) if self.sums else sums
        return replace(
            self, sums=sums, buffer=keep, n_summed=self.n_summed + rows.n, seen=self.seen + seen
        )

    def should_sum(self, n_rows: int) -> bool:
        """Whether this many rows are to be summed at once."""
        is_large = n_rows >= _BATCH_ROWS and n_rows * self.width >= _BATCH_CELLS
        return is_large and not self.has_few_rows

    def buffered_rows(self) -> Rows:
        encoding = self.confounds.encoding if self.confounds else None
        return replace(concatenate(self.buffer, self.schema, encoding), n_dropped=self.n_dropped)

    def confound_blocks(self, rows: Rows) -> list[Array]:
        """A block of the confounds' columns that the sums have, if there are any."""
        kept = self.confounds.kept if self.confounds else []
        return [take_columns(rows.confounds, kept)] if kept else []

    def copy(self) -> "Accumulator":
        """A copy that later batches of this accumulator cannot change."""
        sums = self.sums and replace(self.sums, products=self.sums.products.copy())
        return replace(self, sums=sums)

    def without_folds(self) -> "Accumulator":
        return replace(self, sums=self.sums and self.sums.without_folds()).flush(with_folds=False)

    def encoded_as(self, encoding: Encoding) -> "Accumulator":
        """The accumulator with fewer levels of some integer confounds."""
        recoded = replace(self, confounds=self.confounds and self.confounds.encoded_as(encoding))
        return replace(recoded, sums=self.sums and self._recoded(self.sums, recoded))

    def coded_like(self, fitted: Encoding | None) -> "Accumulator":
        """The accumulator with each integer confound numeric, unless a fit kept its levels."""
        if not (self.confounds and self.confounds.encoding.curved):
            return self
        return self.encoded_as(self.confounds.encoding.coded_like(fitted))

    def with_chosen_encoding(self) -> "Accumulator":
        """The accumulator with each integer confound numeric, unless a line fits badly."""
        if not (self.confounds and self.sums and self.confounds.encoding.curved):
            return self
        n, widths = self.totals.effective_n, self.schema.layout.widths
        return self.encoded_as(chosen_encoding(self.confounds, n, widths, self.sums))

    def _add(self, rows: Rows, with_folds: bool, buffered: bool) -> "Accumulator":
        # The usual batch has nothing to match or to merge.
        alike = rows.views.layout == self.schema.layout and epsilons_of(rows.views) == self.epsilons
        usual = alike and not (rows.arguments or rows.n_dropped or self.confounds)
        if usual and self.sums and (not buffered or self.should_sum(rows.n)):
            keys, seen = fold_keys(rows.views.blocks, self.n_summed, self.dependence)
            totals, seen = self.totals + WeightTotals.of(rows.n), self.seen + seen
            if sums := self.sums.absorb(HostRows(rows.views.blocks, None, keys)):
                return replace(
                    self, totals=totals, sums=sums, n_summed=self.n_summed + rows.n, seen=seen
                )
        merged = Accumulator.merge([self, Accumulator.of(rows)])
        if not rows.n:
            return merged
        if not buffered or merged.should_sum(rows.n):
            return replace(merged, buffer=(rows,)).flush(with_folds, True, keep=self.buffer)
        if not all(max(float(b.max()), -float(b.min())) < LARGEST for b in rows.views.blocks):
            raise FloatingPointError
        if merged.should_sum(merged.n - merged.n_summed):
            return merged.flush(with_folds, in_place=True)
        return replace(merged, buffer=(*self.buffer, rows.copy()))

    def _recoded(self, sums: FoldSums, wider: "Accumulator") -> FoldSums:
        """These sums, in the columns of another accumulator."""
        layout, old, new = self.schema.layout, self.confounds, wider.confounds
        if layout == wider.schema.layout and (not (old and new) or old.encoding == new.encoding):
            return sums
        orders = [
            np.where(order < 0, -1, order + span.start)
            for order, span in zip(column_orders(layout, wider.schema.layout), spans(layout.widths))
        ]
        return sums.recoded(np.concatenate(orders), old.recoding(new) if old and new else None)


def accumulate(
    source: Source,
    start: Accumulator | None = None,
    finish: Callable[[Accumulator], Any] | None = None,
    with_folds: bool = True,
    buffered: bool = True,
) -> Any:
    """Return the accumulator of a source's rows, or what ``finish`` makes of it where they are."""
    # Rows must not come back from a cluster in a buffer.
    in_pieces = buffered and not (source.is_remote and finish is None)
    add, merge = partial(_add_piece, with_folds, in_pieces), partial(_merge, with_folds)
    return source.reduce(add, merge, start, finish or (lambda accumulator: accumulator))


def _add_piece(
    with_folds: bool, buffered: bool, start: Accumulator | None, source: Source
) -> Accumulator:
    if isinstance(source, TensorSource):
        from subcca._input.torch import to_host
        from subcca._moments import gram_torch

        schema, tensors = source.tensors()
        require_all(outline := tensors.outline(), "Every view is needed here.")
        arguments = RowArguments(*map(to_host, source.arguments))
        rows = read_rows(schema, outline, arguments, source.missing, is_batch=True)
        if not (part := Accumulator.of(rows)).has_few_rows:
            with blas_for(part.width):
                sums = gram_torch.fold_sums(tensors, rows, part.confound_blocks(rows), with_folds)
                seen = Seen("none" if source.dependence == "none" else "unchecked")
                part = replace(part, sums=sums, buffer=(), n_summed=part.n, seen=seen)
                return Accumulator.merge([start, part]) if start else part
        rows = read_rows(schema, tensors.on_host(), arguments, source.missing, is_batch=True)
    else:
        rows = source.read(is_batch=True)
    start = replace(start or Accumulator.empty(rows), dependence=source.dependence)
    return start.add(rows, with_folds, buffered)


def _merge(with_folds: bool, *parts: Accumulator) -> Accumulator:
    with blas_for(parts[0].width):
        merged = Accumulator.merge(parts)
        n_buffered = merged.n - merged.n_summed
        return merged.flush(with_folds) if merged.should_sum(n_buffered) else merged
