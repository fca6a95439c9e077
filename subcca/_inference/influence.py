"""How each independent unit of the data pulls on the whitened covariance.

A unit is a row, a family or a group of them. Its pull is ``D``, and the sampling error of the
covariance is like a sum of the pulls with standard normal multipliers.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from subcca._inference.evidence import Evidence
from subcca._moments.factor import reciprocal
from subcca._moments.groups import group_products
from subcca._moments.roots import square_root
from subcca._moments.scatter import Reader
from subcca._runtime.kernels import Array
from subcca._runtime.memory import require_memory
from subcca._spectral.response import by, inside, times
from subcca._views.layout import spans

_MOST_UNITS, _FEWEST_UNITS = 256, 40
_UNIT_CELLS = 2**23
# Past this a row has a direction to itself, and its residual says nothing more.
_MOST_LEVERAGE = 0.8
# Rounding breaks an exact tie at random, so it must count as noise too.
_ROUNDING = 1e-11


class Influence:
    """The pulls of the rows; of the groups that moments carry; or of Gaussian rows.

    One pass finds what they do to the span of each view's ``probes``.
    """

    def __init__(self, evidence: Evidence, probes: Sequence[Array], gaussian: bool) -> None:
        self.evidence, self.moments = evidence, evidence.moments
        ranks, spent = np.array(self.moments.ranks), evidence.study.spent
        self._freedom = self.moments.effective_n - 1
        self._left = 1 - spent / (self._freedom + spent)  # the share that the confounds leave
        self._bases = [np.linalg.qr(probe)[0] for probe in probes]
        right = linalg.block_diag(*self._bases)
        self._count = int(np.clip(_UNIT_CELLS // right.size, _FEWEST_UNITS, _MOST_UNITS))
        require_memory(12 * self._count * right.size, "Resampling", "Fit fewer components.")
        self._spans, self._widest = spans(self.moments.ranks), np.argsort(ranks)[-2:]
        # Fitted residuals are too small, by the share of the rows that the weights use up.
        self.gain = 1 / np.sqrt((1 - ranks[self._widest].sum() / self._freedom) * self._left)
        # An error along fitted columns has this much more spread on new rows than on these.
        self.stretch = 1 / np.sqrt(1 - ranks / self._freedom)
        if gaussian:
            pulls = self._of_gaussian_rows(right)
        else:
            pulls = self._about_mean(*self._products(right)).swapaxes(0, 1)
        jitter = _ROUNDING * (evidence.rng.random(pulls.shape) - 0.5)
        places = spans(basis.shape[1] for basis in self._bases)
        self._pulls = [np.add(pulls[..., p], jitter[..., p], order="C") for p in places]

    def __call__(self, view: int, vectors: Array) -> Array:
        """``D[:, view] @ vectors``, with the units along the middle axis."""
        return by(self._pulls[view], self._bases[view].T @ vectors)

    @cached_property
    def _labels(self) -> Array:
        return self.evidence.deal(self._count)

    def on_variances(self) -> list[Array]:
        """The pulls on the variance of each standardized column."""
        if self.evidence.views is None:
            groups, loadings = self.evidence.groups, [f.loadings() for f in self.moments.factors]
            squares = [
                np.sum(a @ groups[:, s, s] * a, axis=2) for a, s in zip(loadings, self._spans)
            ]
            return [self._about_mean(own, groups[:, -1, -1]).T for own in squares]
        gains = [reciprocal(factor.scale) for factor in self.moments.factors]
        reader = Reader(self.evidence.views.blocks, self.moments.means, gains)
        members = _members(self._labels, self._row_weights)
        sums = sum(
            members[:, rows] @ chunk**2 for rows, chunk in reader.chunks(range(len(self._labels)))
        )
        pulls = self._about_mean(np.asarray(sums), members.sum(axis=1))
        return [pulls[:, span].T for span in reader.spans]

    def _about_mean(self, sums: Array, sizes: Array) -> Array:
        shares = sizes / sizes.sum()
        centred = sums - np.multiply.outer(shares, sums.sum(axis=0))
        return (centred.T * (self.gain / sizes.sum() / np.sqrt(1 - shares))).T

    def _products(self, right: Array) -> tuple[Array, Array]:
        """Each unit's sum of ``z' z @ right``, and its size."""
        if self.evidence.views is None:
            groups = self.evidence.groups
            return groups[:, :-1, :-1] @ right, groups[:, -1, -1]
        n, ranks = self.moments.n, np.array(self.moments.ranks)
        reader = self.moments.whitening_reader(self.evidence.views)
        odds, weights, shared = np.empty((len(ranks), n)), np.empty(n), self._family_leverage

        def leave_out(rows: slice, chunk: Array) -> None:
            # A row with high leverage has drawn the fit to itself, and hides its own pull.
            leverage = self._leverage(chunk)
            if shared is not None:
                leverage = np.maximum(leverage, shared[:, rows])
            odds[:, rows] = leverage / (1 - leverage)
            weights[rows] = 1 + odds[self._widest, rows].sum(axis=0)
            chunk *= np.sqrt(weights[rows])[:, None]

        products = group_products(reader, self._labels, leave_out, right)[:, :-1]
        self._row_weights = weights
        self.stretch = np.sqrt(np.maximum(odds.sum(axis=1) * self._left / ranks, 1))
        return products, np.bincount(self._labels, weights)

    def _leverage(self, rows: Array) -> Array:
        squares = [np.einsum("ij,ij->i", rows[:, span], rows[:, span]) for span in self._spans]
        return np.minimum(np.array(squares) / (self.moments.n - 1) / self._left, _MOST_LEVERAGE)

    @cached_property
    def _family_leverage(self) -> Array | None:
        """For each row, the leverage of its family's mean: alike rows act as one heavy row."""
        if (families := self.evidence.families) is None:
            return None
        members = _members(families, 1 / np.sqrt(np.bincount(families))[families])
        return self._leverage(members @ self.evidence.rows)[:, families]

    def _of_gaussian_rows(self, right: Array) -> Array:
        """``root' G root @ right / sqrt(n)``, for symmetric Gaussian matrices ``G``."""
        root = square_root(self.moments.whitened)
        basis, coordinates = np.linalg.qr(root @ right)
        noise = self.evidence.rng.standard_normal((len(root), self._count, basis.shape[1]))
        inner = times(basis.T, noise)
        noise += times(basis, (inner + inner.T) / np.sqrt(2)) - inside(basis, noise)
        size = self.gain / np.sqrt(self._count * self._freedom / self._left)
        return by(times(root.T, noise), coordinates * size)


def _members(labels: Array, weights: Array) -> sparse.csc_array:
    """The matrix that sums weighted rows by label."""
    return sparse.csc_array((weights, labels, np.arange(len(labels) + 1)))
