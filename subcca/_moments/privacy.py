"""What a accumulator must lose before it is written to a file, so that no row can be worked out."""

import hashlib
from dataclasses import replace

import numpy as np

from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.layout import Layout
from subcca._moments.accumulator import Accumulator
from subcca._moments.confounds import column_name, common_values
from subcca._moments.sums import FoldSums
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


def require_crowd(n: int, effective_n: float) -> None:
    """Refuse a handful of rows, and a handful that outweigh the others."""
    if effective_n < _FEWEST_ROWS - 1e-9:
        raise refusal(
            f"The {n:,} row(s) are worth {effective_n:.3g} of equal weight, and not {_FEWEST_ROWS}",
            "Add rows or even out any weights",
        )


def for_sharing(accumulator: Accumulator) -> Accumulator:
    """In a basis that depends on the totals alone, and with groups that hide their rows."""
    accumulator = accumulator.flush()
    require_crowd(accumulator.totals.n, accumulator.totals.effective_n)
    accumulator = _without_rare_values(accumulator)
    _refuse_lone_columns(accumulator)
    assert accumulator.sums is not None
    sums = FoldSums.merge([accumulator.sums])
    if sums.unassigned.lone.any() or sums.assigned.lone.any():  # the two are kept apart
        return replace(accumulator, sums=sums.without_folds())
    products = _coarsened(sums.products, (accumulator.width + 2) * accumulator.totals.heaviest)
    if len(products) == 1:
        return replace(accumulator, sums=sums.without_folds())
    products = np.array([products[0], *_without_pairs(products[1:], sums)])
    if len(products) > 2:
        products[1:] = _mixed(products[1:])
    if not products[0, -1, -1]:
        sums = replace(
            sums, unassigned=ValueCounts.empty(accumulator.width), assigned=sums.value_counts
        )
    return replace(accumulator, sums=replace(sums, products=products, max_squares=None))


def _without_rare_values(accumulator: Accumulator) -> Accumulator:
    """A whole-number confound's rare values need no sums of their own, unless they have effects."""
    if not (confounds := accumulator.confounds):
        return accumulator
    levels, codes = confounds.encoding.levels, common_values(confounds, ENOUGH)
    if any(codes[j] != levels[j] for j in confounds.encoding.curved):
        chosen = accumulator.with_chosen_encoding().confounds or confounds
        codes |= {j: chosen.encoding.levels[j] or [] for j in chosen.encoding.curved}
    kept = {j: own for j, own in codes.items() if len(own) > 1 or own == levels[j]}
    return accumulator.encoded_as(confounds.encoding.with_codes(kept))


def _refuse_lone_columns(accumulator: Accumulator) -> None:
    assert accumulator.sums is not None
    layout, totals, spread = (
        accumulator.schema.layout,
        accumulator.totals,
        accumulator.sums.spread(),
    )
    width, most = sum(layout.widths), ENOUGH - 1
    if (lone := accumulator.sums.value_counts.lone[:width]).any():
        raise refusal(near_constant_cause(layout, int(lone.argmax())), "Drop that column")
    subjects = (spread.basis.shift + spread.basis.in_columns(spread.mean)).clip(
        0, 1
    ) * totals.effective_n
    if (lone := rare_references(spread, subjects, totals.effective_n, most)[:width]).any():
        cause = (
            f"{near_constant_cause(layout, int(lone.argmax()))} added to the indicators after it"
        )
        raise refusal(cause, "Merge their left-out level with another")
    if (
        accumulator.confounds
        and (lone := accumulator.confounds.lone(accumulator.sums, totals.n, most)).any()
    ):
        where = column_name(accumulator.confounds.encoding, int(lone.argmax()))
        raise refusal(
            f"Only one subject or two have some level of the confounds, in {where}",
            "Merge it with another",
        )


def _coarsened(products: Array, least: float) -> Array:
    """Merge the lightest folds until each has this weight: smaller ones show their rows' span."""
    rest, assigned = products[0], [group for group in products[1:] if group[-1, -1]]
    if assigned and 0 < rest[-1, -1] < least:
        rest, assigned[0] = 0 * rest, assigned[0] + rest
    while assigned and min(group[-1, -1] for group in assigned) < least:
        assigned.sort(key=lambda group: -group[-1, -1])
        if len(assigned) > 1:
            assigned.append(assigned.pop() + assigned.pop())
        else:
            rest = rest + assigned.pop()
    return np.array([rest, *assigned])


def _without_pairs(groups: Array, sums: FoldSums) -> list[Array]:
    """Merge any two folds that alone vary in some column.

    The total and the scatter of two things give both, however they are mixed, and one of these may
    have a single subject who differs.
    """
    total = sums.spread()
    least = 1e-9 * total.weight * total.deviations**2

    def varying(group: Array) -> Array:
        spread = FoldSums.spread_of(sums.basis, group)
        return np.asarray(spread.weight * spread.deviations**2 > least)

    found, marks = list(groups), [varying(group) for group in groups]
    while (paired := np.sum(marks, axis=0) == 2).any():
        first, second = np.flatnonzero([own[paired.argmax()] for own in marks])
        found[first] = found[first] + found.pop(second)
        marks[first] = varying(found[first])
        del marks[second]
    return found


def _mixed(groups: Array) -> Array:
    """Turn the groups' deviations by a rotation that is not kept.

    Their total and their scatter, which is all that resampling needs, stay as they are. But no
    group has the only member of a rare level any more, whose row it would show.
    """
    rng = np.random.default_rng(list(hashlib.sha256(groups.data).digest()))
    roots = np.sqrt(groups[:, -1, -1] / groups[:, -1, -1].sum())[:, None]
    draws = rng.standard_normal((2, len(groups), len(groups) - 1))
    before, after = (np.linalg.qr(np.hstack([roots, own]))[0][:, 1:] for own in draws)
    turn = roots * (roots @ roots.T + after @ before.T) / roots.T
    return np.tensordot(turn, groups, 1)
