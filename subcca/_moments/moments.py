"""``Moments``: all that a linear fit needs to know of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from subcca._moments import groups
from subcca._moments.decompose import NotFinite, check_size, decompose
from subcca._moments.factor import Factor, reciprocal
from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array
from subcca._views.container import Views
from subcca._views.inputs import read_for_fit
from subcca._views.layout import Layout, spans
from subcca._views.rows import empty_rows
from subcca._views.split import Split
from subcca._views.table import Table

_EPSILON = {4: float(np.finfo(np.float32).eps), 8: float(np.finfo(np.float64).eps)}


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

    @classmethod
    def from_views(cls, X: Any, views: Split = None) -> "Moments":
        """The moments of rows, given in any form that ``fit`` takes."""
        moments, rows = measure(read_for_fit(X, views)[0])
        if not groups.affordable(len(moments.whitened)):
            return moments
        return replace(moments, groups=groups.group_products(moments.whitening_reader(rows)))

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
        covariance = np.asarray(table.numbers("the covariance matrix"), dtype=np.float64)
        if table.index is not None and set(table.index) == set(table.columns or ()):
            covariance = covariance[table.index.get_indexer(list(table.columns or ()))]
        rows = _covariance_root(covariance, table)
        mean = np.zeros(table.width) if means is None else np.asarray(means, dtype=np.float64)
        if mean.shape != (table.width,) or not np.isfinite(mean).all():
            raise ValueError(f"means must be {table.width} finite numbers, one for each column.")
        views, _ = read_for_fit(Table(np.vstack([mean, rows]), table.columns), widths)
        blocks = views.blocks
        epsilons = (_EPSILON[8],) * len(blocks)
        return _from_root(
            [b[1:] for b in blocks], int(n), views.layout, [b[0] for b in blocks], epsilons
        )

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
        other = other._arranged_as(self.layout)
        n = self.n + other.n
        steps = [b - a for a, b in zip(self.means, other.means)]
        between = np.sqrt(self.n * other.n / n)
        roots = [
            np.vstack([a, b, between * step]) / np.sqrt(n - 1)
            for a, b, step in zip(self._scatter_root(), other._scatter_root(), steps)
        ]
        means = [mean + step * (other.n / n) for mean, step in zip(self.means, steps)]
        epsilons = tuple(map(max, self.epsilons, other.epsilons))
        pooled = _from_root(roots, n, self.layout, means, epsilons)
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

    def _arranged_as(self, layout: Layout) -> "Moments":
        """The same moments with the columns of each view in the order of ``layout``."""
        if self.layout == layout:
            return self
        mismatch = ValueError(
            f"Moments of views {layout.names} with widths {layout.widths} cannot be pooled with "
            f"those of views {self.layout.names} with widths {self.widths}. "
            "Give both the same views, in the same order."
        )
        if self.widths != layout.widths or (
            self.layout.named and layout.named and self.layout.names != layout.names
        ):
            raise mismatch
        numbered = [Table(np.arange(w)[None], c) for w, c in zip(self.widths, self.layout.columns)]
        orders = [block[0] for block in Views(numbered).arranged_as(layout).blocks]
        factors = [
            replace(f, scale=f.scale[o], axes=(np.eye(len(o)) if f.axes is None else f.axes)[o])
            for f, o in zip(self.factors, orders)
        ]
        means = [mean[order] for mean, order in zip(self.means, orders)]
        return replace(self, layout=layout, means=means, factors=factors)


def measure(views: Views) -> tuple[Moments, Views]:
    """The moments of checked views, and the rows that they count: all but the blank ones."""
    n = len(views)
    if n == 0:
        raise ValueError(f"{views.layout.view(0)} has no rows with numbers. Pass some rows.")
    check_size(n, views.layout)
    epsilons = tuple(_EPSILON[4 if b.dtype == np.float32 else 8] for b in views.blocks)
    try:
        return Moments(n, views.layout, *decompose(views.blocks, epsilons), epsilons), views
    except NotFinite as error:
        culprit = views.layout.column(*error.args)
    empty = empty_rows(views.blocks, views.layout)
    if not empty.any():
        raise ValueError(f"{culprit} holds numbers too large to square. Rescale or correct it.")
    return measure(views[~empty])


def square_root(covariance: Array) -> Array:
    """As few rows as the rank, with ``rows.T @ rows = covariance``; the diagonal should be 1."""
    values, vectors = np.linalg.eigh(covariance)
    keep = values > 4 * len(values) * _EPSILON[8] * values.max(initial=0)
    return (vectors[:, keep] * np.sqrt(values[keep])).T


def _from_root(
    roots: list[Array], n: int, layout: Layout, means: list[Array], epsilons: tuple[float, ...]
) -> Moments:
    """Moments with covariance ``root.T @ root``, by way of rows that have that covariance."""
    size = np.sqrt(len(roots[0]))
    rows = [np.vstack([r * size, r * -size, np.zeros((1, r.shape[1]))]) for r in roots]
    _, factors, whitened = decompose(rows, epsilons, means)
    return Moments(n, layout, means, factors, whitened, epsilons)


def _covariance_root(covariance: Array, table: Table) -> Array:
    if covariance.shape[0] != covariance.shape[1]:
        raise ValueError(
            f"The covariance matrix has shape {covariance.shape}, and must be square. "
            "For rows of data, use Moments.from_views."
        )
    labels = table.columns or range(table.width)
    scale = np.sqrt(np.abs(covariance.diagonal()))
    with np.errstate(invalid="ignore"):
        correlation = covariance * reciprocal(scale) * reciprocal(scale)[:, None]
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
