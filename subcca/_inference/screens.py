"""Ranks without resampling, by Tracy-Widom's law and the scores' kurtosis (docs/inference.md)."""

from functools import cached_property, reduce

import numpy as np
from scipy.linalg import block_diag

from subcca._base.kernels import Array
from subcca._base.linalg import singular_values, spans, spectral_norms, top_singular
from subcca._data.resampling import MOST_COPIED_CELLS
from subcca._data.sign_flips import FoldFlips
from subcca._inference.comparison import Comparison
from subcca._inference.null import noise_threshold, noise_thresholds
from subcca._spectral.whitening import shrunk_whitener

_FEWEST_ROWS, _SUBSAMPLE, _TALL_ROWS = 100, 4000, 30_000
# How many later components show the kurtosis of the noise. Tall rows need fewer.
_NEIGHBOURS, _TALL_NEIGHBOURS = 15, 7
# A kurtosis is excused this many standard errors, up to a limit. The rest counts this many times.
_EXCUSED_ERRORS, _MOST_EXCUSED, _TAIL_MARGIN = 2.0, 0.2, 2.0
_UNEVEN = 0.08  # the excess kurtosis of one side from which reweighting its rows gains power
_HALVES_MARGIN = 3  # in standard deviations of the three ways to pair four folds


class Screen:
    """Limits on the rank of a comparison, from its canonical correlations."""

    _corrections = 1.0, 1.0  # the least and the most that the thresholds are to be raised

    def __init__(self, comparison: Comparison, level: float) -> None:
        self.comparison, self.level, self.moments = comparison, level, comparison.moments
        self.p, self.q = comparison.p, comparison.q
        self._vectors: tuple[Array, Array] | None = None

    def limits(self, known: int, ceiling: int) -> tuple[int, int]:
        """Return the least and the most that the rank can be, within these."""
        passed = self.values > self._thresholds * self._corrections[0]
        ceiling = known + _leading_passes(passed[known:ceiling])
        if ceiling > known and (quarters := self.comparison.resampler.quarters) is not None:
            passed = self.values > self._thresholds * self._inflation(quarters)
            ceiling = known + _leading_passes(passed[known:ceiling])
            return ceiling, ceiling
        if ceiling == known or self.comparison.resampler.assume_gaussian(self.p + self.q):
            return ceiling, ceiling
        count = max(_SUBSAMPLE, 40 * (self.p + self.q))
        if self.moments.n > 2 * count or self.moments.n < _FEWEST_ROWS:
            known += _leading_passes(self._pass_strict_test(known, ceiling, count))
        if known == ceiling or self.moments.n < _FEWEST_ROWS:
            return known, ceiling
        return self._by_kurtosis(known, ceiling)

    @cached_property
    def values(self) -> Array:
        """The singular values of ``cross``. One inverse gives those of each view with the rest."""
        c = self.comparison
        if len(c.others) == len(c.R.sizes) - 1 > 2 and (precision := c.stage.precision) is not None:
            squares = 1 - 1 / np.linalg.eigvalsh(precision[c.span, c.span])
            return np.sqrt(squares[::-1][: self.q].clip(0))
        return singular_values(self.cross)

    @cached_property
    def cross(self) -> Array:
        c = self.comparison
        if len(c.others) == 1:
            return c.R[c.view, c.others[0]]
        return c.R.matrix[c.span][:, c.rest] @ c.whitener

    def _directions(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Return singular vectors as directions in ``z``."""
        c = self.comparison
        return left, right if len(c.others) == 1 else c.whitener @ right

    @cached_property
    def _thresholds(self) -> Array:
        """What Gaussian noise reaches at each step."""
        found = noise_thresholds(self.moments.effective_n, self.p, self.q, self.level)
        return found[: len(self.values)]

    def _inflation(self, quarters: Array) -> float:
        """Return how far these rows' noise exceeds that of Gaussian rows.

        One half's cross-products less the other's have all of the noise, and none of the signal.
        """
        c = self.comparison
        terms = FoldFlips(quarters, c.span, c.rest, c.whitener, centred=True).terms
        draws = spectral_norms(terms[:1] + terms[1:]) * np.sqrt(3) / (self.moments.n - 1)
        median = noise_threshold(self.moments.effective_n, self.p, self.q, 0.5)
        return max(float((draws.mean() + _HALVES_MARGIN * draws.std(ddof=1)) / median), 1.0)

    def _pass_strict_test(self, start: int, stop: int, count: int) -> Array:
        """Return which components pass at ``level / 10`` on a subsample, with n divided by 2κ."""
        if not (scores := self._scores(start, stop, count)):
            return np.zeros(0, bool)
        # Scores have variance 1 overall. Less means that the subsample missed their largest rows.
        correlations, kurtosis = _own_kurtoses(*scores, least_variance=1)
        share = len(scores[0]) / self.moments.n / (2 * np.maximum(kurtosis, 1))
        effective_n = share * self.moments.effective_n
        return correlations > noise_threshold(effective_n, self.p, self.q, self.level / 10)

    def _by_kurtosis(self, known: int, ceiling: int) -> tuple[int, int]:
        """Test again, with n divided by the cross-kurtosis of the scores on all rows.

        That is ``κ = mean(u² v²) / (1 + 2 r²)``. It is 1 for Gaussian rows, and large where a few
        rows make a correlation.
        """
        is_tall, rows = self.moments.n >= _TALL_ROWS, self.moments.n - self.moments.confound_df
        size = 1 + (_TALL_NEIGHBOURS if is_tall else _NEIGHBOURS)
        if (found := self._kurtoses(known, ceiling, size)) is None:
            return known, ceiling
        # A threshold grows no faster than the root of the kurtosis, or of Kish's design effect.
        (kurtoses, count), (low, high) = found, self._corrections
        margins = (self.values / self._thresholds / high)[known:ceiling] ** 2
        margins *= rows / self.moments.effective_n
        least, worst = rows / self.moments.effective_n, 1 + _TAIL_MARGIN * (kurtoses.max() - 1)
        for at in np.flatnonzero(margins <= max(worst, least)).tolist():
            margin = margins[at]
            near = kurtoses[:, at : at + size, at : at + size]
            excess = _excess(near.sum(axis=0) / len(near), count)
            looks_gaussian = excess < _EXCUSED_ERRORS * 2 / (count * near[0].size) ** 0.5
            if margin > max(1 + excess * (1 if looks_gaussian else _TAIL_MARGIN), least):
                continue
            is_final = looks_gaussian and high - low < min(self.p, self.q) ** (-2 / 3) / 16
            if is_tall and not is_final:  # resampling would take another pass over the rows
                is_final = margin * (high / low) ** 2 < np.median(near.mean(axis=(1, 2)))
            return known + at, known + at if is_final else ceiling
        return ceiling, ceiling

    def _kurtoses(self, known: int, ceiling: int, size: int) -> tuple[Array, int] | None:
        """Return κ between these components and the next few; and how many rows gave it.

        A component's own is from all rows, as a subsample may miss the few that make it.
        """
        n, stop = self.moments.n, min(ceiling + size - 1, len(self.values))
        if n * (ceiling - known) > MOST_COPIED_CELLS // 4:
            return None
        if not (scores := self._scores(known, stop, _TALL_ROWS // 2)):
            return None
        kurtoses, steps = _cross_kurtoses(*scores), np.arange(ceiling - known)
        if len(scores[0]) < n and (every := self._scores(known, ceiling, n)):
            kurtoses[:, steps, steps] = _own_kurtoses(*every)[1]
        return kurtoses, len(scores[0])

    def _scores(self, start: int, stop: int, count: int) -> tuple[Array, Array] | None:
        """Return both sides' scores of these components, for about ``count`` rows."""
        if self._vectors is None or self._vectors[0].shape[1] < stop:
            self._vectors = top_singular(self.cross, min(stop + _NEIGHBOURS, len(self.values)))[::2]
        c, (left, right) = (
            self.comparison,
            self._directions(*(x[:, start:stop] for x in self._vectors)),
        )
        places = spans(c.R.sizes[j] for j in c.others)
        directions = {c.view: left} | {j: right[span] for j, span in zip(c.others, places)}
        scores = c.resampler.row_scores(directions, count)
        return (scores[0], reduce(np.add, scores[1:])) if scores else None


class RidgeScreen(Screen):
    """The same in the ridge metric, whose null is near that of fewer columns without shrinkage."""

    def __init__(self, comparison: Comparison, level: float) -> None:
        super().__init__(comparison, level)
        c, maps = comparison, comparison.whitening.maps
        self._maps = [maps[c.view], maps[c.others[0]]]
        self.cross = c.whitening.blocks[c.view, c.others[0]]
        covariances = [to_z.T @ to_z for to_z in self._maps]
        ceilings = [c.whitening.shrinkage[i] for i in (c.view, c.others[0])]
        if len(c.others) > 1:
            to_z, ceilings[1] = block_diag(*(maps[j] for j in c.others)), c.q / c.moments.n
            covariance = to_z.T @ c.R.of(c.others).matrix @ to_z
            again = shrunk_whitener(covariance, ceilings[1])
            self._maps[1], covariances[1] = to_z @ again, again.T @ covariance @ again
            self.cross = c.whitening.blocks.matrix[c.span][:, c.rest] @ again
        m1, m2, m3 = np.transpose(
            [(H.trace(), np.vdot(H, H), np.vdot(H.T @ H, H)) for H in covariances]
        )
        (self.p, self.q), self._scale = m1**2 / m2, np.sqrt(np.prod(m2 / m1))
        # The edge of a free product of the two spectra, to first order in their variances.
        y = m1**2 / m2 / self.moments.effective_n
        t = (y.prod() + np.sqrt(np.prod(y * (1 - y)))) / (1 - y.sum())
        correction = float(np.sum((m3 * m1 / m2**2 - 1) * t**2 / (y * (t + y))) / 2)
        self._corrections = 1 + correction / 2, 1 + correction
        # A larger eigenvalue could stand out from that edge, whatever the other side is.
        self.applies = bool((m1 / m2 < (1 - np.array(ceilings)) * (1 + 0.8 * y / t)).all())

    def limits(self, known: int, ceiling: int) -> tuple[int, int]:
        size = min(self.p, self.q)
        if not self.applies or known >= (last := int(0.8 * size)):
            return known, ceiling
        least, most = super().limits(known, min(ceiling, last))
        # Resampling may find more: once many removals change the spectra, or by reweighting rows.
        is_final = most == ceiling or (most < size / 4 and self._has_even_rows(most))
        return least, most if is_final else ceiling

    def _has_even_rows(self, step: int) -> bool:
        stop = min(step + _NEIGHBOURS, len(self.values))
        for side in self._scores(step, stop, _SUBSAMPLE // 4) or ():
            covariance, lengths = side.T @ side / len(side), np.vecdot(side, side)
            gaussian = covariance.trace() ** 2 + 2 * np.vdot(covariance, covariance)
            if lengths @ lengths / len(side) > (1 + _UNEVEN) * gaussian:
                return False
        return True

    @cached_property
    def values(self) -> Array:
        return singular_values(self.cross)

    def _directions(self, left: Array, right: Array) -> tuple[Array, Array]:
        return self._maps[0] @ left, self._maps[1] @ right

    def _pass_strict_test(self, start: int, stop: int, count: int) -> Array:
        return np.zeros(0, bool)

    @cached_property
    def _thresholds(self) -> Array:
        steps = np.arange(len(self.values)).clip(max=min(self.p, self.q) - 1)
        n = self.moments.effective_n
        return self._scale * noise_threshold(n - steps, self.p - steps, self.q - steps, self.level)


def _own_kurtoses(u: Array, v: Array, least_variance: float = 1e-50) -> tuple[Array, Array]:
    """Return r and κ of each column of ``u`` with the same one of ``v``."""
    variances = np.maximum(_means(u, u), least_variance) * np.maximum(_means(v, v), least_variance)
    correlations, products = (_means(u, v) / np.sqrt(variances)).clip(-1, 1), u * v
    return correlations, _means(products, products) / variances / (1 + 2 * correlations**2)


def _cross_kurtoses(u: Array, v: Array) -> Array:
    """Return κ of each column of ``u`` with each of ``v``, in each third of the rows."""
    covariance = u.T @ v / len(u)
    u, v = np.square(u, out=u), np.square(v, out=v)
    ones = np.full(len(u), 1 / len(u))
    gaussian = np.outer(ones @ u, ones @ v) + 2 * covariance**2 + 1e-100
    return np.array([u[i::3].T @ v[i::3] for i in range(3)]) * (3 / len(u)) / gaussian


def _excess(kurtoses: Array, n: float) -> float:
    """Return how far κ exceeds 1: overall or, beyond chance, with the first component."""
    excused = min(_EXCUSED_ERRORS * 2 / np.sqrt(n), _MOST_EXCUSED)
    line = max(kurtoses[0].mean(), kurtoses[:, 0].mean()) - excused / np.sqrt(len(kurtoses))
    return float(max(kurtoses.mean(), line, kurtoses[0, 0] - excused)) - 1


def _means(a: Array, b: Array) -> Array:
    """Return the mean of each column of ``a * b``."""
    return np.einsum("ij,ij->j", a, b) / len(a)


def _leading_passes(passed: Array) -> int:
    """How many tests pass before the first that fails."""
    return int(np.logical_and.accumulate(passed).sum())
