"""``Rows``: the rows that an analysis uses, with their weights, confounds and groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._input.align import require_one_order, row_order
from subcca._input.categories import keys
from subcca._input.confounds import Confounds, Encoding
from subcca._input.missing import (
    all_missing_rows,
    is_finite,
    missing_counts,
    refuse_missing,
    without_empty_columns,
)
from subcca._input.schema import Schema
from subcca._input.table import Table, require_readable
from subcca._input.views import Views, stacked, views_of

MISSING = ("error", "drop", "em")
# A weight this far below the largest is lost in rounding, and counts as 0.
_NEGLIGIBLE = 1e-20
FEWEST_GROUPS, _FEWEST_EFFECTIVE_GROUPS = 10, 8


class RowArguments(NamedTuple):
    """The arguments that have an entry for each row of X, as the caller gave them."""

    sample_weight: Any = None
    confounds: Any = None
    groups: Any = None

    @property
    def names(self) -> tuple[str, ...]:
        """The names of those that were given."""
        return tuple(name for name, value in zip(self._fields, self) if value is not None)

    def with_confounds_of(self, X: object) -> "RowArguments":
        """The arguments with any confounds that X carries, as ``Views`` can."""
        if not isinstance(X, Views) or X.confounds is None:
            return self
        if self.confounds is not None and self.confounds is not X.confounds:
            raise ValueError("These Views carry their confounds already. Leave confounds= out.")
        return self._replace(confounds=X.confounds)


@saved_as("rows", "schema views weights confounds encoding groups dropped")
@dataclass(frozen=True)
class Rows:
    """Rows in memory. Every weight is positive, and clusters are numbered from 0 in ``groups``."""

    schema: Schema
    views: Views
    weights: Array | None = None
    confounds: Array | None = None  # a column for each of the encoding's
    encoding: Encoding | None = None
    groups: Array | None = None
    n_dropped: int = 0
    positions: Array | None = field(default=None, kw_only=True)  # in the input, unless all are kept
    encoding_is_final: bool = field(default=False, kw_only=True)

    @property
    def n(self) -> int:
        return len(self.views)

    @property
    def input_positions(self) -> Array:
        return np.arange(self.n) if self.positions is None else self.positions

    @property
    def relative_weights(self) -> Array:
        """The largest is 1; without weights, all are."""
        return np.ones(self.n) if self.weights is None else self.weights / self.weights.max()

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names of the row arguments that came with the rows."""
        return RowArguments(self.weights, self.confounds, self.groups).names

    @property
    def has_extreme_weights(self) -> bool:
        return self.weights is not None and self.n > 0 and not 1e-100 < self.weights.max() < 1e100

    @property
    def can_be_summed(self) -> bool:
        """Whether later rows could be added to their sums. An empty column has been made 0."""
        return self.groups is None and not (self.has_extreme_weights or self.views.layout.empty)

    def __getitem__(self, rows: Array) -> "Rows":
        weights, confounds, groups = (
            x if x is None else x[rows] for x in (self.weights, self.confounds, self.groups)
        )
        groups = groups if groups is None else np.unique(groups, return_inverse=True)[1]
        kept = replace(self, views=self.views[rows], weights=weights, confounds=confounds)
        positions = rows if self.positions is None else self.positions[rows]
        return replace(kept, groups=groups, positions=positions)

    def names(self) -> list[str]:
        """For messages: each row's label, or else its position in X."""
        if self.views.index is not None:
            return [*map(repr, self.views.index.tolist())]
        return [
            f"position {at}" for at in (range(self.n) if self.positions is None else self.positions)
        ]

    def copy(self) -> "Rows":
        """The rows with their blocks copied, as callers reuse their buffers."""
        blocks = [block.copy() for block in self.views.blocks]
        return replace(self, views=views_of(self.views.layout, blocks))

    def encoded_as(self, encoding: Encoding | None) -> "Rows":
        """The rows with the confounds in another encoding, which has all of their labels."""
        if not (encoding and self.encoding) or encoding == self.encoding:
            return self
        confounds = self.confounds @ encoding.map_from(self.encoding)
        return replace(self, confounds=confounds, encoding=encoding)


