"""A two-view problem, as ML states it: widths, canonical correlations and a cut."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import integers, spectrum
from subcca._base.kernels import Array


class Problem(NamedTuple):
    p1: Array
    p2: Array
    k: Array
    correlations: Array  # descending, and ending in a zero past the cut

    @classmethod
    def of(
        cls, widths: Sequence[ArrayLike], correlations: ArrayLike, n_components: ArrayLike
    ) -> "Problem":
        (p1, p2), k = two_widths(widths), integers("n_components", n_components)
        values = np.sort(spectrum(correlations))[::-1]
        values, most = values[values > 0], np.minimum(p1, p2)
        if (np.maximum(k, len(values)) > most).any():
            raise ValueError(
                f"A view of width {most.min()} has no more canonical correlations than that. "
                "Give fewer correlations or components, or larger widths."
            )
        return cls(p1, p2, k, np.pad(values, (0, max(int(k.max(initial=0)) - len(values), 0) + 1)))

    @property
    def gap(self) -> Array:
        return self.correlations[self.k - 1] - self.correlations[self.k]

    @property
    def noise(self) -> Array:
        """``(1 - l_k^2) (1 - l_(k+1)^2)``."""
        return (1 - self.correlations[self.k - 1] ** 2) * (1 - self.correlations[self.k] ** 2)

    @property
    def free_angles(self) -> Array:
        """How many principal angles can differ from 0."""
        return np.minimum(self.k, self.p1 - self.k)


def two_widths(widths: Sequence[ArrayLike]) -> tuple[Array, Array]:
    if not np.iterable(widths) or len(widths) != 2:
        raise ValueError(f"widths must be a pair, the view of interest first; got {widths!r}.")
    return integers("widths", widths[0]), integers("widths", widths[1])
