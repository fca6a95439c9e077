import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from subcca import GCCA, datasets, metrics

seeds = st.integers(0, 2**32).map(np.random.default_rng)
degrees = st.sampled_from([0, 1e-8, 1e-4, 1, 30, 45, 60, 90 - 1e-8, 90])


def at_angles(angles, extra):
    """Orthonormal columns at these angles; the estimate has some more, orthogonal to the rest."""
    k, radians = len(angles), np.radians(angles)
    axes = np.eye(2 * k + extra + 1)
    turned = axes[:, :k] * np.cos(radians) + axes[:, k : 2 * k] * np.sin(radians)
    return np.hstack([turned, axes[:, 2 * k : 2 * k + extra]]), axes[:, :k]


def remixed(rng, columns):
    k = columns.shape[1]
    return columns @ (np.eye(k) + rng.random((k, k)) / (2 * k)) * 10 ** rng.uniform(-8, 8, k)


@given(seeds, st.lists(degrees, min_size=1, max_size=4), st.integers(0, 2))
def test_angles_are_exact_from_scores_and_from_weights(rng, angles, extra):
    pair = [remixed(rng, columns) for columns in at_angles(angles, extra)]
    width, expected = len(pair[0]), sorted(angles, reverse=True)
    noise = rng.standard_normal((50, width))
    rows = linalg.orth(noise - noise.mean(axis=0))
    root = (np.eye(width) + rng.random((width, width)) / width) * 10 ** rng.uniform(-5, 5, width)
    scores = [(rows + rng.random(width)) @ columns for columns in pair]
    weights = [np.linalg.solve(root, columns) for columns in pair]
    for found in (
        metrics.principal_angles(*scores),
        metrics.principal_angles(*scores[::-1]),
        metrics.principal_angles(*weights, root.T @ root),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-11, rtol=0)
    assert metrics.largest_angle(*scores) == pytest.approx(max(angles), abs=1e-11)
    assert metrics.mean_angle(*scores) == pytest.approx(np.mean(angles), abs=1e-11)


def test_a_collapsed_estimate_does_not_look_good(rng):
    truth = rng.standard_normal((40, 3))
    collapsed = np.column_stack([truth[:, 0], 2 * truth[:, 0], np.full(40, 0.1)])
    np.testing.assert_allclose(metrics.principal_angles(collapsed, truth), [90, 90, 0], atol=1e-10)
    assert metrics.largest_angle(truth[:, :0], truth) == 90
    assert metrics.largest_angle(truth[:, :2], truth) < 1e-10
    assert metrics.worst_case_loss(truth[:, :2], truth) == pytest.approx(1)


def explained(reduction, covariance, cross):
    """What least squares on the reduction explains of the responses in ``cross``."""
    inner = reduction.T @ cross
    return inner.T @ linalg.solve(reduction.T @ covariance @ reduction, inner)


@given(seeds, st.integers(1, 3), st.integers(1, 3))
def test_prediction_losses_are_those_of_least_squares(rng, k, k_estimate):
    covariance = stats.wishart.rvs(12, np.eye(7), random_state=rng)
    estimate, oracle = rng.standard_normal((7, k_estimate)), rng.standard_normal((7, k))

    def excess(span):
        """The eigenvalues of the excess loss, over responses in the span with variance 2.5."""
        unit = span @ linalg.inv(linalg.cholesky(span.T @ covariance @ span))
        gains = [explained(u, covariance, covariance @ unit) for u in (oracle, estimate)]
        return 2.5 * linalg.eigvalsh(gains[0] - gains[1])

    arguments = estimate, oracle, covariance
    assert metrics.worst_case_loss(*arguments, explained=2.5) == pytest.approx(excess(oracle).max())
    assert metrics.bayes_loss(*arguments, explained=2.5) == pytest.approx(excess(oracle).mean())
    anywhere = excess(np.eye(7)).max()
    assert metrics.non_oracle_loss(*arguments, explained=2.5) == pytest.approx(anywhere)


@given(seeds, st.integers(1, 3), st.integers(4, 8))
def test_cca_is_a_sufficient_reduction_for_any_response_of_the_shared_state(rng, k, width):
    loadings = [rng.standard_normal((p, k)) for p in (width, 5)]
    population = datasets.from_loadings(loadings, condition=30, random_state=rng)
    model, response = GCCA(k).fit(population.moments), rng.standard_normal((k, 1))
    for i, covariance in enumerate(population.covariances):
        cross = population.mixings[i].layers[0].T @ loadings[i] @ response
        everything = explained(np.eye(len(covariance)), covariance, cross)
        assert explained(model.weights_[i], covariance, cross) == pytest.approx(everything)
        other = rng.standard_normal(model.weights_[i].shape)
        assert explained(other, covariance, cross) < everything * (1 - 1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((9, 1)), np.ones((8, 1))), "same rows"),
        ((np.eye(3)[:, :2], np.eye(3)[:, 1:]), "pass their covariance"),
        ((np.ones(2), np.ones(2), np.eye(3)), "the covariance 3"),
        ((np.ones(2), np.ones(2), [[1, 2], [2, 1]]), "No data has this covariance"),
        ((np.full(9, np.nan), np.ones(9)), "estimate must be"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        metrics.principal_angles(*arguments)


def test_weights_that_give_a_constant_score_recover_nothing():
    assert metrics.largest_angle([3, -1], [0, 1], np.outer([0.1, 0.3], [0.1, 0.3])) == 90
