import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

from benchmarks.simulate import gaussian_moments, mean_loss, nearly_joint, plain_gcca
from subcca import GCCA, IntersectionFilter, bounds, datasets, metrics, normalized_cross_covariances
from tests.checks import assert_rate_at_least

seeds = st.integers(0, 2**32).map(np.random.default_rng)
widths = st.tuples(st.integers(3, 12), st.integers(3, 12))
spectra = st.lists(st.floats(0.05, 0.99), min_size=2, max_size=2).map(lambda t: sorted(t)[::-1])


@pytest.mark.simulation
@settings(max_examples=10)
@given(seeds, widths, spectra, st.sampled_from([300, 10**4, 10**7]))
def test_the_gaussian_chain_covers_even_at_a_lax_level(rng, widths, spectrum, n):
    population = datasets.two_views(spectrum, widths, random_state=rng)
    true = normalized_cross_covariances(population.moments)[0, 1]
    covered = []
    for _ in range(40):
        moments = gaussian_moments(rng, population, n)
        error = linalg.norm(normalized_cross_covariances(moments)[0, 1] - true, 2)
        angles = population.angles(GCCA(2, shrinkage=0).fit(moments).weights_)
        bound = bounds.gaussian_subspace(n, widths, spectrum[1], 0.2)
        covered.append(
            error <= bounds.gaussian_concentration(n, widths, 0.2)
            and np.sin(np.radians(angles.max())) <= bound
        )
    assert_rate_at_least(covered, 0.8)


@pytest.mark.simulation
def test_the_gaussian_intersection_bound_covers_and_is_not_trivial(rng):
    population, n = nearly_joint(rng, 0.5), 10**7
    gaps = [population.correlations[0, j][-1] for j in (1, 2)]
    bound = bounds.gaussian_intersection(n, population.widths, gaps, population.eigengaps[0])
    model = IntersectionFilter(1, pairwise_ranks=2, weighting="uniform", max_angle=0)
    fits = (model.fit(gaussian_moments(rng, population, n)).weights_ for _ in range(60))
    assert bound < 0.3
    assert_rate_at_least([np.sin(np.radians(population.angles(w)[0])) <= bound for w in fits], 0.95)


@settings(max_examples=200)
@given(seeds, widths, st.floats(0.001, 0.6), st.floats(0, 1))
def test_the_deterministic_steps_of_the_chain_hold_at_their_extremes(rng, widths, eta, strength):
    """Distort a covariance by all that ``eta`` allows, and find the n that gives this ``eta``."""
    p, d = widths[0], sum(widths)
    n = 1 + ((np.sqrt(d) + np.sqrt(2 * np.log(2 / 0.05))) / eta) ** 2
    R = np.eye(*widths) * np.append(0.999 * strength, np.zeros(widths[1] - 1))
    root = linalg.sqrtm(np.block([[np.eye(p), R], [R.T, np.eye(d - p)]]))
    turn = stats.ortho_group.rvs(d, random_state=rng)
    S = root @ (turn * (1 + eta * rng.choice([-1, 1], d)) ** 2) @ turn.T @ root
    left, right = (linalg.inv(linalg.sqrtm(S[s, s]).real) for s in (slice(p), slice(p, d)))
    estimate = left @ S[:p, p:] @ right
    assert linalg.norm(estimate - R, 2) <= bounds.gaussian_concentration(n, widths)
    angle = metrics.largest_angle(
        left @ linalg.svd(estimate)[0][:, :1], np.eye(p)[:, :1], np.eye(p)
    )
    assert np.sin(np.radians(angle)) <= bounds.gaussian_subspace(n, widths, R[0, 0])


