"""Dask collections, cut into pieces that have the same rows of every view."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from subcca._input.blocks import is_lazy
from subcca._input.pieces import Form, length_of, located, rows_of, tables_of
from subcca._input.rows import RowArguments

Work = Callable[[Any, RowArguments], Any]

_FAN_IN = 4


class Misaligned(ValueError):
    """Chunks of unknown size turned out not to match."""


def reduced(
    X: Any,
    arguments: RowArguments,
    work: Work,
    merge: Callable[..., Any],
    finish: Callable[[Any], Any],
) -> Any:
    """``work`` on each piece, ``merge`` in a tree and ``finish``, all on the workers."""

    def run(count: bool) -> Any:
        parts = [task for task, _ in _pieces(X, arguments, work, count)]
        while len(parts) > 1:
            starts = range(0, len(parts), _FAN_IN)
            parts = [dask.delayed(merge)(*parts[at : at + _FAN_IN]) for at in starts]
        return dask.delayed(finish)(parts[0]).compute()

    try:
        return run(count=False)
    except Misaligned:
        return run(count=True)


def mapped(X: Any, arguments: RowArguments, work: Work, separable: bool = False) -> Any:
    """Lazy collections for the table, list or dict that ``work`` gives on each piece.

    ``separable`` work on a view needs no other, so arrays need not be counted to match.
    """
    form, items = Form.of(X, arguments)
    meta_result = work(*form.rebuilt([_no_rows(item) for item in items]))
    out, tables = Form.of(meta_result, RowArguments())[0], list(tables_of(meta_result))
    present = [i for i in range(form.n_tables) if items[i] is not None]
    has_index = any(hasattr(items[i], "index") for i in present)
    if (
        separable
        and not has_index
        and len(present) > 1
        and any(_sizes(items[i]) is None for i in present)
    ):
        for i in present:
            single = form.views([item if j == i else None for j, item in enumerate(items)])
            result = (
                mapped(single, arguments, work) if is_lazy(items[i]) else work(single, arguments)
            )
            tables = [old if new is None else new for old, new in zip(tables, tables_of(result))]
        return out.views(tables)
    pieces = [(dask.delayed(tables_of)(task), n) for task, n in _pieces(X, arguments, work, False)]
    for i, meta in enumerate(tables):
        if meta is not None:
            tables[i] = _collection([(task[i], n) for task, n in pieces], meta, has_index)
    return out.views(tables)


def _collection(pieces: list[tuple[Delayed, "Piece"]], meta: Any, has_index: bool) -> Any:
    if isinstance(meta, np.ndarray):
        shapes = [(np.nan if p.place is None else len(p.place), meta.shape[1]) for _, p in pieces]
        return da.concatenate(
            [da.from_delayed(t, s, meta=meta) for (t, _), s in zip(pieces, shapes)]
        )
    import dask.dataframe as dd  # slow to import

    frames = [t if has_index or p.place is None else t.set_axis(p.place) for t, p in pieces]
    return dd.from_delayed(frames, meta=meta, verify_meta=False)


class Piece(NamedTuple):
    """The same rows of every item: the number of the piece, and each chunk's slice."""

    number: int
    place: range | None  # among all rows, if that is known
    cuts: dict[int, slice | None]


def _pieces(
    X: Any, arguments: RowArguments, work: Work, count: bool
) -> list[tuple[Delayed, Piece]]:
    """A task of ``work`` for each piece. ``count`` first finds the sizes of unknown chunks."""
    form, items = Form.of(X, arguments)
    present = [i for i, item in enumerate(items) if item is not None]
    optimize = sum(is_lazy(items[i]) for i in present) == 1
    chunks = {i: _chunks(items[i], optimize) for i in present if is_lazy(items[i])}
    sizes = {i: _sizes(items[i]) for i in present}
    unknown = [i for i in present if sizes[i] is None]

    def task(piece: Piece, sources: Iterable[Delayed]) -> tuple[Delayed, Piece]:
        return dask.delayed(partial(_run, work, form, piece))(*sources), piece

    paired = len(chunks) == len(present) and len(set(map(len, chunks.values()))) == 1
    if unknown and paired and not count:
        rows = enumerate(zip(*chunks.values()))
        return [task(Piece(number, None, dict.fromkeys(present)), row) for number, row in rows]
    counts = ([dask.delayed(length_of)(chunk) for chunk in chunks[i]] for i in unknown)
    sizes |= dict(zip(unknown, dask.compute(*counts)))
    edges = {i: np.cumsum([0, *(lengths or ())]) for i, lengths in sizes.items()}
    form.require_equal([edges[i][-1] if i in edges else None for i in range(len(items))])
    ends, tasks = np.unique(np.concatenate(list(edges.values()))).tolist(), []
    for number, (start, stop) in enumerate(pairwise(ends if len(ends) > 1 else [0, 0])):
        piece, sources = Piece(number, range(start, stop), {}), []
        for i in present:
            at = min(np.searchsorted(edges[i], start, "right"), len(edges[i]) - 1) - 1
            cut = slice(start - edges[i][at], stop - edges[i][at])
            piece.cuts[i] = cut if i in chunks else None
            if i in chunks:
                sources.append(chunks[i][at])
            else:
                sources.append(dask.delayed(rows_of(items[i], cut), traverse=False))
        tasks.append(task(piece, sources))
    return tasks


def _chunks(item: Any, optimize: bool) -> list[Delayed]:
    """The chunks of rows. Collections optimized apart would each read a source they share."""
    if not isinstance(item, da.Array):
        return list(item.to_delayed(optimize_graph=optimize))
    by_row = item.rechunk(dict.fromkeys(range(1, item.ndim), -1))
    return list(by_row.to_delayed(optimize_graph=optimize).ravel())


def _sizes(item: Any) -> Sequence[Any] | None:
    if not is_lazy(item):
        return [length_of(item)]
    return item.chunks[0] if isinstance(item, da.Array) and item.shape[0] >= 0 else None


def _no_rows(item: Any) -> Any:
    if isinstance(item, da.Array):
        return np.zeros((0, *item.shape[1:]), item.dtype)
    if not is_lazy(item):
        return rows_of(item, slice(0))
    from dask.dataframe.utils import make_meta

    return make_meta(item)


def _run(work: Work, form: Form, piece: Piece, *sources: Any) -> Any:
    chunks = dict(zip(piece.cuts, sources))
    parts = {i: rows_of(chunks[i], rows or slice(None)) for i, rows in piece.cuts.items()}
    if len(set(map(length_of, parts.values()))) > 1:
        raise Misaligned(
            f"The views have unequal numbers of rows in chunk {piece.number}. Chunk them alike, or "
            "transform one at a time, with None for the others."
        )
    # A file without ids counts each partition's rows from 0, and a frame without ids all of them.
    frames = [i for i, part in parts.items() if hasattr(part, "iloc")]
    start = piece.place.start if piece.place else 0
    if all(_is_range(chunks[i].index, 0) or _is_range(parts[i].index, start) for i in frames):
        parts |= {i: parts[i].set_axis(parts[frames[0]].index) for i in frames}
    n_items = form.n_tables + 1 + len(form.confound_names or [None])
    with located(f"chunk {piece.number}"):
        return work(*form.rebuilt([parts.get(i) for i in range(n_items)]))


def _is_range(index: Any, start: int) -> bool:
    return index.name is None and np.array_equal(index, np.arange(start, start + len(index)))
