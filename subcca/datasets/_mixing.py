"""Invertible maps from a view's sources to what is observed."""

from dataclasses import dataclass

import numpy as np

from subcca._base.kernels import Array

_SLOPE, _LAYERS, _DRAWS = 0.2, 3, 25_000


@dataclass(frozen=True)
class Mixing:
    """Square layers without bias, and a leaky ReLU between them. One layer is a linear map."""

    layers: list[Array]

    @property
    def is_linear(self) -> bool:
        return len(self.layers) == 1

    def __call__(self, sources: Array) -> Array:
        rows = sources @ self.layers[0]
        for layer in self.layers[1:]:
            rows = np.maximum(rows, _SLOPE * rows) @ layer
        return rows

    def invert(self, rows: Array) -> Array:
        """The sources of observed rows."""
        for layer in self.layers[:0:-1]:
            rows = rows @ np.linalg.inv(layer)
            rows = np.minimum(rows, rows / _SLOPE)
        return rows @ np.linalg.inv(self.layers[0])


class NoMixing(Mixing):
    """The identity, which takes no product."""

    def __call__(self, sources: Array) -> Array:
        return np.array(sources, dtype=np.float64)


def orthonormal(rng: np.random.Generator, height: int, width: int) -> Array:
    """Uniformly random orthonormal columns."""
    basis, triangle = np.linalg.qr(rng.standard_normal((height, width)))
    return basis * np.sign(triangle.diagonal())


def linear(rng: np.random.Generator, width: int, condition: float) -> Mixing:
    """A random matrix whose singular values run from 1 down to ``1 / condition``."""
    left, right = orthonormal(rng, width, width), orthonormal(rng, width, width)
    return Mixing([(left * np.geomspace(1, 1 / condition, width)) @ right])


def nonlinear(rng: np.random.Generator, width: int) -> Mixing:
    """Layers of uniform entries and unit columns, each the best conditioned of many draws.

    This is the mixing of Zimmermann et al. (2021). Past 12 columns there are fewer draws, so that
    the work stays the same.
    """
    draws = max(int(_DRAWS * min(1, (12 / width) ** 3)), 3)
    layers = []
    for _ in range(_LAYERS):
        candidates = rng.uniform(-1, 1, (draws, width, width))
        candidates /= np.linalg.norm(candidates, axis=1, keepdims=True)
        layers.append(candidates[np.argmin(np.linalg.cond(candidates))].T.copy())
    return Mixing(layers)
