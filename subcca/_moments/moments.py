"""``Moments``: all that a linear fit needs to know of its rows."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from subcca._base import archive
from subcca._base.kernels import Array
from subcca._base.linalg import EPSILON, reciprocal, spans, square_root
from subcca._base.threads import blas_for
from subcca._input.layout import Layout, by_label
from subcca._input.missing import (
    all_missing_rows,
    missing_counts,
    refuse_missing,
    without_empty_columns,
)
from subcca._input.rows import RowArguments
from subcca._input.schema import Schema, column_orders, read_for_fit
from subcca._input.source import open_source
from subcca._input.split import Split
from subcca._input.table import Table
from subcca._input.views import Views, views_of
from subcca._moments.accumulator import WEIGHTS_OUT_OF_RANGE, Accumulator, WeightTotals, accumulate
from subcca._moments.confounds import ConfoundColumns, ConfoundModel, regress_out
from subcca._moments.decompose import NotFinite, check_size, decompose
from subcca._moments.factor import Factor, epsilons_of
from subcca._moments.folds import folds_for_resampling
from subcca._moments.gram import Reader
from subcca._moments.privacy import for_sharing, is_sensitive
from subcca._moments.sums import TOO_LARGE, FoldSums
from subcca._moments.value_counts import ValueCounts


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, means and covariance of several views. Any estimator can be fitted on one.

    Build it with ``from_views`` or ``from_covariance``, merge two with ``+``, and ``save`` it. The
    covariance is held in factored form, so ill-conditioned and very wide views lose nothing.

    Attributes
    ----------
    n : int
        The number of rows.
    effective_n : float
        Their effective sample size, after weights and confounds.
    means : list of arrays
        Each view's column means.
    factors : list of Factor
        The map between each view's columns and its whitened coordinates ``z``.
    whitened : array
        The covariance of all views' ``z`` side by side.
    groups : array or None
        The sums of ``[z, 1]' [z, 1]`` in up to 61 random folds of the rows, for resampling.
    """

    n: int
    effective_n: float
    layout: Layout
    means: list[Array]
    factors: list[Factor]
    whitened: Array
    epsilons: tuple[float, ...]
    knows_means: bool = True
    value_counts: ValueCounts | None = None  # of the views' columns, if their rows were seen
    confound_model: ConfoundModel | None = None
    confound_df: int = 0
    accumulator: Accumulator | None = None  # the sums behind these, with any confounds still in
    reduced: "Moments | None" = (
        None  # of the rows as they are held: some views' principal components
    )
    _folds: Callable[[], Array | None] | None = None

    @classmethod
    def from_views(
        cls,
        X: Any,
        views: Split = None,
        *,
        sample_weight: Any = None,
        confounds: Any = None,
        missing: str = "error",
    ) -> "Moments":
        """The moments of rows, given in any form that ``fit`` takes.

        Merged moments are adjusted for the ``confounds`` of all their rows together. ``missing``
        is "error" or "drop".
        """
        source = open_source(X, RowArguments(sample_weight, confounds), views, missing)
        source.require_sums_suffice("moments")
        return from_accumulator(accumulate(source, buffered=False))

    @classmethod
    def from_covariance(
        cls, matrix: Any, widths: Sequence[int] | Mapping[Any, Any], n: int, *, means: Any = None
    ) -> "Moments":
        """The moments behind a published covariance or correlation matrix of ``n`` rows.

        ``widths`` splits the matrix as ``views=`` splits a table. ``means``, one for each column
        of the matrix, default to 0. Automatic ranks from these moments assume Gaussian rows.
        """
        if not isinstance(n, Real) or not 2 <= float(n) < np.inf or n % 1:
            raise ValueError(f"n must be the number of rows, at least 2; got {n!r}.")
        table = Table.read(matrix, "The covariance matrix")
        rows = np.vstack([_read_means(means, table), covariance_root(table)])
        moments = from_root(read_for_fit(Table(rows, table.columns), widths)[0], int(n))
        return replace(moments, knows_means=means is not None)

    @property
    def given(self) -> tuple[str, ...]:
        """Which of "sample_weight" and "confounds" the rows came with."""
        return self.accumulator.arguments if self.accumulator else ()

    @property
    def samples_per_dimension(self) -> float:
        """The effective sample size over the ranks of the two widest views."""
        return self.effective_n / max(sum(sorted(self.ranks)[-2:]), 1)

    @property
    def is_degenerate(self) -> bool:
        """Whether some pair of views correlates perfectly, or nearly, whatever the rows are."""
        return sum(sorted(self.ranks)[-2:]) >= self.effective_n - 1

    @property
    def widths(self) -> tuple[int, ...]:
        """Each view's number of columns."""
        return self.layout.widths

    @cached_property
    def ranks(self) -> list[int]:
        """Each view's number of linearly independent columns."""
        return [factor.rank for factor in self.factors]

    @property
    def covariance(self) -> Array:
        """The covariance of all columns side by side, with divisor ``n - 1``."""
        colouring = block_diag(*(factor.colouring() for factor in self.factors))
        return colouring.T @ self.whitened @ colouring

    def whitening_reader(self, views: Views, directions: Sequence[Array] | None = None) -> Reader:
        """A reader of rows as ``z``, or as ``z @ directions`` in each view."""
        chosen: Sequence[Array | None] = directions or [None] * len(self.factors)
        if self.reduced:
            return self.reduced.whitening_reader(views, directions)
        maps = [factor.weights(d) for factor, d in zip(self.factors, chosen)]
        return Reader(views.blocks, self.means, [np.ones(width) for width in self.widths], maps)

    @cached_property
    def groups(self) -> Array | None:
        return self._folds() if self._folds else None

    @property
    def schema(self) -> Schema:
        return self.accumulator.schema if self.accumulator else Schema.side_by_side(self.layout)

    def save(self, path: str | os.PathLike, sensitive: bool = False) -> None:
        """Write the moments to one file, for ``subcca.load``. It holds no pickle and no rows.

        Sums that would give a row away are refused. ``sensitive=True`` keeps them as they are.
        """
        accumulator = self.to_accumulator()
        archive.write(accumulator if is_sensitive(sensitive) else for_sharing(accumulator), path)

    def to_accumulator(self) -> Accumulator:
        return self.accumulator or RowSums(self, self.schema, WeightTotals.of(self.n)).copy()

    def counted_values(self) -> ValueCounts:
        if self.value_counts:
            return self.value_counts
        mean, scale = np.concatenate(self.means), np.concatenate([f.scale for f in self.factors])
        return ValueCounts.of_sums(mean, scale * np.sqrt(1 - 1 / self.n), self.n)

    def __add__(self, other: "Moments") -> "Moments":
        """Merge two sets of rows."""
        if not isinstance(other, Moments):
            return NotImplemented
        with blas_for(len(self.whitened) + len(other.whitened)):
            merged = Accumulator.merge([self.to_accumulator(), other.to_accumulator()])
            return from_accumulator(merged)

    def __radd__(self, other: int) -> "Moments":
        """Let ``sum`` start from 0."""
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        return f"Moments(n={self.n}, widths={self.widths}, ranks={tuple(self.ranks)})"

    def arranged_as(self, layout: Layout) -> "Moments":
        """The same moments with the columns of each view in the order of ``layout``."""
        if self.layout == layout:
            return self
        orders = column_orders(self.layout, layout)
        factors = []
        for f, order in zip(self.factors, orders):
            axes, known = np.eye(len(f.scale)) if f.axes is None else f.axes, order >= 0
            factors.append(replace(f, scale=f.scale[order] * known, axes=(axes[order].T * known).T))
        means = [mean[order] * (order >= 0) for mean, order in zip(self.means, orders)]
        return replace(self, layout=layout, means=means, factors=factors, value_counts=None)


