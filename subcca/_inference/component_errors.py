"""Single components of a linearized fit: which are identified, and their influence values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from subcca._base.kernels import Array
from subcca._inference.bootstrap import LinearizedBootstrap
from subcca._input.connection import pairs_of
from subcca._moments.factor import Factor
from subcca._spectral.components import mean_over_pairs, score_covariances, unit_columns
from subcca._spectral.derivatives import correlation_derivatives, lmul

_TIED = "is too close to another component, or to noise"
_UNPAIRED = "is not in every view, and only the span of such columns is estimated"
_LOCAL_OPTIMUM = "differs in another solution that fits almost as well"
_SAME_DIRECTION = 0.7  # a cosine


class Estimate(NamedTuple):
    """Some statistics of a fit, in arrays of one shape but for the axes named here."""

    values: Array  # first at the fit, then at each other local optimum, along the first axis
    influence: Array  # of each fold, along the last axis
    bias: Array
    bias_variance: Array


class ComponentErrors:
    """The unshrunk fit's unit directions ``W``, with the ``fitted`` signs, and errors ``E``."""

    def __init__(self, fit: LinearizedBootstrap, fitted: list[Array], significant: bool) -> None:
        self.fit, self.k = fit, min(W.shape[1] for W in fitted)
        self.W = list(map(_signed_like, fit.directions, fitted))
        self.optima = [list(map(_signed_like, other, self.W)) for other in fit.alternatives]
        self.DW = [fit.influence(i, w) for i, w in enumerate(self.W)]
        self.E = []
        for directions, dW, w in zip(fit.directions, fit.dW, self.W):
            lengths = np.sum(directions * w, axis=0)
            dW = dW / np.where(lengths, lengths, 1e-12)
            self.E.append(dW - _along(w, dW))
        self.inflated = [error.copy() for error in self.E]
        self.identified = [~tied & significant for tied in fit.is_tied]
        most = max(map(len, self.identified))
        self.reasons = (*map(self._allow_for_ties, range(self.k)), *[_UNPAIRED] * (most - self.k))
        for flags in self.identified:
            flags[self.k :] = False

    def _allow_for_ties(self, a: int) -> str:
        """Inflate one component's errors for near ties. Return why it is unidentified, or ""."""
        errors = [E[..., a].T.copy() for E in self.E]
        damping = self.fit.damping(errors)
        inflations, unidentified = self.fit.inflate_near_ties(errors, damping)
        reason = ""
        for i, (E, w) in enumerate(zip(errors, self.W)):
            self.E[i][..., a] = (damping @ E).T
            self.inflated[i][..., a] = (inflations[i] @ E).T
            if unidentified[i] or not self.identified[i][a]:
                self.identified[i][a], reason = False, _TIED
            elif any(other[i][:, a] @ w[:, a] < _SAME_DIRECTION for other in self.optima):
                self.identified[i][a], reason = False, reason or _LOCAL_OPTIMUM
        return reason

    def loadings_and_weights(self, view: int, factor: Factor, variances: Array) -> list[Estimate]:
        """Return both estimates, given the influence values of the columns' ``variances``."""
        w, E = self.W[view], self.inflated[view]
        D_ii = self.DW[view][self.fit.blocks.spans[view]]
        dW = E - _along(w, D_ii) / 2
        # An error of angle θ shrinks loadings and weights by cos θ.
        tangents, variance = _quadratic(E.T @ E.transpose(2, 0, 1))
        dilution, variance = np.sqrt(1 + tangents) - 1, variance / (4 + 4 * tangents)

        def estimate(to_columns: Callable[[Array], Array], stack: Array) -> Estimate:
            values = np.array([to_columns(x[view]) for x in (self.W, *self.optima)])
            influence = _in_columns(to_columns, stack)
            return Estimate(values, influence, -values[0] * dilution, values[0] ** 2 * variance)

        loadings = estimate(factor.loadings, dW + D_ii)
        loadings.influence[:] -= loadings.values[0][..., None] * variances[:, None] / 2
        return [loadings, estimate(factor.weights, dW)]

    def least_variances(self, view: int, factor: Factor) -> list[Array]:
        """Return the variances of the loadings and weights, were the scores' variances known."""
        w, E = self.W[view], self.E[view]
        D_ii = self.DW[view][self.fit.blocks.spans[view]]
        across = D_ii - _along(w, D_ii)
        loadings = np.sum(_in_columns(factor.loadings, E + across) ** 2, axis=-1)
        weights = np.sum(_in_columns(factor.weights, E) ** 2, axis=-1)
        return [loadings * (1 - factor.loadings(w) ** 2).clip(0), weights]

    def correlations(self, connected: Array | None) -> Estimate:
        """Return the mean correlations. Their bias is the gain from fitting, to second order."""
        blocks = self.fit.blocks
        W, E, DW = ([x[..., : self.k] for x in each] for each in (self.W, self.E, self.DW))
        values, d_values = correlation_derivatives(blocks, W, DW)
        pairs = pairs_of(len(W), connected)
        G = len(d_values)
        influence, loss = np.zeros((self.k, G)), np.zeros((self.k, G, G))
        for i, j in pairs:
            influence += d_values[..., i, j].T
            for a, b in ((i, j), (j, i)):
                influence += np.einsum("iga,ia->ag", E[a], blocks[a, b] @ W[b])
                drop = values[:, i, j] * E[a] - lmul(blocks[a, b], E[b])
                loss += E[a].T @ drop.transpose(2, 0, 1) / 2
        means = [
            mean_over_pairs(score_covariances(blocks, x), connected) for x in (W, *self.optima)
        ]
        return Estimate(np.array(means), influence / len(pairs), *_quadratic(loss / len(pairs)))


def _along(W: Array, stack: Array) -> Array:
    """Project each column of a stack onto the same column of ``W``."""
    return W[:, None] * np.einsum("ia,iga->ga", W, stack)


def _in_columns(to_columns: Callable[[Array], Array], stack: Array) -> Array:
    """Return a stack of directions as loadings or weights, with the folds last."""
    rows, count, k = stack.shape
    mapped = to_columns(stack.reshape(rows, count * k))
    return mapped.reshape(len(mapped), count, k).swapaxes(1, 2)


def _signed_like(directions: Array, others: Array) -> Array:
    """Return unit columns with the signs of ``others``, followed by any further ``others``."""
    k = directions.shape[1]
    signs = np.where(np.sum(directions * others[:, :k], axis=0) < 0, -1.0, 1.0)
    return np.hstack([unit_columns(directions * signs), others[:, k:]])


def _quadratic(forms: Array) -> tuple[Array, Array]:
    """The mean and variance of ``w' form w`` for random signs ``w``, for each symmetric form."""
    diagonals = np.diagonal(forms, axis1=1, axis2=2)
    return diagonals.sum(axis=1), 2 * (np.sum(forms**2, axis=(1, 2)) - np.sum(diagonals**2, axis=1))
