"""The rows that the default, shrunk fit needs, from a pilot's cross-validation."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize

from subcca._base.kernels import Array
from subcca._data.prepare import Data
from subcca._planning.pilot import Plan
from subcca._planning.plan import Goal
from subcca._planning.ridge import Spectrum, held_out_correlation, with_the_others

_MOST_CORRELATION = 0.9999


def plan_from_folds(
    data: Data, held_out: Array, squares: Array, training_share: float, goal: Goal, pairwise: bool
) -> Plan:
    """Plan for one component, from its ``held_out`` correlation, upper limit and lower limit.

    ``squares`` has, for each view, the sum of its columns' squared correlations with the others'
    out-of-fold score.
    """
    moments, n = data.moments, data.resampler.independent_n
    spectra = [
        _population(
            np.linalg.svdvals(f.root) ** 2,
            int(np.count_nonzero(f.scale)) if f.rank >= moments.effective_n - 2 else f.rank,
            n,
        )
        for f in moments.factors
    ]

    def scenario(correlation: float) -> tuple[float, float]:
        """The rows and the true correlation. A wrong placement of the signal asks for too many."""
        models = (
            _matched(spectra, squares, correlation, n * training_share, place)
            for place in (_at_one_variance, _spread)
        )
        rows, rho = min((goal.rows_with_shrinkage(*model, pairwise), model[1]) for model in models)
        return rows if math.isinf(rows) else math.ceil(rows * moments.n / n), rho

    ((best, rho), (low, _), (high, _)), reason = map(scenario, held_out), ""
    if math.isinf(best):
        reason = f"There is no plan: the pilot suggests a true correlation of only {rho:.2f}."
    elif math.isinf(high):
        reason = "The true correlation may be too weak for any number of rows."
    return Plan(
        best, min(low, best), max(high, best), np.array([rho]), reason, None, goal, shrunk=True
    )


def _population(values: Array, width: int, n: float) -> Spectrum:
    """The eigenvalues that stand out, less the noise in them, and one even bulk for the rest.

    That is Yata and Aoshima's (2012) noise reduction. The bulk matches two moments.
    """
    for count in range(len(values)):
        rest, rows = values[count:], max(n - 1 - count, 2)
        total = rest.sum()
        squares = max(rest @ rest - total**2 / rows, total**2 / (width - count))
        edge = (np.sqrt(squares / total) + np.sqrt(total / rows)) ** 2
        if rest[0] <= 1.05 * edge or count >= n / 2:
            break
    bulk = squares / total
    spikes = np.maximum(values[:count] - total / rows, bulk)
    counts = np.append(np.ones(count), (values.sum() - spikes.sum()) / bulk)
    return Spectrum(np.append(spikes, bulk), counts, np.zeros(count + 1))


def _matched(
    spectra: Sequence[Spectrum],
    squares: Array,
    held_out: float,
    n: float,
    place: Callable[[Spectrum, float], Spectrum],
) -> tuple[list[Spectrum], float]:
    """The spectra with their signal, and the true correlation, that give this held-out one.

    A true score that lies at a mean variance ``v`` has squared loadings that add up to ``v``. The
    others' fitted score shows a share of that, which follows from the held-out correlation.
    """

    def model(strength: float) -> tuple[list[Spectrum], float]:
        """Up to 1 that is the correlation. Past it, the signal moves to larger variances."""
        rho = min(strength, _MOST_CORRELATION)
        shown = with_the_others(rho, np.full(len(spectra), np.sqrt(min(held_out / rho, 1))))
        return [*map(place, spectra, squares / shown * 100 ** max(strength - 1, 0))], rho

    def excess(strength: float) -> float:
        return held_out_correlation(*model(strength), n) - held_out

    if held_out <= 0:
        return list(spectra), 0.0
    return model(optimize.brentq(excess, held_out / 2, 2, xtol=1e-3) if excess(2) > 0 else 2)


def _at_one_variance(spectrum: Spectrum, variance: float) -> Spectrum:
    """As a latent factor lies."""
    variances, counts, signal = spectrum
    variance = min(max(variance, min(variances[-1], 1)), 2 * variances[0])
    return Spectrum(np.append(variances, variance), np.append(counts, 0), np.append(signal, 1))


def _spread(spectrum: Spectrum, variance: float) -> Spectrum:
    """Over all components, in proportion to the power of their variances that gives this mean."""
    variances, counts, _ = spectrum
    shares = counts * (variances / variances[0]) ** np.linspace(0, 6, 121)[:, None]
    shares /= shares.sum(axis=1, keepdims=True)
    return spectrum._replace(signal=shares[np.abs(shares @ variances - variance).argmin()])
