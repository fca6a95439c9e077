"""Linear algebra that knows nothing of views: roots, leading eigenvectors and angles."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import lapack

from subcca._base.kernels import Array, deferred_kernel
from subcca._base.thin import polar, transpose_times

EPSILON = float(np.finfo(np.float64).eps)
_SMALL = 64
# Past this width, Lanczos's method is quicker than squaring. A few matrices show its convergence.
MOST_SQUARED, _WATCHED = 64, 6
_BIAS, _HIGHEST_POWER = 0.03, 10_000
_TOLERANCE = 0.05  # over the size, as larger random matrices differ less in their top eigenvalue
# Samples for each dimension, from which on a covariance needs no shrinkage.
TALL_RATIO = 10


def spans(widths: Iterable[int]) -> tuple[slice, ...]:
    """Where each block lies when blocks of these widths stand side by side."""
    return _spans(tuple(widths))


@lru_cache(maxsize=256)
def _spans(widths: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(*ends) for ends in pairwise(accumulate(widths, initial=0)))


@deferred_kernel
def reciprocal(scale: Array) -> Array:
    """One over each scale, and 0 for a scale of 0."""
    result = np.zeros(len(scale))
    for j in range(len(scale)):
        if scale[j] > 0:
            result[j] = 1 / scale[j]
    return result


def cholesky(matrix: Array) -> tuple[Array, Array] | None:
    """An upper-triangular ``root`` with ``root.T @ root = matrix``, and its inverse."""
    if not len(matrix):
        return matrix, matrix
    root, failed = lapack.dpotrf(matrix)
    return None if failed else (root, lapack.dtrtri(root)[0])


def square_root(covariance: Array) -> Array:
    """As few rows as the rank, with ``rows.T @ rows = covariance``; the diagonal should be 1."""
    values, vectors = np.linalg.eigh(covariance)
    keep = values > 4 * len(values) * EPSILON * values.max(initial=0)
    return (vectors[:, keep] * np.sqrt(values[keep])).T


def top_eigen(matrix: Array, count: int, tolerance: float = 1e-11) -> tuple[Array, Array]:
    """The largest eigenvalues of a symmetric matrix, descending, and their eigenvectors."""
    size = len(matrix)
    if size > max(300, 30 * count) and (eigenpairs := _block_lanczos(matrix, count, tolerance)):
        return eigenpairs
    n_found = 0
    if size > 4 * count:
        values, vectors, n_found, _, _ = lapack.dsyevr(
            matrix, range="I", il=size - count + 1, iu=size, abstol=1e-6 * tolerance
        )
        values = values[:n_found]
    if n_found != count:  # LAPACK can miscount where the cut falls in a cluster
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def top_singular(matrix: Array, count: int) -> tuple[Array, Array, Array]:
    """The leading left singular vectors, singular values and right singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        right, values, left = top_singular(matrix.T, count)
        return left, values, right
    if len(matrix) > max(_SMALL, 2 * count):
        # The Gram matrix finds the subspace, and a small SVD within it restores the accuracy.
        _, basis = top_eigen(matrix @ matrix.T, count)
        left, values, right = np.linalg.svd(basis.T @ matrix, full_matrices=False)
        return basis @ left, values, right.T
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :count], values[:count], right[:count].T


def singular_values(matrix: Array) -> Array:
    """All of them, descending; from the Gram matrix, so only to 1e-8 of the largest."""
    gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    return np.sqrt(np.linalg.eigvalsh(gram)[::-1].clip(0))


def largest_eigenvalues(times: Callable[[Array], Array], count: int, size: int) -> Array:
    """The top eigenvalue of each of many positive semidefinite matrices, as a rule to 0.1%.

    ``times`` multiplies each row of a (count, size) array by its own matrix, in single precision.
    Lanczos's largest Ritz value needs no reorthogonalization (Paige 1980).
    """
    start = np.random.default_rng(0).standard_normal(size, np.float32)
    vectors = previous = np.tile(start / np.linalg.norm(start), (count, 1))
    diagonal, off_diagonal = np.zeros((2, size + 1, count), np.float32)

    def ritz_values(steps: int, number: int) -> Array:
        pairs = zip(diagonal[:steps, :number].T, off_diagonal[1 : max(steps, 2), :number].T)
        return np.array([lapack.dsterf(*pair)[0][-1] for pair in pairs])

    watched = np.zeros(min(count, _WATCHED))
    for step in range(1, size + 1):
        images = times(vectors) - off_diagonal[step - 1, :, None] * previous
        diagonal[step - 1] = np.vecdot(images, vectors)
        if step >= 12 and step % 4 == 0:
            last, watched = watched, ritz_values(step, len(watched))
            if (watched - last).sum() <= _TOLERANCE / size * watched.sum():
                break
        images -= diagonal[step - 1, :, None] * vectors
        off_diagonal[step] = np.sqrt(np.vecdot(images, images))
        previous, vectors = vectors, images / (off_diagonal[step, :, None] + 1e-30)
    return ritz_values(step, count)


