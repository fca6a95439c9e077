"""``Summary``: what a fit found, and how far to trust it, as text and as HTML."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.text import some, table
from subcca._data.outliers import cluster_size
from subcca._inference.certificate import TARGETS, Certificate
from subcca._input.rows import Rows
from subcca._input.source import Source
from subcca._model.certify import certify
from subcca._model.crossfit import scores_of
from subcca._model.evidence import SIGNIFICANCE, evidence_for
from subcca._model.project import read_views
from subcca._model.result import FitResult

Table = tuple[list[str], list[tuple[str, ...]]]


class Report:
    """A title, tables and notes, as text and as HTML."""

    title: str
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

    def _tables(self) -> list[Table]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Report):
    """Print it, or show it in a notebook.

    Attributes
    ----------
    correlations : array of shape (n_components,)
        On the fitted rows.
    noise : float
        The fitted correlation that unrelated Gaussian views of this size pass once in 20 times.
    held_out : array of shape (n_components,) or None
        The correlations of out-of-fold scores, in folds of the fitted rows.
    intervals : array of shape (n_components, 2) or None
        For the correlations of the fitted scores on new rows, at 95%. NaN for what may be noise.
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
    intervals: Array | None
    pvalues: Array | None
    certificate: Certificate | None
    verdicts: tuple[str, ...]
    notes: tuple[str, ...]

    def _tables(self) -> list[Table]:
        views, k = dict(self.views), len(self.correlations)
        if certificate := self.certificate:
            views["error, degrees"] = _degrees(certificate.angles)
            for count in _shown_counts(certificate):
                views[f"of the first {count}"] = _degrees(certificate.by_components[count - 1])
        components = {
            "component": [str(a + 1) for a in range(k)],
            "correlation": _rounded(self.correlations),
            "noise reaches": _rounded(np.full(k, self.noise)),
        }
        if self.held_out is not None:
            components["held out"] = _rounded(self.held_out)
        if self.intervals is not None:
            components["95% interval"] = [
                "-" if np.isnan(low) else f"{low:.2f} to {high:.2f}" for low, high in self.intervals
            ]
        if self.pvalues is not None:
            components["p-value"] = [f"{p:.3g}" for p in self.pvalues]
        components["verdict"] = list(self.verdicts)
        parts = (views, components) if k else (views,)
        return [(list(columns), list(zip(*columns.values()))) for columns in parts]


def _shown_counts(certificate: Certificate) -> list[int]:
    """The fewer components whose bounds add to those for all."""
    if certificate.identified.all() and certificate.target == "leading":
        return []
    counts = {min(1, certificate.n_certified), certificate.n_certified}
    return sorted(counts - {0, len(certificate.by_components) * bool(certificate.identified.all())})


def _degrees(angles: Array) -> list[str]:
    return [f"{angle:.1f}" if angle < 90 else "no bound" for angle in angles]


def _rounded(values: Array) -> list[str]:
    return ["-" if np.isnan(value) else f"{value:.3f}" for value in values]


def summarize(
    result: FitResult,
    source: Source,
    n_resamples: int,
    n_jobs: int | None,
    random_state: Any,
    cv: Any,
) -> Summary:
    """Gather a fit's evidence, from its rows if the source has them, and say what it supports."""
    fitted, noise = result.components.correlations, result.noise_level()
    held_out = intervals = pvalues = certificate = None
    clusters, n_splits = list[str](), 0
    if source.X is not None:
        read_views(source)  # which refuses rows that are not in memory
        with evidence_for(result, source, n_resamples, n_jobs, random_state, cv) as evidence:
            if evidence.checked.held_out:
                raise ValueError(
                    "These are not quite the rows, weights and confounds that the model was fitted "
                    "on. Pass those, or fit on these. evaluate and certify take other rows."
                )
            held_out, intervals = np.zeros(0), np.zeros((0, 2))
            if len(fitted):
                scores, *_, rotations = evidence.cross_fit
                held_out, n_splits = scores.correlations, len(rotations)
                intervals = evidence.held_out_intervals(1 - SIGNIFICANCE)
            certificate = certify(evidence, 1 - SIGNIFICANCE, "bootstrap")
            pvalues, clusters = evidence.test.pvalues, list(_clusters(result, evidence.rows))
    elif source.arguments.names:
        raise ValueError(f"{source.arguments.names[0]} describes rows. Pass those too, as X.")
    title, rank = (
        f"{source.model}{result.solution.label} on {result.n_samples:,} rows",
        result.solution.rank,
    )
    title += "" if rank is None else f": rank {rank}"
    verdicts = tuple(_verdicts(result, noise, intervals, pvalues))
    notes = [
        *clusters,
        *_notes(result, noise),
        *_notes_on_error_bars(held_out, n_splits, certificate),
    ]
    found = held_out, intervals, pvalues, certificate
    return Summary(
        title, _views_table(result), fitted, noise, *found, verdicts, tuple(dict.fromkeys(notes))
    )


