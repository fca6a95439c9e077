import numpy as np
import pytest
from scipy import linalg, stats

from subcca._base.linalg import top_eigen, top_singular
from subcca._base.thin import polar, transpose_times


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (41, 3), (30, 20)])
def test_thin_kernels_agree_with_lapack(rng, shape):
    matrix = rng.standard_normal(shape)
    np.testing.assert_allclose(polar(matrix), linalg.polar(matrix)[0], atol=1e-12)
    rows, out = rng.standard_normal((shape[0], 50)), np.empty((50, shape[1]))
    rows[:, 4 : 4 + shape[0]] = np.eye(shape[0])
    for identity_at in (-1, 4):
        transpose_times(rows, matrix, out, identity_at)
        np.testing.assert_allclose(out, rows.T @ matrix, atol=1e-12)


def test_polar_of_a_singular_matrix_is_still_orthonormal():
    for matrix in (np.zeros((6, 3)), np.ones((6, 3))):
        np.testing.assert_allclose(polar(matrix).T @ polar(matrix), np.eye(3), atol=1e-12)


@pytest.mark.parametrize("size", [10, 40, 400])
@pytest.mark.parametrize("top", [(9, 8, 7), (5, 5, 5), (1, 1, 1)])
@pytest.mark.parametrize("lowest", [0, 1])
def test_every_eigensolver_finds_the_top_even_in_ties(rng, size, top, lowest):
    turn = stats.ortho_group.rvs(size, random_state=rng)
    matrix = (turn * np.append(top, np.linspace(1, lowest, size - 3))) @ turn.T
    values, vectors = top_eigen(matrix, 3)
    np.testing.assert_allclose(values, top, atol=1e-9)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-9)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(3), atol=1e-9)


@pytest.mark.parametrize("shape", [(8, 5), (90, 200), (400, 350)])
def test_top_singular_vectors_agree_with_lapack(rng, shape):
    matrix = rng.standard_normal(shape)
    left, values, right = top_singular(matrix, 4)
    np.testing.assert_allclose(values, linalg.svdvals(matrix)[:4], rtol=1e-10)
    np.testing.assert_allclose(matrix @ right, left * values, atol=1e-8)
