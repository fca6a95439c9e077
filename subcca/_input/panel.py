"""Frames that have only the columns which a sparse model uses, as a biomarker panel would."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from subcca._base.kernels import Array
from subcca._input.blocks import dense
from subcca._input.categories import sources
from subcca._input.schema import Schema
from subcca._input.views import Views


@dataclass(frozen=True)
class PanelSchema(Schema):
    """Where named columns are lacking, it reads the ``used`` ones, and gives the rest ``fill``."""

    used: list[Array]
    fill: float

    def read(self, X: Any, model: str) -> Views:
        try:
            return super().read(X, model)
        except ValueError:
            if not all(self.layout.columns):
                raise
        layout, places, columns = self.layout, [], []
        for labels, used in zip(layout.columns, self.used):
            of_each = [sources((label,))[0] for label in labels or ()]
            needed = {of_each[j] for j in used}  # a category comes whole
            places.append([j for j, source in enumerate(of_each) if source in needed])
            columns.append(tuple((labels or ())[j] for j in places[-1]))
        kept = replace(layout, widths=tuple(map(len, places)), columns=tuple(columns), empty=())
        schema = Schema.side_by_side(kept)
        panel, given = schema.read(X, model), schema.cut(X, model)
        for i, (block, labels) in enumerate(zip(given.blocks, given.layout.columns)):
            if block is not None and not labels:
                raise ValueError(
                    f"{given.layout.view(i)} has too few columns, and no names to tell which. Pass "
                    "a frame of the kept columns, or all the fitted ones."
                )
        return panel.with_blocks([*map(self._widened, panel.blocks, places, layout.widths)], layout)

    def _widened(self, block: Any, places: list[int], width: int) -> Array | None:
        if block is None:
            return None
        rows = np.full((block.shape[0], width), self.fill)
        rows[:, places] = dense(block)
        rows[np.isnan(rows[:, places]).all(axis=1)] = np.nan  # such a row lacks the view
        return rows
