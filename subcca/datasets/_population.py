"""MV's generative model (Eq. 1), its exact truth, and samples from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from subcca import metrics
from subcca._base.checks import Seed, generator, integer, require_memory
from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.views import Views
from subcca._moments.moments import Moments, from_root
from subcca.datasets._mixing import Mixing
from subcca.hermite import Prior

Pairs = dict[tuple[int, int], Array]

_NEGLIGIBLE = 1e-10
# Moments need a count. At this one, sampling error is far below any correlation of interest.
_POPULATION_ROWS = 10**15


@dataclass(frozen=True, eq=False, repr=False)
class Population:
    """Views ``x_i = g_i(s_i)`` of sources ``s_i = A_i c + e_i``; ``c`` and ``e_i`` are standard.

    ``loadings`` are the ``A_i`` and ``mixings`` the ``g_i``. Covariances, moments and weights
    describe the observed columns under linear mixing, and the sources under nonlinear mixing.
    """

    loadings: list[Array]
    mixings: list[Mixing]
    prior: Prior

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(len(loading) for loading in self.loadings)

    @cached_property
    def moments(self) -> Moments:
        """The exact moments, with n = 1e15."""
        maps = linalg.block_diag(*self._linear_maps)
        rows = np.vstack([np.zeros(len(maps)), np.vstack(self.loadings).T @ maps, maps])
        return from_root(Views([rows[:, span] for span in spans(self.widths)]), _POPULATION_ROWS)

    @cached_property
    def covariances(self) -> list[Array]:
        """Each view's covariance."""
        return [m.T @ (m + a @ (a.T @ m)) for a, m in zip(self.loadings, self._linear_maps)]

    @property
    def correlations(self) -> Pairs:
        """Under ``(i, j)``, the pair's positive canonical correlations, descending."""
        return {pair: values for pair, (_, values) in self._pairs.items()}

    @property
    def pairwise(self) -> Pairs:
        """Under ``(i, j)``, view i's canonical weights with view j (MV's ``U_i|j``), in order."""
        return {(i, j): self._weights(i, basis) for (i, j), (basis, _) in self._pairs.items()}

    @cached_property
    def joint(self) -> list[Array]:
        """Weights that span the intersection of each view's pairwise subspaces, strongest first."""
        return [self._weights(i, basis) for i, (basis, _, _) in enumerate(self._intersections)]

    @property
    def eigengaps(self) -> Array:
        """MV's ``Gamma`` for each view."""
        return np.array([gap for _, _, gap in self._intersections])

    def sample(self, n: int, random_state: Seed = None) -> "Sample":
        """``n`` independent rows."""
        n, rng = integer("n", n), generator(random_state)
        require_memory(4 * n * sum(self.widths), f"A sample of {n:,} rows", "Use stream.")
        sources, shared = self._draw(n, rng)
        return Sample([mix(s) for mix, s in zip(self.mixings, sources)], sources, shared, self)

    def stream(self, batch_size: int, random_state: Seed = None) -> Iterator["Sample"]:
        """Fresh samples of ``batch_size`` rows, without end."""
        size, rng = integer("batch_size", batch_size), generator(random_state)
        return (self.sample(size, rng) for _ in count())

    def angles(self, weights: Sequence[ArrayLike], n_components: int | None = None) -> Array:
        """Each view's exact largest angle, in degrees, from its joint subspace to these weights.

        ``n_components`` keeps only the strongest joint directions. The angle is 90 where the
        weights have fewer columns than the truth, and 0 where the truth has none. Spare columns
        cost nothing.
        """
        if not all(mixing.is_linear for mixing in self.mixings):
            raise ValueError(
                "Under nonlinear mixing no weights on the views are right. Score on new rows: "
                "sample.angles(model.transform(sample.views))."
            )
        # In whitened sources, where no covariance squares the mixing's condition number.
        given = _one_for_each(weights, self.widths, "weights")
        maps = [np.linalg.solve(w, m) for w, m in zip(self._whiteners, self._linear_maps)]
        estimates = [m @ w for m, w in zip(maps, given)]
        k = self._cut(n_components)
        truths = [basis[:, :k] for basis, _, _ in self._intersections]
        return _largest_angles(estimates, truths, [np.eye(width) for width in self.widths])

    def _draw(self, n: int, rng: np.random.Generator) -> tuple[list[Array], Array]:
        """Each view's sources, and the shared vector."""
        shared = self.prior.sample((n, self.loadings[0].shape[1]), rng)
        sources = [self.prior.sample((n, len(a)), rng) for a in self.loadings]
        for own, loading in zip(sources, self.loadings):
            own += shared @ loading.T
        return sources, shared

    def _cut(self, n_components: int | None) -> int | None:
        """``n_components``, if that many strongest joint directions are the same in every view."""
        if n_components is None:
            return None
        bases, strengths, _ = zip(*self._intersections)
        k = integer("n_components", n_components, 1, min(map(len, strengths)))
        tied = any(s[k - 1] - s[k:].max(initial=0) < 1e-9 for s in strengths)
        leaks = (bases[i][:, :k].T @ self._cross(i, j) @ bases[j][:, k:] for i, j in self._pairs)
        crossed = any(np.abs(leak).max(initial=0) > 1e-9 for leak in leaks)
        if tied or crossed:
            raise ValueError(
                f"The {k} strongest joint directions are not defined: "
                f"{'they tie with the next' if tied else 'the views rank them differently'}. "
                "Leave n_components out, or use metrics.principal_angles with the whole truth."
            )
        return k

    def __repr__(self) -> str:
        ranks = tuple(weights.shape[1] for weights in self.joint)
        return f"Population(widths={self.widths}, joint ranks={ranks}, prior={self.prior})"

    @cached_property
    def _linear_maps(self) -> list[Array]:
        return [m.layers[0] if m.is_linear else np.eye(len(m.layers[0])) for m in self.mixings]

    @cached_property
    def _whiteners(self) -> list[Array]:
        return [source_whitener(loading) for loading in self.loadings]

    def _weights(self, view: int, basis: Array) -> Array:
        return np.linalg.solve(self._linear_maps[view], self._whiteners[view] @ basis)

    def _cross(self, i: int, j: int) -> Array:
        """``R_ij`` of the whitened sources (MV, Eq. 4)."""
        return (self._whiteners[i] @ self.loadings[i]) @ (self._whiteners[j] @ self.loadings[j]).T

    @cached_property
    def _pairs(self) -> dict[tuple[int, int], tuple[Array, Array]]:
        """The left singular vectors and values of each ``R_ij``."""
        pairs = {}
        for i, j in combinations(range(len(self.loadings)), 2):
            left, values, right = np.linalg.svd(self._cross(i, j), full_matrices=False)
            values = values[values > _NEGLIGIBLE].clip(0, 1)
            pairs[i, j] = left[:, : len(values)], values
            pairs[j, i] = right[: len(values)].T, values.copy()
        return pairs

    @cached_property
    def _intersections(self) -> list[tuple[Array, Array, float]]:
        """Each view's joint basis, its columns' strengths, and the eigengap."""
        found = []
        for view, width in enumerate(self.widths):
            pairs = [pair for (i, _), pair in self._pairs.items() if i == view]
            outside = np.vstack([np.eye(width) - basis @ basis.T for basis, _ in pairs])
            _, sizes, vectors = np.linalg.svd(outside / np.sqrt(len(pairs)), full_matrices=False)
            inside = sizes < 1e-7
            reach = vectors[inside] @ np.hstack([basis * values for basis, values in pairs])
            turn, strengths, _ = np.linalg.svd(reach, full_matrices=False)
            found.append(
                (vectors[inside].T @ turn, strengths, float(sizes[~inside].min(initial=1) ** 2))
            )
        return found


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Rows of a population: the observed ``views``, their ``sources`` and the ``shared`` vector."""

    views: list[Array]
    sources: list[Array]
    shared: Array
    population: Population

    @property
    def scores(self) -> list[Array]:
        """Each view's true joint scores."""
        population = self.population
        mixings, sides = population.mixings, zip(self.views, self.sources)
        rows = [view if m.is_linear else source for m, (view, source) in zip(mixings, sides)]
        return [x @ weights for x, weights in zip(rows, population.joint)]

    def angles(self, scores: Sequence[ArrayLike], n_components: int | None = None) -> Array:
        """As ``Population.angles``, but from any estimator's scores on these rows."""
        given = _one_for_each(scores, [len(view) for view in self.views], "scores")
        k = self.population._cut(n_components)
        truths = [true[:, :k] for true in self.scores]
        return _largest_angles(given, truths, [None] * len(truths))

    def __repr__(self) -> str:
        return f"Sample({len(self.shared)} rows of {self.population})"


def source_whitener(loading: Array) -> Array:
    """``(A A' + I)^(-1/2)``."""
    left, sizes, _ = np.linalg.svd(loading, full_matrices=False)
    return np.eye(len(loading)) - (left * (1 - 1 / np.hypot(1, sizes))) @ left.T


def _one_for_each(given: Any, heights: Sequence[int], name: str) -> list[Array]:
    arrays = [np.asarray(item) for item in given] if isinstance(given, list | tuple) else []
    if [array.shape[:1] for array in arrays] != [(height,) for height in heights]:
        raise ValueError(f"{name} must be a list of one array for each view, with {heights} rows.")
    return arrays


def _largest_angles(
    estimates: list[Array], truths: list[Array], covariances: Sequence[Array | None]
) -> Array:
    return np.degrees(np.arcsin(list(map(metrics.non_oracle_loss, estimates, truths, covariances))))