def read_rows(
    schema: Schema, views: Views, arguments: RowArguments, missing: str, is_batch: bool = False
) -> Rows:
    """Check the views and row arguments, and keep the rows that count. A batch may keep none."""
    require_readable(arguments.groups, "groups")
    views, n = views if is_batch else without_empty_columns(views), len(views)
    if not arguments.names and all(map(is_finite, views.blocks)):
        return Rows(schema, views)
    refuse_missing(views, nan_ok=missing != "error")
    if len(arguments.names) > 1:
        require_one_order(arguments._asdict(), n, views.index)
    confounds = weights = groups = encoding = matrix = None
    if arguments.confounds is not None:
        confounds = Confounds.read(arguments.confounds, n, views.index)
    out = _incomplete(views, confounds, is_batch) if missing == "drop" else all_missing_rows(views)
    used = np.flatnonzero(~out)
    if arguments.sample_weight is not None:
        weights = read_weights(arguments.sample_weight, views, used, is_batch)
        used, weights = used[positive := carry_weight(weights)], weights[positive]
    if confounds is not None and len(used):
        confounds = confounds if len(used) == n else confounds[used]
        confounds.require_complete(used)
        encoding = Encoding.learn(confounds, is_batch)
        matrix = encoding.encode(confounds)
    if arguments.groups is not None:
        groups = read_groups(arguments.groups, views, used)
    if len(used) == n:
        return Rows(schema, views, weights, matrix, encoding, groups)
    n_dropped = int(np.sum(~all_missing_rows(views))) - len(used)
    return Rows(schema, views[used], weights, matrix, encoding, groups, n_dropped, positions=used)


def concatenate(batches: Sequence[Rows], schema: Schema, encoding: Encoding | None) -> Rows:
    """Join batches, in a schema and an encoding that have all their levels."""
    views = stacked([batch.views.arranged_as(schema.layout) for batch in batches])
    weights = confounds = None
    if any(batch.weights is not None for batch in batches):
        weights = np.hstack([np.ones(b.n) if b.weights is None else b.weights for b in batches])
    if encoding:
        confounds = np.vstack([np.asarray(b.encoded_as(encoding).confounds) for b in batches])
    return Rows(schema, views, weights, confounds, encoding)


def carry_weight(weights: Array) -> Array:
    """Mark the rows whose weight is not negligible."""
    return weights > _NEGLIGIBLE * weights.max(initial=0)


def _incomplete(views: Views, confounds: Confounds | None, is_batch: bool) -> Array:
    counts = missing_counts(views)
    mask = np.asarray(counts.any(axis=1))
    if confounds is not None:
        mask |= confounds.incomplete
    if not is_batch and mask.any() and (complete := len(views) - mask.sum()) < 3:
        worst = np.count_nonzero(counts, axis=0)
        raise ValueError(
            f"Only {complete} of {len(views)} rows are complete, and {worst.max()} have missing "
            f"values in {views.layout.view(worst.argmax())}. Use missing='em', or drop the "
            "emptiest columns."
        )
    return mask


def one_column(name: str, argument: Any, values: Array, views: Views) -> Array:
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(
            f"{name} has shape {values.shape}, and X has {len(views)} rows. Give one value a row."
        )
    order = row_order(name, argument, len(values), len(views), views.index)
    if isinstance(order, slice):
        return values.ravel()
    return np.where(order < 0, np.nan, values.ravel()[order].astype(object))


def read_weights(sample_weight: Any, views: Views, used: Array, is_batch: bool = False) -> Array:
    """The weights of the ``used`` rows. The others may lack one, and a batch may weigh nothing."""
    if np.isscalar(sample_weight) or getattr(sample_weight, "shape", None) == ():
        sample_weight = np.full(len(views), sample_weight)
    numbers = np.asarray(Table.read(sample_weight, "sample_weight").numbers("sample_weight"))
    weights = one_column("sample_weight", sample_weight, numbers, views)[used].astype(np.float64)
    for at in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise ValueError(
            f"sample_weight is {weights[at]} at row position {used[at]}. Give a finite weight of "
            "at least 0; 0 leaves the row out."
        )
    if not is_batch and len(weights) and not weights.any():
        raise ValueError("Every sample_weight is zero. Give some rows a positive weight.")
    return weights


def read_groups(groups: Any, views: Views, used: Array) -> Array:
    """Number the group of each of the ``used`` rows, from 0."""
    labels = np.asarray(groups, dtype=None if hasattr(groups, "shape") else object)
    labels = one_column("groups", groups, labels, views)[used]
    if labels.dtype.kind in "OUS":
        labels = keys(labels)
        missing = np.isin(labels, ["", "none"])
    else:
        missing = labels != labels
    if missing.any():
        raise ValueError(
            f"groups has no label at row position {used[missing][0]} ({missing.sum()} such rows). "
            "Give a row that stands alone a label of its own."
        )
    # Numbered as they first appear, so that the labels' type and spelling change nothing.
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    sizes = np.bincount(numbers)
    effective_n = len(numbers) ** 2 / max(np.sum(sizes**2.0), 1)
    if len(sizes) >= FEWEST_GROUPS and effective_n < _FEWEST_EFFECTIVE_GROUPS:
        raise ValueError(
            f"The largest of the groups has {sizes.max()} of the {len(numbers)} rows, so the "
            f"effective number of groups is only {effective_n:.1f}, and resampling needs "
            f"{_FEWEST_EFFECTIVE_GROUPS}. If a label stands for 'no group', give each such row a "
            "label of its own."
        )
    return first.argsort().argsort()[numbers]