def spectral_radii(matrices: Array) -> Array:
    """The top eigenvalue of each of a stack of small matrices whose eigenvalues are not negative.

    It is the root of the trace of a high power, which is several times as quick as LAPACK, and is
    never too low. The power rises until that excess is small beside the spread of the results.
    """
    logs, power = np.zeros(len(matrices)), 1
    while True:
        traces = np.abs(np.einsum("gii->g", matrices)) + 1e-30
        logs += np.log(traces, dtype=float) / power
        matrices = matrices / traces[:, None, None]
        if power > 8:
            # The top eigenvalue is now between this trace of the square, and its root.
            squares = np.abs(np.einsum("gij,gji->g", matrices, matrices), dtype=float)
            excess = -np.log(squares.clip(1 / matrices.shape[1], 1)) / (2 * power)
            if power > _HIGHEST_POWER or excess.mean() <= _BIAS * min(logs.std(), 0.1):
                return np.exp(logs - excess)
        for _ in range(3):
            matrices, power = matrices @ matrices, 2 * power


def spectral_norms(matrices: Array) -> Array:
    """The top singular value of each of a stack of single-precision matrices, as a rule to 0.1%."""
    if matrices.shape[1] > matrices.shape[2]:
        matrices = matrices.mT

    def times_gram(vectors: Array) -> Array:
        return (matrices @ (vectors[:, None] @ matrices).mT)[..., 0]

    if matrices.shape[1] > MOST_SQUARED:
        return np.sqrt(largest_eigenvalues(times_gram, *matrices.shape[:2]))
    return np.sqrt(spectral_radii(matrices @ matrices.mT.copy()))


def split_off(rows: Array, axes: Array) -> tuple[Array, Array]:
    """The rows in orthonormal coordinates: of the span of a few axes, and of its complement."""
    reflectors, scales, *_ = lapack.dgeqrf(axes)
    rotated = lapack.dormqr("L", "T", reflectors, scales, rows.T, 64 * len(rows) + 4160)[0].T
    return rotated[:, : axes.shape[1]], rotated[:, axes.shape[1] :]


def _block_lanczos(matrix: Array, count: int, tolerance: float) -> tuple[Array, Array] | None:
    """Rayleigh-Ritz on a growing block Krylov space; None where a full solver would be quicker."""
    size, width = len(matrix), count + 1
    most = min(size // 3, 30 * width) // width * width
    basis, images = np.empty((most, size)), np.empty((most, size))
    projected = np.zeros((most, most))
    block = np.random.default_rng(0).standard_normal((size, width))
    for end in range(width, most + 1, width):
        new, old = slice(end - width, end), basis[: end - width]
        for _ in range(2):
            block = polar(block - old.T @ (old @ block))
        basis[new] = block.T
        transpose_times(matrix, block.copy(), block, -1)
        images[new] = block.T
        projected[new, :end] = (basis[:end] @ block).T
        if end // width % 3 == 0 or end == most:
            values, ritz = np.linalg.eigh(projected[:end, :end])
            values, ritz = values[::-1][:count], ritz[:, ::-1][:, :count].T
            vectors = ritz @ basis[:end]
            residuals = ritz @ images[:end] - values[:, None] * vectors
            if np.linalg.norm(residuals, axis=1).max() <= tolerance * abs(values[0]):
                return values, vectors.T
    return None


def largest_angles(basis: Array, spans: Array) -> Array:
    """In degrees, from the span of each of a stack of matrices to an orthonormal basis."""
    spans = np.linalg.qr(spans)[0]
    outside = spans - basis @ (basis.mT @ spans)
    squares = np.linalg.eigvalsh(outside.mT @ outside)[..., -1]
    return np.degrees(np.arcsin(np.sqrt(squares.clip(0, 1))))
