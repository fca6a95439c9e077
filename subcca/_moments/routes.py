"""Rows that are not one batch in memory: which route they take to a pool."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from subcca._moments import groups
from subcca._moments.count import AMPLE_ROWS
from subcca._moments.intake import Intake
from subcca._moments.pool import Policy, Pool
from subcca._runtime.threads import blas_for
from subcca._views.blocks import is_lazy, is_tensor
from subcca._views.bundle import Form, is_on_disk, length_of, located, rows_of, tables_of
from subcca._views.cases import Extras
from subcca._views.container import Views
from subcca._views.holes import is_finite

_QUICKER_CELLS = 2**18
_BULKY_CELLS, _BATCH_CELLS, _BATCH_ROWS = 2**22, 2**22, 8192


def is_elsewhere(X: Any) -> bool:
    """Whether some view is a Dask collection or a tensor."""
    return any(type(t) is not np.ndarray and (is_lazy(t) or is_tensor(t)) for t in tables_of(X))


def is_dask(X: Any) -> bool:
    return any(map(is_lazy, tables_of(X)))


def needs_pool(X: Any, missing: str, extras: Extras) -> bool:
    """Whether a fit cannot have the rows at hand, or would have to make a large copy of them."""
    if not _is_bulky(X):
        return is_elsewhere(X)
    if missing == "em" or extras.groups is not None:
        return False
    tables = tables_of(X)
    if extras.beside(X).given:
        return True
    return any(map(is_on_disk, tables)) and sum(t.shape[1] for t in tables) <= groups.WIDEST


def is_quicker_pooled(views: Views, missing: str, extras: Extras) -> bool:
    """Whether to weigh and adjust the sums of rows in memory, and not a copy of the rows."""
    (n, width), adjusted = views.shape, extras.given and extras.groups is None
    tall = n >= 3 * AMPLE_ROWS * width and n * width >= _QUICKER_CELLS
    return bool(adjusted and tall and missing != "em") and all(map(is_finite, views.blocks))


def pooled(X: Any, extras: Extras, intake: Intake, finish: Callable | None = None) -> Any:
    """The pool of all the rows, or what ``finish`` makes of it where the rows are."""
    intake.check(extras)
    if is_dask(X):
        from subcca._views import chunks

        merge = partial(_merged, intake.policy)
        return chunks.reduced(X, extras, intake.pool, merge, finish or Pool.tallied)
    pool = added(None, X, extras, intake)
    return finish(pool) if finish else pool


def added(pool: Pool | None, X: Any, extras: Extras, intake: Intake) -> Pool:
    """One more batch, of any size and on any route. ``pool`` is spent, unless this fails."""
    if is_dask(X):
        own = pooled(X, extras, replace(intake, policy=intake.policy._replace(holds_rows=False)))
    elif _is_bulky(X):
        own = _in_batches(X, extras, intake)
    else:
        intake.check(extras)
        return intake.add(pool, X, extras)
    return _merged(intake.policy, pool, own) if pool else own


def _is_bulky(X: Any) -> bool:
    """Whether the views are large, tall arrays, of which some are sparse or on disk."""
    tables = tables_of(X)
    if not any(is_on_disk(t) if isinstance(t, np.ndarray) else sparse.issparse(t) for t in tables):
        return False
    if not all((isinstance(t, np.ndarray) or sparse.issparse(t)) and t.ndim == 2 for t in tables):
        return False
    n, width = tables[0].shape[0], sum(table.shape[1] for table in tables)
    return n >= AMPLE_ROWS * width and n * width >= _BULKY_CELLS


def _in_batches(X: Any, extras: Extras, intake: Intake) -> Pool:
    intake.check(extras)
    if any(map(sparse.issparse, tables_of(X))):
        return intake.pool(X, extras)  # which takes no copy, and only one set of sums
    form, items = Form.of(X, extras)
    n, pool = form.require_equal([length_of(item) for item in items]), None
    size = max(_BATCH_CELLS // sum(table.shape[1] for table in tables_of(X)), _BATCH_ROWS)
    for start in range(0, n, size):
        batch, beside = form.rebuilt([rows_of(item, slice(start, start + size)) for item in items])
        with located(f"the rows from position {start:,} on"):
            pool = intake.add(pool, batch, beside)
    assert pool is not None
    return pool


def _merged(policy: Policy, *pools: Pool) -> Pool:
    with blas_for(pools[0].width):
        return Pool.of_all(pools).settled(policy)
