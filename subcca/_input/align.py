"""Match the rows of the views, and of the row arguments, by their pandas indexes."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from subcca._base.kernels import Array
from subcca._base.text import some
from subcca._input.blocks import Block
from subcca._input.categories import keys
from subcca._input.layout import Layout
from subcca._input.table import unwrapped

_BY_JOIN = "or say how to join frames with Views(..., join='inner') or 'outer'"
_BY_POSITION = "or pass .to_numpy() to pair the rows by position."
_NO_ORDER = (
    "are in different orders, and X has no index to say which it follows. Give X an index, or "
    "sort them all as X is."
)


def align_rows(
    blocks: Sequence[Block | None], indexes: Sequence[Any], layout: Layout, join: str | None
) -> tuple[list[Block | None], Any]:
    """Put every view's rows in the order of the first index, and return that index."""
    present = {i: block for i, block in enumerate(blocks) if block is not None}
    labelled, bare = ([i for i in present if (indexes[i] is None) == b] for b in (False, True))
    if join and bare:
        raise ValueError(
            f"join={join!r} matches subjects by pandas index, and {layout.view(bare[0])} has "
            "none. Give every view one, as with set_index('id')."
        )
    first = labelled[0] if labelled else None
    if first is None or all(indexes[i].equals(indexes[first]) for i in labelled):
        _require_equal_counts(present, layout)
        return list(blocks), None if first is None else indexes[first]
    if bare:
        _require_equal_counts(present, layout)
        raise ValueError(
            f"The indexes of {' and '.join(map(layout.view, labelled))} are in different orders, "
            f"and {layout.view(bare[0])} has no index to say which it follows. Give it an index, "
            "or sort the views alike."
        )
    subjects = {i: _subjects(present[i], indexes[i], layout.view(i), join) for i in labelled}
    if join is None:
        _require_equal_counts({i: block for i, (block, _) in subjects.items()}, layout)
    index = _joined([own for _, own in subjects.values()], join) if join else subjects[first][1]
    aligned = list(blocks)
    for i, (block, own) in subjects.items():
        pair = f"The indexes of {layout.view(first)} and {layout.view(i)}"
        order = _places(index, own) if join else index_order(index, own, pair)
        rows = block[order]
        aligned[i] = np.where(order[:, None] < 0, np.nan, rows) if (order < 0).any() else rows
    return aligned, index


def _joined(indexes: list[Any], join: str) -> Any:
    """An outer join follows the longest index, as arrays that cover every subject would."""
    index, *others = sorted(indexes, key=len, reverse=True) if join == "outer" else indexes
    for other in others:
        if join == "inner":
            index = index[_places(index, other) >= 0]
        else:
            index = index.append(other[_places(other, index) < 0])
    if len(index) in (0, sum(map(len, indexes))):
        raise ValueError(
            "The views have no subject in common. Their indexes start with "
            f"{some([own[:1].tolist() for own in indexes])}. Spell the ids alike."
        )
    return index


def _require_equal_counts(blocks: dict[int, Block], layout: Layout) -> None:
    if len({block.shape[0] for block in blocks.values()}) > 1:
        listed = ", ".join(f"{layout.view(i)} has {b.shape[0]}" for i, b in blocks.items())
        raise ValueError(
            f"The views have unequal numbers of rows: {listed}. Keep only the subjects that every "
            f"view has, one to a row, {_BY_JOIN}; a single row is x.reshape(1, -1)."
        )


def _subjects(block: Block, index: Any, view: str, join: str | None) -> tuple[Block, Any]:
    """A view without the blank lines of its file, which have neither an id nor a number."""
    nameless = _keys(index) == ""
    blank = nameless & np.isnan(block).all(axis=1)
    if (nameless & ~blank).any():
        at = np.flatnonzero(nameless & ~blank)[0]
        raise ValueError(f"{view} has no id at row position {at}. Give it one, or drop the row.")
    if join and index.name is None and np.array_equal(index, np.arange(len(index))):
        raise ValueError(
            f"The index of {view} only counts its rows, so a join would pair the wrong subjects. "
            "Make the ids the index, as with set_index('id'), or name the index if these are ids."
        )
    _require_unique(index[~blank], f"The indexes of {view} and another")
    return (block[~blank], index[~blank]) if blank.any() else (block, index)


def index_order(wanted: Any, present: Any, pair: str) -> Array:
    """Where each wanted label is; -1 for a blank one."""
    named, known = _keys(wanted) != "", np.flatnonzero(_keys(present) != "")
    _require_unique(present[known], pair)
    order = np.append(known, -1)[_places(wanted, present[known])]
    if (lacking := named & (order < 0)).any():
        raise ValueError(
            f"{pair} do not match: only the first has {some(wanted[lacking].tolist())}. "
            f"Keep the rows that both have, {_BY_JOIN}, {_BY_POSITION}"
        )
    return order


def _require_unique(index: Any, pair: str) -> None:
    if not index.is_unique:
        raise ValueError(
            f"{pair} differ, and repeat {some(index[index.duplicated()].tolist())}. "
            f"Give every row a label of its own, {_BY_POSITION}"
        )


def _places(wanted: Any, present: Any) -> Array:
    """By the labels as written or, where that is unambiguous, up to letter case and type."""
    order = present.get_indexer(wanted)
    if (order < 0).any():
        ours, theirs = _keys(wanted), _keys(present)
        loose = {key: at for at, key in enumerate(theirs)}
        if len(loose) == len(theirs) and len(set(ours) - {""}) == np.sum(ours != ""):
            return np.array([loose.get(key, -1) for key in ours], dtype=int)
    return order


def _keys(index: Any) -> Array:
    return keys(index.tolist())


def index_of(given: Any) -> Any:
    """Its pandas index, or None."""
    index = getattr(unwrapped(given), "index", None)
    return index if hasattr(index, "equals") else None


def followed_index(name: str, given: Any, n_rows: int) -> Any:
    """The index that rows without one are taken to follow, or None.

    Where those of a dict's columns differ, only one that numbers the rows can tell.
    """
    columns = given.values() if isinstance(given, Mapping) else [given]
    indexes = [index for index in map(index_of, columns) if index is not None]
    if all(index.equals(indexes[0]) for index in indexes):
        return indexes[0] if indexes else None
    for index in indexes:
        if np.array_equal(index, np.arange(n_rows)):
            return index
    raise ValueError(f"The indexes of the columns of {name} {_NO_ORDER}")


def require_one_order(arguments: Mapping[str, Any], n_rows: int, index: Any) -> None:
    """Position cannot pair X with arguments that list the same subjects in different orders."""
    if index is not None:
        return
    indexes = {name: followed_index(name, given, n_rows) for name, given in arguments.items()}
    labelled = [pair for pair in indexes.items() if pair[1] is not None]
    for (a, first), (b, second) in combinations(labelled, 2):
        if not first.equals(second) and set(first) == set(second):
            raise ValueError(f"The indexes of {a} and {b} {_NO_ORDER}")


def row_order(name: str, given: Any, length: int, n_rows: int, index: Any) -> Array | slice:
    """Where an argument has each row of X: by pandas index if both have one, else by position."""
    if index is not None and (other := index_of(given)) is not None and not index.equals(other):
        return index_order(index, other, f"The indexes of X and {name}")
    if length != n_rows:
        raise ValueError(f"{name} has {length} rows, and X has {n_rows} rows. Give one for each.")
    return slice(None)
