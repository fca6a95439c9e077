"""The linearized bootstrap: each unit's pull on the solution, in place of refits."""

from dataclasses import replace

import numpy as np
from scipy import special

from subcca._inference.evidence import Evidence
from subcca._inference.influence import Influence
from subcca._inference.outliers import carrying_row
from subcca._inference.targets import FilterTarget, Target
from subcca._runtime.kernels import Array
from subcca._spectral.eigen import top_singular
from subcca._spectral.response import as_rows, by, inside

_MODES = 4
_TIE_MARGIN = 1.2
_NEGLIGIBLE, _SATURATED = 0.03, 0.7  # radians


class Linearized:
    """An unshrunk fit, how far each unit of the data moves it, and what else it could have been.

    ``also`` are further vectors of each view whose covariances the caller needs to perturb.
    """

    def __init__(
        self,
        target: Target,
        evidence: Evidence,
        level: float,
        *,
        also: list[Array] | None = None,
        gaussian: bool = False,
        columns: bool = False,
    ) -> None:
        reference = target.reference(evidence.moments)
        self.level = level
        self.blocks, self.directions = reference.blocks, reference.directions
        self.outlier = carrying_row(evidence, self.directions)
        probes = [np.hstack(pair) for pair in zip(reference.probes, also or self.directions)]
        self.influence = Influence(evidence, probes if also else reference.probes, gaussian)
        response = reference.respond(self.influence, self._doubtful, columns)
        self.moves, steps, self.swappable, self.alternatives, smaller = response
        # The other target that the same estimator could have on the population.
        self.variant = None
        if smaller and isinstance(target, FilterTarget):
            self.variant = replace(target, joint=smaller)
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
