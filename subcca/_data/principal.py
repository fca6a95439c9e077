"""A large sparse view as its leading principal components, so that it is never dense."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._base.progress import reported
from subcca._base.threads import in_threads
from subcca._data.regression import Regression
from subcca._input.align import with_absent_rows
from subcca._input.blocks import N_PRINCIPAL, Block
from subcca._input.layout import Layout
from subcca._input.missing import all_missing_rows, is_finite
from subcca._input.rows import Rows
from subcca._input.schema import Schema
from subcca._input.views import Views
from subcca._moments.factor import Factor
from subcca._moments.moments import Moments

_OVERSAMPLING, _POWER_STEPS = 16, 2


@dataclass(frozen=True)
class Principal:
    """The orthonormal ``axes`` of a view's weighted, adjusted and standardized columns."""

    axes: Array
    scale: Array
    mean: Array
    centre: Array  # of the confounds
    effects: Array

    @classmethod
    def of(cls, block: Block, regression: Regression) -> "Principal":
        """By randomized subspace iteration (Halko, Martinsson and Tropp 2011, Algorithm 4.4)."""
        roots, basis, (n, width) = regression.roots, regression.basis, block.shape
        coordinates = _times(block.T, basis * roots).T
        squares = block.power(2).T @ roots[:, 0] ** 2
        left = squares - np.sum(coordinates**2, axis=0)
        scale = np.sqrt(left * (left > 1e-10 * squares) / (n - 1))
        gains = reciprocal(scale)[:, None]

        def adjusted(rows: Array) -> Array:
            return rows - basis @ (basis.T @ rows)

        axes = np.random.default_rng(0).standard_normal((width, N_PRINCIPAL + _OVERSAMPLING))
        for _ in reported("principal components", range(_POWER_STEPS + 1)):
            rows = linalg.qr(adjusted(_times(block, axes * gains) * roots), mode="economic")[0]
            axes, sizes, _ = linalg.svd(_times(block.T, adjusted(rows) * roots) * gains, False)
        kept = np.flatnonzero(sizes[:N_PRINCIPAL] > 1e-7 * sizes[0])
        axes = axes[:, kept if len(kept) else [0]] * (gains > 0)
        mean, effects = regression.coefficients(coordinates)
        return cls(axes, scale, mean, regression.centre, effects)

    @property
    def weights(self) -> Array:
        return self.axes * reciprocal(self.scale)[:, None]

    def factor(self, own: Factor) -> Factor:
        """The columns' factor, from that of the principal components."""
        left, sizes, right = np.linalg.svd(own.colouring(), full_matrices=False)
        return Factor(self.scale, self.axes @ right.T, left * sizes, (left / sizes).T)

    def corrected(self, guess: Array, wanted: Array) -> Array:
        """Lines of values for the columns, moved along the axes to give ``wanted`` there."""
        return guess + (wanted - guess @ self.weights) @ self.axes.T * self.scale


def reduced(rows: Rows, chosen: list[int], weights: Array) -> tuple[Rows, dict[int, Principal]]:
    """The rows with these views replaced by their principal components."""
    old, blocks, found = rows.views.layout, list(rows.views.blocks), {}
    for i in chosen:
        block = sparse.csr_array(blocks[i], dtype=np.float64)
        if not block.has_canonical_format:
            (block := block.copy()).sum_duplicates()
        places = np.arange(rows.n)
        if not is_finite(block):
            present = ~all_missing_rows(Views([block]))
            places, block = np.where(present, present.cumsum() - 1, -1), block[present]
        for j in block.indices[~np.isfinite(block.data)][:1]:
            raise ValueError(
                f"{old.column(i, j)} holds NaN or infinity. In so large a sparse view only whole "
                "rows may be missing. Fill it in, or use missing='drop'."
            )
        confounds, own = rows.confounds, weights[used := places >= 0]
        own = own * (len(own) / own.sum() * weights.mean())
        found[i] = Principal.of(
            block, Regression(confounds if confounds is None else confounds[used], own)
        )
        blocks[i] = with_absent_rows(_times(block, found[i].weights), places)
    columns = tuple(None if i in found else labels for i, labels in enumerate(old.columns))
    layout = Layout(old.names, tuple(block.shape[1] for block in blocks), columns, old.named)
    views = rows.views.with_blocks(blocks, layout)
    return replace(rows, schema=Schema.side_by_side(layout), views=views), found


def on_columns(moments: Moments, principal: dict[int, Principal], layout: Layout) -> Moments:
    """The moments of reduced rows, as those of the columns that they came from."""
    factors, means, model = list(moments.factors), list(moments.means), moments.confound_model
    effects = list(model.effects) if model else []
    for i, own in principal.items():
        mean = own.mean + ((model.centre - own.centre) @ own.effects if model else 0)
        factors[i], means[i] = own.factor(factors[i]), own.corrected(mean, means[i])
        if model:
            effects[i] = own.corrected(own.effects, effects[i])
    model = model and replace(model, effects=effects)
    return replace(
        moments, layout=layout, factors=factors, means=means, confound_model=model, reduced=moments
    )


def _times(matrix: Block, columns: Array) -> Array:
    """A sparse product, half of the columns on each of two threads."""
    halves = np.array_split(columns, min(2, columns.shape[1]), axis=1)
    operations = 2 * matrix.nnz * columns.shape[1]
    return np.hstack(
        in_threads(lambda half: matrix @ np.ascontiguousarray(half), halves, operations)
    )
