"""The names and widths of views, and how to match labels against them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

Labels: TypeAlias = tuple[Hashable, ...]

SPLIT_BY_VIEW = (
    "If scikit-learn split your list for cross-validation, it split it by view and not by row: "
    "wrap the list in subcca.Views([...])."
)


@dataclass(frozen=True)
class Layout:
    """What the views are called and how wide they are. Unnamed views are called 0, 1, ..."""

    names: Labels
    widths: tuple[int, ...]
    columns: tuple[Labels | None, ...]
    named: bool
    # The columns, counted through all views, that had no number and were made constant.
    empty: tuple[int, ...] = field(default=(), compare=False)

    def shares_names(self, given: "Layout") -> bool:
        """Whether the given views are to be matched with ours by name, and not by position."""
        return given.named and (self.named or set(given.names) <= set(self.names))

    def labels(self, view: int) -> list[Hashable]:
        """A view's column names as users see them, or else their positions."""
        return [getattr(c, "text", c) for c in self.columns[view] or range(self.widths[view])]

    def view(self, view: int) -> str:
        """Name a view in a message."""
        return f"view {self.names[view]!r}"

    def column(self, view: int, column: int) -> str:
        """Name a column and its view in a message."""
        labels = self.columns[view]
        return f"column {labels[column] if labels else int(column)!r} of {self.view(view)}"


def spans(widths: Iterable[int]) -> tuple[slice, ...]:
    """Where each block lies when blocks of these widths stand side by side."""
    return _spans(tuple(widths))


@lru_cache(maxsize=256)
def _spans(widths: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(*ends) for ends in pairwise(accumulate(widths, initial=0)))


def some(labels: Sequence[Hashable], most: int = 5) -> str:
    """The first few labels, for a message."""
    more = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most])) + more


def locate(wanted: Sequence[Hashable], present: Labels, owner: str, noun: str) -> list[int]:
    """Find each wanted label: as written, or else up to letter case and outer spaces."""
    if tuple(wanted) == present:
        return list(range(len(present)))
    exact, loose = defaultdict(list), defaultdict(list)
    for position, label in enumerate(present):
        exact[label].append(position)
        loose[fold(label)].append(position)
    found = [exact.get(label) or loose.get(fold(label), []) for label in wanted]
    if missing := [label for label, hits in zip(wanted, found) if not hits]:
        raise ValueError(
            f"{owner} has no {noun} {some(missing)}. It has {some(present)}. "
            f"Add or rename the missing {noun}."
        )
    claims = Counter(hits[0] for hits in found)
    if unclear := [w for w, hits in zip(wanted, found) if len(hits) > 1 or claims[hits[0]] > 1]:
        raise ValueError(
            f"{owner}: {noun} {some(unclear)} cannot be matched one to one by name. "
            f"Give every {noun} a name of its own."
        )
    return [hits[0] for hits in found]


def by_label(labelled: Any, wanted: Labels | None, owner: str, noun: str) -> list[Any]:
    """The values of a dict or pandas series in the wanted order, or as they come without one."""
    labels, values = zip(*labelled.items()) if len(labelled) else ((), ())
    if wanted is None:
        return list(values)
    if len(labels) > len(wanted):
        locate(labels, wanted, f"The data for {owner}", noun)
    return [values[at] for at in locate(wanted, labels, owner, noun)]


def fold(label: Hashable) -> str:
    return str(label).strip().casefold()
