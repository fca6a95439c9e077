"""The names and widths of views, and how to match labels against them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.text import some

Labels: TypeAlias = tuple[Hashable, ...]

SPLIT_BY_VIEW = (
    "If scikit-learn split your list for cross-validation, it split it by view and not by row: "
    "wrap the list in subcca.Views([...])."
)


@saved_as("layout", "names widths columns named empty layers")
@dataclass(frozen=True)
class Layout:
    """What the views are called and how wide they are. Unnamed views are called 0, 1, ..."""

    names: Labels
    widths: tuple[int, ...]
    columns: tuple[Labels | None, ...]
    named: bool
    # The columns, counted through all views, that had no number and were made constant.
    empty: tuple[int, ...] = field(default=(), compare=False)
    # If ``Views.from_mudata`` chose them: each view's layer, or None for its ``X``.
    layers: tuple[str | None, ...] = field(default=(), compare=False)

    def shares_names(self, other: "Layout") -> bool:
        """Whether the other's views are matched to these by name, and not by position."""
        return other.named and (self.named or set(other.names) <= set(self.names))

    def labels(self, view: int) -> list[Hashable]:
        """A view's column names as users see them, or else their positions."""
        return [getattr(c, "text", c) for c in self.columns[view] or range(self.widths[view])]

    def feature_index(self) -> Any:
        """A pandas index of every column, by view and label."""
        import pandas  # slow to import, and a fit on arrays does not need it

        pairs = [(name, label) for i, name in enumerate(self.names) for label in self.labels(i)]
        return pandas.MultiIndex.from_tuples(pairs, names=["view", "feature"])

    def position(self, view: Hashable) -> int:
        """The position of a view that is given by its name, or else by its position."""
        if (
            view not in self.names
            and isinstance(view, Integral)
            and 0 <= int(view) < len(self.names)
        ):
            return int(view)
        return locate([view], self.names, "The model", "view")[0]

    def view(self, view: int) -> str:
        """Name a view in a message."""
        return f"view {self.names[view]!r}"

    def column(self, view: int, column: int) -> str:
        """Name a column and its view in a message."""
        labels = self.columns[view]
        return f"column {labels[column] if labels else int(column)!r} of {self.view(view)}"


def locate(wanted: Sequence[Hashable], present: Labels, owner: str, noun: str) -> list[int]:
    """Find each wanted label: as written, or else up to letter case and outer spaces."""
    if tuple(wanted) == present:
        return list(range(len(present)))
    exact, folded = defaultdict(list), defaultdict(list)
    for position, label in enumerate(present):
        exact[label].append(position)
        folded[casefolded(label)].append(position)
    matches = [exact.get(label) or folded.get(casefolded(label), []) for label in wanted]
    if missing := [label for label, hits in zip(wanted, matches) if not hits]:
        raise ValueError(
            f"{owner} has no {noun} {some(missing)}. It has {some(present)}. "
            f"Add or rename the missing {noun}."
        )
    claims = Counter(hits[0] for hits in matches)
    if unclear := [w for w, hits in zip(wanted, matches) if len(hits) > 1 or claims[hits[0]] > 1]:
        raise ValueError(
            f"{owner}: {noun} {some(unclear)} cannot be matched one to one by name. "
            f"Give every {noun} a name of its own."
        )
    return [hits[0] for hits in matches]


def by_label(labelled: Any, wanted: Labels | None, owner: str, noun: str) -> list[Any]:
    """The values of a dict or pandas series in the wanted order, or as they come without one."""
    labels, values = zip(*labelled.items()) if len(labelled) else ((), ())
    if wanted is None:
        return list(values)
    if len(labels) > len(wanted):
        locate(labels, wanted, f"The data for {owner}", noun)
    return [values[at] for at in locate(wanted, labels, owner, noun)]


def casefolded(label: Hashable) -> str:
    return str(label).strip().casefold()


def for_each_view(name: str, value: Any, names: Labels) -> Any:
    """A parameter's value for each view, from one value, a list or a dict."""
    if hasattr(value, "items"):
        return by_label(value, names, name, "view")
    if not isinstance(value, list | tuple) and np.ndim(value) == 0:
        return [value] * len(names)
    if len(value) != len(names):
        raise ValueError(
            f"{name} has {len(value)} values for {len(names)} views. Give one for each view."
        )
    return value