def test_the_default_constant_of_theorem_5_3_follows_from_the_gaussian_chain():
    n, width = np.geomspace(1, 1e9, 300)[:, None, None], np.array([1, 2, 10, 1000])[:, None]
    delta = [0.999, 0.05, 1e-3, 1e-30]
    for m in (2, 3, 50):
        proven = bounds.gaussian_concentration(n, [width] * m, delta)
        assert (bounds.concentration(n, width, m, delta) >= proven).all()
        assert proven.min() < 1e-3


@pytest.mark.simulation
@pytest.mark.parametrize("prior", ["gaussian", "binomial", "gamma"])
def test_concentration_has_the_rate_of_theorem_5_3(rng, prior):
    population = datasets.three_views([0.8, 0.5], 4, prior=prior, condition=1, random_state=rng)
    roots = [linalg.inv(linalg.sqrtm(covariance)) for covariance in population.covariances]
    true, ratios = normalized_cross_covariances(population.moments), []
    for n in (500, 32_000):
        errors = []
        for _ in range(30):
            views = [x @ root for x, root in zip(population.sample(n, rng).views, roots)]
            found = normalized_cross_covariances(views)
            errors.append(max(linalg.norm(found[pair] - true[pair], 2) for pair in true))
        assert_rate_at_least(np.less(errors, bounds.concentration(n, 4, 3)), 0.95)
        ratios.append(np.mean(errors) / bounds.concentration(n, 4, 3))
    assert ratios[0] == pytest.approx(ratios[1], rel=0.25)


@given(st.floats(0.01, 0.99), st.integers(1, 100), st.floats(0.01, 1))
def test_remark_4_is_the_least_sufficient_n(sine, width, gap):
    n = bounds.subspace_sample_size(sine, width, gap, 3)
    at, before = bounds.subspace([n, n - 1], width, gap, 3)
    assert at <= sine * (1 + 1e-12)
    assert before > sine * (1 - 1e-12)


def test_dominance_and_signal_to_noise():
    assert bounds.dominance_ratio([0.48, 0.8, 0]) == pytest.approx(0.75)
    np.testing.assert_allclose(bounds.dominance_gap([[0.8, 0.7], [0.8, 0.5]]), [0.06, -0.14])
    np.testing.assert_allclose(bounds.signal_to_noise([0, 0.6, 1]), [0, 0.36 / 0.64, np.inf])


@pytest.mark.simulation
@settings(max_examples=12)
@given(seeds, widths, spectra, st.sampled_from([5, 50, 5000]), st.integers(1, 2))
def test_sample_cca_lies_between_the_minimax_bounds(rng, widths, spectrum, crowding, k):
    strong, weak = spectrum[0], spectrum[1] * 0.98
    hardest = [strong] * k + [weak] * (min(widths) - k)
    population, n = datasets.two_views(hardest, widths, random_state=rng), crowding * sum(widths)
    truth = population.joint[0][:, :k], population.covariances[0]
    fits = [plain_gcca(gaussian_moments(rng, population, n), k) for _ in range(150)]
    for norm, loss, scale in (
        ("operator", metrics.worst_case_loss, 1),
        ("frobenius", metrics.bayes_loss, 2),
    ):
        losses = [scale * loss(weights, *truth) for weights in fits]
        slack = 3 * stats.sem(losses)
        assert np.mean(losses) - slack <= bounds.minimax_upper(n, widths, hardest, k, norm=norm)
        assert np.mean(losses) + slack >= bounds.minimax_lower(n, widths, hardest, k, norm=norm)


def test_minimax_formulas_and_their_sample_size():
    problem, rate = ((10, 30), [0.9, 0.8, 0.6], 2), 0.36 * 0.64 / 0.04
    ones = {"first_constant": 1, "second_constant": 1}
    assert bounds.minimax_upper(1e5, *problem, **ones) == pytest.approx(rate * 1e-4 + 1e-4)
    frobenius = bounds.minimax_upper(1e5, *problem, norm="frobenius", **ones)
    assert frobenius == pytest.approx(rate * 8e-5 + 1e-4)
    assert bounds.minimax_lower(1e5, *problem, constant=1) == pytest.approx(rate * 8e-5)
    n = bounds.minimax_sample_size(*problem)
    assert bounds.minimax_upper(n, *problem, **ones) == pytest.approx(2 * rate * 10 / n, rel=1e-3)


