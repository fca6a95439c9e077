"""Which columns a component keeps: those of the stepwise search, or of backward elimination."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
from scipy import linalg

from subcca._base.kernels import Array
from subcca._base.linalg import reciprocal
from subcca._base.threads import in_threads
from subcca._data.prepare import Data
from subcca._input.blocks import dense
from subcca._moments.serial import memory_of
from subcca._sparse.elimination import fit_on, halving
from subcca._sparse.search import Candidates, Search
from subcca._sparse.significance import log_pvalues

_FOLDS, _FEWEST_FOR_FOLDS = 5, 15
# Fewer columns are preferred while they cost less than this, and than one standard error.
_TOLERANCE = 0.008
_FEWEST_TO_EQUALIZE, _MOST_DEVIATIONS = 100, 4


@dataclass(frozen=True)
class Selector:
    """Standardized rows, and the orthonormal scores of the components so far."""

    blocks: list[Array]
    earlier: Array
    data: Data
    n: float  # of independent rows
    design: Array  # each pair's weight

    @classmethod
    def of(cls, data: Data, design: Array | None) -> "Selector":
        blocks = []
        for block, factor in zip(data.rows.blocks if data.rows else (), data.moments.factors):
            rows = np.asarray(dense(block), float) * reciprocal(factor.scale)
            blocks.append(rows - rows.mean(axis=0))
        return cls(
            blocks,
            np.zeros((data.moments.n, 0)),
            data,
            data.resampler.independent_n,
            1 - np.eye(len(blocks)) if design is None else design,
        )

    def after(self, *weights: Sequence[Array]) -> "Selector":
        """With every view's scores of these standardized weights among the earlier ones."""
        scores = np.column_stack([x @ W for own in weights for x, W in zip(self.blocks, own)])
        return replace(self, earlier=linalg.orth(np.hstack([self.earlier, scores]), 1e-7))

    @cached_property
    def found(self) -> Candidates:
        return self._search.from_screen()

    def pvalue(self) -> float:
        """That of the search's best solution, for whichever columns it might have chosen."""
        weights, n = self.searched, self.n - self.earlier.shape[1]
        scores = np.array([*map(np.matmul, self._winsorized, weights)])
        deflated = scores - scores @ self.earlier @ self.earlier.T
        if self.data.diagnostics.dependence == "serial":  # the search prefers the slowest columns
            n = min(
                n, self.data.moments.effective_n / memory_of(list(deflated[..., None])).inflation
            )
        sizes = np.array([[np.count_nonzero(w)] for w in weights])
        solution = scores[:, None], deflated[:, None], sizes, self._widths
        # Rare values can match exactly by chance: about one time in n for each row that has them.
        least = -_carrying_rows(deflated, self.design) * np.log(len(self.earlier))
        logs = log_pvalues(*solution, n / _kurtosis(deflated), self.design, least)
        return float(np.exp(min(logs[0], 0)))

    @property
    def searched(self) -> list[Array]:
        """The weights that ``pvalue`` is for."""
        return self.found.best(self._widths)

    def shared_variance(self, weights: Sequence[Array], others: Sequence[Array]) -> Array:
        """The share of each view's score that its scores of the ``others`` weights explain."""
        shares = []
        for x, w, W in zip(self.blocks, weights, others):
            score = x @ w
            shares.append(np.sum((score @ linalg.orth(x @ W)) ** 2) / (score @ score + 1e-300))
        return np.array(shares)

    def weights(self, sizes: Sequence[int], has_dense_signal: bool) -> list[Array]:
        """Standardized weights on this many columns of each view; for 0, on as many as serve."""
        cross_validated = has_dense_signal and len(self.earlier) >= _FEWEST_FOR_FOLDS
        if step := cross_validated and self._best_step(sizes):
            return next(islice(self._path(sizes), step - 1, None))[1]
        return fit_on(self.blocks, self._resized(self.found, sizes), self.earlier, self.design)

    @property
    def _widths(self) -> list[int]:
        return [block.shape[1] for block in self.blocks]

    @cached_property
    def _search(self) -> Search:
        return Search(self._winsorized, self.earlier, self.n, self.design)

    @cached_property
    def _winsorized(self) -> list[Array]:
        """Unit columns, without the large rows and cells that would correlate by chance."""
        blocks = []
        for x in self.blocks:
            if x.shape[1] >= _FEWEST_TO_EQUALIZE:
                lengths = np.linalg.norm(x, axis=1, keepdims=True)
                x = x / np.maximum(lengths / (np.median(lengths) + 1e-300), 1)
            limits = _MOST_DEVIATIONS * x.std(axis=0)
            x = x.clip(-limits, limits)
            x -= x.mean(axis=0)
            x *= reciprocal(np.linalg.norm(x, axis=0))
            blocks.append(x)
        return blocks

    def _resized(self, found: Candidates, sizes: Sequence[int]) -> list[Array]:
        """The search's largest weights, then the columns that correlate most with the others."""
        weights = found.best(self._widths)
        scores, supports = np.array([*map(np.matmul, self._winsorized, weights)]), []
        for block, w, target, size in zip(self.blocks, weights, self.design @ scores, sizes):
            target -= self.earlier @ (self.earlier.T @ target)
            total = np.einsum("ij,ij->j", block, block)
            left = total - np.sum((self.earlier.T @ block) ** 2, axis=0)
            order = np.lexsort((-left, -np.abs(target @ block), -np.abs(w), left <= 1e-6 * total))
            supports.append(np.sort(order[: size or max(np.count_nonzero(w), 1)]))
        return supports

    def _path(self, sizes: Sequence[int]) -> Iterator[tuple[list[Array], list[Array]]]:
        varying = [np.flatnonzero(f.scale) for f in self.data.moments.factors]
        return halving(
            self.blocks, varying, self.earlier, self.design, [size or 2 for size in sizes]
        )

    def _best_step(self, sizes: Sequence[int]) -> int:
        """By cross-validation: 0 for the search's columns, or a step of the elimination from 1."""
        folds = self.data.resampler.folds_by_content(self.blocks, _FOLDS)

        def products(fold: int) -> tuple[Array, list[bool]]:
            train, test = self._on(folds != fold), self._on(folds == fold)
            supports = train._resized(train._search.from_supports(self.found), sizes)
            fits = [
                (supports, fit_on(train.blocks, supports, train.earlier, self.design)),
                *train._path(sizes),
            ]
            scores = np.array([[*map(np.matmul, test.blocks, weights)] for _, weights in fits])
            deflated = scores - scores @ test.earlier @ test.earlier.T
            covariances = np.where(np.eye(len(sizes)), scores @ scores.mT, deflated @ deflated.mT)
            return covariances, [
                all(size in (0, len(s)) for s, size in zip(x, sizes)) for x, _ in fits
            ]

        operations = 20 * len(folds) * sum(self._widths) * min(len(folds), sum(self._widths))
        parts, allowed = zip(*in_threads(products, np.unique(folds).tolist(), operations))
        covariances, (i, j) = np.sum(parts, axis=0), np.triu(self.design).nonzero()
        r = covariances[:, i, j] / np.sqrt(covariances[:, i, i] * covariances[:, j, j] + 1e-300)
        r = np.where(allowed[0], r.mean(axis=1), -1)
        good = r >= r.max() - min(_TOLERANCE, (1 - r.max() ** 2) / np.sqrt(self.n))
        return 0 if good[0] else int(np.flatnonzero(good)[-1])

    def _on(self, rows: Array) -> "Selector":
        *blocks, earlier = (x[rows] - x[rows].mean(axis=0) for x in (*self.blocks, self.earlier))
        earlier = linalg.orth(earlier) if earlier.size else earlier
        if 2 * earlier.shape[1] > len(earlier):  # too few rows to estimate those parts anew
            earlier = self.earlier[rows]
        return replace(self, blocks=blocks, earlier=earlier, n=self.n * rows.mean())


def _kurtosis(scores: Array) -> float:
    """How much more the products of the scores vary than for Gaussian rows; at least 1."""
    u = scores / (scores.std(axis=1, keepdims=True) + 1e-300)
    i, j = np.triu_indices(len(u), 1)
    products = u[i] * u[j]
    return max(
        float(np.mean(np.mean(products**2, axis=1) / (1 + 2 * products.mean(axis=1) ** 2))), 1.0
    )


def _carrying_rows(scores: Array, design: Array) -> float:
    """The effective number of rows, by Kish's formula, in the products of the scores."""
    products = np.abs(scores * (design @ scores)).sum(axis=0)
    return float(products.sum() ** 2 / (products @ products + 1e-300))
