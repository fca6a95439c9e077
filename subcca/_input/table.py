"""One array, sparse matrix or frame, and how it becomes a block of numbers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from subcca._base.kernels import Array
from subcca._input import categories
from subcca._input.blocks import Block, is_anndata, is_lazy, is_tensor, take_columns
from subcca._input.layout import Labels

_ARRAY_PROTOCOLS, _MOST_AXES = ("__array__", "__array_interface__", "__array_struct__"), 8


@dataclass(frozen=True)
class Table:
    """Two-dimensional input with its labels. Columns are checked only once they are chosen."""

    data: Any
    columns: Labels | None = None
    index: Any = None

    @classmethod
    def read(cls, data: Any, owner: str, *, vector_ok: bool = True) -> "Table":
        if isinstance(data, Table):
            return data
        if type(data) is not np.ndarray:
            if is_anndata(data):
                return cls.of_anndata(data, None, owner)
            data = unwrapped(data)
            if is_lazy(data) or (is_tensor(data) and (data.requires_grad or not data.is_cpu)):
                raise TypeError(
                    f"{owner} is a Dask collection, or a tensor off the host or with a gradient, "
                    "and this call needs its rows in memory. Give a plain list or dict of such "
                    "views to fit, transform, score or certify; for the rest, fetch some rows."
                )
            if type(data).__name__ in ("Categorical", "CategoricalIndex"):
                import pandas  # NumPy would take numbered categories for numbers

                return cls(cls._from_frame(pandas.DataFrame({0: data})).data)
            frame = nw.dependencies.is_pandas_dataframe(data)  # the general tests are slow
            if not frame and nw.dependencies.is_into_series(data):
                data = nw.from_native(data, series_only=True).to_frame().to_native()
            if frame or nw.dependencies.is_into_dataframe(data):
                return cls._from_frame(data)._with_header_checked(owner)
            data = data.tocsr() if sparse.issparse(data) else _as_array(data, owner)
        if data.ndim == 0:
            raise TypeError(
                f"{owner} is a {type(data.item()).__name__}, not a table. Pass arrays or data "
                "frames that are in memory, and several views as a list."
            )
        if data.ndim == 1 and vector_ok:
            data = data.reshape(-1, 1)
        if data.ndim != 2:
            raise ValueError(
                f"{owner} has shape {data.shape}, but must be a table of rows by columns. "
                "Reshape your data; a single row is x.reshape(1, -1)."
            )
        if data.dtype.kind == "c":
            raise ValueError(
                f"Complex data not supported in {owner}. "
                "Pass the real and imaginary parts as separate columns."
            )
        return cls(data)

    @classmethod
    def of_anndata(cls, data: Any, layer: str | None, owner: str) -> "Table":
        if (matrix := data.X if layer is None else data.layers.get(layer)) is None:
            raise ValueError(
                f"{owner} has no {'X' if layer is None else f'layer {layer!r}'}. Its layers are "
                f"{list(data.layers)}. Name one for each view, as Views.from_mudata(layer={{...}})."
            )
        return cls(cls.read(matrix, owner).data, tuple(data.var_names), data.obs_names)

    @classmethod
    def _from_frame(cls, frame: Any) -> "Table":
        if not hasattr(frame, "iloc"):
            frame = nw.from_native(frame, eager_only=True)
            return cls(frame, tuple(frame.columns))
        labels, positions = tuple(frame.columns.tolist()), range(frame.shape[1])
        dtype, *others = set(frame.dtypes) or [None]
        if not others and isinstance(dtype, np.dtype) and dtype.kind in "fiub":
            return cls(frame.to_numpy(), labels, frame.index)  # no column needs a look of its own
        # narwhals refuses repeated names, and pandas allows them: select by position.
        numbered = frame.copy(deep=False)
        numbered.columns = positions
        return cls(nw.from_native(numbered, eager_only=True), labels, frame.index)

    def _with_header_checked(self, owner: str) -> "Table":
        """The table, unless it is a file with semicolons that was misread as one column."""
        names = self.columns or (getattr(self.index, "name", None),)
        if len(names) == 1 and isinstance(names[0], str) and {";", "\t"} & set(names[0]):
            raise ValueError(
                f"{owner} has the whole header {names[0]!r:.60} as one name. Read the file with "
                "its own separator and decimal mark, such as sep=';' and decimal=','."
            )
        return self

    @property
    def width(self) -> int:
        return int(self.data.shape[1])

    def select(self, positions: Sequence[int]) -> "Table":
        """These columns, without a copy where they are adjacent."""
        columns = self.columns and tuple(self.columns[j] for j in positions)
        return Table(take_columns(self.data, positions), columns, self.index)

    def as_numbers(self, owner: str) -> "Table":
        """The table as a block, with an indicator for each level of a categorical column."""
        dtypes = self.data.schema.dtypes() if isinstance(self.data, nw.DataFrame) else ()
        if not any(map(is_categorical, dtypes)):
            return Table(self.numbers(owner), self.columns, self.index)
        parts = [self.select([j])._expanded(owner) for j in range(self.width)]
        labels = tuple(label for part in parts for label in part.columns or ())
        return Table(np.hstack([part.data for part in parts]), labels, self.index)

    def _expanded(self, owner: str) -> "Table":
        series, label = next(self.data.iter_columns()), (self.columns or (0,))[0]
        cells = cells_of(series) if is_categorical(series.dtype) else ()
        spelled, where = categories.spellings(cells), f"column {label!r} of {owner}"
        levels, text = categories.levels_of(spelled), any(isinstance(cell, str) for cell in cells)
        if not levels or (not text and categories.too_many(levels, len(spelled))):
            return Table(self.numbers(owner), self.columns or (0,))
        if text and (example := categories.misread_number(levels, codes_ok=True)):
            raise ValueError(
                f"{where} holds numbers as text, such as {example!r}. Check the decimal mark "
                "that the file was read with, and convert the column to numbers."
            )
        categories.check_levels(levels, len(spelled), where)
        return Table(*categories.expanded(label, spelled))

    def numbers(self, owner: str) -> Block:
        """The table as a block. Missing cells become NaN; text is refused."""
        data = self.data
        if data.shape[1] == 0:
            raise ValueError(
                f"{owner} has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required. "
                "Give it a column, or leave it out."
            )
        if isinstance(data, nw.DataFrame):
            data = self._frame_numbers(owner)
        kind, size = data.dtype.kind, data.dtype.itemsize
        if kind not in "fiub":
            return np.column_stack([self._parse(data[:, j], j, owner) for j in range(self.width)])
        if not data.dtype.isnative or (kind == "f" and size not in (4, 8)):
            return data.astype(np.float64)
        return data

    def _frame_numbers(self, owner: str) -> Array:
        frame, dtypes = self.data, self.data.schema.dtypes()
        is_numeric = [dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes]
        if all(is_numeric) and (values := frame.to_numpy()).dtype.kind in "fiub":
            return values
        values = np.empty(frame.shape, order="F")
        for j, column in enumerate(frame.iter_columns()):
            if is_numeric[j]:
                values[:, j] = column.cast(nw.Float64).to_numpy()
            else:
                values[:, j] = self._parse(cells_of(column), j, owner)
        return values

    def _parse(self, cells: Array, column: int, owner: str) -> Array:
        """A column of Python objects, which must all be numbers or None."""
        label: Hashable = self.columns[column] if self.columns else column
        where = f"column {label!r} of {owner}"
        if text := [cell for cell in cells.tolist() if isinstance(cell, str | bytes)]:
            example = next((cell for cell in text if not categories.reads_as_number(cell)), text[0])
            raise ValueError(
                f"{where} holds text, such as {example!r}. Drop the column, make it the index, "
                "or give it a categorical type. If it should hold numbers, check the separator, "
                "decimal mark and header row that the file was read with."
            )
        if cells.dtype.kind in "mM":
            cells = cells.astype("datetime64[us]" if cells.dtype.kind == "M" else "m8[us]")
        try:
            return cells.astype(object).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{where} does not hold numbers ({error}). Convert it to numbers, or drop it."
            ) from error


def unwrapped(data: Any) -> Any:
    """The data without any narwhals wrapper, which hides a pandas index."""
    return nw.to_native(data, pass_through=True)


def is_categorical(dtype: object) -> bool:
    return isinstance(dtype, nw.Categorical | nw.Enum)


def cells_of(series: nw.Series) -> Array:
    """Python objects, with None for each that is missing."""
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[series.is_null().to_numpy()] = None
    return cells


def require_readable(data: Any, owner: str) -> None:
    """Refuse by its type what NumPy would take apart item by item, perhaps without end."""
    for _ in range(_MOST_AXES):
        if not isinstance(data, Sequence) or isinstance(data, str | bytes) or not len(data):
            break
        data = data[0]  # which sets the depth that NumPy goes to
    else:
        raise ValueError(f"{owner} is nested too deeply. Pass a table of rows by columns.")
    kind = type(data)
    readable = isinstance(data, Sequence) or any(hasattr(kind, name) for name in _ARRAY_PROTOCOLS)
    if hasattr(kind, "__len__") and hasattr(kind, "__getitem__") and not readable:
        raise TypeError(
            f"{owner} has or holds the type {kind.__name__}, which is no table. Take the arrays or "
            "data frames out of it, and pass several views as a list or dict."
        )


def _as_array(data: Any, owner: str) -> Array:
    require_readable(data, owner)
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data.astype(np.float64), np.nan)
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{owner} has rows of unequal length. Make it rectangular.") from error
