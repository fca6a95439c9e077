"""What an accumulator must lose before it is saved, so that no row can be worked out."""

import hashlib
from dataclasses import replace

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.layout import Layout
from subcca._moments.accumulator import Accumulator
from subcca._moments.confounds import column_name, common_values
from subcca._moments.sums import FoldSums, moments_in
from subcca._moments.value_counts import ENOUGH, ValueCounts, rare_references

# Two rows are known from their sums, three from one cell more, and four from two.
_FEWEST_ROWS = 5


def is_sensitive(sensitive: object) -> bool:
    if not isinstance(sensitive, bool | np.bool_):
        raise ValueError(f"sensitive must be True or False; got {sensitive!r:.60}.")
    return bool(sensitive)


def refusal(cause: str, remedy: str) -> ValueError:
    return ValueError(
        f"{cause}, so the file would give a subject's row away. {remedy}, or save with "
        "sensitive=True and guard the file as you would the rows."
    )


def near_constant_cause(layout: Layout, column: int) -> str:
    """The cause of a refusal. ``column`` counts through all views."""
    view, span = next((i, s) for i, s in enumerate(spans(layout.widths)) if column < s.stop)
    where = layout.column(view, column - span.start)
    return f"Only one subject or two differ from the rest in {where}"


def require_enough_rows(n: int, effective_n: float) -> None:
    """Refuse a handful of rows, and a handful that outweigh the others."""
    if effective_n < _FEWEST_ROWS - 1e-9:
        raise refusal(
            f"The effective sample size of the {n:,} row(s) is {effective_n:.3g}, and not "
            f"{_FEWEST_ROWS}",
            "Add rows or even out any weights",
        )


def for_sharing(accumulator: Accumulator) -> Accumulator:
    """The accumulator in a basis that depends on the totals alone, with folds that hide rows."""
    accumulator = accumulator.flush()
    require_enough_rows(accumulator.totals.n, accumulator.totals.effective_n)
    accumulator = _without_rare_values(accumulator)
    _refuse_near_constant_columns(accumulator)
    assert accumulator.sums is not None
    sums = FoldSums.merge([accumulator.sums])
    # The rows in folds and the others are summed apart, so neither part may show a row.
    if sums.unassigned.near_constant.any() or sums.assigned.near_constant.any():
        return replace(accumulator, sums=sums.without_folds())
    products = _coarsened(sums.products, (accumulator.width + 2) * accumulator.totals.heaviest)
    if len(products) == 1:
        return replace(accumulator, sums=sums.without_folds())
    products = np.array([products[0], *_without_pairs(products[1:], sums)])
    if len(products) > 2:
        products[1:] = _mixed(products[1:])
    if not products[0, -1, -1]:
        no_rows = ValueCounts.empty(accumulator.width)
        sums = replace(sums, unassigned=no_rows, assigned=sums.value_counts)
    return replace(accumulator, sums=replace(sums, products=products, max_squares=None))


def _without_rare_values(accumulator: Accumulator) -> Accumulator:
    """The accumulator without sums for the rare values of codes, unless they have effects."""
    if not (confounds := accumulator.confounds):
        return accumulator
    levels, codes = confounds.encoding.levels, common_values(confounds, ENOUGH)
    if any(codes[j] != levels[j] for j in confounds.encoding.curved):
        chosen = accumulator.with_chosen_encoding().confounds or confounds
        codes |= {j: chosen.encoding.levels[j] or [] for j in chosen.encoding.curved}
    kept = {j: values for j, values in codes.items() if len(values) > 1 or values == levels[j]}
    return accumulator.encoded_as(confounds.encoding.with_codes(kept))


def _refuse_near_constant_columns(accumulator: Accumulator) -> None:
    layout, sums, confounds = accumulator.schema.layout, accumulator.sums, accumulator.confounds
    assert sums is not None
    width, most, n = sum(layout.widths), ENOUGH - 1, accumulator.totals.effective_n
    if (mask := sums.value_counts.near_constant[:width]).any():
        raise refusal(near_constant_cause(layout, int(mask.argmax())), "Drop that column")
    moments = sums.mean_and_covariance()
    subjects = moments.column_means.clip(0, 1) * n
    if (mask := rare_references(moments, subjects, n, most)[:width]).any():
        cause = near_constant_cause(layout, int(mask.argmax()))
        remedy = "Merge their left-out level with another"
        raise refusal(f"{cause} added to the indicators after it", remedy)
    if confounds and (mask := confounds.near_constant(sums, accumulator.n, most)).any():
        where = column_name(confounds.encoding, int(mask.argmax()))
        cause = f"Only one subject or two have some level of the confounds, in {where}"
        raise refusal(cause, "Merge it with another")


def _coarsened(products: Array, least: float) -> Array:
    """Merge the lightest folds until each has this weight: smaller ones show their rows' span."""
    rest, assigned = products[0], [fold for fold in products[1:] if fold[-1, -1]]
    if assigned and 0 < rest[-1, -1] < least:
        rest, assigned[0] = 0 * rest, assigned[0] + rest
    while assigned and min(fold[-1, -1] for fold in assigned) < least:
        assigned.sort(key=lambda fold: -fold[-1, -1])
        if len(assigned) > 1:
            assigned.append(assigned.pop() + assigned.pop())
        else:
            rest = rest + assigned.pop()
    return np.array([rest, *assigned])


def _without_pairs(folds: Array, sums: FoldSums) -> list[Array]:
    """Merge any two folds that alone vary in some column.

    The total and the scatter of two things give both, however they are mixed, and one of these may
    have a single subject who differs.
    """
    total = sums.mean_and_covariance()
    least = 1e-9 * total.weight * total.deviations**2

    def varying(fold: Array) -> Array:
        moments = moments_in(sums.basis, fold)
        return np.asarray(moments.weight * moments.deviations**2 > least)

    merged, marks = list(folds), [varying(fold) for fold in folds]
    while (paired := np.sum(marks, axis=0) == 2).any():
        first, second = np.flatnonzero([mask[paired.argmax()] for mask in marks])
        merged[first] = merged[first] + merged.pop(second)
        marks[first] = varying(merged[first])
        del marks[second]
    return merged


def _mixed(folds: Array) -> Array:
    """The folds, with their deviations from the mean mixed by a rotation that is not kept.

    Their total and their scatter, which is all that resampling needs, stay as they are. But no fold
    has the only member of a rare level any more, whose row it would show.
    """
    rng = np.random.default_rng(list(hashlib.sha256(folds.data).digest()))
    roots = np.sqrt(folds[:, -1, -1] / folds[:, -1, -1].sum())[:, None]
    draws = rng.standard_normal((2, len(folds), len(folds) - 1))
    before, after = (np.linalg.qr(np.hstack([roots, draw]))[0][:, 1:] for draw in draws)
    rotation = roots * (roots @ roots.T + after @ before.T) / roots.T
    return np.tensordot(rotation, folds, 1)
