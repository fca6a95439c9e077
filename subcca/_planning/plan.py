"""``sample_size``: the rows that a study needs, from assumed correlations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import integer, integers, number, spectrum
from subcca._base.kernels import Array
from subcca._planning.angles import rows_for_angle
from subcca._planning.power import rows_for_power
from subcca._planning.search import MOST_ROWS


@dataclass(frozen=True)
class Goal:
    """An angle to stay within with probability ``level``, or a power to reach, or both."""

    angle: float | None
    level: float
    power: float | None
    significance: float

    @classmethod
    def of(
        cls, angle: float | None, level: float, power: float | None, significance: float
    ) -> "Goal":
        if angle is None and power is None:
            raise ValueError(
                "Give a target: angle= in degrees, such as 10, or power=, such as 0.8."
            )
        return cls(
            None if angle is None else number("angle, in degrees,", angle, 0, 90, "()"),
            number("level", level, 0.01, 0.999),
            None if power is None else number("power", power, 0.01, 0.999),
            number("significance", significance, 1e-4, 0.5),
        )

    def rows(
        self, widths: Array, sources: Array, k: int, pairwise: bool = False, excess: float = 1.0
    ) -> float:
        """Return the least n for the first ``k`` of (r, m, m) correlations of true scores.

        The test may be ``pairwise``, and the angle's variance ``excess`` times that of these alone.
        """
        needs = []
        if self.angle is not None:
            needs.append(excess * rows_for_angle(widths, sources, k, self.angle, self.level))
        if self.power is not None:
            needs.append(
                rows_for_power(widths, sources[:k], pairwise, self.power, self.significance)
            )
        return max(needs)


def sample_size(
    widths: Sequence[int],
    correlations: ArrayLike,
    angle: float | None = None,
    level: float = 0.95,
    *,
    power: float | None = None,
    significance: float = 0.05,
    n_components: int | None = None,
) -> int:
    """The Gaussian rows that an unshrunk ``GCCA`` needs to reach an angle, or a power, or both.

    Parameters
    ----------
    widths : sequence of int
        The columns of each of two or more views.
    correlations : sequence of float
        The true canonical correlations that every pair of views has. The rest are 0.
    angle : float, optional
        Degrees that the largest angle stays below in every view, with probability ``level``.
    level : float, default 0.95
    power : float, optional
        The chance that ``permutation_test`` finds the weakest component at ``significance``.
    significance : float, default 0.05
    n_components : int, optional
        How many of the strongest are wanted. By default, all the correlations that are given.
    """
    goal, sizes = Goal.of(angle, level, power, significance), integers("widths", widths)
    if sizes.ndim != 1 or len(sizes) < 2:
        raise ValueError(f"widths needs one width for each of at least two views; got {widths!r}.")
    values = np.sort(spectrum(correlations, "[)"))[::-1]
    k = len(values) if n_components is None else integer("n_components", n_components)
    if not 0 < max(k, int(np.count_nonzero(values))) <= sizes.min() or not len(values):
        raise ValueError(
            f"The narrowest view has room for 1 to {sizes.min()} correlations and components. "
            "Give that many, or larger widths."
        )
    values = values[values > 0]
    if len(values) < k:
        raise ValueError(
            f"Component {len(values) + 1} has correlation 0, so no number of rows can tell it from "
            "noise. Give only positive correlations, or a smaller n_components."
        )
    if angle is not None and len(values) > k and values[k - 1] - values[k] < 1e-9:
        tied = np.flatnonzero(np.abs(values - values[k]) < 1e-9)
        raise ValueError(
            f"Components {k} and {k + 1} tie at {values[k]:g}, so any mixture is as true as "
            f"another, and no number of rows can reach the angle. Keep tied components together: "
            f"n_components={tied[-1] + 1}."
        )
    sources = np.where(np.eye(len(sizes)), 1, values[:, None, None])
    if math.isinf(n := goal.rows(sizes, sources, k)):
        raise ValueError(f"That target needs more than {MOST_ROWS:g} rows. Ask for less.")
    return int(n)
