"""X and its arguments as a flat list of tables, so that the same rows can be cut from each."""

import mmap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from subcca._input.rows import RowArguments
from subcca._input.schema import gives_one_table, is_one_table
from subcca._input.table import unwrapped
from subcca._input.views import Views


@dataclass(frozen=True)
class Form:
    """The structure of X and its row arguments, without the data: how to rebuild them."""

    names: list[Any] | None  # of the views, unless X is one table
    named: bool
    confound_names: list[Any] | None
    scalar_weight: Any

    @classmethod
    def of(cls, X: Any, arguments: RowArguments) -> tuple["Form", list[Any]]:
        """The form, and a list of the views, the weights and the confounds. Any may be None."""
        one, (weights, confounds, _) = gives_one_table(X), arguments
        named = not one and isinstance(X, Mapping)
        scalar = weights if np.isscalar(weights) or getattr(weights, "shape", None) == () else None
        keyed = isinstance(confounds, Mapping)
        names = None if one else list(X if named else range(len(X)))
        form = cls(names, named, list(confounds) if keyed else None, scalar)
        columns = list(confounds.values()) if keyed else [confounds]
        items = [*([X] if one else tables_of(X)), weights if scalar is None else None, *columns]
        return form, [*map(unwrapped, items)]

    @property
    def n_tables(self) -> int:
        return 1 if self.names is None else len(self.names)

    def views(self, tables: Sequence[Any]) -> Any:
        if self.names is None:
            return tables[0]
        return dict(zip(self.names, tables)) if self.named else list(tables[: len(self.names)])

    def rebuilt(self, items: Sequence[Any]) -> tuple[Any, RowArguments]:
        weights, *columns = items[self.n_tables :]
        names = self.confound_names
        return self.views(items), RowArguments(
            self.scalar_weight if weights is None else weights,
            columns[0] if names is None else dict(zip(names, columns)),
        )

    def require_equal(self, lengths: Sequence[int | None]) -> int:
        """The one number of rows that the items have."""
        views = ["X"] if self.names is None else [f"view {name!r}" for name in self.names]
        owners = [*views, "sample_weight", *["confounds"] * len(lengths)]
        known = {(owner, n): n for owner, n in zip(owners, lengths) if n is not None}
        if len(set(known.values())) > 1:
            listed = ", ".join(f"{owner} has {n}" for owner, n in known)
            raise ValueError(f"The numbers of rows are unequal: {listed}. Give all the same rows.")
        return max(known.values())


def tables_of(X: Any) -> list[Any]:
    if isinstance(X, Views):
        return X.blocks
    if is_one_table(X):
        return [X]
    return list(X.values() if isinstance(X, Mapping) else X)


def length_of(item: Any) -> int | None:
    return None if item is None else item.shape[0] if getattr(item, "shape", ()) else len(item)


def rows_of(item: Any, rows: slice) -> Any:
    return None if item is None else getattr(item, "iloc", item)[rows]


def is_on_disk(table: Any) -> bool:
    while isinstance(table, np.ndarray):
        table = table.base
    return isinstance(table, mmap.mmap)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Add to any ValueError which rows its positions refer to."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{error} (This is about {where}.)") from error
