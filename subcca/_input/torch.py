"""Views that are torch tensors, read without leaving their device."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._input.pieces import Form
from subcca._input.rows import RowArguments
from subcca._input.table import Table
from subcca._input.views import Views

# A CPU wants a window in its cache. A GPU wants few launches.
_CPU_CELLS, _DEVICE_CELLS = 2**19, 2**27


class TensorViews:
    """Views that are tensors. ``header`` has the form of X, and one row of column numbers.

    Once the header has been checked and cut into views like any X, ``arrange`` takes the result.
    """

    def __init__(self, X: Any) -> None:
        form, items = Form.of(X, RowArguments())
        owners = ["X"] if form.names is None else [f"view {name!r}" for name in form.names]
        devices = {item.device for item in items if isinstance(item, Tensor)}
        if len(devices) > 1:
            listed = " and ".join(sorted(map(str, devices)))
            raise ValueError(f"The views are on {listed}. Move them all to one device.")
        self.device = devices.pop()
        tables = [_checked(item, owner, self.device) for item, owner in zip(items, owners)]
        self.n_rows = form.require_equal([None if t is None else len(t) for t in tables])
        places = spans(0 if t is None else t.shape[1] for t in tables)
        numbers = [np.arange(s.start, s.stop)[None] for s in places]
        self.header = form.views([None if t is None else x for t, x in zip(tables, numbers)])
        self._tables = list(zip(tables, places))

    def arrange(self, header: Views) -> None:
        self._header = header
        self.parts: list[Any] = []  # for each view None, or a tensor and some of its columns
        for block in self._header.blocks:
            if block is None:
                self.parts.append(None)
                continue
            table, span = next((t, s) for t, s in self._tables if block[0, 0] < s.stop)
            columns = block[0] - span.start
            adjacent = (np.diff(columns) == 1).all()
            taken = slice(columns[0], columns[-1] + 1) if adjacent else columns.tolist()
            self.parts.append((table, taken))
        self.widths = self._header.layout.widths

    def take(self, view: int, rows: Any) -> Tensor:
        table, columns = self.parts[view]
        return table[rows][:, columns]

    def windows(self, count: int, least: int = 1) -> Iterator[slice]:
        cells = _CPU_CELLS if self.device.type == "cpu" else _DEVICE_CELLS
        size = max(cells // sum(self.widths), least)
        return (slice(start, min(start + size, count)) for start in range(0, count or 1, size))

    def send(self, values: Array) -> Tensor:
        return torch.tensor(values, device=self.device)

    def on_host(self, rows: Any = slice(None)) -> Views:
        rows = rows if isinstance(rows, slice) else self.send(rows)
        return self._like(lambda view: to_host(self.take(view, rows)))

    def outline(self) -> Views:
        """Sparse views of the same shape, that hold only the cells that are not finite."""

        def not_finite(view: int) -> sparse.csr_array:
            table, width = self.parts[view][0].detach(), self.widths[view]
            dtype = np.float32 if table.dtype == torch.float32 else np.float64
            if not table.is_floating_point() or table.sum().isfinite():
                return sparse.csr_array((self.n_rows, width), dtype=dtype)
            parts = []
            for rows in self.windows(self.n_rows):
                cells = self.take(view, rows)
                at = (~cells.isfinite()).nonzero(as_tuple=True)
                values, *places = map(to_host, (cells[at], *at))
                parts.append(sparse.csr_array((values, places), cells.shape, dtype=dtype))
            return sparse.vstack(parts, "csr")

        return self._like(not_finite)

    def project(self, means: Sequence[Array], weights: Sequence[Array]) -> list[Any]:
        """``(X_i - means[i]) @ weights[i]`` in float64, or None for an absent view."""

        def scores(view: int) -> Tensor:
            mean, matrix = self.send(means[view]), self.send(weights[view])
            return torch.cat(
                [(self.take(view, r).double() - mean) @ matrix for r in self.windows(self.n_rows)]
            )

        return self._like(scores).blocks

    def _like(self, block: Callable[[int], Any]) -> Views:
        return self._header.with_blocks([p and block(i) for i, p in enumerate(self.parts)])


def to_host(value: Any) -> Any:
    """A tensor, or a dict of them, as NumPy arrays. Anything else stays as it is."""
    if isinstance(value, dict):
        return {name: to_host(column) for name, column in value.items()}
    if not isinstance(value, Tensor):
        return value
    is_half = value.is_floating_point() and value.itemsize < 4
    return (value.double() if is_half else value).numpy(force=True)


def _checked(item: Any, owner: str, device: torch.device) -> Any:
    if item is None:
        return None
    if not isinstance(item, Tensor | np.ndarray):
        raise TypeError(f"{owner} is not a tensor, and another view is. Make every view a tensor.")
    table: Any = item
    if isinstance(item, np.ndarray):
        numbers = np.ascontiguousarray(Table.read(item, owner).numbers(owner))
        table = torch.tensor(numbers, device=device)
    odd = table.is_complex() or (table.is_floating_point() and table.itemsize == 1)
    if table.ndim not in (1, 2) or odd or table.layout != torch.strided:
        raise ValueError(
            f"{owner} is a {table.dtype} tensor of shape {tuple(table.shape)}, in {table.layout}. "
            "Pass a dense table of rows by columns, with integers or floats of 16 bits or more."
        )
    if device.type in ("mps", "meta"):
        raise ValueError(f"{owner} is on {device}, which cannot add in float64. Call .cpu() on it.")
    return table[:, None] if table.ndim == 1 else table
