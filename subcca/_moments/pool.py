"""``Pool``: all that is kept of batches, chunks or sites, in a form that merges."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from subcca._moments import groups
from subcca._moments.census import Census
from subcca._moments.confounding import Design
from subcca._moments.count import AMPLE_ROWS, Count
from subcca._moments.dealing import HostRows
from subcca._moments.factor import epsilons_of
from subcca._moments.lack_of_fit import chosen_encoding
from subcca._moments.tally import LARGEST, Rows, Tally
from subcca._runtime.kernels import Array
from subcca._runtime.memory import require_memory
from subcca._views.batch import Batch, joined
from subcca._views.blocks import Block, take_columns
from subcca._views.cases import Cases
from subcca._views.confounds import Encoding
from subcca._views.inputs import Schema
from subcca._views.layout import spans
from subcca._views.pooling import column_orders, pooled_layout

_FEWEST_TO_TALLY = 300
_HEAVIEST = 1e150
# Smaller batches wait for others.
_BATCH_ROWS, _BATCH_CELLS = 1000, 2**15


class Policy(NamedTuple):
    """Whether a pool keeps groups, and whether it may hold on to rows for a while."""

    grouped: bool = True
    holds_rows: bool = True


@dataclass(frozen=True)
class Pool:
    """The rows of ``held``, and the sums of all others. ``count`` and ``design`` cover both."""

    schema: Schema
    count: Count
    epsilons: tuple[float, ...]
    design: Design | None = None
    weighted: bool = False
    dropped: int = 0
    knows_means: bool = True
    tally: Tally | None = None
    held: tuple[Batch, ...] = ()
    n_held: int = 0

    @classmethod
    def holding(cls, batch: Batch, schema: Schema) -> "Pool":
        n = len(batch.views)
        design = Design.of(batch.confounds) if batch.confounds is not None and n else None
        count, weighted = Count.of(n, batch.weights), batch.weights is not None
        if count.weight > _HEAVIEST or 0 < count.weight < 1e-300:
            raise ValueError(WEIGHTS_OUT_OF_RANGE)
        epsilons, held = epsilons_of(batch.views), (batch,) * bool(n)
        return cls(schema, count, epsilons, design, weighted, batch.dropped, held=held, n_held=n)

    @classmethod
    def of_all(cls, parts: Sequence["Pool"]) -> "Pool":
        """The pool of several, with every level that any of them has."""
        dropped = sum(part.dropped for part in parts)
        parts = [part for part in parts if part.count.n] or parts[:1]
        layout = reduce(pooled_layout, (part.schema.layout for part in parts))
        if len({part.knows_means for part in parts}) > 1:
            raise ValueError(
                "Pooling needs the means of both parts, or of neither. "
                "Give means= to Moments.from_covariance."
            )
        if 0 < len(designs := [part.design for part in parts if part.design]) < len(parts):
            raise ValueError("Only some of the rows came with confounds. Give them for all.")
        pool = Pool(
            parts[0].schema.with_layout(layout),
            reduce(operator.add, (part.count for part in parts)),
            tuple(map(max, zip(*(part.epsilons for part in parts)))),
            reduce(operator.add, designs) if designs else None,
            any(part.weighted for part in parts),
            dropped,
            parts[0].knows_means,
        )
        tallies = [part._tally_as(pool) for part in parts if part.tally]
        tally = Tally.pooled(tallies) if len(tallies) > 1 else next(iter(tallies), None)
        held, n_held = sum((part.held for part in parts), ()), sum(part.n_held for part in parts)
        return replace(pool, tally=tally, held=held, n_held=n_held)

    @property
    def given(self) -> tuple[str, ...]:
        """Which of ``fit``'s extras the rows came with."""
        return ("sample_weight",) * bool(self.weighted) + ("confounds",) * bool(self.design)

    @property
    def width(self) -> int:
        return sum(self.schema.layout.widths) + (len(self.design.kept) if self.design else 0)

    @property
    def is_crowded(self) -> bool:
        """Ranks and shrinkage then need the rows, which are smaller than their groups' sums."""
        least = max(AMPLE_ROWS * self.width, _FEWEST_TO_TALLY)
        return self.count.worth < least and self.count.n < 10 * least

    def plus(self, batch: Batch, schema: Schema, policy: Policy) -> "Pool":
        """With one more batch. This pool's sums may be reused, so it is spent, unless this fails.

        Holes and huge numbers raise FloatingPointError. The sums show them, without a pass of their
        own.
        """
        if grown := self._with_more_of_the_same(batch, policy):
            return grown
        pool = Pool.of_all([self, Pool.holding(batch, schema)])
        if not len(batch.views):
            return pool
        if pool.is_due(len(batch.views), policy):
            return replace(pool, held=(batch,)).tallied(policy.grouped, True, waiting=self.held)
        if not all(_largest(block) < LARGEST for block in batch.views.blocks):
            raise FloatingPointError
        if pool.is_due(pool.n_held, policy):
            return pool.tallied(policy.grouped, in_place=True)
        return replace(pool, held=(*self.held, batch.copy()))

    def settled(self, policy: Policy) -> "Pool":
        """With the held rows tallied, if there are enough."""
        return self.tallied(policy.grouped) if self.is_due(self.n_held, policy) else self

    def tallied(
        self, grouped: bool = True, in_place: bool = False, waiting: tuple[Batch, ...] = ()
    ) -> "Pool":
        """With no rows but the ``waiting`` ones."""
        if not self.held:
            return self
        cases, tally = self.cases(), self.tally
        blocks = cases.views.blocks + self.design_columns(cases.design)
        rows = HostRows(blocks, cases.weights, self.count.n - self.n_held)
        if in_place and tally and (grown := tally.absorb(rows)):
            tally = grown
        else:
            fresh = self.tally_of(rows, grouped, Census.of(blocks))
            tally = Tally.pooled([tally, fresh]) if tally else fresh
        return replace(self, tally=tally, held=waiting, n_held=self.n_held - rows.n_rows)

    def tally_of(self, rows: Rows, grouped: bool, census: Census) -> Tally:
        size = min(rows.n_rows, rows.width) + 1
        squares = 6 + 3 * groups.affordable_count(size) * grouped
        job = f"The covariance of {rows.width:,} columns"
        require_memory(squares * size**2 + 4 * size * rows.width, job, "Select fewer columns.")
        return Tally.of(rows, grouped, census)

    def design_columns(self, design: Array | None) -> list[Array]:
        """A block of the confounds' columns that a tally has, if there are any."""
        if design is None or not (self.design and self.design.kept):
            return []
        return [take_columns(design, self.design.kept)]

    def cases(self) -> Cases:
        """The held rows."""
        return joined(self.held, self.schema.layout, self.design.encoding if self.design else None)

    def detached(self, schema: Schema | None = None) -> "Pool":
        """With sums of its own, which later batches of the other cannot change."""
        tally = self.tally and replace(self.tally, products=self.tally.products.copy())
        return replace(self, tally=tally, schema=schema or self.schema)

    def encoded_as(self, encoding: Encoding) -> "Pool":
        """With fewer values of some whole-number confounds."""
        assert self.design is not None
        pool = replace(self, design=self.design.encoded_as(encoding))
        return replace(pool, tally=self.tally and self._tally_as(pool))

    def coded_like(self, fitted: Encoding | None) -> "Pool":
        """With a line for each confound that had one in a fit."""
        if not (self.design and self.design.encoding.curved):
            return self
        return self.encoded_as(self.design.encoding.coded_like(fitted))

    def with_chosen_encoding(self) -> "Pool":
        """With each whole-number confound as a line, or as the levels that the views ask for."""
        design, tally, widths = self.design, self.tally, self.schema.layout.widths
        if not (design and tally and design.encoding.curved):
            return self
        return self.encoded_as(chosen_encoding(design, self.count.worth, widths, lambda: tally))

    def ungrouped(self) -> "Pool":
        pool = self.tallied(grouped=False)
        return replace(pool, tally=pool.tally and pool.tally.ungrouped())

    def is_due(self, n_rows: int, policy: Policy) -> bool:
        """Whether a batch of this many rows is to be tallied at once."""
        large = n_rows >= _BATCH_ROWS and n_rows * self.width >= _BATCH_CELLS
        return (large and not self.is_crowded) or not policy.holds_rows

    def _with_more_of_the_same(self, batch: Batch, policy: Policy) -> "Pool | None":
        """The usual batch has nothing to match or to merge."""
        views, weights, confounds, dropped = batch
        alike = views.layout == self.schema.layout and epsilons_of(views) == self.epsilons
        plain = weights is None and confounds is None and not dropped and self.design is None
        if not (self.tally and alike and plain and self.is_due(len(views), policy)):
            return None
        tally = self.tally.absorb(HostRows(views.blocks, None, self.count.n - self.n_held))
        return (
            replace(self, count=self.count + Count.of(len(views)), tally=tally) if tally else None
        )

    def _tally_as(self, wider: "Pool") -> Tally:
        assert self.tally is not None
        layout = self.schema.layout
        same_levels = not (self.design and wider.design) or (
            self.design.encoding == wider.design.encoding
        )
        if layout == wider.schema.layout and same_levels:
            return self.tally
        orders = [
            np.where(order < 0, -1, order + span.start)
            for order, span in zip(column_orders(layout, wider.schema.layout), spans(layout.widths))
        ]
        confounds = self.design.recoding(wider.design) if self.design and wider.design else None
        return self.tally.recoded(np.concatenate(orders), confounds)


def _largest(block: Block) -> float:
    return max(float(block.max()), -float(block.min()))


WEIGHTS_OUT_OF_RANGE = "The sum of sample_weight must be from 1e-150 to 1e150. Rescale the weights."
