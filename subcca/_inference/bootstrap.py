"""The linearized bootstrap: each unit's pull on the solution, in place of refits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, special

from subcca._base.checks import require_memory
from subcca._base.kernels import Array
from subcca._base.linalg import spans, square_root, top_singular
from subcca._data.prepare import Data
from subcca._data.resampling import Resampler, df_left
from subcca._moments.moments import Moments
from subcca._spectral.derivatives import (
    as_rows,
    by,
    inside,
    times,
)
from subcca._spectral.whitening import BlockMatrix

_MODES = 4
_TIE_MARGIN = 1.2
_NEGLIGIBLE, _SATURATED = 0.03, 0.7  # radians
_MOST_UNITS, _FEWEST_UNITS = 256, 40
_UNIT_CELLS = 2**23
# Rounding breaks an exact tie at random, so it must count as noise too.
_ROUNDING = 1e-11
# ``D[:, view] @ vectors``, for perturbations ``D`` of the whitened covariance.
Perturb = Callable[[int, Array], Array]
# Whether each lead could be due to chance, given the units' pulls on it.
IsInsignificant = Callable[[Array, Array], Array]


class LinearizedBootstrap:
    """An unshrunk fit, how far each unit of the data moves it, and what else it could have been.

    ``also`` are further vectors of each view whose covariances the caller needs to perturb.
    """

    def __init__(
        self,
        linearization: "Linearization",
        resampler: Resampler,
        level: float,
        *,
        also: list[Array] | None = None,
        gaussian: bool = False,
        columns: bool = False,
    ) -> None:
        self.level = level
        self.blocks, self.directions = linearization.blocks, linearization.directions
        self.outlier = dominant_row(resampler, self.directions)
        probes = [np.hstack(pair) for pair in zip(linearization.probes, also or self.directions)]
        self.influence = Influence(resampler, probes if also else linearization.probes, gaussian)
        response = linearization.jvp(self.influence, self._doubtful, columns)
        self.moves, steps, self.is_tied, self.alternatives, self.variant = response
        self._steps = [_softest(step) for step in steps if np.linalg.norm(step) > _NEGLIGIBLE]

    def span_turns(self) -> tuple[list[Array], list[Array]]:
        """Each view's orthonormal basis, and each unit's pull out of its span, as a row."""
        bases, turns = [], []
        for directions, moves in zip(self.directions, self.moves):
            basis, sizes, turn = np.linalg.svd(directions, full_matrices=False)
            bases.append(basis)
            turns.append(as_rows(by(moves - inside(basis, moves), turn.T / sizes.clip(1e-12))))
        return bases, turns

    def damping(self, turns: list[Array]) -> Array:
        """How to remix the units, so that no view turns, or drags others, past a right angle.

        Each view's ``turns`` have a row for each unit.
        """
        damping = np.eye(len(turns[0]))
        for own in sorted(turns, key=lambda own: -np.linalg.norm(own)):
            if np.linalg.norm(own) > _SATURATED:
                errors, modes = _softest(damping @ own)
                damping = _scaled(damping, modes, np.minimum(_SATURATED / errors, 1))
        return damping

    def past_first_order(
        self, turns: list[Array], damping: Array
    ) -> tuple[list[Array], list[bool]]:
        """For each view: how to remix the units to allow for near ties, and whether it is loose.

        Between two close components the first-order error is not the angle but
        ``sin(2 angle) / 2``. Where its confidence limit passes one half, they cannot be told apart.
        """
        through_steps = damping
        for errors, modes in self._steps:
            gains = np.minimum(self._gains(errors), np.maximum(_SATURATED / errors, 1))
            through_steps = _scaled(through_steps, modes, gains)
        mixings, loose = [], []
        for own in turns:
            direct, largest = damping, 0.0
            if np.linalg.norm(own) > _NEGLIGIBLE:
                errors, modes = _softest(damping @ own)
                # The other curvatures are uncertain too, the more so the softer this mode is.
                least, largest = 1 + min(errors[0], 0.25) / 2, errors[0]
                direct = least * _scaled(damping, modes, np.maximum(self._gains(errors) / least, 1))
            # A step's tie is often the very same one, so the two gains must not multiply.
            mixings.append(max(direct, through_steps, key=lambda x: np.linalg.norm(x @ own)))
            loose.append(2 * _TIE_MARGIN * two_sided(max(self.level, 0.95)) * largest >= 1)
        return mixings, loose

    def _gains(self, errors: Array) -> Array:
        """One over ``cos(2 angle)`` at the confidence limit, where the curvature is less."""
        sines = 2 * two_sided(self.level) * errors
        return 1 / np.sqrt(np.maximum(1 - sines**2, 0.25))

    def _doubtful(self, leads: Array, pulls: Array) -> Array:
        # A lead and its pulls are both those of these rows, so the gain has no place here.
        reach = special.ndtri(max(self.level, 0.95)) / self.influence.gain
        return leads <= reach * np.linalg.norm(pulls, axis=-1)


def two_sided(level: float) -> float:
    """The standard errors on either side of a normal interval."""
    return float(special.ndtri((1 + level) / 2))


def _softest(pulls: Array) -> tuple[Array, Array]:
    """The largest standard errors along any direction, and the mixtures of units behind them."""
    modes, errors, _ = top_singular(pulls, min(_MODES, *pulls.shape))
    return errors.clip(1e-15), modes


def _scaled(pulls: Array, modes: Array, gains: Array) -> Array:
    return pulls + (modes * (gains - 1)) @ (modes.T @ pulls)


def freedom(squares: Array) -> Array:
    """Satterthwaite's degrees of freedom of a variance that sums these along the last axis."""
    spread = squares.var(axis=-1) * squares.shape[-1]
    estimate = 2 * squares.sum(axis=-1) ** 2 / (spread + 1e-300)
    return estimate.clip(2, 1e6)


