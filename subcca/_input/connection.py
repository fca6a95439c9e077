"""``connection=``: which pairs of views count, and how much."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._input.layout import Layout, by_label

_FORMS = "a symmetric matrix, a list of pairs of views, or a dict from such pairs to weights"


def read_connection(connection: Any, layout: Layout) -> Array | None:
    """The design as a symmetric matrix with 0 on its diagonal, and a largest weight of 1."""
    if connection is None:
        return None
    m = len(layout.names)
    if hasattr(connection, "items") and all(hasattr(x, "items") for _, x in connection.items()):
        names = layout.names if layout.named else None  # a frame, labelled by view both ways
        lines = by_label(connection, names, "connection", "view")
        connection = [by_label(line, names, "connection", "view") for line in lines]
    if isinstance(connection, str) or not np.iterable(connection):
        raise ValueError(f"connection must be {_FORMS}; got {connection!r:.60}.")
    lines = [] if isinstance(connection, Mapping) else np.asarray(connection, object).tolist()
    if _is_matrix(lines, m):
        design = checks.within("Each weight of connection", lines, 0, 1e15)
    else:
        design = _from_pairs(lines or connection, layout)
    np.fill_diagonal(design, 0)
    for i, j in np.argwhere(design != design.T)[:1]:
        raise ValueError(
            f"connection gives {layout.view(i)} and {layout.view(j)} the weights {design[i, j]:g} "
            f"and {design[j, i]:g}. Make it symmetric."
        )
    _require_one_piece(design, layout)
    return design / design.max()


def connected_pairs(design: Array | None) -> Array | None:
    """Mark the pairs that count; None if all do."""
    if design is None or np.count_nonzero(design) == design.size - len(design):
        return None
    return design > 0


def pairs_of(m: int, connected: Array | None) -> list[tuple[int, int]]:
    return [(i, j) for i in range(m) for j in neighbours(i, m, connected) if i < j]


def neighbours(view: int, m: int, connected: Array | None) -> list[int]:
    return [j for j in range(m) if j != view and (connected is None or connected[view, j])]


def _is_matrix(lines: list, m: int) -> bool:
    is_square = len(lines) == m and all(np.ndim(line) == 1 and len(line) == m for line in lines)
    return is_square and not any(isinstance(cell, str) for line in lines for cell in line)


def _from_pairs(pairs: Any, layout: Layout) -> Array:
    design = np.zeros((len(layout.names),) * 2)
    for pair, weight in pairs.items() if isinstance(pairs, Mapping) else ((x, 1) for x in pairs):
        if np.ndim(pair) != 1 or len(pair) != 2:
            raise ValueError(
                f"connection must be {_FORMS}. For {len(design)} views, {pair!r:.60} is neither a "
                "pair nor a line of the matrix."
            )
        i, j = map(layout.position, pair)
        weight = checks.number("Each weight of connection", weight, 0, 1e15)
        if i == j or design[i, j] not in (0, weight):
            raise ValueError(
                f"connection has the pair {tuple(pair)}. List two different views, once."
            )
        design[i, j] = design[j, i] = weight
    return design


def _require_one_piece(design: Array, layout: Layout) -> None:
    for i in np.flatnonzero(~design.any(axis=1))[:1]:
        raise ValueError(
            f"connection links {layout.view(i)} to no other. Link it, or leave it out of X."
        )
    count, pieces = connected_components(design > 0, directed=False)
    if count > 1:
        first, second = (
            " and ".join(map(layout.view, np.flatnonzero(pieces == x).tolist())) for x in (0, 1)
        )
        raise ValueError(
            f"connection falls into {count} pieces: nothing links {first} with {second}. "
            "Link them, or fit each piece alone."
        )
