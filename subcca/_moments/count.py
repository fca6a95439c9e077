"""How many rows some weighted rows are, stand for, and are worth."""

import math
from dataclasses import dataclass

import numpy as np

from subcca._runtime.kernels import Array

# Rows for each dimension, from which on a plain covariance needs no help.
AMPLE_ROWS = 10


@dataclass(frozen=True)
class Count:
    n: int
    weight: float
    norm: float  # the root of the weights' sum of squares
    whole: bool = True
    heaviest: float = 1.0

    @classmethod
    def of(cls, n: int, weights: Array | None = None) -> "Count":
        if weights is None or not n:
            return cls(n, float(n), math.sqrt(n))
        largest = float(weights.max())
        shares = weights / largest
        whole = largest <= 2**53 and bool((weights == np.rint(weights)).all())
        return cls(
            n, largest * float(shares.sum()), largest * math.sqrt(shares @ shares), whole, largest
        )

    def __add__(self, other: "Count") -> "Count":
        norm, whole = math.hypot(self.norm, other.norm), self.whole and other.whole
        return Count(
            self.n + other.n,
            self.weight + other.weight,
            norm,
            whole,
            max(self.heaviest, other.heaviest),
        )

    @property
    def worth(self) -> float:
        """Kish's effective number of rows."""
        worth = (self.weight / self.norm) ** 2 if self.n else 0.0
        return self.n if worth > self.n * (1 - 1e-11) else worth

    @property
    def rows(self) -> float:
        """Whole weights count repeated rows. Others say only how much a row matters."""
        return self.weight if self.whole else self.worth

    @property
    def correction(self) -> float:
        """Bessel's, for a covariance whose divisor is the total weight."""
        return self.rows / max(self.rows - 1, 1e-9)
