"""``Summary``: what a fit found, and how far to trust it, as text and as HTML."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from subcca._inference.certificate import Certificate
from subcca._inference.tables import table
from subcca._runtime.kernels import Array

_Table = tuple[list[str], list[tuple[str, ...]]]


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Print it, or show it in a notebook.

    Attributes
    ----------
    correlations : array of shape (n_components,)
        On the fitted rows.
    noise : float
        The fitted correlation that unrelated Gaussian views of this size pass once in 20 times.
    held_out : array of shape (n_components,) or None
        The correlations of out-of-fold scores, in five folds of the fitted rows.
    pvalues : array of shape (n_components,) or None
    certificate : Certificate or None
    verdicts : tuple of str
        One for each component.
    notes : tuple of str
    title, views
        The first line, and a column of the table of views under each heading.
    """

    title: str
    views: dict[str, list[str]]
    correlations: Array
    noise: float
    held_out: Array | None
    pvalues: Array | None
    certificate: Certificate | None
    verdicts: tuple[str, ...]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        tables = [table("", *part) for part in self._tables()]
        notes = [textwrap.fill(f"- {note}", 92, subsequent_indent="  ") for note in self.notes]
        return "\n".join([self.title, *tables, "", *notes])

    def _repr_html_(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(c)}</{tag}>' for c in cells)}</tr>"

        tables = (
            f"<table><thead>{row(header, 'th')}</thead>"
            f"<tbody>{''.join(row(cells, 'td') for cells in rows)}</tbody></table>"
            for header, rows in self._tables()
        )
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        # These classes keep MathJax from reading a dollar sign in a name.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
            f"{''.join(tables)}<ul>{notes}</ul></div>"
        )

    def _tables(self) -> list[_Table]:
        views, k = dict(self.views), len(self.correlations)
        if self.certificate is not None:
            angles = self.certificate.angles
            views["error, degrees"] = [f"{a:.1f}" if a < 90 else "no bound" for a in angles]
        components = {
            "component": [str(a + 1) for a in range(k)],
            "correlation": _rounded(self.correlations),
            "noise reaches": _rounded(np.full(k, self.noise)),
        }
        if self.held_out is not None:
            components["held out"] = _rounded(self.held_out)
        if self.pvalues is not None:
            components["p-value"] = [f"{p:.3g}" for p in self.pvalues]
        components["verdict"] = list(self.verdicts)
        parts = (views, components) if k else (views,)
        return [(list(columns), list(zip(*columns.values()))) for columns in parts]


def _rounded(values: Array) -> list[str]:
    return ["-" if np.isnan(value) else f"{value:.3f}" for value in values]
