"""``sample_size``: the rows that a study needs, from assumed correlations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from subcca._base.checks import integer, integers, number, spectrum, within
from subcca._base.kernels import Array
from subcca._planning.angles import rows_for_angle
from subcca._planning.power import rows_for_power
from subcca._planning.ridge import Spectrum, first_enough, held_out_correlation, power
from subcca._planning.search import MOST_ROWS

_ANGLE_ALONE = (
    "A plan for an angle is for a fit without shrinkage, and spectra= and held_out= are for the "
    "default fit. Plan for each in turn."
)
_MOST_VARIANCES = 300


@dataclass(frozen=True)
class Goal:
    """An angle to stay within with probability ``level``, a power, or a held-out correlation."""

    angle: float | None
    level: float
    power: float | None
    significance: float
    held_out: float | None = None

    @classmethod
    def of(
        cls,
        angle: float | None,
        level: float,
        power: float | None,
        significance: float,
        held_out: float | None,
    ) -> "Goal":
        if angle is None and power is None and held_out is None:
            raise ValueError(
                "Give a target: angle= in degrees, such as 10, power=, such as 0.8, or a "
                "correlation as held_out=."
            )
        if angle is not None and held_out is not None:
            raise ValueError(_ANGLE_ALONE)
        return cls(
            None if angle is None else number("angle, in degrees,", angle, 0, 90, "()"),
            number("level", level, 0.01, 0.999),
            None if power is None else number("power", power, 0.01, 0.999),
            number("significance", significance, 1e-4, 0.5),
            None if held_out is None else number("held_out", held_out, 0, 1, "()"),
        )

    def rows(
        self,
        widths: Array,
        sources: Array,
        k: int,
        pairwise: bool = False,
        excess: float = 1.0,
        connected: Array | None = None,
    ) -> float:
        """Return the least n for the first ``k`` of (r, m, m) correlations of true scores.

        The test may be ``pairwise``, and the angle's variance ``excess`` times that of these alone.
        """
        needs = []
        if self.angle is not None:
            needs.append(excess * rows_for_angle(widths, sources, k, self.angle, self.level))
        if self.power is not None:
            needs.append(
                rows_for_power(
                    widths, sources[:k], pairwise, self.power, self.significance, connected
                )
            )
        return max(needs)

    def rows_with_shrinkage(self, spectra: Sequence[Spectrum], rho: float, pairwise: bool) -> float:
        """Return the least n for the default fit of one component, of true correlation ``rho``."""
        if rho <= (self.held_out or 0):
            return math.inf

        def enough(n: float) -> bool:
            if self.held_out and held_out_correlation(spectra, rho, n) < self.held_out:
                return False
            return (
                not self.power or power(spectra, rho, n, pairwise, self.significance) >= self.power
            )

        return first_enough(enough, sum(spectrum.width for spectrum in spectra))


def sample_size(
    widths: Sequence[int],
    correlations: ArrayLike,
    angle: float | None = None,
    level: float = 0.95,
    *,
    power: float | None = None,
    significance: float = 0.05,
    n_components: int | None = None,
    spectra: Sequence[ArrayLike] | None = None,
    held_out: float | None = None,
) -> int:
    """The Gaussian rows that an unshrunk ``GCCA`` needs to reach an angle, or a power, or both.

    With ``spectra`` or ``held_out``, the plan is for the default fit, which shrinks.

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
    spectra : sequence, optional
        For each view, the eigenvalues of its correlation matrix, or one number ``a`` if the j-th
        falls as ``j ** -a``. The true scores are taken to have random weights on the columns.
    held_out : float, optional
        The correlation that the weakest component's scores are to have on new rows.
    """
    goal, sizes = Goal.of(angle, level, power, significance, held_out), integers("widths", widths)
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
    if spectra is None and held_out is None:
        n = goal.rows(sizes, np.where(np.eye(len(sizes)), 1, values[:, None, None]), k)
    elif angle is not None:
        raise ValueError(_ANGLE_ALONE)
    elif (goal.held_out or 0) >= values[k - 1]:
        raise ValueError(f"held_out must be below the true correlation, {values[k - 1]:g}.")
    else:
        n = goal.rows_with_shrinkage(_read_spectra(spectra, sizes), values[k - 1], False)
    if math.isinf(n):
        raise ValueError(f"That target needs more than {MOST_ROWS:g} rows. Ask for less.")
    return int(n)


def _read_spectra(spectra: Sequence[ArrayLike] | None, widths: Array) -> list[Spectrum]:
    spectra = [0] * len(widths) if spectra is None else spectra
    if not np.iterable(spectra) or len(spectra) != len(widths):
        raise ValueError(f"spectra needs one entry for each of the {len(widths)} views.")
    return [_read_spectrum(i, *pair) for i, pair in enumerate(zip(spectra, widths.tolist()))]


def _read_spectrum(view: int, given: ArrayLike, width: int) -> Spectrum:
    """With a mean variance of 1. Neighbouring small variances are pooled, to bound the cost."""
    name = f"The spectrum of view {view}"
    values = within(name, given, -1e-8, ends="[)").clip(0)
    if values.ndim and (values.shape != (width,) or not values.any()):
        raise ValueError(
            f"{name} must be one rate of decay, or {width:,} eigenvalues that are not all 0; got "
            f"shape {values.shape}. A pilot's eigenvalues are biased: use its model's sample_size."
        )
    edges = np.unique(np.geomspace(1, width + 1, _MOST_VARIANCES).round())
    counts = np.diff(edges)
    if values.ndim:
        variances = (
            np.add.reduceat(np.sort(values / values.max())[::-1], edges[:-1].astype(int) - 1)
            / counts
        )
    else:
        variances = (edges[:-1] + (counts - 1) / 2) ** -values
    counts, variances = counts[kept := variances > 1e-12], variances[kept]
    signal = counts * variances / (counts @ variances)
    return Spectrum(variances * width / (counts @ variances), counts, signal)
