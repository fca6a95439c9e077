"""The standardized priors of MV's Appendix J, each with its orthonormal polynomials."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from subcca._base.checks import generator, integer, number, within
from subcca._base.kernels import Array

Shape = int | tuple[int, ...]

_ALWAYS_ACCURATE = 4  # the degree up to which checking is not worth its cost


class Prior(ABC):
    """A law of one coordinate, shifted and scaled to mean 0 and variance 1."""

    @property
    def max_degree(self) -> float:
        """The highest degree of polynomial: one less than the number of values the law takes."""
        return np.inf

    def sample(self, size: Shape, random_state: int | np.random.Generator | None = None) -> Array:
        """Independent standardized draws."""
        shape = tuple(integer("size", n, 0) for n in np.atleast_1d(size).tolist())
        return self.standardize(self._draw(generator(random_state), shape))

    def sample_lancaster(
        self,
        correlation: float,
        n: int,
        n_variables: int = 2,
        random_state: int | np.random.Generator | None = None,
    ) -> tuple[Array, Array]:
        """``n`` draws of variables of which any two are the Lancaster pair of ``coefficients``.

        Returns the variables, of shape (n, n_variables), and the part that they have in common,
        of shape (n,). Both are standardized.
        """
        t = number("correlation", correlation, 0, 1, "()")
        shape = integer("n", n, 0), integer("n_variables", n_variables)
        return self._lancaster(t, shape, generator(random_state))

    def standardize(self, raw: ArrayLike) -> Array:
        """``(raw - mean) / deviation``, for raw values such as counts."""
        centres, squares = self._recurrence(np.arange(2))
        return (np.asarray(raw) - centres[0]) / np.sqrt(squares[1])

    def polynomials(self, x: ArrayLike, degree: int) -> Array:
        """The orthonormal polynomials ``psi_0`` to ``psi_degree`` of standardized ``x``.

        They lie along a new last axis; ``psi_0 = 1`` and ``psi_1 = x`` (MV, Assumption 5).
        """
        points, top = within("x", x, -np.inf, ends="()"), self._degree(degree)
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._evaluate(points, top)
        if not np.isfinite(values).all():
            raise ValueError(f"The polynomials of degree {top} overflow here. Standardize x.")
        if top > _ALWAYS_ACCURATE:
            drift = np.abs(self._evaluate(points + 4 * np.spacing(points), top) - values)
            if (lost := ~(drift <= 1e-6 * np.maximum(np.abs(values), 1))).any():
                raise ValueError(
                    f"From degree {np.nonzero(lost)[-1].min()}, the polynomials of {self} at these "
                    "points depend on the last digit of x. Ask for a lower degree."
                )
        return values

    def _evaluate(self, points: Array, top: int) -> Array:
        centres, squares = self._recurrence(np.arange(max(top, 1) + 1))
        centres, steps = (centres - centres[0]) / np.sqrt(squares[1]), np.sqrt(squares / squares[1])
        values = np.ones((top + 1, *points.shape))
        for n in range(top):
            before = steps[n] * values[n - 1] if n else 0
            values[n + 1] = ((points - centres[n]) * values[n] - before) / steps[n + 1]
        return np.moveaxis(values, 0, -1)

    def coefficients(self, correlation: ArrayLike, degree: int) -> Array:
        """The Lancaster coefficients ``E[psi_n(u) psi_n(v)]`` for n = 0 to ``degree``.

        MV's Eq. 35 leaves them open. These are for the pair that adds independent parts to one
        part in common (Eagleson 1964). They lie along a new last axis.
        """
        t = within("correlation", correlation, 0, 1)[..., None]
        return self._coefficients(t, np.arange(self._degree(degree) + 1))

    def _degree(self, degree: int) -> int:
        return integer("degree", degree, 0, self.max_degree)

    @abstractmethod
    def _draw(self, rng: np.random.Generator, size: Shape) -> Array: ...

    @abstractmethod
    def _recurrence(self, n: Array) -> tuple[Array, Array]:
        """``a_n`` and ``b_n`` of the monic ``P_(n+1) = (raw - a_n) P_n - b_n P_(n-1)``."""

    @abstractmethod
    def _part(self, share: float) -> "Prior":
        """The law of a part of this one, which gives a pair that share of correlation."""

    def _lancaster(
        self, t: float, shape: tuple[int, int], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        part = self._part(t)
        common, own = part._draw(rng, shape[0]), self._part(1 - t)._draw(rng, shape)
        return self._sum(t, common[:, None], own), part.standardize(common)

    def _sum(self, t: float, common: Array, own: Array) -> Array:
        return self.standardize(common + own)

    def _coefficients(self, t: Array, n: Array) -> Array:
        return t**n


@dataclass(frozen=True)
class Gaussian(Prior):
    """The standard normal: Hermite polynomials, with coefficients ``t^n``."""

    def _draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.standard_normal(size)

    def standardize(self, raw: ArrayLike) -> Array:
        """Normal draws are standard already."""
        return np.asarray(raw, dtype=np.float64)

    def _recurrence(self, n: Array) -> tuple[Array, Array]:
        return 0 * n, n

    def _part(self, share: float) -> Prior:
        return self

    def _sum(self, t: float, common: Array, own: Array) -> Array:
        return np.sqrt(t) * common + np.sqrt(1 - t) * own


@dataclass(frozen=True)
class Poisson(Prior):
    """Charlier polynomials, with coefficients ``t^n``."""

    rate: float = 4.0

    def __post_init__(self) -> None:
        number("rate", self.rate, ends="()")

    def _draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.poisson(self.rate, size)

    def _recurrence(self, n: Array) -> tuple[Array, Array]:
        return n + self.rate, n * self.rate

    def _part(self, share: float) -> Prior:
        return Poisson(share * self.rate)


@dataclass(frozen=True)
class Gamma(Prior):
    """Laguerre polynomials; coefficients ``(t shape)_n / (shape)_n``, in rising factorials."""

    shape: float = 4.0

    def __post_init__(self) -> None:
        number("shape", self.shape, ends="()")

    def _draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.standard_gamma(self.shape, size)

    def _recurrence(self, n: Array) -> tuple[Array, Array]:
        return 2 * n + self.shape, n * (n + self.shape - 1)

    def _part(self, share: float) -> Prior:
        return Gamma(share * self.shape)

    def _coefficients(self, t: Array, n: Array) -> Array:
        return _rising_ratio(t * self.shape, self.shape, n)


@dataclass(frozen=True)
class NegativeBinomial(Prior):
    """Failures before ``successes`` successes: Meixner polynomials, and Gamma's coefficients."""

    successes: float = 4.0
    probability: float = 0.5

    def __post_init__(self) -> None:
        number("successes", self.successes, ends="()")
        number("probability", self.probability, 0, 1, "()")

    def _draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.negative_binomial(self.successes, self.probability, size)

    def _recurrence(self, n: Array) -> tuple[Array, Array]:
        r, p = self.successes, self.probability
        return (n + (n + r) * (1 - p)) / p, n * (n + r - 1) * (1 - p) / p**2

    def _part(self, share: float) -> Prior:
        return replace(self, successes=share * self.successes)

    def _coefficients(self, t: Array, n: Array) -> Array:
        return _rising_ratio(t * self.successes, self.successes, n)