@dataclass(frozen=True)
class RowSums:
    """The accumulator that rows in memory would have given. Forming it waits for a batch.

    ``confounds`` has their columns, value counts and means, and a root of their scatter.
    """

    moments: Moments
    schema: Schema
    totals: WeightTotals
    weighted: bool = False
    n_dropped: int = 0
    confounds: tuple[ConfoundColumns, ValueCounts, Array, Array] | None = None

    def copy(self) -> Accumulator:
        """Form the accumulator, from the joint root of the views and the confounds.

        That root is ``[[R_residuals, 0], [R_confounds @ effects, R_confounds]]``.
        """
        moments, totals, columns = self.moments, self.totals, None
        white = square_root(moments.whitened) * np.sqrt(moments.n - 1)
        parts = zip(spans(moments.ranks), moments.factors)
        root = np.hstack([white[:, span] @ factor.colouring() for span, factor in parts])
        mean, counts = np.concatenate(moments.means), moments.counted_values()
        if self.confounds and (model := moments.confound_model):
            columns, confound_counts, centre, coordinates = self.confounds
            recoded = coordinates @ model.encoding.map_from(columns.encoding)
            fitted = recoded @ np.hstack(model.effects)
            zeros = np.zeros((len(root), len(columns.kept)))
            root = np.block([[root, zeros], [fitted, coordinates[:, columns.kept]]])
            mean = np.append(mean, centre[columns.kept])
            counts = counts.beside(confound_counts)
        if self.weighted:
            root *= np.sqrt(totals.weight / (totals.correction * (moments.n - 1)))
        sums = FoldSums.of_root(mean, root, totals.weight, counts)
        fields = self.schema, totals, moments.epsilons, columns, self.weighted, self.n_dropped
        return Accumulator(*fields, moments.knows_means, sums, n_summed=moments.n)


