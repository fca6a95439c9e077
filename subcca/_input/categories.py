"""Columns of labels, and how to tell them from numbers that were read as text."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._base.text import some
from subcca._input.blocks import Block
from subcca._input.layout import Labels, Layout, casefolded, locate

MOST_LEVELS = 2000
# More distinct integers than this in a column of text are measurements, and not codes.
_MOST_CODES = 12
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}")
_NO_LABEL = ("", "nan", "<na>", "nat")


@saved_as("level", "column value")
@dataclass(frozen=True)
class Level:
    """The label of one indicator of a categorical column."""

    column: Hashable
    value: str

    @property
    def text(self) -> str:
        return f"{self.column}={self.value}"

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return repr(str(self))


def sources(labels: Iterable[Hashable]) -> list[Hashable]:
    """The labels of a table before its categorical columns were expanded."""
    columns: list[Hashable] = []
    for label in labels:
        if not isinstance(label, Level):
            columns.append(label)
        elif columns[-1:] != [label.column]:
            columns.append(label.column)
    return columns


def source_counts(labels: Iterable[Hashable]) -> list[int]:
    """How many labels each of the ``sources`` became."""
    counts: list[int] = []
    last: list[Hashable] = []
    for label in labels:
        if isinstance(label, Level) and last == [label.column]:
            counts[-1] += 1
        else:
            counts.append(1)
        last = sources([label])
    return counts


def locate_sources(labels: Labels, present: Labels, owner: str) -> list[int]:
    """Where a table has the ``sources`` of these labels, or their indicators by name."""
    indicators = {label.text for label in labels if isinstance(label, Level)}
    as_they_are = indicators and indicators <= set(present)
    return locate(labels if as_they_are else sources(labels), present, owner, "column")


def levels_by_column(labels: Iterable[Hashable]) -> dict[str, dict[str, Level]]:
    levels: dict[str, dict[str, Level]] = {}
    for label in labels:
        if isinstance(label, Level):
            levels.setdefault(casefolded(label.column), {})[label.value] = label
    return levels


def spellings(cells: Iterable[Any]) -> Array:
    """Labels as text, without outer spaces or a ".0"; "" where one is missing."""
    cells = list(cells)
    spelled = {cell: _spelling(cell) for cell in set(cells)}
    return np.array([spelled[cell] for cell in cells], dtype=str)


def keys(cells: Iterable[Any]) -> Array:
    """The labels' spellings in lower case, for matching."""
    return np.strings.lower(spellings(cells))


def _spelling(cell: Any) -> str:
    is_integer = isinstance(cell, float | np.floating) and float(cell).is_integer()
    text = "" if cell is None else str(int(cell) if is_integer else cell).strip()
    return "" if text.lower() in _NO_LABEL else text


def as_fitted(labels: Sequence[str], levels: Sequence[str], where: str) -> list[str]:
    """Each label's level: as written, or else the only one that differs in letter case alone."""
    by_key: dict[str, list[str]] = {}
    for level in levels:
        by_key.setdefault(casefolded(level), []).append(level)
    known = {"", *levels}
    matches = [[label] if label in known else by_key.get(casefolded(label), []) for label in labels]
    if unseen := [label for label, hits in zip(labels, matches) if len(hits) != 1]:
        raise ValueError(
            f"{where} has level {some(unseen)}, which fit never saw. Fit saw {some(levels)}. "
            "Merge rare levels, or split the rows so that the fitted ones have every level. score "
            "and evaluate take a confound's new level, if it has 5 rows."
        )
    return [hits[0] for hits in matches]


