from itertools import islice, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from subcca import GCCA, IntersectionFilter, datasets, hermite, metrics
from tests.checks import canonical_correlations

seeds = st.integers(0, 2**32).map(np.random.default_rng)
conditions = st.sampled_from([1, 30, 1000])
PRIORS = ["gaussian", "poisson", "binomial", "negative_binomial", "gamma", "hypergeometric"]
EXACT = np.degrees(1e-10)


@given(seeds, st.integers(1, 4), st.integers(0, 3), conditions)
def test_three_views_have_the_prescribed_spectra_and_are_recovered(rng, d, spare, condition):
    gains = rng.uniform(0.3, 0.97, (3, d))
    spectra = {(i, j): gains[i] * gains[j] for i, j in [(0, 1), (0, 2), (1, 2)]}
    population = datasets.three_views(spectra, d + spare, condition=condition, random_state=rng)
    for pair, spectrum in spectra.items():
        np.testing.assert_allclose(population.correlations[pair], np.sort(spectrum)[::-1])
    for model in (GCCA(d), IntersectionFilter(d, pairwise_ranks=d)):
        assert population.angles(model.fit(population.moments).weights_).max() < EXACT


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["nuclear", "sumcor", "ssqcor", "maxvar"])
@given(seeds, st.integers(2, 5), st.integers(1, 3), conditions)
def test_every_criterion_recovers_the_strongest_joint_sources(criterion, rng, m, k, condition):
    sources = {tuple(range(m)): [0.5, 0.9, 0.7], (0,): [0.99]}
    population = datasets.shared_sources(
        rng.integers(4, 9, m), sources, condition=condition, random_state=rng
    )
    model = GCCA(k, criterion=criterion).fit(population.moments)
    assert population.angles(model.weights_, k).max() < EXACT
    np.testing.assert_allclose(model.canonical_correlations_, [0.9, 0.7, 0.5][:k])


@pytest.mark.filterwarnings("ignore:.*assume Gaussian rows")
@given(seeds, st.integers(3, 5), conditions)
def test_the_filter_recovers_ranks_and_intersection_under_partly_shared_sources(rng, m, condition):
    sources = {tuple(range(m)): rng.uniform(0.2, 0.6, 2), (0, 1): [0.9], tuple(range(1, m)): [0.8]}
    population = datasets.shared_sources([6] * m, sources, condition=condition, random_state=rng)
    model = IntersectionFilter(max_angle=0).fit(population.moments)
    assert model.ranks_.tolist() == [2] * m
    assert all(model.pairwise_ranks_[pair] == len(t) for pair, t in population.correlations.items())
    assert population.angles(model.weights_).max() < EXACT
    np.testing.assert_allclose(model.eigengaps_, population.eigengaps)


@given(seeds, st.integers(2, 6), st.integers(2, 6))
def test_two_views_have_the_given_covariances_and_correlations(rng, p, q):
    covariances = [stats.wishart.rvs(w + 3, np.eye(w), random_state=rng) for w in (p, q)]
    population = datasets.two_views([0.4, 0.9], covariances, random_state=rng)
    S, (a, b) = population.moments.covariance, population.joint
    for found, given_covariance in zip((S[:p, :p], S[p:, p:]), covariances):
        np.testing.assert_allclose(found, given_covariance, atol=1e-10)
    np.testing.assert_allclose(np.abs(a.T @ S[:p, p:] @ b), np.diag([0.9, 0.4]), atol=1e-10)
    assert population.angles(GCCA(2).fit(population.moments).weights_).max() < EXACT


@pytest.mark.slow
@pytest.mark.parametrize("prior", PRIORS)
def test_rows_have_the_population_moments_under_every_prior(rng, prior):
    population = datasets.three_views([0.8, 0.5], (2, 3, 4), prior=prior, random_state=rng)
    sample = population.sample(200_000, rng)
    rows, S = np.hstack(sample.views), population.moments.covariance
    scale = np.sqrt(S.diagonal())
    assert np.abs(rows.mean(axis=0) / scale).max() < 0.012
    assert np.abs((np.cov(rows.T) - S) / np.outer(scale, scale)).max() < 0.02
    assert (stats.skew(sample.shared[:, 0]) > 0.1) == (prior not in ("gaussian", "hypergeometric"))
    model = GCCA(2).fit(sample.views)
    exact = population.angles(model.weights_)
    np.testing.assert_allclose(
        sample.angles(model.transform(sample.views)), exact, rtol=0.03, atol=1e-9
    )


@given(seeds, st.integers(1, 4))
def test_the_source_density_factorizes_in_canonical_coordinates(rng, shared):
    """MV's Lemma 1, for any loadings, with the uncorrelated coordinates as zeros."""
    loadings = rng.standard_normal((2, 4, shared))
    population = datasets.from_loadings(loadings, mixing="none")
    S, t = population.moments.covariance, np.pad(population.correlations[0, 1], (0, 4 - shared))
    first, second = population.pairwise[0, 1], population.pairwise[1, 0]
    maps = []
    for weights, covariance in zip((first, second), population.covariances):
        root = np.linalg.cholesky(covariance).T
        rest = np.linalg.qr(root @ weights, mode="complete")[0][:, shared:]
        maps.append(np.hstack([weights, np.linalg.solve(root, rest)]))
    x, y = population.sample(20, rng).sources
    factorized = hermite.joint_density(x @ maps[0], y @ maps[1], t) * abs(
        np.linalg.det(maps).prod()
    )
    density = stats.multivariate_normal(cov=S).pdf(np.hstack([x, y]))
    np.testing.assert_allclose(factorized, density, rtol=1e-8)