def from_accumulator(accumulator: Accumulator) -> Moments:
    """The moments of an accumulator's rows, with any confounds regressed out."""
    layout, totals, dropped = accumulator.schema.layout, accumulator.totals, accumulator.n_dropped
    with blas_for(min(totals.n, accumulator.width)):
        accumulator = accumulator.flush()
        recoded, model, df = accumulator.with_chosen_encoding(), None, 0
        if accumulator.sums is None or recoded.sums is None:
            raise ValueError(
                f"All {dropped:,} rows have missing values, or weight 0. Look for an empty column."
                if dropped
                else f"{layout.view(0)} has no rows with numbers. Pass some rows."
            )
        if totals.weight < 1e-150:
            raise ValueError(WEIGHTS_OUT_OF_RANGE)
        (mean, root), width = recoded.sums.mean_and_root(), sum(layout.widths)
        effects = np.zeros((0, width))
        if columns := recoded.confounds:
            epsilons = np.repeat(accumulator.epsilons, layout.widths)
            root, effects, df = regress_out(mean, root, epsilons)
            by_view = [columns.in_full(effects[:, span]) for span in spans(layout.widths)]
            single = columns.near_constant(recoded.sums, totals.n, 1)
            centre = columns.in_full(mean[width:])
            model = ConfoundModel.of(columns.encoding, centre, by_view, single)
        rows = np.vstack([mean[:width], root * np.sqrt(totals.correction)])
        views = views_of(layout, [rows[:, span] for span in spans(layout.widths)])
        moments = from_root(views, totals.n, accumulator.epsilons)
    return replace(
        moments,
        effective_n=totals.effective_n - df,
        knows_means=accumulator.knows_means,
        value_counts=accumulator.sums.value_counts[:width],
        confound_model=model,
        confound_df=df,
        accumulator=accumulator,
        _folds=partial(_whitened_folds, recoded.sums, totals, moments.factors, effects),
    )


def _whitened_folds(
    sums: FoldSums, totals: WeightTotals, factors: list[Factor], effects: Array
) -> Array | None:
    if len(sums.products) == 1:
        return None
    matrix = block_diag(*(factor.weights() for factor in factors))
    folds = sums.folds_of(np.vstack([matrix, -effects @ matrix]))
    sizes = np.append(np.full(matrix.shape[1], totals.correction * (1 - 1 / totals.n)), 1) ** 0.5
    folds *= np.outer(sizes, sizes) * (totals.n / totals.weight)
    return folds_for_resampling(folds, totals.n)


