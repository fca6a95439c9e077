"""What a pool must lose before it is written to a file, so that no row can be worked out."""

import hashlib
from dataclasses import replace

import numpy as np

from subcca._moments.pool import Pool
from subcca._moments.tally import Tally
from subcca._runtime.kernels import Array


def exposed_rows(pool: Pool) -> str:
    """Why no sums of this pool can be shared, if they cannot.

    The products with a column that is 0 in all rows but one or two are enough to find those rows.
    """
    assert pool.tally is not None
    remedy = "so the sums would give their rows away, and a saved file holds no rows."
    if pool.design and np.isin(pool.design.subjects, (1, 2)).any():
        return f"Only one subject or two have some level of the confounds, {remedy} Merge it."
    spread, layout = pool.tally.spread(), pool.schema.layout
    mean = spread.frame.shift + spread.frame.in_columns(spread.mean)
    counts = pool.count.n * (mean / (np.hypot(mean, spread.deviations) + 1e-300)) ** 2
    columns = [(i, j) for i, width in enumerate(layout.widths) for j in range(width)]
    for count, column in zip(counts, columns):
        if pool.count.n > 2 and min(abs(count - 1), abs(count - 2)) < 1e-9:
            return (
                f"Only one subject or two are not 0 in {layout.column(*column)}, {remedy} Drop it."
            )
    return ""


def for_sharing(pool: Pool) -> Pool:
    """In a frame that depends on the totals alone, and with groups that hide their rows."""
    assert pool.tally is not None
    tally = Tally.pooled([pool.tally])
    products = _coarsened(tally.products, (pool.width + 2) * pool.count.heaviest)
    if len(products) > 2:
        products[1:] = _mixed(products[1:])
    return replace(pool, tally=Tally(tally.frame, products))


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
