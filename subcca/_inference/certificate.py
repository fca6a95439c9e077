"""A bound on each view's largest angle to the true subspace."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from subcca._base.draws import Draws
from subcca._base.kernels import Array
from subcca._base.linalg import largest_angles, spans, spectral_radii
from subcca._base.text import percent, table
from subcca._base.thin import polar
from subcca._data.resampling import Resampler
from subcca._inference.bootstrap import Influence, LinearizedBootstrap, probes_of, satterthwaite_df
from subcca._inference.linearization import Linearization
from subcca._spectral.derivatives import lmul

NOTHING_FOUND = "the fit found no shared dimension here"
TARGETS = {"leading": "the true subspace", "shared": "everything that the view shares"}
_TIED = "the last component is too close to the next one, or to noise"
_LOCAL_OPTIMUM = "a different solution fits almost as well"
_ORTHOGONAL = "the error could reach a right angle"
_NEGLIGIBLE = 0.05  # a distance to the unshrunk fit, in standard errors


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """How far each view's fitted subspace may be from the true one.

    Attributes
    ----------
    angles : array of shape (n_views,)
        In degrees. Each bounds its view's largest principal angle with probability ``level``.
    target : {"leading", "shared"}
        What the angle is to: the true leading components or, which is a weaker claim, everything
        that the view shares with the others.
    by_components : array of shape (n_components, n_views)
        The same for the first component, the first two, and so on.
    n_certified : int
        The most leading components that have a bound in every view.
    losses : array of shape (n_views,)
        ``sin^2`` of the angles: the largest share of explainable variance that a regression on the
        scores loses, for a response that the true scores capture (Ma and Li).
    identified : array of shape (n_views,)
        False where the data supports no bound below 90 degrees.
    reasons : tuple of str
        Why a view is not identified, or "".
    distribution : array of shape (n_resamples, n_views)
        The resampled angles, of which ``angles`` is a quantile. Empty if nothing was resampled.
    held_out : bool
        Whether the rows were other than the fitted ones.
    notes : tuple of str
        What else to know in reading the angles.
    level, method, view_names
    """

    angles: Array
    reasons: tuple[str, ...]
    distribution: Array
    level: float
    method: str
    held_out: bool
    view_names: tuple[object, ...]
    notes: tuple[str, ...]
    by_components: Array

    @property
    def target(self) -> str:
        return "shared" if self.method == "cross-fit" else "leading"

    @property
    def n_certified(self) -> int:
        return int(np.flatnonzero((self.by_components < 90).all(axis=1)).max(initial=-1)) + 1

    @property
    def identified(self) -> Array:
        return self.angles < 90

    @property
    def losses(self) -> Array:
        return np.sin(np.radians(self.angles)) ** 2

    def __repr__(self) -> str:
        rows = [
            (name, f"{angle:.3g}", f"{100 * loss:.3g}%", "yes" if angle < 90 else "no")
            for name, angle, loss in zip(self.view_names, self.angles, self.losses)
        ]
        notes = [f"Not identified: {reason}." for reason in self.reasons if reason]
        if count := self.n_certified * (not self.identified.all()):
            angles = ", ".join(f"{angle:.3g}" for angle in self.by_components[count - 1])
            notes.append(f"The first {count} component(s) alone are within {angles} degrees.")
        return table(
            f"Largest angle to {TARGETS[self.target]}, at {percent(self.level)} ({self.method})",
            ("view", "degrees", "power lost", "identified"),
            rows,
            [*notes, *self.notes],
        )


class Bound(NamedTuple):
    """One view's part of a certificate."""

    angle: float
    reason: str
    draws: Array
    offset: float = 0.0  # degrees from the fitted subspace to the unshrunk one

    @classmethod
    def whole(cls, count: int) -> "Bound":
        return cls(0.0, "", np.zeros(count))

    @classmethod
    def none(cls, reason: str, count: int) -> "Bound":
        return cls(90.0, reason, np.full(count, 90.0))


def resampled_bounds(
    linearization: Linearization,
    fitted: list[Array],
    resampler: Resampler,
    level: float,
    gaussian: bool,
    draws: Draws,
    influence: Influence | None = None,
) -> list[Bound]:
    """Return each view's bound: a quantile of its angles to draws of the true subspace.

    The draws are centred on the unshrunk fit of these rows. So shrinkage bias counts in full, and
    the rows need not be the fitted ones.
    """
    influence = influence or Influence(resampler, probes_of([linearization], fitted), gaussian)
    fit = LinearizedBootstrap(
        linearization, resampler, level, influence=influence, unless_tied=True
    )
    bases, errors = fit.subspace_errors()
    inflations, unidentified = fit.inflate_near_ties(errors, fit.damping(errors))
    bounds = []
    for i, (W, basis) in enumerate(zip(fitted, bases)):
        other = max([basis, *(r[i] for r in fit.alternatives)], key=partial(_distance, basis))
        if not basis.size:
            bounds.append(Bound.none(NOTHING_FOUND, draws.count))
        elif np.linalg.matrix_rank(W) == len(W):
            bounds.append(Bound.whole(draws.count))
        elif fit.outlier:
            bounds.append(Bound.none(fit.outlier, draws.count))
        elif unidentified[i] or fit.is_tied[i].any():
            bounds.append(Bound.none(_TIED, draws.count))
        elif _distance(basis, other) > 0.5:
            bounds.append(Bound.none(_LOCAL_OPTIMUM, draws.count))
        else:
            angles = _Angles(W, basis, other, inflations[i] @ errors[i], fit.influence, i)
            sampled = draws.draw(angles.draw, resampler.new_seed(), 3 * basis.size)
            angle = float(np.quantile(sampled, level, method="weibull"))
            offset = float(largest_angles(angles.W, basis))
            bounds.append(Bound(angle, _ORTHOGONAL * (angle >= 90), sampled, offset))
    if fit.variant is None:
        return bounds
    smaller = resampled_bounds(fit.variant, fitted, resampler, level, gaussian, draws)
    return [max(pair, key=lambda bound: bound.angle) for pair in zip(bounds, smaller)]