def measure(views: Views, epsilons: tuple[float, ...] | None = None) -> tuple[Moments, Views]:
    """The moments of checked views, and the rows that they count: all but all-missing ones."""
    n = len(views)
    if n == 0:
        raise ValueError(f"{views.layout.view(0)} has no rows with numbers. Pass some rows.")
    check_size(n, views.layout)
    epsilons = epsilons or epsilons_of(views)
    try:
        return Moments(n, n, views.layout, *decompose(views.blocks, epsilons), epsilons), views
    except NotFinite as error:
        culprit = views.layout.column(*error.args)
    if not missing_counts(views).any():
        refuse_missing(views)
        raise ValueError(f"{culprit} {TOO_LARGE}")
    views = without_empty_columns(views)
    refuse_missing(views)
    return measure(views[~all_missing_rows(views)])


def from_root(views: Views, n: int, epsilons: tuple[float, ...] | None = None) -> Moments:
    """The moments whose means are the first row, and whose covariance is ``rest.T @ rest``."""
    epsilons = epsilons or (EPSILON,) * len(views.blocks)
    means, size = [block[0].copy() for block in views.blocks], np.sqrt(len(views) - 1)
    # Mirrored rows have mean 0 and this covariance, so the usual passes serve.
    rows = [np.vstack([b[1:] * size, b[1:] * -size, np.zeros_like(b[0])]) for b in views.blocks]
    # They are few, so a second pass is cheap, and is taken sooner.
    _, factors, whitened = decompose(rows, epsilons, means, worst_condition=1e4)
    return Moments(n, n, views.layout, means, factors, whitened, epsilons)


def whitened_moments(whitened: Array, ranks: list[int], n: int, effective_n: float) -> Moments:
    """The moments of views whose columns are ``z`` itself."""
    layout = Layout(tuple(range(len(ranks))), tuple(ranks), (None,) * len(ranks), named=False)
    factors = [Factor(np.ones(rank), None, np.eye(rank), np.eye(rank)) for rank in ranks]
    means, epsilons = [np.zeros(rank) for rank in ranks], (EPSILON,) * len(ranks)
    return Moments(n, effective_n, layout, means, factors, whitened, epsilons)


def _read_means(means: Any, table: Table) -> Array:
    if means is None:
        return np.zeros(table.width)
    if hasattr(means, "items"):
        means = by_label(means, table.columns, "means", "column")
    flat = np.hstack(list(means) if np.iterable(means) else [means]).astype(np.float64)
    if flat.shape != (table.width,) or not np.isfinite(flat).all():
        raise ValueError(f"means must be {table.width} finite numbers, one for each column.")
    return flat


def covariance_root(matrix: Any) -> Array:
    """``square_root`` of a user's matrix in any units, once it is known to be a covariance."""
    table = Table.read(matrix, "The covariance matrix")
    covariance = np.asarray(table.numbers("the covariance matrix"), dtype=np.float64)
    if covariance.shape[0] != covariance.shape[1]:
        raise ValueError(
            f"The covariance matrix has shape {covariance.shape}, and must be square. "
            "If these are rows of data, pass their covariance."
        )
    labels = table.columns or range(table.width)
    if table.index is not None and table.index.is_unique and set(table.index) == set(labels):
        covariance = covariance[table.index.get_indexer(list(labels))]
    scale = np.sqrt(np.abs(covariance.diagonal()))
    inverse = reciprocal(scale) + (scale == 0)
    with np.errstate(invalid="ignore"):
        correlation = covariance * inverse * inverse[:, None]
        uneven = ~(np.abs(correlation - correlation.T) < 1e-6)
    if uneven.any():
        i, j = np.argwhere(uneven)[0]
        raise ValueError(
            f"The covariance matrix must be finite and symmetric, but columns {labels[i]!r} and "
            f"{labels[j]!r} have {covariance[i, j]} and {covariance[j, i]}. Fill in both triangles."
        )
    if (lowest := np.linalg.eigvalsh(correlation)[0]) < -1e-8 * len(scale):
        raise ValueError(
            f"No data has this covariance matrix: scaled to correlations, it has the eigenvalue "
            f"{lowest:.2g}. Look for a typing error, or use more digits, or drop a column that "
            "the others determine."
        )
    return square_root(correlation) * scale
