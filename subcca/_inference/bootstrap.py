"""The linearized multiplier bootstrap (docs/inference.md, "Certificates", steps 2 to 5)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg, special

from subcca._base.checks import require_memory
from subcca._base.kernels import Array
from subcca._base.linalg import spans, square_root, top_singular
from subcca._data.resampling import Resampler, df_left
from subcca._data.residuals import orthonormal
from subcca._inference.linearization import Linearization, Perturbation
from subcca._spectral.derivatives import as_rows, lmul, project, rmul

_MODES = 4
_TIE_MARGIN = 1.2
_NEGLIGIBLE, _LARGEST_ERROR = 0.03, 0.7  # radians
_MOST_FOLDS, _FEWEST_FOLDS = 256, 40
_FOLD_CELLS = 2**23
# Rounding breaks an exact tie at random, so it must count as noise too.
_ROUNDING = 1e-11


class LinearizedBootstrap:
    """An unshrunk fit, its first-order change for each fold, and its ties and local optima.

    A given ``influence`` must have the linearization's probes among its own. ``unless_tied``
    spares the derivatives of a span that has no bound: they are the slowest to solve for.
    """

    def __init__(
        self,
        linearization: Linearization,
        resampler: Resampler,
        level: float,
        *,
        influence: "Influence | None" = None,
        gaussian: bool = False,
        per_component: bool = False,
        unless_tied: bool = False,
    ) -> None:
        self.level = level
        self.blocks, self.directions = linearization.blocks, linearization.directions
        self.influence = influence or Influence(resampler, linearization.probes, gaussian)
        self.outlier = self.influence.dominant_row(self.directions)
        if unless_tied and linearization.is_tied(self.influence, self._is_insignificant):
            zeros = [np.zeros((len(W), 1, W.shape[1])) for W in self.directions]
            perturbation = Perturbation(zeros, [], [np.ones(1, bool)] * len(zeros), [])
        else:
            perturbation = linearization.jvp(self.influence, self._is_insignificant, per_component)
        self.dW, steps, self.is_tied, self.alternatives, self.variant = perturbation
        self._steps = [_largest_errors(E) for E in steps if np.linalg.norm(E) > _NEGLIGIBLE]

    def subspace_errors(self) -> tuple[list[Array], list[Array]]:
        """Return each view's orthonormal basis, and its errors ``E_g`` with a row for each fold."""
        bases, errors = [], []
        for directions, dW in zip(self.directions, self.dW):
            basis, sizes, right = np.linalg.svd(directions, full_matrices=False)
            bases.append(basis)
            errors.append(as_rows(rmul(dW - project(basis, dW), right.T / sizes.clip(1e-12))))
        return bases, errors

    def damping(self, errors: list[Array]) -> Array:
        """Return the G by G matrix that caps the standard errors of every view's ``E_g``.

        A view cannot rotate past a right angle, so it must not carry a larger error into others.
        """
        damping = np.eye(len(errors[0]))
        for E in sorted(errors, key=lambda E: -np.linalg.norm(E)):
            if np.linalg.norm(E) > _LARGEST_ERROR:
                s, modes = _largest_errors(damping @ E)
                damping = _scaled(damping, modes, np.minimum(_LARGEST_ERROR / s, 1))
        return damping

    def inflate_near_ties(
        self, errors: list[Array], damping: Array
    ) -> tuple[list[Array], list[bool]]:
        """Return a G by G matrix that inflates each view's ``E_g``, and if it is unidentified.

        Between two close components the first-order error is not the angle but ``sin(2θ) / 2``.
        Where its confidence limit comes near one half, they cannot be told apart.
        """
        through_steps = damping
        for s, modes in self._steps:
            gains = np.minimum(self._gains(s), np.maximum(_LARGEST_ERROR / s, 1))
            through_steps = _scaled(through_steps, modes, gains)
        inflations, unidentified = [], []
        for E in errors:
            direct, largest = damping, 0.0
            if np.linalg.norm(E) > _NEGLIGIBLE:
                s, modes = _largest_errors(damping @ E)
                # The other gaps are estimates too, and the less precise the larger this error.
                least, largest = 1 + min(s[0], 0.25) / 2, s[0]
                direct = least * _scaled(damping, modes, np.maximum(self._gains(s) / least, 1))
            # An earlier step often has the same tie, so the two inflations must not multiply.
            inflations.append(max(direct, through_steps, key=lambda x: np.linalg.norm(x @ E)))
            unidentified.append(2 * _TIE_MARGIN * two_sided(max(self.level, 0.95)) * largest >= 1)
        return inflations, unidentified

    def _gains(self, s: Array) -> Array:
        """Return ``1 / cos(2θ)`` at the confidence limit of standard errors ``s``, up to 2."""
        sines = 2 * two_sided(self.level) * s
        return 1 / np.sqrt(np.maximum(1 - sines**2, 0.25))

    def _is_insignificant(self, gaps: Array, influence: Array) -> Array:
        # A gap and its influence values are both in-sample, so undo the df correction.
        z = special.ndtri(max(self.level, 0.95)) / self.influence.df_correction
        return gaps <= z * np.linalg.norm(influence, axis=-1)


def two_sided(level: float) -> float:
    """Return the two-sided normal quantile: 1.96 for 0.95."""
    return float(special.ndtri((1 + level) / 2))