def _clusters(result: FitResult, rows: Rows) -> Iterator[str]:
    scores = scores_of(result, rows)
    for a in range(result.components.k * (result.options.robust is not True)):
        if size := cluster_size([np.nan_to_num(values[:, a]) for values in scores]):
            yield (
                f"{size:,} of the rows carry component {a + 1}. If they are no finding, such as a "
                "rare type, but errors, fit with robust=True."
            )


def _views_table(result: FitResult) -> dict[str, list[str]]:
    layout, structure = result.schema.layout, result.components.structure
    columns: dict[str, Any] = {
        "view": layout.names,
        "columns": layout.widths,
        "rank": result.null_model.ranks,
        "components": structure.counts,
        "shrinkage": map(shown_shrinkage, result.shrinkage),
        "explained": [f"{structure.explained(i, [i]).sum():.0%}" for i in range(len(layout.names))],
    }
    return {heading: [str(cell) for cell in cells] for heading, cells in columns.items()}


def _verdicts(
    result: FitResult, noise: float, intervals: Array | None, pvalues: Array | None
) -> Iterator[str]:
    for a, correlation in enumerate(result.components.correlations):
        if pvalues is not None and intervals is not None:
            real = "real" if not intervals[a, 0] <= 0 else "real, but unstable"
            yield real if pvalues[a] <= SIGNIFICANCE else "may be noise"
        elif checks.is_auto(result.method.n_components):
            yield "passed the rank test" if result.solution.is_significant else "may be noise"
        else:
            yield "above noise, untested" if correlation > noise else "may be noise"


def _notes(result: FitResult, noise: float) -> Iterator[str]:
    layout, k = result.schema.layout, result.components.k
    yield from result.notes
    is_dense = not result.solution.support
    if k and is_dense:
        yield (
            f"Unrelated Gaussian views of this size reach a fitted correlation of {noise:.2f} "
            "once in 20 times, and heavy-tailed ones more."
            + (" So the fitted ones say little; do not quote them alone." * (noise > 0.5))
        )
    if result.shrinkage.any() and is_dense:
        hopeless = result.whitened is None and noise > 0.9  # PPCA alone leaves none either
        yield (
            "Shrinkage changes the weights, and lowers the fitted correlations. shrinkage=0 gives "
            "the textbook fit" + (", which on so few rows is all noise." if hopeless else ".")
        )
    yield from result.solution.notes(layout, result.null_model.ranks)
    for i, scale in enumerate(result.components.structure.scales):
        if not scale.all():
            labels = [label for label, size in zip(layout.labels(i), scale) if not size]
            yield f"In {layout.view(i)}, {some(labels)} had no variance left, or no numbers."


def _notes_on_error_bars(
    held_out: Array | None, n_splits: int, certificate: Certificate | None
) -> Iterator[str]:
    if certificate is None or held_out is None:
        yield "Pass the rows to summary for held-out correlations, p-values and error bounds."
        return
    if np.isnan(held_out).any():
        yield "No cross-validation: a fold has too few rows to give these components."
    elif len(held_out):
        yield (
            f"Quote the held-out correlations, from {n_splits}-fold cross-validation. 'Real' means "
            f"a p-value of at most {SIGNIFICANCE}, adjusted for the number of components."
        )
    if certificate.identified.any() or certificate.n_certified:
        yield f"Each error bounds that view's angle to {TARGETS[certificate.target]}, at 95%."
    for reason in filter(None, certificate.reasons):
        yield f"Where there is no bound, do not trust single weights or loadings: {reason}."
    yield from certificate.notes


def shown_shrinkage(shrinkage: float) -> str:
    """To two decimals, unless those would round it to 0 or 1."""
    if 0 < shrinkage < 0.01:
        return f"{shrinkage:.2g}"
    return f"{min(shrinkage, 0.9999):.4f}" if 0.995 <= shrinkage < 1 else f"{shrinkage:.2f}"
