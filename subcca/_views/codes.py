"""Codes such as 0, 1, 2 are numbers or labels as the fit took them, whatever type they have now."""

from collections.abc import Hashable
from itertools import groupby

import numpy as np

from subcca._views import categories
from subcca._views.blocks import Block
from subcca._views.categories import Level, levels_by_column, numbers_of
from subcca._views.layout import Labels, Layout, fold


def typed_as(block: Block, present: Labels, fitted: Layout, view: int) -> tuple[Block, Labels]:
    """Indicators become numbers where the fit had numbers, and the reverse."""
    have, need = levels_by_column(present), levels_by_column(fitted.columns[view] or ())
    if have.keys() == need.keys() or (
        not fitted.columns[view] and fitted.widths[view] == len(present)
    ):
        return block, present
    parts, labels = [], list[Hashable]()
    for _, run in groupby(range(len(present)), lambda j: _source(present[j], j)):
        places = list(run)
        part, own = block[:, places], tuple(present[j] for j in places)
        if isinstance(own[0], Level):
            column = own[0].column
            numbers = numbers_of(level.value for level in own if isinstance(level, Level))
            if fold(column) not in need and numbers is not None:
                part, own = part @ numbers[:, None], (column,)
        elif (levels := need.get(fold(own[0]))) and (numbers := numbers_of(levels)) is not None:
            known = dict(zip(numbers.tolist(), levels))  # 1 may have been True
            spelled = categories.spellings(known.get(cell, cell) for cell in part[:, 0].tolist())
            if found := categories.levels_of(spelled):
                categories.check_levels(found, 0, f"column {own[0]!r} of {fitted.view(view)}")
                part, own = categories.expanded(own[0], spelled)
        parts.append(part)
        labels += own
    return np.hstack(parts), tuple(labels)


def _source(label: Hashable, position: int) -> Hashable:
    return (label.column,) if isinstance(label, Level) else position
