"""``Resampler``: what tests and error bars draw from, be it rows, folds or Gaussian rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from subcca._base.checks import Seed, require_memory
from subcca._base.kernels import Array
from subcca._base.linalg import TALL_RATIO, reciprocal, spans, square_root
from subcca._data.em import Likelihood
from subcca._data.residuals import squared_lengths
from subcca._data.sign_flips import winsorize_rows
from subcca._input.source import MOST_FOLD_COLUMNS
from subcca._input.views import Views
from subcca._moments.folds import FEWEST_FOLDS, N_FOLDS, QUARTERS, affordable, fold_products
from subcca._moments.gram import Reader
from subcca._moments.moments import Moments
from subcca._moments.scores import scores_of

MOST_COPIED_CELLS = 2**28
# With fewer samples than this for each dimension, CCA without shrinkage has little power.
MIN_UNSHRUNK_RATIO = 3
# Past this a row has a direction to itself, and its residual says nothing more.
_MOST_LEVERAGE = 0.8
# The share of a score's variance, beyond an even one, at which a row dominates it.
_MOST_SHARE = 0.45


class FoldProducts(NamedTuple):
    """The sums over each fold from which its influence values follow."""

    products: Array  # of z' z @ right
    sizes: Array
    squares: Callable[[], Array]  # of the standardized columns
    tau: Array | None = None  # each view's error on new rows over that on these, if measured


@dataclass(eq=False)
class Resampler(ABC):
    """Gives the data in whitened coordinates ``z``, and makes each form when it is asked for."""

    moments: Moments
    seed: Seed = 0
    groups: Array | None = None  # each row's cluster
    imputed: "Callable[[], Resampler] | None" = None  # each view imputed from itself
    nuisance: Array | None = None  # the directions among the rows that were regressed out
    present: Array | None = None  # (n, views): in imputed rows, which views each really has
    # For serial dependence: rows to test on, frequencies to bootstrap, and the variance inflation.
    filtered: "Callable[[], list[Resampler]] | None" = None
    spectral: "Callable[[], Resampler] | None" = None
    inflation: float | None = None
    assumed_gaussian: bool = field(default=False, init=False)

    @property
    @abstractmethod
    def can_bootstrap(self) -> bool:
        """Whether there are rows or folds of the data itself."""

    @property
    def can_permute(self) -> bool:
        """Whether those can give valid p-values."""
        return True

    @property
    def shrinks_below(self) -> int:
        """The samples for each dimension below which a test of rank is to use shrinkage."""
        return TALL_RATIO

    @property
    @abstractmethod
    def rows(self) -> Array:
        """Every row as ``z``."""

    @abstractmethod
    def folds_to_flip(self, dimensions: int, n_folds: int) -> Array | None:
        """Each fold's sum of ``[z, 1]' [z, 1]``, if a test is to flip folds, and not rows."""

    @abstractmethod
    def fold_products(self, right: Array, n_folds: int) -> FoldProducts: ...

    @abstractmethod
    def dominant_row(self, bases: list[Array]) -> str:
        """Name a row that makes up much of some score in the span of these orthonormal bases."""

    def assume_gaussian(self, dimensions: int) -> bool:
        """Whether a test of this many dimensions must assume Gaussian rows, which is then noted."""
        return False

    @property
    def quarters(self) -> Array | None:
        """Four folds' sums, if the columns were too many to keep more."""
        return None

    def row_scores(self, directions: Mapping[int, Array], count: int) -> list[Array] | None:
        """These views' scores on ``count`` or more evenly spaced rows, if those are independent."""
        return None

    def complete_rows(self) -> Views | None:
        return self._imputed_stage.complete_rows() if self._imputed_stage else None

    def kfold(self, k: int) -> tuple[list[Array], Array] | None:
        """Standardized rows of each view, and a fold for each row that ignores their order."""
        parts = zip(spans(self.moments.ranks), self.moments.factors)
        views = [self.rows[:, span] @ factor.root for span, factor in parts]
        return views, self.folds_by_content(views, k)

    def folds_by_content(self, views: list[Array], k: int) -> Array:
        """Clusters take turns, in the order of their standardized rows' lengths."""
        sizes = sum(np.einsum("ij,ij->i", x, x) / (1 + x.shape[1]) ** 0.5 for x in views)
        groups = np.arange(self.moments.n) if self.groups is None else self.groups
        return (np.argsort(np.argsort(np.bincount(groups, sizes))) % k)[groups]

    @property
    def stages(self) -> list[tuple["Resampler", int]]:
        """The resamplers that components must convince, each from some component on.

        Flipping imputed rows tests a first component exactly, whatever the tails. But imputing can
        blur one component into several, so the later ones must convince EM's folds too.
        """
        return [(stage, 0) for stage in (*self._filtered_stages, self._imputed_stage or self)]

    @property
    def for_bootstrap(self) -> list["Resampler"]:
        """The resamplers of which an error bar takes the worst."""
        return [self, replace(self.spectral(), seed=self.rng)] if self.spectral else [self]

    @cached_property
    def _filtered_stages(self) -> list["Resampler"]:
        return [replace(stage, seed=self.rng) for stage in self.filtered()] if self.filtered else []

    @cached_property
    def _imputed_stage(self) -> "Resampler | None":
        if self.imputed is None:
            return None
        stage, moments = self.imputed(), self.moments
        moments = replace(
            stage.moments, effective_n=moments.effective_n, confound_df=moments.confound_df
        )
        return replace(stage, moments=moments, seed=self.rng, groups=self.groups)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def new_seed(self) -> int:
        return int(self.rng.integers(2**63))

    @cached_property
    def n_units(self) -> int:
        """The number of independent rows or clusters."""
        return self.moments.n if self.groups is None else int(self.groups.max()) + 1

    @property
    def independent_n(self) -> float:
        """The effective sample size after serial dependence, or if clusters' rows are alike."""
        if self.groups is None or self.inflation is not None:
            return float(self.moments.effective_n) / (self.inflation or 1)
        sizes = np.bincount(self.groups)
        return float(self.moments.effective_n * sizes.sum() / (sizes @ sizes))

    def _assign_folds(self, n_folds: int) -> Array:
        """At random: taking turns would balance the folds of a sorted table, and hide variance."""
        labels = self.rng.permutation(self.n_units) % n_folds
        return labels if self.groups is None else labels[self.groups]