def _largest_errors(E: Array) -> tuple[Array, Array]:
    """Return the top singular values of ``E``, which are standard errors, and left vectors."""
    modes, s, _ = top_singular(E, min(_MODES, *E.shape))
    return s.clip(1e-15), modes


def _scaled(matrix: Array, modes: Array, gains: Array) -> Array:
    return matrix + (modes * (gains - 1)) @ (modes.T @ matrix)


def satterthwaite_df(squares: Array) -> Array:
    """Return the degrees of freedom of a variance that sums these along the last axis."""
    spread = squares.var(axis=-1) * squares.shape[-1]
    estimate = 2 * squares.sum(axis=-1) ** 2 / (spread + 1e-300)
    return estimate.clip(2, 1e6)


class Influence:
    """The influence value ``D_g = sum(z z' - C) / n`` of each fold, or Gaussian ones.

    Only its product with each view's ``probes`` is formed, in one pass over the rows.
    """

    def __init__(self, resampler: Resampler, probes: Sequence[Array], gaussian: bool) -> None:
        self.resampler, self.moments = resampler, resampler.moments
        ranks = np.array(self.moments.ranks)
        self._df = self.moments.effective_n - 1
        self._df_left = df_left(self.moments)
        self._bases = [np.linalg.qr(probe)[0] for probe in probes]
        right = linalg.block_diag(*self._bases)
        self._n_folds = count_folds(self._bases)
        require_memory(12 * self._n_folds * right.size, "Resampling", "Fit fewer components.")
        # Fitted residuals are too small, by the share of the rows that the weights use up.
        self.df_correction = 1 / np.sqrt((1 - np.sort(ranks)[-2:].sum() / self._df) * self._df_left)
        # The ratio of an error's tangent on new rows to that on the fitted rows.
        self.tau = 1 / np.sqrt(1 - ranks / self._df)
        if gaussian:
            values = self._of_gaussian_rows(right)
        else:
            self._folds = resampler.fold_products(right, self._n_folds)
            self.tau = self.tau if self._folds.tau is None else self._folds.tau
            values = self._about_mean(self._folds.products).swapaxes(0, 1)
        jitter = _ROUNDING * (resampler.rng.random(values.shape) - 0.5)
        places = spans(basis.shape[1] for basis in self._bases)
        self._values = [np.add(values[..., p], jitter[..., p], order="C") for p in places]

    def __call__(self, view: int, vectors: Array) -> Array:
        """Return ``D[:, view] @ vectors``, with the folds along the middle axis."""
        return rmul(self._values[view], self._bases[view].T @ vectors)

    def dominant_row(self, directions: list[Array]) -> str:
        """As the function. Among many rows, one pass can clear all that the probes span."""
        return "" if self._has_even_rows else dominant_row(self.resampler, directions)

    @cached_property
    def _has_even_rows(self) -> bool:
        are_many = self.moments.n > 200 * max(basis.shape[1] for basis in self._bases)
        return are_many and not self.resampler.dominant_row(self._bases)

    def on_variances(self) -> list[Array]:
        """The influence values for the variance of each view's standardized columns."""
        influence = self._about_mean(self._folds.squares())
        return [influence[:, span].T for span in spans(self.moments.widths)]

    def _about_mean(self, sums: Array) -> Array:
        sizes = self._folds.sizes
        shares = sizes / sizes.sum()
        centred = sums - np.multiply.outer(shares, sums.sum(axis=0))
        return (centred.T * (self.df_correction / sizes.sum() / np.sqrt(1 - shares))).T

    def _of_gaussian_rows(self, right: Array) -> Array:
        """``root' G root @ right / sqrt(n)``, for symmetric Gaussian matrices ``G``."""
        root = square_root(self.moments.whitened)
        basis, coordinates = np.linalg.qr(root @ right)
        noise = self.resampler.rng.standard_normal((len(root), self._n_folds, basis.shape[1]))
        inner = lmul(basis.T, noise)
        noise += lmul(basis, (inner + inner.T) / np.sqrt(2)) - project(basis, noise)
        size = self.df_correction / np.sqrt(self._n_folds * self._df / self._df_left)
        return rmul(lmul(root.T, noise), coordinates * size)


def probes_of(linearizations: Sequence[Linearization], vectors: list[Array]) -> list[Array]:
    """Return a basis for each view of all these linearizations' probes, and of its vectors."""
    views = zip(vectors, *(linearization.probes for linearization in linearizations))
    return [orthonormal(np.hstack(parts)) for parts in views]


def count_folds(probes: Sequence[Array]) -> int:
    """Return how many folds' products with these probes fit in their budget."""
    cells = sum(map(len, probes)) * sum(probe.shape[1] for probe in probes)
    return int(np.clip(_FOLD_CELLS // max(cells, 1), _FEWEST_FOLDS, _MOST_FOLDS))


def dominant_row(resampler: Resampler, directions: list[Array]) -> str:
    """Name a row that dominates a component. Resampling cannot say what the fit is without it."""
    # A whole view's span is right whatever its rows are.
    return resampler.dominant_row(
        [np.linalg.qr(W)[0] if W.shape[1] < len(W) else W[:, :0] for W in directions]
    )