@pytest.fixture(scope="module")
def nonlinear():
    return datasets.three_views([0.85, 0.8, 0.75], mixing="nonlinear", random_state=0)


def test_nonlinear_mixing_is_invertible_and_defeats_a_linear_fit(rng, nonlinear):
    sample = nonlinear.sample(5000, rng)
    for mixing, view, source in zip(nonlinear.mixings, sample.views, sample.sources):
        np.testing.assert_allclose(mixing.invert(view), source, atol=1e-10)
        assert max(map(np.linalg.cond, mixing.layers)) < 1.3
    assert sample.angles(GCCA(3).fit_transform(sample.views)).min() > 15
    assert sample.angles(GCCA(3).fit_transform(sample.sources)).max() < 1e-9
    with pytest.raises(ValueError, match="nonlinear mixing"):
        nonlinear.angles(nonlinear.joint)


def test_cca_over_a_rich_class_ignores_the_mixing(rng):
    """MV's Lemma 6, where the class is exactly universal: every function of a discrete source."""
    population = datasets.from_loadings(
        [[[1.0], [0.0]], [[2.0], [1.0]]],
        prior=hermite.Binomial(2, 0.4),
        mixing="nonlinear",
        random_state=rng,
    )
    sample = population.sample(5000, rng)

    def indicators(rows):
        states = np.unique(rows.round(8), axis=0, return_inverse=True)[1].ravel()
        return np.eye(states.max() + 1)[states]

    observed, latent = ([indicators(x) for x in side] for side in (sample.views, sample.sources))
    on_views, on_sources = (GCCA(2).fit(side) for side in (observed, latent))
    np.testing.assert_allclose(on_views.canonical_correlations_, on_sources.canonical_correlations_)
    for a, b in zip(on_views.transform(observed), on_sources.transform(latent)):
        assert metrics.largest_angle(a, b) < 1e-8
    linear = [canonical_correlations(*side)[0] for side in (sample.views, sample.sources)]
    assert abs(linear[0] - linear[1]) > 1e-3


def test_nonlinear_cca_finds_the_linear_sources_under_dominance(rng, nonlinear):
    """MV's Theorem 5.2, with cubic polynomials of the unmixed views as the function class."""
    sample = nonlinear.sample(100_000, rng)
    degrees = [d for d in product(range(4), repeat=3) if 0 < sum(d) <= 3]
    features = [
        hermite.multivariate(m.invert(x), degrees) for m, x in zip(nonlinear.mixings, sample.views)
    ]
    assert sample.angles(GCCA(3).fit_transform(features)).max() < 15


def test_seeds_repeat_and_a_stream_moves_on(nonlinear):
    first, second = islice(nonlinear.stream(8, 1), 2)
    again = datasets.three_views([0.85, 0.8, 0.75], mixing="nonlinear", random_state=0)
    np.testing.assert_array_equal(again.sample(8, 1).views, first.views)
    assert not np.isin(first.views, second.views).any()


def test_a_missed_dimension_is_a_right_angle(rng):
    population = datasets.three_views([0.8, 0.5], 4, random_state=rng)
    weights = [truth[:, :1] for truth in population.joint]
    np.testing.assert_allclose(population.angles(weights), 90)
    assert population.angles(weights, 1).max() < EXACT


def test_a_source_for_one_pair_only():
    population = datasets.three_views({(0, 1): [0.5, 0.8], (0, 2): [0.5], (1, 2): [0.5]})
    assert [truth.shape[1] for truth in population.joint] == [1, 1, 1]
    np.testing.assert_allclose(population.correlations[0, 1], [0.8, 0.5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: datasets.three_views({(0, 1): 0.9, (0, 2): 0.9, (1, 2): 0.5}),
            r"view 0 would.*\(1, 2\) above 0.81",
        ),
        (lambda: datasets.three_views({(0, 1): 0.5, (0, 2): 0.5, (1, 2): 0}), "so does the third"),
        (lambda: datasets.three_views({(0, 1): 0.5}), "needs the keys"),
        (lambda: datasets.three_views([1.0]), r"must be in \[0, 1\)"),
        (lambda: datasets.three_views([0.5], prior="cauchy"), "prior must be one of"),
        (lambda: datasets.shared_sources((1, 3), {(0, 1): [0.5, 0.4]}), "View 0 sees 2 sources"),
        (lambda: datasets.shared_sources((3, 3), {(0, 2): [0.5]}), "A view in sources"),
        (lambda: datasets.two_views([0.5], (np.ones((2, 2)), 3)), "view 0 is singular"),
    ],
)
def test_infeasible_populations_are_refused_with_the_reason(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("spectra", "message"),
    [([0.8, 0.8], "tie"), ({(0, 1): [0.8, 0.5], (0, 2): [0.6, 0.55], (1, 2): [0.55, 0.8]}, "rank")],
)
def test_strongest_directions_that_are_not_defined_are_refused(spectra, message):
    population = datasets.three_views(spectra, 4, random_state=0)
    with pytest.raises(ValueError, match=message):
        population.angles(population.joint, 1)


def test_exact_angles_survive_an_ill_conditioned_mixing():
    found = []
    for condition in (1, 1e9):
        population = datasets.three_views([0.8, 0.5], 4, condition=condition, random_state=0)
        found.append(population.angles(GCCA(2).fit(population.sample(500, 1).views).weights_))
    np.testing.assert_allclose(*found, atol=1e-3)
