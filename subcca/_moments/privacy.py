"""What a pool must lose before it is written to a file, so that no row can be worked out."""

import hashlib
from dataclasses import replace

import numpy as np

from subcca._moments.census import ENOUGH, Census, lone_references
from subcca._moments.confounding import column_name
from subcca._moments.lack_of_fit import common_values
from subcca._moments.pool import Pool
from subcca._moments.tally import Tally
from subcca._runtime.kernels import Array
from subcca._views.layout import Layout, spans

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


def lone_column(layout: Layout, column: int) -> str:
    """The cause of a refusal. ``column`` counts through all views."""
    view, span = next((i, s) for i, s in enumerate(spans(layout.widths)) if column < s.stop)
    where = layout.column(view, column - span.start)
    return f"Only one subject or two differ from the rest in {where}"


def require_crowd(n: int, worth: float) -> None:
    """Refuse a handful of rows, and a handful that outweigh the others."""
    if worth < _FEWEST_ROWS - 1e-9:
        raise refusal(
            f"The {n:,} row(s) are worth {worth:.3g} of equal weight, and not {_FEWEST_ROWS}",
            "Add rows or even out any weights",
        )


def for_sharing(pool: Pool) -> Pool:
    """In a frame that depends on the totals alone, and with groups that hide their rows."""
    pool = pool.tallied()
    require_crowd(pool.count.n, pool.count.worth)
    pool = _without_rare_values(pool)
    _refuse_lone_columns(pool)
    assert pool.tally is not None
    tally = Tally.pooled([pool.tally])
    if tally.undealt.lone.any() or tally.dealt.lone.any():  # the two are kept apart
        return replace(pool, tally=tally.ungrouped())
    products = _coarsened(tally.products, (pool.width + 2) * pool.count.heaviest)
    if len(products) == 1:
        return replace(pool, tally=tally.ungrouped())
    products = np.array([products[0], *_without_pairs(products[1:], tally)])
    if len(products) > 2:
        products[1:] = _mixed(products[1:])
    if not products[0, -1, -1]:
        tally = replace(tally, undealt=Census.empty(pool.width), dealt=tally.census)
    return replace(pool, tally=replace(tally, products=products, room=None))


def _without_rare_values(pool: Pool) -> Pool:
    """A whole-number confound's rare values need no sums of their own, unless they have effects."""
    if not (design := pool.design):
        return pool
    levels, codes = design.encoding.levels, common_values(design, ENOUGH)
    if any(codes[j] != levels[j] for j in design.encoding.curved):
        chosen = pool.with_chosen_encoding().design or design
        codes |= {j: chosen.encoding.levels[j] or [] for j in chosen.encoding.curved}
    kept = {j: own for j, own in codes.items() if len(own) > 1 or own == levels[j]}
    return pool.encoded_as(design.encoding.with_codes(kept))


def _refuse_lone_columns(pool: Pool) -> None:
    assert pool.tally is not None
    layout, count, spread = pool.schema.layout, pool.count, pool.tally.spread()
    width, most = sum(layout.widths), ENOUGH - 1
    if (lone := pool.tally.census.lone[:width]).any():
        raise refusal(lone_column(layout, int(lone.argmax())), "Drop that column")
    subjects = (spread.frame.shift + spread.frame.in_columns(spread.mean)).clip(0, 1) * count.worth
    if (lone := lone_references(spread, subjects, count.worth, most)[:width]).any():
        cause = f"{lone_column(layout, int(lone.argmax()))} added to the indicators after it"
        raise refusal(cause, "Merge their left-out level with another")
    if pool.design and (lone := pool.design.lone(pool.tally, count.n, most)).any():
        where = column_name(pool.design.encoding, int(lone.argmax()))
        raise refusal(
            f"Only one subject or two have some level of the confounds, in {where}",
            "Merge it with another",
        )


def _coarsened(products: Array, least: float) -> Array:
    """Pool the lightest groups until each has this weight: smaller ones show their rows' span."""
    rest, dealt = products[0], [group for group in products[1:] if group[-1, -1]]
    if dealt and 0 < rest[-1, -1] < least:
        rest, dealt[0] = 0 * rest, dealt[0] + rest
    while dealt and min(group[-1, -1] for group in dealt) < least:
        dealt.sort(key=lambda group: -group[-1, -1])
        if len(dealt) > 1:
            dealt.append(dealt.pop() + dealt.pop())
        else:
            rest = rest + dealt.pop()
    return np.array([rest, *dealt])


def _without_pairs(groups: Array, tally: Tally) -> list[Array]:
    """Pool any two groups that alone vary in some column.

    The total and the scatter of two things give both, however they are mixed, and one of these may
    have a single subject who differs.
    """
    total = tally.spread()
    least = 1e-9 * total.weight * total.deviations**2

    def varying(group: Array) -> Array:
        spread = Tally.spread_of(tally.frame, group)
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