@dataclass(eq=False, kw_only=True)
class RowResampler(Resampler):
    """Rows in memory, or their clusters."""

    views: Views
    _folds: Array | None = field(default=None, init=False)

    @property
    def can_bootstrap(self) -> bool:
        return True

    @cached_property
    def rows(self) -> Array:
        _require_room_for_rows(self.moments)
        return self.moments.whitening_reader(self.views).table()

    def complete_rows(self) -> Views | None:
        return super().complete_rows() or self.views

    def folds_to_flip(self, dimensions: int, n_folds: int) -> Array | None:
        n, rank = self.moments.n, len(self.moments.whitened)
        # With few rows in a fold, the rows are as quick. Flipping folds ignores the confounds' df.
        plenty = self.n_units >= 20 * N_FOLDS and self.moments.confound_df <= n / 100
        # Fewer folds serve less well than the rows, unless those are too many to copy.
        fits = affordable(rank) if n * rank <= MOST_COPIED_CELLS else rank <= MOST_FOLD_COLUMNS
        if not (plenty and fits and n >= TALL_RATIO * dimensions):
            return None
        if self._folds is None:
            reader = self.moments.whitening_reader(self.views)

            def winsorize(_: slice, chunk: Array) -> None:
                for span, width in zip(reader.spans, self.moments.ranks):
                    winsorize_rows(chunk[:, span], n, width)

            labels = self._assign_folds(n_folds if affordable(rank) else FEWEST_FOLDS)
            self._folds = fold_products(reader, labels, winsorize)
        return self._folds

    def fold_products(self, right: Array, n_folds: int) -> FoldProducts:
        """A row of high leverage has drawn the fit to itself, so it counts as if left out."""
        moments, ranks = self.moments, np.array(self.moments.ranks)
        odds, weights = np.empty((len(ranks), moments.n)), np.empty(moments.n)
        widest, of_cluster = np.argsort(ranks)[-2:], None
        if (groups := self.groups) is not None:  # alike rows act as one heavy row
            members = _members(groups, 1 / np.sqrt(np.bincount(groups))[groups])
            of_cluster = self._leverage(members @ self.rows)[:, groups]

        def leave_out(rows: slice, chunk: Array) -> None:
            of_row = leverage = self._leverage(chunk)
            if of_cluster is not None:
                leverage = np.maximum(leverage, of_cluster[:, rows])
            odds[:, rows] = of_row / (1 - leverage)
            weights[rows] = 1 + (leverage / (1 - leverage))[widest].sum(axis=0)
            chunk *= np.sqrt(weights[rows])[:, None]

        def squares() -> Array:
            gains = [reciprocal(factor.scale) for factor in moments.factors]
            chunks = Reader(self.views.blocks, moments.means, gains).chunks(range(moments.n))
            members = _members(labels, weights)
            return np.asarray(sum(members[:, rows] @ chunk**2 for rows, chunk in chunks))

        labels = self._assign_folds(n_folds)
        products = fold_products(moments.whitening_reader(self.views), labels, leave_out, right)
        tau = np.sqrt(np.maximum(odds.sum(axis=1) * df_left(moments) / ranks, 1))
        return FoldProducts(products[:, :-1], np.bincount(labels, weights), squares, tau)

    def dominant_row(self, bases: list[Array]) -> str:
        moments, index = self.moments, self.views.index
        reader = moments.whitening_reader(self.views, bases)
        for rows, chunk in reader.chunks(range(moments.n)):
            for view, span in enumerate(reader.spans):
                squares = np.einsum("ij,ij->i", chunk[:, span], chunk[:, span])
                if squares.max() - bases[view].shape[1] > _MOST_SHARE * moments.n:
                    at = rows.start + int(squares.argmax())
                    row = f"position {at}" if index is None else repr(index[at:].tolist()[0])
                    return (
                        f"row {row} alone carries a component of {moments.layout.view(view)}; "
                        "check it for an outlier or a code for missing"
                    )
        return ""

    def row_scores(self, directions: Mapping[int, Array], count: int) -> list[Array] | None:
        if self.groups is not None:
            return None
        # An odd step cannot land on only one of two alternating kinds of row.
        step, moments = (
            max(len(self.views) // count - 1, 0) | 1,
            self.moments.reduced or self.moments,
        )
        parts = [
            (self.views.blocks[i][::step], moments.means[i], moments.factors[i].weights(W))
            for i, W in directions.items()
        ]
        return scores_of(parts)[0]

    def _leverage(self, rows: Array) -> Array:
        squares = squared_lengths(*(rows[:, span] for span in spans(self.moments.ranks))).T
        return np.minimum(squares / (self.moments.n - 1) / df_left(self.moments), _MOST_LEVERAGE)


class FrequencyResampler(RowResampler):
    """The rows' cosine transform, whose coefficients are nearly independent in a time series."""

    def dominant_row(self, bases: list[Array]) -> str:
        slow = (
            "one slow drift or cycle carries a component; make it a confound, or take differences"
        )
        return super().dominant_row(bases) and slow


class SumResampler(Resampler):
    """The folds that moments carry. Where they have too few, Gaussian rows stand in."""

    @property
    def folds(self) -> Array:
        folds = self.moments.groups
        return folds if folds is not None and len(folds) >= FEWEST_FOLDS else np.zeros((0, 1, 1))

    @property
    def can_bootstrap(self) -> bool:
        return len(self.folds) > 0

    @property
    def quarters(self) -> Array | None:
        folds, is_wide = self.moments.groups, not affordable(sum(self.moments.widths))
        return folds if is_wide and folds is not None and len(folds) == QUARTERS else None

    @property
    def can_permute(self) -> bool:
        tall = self.moments.effective_n >= MIN_UNSHRUNK_RATIO * len(self.moments.whitened)
        return tall and self.can_bootstrap

    @property
    def shrinks_below(self) -> int:
        """Folds suit only tests without shrinkage, and they are all the real data that there is."""
        return MIN_UNSHRUNK_RATIO if self.can_bootstrap else TALL_RATIO

    @cached_property
    def rows(self) -> Array:
        """Gaussian rows that have exactly these moments."""
        _require_room_for_rows(self.moments)
        n, self.assumed_gaussian = self.moments.n, True
        root = square_root(self.moments.whitened)[-(n - 1) :]
        draws = self.rng.standard_normal((n, len(root)))
        return np.linalg.qr(draws - draws.mean(axis=0))[0] @ root * np.sqrt(n - 1)

    def assume_gaussian(self, dimensions: int) -> bool:
        must = not (self.can_bootstrap and self.moments.n >= MIN_UNSHRUNK_RATIO * dimensions)
        self.assumed_gaussian |= must
        return must

    def folds_to_flip(self, dimensions: int, n_folds: int) -> Array | None:
        return self.folds if self.can_bootstrap else None

    def fold_products(self, right: Array, n_folds: int) -> FoldProducts:
        def squares() -> Array:
            parts = zip((f.loadings() for f in self.moments.factors), spans(self.moments.ranks))
            return np.hstack([np.sum(a @ self.folds[:, s, s] * a, axis=2) for a, s in parts])

        return FoldProducts(self.folds[:, :-1, :-1] @ right, self.folds[:, -1, -1], squares)

    def dominant_row(self, bases: list[Array]) -> str:
        for fold, (basis, span) in product(self.folds, zip(bases, spans(self.moments.ranks))):
            most = np.linalg.eigvalsh(basis.T @ fold[span, span] @ basis).max(initial=0)
            if most - basis.shape[1] * fold[-1, -1] > _MOST_SHARE * self.moments.n:
                return "a few rows alone carry a component; look for outliers"
        return ""


@dataclass(eq=False, kw_only=True)
class EMResampler(SumResampler):
    """EM's pseudo-values, which stand in for the sums of folds."""

    likelihood: Likelihood

    @cached_property
    def folds(self) -> Array:
        return self.likelihood.folds(
            self.moments.reduced or self.moments, self._assign_folds(N_FOLDS)
        )

    @property
    def can_bootstrap(self) -> bool:
        return True

    @property
    def stages(self) -> list[tuple[Resampler, int]]:
        return [*super().stages, (self, 1)]

    def kfold(self, k: int) -> None:
        return None


def df_left(moments: Moments) -> float:
    """The share of the degrees of freedom that the confounds leave."""
    return 1 - moments.confound_df / (moments.effective_n - 1 + moments.confound_df)


def _require_room_for_rows(moments: Moments) -> None:
    job = f"Resampling {moments.n:,} rows"
    require_memory(3 * moments.n * len(moments.whitened), job, "Give the ranks as integers.")


def _members(labels: Array, weights: Array) -> sparse.csc_array:
    """The matrix that sums weighted rows by label."""
    return sparse.csc_array((weights, labels, np.arange(len(labels) + 1)))
