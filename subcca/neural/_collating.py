"""Stack a data set's items into batches, and say which item does not fit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

# For each view of an item, its shape or, if it is no array of numbers, what it is.
Shapes: TypeAlias = dict[str, tuple[int, ...] | str]

_EVERY_VIEW = "Give every row the same views, or leave such rows out with a Subset."


class Collated(NamedTuple):
    """Either a batch and its first item's shapes, or the failure and every item's."""

    batch: Any
    shapes: list[Shapes]


def collate(items: list[Any]) -> Collated:
    """Leaves errors to ``checked``, because a loader's worker does not know the rows' numbers."""
    try:
        batch = default_collate(items)
    except (RuntimeError, TypeError, ValueError, LookupError) as error:
        return Collated(error, [*map(_shapes, items)])
    # torch drops the keys that the first item lacks.
    drops = isinstance(batch, Mapping) and max(map(len, items)) > len(batch)
    return Collated(batch, [*map(_shapes, items if drops else items[:1])])


def checked(loader: Iterable[Collated], rows: Iterable[Sequence[int]]) -> Iterator[Any]:
    """The batches of a loader that uses ``collate``. ``rows`` numbers the items of each."""
    first = None
    for (batch, shapes), numbers in zip(loader, rows):
        first = first or (shapes[0], numbers[0])
        for own, row in zip(shapes, numbers):
            if isinstance(batch, Exception):
                _require_arrays(own, row)
            _require_same(own, row, *first)
        if isinstance(batch, Exception):
            raise batch
        yield batch


def _shapes(item: Any) -> Shapes:
    if not isinstance(item, Mapping | list | tuple):
        return {"X": _shape(item)}
    views = item.items() if isinstance(item, Mapping) else enumerate(item)
    return {f"view {name!r}": _shape(view) for name, view in views}


def _shape(view: Any) -> tuple[int, ...] | str:
    if isinstance(view, np.ndarray) and view.dtype.kind not in "biufc":
        return f"an array of type {view.dtype}"
    if isinstance(view, Tensor | np.ndarray | np.bool_ | Number):
        return tuple(getattr(view, "shape", ()))
    return "None" if view is None else f"of type {type(view).__name__}"


def _require_arrays(shapes: Shapes, row: int) -> None:
    for view, shape in shapes.items():
        if isinstance(shape, str):
            remedy = _EVERY_VIEW if shape == "None" else "Return an array or tensor of numbers."
            raise ValueError(f"In row {row} of the data set, {view} is {shape}. {remedy}")


def _require_same(shapes: Shapes, row: int, first: Shapes, first_row: int) -> None:
    for view in first | shapes:
        if view not in shapes or view not in first:
            has, lacks = (row, first_row) if view in shapes else (first_row, row)
            raise ValueError(
                f"Row {lacks} of the data set lacks {view}, which row {has} has. {_EVERY_VIEW}"
            )
        if shapes[view] != first[view]:
            raise ValueError(
                f"In row {row} of the data set, {view} has shape {shapes[view]}, but in row "
                f"{first_row} it has {first[view]}. Resize, crop or pad them to one shape, in the "
                "Dataset or in a DataLoader's collate_fn."
            )
