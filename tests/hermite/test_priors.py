import numpy as np
import pytest
from scipy import special, stats

from subcca import hermite

COUNTS = np.arange(400)
LAWS = [
    (hermite.Poisson(2.5), stats.poisson(2.5)),
    (hermite.Binomial(6, 0.3), stats.binom(6, 0.3)),
    (hermite.NegativeBinomial(2.5, 0.4), stats.nbinom(2.5, 0.4)),
    (hermite.Hypergeometric(20, 14, 9), stats.hypergeom(20, 14, 9)),
    (hermite.Gamma(2.5), stats.gamma(2.5)),
]


@pytest.mark.parametrize(("prior", "law"), LAWS)
def test_polynomials_are_orthonormal_under_their_prior(rng, prior, law):
    raw, weights = (
        (COUNTS, law.pmf(COUNTS)) if hasattr(law, "pmf") else special.roots_genlaguerre(20, 1.5)
    )
    x = (raw - law.mean()) / law.std()
    values = prior.polynomials(x, 6)
    np.testing.assert_allclose(prior.standardize(raw), x, atol=1e-10)
    np.testing.assert_allclose(values[:, 1], x)
    np.testing.assert_allclose((values.T * weights / weights.sum()) @ values, np.eye(7), atol=1e-9)
    draws = prior.sample(100_000, rng) * law.std() + law.mean()
    cuts = law.ppf([0.1, 0.5, 0.9])
    np.testing.assert_allclose(
        (draws[:, None] <= cuts + 1e-6).mean(axis=0), law.cdf(cuts), atol=0.007
    )


def summed(common, own):
    """The joint law of two sums with one term in common, from the terms' laws on 0, 1, ..."""
    shifted = np.array([np.roll(np.pad(own, (0, len(common))), at) for at in range(len(common))])
    return (shifted.T * common) @ shifted


def overlapping_samples(items, marked, draws, common):
    law = np.zeros((draws + 1, draws + 1))
    own = draws - common
    for both, first, second in np.ndindex(common + 1, own + 1, own + 1):
        counts = [both, first, second, marked - both - first - second]
        sizes = [common, own, own, items - common - 2 * own]
        law[both + first, both + second] += special.comb(sizes, counts).prod()
    return law / law.sum()


@pytest.mark.parametrize(
    ("prior", "t", "law"),
    [
        (
            hermite.Poisson(4),
            0.75,
            summed(stats.poisson(3).pmf(COUNTS), stats.poisson(1).pmf(COUNTS)),
        ),
        (
            hermite.Binomial(8, 0.3),
            0.75,
            summed(*(stats.binom(n, 0.3).pmf(range(9)) for n in (6, 2))),
        ),
        (
            hermite.NegativeBinomial(4, 0.5),
            0.75,
            summed(*(stats.nbinom(r, 0.5).pmf(COUNTS) for r in (3, 1))),
        ),
        (hermite.Hypergeometric(20, 7, 10), 0.6, overlapping_samples(20, 7, 10, 8)),
    ],
)
def test_lancaster_coefficients_diagonalize_the_pair(prior, t, law):
    values = prior.polynomials(prior.standardize(np.arange(len(law))), 4)
    coefficients = prior.coefficients(t, 4)
    assert coefficients[:2] == pytest.approx([1, t])
    np.testing.assert_allclose(values.T @ law @ values, np.diag(coefficients), atol=1e-8)


def test_gamma_coefficients_diagonalize_the_pair():
    prior = hermite.Gamma(4)
    (common, a), (own, b) = (special.roots_genlaguerre(10, shape - 1) for shape in (3, 1))
    given_common = np.einsum(
        "cod,o->cd", prior.polynomials(prior.standardize(common[:, None] + own), 4), b
    )
    moments = (given_common.T * a / a.sum()) @ given_common
    np.testing.assert_allclose(moments, np.diag(prior.coefficients(0.75, 4)), atol=1e-10)


def test_dominance_depends_on_the_prior():
    t = [0.8, 0.65]
    priors = hermite.Binomial(20), hermite.Gaussian(), hermite.Gamma(4)
    ratios = [hermite.lancaster_dominance(prior.coefficients(t, 4)) for prior in priors]
    assert ratios[0] > ratios[1] > 1 > ratios[2]
    assert hermite.lancaster_dominance([[1, 0.9, 0], [1, -0.8, 0], [1, 0.36, 0]]) == pytest.approx(
        0.5
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hermite.Poisson(0.1).polynomials(-(0.1**0.5), 20), "last digit"),
        (lambda: hermite.Poisson([1, 2]), "single number"),
        (lambda: hermite.Poisson(0), "rate must be in"),
        (lambda: hermite.Hypergeometric(10, 10, 3), "marked must be in"),
        (lambda: hermite.Binomial(3).polynomials(0, 4), r"degree must be in \[0, 3\]"),
        (lambda: hermite.Binomial(4).coefficients(0.6, 2), "multiple of 0.25"),
        (lambda: hermite.lancaster_dominance([[0.8, 0.64]]), "start at degree 0"),
    ],
)
def test_impossible_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