@given(seeds, widths, spectra, st.integers(1, 2))
def test_kl_divergence_is_that_of_the_two_gaussians(rng, widths, spectrum, k):
    p, q = sorted(widths)
    left, right = np.eye(p), stats.ortho_group.rvs(q, random_state=rng)[:, :p]
    root = linalg.block_diag(*(np.eye(w) + 0.2 * rng.random((w, w)) for w in (p, q)))
    covariances, leading = [], []
    for turn in stats.ortho_group.rvs(p, size=2, random_state=rng):
        U, V = left @ turn, right @ turn
        R = (U * np.repeat(spectrum, [k, p - k])) @ V.T
        covariances.append(root @ np.block([[np.eye(p), R], [R.T, np.eye(q)]]) @ root.T)
        leading.append(U[:, :k] @ V[:, :k].T)
    ratio = linalg.solve(covariances[1], covariances[0])
    exact = 7 * (np.trace(ratio) - p - q - np.linalg.slogdet(ratio)[1]) / 2
    found = bounds.kl_divergence(7, *spectrum, linalg.norm(leading[0] - leading[1]))
    assert found == pytest.approx(exact, rel=1e-7, abs=1e-9)


@pytest.mark.simulation
@pytest.mark.parametrize("widths", [(40, 160), (160, 40)])
@pytest.mark.parametrize("correlation", [0.25, 0.7, 0.9])
def test_high_dimensional_limits(rng, widths, correlation):
    n, population = 500, datasets.two_views([correlation], widths, random_state=rng)
    found = []
    for _ in range(40):
        sample = population.sample(n, rng)
        model = GCCA(1, shrinkage=0).fit(sample.views)
        angles = (
            population.angles(model.weights_)[0],
            sample.angles(model.transform(sample.views))[0],
        )
        found.append([model.canonical_correlations_[0], *angles])
    top, new_rows, fitted_rows = np.median(found, axis=0)
    assert top == pytest.approx(bounds.limiting_correlation(n, widths, correlation), abs=0.015)
    if correlation < bounds.detection_threshold(n, widths):
        assert bounds.limiting_angle(n, widths, correlation) == 90
        assert new_rows > 75
    else:
        assert new_rows == pytest.approx(bounds.limiting_angle(n, widths, correlation), rel=0.08)
        in_sample = bounds.limiting_angle(n, widths, correlation, in_sample=True)
        assert fitted_rows == pytest.approx(in_sample, rel=0.08)


def test_the_limits_meet_at_the_threshold_and_reduce_to_the_first_order():
    threshold = bounds.detection_threshold(500, (40, 160))
    assert 89 < bounds.limiting_angle(500, (40, 160), threshold + 1e-7) < 90
    sine = np.sin(np.radians(bounds.limiting_angle(1e9, (1000, 30), 0.5)))
    assert sine**2 == pytest.approx(bounds.expected_loss(1e9, (1000, 30), [0.5], 1), rel=2e-3)


@pytest.mark.simulation
def test_expected_loss_counts_a_wider_first_view(rng):
    population = datasets.two_views([0.8, 0.6], (9, 2), random_state=rng)
    measured = mean_loss(rng, population, 10**6, 2, plain_gcca, 400)
    assert bounds.expected_loss(10**6, (9, 2), [0.8, 0.6], 2) == pytest.approx(measured, rel=0.1)