def check_text(levels: Sequence[str], where: str) -> None:
    """Refuse text that may not be labels, or whose levels are in doubt."""
    remedy = "If they are labels, give the column a categorical type."
    if example := misread_number(levels, codes_ok=False):
        raise ValueError(
            f"{where} holds numbers as text, such as {example!r}. Check the decimal mark and the "
            f"code for missing values that the file was read with. {remedy}"
        )
    if len(levels) > _MOST_CODES and all(map(_DATE.match, levels)):
        raise ValueError(
            f"{where} holds dates as text, such as {levels[0]!r}. Read them with parse_dates. "
            f"{remedy}"
        )
    first: dict[str, str] = {}
    for level in levels:
        if (other := first.setdefault(casefolded(level), level)) != level:
            raise ValueError(
                f"{where} has {other!r} and {level!r}, which differ only in letter "
                "case. Spell them alike or, if both are meant, give the column a categorical type."
            )


def indicators(labels: Array, levels: Sequence[str]) -> Array:
    """One column for each level; NaN throughout a row without a label."""
    return np.where(labels[:, None] == "", np.nan, labels[:, None] == np.array(levels, dtype=str))


def levels_of(labels: Array) -> list[str]:
    return np.setdiff1d(labels, [""]).tolist()


def expanded(column: Hashable, labels: Array) -> tuple[Array, tuple[Level, ...]]:
    """A column of labels as indicators, and their names."""
    levels = levels_of(labels)
    return indicators(labels, levels), tuple(Level(column, level) for level in levels)


def numbers_of(levels: Iterable[str]) -> Array | None:
    """What these levels spell, if all are numbers or booleans."""
    texts = [{"False": "0", "True": "1"}.get(level, level) for level in levels]
    return np.array([*map(float, texts)]) if all(map(reads_as_number, texts)) else None


def misread_number(texts: Sequence[str], codes_ok: bool) -> str | None:
    """An example, if these distinct texts are mostly measurements."""
    numbers = [text for text in texts if reads_as_number(text.replace(",", "."))]
    if 2 * len(numbers) <= len(texts):
        return None
    if codes_ok and all(text.removeprefix("-").isdecimal() for text in numbers):
        return None
    if all(map(str.isdecimal, numbers)) and len(numbers) <= _MOST_CODES:
        return None
    return next((text for text in texts if not reads_as_number(text)), numbers[0])


def reads_as_number(text: str | bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def too_many(levels: Sequence[str], n_rows: int) -> bool:
    return len(levels) > MOST_LEVELS or 100 < n_rows == len(levels)


def check_levels(levels: Sequence[str], n_rows: int, where: str) -> None:
    if too_many(levels, n_rows):
        raise ValueError(
            f"{where} has {len(levels)} levels, such as {levels[0]!r}. A category may have at "
            f"most {MOST_LEVELS}, and not one for each row. If it is an id, make it the index."
        )


def typed_as(block: Block, present: Labels, fitted: Layout, view: int) -> tuple[Block, Labels]:
    """The block and labels, with codes as numbers or as indicators, whichever the fit had."""
    have, need = levels_by_column(present), levels_by_column(fitted.columns[view] or ())
    by_position = not fitted.columns[view] and fitted.widths[view] == len(present)
    if by_position or have.keys() == need.keys():
        return block, present
    parts, labels = [], list[Hashable]()
    for _, run in groupby(range(len(present)), lambda j: _source(present[j], j)):
        places = list(run)
        part, names = block[:, places], tuple(present[j] for j in places)
        if isinstance(names[0], Level):
            column = names[0].column
            numbers = numbers_of(level.value for level in names if isinstance(level, Level))
            if casefolded(column) not in need and numbers is not None:
                part, names = part @ numbers[:, None], (column,)
        elif (levels := need.get(casefolded(names[0]))) and (
            numbers := numbers_of(levels)
        ) is not None:
            known = dict(zip(numbers.tolist(), levels))  # 1 may have been True
            spelled = spellings(known.get(cell, cell) for cell in part[:, 0].tolist())
            if seen := levels_of(spelled):
                check_levels(seen, 0, f"column {names[0]!r} of {fitted.view(view)}")
                part, names = expanded(names[0], spelled)
        parts.append(part)
        labels += names
    return np.hstack(parts), tuple(labels)


def _source(label: Hashable, position: int) -> Hashable:
    return (label.column,) if isinstance(label, Level) else position