def _distance(basis: Array, other: Array) -> float:
    """The squared sine of the largest angle."""
    return float(np.sin(np.radians(largest_angles(basis, other))) ** 2) if basis.size else 0.0


class _Angles:
    """Draws the angle from a view's fitted subspace to ``span(U - τ sqrt(df / χ²) Σ ξ_g E_g)``.

    ``U`` is the unshrunk ``basis``, or the ``other`` local optimum if that gives a larger angle.
    """

    def __init__(
        self,
        fitted: Array,
        basis: Array,
        other: Array,
        E: Array,
        influence: Influence,
        view: int,
    ) -> None:
        tau, along = influence.tau[view], basis @ (basis.T @ fitted)
        self.W = plane = np.linalg.qr(along + tau * (fitted - along))[0]
        centres, self.metric = [basis], None
        if other is not basis:
            other = np.linalg.qr(other)[0]
            centres.append(other @ polar(other.T @ basis))
        self.df = satterthwaite_df(squares := np.vecdot(E, E))
        if np.linalg.norm(fitted - along) > max(_NEGLIGIBLE * np.sqrt(squares.sum()), 1e-5):
            # Two subspaces that lie apart make an angle that depends on the covariance too.
            plane = np.linalg.qr(np.hstack([basis, fitted]))[0]
            metric = influence(view, plane)[spans(influence.moments.ranks)[view]]
            self.metric = lmul(plane.T, metric).swapaxes(0, 1).copy()
            self.df = min(self.df, satterthwaite_df(np.sum(self.metric**2, axis=(1, 2))))
        # An angle needs only coordinates in this plane, and the Gram matrix of what is outside it.
        E = tau * E.reshape(len(E), *basis.shape)
        self.fitted, self.inside = plane.T @ self.W, plane.T @ E
        outside = E - plane @ self.inside
        self.outside, self.centres = outside, []
        for centre in centres:
            rest = centre - plane @ (plane.T @ centre)
            self.centres.append((plane.T @ centre, rest.T @ rest, rest.T @ outside))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        multipliers = rng.standard_normal((count, len(self.inside)))
        multipliers *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        inside, outside = (_mixed(multipliers, x) for x in (self.inside, self.outside))
        gram, squares = outside.mT @ outside, np.zeros(count)
        # Shrinkage can amplify the unshrunk fit's error, so that may point either way.
        for sign in (1,) if self.metric is None else (1, -1):
            root = (
                None
                if self.metric is None
                else _inverse_root(_mixed(sign * multipliers, self.metric))
            )
            for centre, rest, cross in self.centres:
                cross, truths = _mixed(sign * multipliers, cross), centre - sign * inside
                outside_gram = gram + rest - cross - cross.mT
                squares = np.maximum(squares, self._squared_sines(truths, outside_gram, root))
        return np.degrees(np.arcsin(np.sqrt(squares.clip(0, 1))))

    def _squared_sines(self, truths: Array, outside_gram: Array, root: Array | None) -> Array:
        """Of the largest angle to each truth, after any ``root`` has changed the plane's metric."""
        missed = outside_gram
        if root is not None:
            W, truths = root @ self.fitted, root @ truths
            residuals = truths - W @ np.linalg.solve(W.mT @ W, W.mT @ truths)
            missed = outside_gram + residuals.mT @ residuals
        return spectral_radii(np.linalg.solve(outside_gram + truths.mT @ truths, missed))


def _mixed(multipliers: Array, stack: Array) -> Array:
    flat = multipliers @ stack.reshape(len(stack), -1)
    return flat.reshape(len(multipliers), *stack.shape[1:])


def _inverse_root(changes: Array) -> Array:
    """``exp(-D / 2)`` for each symmetric ``D``, by scaling and squaring; it stays invertible."""
    sizes = np.sqrt(np.einsum("gij,gij->g", changes, changes) / changes.shape[1])
    steps = changes * (-1 / 8 / np.maximum(sizes / 3, 1))[:, None, None]
    root = np.eye(steps.shape[1]) + steps + steps @ steps / 2
    root = root @ root
    return root @ root