class Influence:
    """The pulls of the rows; of the groups that moments carry; or of Gaussian rows.

    One pass finds what they do to the span of each view's ``probes``.
    """

    def __init__(self, resampler: Resampler, probes: Sequence[Array], gaussian: bool) -> None:
        self.resampler, self.moments = resampler, resampler.moments
        ranks = np.array(self.moments.ranks)
        self._freedom = self.moments.effective_n - 1
        self._left = df_left(self.moments)
        self._bases = [np.linalg.qr(probe)[0] for probe in probes]
        right = linalg.block_diag(*self._bases)
        self._count = int(np.clip(_UNIT_CELLS // right.size, _FEWEST_UNITS, _MOST_UNITS))
        require_memory(12 * self._count * right.size, "Resampling", "Fit fewer components.")
        # Fitted residuals are too small, by the share of the rows that the weights use up.
        self.gain = 1 / np.sqrt((1 - np.sort(ranks)[-2:].sum() / self._freedom) * self._left)
        # An error along fitted columns has this much more spread on new rows than on these.
        self.stretch = 1 / np.sqrt(1 - ranks / self._freedom)
        if gaussian:
            pulls = self._of_gaussian_rows(right)
        else:
            self._folds = resampler.fold_products(right, self._count)
            self.stretch = self.stretch if self._folds.stretch is None else self._folds.stretch
            pulls = self._about_mean(self._folds.products).swapaxes(0, 1)
        jitter = _ROUNDING * (resampler.rng.random(pulls.shape) - 0.5)
        places = spans(basis.shape[1] for basis in self._bases)
        self._pulls = [np.add(pulls[..., p], jitter[..., p], order="C") for p in places]

    def __call__(self, view: int, vectors: Array) -> Array:
        """``D[:, view] @ vectors``, with the units along the middle axis."""
        return by(self._pulls[view], self._bases[view].T @ vectors)

    def on_variances(self) -> list[Array]:
        """The influence values for the variance of each view's standardized columns."""
        influence = self._about_mean(self._folds.squares())
        return [influence[:, span].T for span in spans(self.moments.widths)]

    def _about_mean(self, sums: Array) -> Array:
        sizes = self._folds.sizes
        shares = sizes / sizes.sum()
        centred = sums - np.multiply.outer(shares, sums.sum(axis=0))
        return (centred.T * (self.gain / sizes.sum() / np.sqrt(1 - shares))).T

    def _of_gaussian_rows(self, right: Array) -> Array:
        """``root' G root @ right / sqrt(n)``, for symmetric Gaussian matrices ``G``."""
        root = square_root(self.moments.whitened)
        basis, coordinates = np.linalg.qr(root @ right)
        noise = self.resampler.rng.standard_normal((len(root), self._count, basis.shape[1]))
        inner = times(basis.T, noise)
        noise += times(basis, (inner + inner.T) / np.sqrt(2)) - inside(basis, noise)
        size = self.gain / np.sqrt(self._count * self._freedom / self._left)
        return by(times(root.T, noise), coordinates * size)


class Perturbation(NamedTuple):
    """What sampling error can do to a solution."""

    moves: list[Array]  # of each view's directions
    steps: list[Array]  # turns at earlier steps, a row for each unit: a tie can hide among them
    is_tied: list[Array]  # the columns that may belong outside the span, or elsewhere within it
    alternatives: list[list[Array]]  # other optima that could be the population's highest
    variant: "Linearization | None" = None  # with other ranks, which the population could have


class Linearization(Protocol):
    """``probes[j]`` span every vector of view j that ``jvp`` perturbs."""

    blocks: BlockMatrix
    directions: list[Array]
    following: list[Array]  # the best component that was left out; 0 where there is none
    probes: list[Array]

    def jvp(
        self, perturb: Perturb, is_insignificant: IsInsignificant, columns: bool
    ) -> Perturbation:
        """For each column if ``columns``, or else for their span alone."""


class Estimand(Protocol):
    """What a fit estimates: its method on the population, unshrunk and at the fitted ranks."""

    @property
    def is_significant(self) -> bool:
        """False if the fit found rank 0, so that any component is a placeholder."""

    @property
    def pairwise_ranks(self) -> Array | None:
        """For a method that needs every pair of views to share a component: what each shares."""

    def why_not_linearized(self, ranks: list[int]) -> str:
        """Why views of these ranks give no ``linearize``, or ""."""

    def linearize(self, moments: Moments) -> Linearization: ...


def why_unidentified(estimand: Estimand, data: Data) -> str:
    """Why these rows give no solution without shrinkage, or ""."""
    if data.moments.is_degenerate:
        return too_few_rows(data.moments.effective_n)
    return data.diagnostics.low_rank_because or estimand.why_not_linearized(data.moments.ranks)


def too_few_rows(n: float) -> str:
    return f"this many columns need more rows than {n:.0f} to be fitted without shrinkage"


def dominant_row(resampler: Resampler, directions: list[Array]) -> str:
    """Name a row on which a component rests. Resampling cannot say what else that could be."""
    # A whole view's span is right whatever its rows are.
    return resampler.dominant_row(
        [np.linalg.qr(W)[0] if W.shape[1] < len(W) else W[:, :0] for W in directions]
    )
