"""Single components of a linearized fit: which are identified, and their numbers' errors."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._inference.bootstrap import LinearizedBootstrap
from subcca._moments.factor import Factor
from subcca._spectral.components import mean_over_pairs, score_covariances, unit_columns
from subcca._spectral.derivatives import correlation_derivatives, times

_TIED = "is too close to another component, or to noise"
_UNPAIRED = "is not in every view, and only the span of such columns is estimated"
_RIVAL = "differs in another solution that fits almost as well"
_SAME_DIRECTION = 0.7  # a cosine


class Estimate(NamedTuple):
    """Some numbers of a fit, in arrays of one shape but for the axes named here."""

    values: Array  # first at the fit, then at each rival, along the first axis
    pulls: Array  # of each unit, along the last axis
    bias: Array
    bias_variance: Array


class Columns:
    """The reference's columns at unit length, with the signs of the ``fitted`` ones."""

    def __init__(self, fit: LinearizedBootstrap, fitted: list[Array], found: bool) -> None:
        self.fit, self.k = fit, min(own.shape[1] for own in fitted)
        self.units = list(map(_signed_like, fit.directions, fitted))
        self.rivals = [list(map(_signed_like, other, self.units)) for other in fit.alternatives]
        self.change = [fit.influence(i, unit) for i, unit in enumerate(self.units)]
        self.turns = []
        for directions, moves, unit in zip(fit.directions, fit.moves, self.units):
            lengths = np.sum(directions * unit, axis=0)
            moves = moves / np.where(lengths, lengths, 1e-12)
            self.turns.append(moves - unit[:, None] * np.einsum("ia,iga->ga", unit, moves))
        self.widened = [turn.copy() for turn in self.turns]
        self.identified = [~is_tied & found for is_tied in fit.is_tied]
        most = max(map(len, self.identified))
        self.reasons = (*map(self._settle, range(self.k)), *[_UNPAIRED] * (most - self.k))
        for flags in self.identified:
            flags[self.k :] = False

    def _settle(self, a: int) -> str:
        """Carry one component's turns past first order, and say why it is in doubt, if it is."""
        turns = [turn[..., a].T.copy() for turn in self.turns]
        damping = self.fit.damping(turns)
        mixings, loose = self.fit.past_first_order(turns, damping)
        reason = ""
        for i, (turn, unit) in enumerate(zip(turns, self.units)):
            self.turns[i][..., a], self.widened[i][..., a] = (
                (damping @ turn).T,
                (mixings[i] @ turn).T,
            )
            if loose[i] or not self.identified[i][a]:
                self.identified[i][a], reason = False, _TIED
            elif any(rival[i][:, a] @ unit[:, a] < _SAME_DIRECTION for rival in self.rivals):
                self.identified[i][a], reason = False, reason or _RIVAL
        return reason

    def loadings_and_weights(self, view: int, factor: Factor, variances: Array) -> list[Estimate]:
        """``variances`` are the pulls on those of the view's standardized columns."""
        unit, turns = self.units[view], self.widened[view]
        own = self.change[view][self.fit.blocks.spans[view]]
        moves = turns - unit[:, None] * np.einsum("ia,iga->ga", unit, own) / 2
        # Its error dilutes the true direction, by the cosine of the angle between them.
        tangents, doubt = _quadratic(turns.T @ turns.transpose(2, 0, 1))
        dilution, doubt = np.sqrt(1 + tangents) - 1, doubt / (4 + 4 * tangents)

        def estimate(to_columns: Callable[[Array], Array], stack: Array) -> Estimate:
            values = np.array([to_columns(x[view]) for x in (self.units, *self.rivals)])
            pulls = _in_columns(to_columns, stack)
            return Estimate(values, pulls, -values[0] * dilution, values[0] ** 2 * doubt)

        loadings = estimate(factor.loadings, moves + own)
        loadings.pulls[:] -= loadings.values[0][..., None] * variances[:, None] / 2
        return [loadings, estimate(factor.weights, moves)]

    def least_variances(self, view: int, factor: Factor) -> list[Array]:
        """Of the loadings and weights: what is left if no score's variance is in doubt."""
        unit, turns = self.units[view], self.turns[view]
        own = self.change[view][self.fit.blocks.spans[view]]
        across = own - unit[:, None] * np.einsum("ia,iga->ga", unit, own)
        loadings = np.sum(_in_columns(factor.loadings, turns + across) ** 2, axis=-1)
        weights = np.sum(_in_columns(factor.weights, turns) ** 2, axis=-1)
        return [loadings * (1 - factor.loadings(unit) ** 2).clip(0), weights]

    def correlations(self) -> Estimate:
        """The bias is what the true scores' correlation on these rows lacks, to second order."""
        blocks = self.fit.blocks
        units, turns, change = (
            [x[..., : self.k] for x in each] for each in (self.units, self.turns, self.change)
        )
        values, moves = correlation_derivatives(blocks, units, change)
        pairs = list(combinations(range(len(units)), 2))
        pulls, loss = np.zeros((self.k, len(moves))), np.zeros((self.k, len(moves), len(moves)))
        for i, j in pairs:
            pulls += moves[..., i, j].T
            for a, b in ((i, j), (j, i)):
                pulls += np.einsum("iga,ia->ag", turns[a], blocks[a, b] @ units[b])
                drop = values[:, i, j] * turns[a] - times(blocks[a, b], turns[b])
                loss += turns[a].T @ drop.transpose(2, 0, 1) / 2
        means = [mean_over_pairs(score_covariances(blocks, x)) for x in (units, *self.rivals)]
        return Estimate(np.array(means), pulls / len(pairs), *_quadratic(loss / len(pairs)))


def _in_columns(to_columns: Callable[[Array], Array], stack: Array) -> Array:
    """A stack of directions as loadings or weights, with the units last."""
    height, count, k = stack.shape
    found = to_columns(stack.reshape(height, count * k))
    return found.reshape(len(found), count, k).swapaxes(1, 2)


def _signed_like(directions: Array, others: Array) -> Array:
    """Unit columns that point the way of the others, which also fill in any that are missing."""
    k = directions.shape[1]
    signs = np.where(np.sum(directions * others[:, :k], axis=0) < 0, -1.0, 1.0)
    return np.hstack([unit_columns(directions * signs), others[:, k:]])


def _quadratic(forms: Array) -> tuple[Array, Array]:
    """The mean and variance of ``w' form w`` for random signs ``w``, for each symmetric form."""
    diagonals = np.diagonal(forms, axis1=1, axis2=2)
    return diagonals.sum(axis=1), 2 * (np.sum(forms**2, axis=(1, 2)) - np.sum(diagonals**2, axis=1))
