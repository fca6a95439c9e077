"""What the default, shrunk fit achieves on n rows (docs/inference.md, "Plans under shrinkage")."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from subcca._base.kernels import Array
from subcca._data.resampling import MIN_UNSHRUNK_RATIO
from subcca._data.ridge_flips import BULK_WIDTHS
from subcca._planning.power import power_curve
from subcca._planning.search import MOST_ROWS, fewest_rows
from subcca._spectral.whitening import LEAST_NOISE, automatic_shrinkage

_FEWEST_ROWS, _SCAN, _STEPS = 12, 1.5, 300
_KAPPAS = np.geomspace(1e-8, 1e6, 140)


class Spectrum(NamedTuple):
    """A standardized view's principal components, and where its true score lies among them."""

    variances: Array
    counts: Array  # how many components have each variance
    signal: Array  # the share of the true score that those hold

    @property
    def width(self) -> float:
        return float(self.counts.sum())

    def filters(self, kappa: Array | float) -> Array:
        """The share of each component that a ridge regression keeps, along the last axis."""
        return np.asarray(self.variances / np.add.outer(kappa, self.variances))

    def interpolating_kappa(self, n: float) -> float:
        """The ridge that acts on the population when there is none on the rows."""
        if self.width <= n:
            return 0.0
        most = math.log(2 * self.counts @ self.variances / n)
        return math.exp(
            optimize.brentq(lambda x: self.counts @ self.filters(math.exp(x)) - n, -60, most)
        )

    def noise_share(self, n: float) -> float:
        """The limit of the geometric mean by which automatic shrinkage is lowered."""

        def log_determinant(spectrum: Spectrum) -> float:
            kappa = spectrum.interpolating_kappa(n)
            logs = spectrum.counts @ np.log(spectrum.variances + kappa)
            return float(logs + (n - self.width) * math.log(kappa or 1))

        flat = Spectrum(np.ones(1), np.array([self.width]), np.ones(1))
        share = math.exp((log_determinant(self) - log_determinant(flat)) / min(n, self.width))
        return min(max(share, LEAST_NOISE), 1.0)


class _Path(NamedTuple):
    """A view's hat matrix, and the larger ridges ``κ`` by which the other views act on it."""

    filters: Array  # (ridges, components)
    shares: Array  # δ: the sum of the squared filters, over n
    psi: Array  # the ψ-transform of the views' product, at which each ridge applies
    gains: Array  # a true score's excess leverage over the mean one, if the filters were all 1

    @classmethod
    def of(cls, spectrum: Spectrum, n: float, ridge: float, floor: float = 0.0) -> "_Path":
        """For the matrix with the eigenvalues ``(e - floor) / (e + ridge)``."""
        kappas = _KAPPAS
        d = spectrum.filters(kappas)
        mean, shares = d @ spectrum.counts / n, d**2 @ spectrum.counts / n
        on_rows, excess = kappas * (1 - mean), mean - floor / kappas
        valid = (shares < 0.999) & (on_rows > ridge) & (excess > 0)
        valid[-1] = True
        psi = np.maximum.accumulate((excess * (on_rows - ridge) / (ridge + floor + 1e-12))[valid])
        gains = ((on_rows + floor) / kappas / excess)[valid]
        return cls(d[valid], shares[valid], psi.clip(1e-300), np.abs(gains))

    def at(self, psi: float) -> tuple[Array, float, float]:
        """The filters, the odds ``δ / (1 - δ)`` and the gain."""
        place = np.interp(math.log(psi), np.log(self.psi), np.arange(len(self.psi)))
        ends, part = [int(place), min(int(place) + 1, len(self.psi) - 1)], place % 1
        d, share, gain = (
            x[ends[0]] ** (1 - part) * x[ends[1]] ** part
            for x in (self.filters, self.shares, self.gains)
        )
        return d, share / (1 - share), gain


def _acting(
    spectra: Sequence[Spectrum], paths: Sequence[_Path], rho: float
) -> list[tuple[Array, float, float]]:
    """Each path where the product's top eigenvalue lies: at the signal, or at the noise's edge."""

    def excess(log_psi: float) -> float:
        d, odds, gains = zip(*(path.at(math.exp(log_psi)) for path in paths))
        signal = rho * np.array([s.signal @ x for s, x in zip(spectra, d)])
        strength = max(
            np.mean(np.log(np.multiply(gains, x) + 1e-300)) for x in (signal, np.sqrt(odds))
        )
        return float(2 * strength - math.log1p(math.exp(-log_psi)))

    low, high = -25.0, 25.0
    place = (
        low
        if excess(low) > 0
        else high
        if excess(high) < 0
        else optimize.brentq(excess, low, high, xtol=1e-3)
    )
    return [path.at(math.exp(place)) for path in paths]


