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


class Spectrum(NamedTuple):
    """A standardized view's principal components, and where its true score lies among them."""

    variances: Array
    counts: Array  # how many components have each variance
    signal: Array  # the share of the true score that those hold

    @property
    def width(self) -> float:
        return float(self.counts.sum())

    def filters(self, kappa: float) -> Array:
        """The share of each component that a ridge regression keeps."""
        return self.variances / (self.variances + kappa)

    def kappa(self, ridge: float, n: float) -> float:
        """The ridge that acts on the population, ``κ = ridge + κ Σ filters / n`` (Bach 2024)."""
        if ridge <= 0 and self.width <= n:
            return 0.0
        most = max(ridge, 0) + 2 * self.counts @ self.variances / n

        def excess(log_kappa: float) -> float:
            kappa = math.exp(log_kappa)
            return float(1 - ridge / kappa - self.counts @ self.filters(kappa) / n)

        return math.exp(optimize.brentq(excess, -60, math.log(most) + 0.1, xtol=1e-6))

    def noise_share(self, n: float) -> float:
        """The limit of the geometric mean by which automatic shrinkage is lowered."""

        def log_determinant(spectrum: Spectrum) -> float:
            kappa = spectrum.kappa(0, n)
            logs = spectrum.counts @ np.log(spectrum.variances + kappa)
            return float(logs + (n - self.width) * math.log(kappa or 1))

        flat = Spectrum(np.ones(1), np.array([self.width]), np.ones(1))
        share = math.exp((log_determinant(self) - log_determinant(flat)) / min(n, self.width))
        return min(max(share, LEAST_NOISE), 1.0)


def held_out_correlation(spectra: Sequence[Spectrum], rho: float, n: float) -> float:
    """The mean correlation of the fitted scores on new rows, if the true ones have ``rho``."""
    return mean_correlation(rho, fitted_cosines(lambda _: spectra, rho, n))


def mean_correlation(rho: float, cosines: Array) -> float:
    m = len(cosines)
    return float(rho * (cosines.sum() ** 2 - cosines @ cosines) / (m * (m - 1)))


def fitted_cosines(
    spectra_at: Callable[[Array], Sequence[Spectrum]], rho: float, n: float
) -> Array:
    """Each view's cosine between its fitted and true scores: the fixed point of ridge regressions.

    Each view regresses the sum of the others' scores, which has a squared correlation ``c`` with
    its own true one. The spectra may depend on those ``c``, but only in their signal.
    """
    spectra = spectra_at(np.ones(1))
    kappas = [s.kappa(ridge, n) for s, ridge in zip(spectra, _ridges(spectra, n))]
    shares = [
        min(s.counts @ s.filters(kappa) ** 2 / n, 1 - 1e-9) for s, kappa in zip(spectra, kappas)
    ]
    cosines = np.ones(len(spectra))
    for _ in range(_STEPS):
        sums, squares = cosines.sum() - cosines, cosines @ cosines - cosines**2
        c = (rho * sums) ** 2 / (len(cosines) - 1 + rho * (sums**2 - squares)) + 1e-30
        before, cosines = cosines, np.array([*map(_cosine, spectra_at(c), kappas, shares, c)])
        if np.abs(cosines - before).max() < 1e-5:
            break
    return cosines


def power(
    spectra: Sequence[Spectrum], rho: float, n: float, pairwise: bool, significance: float
) -> float:
    """That of the unshrunk test, on projectors with the signal and noise of the hat matrices."""
    kappas = [0.0] * len(spectra)
    if n < MIN_UNSHRUNK_RATIO * sum(min(s.width, n) for s in spectra):
        kappas = [_tested_kappa(s, ridge, n) for s, ridge in zip(spectra, _ridges(spectra, n))]
    filters = [s.filters(kappa) for s, kappa in zip(spectra, kappas)]
    widths = np.array([max(round(s.counts @ d**2), 1) for s, d in zip(spectra, filters)])
    kept = np.sqrt([s.signal @ d for s, d in zip(spectra, filters)])
    source = np.where(np.eye(len(kept)), 1, rho * np.outer(kept, kept))
    return power_curve(widths, source[None], pairwise, significance).at(n)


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


def _cosine(spectrum: Spectrum, kappa: float, share: float, c: float) -> float:
    d, signal = spectrum.filters(kappa), spectrum.signal
    noise = (1 - c + c * signal @ (1 - d) ** 2) * share / (1 - share)
    return float(signal @ d * np.sqrt(c / (c * signal @ d**2 + noise)))


def _tested_kappa(spectrum: Spectrum, ridge: float, n: float) -> float:
    """The test flattens the eigenvalues of a view that has a dimension for every row."""
    if spectrum.width <= n:
        return spectrum.kappa(ridge, n)
    least = spectrum.kappa(0, n)
    share = spectrum.counts @ spectrum.filters(least) ** 2 / n
    # The least and the median eigenvalue, as for a Marchenko-Pastur law with that second moment.
    bulk = least / (1 - share) * np.array([(1 - np.sqrt(share)) ** 2, 1 - share / 3])
    lowest, median = bulk / (bulk + ridge)
    pole = lowest - BULK_WIDTHS * (median - lowest)
    flattened = ridge * pole / (pole - 1)

    def excess(kappa: float) -> float:
        return float(kappa * (1 - spectrum.counts @ spectrum.filters(kappa) / n) - flattened)

    if flattened >= 0:
        return spectrum.kappa(flattened, n)
    # A negative ridge has two solutions, and the larger one counts.
    turn = optimize.minimize_scalar(excess, bounds=(0, least), method="bounded").x
    return float(optimize.brentq(excess, turn, least * 1.001) if excess(turn) < 0 else turn)