def test_failed_conditions_give_trivial_bounds():
    tie, fine = ((8, 8), [0.5, 0.5], 1), ((8, 8), [0.5, 0.2], 1)
    assert bounds.concentration(10, 5, constant=1e-6) == 2
    assert bounds.subspace(1e12, 5, bounds.dominance_gap([0.9, 0.5])) == 1
    assert bounds.subspace_sample_size(0.1, 5, 0) == np.inf
    assert bounds.gaussian_concentration([1, 10], (5, 5)).tolist() == [2, 2]
    assert bounds.gaussian_intersection(1e12, (5, 5, 5), 0.5, 0) == 1
    assert bounds.minimax_upper(1e9, *tie) == bounds.expected_loss(1e9, *tie) == 1
    assert (
        bounds.minimax_upper(20, *fine, norm="frobenius", first_constant=0, second_constant=0) == 2
    )
    assert bounds.minimax_lower(1e3, *tie) == 0
    assert bounds.expected_loss(16, *fine) == 1
    assert bounds.minimax_sample_size((100, 2), [0.8, 0.79], 1) == np.inf
    assert bounds.minimax_sample_size((3, 8), [0.5, 0.2], 2) == np.inf
    assert bounds.detection_threshold([10, 16], (8, 8)).tolist() == [1, 1]
    assert bounds.limiting_correlation(10, (8, 8), 0) == 1
    assert bounds.limiting_angle(5, (8, 8), 1) == 90


@pytest.mark.parametrize(
    "bound",
    [
        lambda n, p, k: bounds.expected_loss(n, (p, 9), [0.9, 0.6, 0.3], k),
        lambda n, p, k: bounds.minimax_upper(n, (p, 9), [0.9, 0.6, 0.3], k, norm="frobenius"),
        lambda n, p, k: bounds.minimax_lower(n, (p, 9), [0.9, 0.6, 0.3], k),
        lambda n, p, k: bounds.minimax_sample_size((p, n), [0.9, 0.6, 0.3], k),
        lambda n, p, k: bounds.subspace(n, p, k / 4),
        lambda n, p, k: bounds.gaussian_subspace(n, (p, 9, k), k / 4),
        lambda n, p, k: bounds.gaussian_intersection(n, (p, 9, 4), [0.5, 0.6], k / 4),
        lambda n, p, k: bounds.limiting_angle(n, (p, 9), k / 4),
    ],
)
def test_scalar_arguments_broadcast(bound):
    grid = np.ix_([50, 10**7], [3, 6, 20], [1, 2, 3])
    np.testing.assert_allclose(bound(*grid), np.vectorize(bound)(*grid))
    assert isinstance(bound(10**7, 6, 1), float)


def test_more_correlations_than_columns_are_refused():
    with pytest.raises(ValueError, match="width 2 has no more canonical correlations"):
        bounds.expected_loss(100, (2, 5), [0.9, 0.5, 0.3], 1)


@pytest.mark.simulation
def test_the_printed_lower_bound_fails_for_the_wider_view(rng):
    n, widths, spectrum = 10**9, (100, 2), [0.8, 0.79]
    population = datasets.two_views(spectrum, widths, random_state=rng)
    measured = mean_loss(rng, population, n, 1, plain_gcca, 100)
    printed = bounds.minimax_lower(n, (100, 100), spectrum, 1)
    assert bounds.minimax_lower(n, widths, spectrum, 1) < measured < printed / 5


@pytest.mark.parametrize("shape", [(4,), (1,), (2, 4), (0,)])
@pytest.mark.parametrize(
    "formula",
    [
        bounds.dominance_ratio,
        bounds.dominance_gap,
        lambda t: bounds.intersection(t / 10, 0.5),
        lambda t: bounds.gaussian_intersection(10**7, (3, 4, 5, 6), t, 0.5),
    ],
)
def test_lists_along_the_last_axis_may_be_stacked(rng, formula, shape):
    stack = rng.uniform(0.1, 0.9, (*shape, 3))
    expected = np.reshape([formula(row) for row in stack.reshape(-1, 3)], shape)
    np.testing.assert_array_equal(formula(stack), expected, strict=True)