def held_out_correlation(spectra: Sequence[Spectrum], rho: float, n: float) -> float:
    """The mean correlation of the fitted scores on new rows, if the true ones have ``rho``."""
    return mean_correlation(rho, fitted_cosines(spectra, rho, n))


def mean_correlation(rho: float, cosines: Array) -> float:
    m = len(cosines)
    return float(rho * (cosines.sum() ** 2 - cosines @ cosines) / (m * (m - 1)))


def with_the_others(rho: float, cosines: Array) -> Array:
    """The squared correlation of each view's true score with the sum of the others' fitted ones."""
    sums, squares = cosines.sum() - cosines, cosines @ cosines - cosines**2
    return np.asarray((rho * sums) ** 2 / (len(cosines) - 1 + rho * (sums**2 - squares)) + 1e-30)


def fitted_cosines(spectra: Sequence[Spectrum], rho: float, n: float) -> Array:
    """The cosines between fitted and true scores: the fixed point of ridge regressions."""
    paths = [_Path.of(s, n, ridge) for s, ridge in zip(spectra, _ridges(spectra, n))]
    sums = [
        (s.signal @ d, s.signal @ d**2, s.signal @ (1 - d) ** 2, odds)
        for s, (d, odds, _) in zip(spectra, _acting(spectra, paths, rho))
    ]
    (kept, squares, lost, odds), cosines = np.array(sums).T, np.ones(len(spectra))
    for _ in range(_STEPS):
        c = with_the_others(rho, cosines)
        before, cosines = cosines, kept * np.sqrt(c / (c * squares + (1 - c + c * lost) * odds))
        if np.abs(cosines - before).max() < 1e-5:
            break
    return cosines


def power(
    spectra: Sequence[Spectrum], rho: float, n: float, pairwise: bool, significance: float
) -> float:
    """That of the unshrunk test, on projectors with the signal and noise of the hat matrices."""
    widths, kept = np.array([s.width for s in spectra]), np.ones(len(spectra))
    if n < MIN_UNSHRUNK_RATIO * np.minimum(widths, n).sum():
        paths = [_tested_path(s, n, ridge) for s, ridge in zip(spectra, _ridges(spectra, n))]
        for i, (s, (d, odds, _)) in enumerate(zip(spectra, _acting(spectra, paths, rho))):
            # The filters' scale is arbitrary. This one matches their skewness, if a projector can.
            scale = max(
                s.counts @ d**3 / (s.counts @ d**2), s.signal @ d, min(2 * np.sqrt(odds), 1)
            )
            widths[i], kept[i] = n * odds / (odds + scale**2), np.sqrt(s.signal @ d / scale)
    source = np.where(np.eye(len(kept)), 1, rho * np.outer(kept, kept))
    sizes = widths.round().clip(1).astype(int)
    found = power_curve(sizes, source[None], pairwise, significance).at(n)
    if pairwise or len(spectra) == 2:
        return found
    # Projectors weigh all views alike, and so understate the test where a view is weak.
    strongest = np.argsort(kept**2 / np.sqrt(widths))[-2:]
    return max(found, power([spectra[i] for i in strongest], rho, n, False, significance))


def first_enough(enough: Callable[[float], bool], widths: float) -> float:
    """The least n that is enough. More rows can be worse for a while, as the shrinkage fades."""
    n = float(_FEWEST_ROWS)
    while not enough(n):
        if (n := n * (_SCAN if n < 10 * widths else 10)) > MOST_ROWS:
            return math.inf
    return fewest_rows(enough, _FEWEST_ROWS, n)


def _ridges(spectra: Sequence[Spectrum], n: float) -> list[float]:
    ranks = [int(min(s.width, n - 1)) for s in spectra]
    sizes = [s.width * s.noise_share(n) for s in spectra]
    return [c / (1 - c) for c in automatic_shrinkage(n, ranks, sizes)]


def _tested_path(spectrum: Spectrum, n: float, ridge: float) -> _Path:
    """The test flattens the eigenvalues of a view that has a dimension for every row."""
    if not (least := spectrum.interpolating_kappa(n)):
        return _Path.of(spectrum, n, ridge)
    share = spectrum.counts @ spectrum.filters(least) ** 2 / n
    # The least and the median eigenvalue, as for a Marchenko-Pastur law with that second moment.
    bulk = least / (1 - share) * np.array([(1 - np.sqrt(share)) ** 2, 1 - share / 3])
    lowest, median = bulk / (bulk + ridge)
    pole = lowest - BULK_WIDTHS * (median - lowest)
    return _Path.of(spectrum, n, ridge * pole / (pole - 1), bulk[0])
