"""Kernels for matrices of a few columns, where BLAS and LAPACK are mostly overhead."""

import numpy as np

from subcca._base.kernels import Array, kernel, numpy_kernel

_FEW_COLUMNS = 12


@numpy_kernel(lambda rows, basis, out, _: np.dot(rows.T, basis, out))
def transpose_times(rows: Array, basis: Array, out: Array, identity_at: int) -> None:
    """Set ``out`` to ``rows.T @ basis``.

    Unless ``identity_at`` is -1, ``rows`` holds an identity from that column on, which is skipped.
    """
    height, k = basis.shape
    if k > _FEW_COLUMNS:
        np.dot(rows.T, basis, out)
        return
    skip = (0, 0) if identity_at < 0 else (identity_at, identity_at + height)
    # BLAS would spend longer packing the rows than multiplying them. Four at a time save stores.
    image, last = np.zeros((k, len(out))), height - 1
    for i in range(0, height, 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for start, stop in ((0, skip[0]), (skip[1], len(out))):
            r0, r1 = rows[i, start:stop], rows[i1, start:stop]
            r2, r3 = rows[i2, start:stop], rows[i3, start:stop]
            for a in range(k):
                w0, w1 = basis[i, a], basis[i1, a] * (i1 > i)
                w2, w3 = basis[i2, a] * (i2 > i1), basis[i3, a] * (i3 > i2)
                total = image[a, start:stop]
                for j in range(len(total)):
                    total[j] += w0 * r0[j] + w1 * r1[j] + w2 * r2[j] + w3 * r3[j]
    for j in range(len(out)):
        for a in range(k):
            out[j, a] = basis[j - skip[0], a] if skip[0] <= j < skip[1] else image[a, j]


@numpy_kernel()
def _svd_polar(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


@numpy_kernel(_svd_polar)
def polar(matrix: Array) -> Array:
    """The nearest matrix with orthonormal columns: ``U V'`` of the SVD."""
    if matrix.shape[1] <= _FEW_COLUMNS:
        result, full_rank = _jacobi_polar(matrix)
        if full_rank:
            return result
    return _svd_polar(matrix)


@kernel
def _jacobi_polar(matrix: Array) -> tuple[Array, bool]:
    """One-sided Jacobi rotations, several times quicker than LAPACK for a few columns."""
    height, width = matrix.shape
    # Each row holds a column of the matrix, then the same column of V.
    work = np.zeros((width, height + width))
    for a in range(width):
        work[a, height + a] = 1.0
        for i in range(height):
            work[a, i] = matrix[i, a]
    for _ in range(30):
        worst = 0.0
        for a in range(width):
            for b in range(a):
                worst = max(worst, _make_orthogonal(work[a], work[b], height))
        if worst < 1e-15:  # squared cosines, and the sweep that saw them squared them again
            break
    result = np.zeros((height, width))
    least, most = np.inf, 0.0
    for a in range(width):
        norm = np.sqrt(dot(work[a, :height], work[a, :height]))
        least, most = min(least, norm), max(most, norm)
        for i in range(height):
            unit = work[a, i] / norm
            for b in range(width):
                result[i, b] += unit * work[a, height + b]
    return result, least > 1e-12 * most


@kernel
def _make_orthogonal(x: Array, y: Array, height: int) -> float:
    """Rotate x and y to be orthogonal in ``[:height]``; return their former squared cosine."""
    xx = yy = xy = 0.0
    for i in range(height):
        xx += x[i] * x[i]
        yy += y[i] * y[i]
        xy += x[i] * y[i]
    if xy * xy <= 1e-31 * xx * yy:
        return 0.0
    half = (yy - xx) / 2
    tangent = xy / (half + np.copysign(np.sqrt(half * half + xy * xy), half))
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    sine = cosine * tangent
    for i in range(len(x)):
        x[i], y[i] = cosine * x[i] - sine * y[i], sine * x[i] + cosine * y[i]
    return xy * xy / (xx * yy)


@numpy_kernel(np.dot)
def dot(x: Array, y: Array) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@numpy_kernel(lambda target, scale, source: np.add(target, scale * source, target))
def add_scaled(target: Array, scale: float, source: Array) -> None:
    flat_target, flat_source = target.reshape(-1), source.reshape(-1)
    for i in range(len(flat_target)):
        flat_target[i] += scale * flat_source[i]


@numpy_kernel(np.copyto)
def assign(target: Array, source: Array) -> None:
    """``target[:] = source``, which numba is slow both to compile and to run."""
    for i in range(len(target)):
        target[i] = source[i]
