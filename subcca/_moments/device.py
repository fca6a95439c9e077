"""Views that are torch tensors. Their sums and their scores are formed where they are."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from subcca._moments.dealing import deal
from subcca._moments.frame import Frame
from subcca._runtime.kernels import Array
from subcca._views.bundle import Form
from subcca._views.cases import Extras
from subcca._views.container import Views
from subcca._views.layout import spans
from subcca._views.table import Table

# A CPU wants a window in its cache. A GPU wants few launches.
_CPU_CELLS, _DEVICE_CELLS, _ROWS_PER_GROUP = 2**19, 2**27, 192
_ANCHOR_ROWS = 64


class DeviceViews:
    """``header`` has the form of X, and one row that numbers its columns.

    Once that has been checked and cut into views as usual, ``arrange`` takes the result.
    """

    def __init__(self, X: Any) -> None:
        form, items = Form.of(X, Extras())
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

        def holes(view: int) -> sparse.csr_array:
            table, width = self.parts[view][0].detach(), self.widths[view]
            dtype = np.float32 if table.dtype == torch.float32 else np.float64
            if not table.is_floating_point() or table.sum().isfinite():
                return sparse.csr_array((self.n_rows, width), dtype=dtype)
            found = []
            for rows in self.windows(self.n_rows):
                cells = self.take(view, rows)
                at = (~cells.isfinite()).nonzero(as_tuple=True)
                values, *places = map(to_host, (cells[at], *at))
                found.append(sparse.csr_array((values, places), cells.shape, dtype=dtype))
            return sparse.vstack(found, "csr")

        return self._like(holes)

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


class DeviceRows:
    """The ``used`` rows of some views, beside any columns from the host, for a ``Tally``."""

    def __init__(
        self, views: DeviceViews, used: Array | None, weights: Array | None, beside: list[Array]
    ) -> None:
        self._views, self._used, self._weights, self._beside = views, used, weights, beside
        self._spans = spans([*views.widths, *(block.shape[1] for block in beside)])
        self.n_rows = views.n_rows if used is None else len(used)
        self.width = self._spans[-1].stop

    def anchor(self) -> Frame:
        """From a few rows, as steps from the first so that no row goes to the host."""
        sample = self._window(slice(0, self.n_rows, max(self.n_rows // _ANCHOR_ROWS, 1)))[:, :-1]
        steps = sample - sample[0]
        shift, scale = to_host(sample[0] + steps.mean(dim=0)), to_host(steps.abs().amax(dim=0))
        return Frame(shift, np.where(scale > 1e-300, scale, 1.0))

    def extremes(self) -> Array:
        windows = self._views.windows(self.n_rows)
        ends = torch.cat([torch.stack(self._window(rows).aminmax(dim=0)) for rows in windows])
        return to_host(torch.stack(ends.aminmax(dim=0)))[:, :-1]

    def table(self) -> Array:
        return to_host(self._window(slice(None)))[:, :-1]

    def products(self, frame: Frame, n_groups: int) -> Array:
        send = self._views.send
        shift, gain = send(np.append(frame.shift, 0)), send(np.append(1 / frame.scale, 1))
        inverse = None if frame.inverse is None else send(frame.inverse)
        out = shift.new_zeros((1 + n_groups, frame.size + 1, frame.size + 1))
        for rows in self._views.windows(self.n_rows, _ROWS_PER_GROUP * max(n_groups, 2)):
            window = self._window(rows).sub_(shift).mul_(gain)
            if self._weights is not None:
                window.mul_(send(np.sqrt(self._weights[rows]))[:, None])
            if inverse is not None:
                window = torch.hstack([window[:, :-1] @ inverse, window[:, -1:]])
            places, edges = deal(rows.start, len(window), n_groups)
            if n_groups:
                window = torch.empty_like(window).index_copy_(0, send(places), window)
            for total, own in zip(out, window.split(np.diff(edges).tolist())):
                total.addmm_(own.T, own)
        return to_host(out.triu_())

    def _window(self, rows: slice) -> Tensor:
        """These rows in float64, and a column of ones."""
        views = self._views
        taken = rows if self._used is None else views.send(self._used[rows])
        blocks = [views.take(view, taken).detach() for view in range(len(views.parts))]
        blocks += [views.send(block[rows]) for block in self._beside]
        window = blocks[0].new_empty((len(blocks[0]), self.width + 1), dtype=torch.float64)
        for block, span in zip(blocks, self._spans):
            window[:, span] = block
        window[:, -1] = 1
        return window


def to_host(value: Any) -> Any:
    """A tensor, or a dict of them, as NumPy arrays. Anything else stays as it is."""
    if isinstance(value, dict):
        return {name: to_host(column) for name, column in value.items()}
    if not isinstance(value, Tensor):
        return value
    return (value.double() if value.is_floating_point() and value.itemsize < 4 else value).numpy(
        force=True
    )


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
