import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

from subcca import bounds

seeds = st.integers(0, 2**32).map(np.random.default_rng)
sizes = st.floats(-4, 1).map(lambda exponent: 10**exponent)
norms = pytest.mark.parametrize("norm", ["operator", "frobenius"])
many = settings(max_examples=300)


def sine(a, b, norm="operator"):
    sines = linalg.svdvals(b - a @ (a.T @ b))
    return sines.max() if norm == "operator" else np.linalg.norm(sines)


def top(matrix, rank):
    return linalg.eigh(matrix)[1][:, -rank:]


def line(angle):
    return np.array([[np.cos(angle)], [np.sin(angle)]])


def mean_projector(bases):
    return np.mean([basis @ basis.T for basis in bases], axis=0)


@pytest.mark.slow
@norms
@many
@given(seeds, st.integers(1, 6), st.integers(1, 6), sizes)
def test_wedin_is_never_violated(norm, rng, height, width, size):
    true = rng.standard_normal((height, width))
    perturbed, rank = (
        true + size * rng.standard_normal(true.shape),
        rng.integers(min(true.shape)) + 1,
    )
    bound = bounds.wedin_from_matrices(true, perturbed, rank, norm=norm)
    for a, b in ((true, perturbed), (true.T, perturbed.T)):
        assert sine(linalg.svd(a)[0][:, :rank], linalg.svd(b)[0][:, :rank], norm) <= bound + 1e-12


@pytest.mark.slow
@norms
@many
@given(seeds, st.integers(1, 6), sizes)
def test_davis_kahan_is_never_violated(norm, rng, width, size):
    true, noise = (matrix + matrix.T for matrix in rng.standard_normal((2, width, width)))
    perturbed, rank = true + size * noise, rng.integers(width) + 1
    bound = bounds.davis_kahan_from_matrices(true, perturbed, rank, norm=norm)
    assert sine(top(true, rank), top(perturbed, rank), norm) <= bound + 1e-12


@pytest.mark.parametrize("bound", [bounds.wedin_from_matrices, bounds.davis_kahan_from_matrices])
@pytest.mark.parametrize(("norm", "factor"), [("operator", 1), ("frobenius", np.sqrt(2))])
@given(st.floats(0.01, 0.7))
def test_perturbation_bounds_are_approached(bound, norm, factor, angle):
    # The least perturbation that turns a vector by this angle all but closes the gap.
    true, turned = np.diag([2.0, 1.0]), line(angle)
    perturbed = 1.5 * np.eye(2) + np.cos(2 * angle) * (turned @ turned.T - np.eye(2) / 2)
    actual = sine(top(true, 1), top(perturbed, 1))
    assert actual == pytest.approx(np.sin(angle))
    assert bound(true, perturbed, 1, norm=norm) <= 2 * factor * actual * (1 + 1e-9)


@pytest.mark.parametrize("bound", [bounds.wedin_from_matrices, bounds.davis_kahan_from_matrices])
def test_the_factor_two_cannot_be_lowered(bound):
    true, swapped = np.diag([2.0, 1.0]), np.diag([1.499, 1.501])
    assert sine(top(true, 1), top(swapped, 1)) == 1 == bound(true, swapped, 1)
    assert linalg.norm(swapped - true, 2) < 0.502


@many
@given(seeds, st.integers(2, 5), st.integers(1, 3), sizes, sizes)
def test_the_intersection_bound_is_never_violated(rng, others, rank, size, spread):
    width = rank + 3
    joint, near = np.eye(width)[:, :rank], rng.standard_normal((width, 1))
    extras = [
        near + spread * rng.standard_normal((width, rng.integers(1, 3))) for _ in range(others)
    ]
    true = [linalg.orth(np.hstack([joint, extra])) for extra in extras]
    fitted = [linalg.orth(u + size * rng.random() * rng.standard_normal(u.shape)) for u in true]
    eigengap = max(1 - linalg.eigvalsh(mean_projector(true))[-rank - 1], 0)
    bound = bounds.intersection([min(sine(a, b), 1) for a, b in zip(true, fitted)], eigengap)
    assert sine(joint, top(mean_projector(fitted), rank)) <= bound + 1e-9


def planes(eigengap):
    """Two planes that meet in the first axis, with this eigengap."""
    half = np.arcsin(np.sqrt(eigengap))
    return [np.array([[1, 0], [0, np.cos(half)], [0, s * np.sin(half)]]) for s in (1, -1)]


def turned_towards_each_other(eigengap, angle):
    """The planes, turned so that they meet in a line at this angle from the first axis."""
    meet = np.array([np.cos(angle), np.sin(angle), 0])
    normals = [np.cross(*plane.T) for plane in planes(eigengap)]
    return [linalg.null_space([normal - (normal @ meet) * meet]) for normal in normals]


@given(st.floats(1e-4, 0.49), st.floats(1e-3, 1.5))
def test_the_intersection_bound_is_approached_within_two(eigengap, angle):
    true, fitted = planes(eigengap), turned_towards_each_other(eigengap, angle)
    actual = sine(np.eye(3)[:, :1], top(mean_projector(fitted), 1))
    assert actual == pytest.approx(np.sin(angle))
    bound = bounds.intersection([sine(a, b) for a, b in zip(true, fitted)], eigengap)
    assert actual - 1e-9 <= bound <= 2 * actual * (1 + 1e-6)


def test_the_printed_corollary_two_is_false():
    # Both pairwise subspaces are the first axis; their estimates are 46 degrees to either side.
    S = mean_projector([line(0), line(0)])
    estimate = mean_projector([line(np.radians(46)), line(np.radians(-46))])
    eigengap = 1 - linalg.eigvalsh(S)[-2]
    actual, printed = sine(top(S, 1), top(estimate, 1)), linalg.norm(estimate - S, 2) / eigengap
    assert actual > 1.9 * printed
    assert actual <= bounds.davis_kahan_from_matrices(S, estimate, 1)


def test_either_intersection_bound_can_be_the_smaller():
    assert bounds.intersection([0.1, 0.1], 0.25) == pytest.approx(0.4)
    assert bounds.intersection([0.2, 0, 0, 0], 1) == pytest.approx(0.1)


def test_no_gap_gives_the_trivial_bound():
    np.testing.assert_array_equal(bounds.wedin([0, 0.1, 5], [[0], [-1]]), np.ones((2, 3)))
    assert bounds.davis_kahan(0.1, 0, norm="frobenius", rank=4) == 2
    assert bounds.intersection([0, 0], 0) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.wedin(-1, 1), "perturbation must be in"),
        (lambda: bounds.wedin(1, np.nan), "gap must be in"),
        (lambda: bounds.wedin(1, 1, norm="nuclear"), "norm must be"),
        (lambda: bounds.wedin_from_matrices(np.eye(2), np.eye(3), 1), "one shape"),
        (lambda: bounds.wedin_from_matrices(np.eye(2), np.eye(2), 3), "rank must be in"),
        (lambda: bounds.davis_kahan_from_matrices(np.tri(2), np.eye(2), 1), "symmetric"),
        (lambda: bounds.intersection([10], 0.5), "sines must be in"),
    ],
)
def test_impossible_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
