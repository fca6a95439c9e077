"""Dask collections, cut into pieces that have the same rows of every view."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from subcca._views.bundle import Form, length_of, located, rows_of, tables_of
from subcca._views.cases import Extras
from subcca._views.table import is_lazy

Work = Callable[[Any, Extras], Any]

_FAN_IN = 4


class Misaligned(ValueError):
    """Chunks of unknown size turned out not to match."""


def reduced(
    X: Any, extras: Extras, work: Work, merge: Callable[..., Any], finish: Callable[[Any], Any]
) -> Any:
    """``work`` on each piece, ``merge`` in a tree and ``finish``, all on the workers."""

    def run(count: bool) -> Any:
        parts = [task for task, _ in _pieces(X, extras, work, count)]
        while len(parts) > 1:
            starts = range(0, len(parts), _FAN_IN)
            parts = [dask.delayed(merge)(*parts[at : at + _FAN_IN]) for at in starts]
        return dask.delayed(finish)(parts[0]).compute()

    try:
        return run(count=False)
    except Misaligned:
        return run(count=True)


def mapped(X: Any, extras: Extras, work: Work, separable: bool = False) -> Any:
    """Lazy collections for the table, list or dict that ``work`` gives on each piece.

    ``separable`` work on a view needs no other, so their chunks need not be counted to match.
    """
    form, items = Form.of(X, extras)
    sample = work(*form.rebuilt([_no_rows(item) for item in items]))
    out, tables = Form.of(sample, Extras())[0], tables_of(sample)
    present = [i for i in range(form.n_tables) if items[i] is not None]
    if separable and len(present) > 1 and any(_sizes(items[i]) is None for i in present):
        for i in present:
            alone = form.views([item if j == i else None for j, item in enumerate(items)])
            own = mapped(alone, extras, work) if is_lazy(items[i]) else work(alone, extras)
            tables = [old if new is None else new for old, new in zip(tables, tables_of(own))]
        return out.views(tables)
    pieces = [(dask.delayed(tables_of)(task), n) for task, n in _pieces(X, extras, work, False)]
    return out.views(
        [
            None if meta is None else _collection([(task[i], n) for task, n in pieces], meta)
            for i, meta in enumerate(tables)
        ]
    )


def _collection(pieces: list[tuple[Delayed, float]], meta: Any) -> Any:
    if isinstance(meta, np.ndarray):
        return da.concatenate(
            [da.from_delayed(t, (n, meta.shape[1]), meta=meta) for t, n in pieces]
        )
    import dask.dataframe as dd  # slow to import

    return dd.from_delayed([task for task, _ in pieces], meta=meta, verify_meta=False)


def _pieces(X: Any, extras: Extras, work: Work, count: bool) -> list[tuple[Delayed, float]]:
    """A task for each piece, and its number of rows or NaN."""
    form, items = Form.of(X, extras)
    given = [i for i, item in enumerate(items) if item is not None]
    alone = sum(is_lazy(items[i]) for i in given) == 1
    chunks = {i: _chunks(items[i], alone) for i in given if is_lazy(items[i])}
    sizes = {i: _sizes(items[i]) for i in given}
    unknown = [i for i in given if sizes[i] is None]
    paired = len(chunks) == len(given) and len({len(own) for own in chunks.values()}) == 1
    if unknown and paired and not count:
        return [
            (
                _task(work, form, number, {i: (own[number], None) for i, own in chunks.items()}),
                np.nan,
            )
            for number in range(len(chunks[given[0]]))
        ]
    counted = dask.compute(*([dask.delayed(length_of)(c) for c in chunks[i]] for i in unknown))
    edges = {
        i: np.cumsum([0, *(own or ())]) for i, own in (sizes | dict(zip(unknown, counted))).items()
    }
    form.require_equal([edges[i][-1] if i in edges else None for i in range(len(items))])
    cuts, found = np.unique(np.concatenate(list(edges.values()))).tolist(), []
    for number, (start, stop) in enumerate(pairwise(cuts if len(cuts) > 1 else [0, 0])):
        parts = {}
        for i in given:
            at = min(np.searchsorted(edges[i], start, "right"), len(edges[i]) - 1) - 1
            rows = slice(start - edges[i][at], stop - edges[i][at])
            local = None if i in chunks else dask.delayed(rows_of(items[i], rows), traverse=False)
            parts[i] = (chunks[i][at], rows) if i in chunks else (local, None)
        found.append((_task(work, form, number, parts), stop - start))
    return found


def _chunks(item: Any, optimize: bool) -> list[Delayed]:
    """Optimizing several collections apart would read a source that they share once for each."""
    if not isinstance(item, da.Array):
        return list(item.to_delayed(optimize_graph=optimize))
    whole_rows = item.rechunk(dict.fromkeys(range(1, item.ndim), -1))
    return list(whole_rows.to_delayed(optimize_graph=optimize).ravel())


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


def _task(work: Work, form: Form, number: int, parts: dict[int, tuple[Any, Any]]) -> Delayed:
    cuts = {i: rows for i, (_, rows) in parts.items()}
    run = dask.delayed(partial(_run, work, form, number, cuts), name=None)
    return run(*(chunk for chunk, _ in parts.values()))


def _run(work: Work, form: Form, number: int, cuts: dict[int, Any], *chunks: Any) -> Any:
    parts = {
        i: c if rows is None else rows_of(c, rows) for (i, rows), c in zip(cuts.items(), chunks)
    }
    if len(set(map(length_of, parts.values()))) > 1:
        raise Misaligned(
            f"The views have unequal numbers of rows in chunk {number}. Chunk them alike or, for "
            "arrays, call compute_chunk_sizes()."
        )
    indexes = {i: part.index for i, part in parts.items() if hasattr(part, "iloc")}
    if all(map(_only_counts, indexes.values())):  # as each partition of a file does, from 0
        parts |= {i: parts[i].set_axis(indexes[min(indexes)]) for i in indexes}
    n_items = form.n_tables + 1 + len(form.confound_names or [None])
    with located(f"chunk {number}"):
        return work(*form.rebuilt([parts.get(i) for i in range(n_items)]))


def _only_counts(index: Any) -> bool:
    return index.name is None and index.dtype.kind in "iu" and bool((np.diff(index) == 1).all())
