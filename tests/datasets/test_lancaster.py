import numpy as np
import pytest
from scipy import stats

from subcca import datasets, hermite

LAWS = {
    hermite.Gaussian(): stats.norm(),
    hermite.Poisson(3): stats.poisson(3),
    hermite.Gamma(4): stats.gamma(4),
    hermite.NegativeBinomial(4, 0.4): stats.nbinom(4, 0.4),
    hermite.Binomial(4, 0.3): stats.binom(4, 0.3),
    hermite.Hypergeometric(18, 5, 6): stats.hypergeom(18, 5, 6),
}
SOURCES = {(0, 1, 2): [0.75], (0, 2): [0.5, 0]}
ROWS = 60_000


def z_scores(first, second, expected):
    products = first[:, :, None] * second[:, None]
    return np.abs(products.mean(axis=0) - expected) / (products.std(axis=0) / ROWS**0.5 + 1e-12)


@pytest.fixture(scope="module", params=LAWS, ids=str)
def sample(request):
    population = datasets.lancaster_sources((3, 2, 2), SOURCES, prior=request.param, random_state=0)
    return population.sample(ROWS, 1)


def test_every_coordinate_has_the_law_of_the_prior(sample):
    law = LAWS[sample.population.prior]
    scales = np.sqrt(1 - np.array([0.75, 0.5, 0, 0.75, 0, 0.75, 0.5]))
    raw = (np.hstack(sample.sources) * scales * law.std() + law.mean()).round(9)
    for point in law.ppf(np.linspace(0.02, 0.98, 15)):
        assert np.abs((raw <= point).mean(axis=0) - law.cdf(point)).max() < 2.3 / ROWS**0.5
    if hasattr(law, "pmf"):
        assert law.pmf(raw).min() > 0


def test_every_pair_regresses_the_priors_polynomials_on_themselves(sample):
    """``E[psi_n(u) | v] = coefficient_n psi_n(v)``, which defines a Lancaster pair."""
    prior = sample.population.prior
    for i, j, column, t in [(0, 1, 0, 0.75), (0, 2, 0, 0.75), (1, 2, 0, 0.75), (0, 2, 1, 0.5)]:
        u, v = (prior.polynomials(sample.sources[a][:, column] * (1 - t) ** 0.5, 3) for a in (i, j))
        below = v[:, [1]] < [-0.5, 0, 1, np.inf]
        assert z_scores(u - v * prior.coefficients(t, 3), below, 0).max() < 5


def test_rows_have_the_populations_moments(sample):
    rows, population = np.hstack(sample.views), sample.population
    assert z_scores(rows, rows, population.moments.covariance).max() < 5
    assert z_scores(sample.shared, sample.shared, np.eye(3)).max() < 5
    np.testing.assert_allclose(population.correlations[0, 2], [0.75, 0.5])


@pytest.mark.parametrize(
    ("prior", "correlation", "message"),
    [
        ("binomial", 0.825, "multiple of 0.05"),
        ("hypergeometric", 0.825, "multiple of 0.05"),
        (hermite.Hypergeometric(18, 5, 12), 0.25, "take 21 items, and the urn has 18"),
    ],
)
def test_correlations_that_a_prior_cannot_have_are_refused(prior, correlation, message):
    with pytest.raises(ValueError, match=message):
        datasets.lancaster_sources([1] * 4, {(0, 1, 2, 3): [correlation]}, prior=prior)