@dataclass(frozen=True)
class Binomial(Prior):
    """Krawtchouk polynomials; the pair has ``t * trials`` trials in common, a whole number."""

    trials: int = 20
    probability: float = 0.3

    def __post_init__(self) -> None:
        integer("trials", self.trials)
        number("probability", self.probability, 0, 1, "()")

    @property
    def max_degree(self) -> float:
        return self.trials

    def _draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.binomial(self.trials, self.probability, size)

    def _recurrence(self, n: Array) -> tuple[Array, Array]:
        total, p = self.trials, self.probability
        return p * (total - n) + n * (1 - p), n * p * (1 - p) * (total + 1 - n)

    def _part(self, share: float) -> Prior:
        return replace(self, trials=self.trials - int(_unshared(np.array(share), self.trials)))

    def _coefficients(self, t: Array, n: Array) -> Array:
        return _rising_ratio(_unshared(t, self.trials) - self.trials, -self.trials, n)


@dataclass(frozen=True)
class Hypergeometric(Prior):
    """Marked items among ``draws`` from an urn: Hahn polynomials.

    The pair is two such samples from one urn that have a whole number of items in common.
    """

    items: int = 80
    marked: int = 24
    draws: int = 40

    def __post_init__(self) -> None:
        most = integer("items", self.items, 2) - 1
        integer("marked", self.marked, 1, most)
        integer("draws", self.draws, 1, most)

    @property
    def max_degree(self) -> float:
        return min(self.marked, self.draws, self.items - self.marked, self.items - self.draws)

    def _draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.hypergeometric(self.marked, self.items - self.marked, self.draws, size)

    def _recurrence(self, n: Array) -> tuple[Array, Array]:
        # Lanczos on the support: the closed form divides by zero at its ends.
        support = max(0, self.draws + self.marked - self.items) + np.arange(self.max_degree + 1)
        basis = [np.sqrt(stats.hypergeom.pmf(support, self.items, self.marked, self.draws))]
        squares = [0.0]
        for _ in n[1:]:
            vector, known = support * basis[-1], np.array(basis)
            for _ in range(2):
                vector -= (known @ vector) @ known
            squares.append(vector @ vector)
            basis.append(vector / np.sqrt(squares[-1]))
        return np.square(basis) @ support, np.array(squares)

    def _part(self, share: float) -> "Hypergeometric":
        return replace(self, draws=self.draws - int(self._own_draws(np.array(share))))

    def _lancaster(
        self, t: float, shape: tuple[int, int], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The parts come from one urn without replacement, so they are not independent."""
        part, (n, count) = self._part(t), shape
        own = self.draws - part.draws
        if (needed := part.draws + count * own) > self.items:
            raise ValueError(
                f"{count} samples with correlation {t:g} take {needed} items, and the urn has "
                f"{self.items}. Give the prior fewer draws for its items."
            )
        common = part._draw(rng, n)
        marked, counts = self.marked - common, np.empty(shape)
        for i in range(count):
            drawn = rng.hypergeometric(marked, self.items - part.draws - i * own - marked, own)
            marked, counts[:, i] = marked - drawn, common + drawn
        return self.standardize(counts), part.standardize(common)

    def _own_draws(self, t: Array) -> Array:
        return _unshared(t, self.draws * (self.items - self.draws) / self.items)

    def _coefficients(self, t: Array, n: Array) -> Array:
        # The eigenvalues of the Johnson scheme: these polynomials, when the marked are a sample.
        overlap = Hypergeometric(self.items, self.draws, self.draws)
        unshared = self._own_draws(t)[..., 0]
        at, same = (overlap.standardize(self.draws - count) for count in (unshared, 0))
        return overlap.polynomials(at, n[-1]) / overlap.polynomials(same, n[-1])


def _rising_ratio(top: Array, bottom: float, n: Array) -> Array:
    """``(top)_n / (bottom)_n`` for ``n = 0, 1, ...``."""
    steps = (top + n[:-1]) / (bottom + n[:-1])
    return np.concatenate([np.ones_like(top), np.cumprod(steps, axis=-1)], axis=-1)


def _unshared(t: Array, scale: float) -> Array:
    """How many trials or draws a pair of correlation ``t`` does not have in common."""
    count = (1 - t) * scale
    if np.abs(count - count.round()).max() > 1e-8:
        raise ValueError(
            "A pair under this prior shares a whole number of draws, so its correlation must be "
            f"1 minus a multiple of {1 / scale:.10g}. Round it, or change the prior's sizes."
        )
    return count.round()
