"""Match the rows of the views, and of the row arguments, by their pandas indexes."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from subcca._base.kernels import Array
from subcca._base.text import some
from subcca._input.blocks import Block, dense
from subcca._input.categories import keys
from subcca._input.layout import Layout
from subcca._input.table import Table, unwrapped

TRANSPOSED = "If a table is transposed, pass table.T: each row must be a subject."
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
    index = _joined([ids for _, ids in subjects.values()], join) if join else subjects[first][1]
    aligned = list(blocks)
    for i, (block, ids) in subjects.items():
        pair = f"The indexes of {layout.view(first)} and {layout.view(i)}"
        order = _places(index, ids) if join else index_order(index, ids, pair)
        aligned[i] = with_absent_rows(block, order)
    return aligned, index


def with_absent_rows(block: Block, order: Array) -> Block:
    """These rows of the block, and a row of NaN for each -1."""
    if (order < 0).any():
        absent = np.full(
            (1, block.shape[1]), np.nan, block.dtype if block.dtype.kind == "f" else float
        )
        is_sparse = sparse.issparse(block)
        block = (
            sparse.vstack([block, sparse.csr_array(absent)], "csr")
            if is_sparse
            else np.vstack([block, absent])
        )
    return block[order]


def transposed_views(tables: Sequence[Table | None], layout: Layout) -> str:
    """For views whose rows do not match: say which ones would match by their columns, if any."""
    present, found = {i: table for i, table in enumerate(tables) if table}, []
    for i, own in present.items():
        for other in (table for j, table in present.items() if j != i):
            if own.columns and other.index is not None and isinstance(own.columns[0], str):
                is_turned = mostly_among(own.columns, other.index) or (
                    mostly_among(own.columns, other.columns)
                    and not mostly_among(own.index, other.index)
                )
            else:
                n, width = other.data.shape
                is_turned = own.data.shape[0] != n and (own.width == n or 9 < own.width == width)
            if is_turned:
                found.append(layout.view(i))
    subjects = " and ".join(dict.fromkeys(found))
    return f"The columns of {subjects} look like the subjects. {TRANSPOSED}" if found else ""


def mostly_among(labels: Any, others: Any) -> bool:
    """Whether over half of the labels, which must be text, are among the others."""
    if labels is None or others is None or not (len(labels) and isinstance(labels[0], str)):
        return False
    return 2 * len(set(labels).intersection(others)) > len(labels)


def _joined(indexes: list[Any], join: str) -> Any:
    """The joined index. An outer join follows the longest, as arrays of every subject would."""
    index, *others = sorted(indexes, key=len, reverse=True) if join == "outer" else indexes
    for other in others:
        if join == "inner":
            index = index[_places(index, other) >= 0]
        else:
            index = index.append(other[_places(other, index) < 0])
    if len(index) in (0, sum(map(len, indexes))):
        raise ValueError(
            "The views have no subject in common. Their indexes start with "
            f"{some([ids[:1].tolist() for ids in indexes])}. Spell the ids alike."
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
    """The block and index without a file's empty lines, which have neither id nor numbers."""
    no_id = _keys(index) == ""
    empty = no_id.copy()
    empty[no_id] = np.isnan(dense(block[no_id])).all(axis=1)
    if (no_id & ~empty).any():
        at = np.flatnonzero(no_id & ~empty)[0]
        raise ValueError(f"{view} has no id at row position {at}. Give it one, or drop the row.")
    if join and index.name is None and np.array_equal(index, np.arange(len(index))):
        raise ValueError(
            f"The index of {view} only counts its rows, so a join would pair the wrong subjects. "
            "Make the ids the index, as with set_index('id'), or name the index if these are ids."
        )
    _require_unique(index[~empty], f"The indexes of {view} and another")
    return (block[~empty], index[~empty]) if empty.any() else (block, index)


def index_order(wanted: Any, present: Any, pair: str) -> Array:
    """The position in ``present`` of each wanted label; -1 for a missing label."""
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
    """The position of each wanted label, or -1. Case and type are ignored, if unambiguous."""
    order = present.get_indexer(wanted)
    if (order < 0).any():
        wanted_keys, present_keys = _keys(wanted), _keys(present)
        positions, ids = {key: at for at, key in enumerate(present_keys)}, wanted_keys != ""
        if len(positions) == len(present_keys) and len(set(wanted_keys[ids])) == ids.sum():
            return np.array([positions.get(key, -1) for key in wanted_keys], dtype=int)
    return order


def _keys(index: Any) -> Array:
    return keys(index.tolist())


def index_of(argument: Any) -> Any:
    """The argument's pandas index, or None."""
    index = getattr(unwrapped(argument), "index", None)
    return index if hasattr(index, "equals") else None


def followed_index(name: str, argument: Any, n_rows: int) -> Any:
    """The index that rows without one are taken to follow, or None.

    Where those of a dict's columns differ, only one that numbers the rows can tell.
    """
    columns = argument.values() if isinstance(argument, Mapping) else [argument]
    indexes = [index for index in map(index_of, columns) if index is not None]
    if all(index.equals(indexes[0]) for index in indexes):
        return indexes[0] if indexes else None
    for index in indexes:
        if np.array_equal(index, np.arange(n_rows)):
            return index
    raise ValueError(f"The indexes of the columns of {name} {_NO_ORDER}")


def require_one_order(arguments: Mapping[str, Any], n_rows: int, index: Any) -> None:
    """Refuse row arguments in different orders, if X has no index to say which it follows."""
    if index is not None:
        return
    indexes = {name: followed_index(name, argument, n_rows) for name, argument in arguments.items()}
    labelled = [pair for pair in indexes.items() if pair[1] is not None]
    for (a, first), (b, second) in combinations(labelled, 2):
        if not first.equals(second) and set(first) == set(second):
            raise ValueError(f"The indexes of {a} and {b} {_NO_ORDER}")


def row_order(name: str, argument: Any, length: int, n_rows: int, index: Any) -> Array | slice:
    """Where an argument has each row of X: by pandas index if both have one, else by position."""
    if index is not None and (other := index_of(argument)) is not None and not index.equals(other):
        return index_order(index, other, f"The indexes of X and {name}")
    if length != n_rows:
        raise ValueError(f"{name} has {length} rows, and X has {n_rows} rows. Give one for each.")
    return slice(None)
