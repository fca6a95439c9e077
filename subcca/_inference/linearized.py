"""The linearized bootstrap: each unit's pull on the solution, in place of refits."""

from itertools import starmap

import numpy as np
from scipy import special

from subcca._inference.influence import Influence
from subcca._inference.reference import Reference
from subcca._runtime.kernels import Array
from subcca._spectral.criteria import Rival
from subcca._spectral.eigen import top_singular
from subcca._spectral.response import objective_response

_MODES = 4
_TIE_MARGIN = 1.2
_NEGLIGIBLE, _SATURATED = 0.03, 0.7  # radians


class Linearized:
    """An unshrunk fit, and how far each unit of the data moves it."""

    def __init__(
        self, reference: Reference, influence: Influence, level: float, columns: bool
    ) -> None:
        self.reference, self.influence, self.level = reference, influence, level
        self.moves = reference.moves(influence, columns)
        self.swappable = reference.swappable(influence, self._doubtful, columns)
        self.rivals = [rival.complete() for rival in reference.rivals if self._is_close(rival)]

    def _is_close(self, rival: Rival) -> bool:
        """Whether another local optimum could be the highest in the population."""
        holder = [w[:, rival.columns] for w in self.reference.directions]
        (ours, our_moves), (theirs, their_moves) = (
            objective_response(
                self.reference.blocks,
                bases,
                self.reference.criterion,
                list(starmap(self.influence, enumerate(bases))),
            )
            for bases in (holder, rival.bases)
        )
        return bool(self._doubtful(np.array(ours - theirs), our_moves - their_moves))

    def _doubtful(self, leads: Array, pulls: Array) -> Array:
        # A lead and its pulls are both those of these rows, so the gain has no place here.
        reach = special.ndtri(max(self.level, 0.95)) / self.influence.gain
        return leads <= reach * np.linalg.norm(pulls, axis=-1)


def two_sided(level: float) -> float:
    """The standard errors on either side of a normal interval."""
    return float(special.ndtri((1 + level) / 2))


def near_ties(pulls: list[Array], level: float) -> tuple[list[Array], list[bool]]:
    """Carry each view's pulls, one unit to a row, past first order; and say which are loose.

    Between two close components the first-order error is not the angle but ``sin(2 angle) / 2``.
    Where its confidence limit passes one half, the data cannot tell the two apart.
    """
    pulls = list(pulls)
    # A loose view turns by a right angle at the most, and drags the others no further than that.
    for i in np.argsort([-np.linalg.norm(own) for own in pulls]):
        if np.linalg.norm(pulls[i]) > _SATURATED:
            errors, modes = _softest(pulls[i])
            if errors[0] > _SATURATED:
                pulls = [_scaled(own, modes, np.minimum(_SATURATED / errors, 1)) for own in pulls]
    loose = [False] * len(pulls)
    for i, own in enumerate(pulls):
        if np.linalg.norm(own) > _NEGLIGIBLE:
            errors, modes = _softest(own)
            loose[i] = 2 * _TIE_MARGIN * two_sided(max(level, 0.95)) * errors[0] >= 1
            sines = np.minimum(2 * two_sided(level) * errors, 1)
            pulls[i] = _scaled(own, modes, 2 * np.tan(np.arcsin(sines) / 2) / sines)
    return pulls, loose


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
