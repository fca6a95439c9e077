"""Results and labels as plain text."""

from collections.abc import Hashable, Iterable, Sequence


def table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], notes: Iterable[str] = ()
) -> str:
    """A title, aligned columns with the first to the left, and each distinct note once."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    lines = [
        "  ".join([row[0].ljust(first), *(c.rjust(w) for c, w in zip(row[1:], widths))]).rstrip()
        for row in cells
    ]
    return "\n".join([title, *lines, *dict.fromkeys(filter(None, notes))])


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def some(labels: Sequence[Hashable], most: int = 5) -> str:
    """The first few labels, for a message."""
    more = f" and {len(labels) - most} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most])) + more
