"""``Moments``: all that a linear fit needs to know of its rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from subcca._moments import groups, routes
from subcca._moments.census import Census
from subcca._moments.checkpoint import packed
from subcca._moments.confounding import Confounding, regress_out
from subcca._moments.count import Count
from subcca._moments.decompose import NotFinite, check_size, decompose
from subcca._moments.factor import EPSILON, Factor, epsilons_of
from subcca._moments.intake import TOO_LARGE, Intake
from subcca._moments.pool import WEIGHTS_OUT_OF_RANGE, Policy, Pool
from subcca._moments.privacy import for_sharing, is_sensitive
from subcca._moments.roots import covariance_root, square_root
from subcca._moments.scatter import Reader
from subcca._moments.tally import Tally
from subcca._runtime.kernels import Array
from subcca._runtime.threads import blas_for
from subcca._storage import archive
from subcca._views import holes
from subcca._views.cases import Extras
from subcca._views.container import Views
from subcca._views.inputs import Schema, read_for_fit
from subcca._views.layout import Layout, by_label, spans
from subcca._views.pooling import column_orders
from subcca._views.split import Split
from subcca._views.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, means and covariance of several views. Any estimator can be fitted on one.

    Build it with ``from_views`` or ``from_covariance``, pool two with ``+``, and ``save`` it. The
    covariance is held in factored form, so ill-conditioned and very wide views lose nothing.

    Attributes
    ----------
    n : int
        The number of rows.
    means : list of arrays
        Each view's column means.
    factors : list of Factor
        The map between each view's columns and its whitened coordinates ``z``.
    whitened : array
        The covariance of all views' ``z`` side by side.
    groups : array or None
        The sums of ``[z, 1]' [z, 1]`` in up to 61 random groups of rows, for resampling.
    """

    n: int
    layout: Layout
    means: list[Array]
    factors: list[Factor]
    whitened: Array
    epsilons: tuple[float, ...]
    knows_means: bool = True
    worth: float | None = None  # where weights, confounds or holes make it less than n
    pool: Pool | None = None  # the sums that these came from, with any confounds still in
    fitted_pool: Pool | None = None  # the same, with the confounds as they were regressed out
    confounding: Confounding | None = None
    census: Census | None = None  # of the views' columns, if their rows were seen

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

        Pooled moments are adjusted for the ``confounds`` of all their rows together. ``missing``
        is "error" or "drop".
        """
        intake = Intake(views, missing, Policy(holds_rows=False))
        return from_pool(routes.pooled(X, Extras(sample_weight, confounds), intake))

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
    def effective_n(self) -> float:
        """How many plain, complete rows these are worth."""
        return self.n if self.worth is None else self.worth

    @property
    def given(self) -> tuple[str, ...]:
        """Which of "sample_weight" and "confounds" the rows came with."""
        return self.pool.given if self.pool else ()

    @property
    def widths(self) -> tuple[int, ...]:
        """Each view's number of columns."""
        return self.layout.widths

    @cached_property
    def ranks(self) -> list[int]:
        """Each view's number of linearly independent columns."""
        return [factor.rank for factor in self.factors]

    @property
    def lone(self) -> Array:
        """Mark the columns in which only one subject or two differ from the rest."""
        return self._census().lone

    @property
    def covariance(self) -> Array:
        """The covariance of all columns side by side, with divisor ``n - 1``."""
        colouring = block_diag(*self._colourings())
        return colouring.T @ self.whitened @ colouring

    def whitening_reader(self, views: Views, directions: Sequence[Array] | None = None) -> Reader:
        """A reader of rows as ``z``, or as ``z @ directions`` in each view."""
        chosen: Sequence[Array | None] = directions or [None] * len(self.factors)
        maps = [factor.weights(d) for factor, d in zip(self.factors, chosen)]
        return Reader(views.blocks, self.means, [np.ones(width) for width in self.widths], maps)

    @cached_property
    def groups(self) -> Array | None:
        if (pool := self.fitted_pool) is None or not pool.tally or len(pool.tally.products) == 1:
            return None
        matrix = block_diag(*(factor.weights() for factor in self.factors))
        if self.confounding:
            matrix = np.vstack([matrix, -self.confounding.effects @ matrix])
        count, found = pool.count, pool.tally.groups_of(matrix)
        sizes = np.append(np.full(matrix.shape[1], count.correction * (1 - 1 / self.n)), 1) ** 0.5
        found *= np.outer(sizes, sizes) * (self.n / count.weight)
        return groups.standing_for_all(found, self.n)

    def save(self, path: str | os.PathLike, sensitive: bool = False) -> None:
        """Write the moments to one file, for ``subcca.load``. It holds no pickle and no rows.

        Sums that would give a row away are refused. ``sensitive=True`` keeps them as they are.
        """
        archive.write((packed if is_sensitive(sensitive) else for_sharing)(self.as_pool()), path)

    def counted(self, views: Views) -> "Moments":
        """With the census of the rows that they were measured on."""
        scales = [factor.scale for factor in self.factors]
        return replace(self, census=Census.of_measured(views.blocks, self.means, scales))

    def as_pool(self) -> Pool:
        if self.pool:
            return self.pool
        root = square_root(self.whitened) * np.sqrt(self.n - 1)
        blocks = [root[:, span] @ a for span, a in zip(spans(self.ranks), self._colourings())]
        tally = Tally.of_root(np.concatenate(self.means), np.hstack(blocks), self.n, self._census())
        schema, count = Schema.side_by_side(self.layout), Count.of(self.n)
        return Pool(schema, count, self.epsilons, knows_means=self.knows_means, tally=tally)

    def __add__(self, other: "Moments") -> "Moments":
        """Pool two sets of rows."""
        if not isinstance(other, Moments):
            return NotImplemented
        with blas_for(len(self.whitened) + len(other.whitened)):
            return from_pool(Pool.of_all([self.as_pool(), other.as_pool()]))

    def __radd__(self, other: int) -> "Moments":
        """Let ``sum`` start from 0."""
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        return f"Moments(n={self.n}, widths={self.widths}, ranks={tuple(self.ranks)})"

    def _census(self) -> Census:
        if self.census:
            return self.census
        mean, scale = np.concatenate(self.means), np.concatenate([f.scale for f in self.factors])
        return Census.of_sums(mean, scale * np.sqrt(1 - 1 / self.n), self.n)

    def _colourings(self) -> list[Array]:
        return [factor.colouring() for factor in self.factors]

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
        arranged = replace(self, layout=layout, means=means, factors=factors, census=None)
        vars(arranged)["groups"] = self.groups  # the pool keeps its own order
        return arranged


