"""From whitened directions to what users see: weights, loadings and correlations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subcca._runtime.kernels import Array
from subcca._spectral.whitening import Whitening


@dataclass(frozen=True)
class Components:
    """Components whose scores have unit variance, with the correlations of those in all views."""

    weights: list[Array]
    loadings: list[Array]
    pair_correlations: Array

    @classmethod
    def from_directions(cls, whitening: Whitening, directions: Sequence[Array]) -> "Components":
        factors, plain = whitening.moments.factors, whitening.plain
        units = [unit_scores(whitening, i, columns) for i, columns in enumerate(directions)]
        m, k = len(units), min(unit.shape[1] for unit in units)
        loadings = [factor.loadings(unit) for factor, unit in zip(factors, units)]
        common = _signs(np.concatenate([loading[:, :k] for loading in loadings]))
        for unit, loading in zip(units, loadings):
            signs = common if unit.shape[1] == k else np.append(common, _signs(loading[:, k:]))
            unit *= signs
            loading *= signs
        small = plain.within([unit[:, :k] for unit in units]).matrix
        correlations = small.reshape(m, k, m, k).diagonal(axis1=1, axis2=3).clip(-1, 1)
        return cls([f.weights(unit) for f, unit in zip(factors, units)], loadings, correlations)


def unit_scores(whitening: Whitening, view: int, directions: Array) -> Array:
    """Shrunk directions as unit vectors in ``z``; zero where the view has no part in one."""
    unshrunk = whitening.maps[view] @ directions if whitening.shrinkage[view] else directions
    norms = np.sqrt(np.einsum("ij,ij->j", unshrunk, unshrunk))
    return unshrunk * ((norms > 1e-10) / np.maximum(norms, 1e-10))


def mean_over_pairs(values: Array) -> Array:
    """The mean of an (m, m, k) array off its diagonal."""
    m = len(values)
    return (values.sum(axis=(0, 1)) - values.trace()) / (m * (m - 1))


def _signs(loadings: Array) -> Array:
    """Make each column's largest loading positive; the first of them, where rounding ties two."""
    sizes = np.abs(loadings)
    first = (sizes >= sizes.max(axis=0) - 1e-5).argmax(axis=0)
    return np.copysign(1.0, loadings[first, np.arange(len(first))])
