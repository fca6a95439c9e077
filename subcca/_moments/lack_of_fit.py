"""Whole-number confounds: a line, unless the views show that each value needs its own effect."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, special

from subcca._moments.confounding import Design
from subcca._moments.factor import reciprocal
from subcca._moments.tally import Tally
from subcca._runtime.kernels import Array
from subcca._views.confounds import Encoding

_LEVEL = 0.01


def common_values(design: Design, least: int = 2) -> dict[int, list[str]]:
    """The values of each whole-number column that at least this many subjects have."""
    encoding, subjects = design.encoding, design.subjects
    return {
        j: [value for value, n in zip(encoding.levels[j] or (), subjects[span]) if n >= least]
        for j, span in enumerate(encoding.spans)
        if j in encoding.coded
    }


def chosen_encoding(
    design: Design, n: float, widths: Sequence[int], tally: Callable[[], Tally]
) -> Encoding:
    """Keep the values of the columns that fail a lack-of-fit test; make the others numbers.

    ``tally`` gives the sums of the views and the confounds, if they are needed.
    """
    encoding = design.encoding
    lines, chosen = encoding.with_codes({}), {}
    candidates = {j: own for j, own in common_values(design).items() if len(own) > 2}
    if not candidates:
        return lines
    *views, kept = np.hsplit(tally().mean_and_root()[1], np.cumsum(widths))
    confounds = kept @ design.to_full[:-1]
    base = _basis(confounds @ lines.map_from(encoding))
    freedom = n - 1 - base.shape[1]
    spectra = [_principal_components(view, base) for view in views]
    for j, values in candidates.items():
        whole = _basis(confounds @ encoding.with_codes({j: values}).map_from(encoding))
        axes, sines, _ = np.linalg.svd(whole - base @ (base.T @ whole), full_matrices=False)
        extra = axes[:, sines > 0.5]
        pvalues = (_pvalue(*spectrum, extra, freedom) for spectrum in spectra)
        if 0 < extra.shape[1] < freedom - 2 and min(pvalues) < _LEVEL / len(views):
            chosen[j] = values
    return encoding.with_codes(chosen)


def _basis(columns: Array) -> Array:
    return linalg.orth(columns * reciprocal(np.linalg.norm(columns, axis=0)), 1e-7)


def _principal_components(view: Array, base: Array) -> tuple[Array, Array]:
    """Of the view's standardized residuals: the scores, and their sums of squares."""
    rows = view * reciprocal(np.abs(view).max(axis=0))
    before = np.linalg.norm(rows, axis=0)
    rows -= base @ (base.T @ rows)
    after = np.linalg.norm(rows, axis=0)
    rows *= reciprocal(after) * (after > 1e-6 * before)
    if wide := rows.shape[1] > len(rows):
        values, axes = np.linalg.eigh(rows @ rows.T)
    else:
        values, axes = np.linalg.eigh(rows.T @ rows)
    return (axes * np.sqrt(values.clip(0)) if wide else rows @ axes), values.clip(0)


def _pvalue(scores: Array, values: Array, extra: Array, freedom: float) -> float:
    """Pillai's trace in the ridge metric, against its moments for directions drawn at random."""
    ridge, d = values.sum() / freedom + 1e-12, extra.shape[1]
    leverages = values / (values + ridge)
    trace = np.sum((extra.T @ scores) ** 2 / (values + ridge))
    mean = leverages.sum() / freedom
    squares, cubes = (
        np.sum((leverages - mean) ** k) + (freedom - len(values)) * (-mean) ** k for k in (2, 3)
    )
    variance = 2 * d * (freedom - d) / ((freedom - 1) * (freedom + 2) * freedom) * squares
    if variance <= 1e-20:
        return 1.0
    shape = d * squares**3 / (2 * max(cubes, 1e-3 * squares**1.5) ** 2)  # a gamma of its skewness
    standardized = (trace - d * mean) / np.sqrt(variance)
    return float(special.gammaincc(shape, max(shape + standardized * np.sqrt(shape), 0)))
