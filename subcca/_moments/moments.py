"""``Moments``: all that a linear fit needs to know of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from subcca._moments import groups
from subcca._moments.decompose import NotFinite, check_size, decompose
from subcca._moments.factor import EPSILON, Factor
from subcca._moments.roots import covariance_root, square_root
from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array
from subcca._views import holes
from subcca._views.container import Views
from subcca._views.inputs import read_for_fit
from subcca._views.layout import Layout, by_label, spans
from subcca._views.split import Split
from subcca._views.table import Table

_SINGLE_EPSILON = float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, means and covariance of several views. Any estimator can be fitted on one.

    Build it with ``from_views`` or ``from_covariance``, and pool two with ``+``. The covariance
    is held in factored form, so ill-conditioned and very wide views lose nothing.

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
        The moments of up to 61 groups of rows, for resampling.
    """

    n: int
    layout: Layout
    means: list[Array]
    factors: list[Factor]
    whitened: Array
    epsilons: tuple[float, ...]
    groups: Array | None = None
    knows_means: bool = True
    worth: float | None = None  # where weights, confounds or holes make it less than n

    @classmethod
    def from_views(cls, X: Any, views: Split = None) -> "Moments":
        """The moments of rows, given in any form that ``fit`` takes."""
        moments, rows = measure(read_for_fit(X, views)[0])
        if not groups.affordable(len(moments.whitened)):
            return moments
        count = max(1, min(groups.N_GROUPS, moments.n // groups.FEWEST_ROWS))
        labels = groups.deal(moments.n, count, np.random.default_rng(0))
        return replace(
            moments, groups=groups.group_products(moments.whitening_reader(rows), labels)
        )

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
    def widths(self) -> tuple[int, ...]:
        """Each view's number of columns."""
        return self.layout.widths

    @property
    def ranks(self) -> list[int]:
        """Each view's number of linearly independent columns."""
        return [factor.rank for factor in self.factors]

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

    def __add__(self, other: "Moments") -> "Moments":
        """Pool two sets of rows (Chan, Golub and LeVeque's update, on square roots)."""
        if not isinstance(other, Moments):
            return NotImplemented
        if self.knows_means != other.knows_means:
            raise ValueError(
                "Pooling needs the means of both parts, or of neither. "
                "Give means= to Moments.from_covariance."
            )
        layout = self.layout.completed_by(other.layout)
        other = other.arranged_as(layout)
        n = self.n + other.n
        roots = []
        for start, end, *own in zip(
            self.means, other.means, self._scatter_root(), other._scatter_root()
        ):
            scatter = np.vstack([*own, np.sqrt(self.n * other.n / n) * (end - start)])
            roots.append(
                np.vstack([start + (end - start) * (other.n / n), scatter / np.sqrt(n - 1)])
            )
        pooled = from_root(Views(roots), n, tuple(map(max, self.epsilons, other.epsilons)))
        pooled = replace(pooled, layout=layout, knows_means=self.knows_means)
        if self.groups is None or other.groups is None:
            return pooled
        if not groups.affordable(len(pooled.whitened)):
            return pooled
        maps = [part._affine_map_to(pooled) for part in (self, other)]
        return replace(pooled, groups=groups.merge_groups([self.groups, other.groups], maps))

    def __radd__(self, other: int) -> "Moments":
        """Let ``sum`` start from 0."""
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        return f"Moments(n={self.n}, widths={self.widths}, ranks={tuple(self.ranks)})"

    def _colourings(self) -> list[Array]:
        return [factor.colouring() for factor in self.factors]

    def _scatter_root(self) -> list[Array]:
        """Blocks of a few rows whose sums of products are those of the centred rows."""
        root = square_root(self.whitened) * np.sqrt(self.n - 1)
        return [root[:, span] @ a for span, a in zip(spans(self.ranks), self._colourings())]

    def _affine_map_to(self, other: "Moments") -> Array:
        """The matrix that takes our ``[z, 1]`` to the other's."""
        weights = [factor.weights() for factor in other.factors]
        matrix = block_diag(*(a @ w for a, w in zip(self._colourings(), weights)), 1.0)
        steps = [(a - b) @ w for a, b, w in zip(self.means, other.means, weights)]
        matrix[-1, :-1] = np.concatenate(steps)
        return matrix

    def arranged_as(self, layout: Layout) -> "Moments":
        """The same moments with the columns of each view in the order of ``layout``."""
        if self.layout == layout:
            return self
        numbered = [Table(np.arange(w)[None], c) for w, c in zip(self.widths, self.layout.columns)]
        orders = [block[0] for block in Views(numbered).arranged_as(layout).blocks]
        factors = [
            replace(f, scale=f.scale[o], axes=(np.eye(len(o)) if f.axes is None else f.axes)[o])
            for f, o in zip(self.factors, orders)
        ]
        means = [mean[order] for mean, order in zip(self.means, orders)]
        return replace(self, layout=layout, means=means, factors=factors)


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
        raise ValueError(f"{culprit} holds numbers too large to square. Rescale or correct it.")
    views = holes.without_empty_columns(views)
    holes.refuse_holes(views)
    return measure(views[~holes.blank_rows(views)])


def epsilons_of(views: Views) -> tuple[float, ...]:
    """Each view's relative rounding."""
    return tuple(_SINGLE_EPSILON if b.dtype == np.float32 else EPSILON for b in views.blocks)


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