def from_pool(pool: Pool) -> Moments:
    """The moments of a pool's rows, with any confounds regressed out."""
    layout, count = pool.schema.layout, pool.count
    with blas_for(min(count.n, pool.width)):
        pool, confounding = pool.tallied(), None
        if pool.tally is None:
            raise ValueError(
                f"All {pool.dropped:,} rows have holes, or weight 0. Look for an empty column."
                if pool.dropped
                else f"{layout.view(0)} has no rows with numbers. Pass some rows."
            )
        if count.weight < 1e-150:
            raise ValueError(WEIGHTS_OUT_OF_RANGE)
        fitted = pool.with_chosen_encoding()
        mean, root = (fitted.tally or pool.tally).mean_and_root()
        if pool.design:
            root, confounding = regress_out(mean, root, np.repeat(pool.epsilons, layout.widths))
        rows = np.vstack([mean[: root.shape[1]], root * np.sqrt(count.correction)])
        blocks = Views([rows[:, span] for span in spans(layout.widths)])
        moments = from_root(blocks, count.n, pool.epsilons)
    worth = count.worth - (confounding.spent if confounding else 0) if pool.given else None
    return replace(
        moments,
        layout=layout,
        knows_means=pool.knows_means,
        worth=worth,
        pool=pool,
        fitted_pool=fitted,
        confounding=confounding,
        census=pool.tally.census[: sum(layout.widths)],
    )


def moments_of(X: Any, views: Split) -> Moments:
    """Of anything that ``fit`` takes, and without groups."""
    if isinstance(X, Moments):
        return X
    if routes.is_elsewhere(X):
        return from_pool(routes.pooled(X, Extras(), Intake(views, "error", Policy(False, False))))
    return measure(read_for_fit(X, views)[0])[0]


def measure(views: Views, epsilons: tuple[float, ...] | None = None) -> tuple[Moments, Views]:
    """The moments of checked views, and the rows that they count: all but the blank ones."""
    n = len(views)
    if n == 0:
        raise ValueError(f"{views.layout.view(0)} has no rows with numbers. Pass some rows.")
    check_size(n, views.layout)
    epsilons = epsilons or epsilons_of(views)
    try:
        return Moments(n, views.layout, *decompose(views.blocks, epsilons), epsilons), views
    except NotFinite as error:
        culprit = views.layout.column(*error.args)
    if not holes.missing_counts(views).any():
        holes.refuse_holes(views)
        raise ValueError(f"{culprit} {TOO_LARGE}")
    views = holes.without_empty_columns(views)
    holes.refuse_holes(views)
    return measure(views[~holes.blank_rows(views)])


def from_root(views: Views, n: int, epsilons: tuple[float, ...] | None = None) -> Moments:
    """The moments whose means are the first row, and whose covariance is ``rest.T @ rest``."""
    epsilons = epsilons or (EPSILON,) * len(views.blocks)
    means, size = [block[0].copy() for block in views.blocks], np.sqrt(len(views) - 1)
    # Mirrored rows have mean 0 and this covariance, so the usual passes serve.
    rows = [np.vstack([b[1:] * size, b[1:] * -size, np.zeros_like(b[0])]) for b in views.blocks]
    # They are few, so a second pass is cheap and worth taking sooner.
    _, factors, whitened = decompose(rows, epsilons, means, worst_condition=1e4)
    return Moments(n, views.layout, means, factors, whitened, epsilons)


def whitened_moments(whitened: Array, ranks: list[int], n: int) -> Moments:
    """The moments of views whose columns are ``z`` itself."""
    layout = Layout(tuple(range(len(ranks))), tuple(ranks), (None,) * len(ranks), named=False)
    factors = [Factor(np.ones(rank), None, np.eye(rank), np.eye(rank)) for rank in ranks]
    return Moments(n, layout, [*map(np.zeros, ranks)], factors, whitened, (EPSILON,) * len(ranks))


def _read_means(means: Any, table: Table) -> Array:
    if means is None:
        return np.zeros(table.width)
    if hasattr(means, "items"):
        means = by_label(means, table.columns, "means", "column")
    flat = np.hstack(list(means) if np.iterable(means) else [means]).astype(np.float64)
    if flat.shape != (table.width,) or not np.isfinite(flat).all():
        raise ValueError(f"means must be {table.width} finite numbers, one for each column.")
    return flat
