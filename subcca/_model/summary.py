"""``Summary``: what a fit found, and how far to trust it, as text and as HTML."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._base.text import some, table
from subcca._data.outliers import cluster_size
from subcca._inference.certificate import Certificate
from subcca._input.rows import Rows
from subcca._input.source import Source
from subcca._model.error_bars import certify, permutation_test
from subcca._model.project import adjusted, predicted_scores, refuse_moments
from subcca._model.result import FitResult
from subcca._model.validate import N_SPLITS, cross_validate, data_for, without_outliers

_Table = tuple[list[str], list[tuple[str, ...]]]
_LEVEL = 0.05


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


def summarize(
    result: FitResult, source: Source, n_resamples: int, n_jobs: int | None, random_state: Any
) -> Summary:
    """Gather a fit's evidence, from its rows if the source has them, and say what it supports."""
    fitted, held_out, pvalues, certificate = result.components.correlations, None, None, None
    clusters: list[str] = []
    if source.X is not None:
        refuse_moments(source.X)
        rows = source.read(check=True)
        with data_for(result, source, random_state) as checked:
            if checked.held_out:
                raise ValueError(
                    "These are not quite the rows, weights and confounds that the model was fitted "
                    "on. Pass those, or fit on these. score and certify take other rows."
                )
            # Each starts from the seed, and so gives what it would give alone.
            again = checked._replace(
                data=replace(checked.data, resampler=replace(checked.data.resampler))
            )
            certificate = certify(result, checked, 1 - _LEVEL, "bootstrap", n_resamples, n_jobs)
            pvalues = permutation_test(result, again, n_resamples, n_jobs).pvalues
        held_out = cross_validate(result, rows, checked.data)
        clusters = list(_clusters(result, without_outliers(rows, checked.data)))
    elif source.arguments.names:
        raise ValueError(f"{source.arguments.names[0]} describes rows. Pass those too, as X.")
    noise, rank = result.null_model.ceiling(len(fitted)), result.solution.rank
    title = f"{source.model}{result.solution.label} on {result.n_samples:,} rows"
    verdicts = tuple(_verdicts(result, noise, held_out, pvalues))
    notes = tuple(dict.fromkeys([*clusters, *_notes(result, noise, held_out, certificate)]))
    title += "" if rank is None else f": rank {rank}"
    return Summary(
        title, _views_table(result), fitted, noise, held_out, pvalues, certificate, verdicts, notes
    )


def _clusters(result: FitResult, rows: Rows) -> Iterator[str]:
    model = result.confound_model
    confounds = rows.encoded_as(model.encoding).confounds if model else None
    scores = predicted_scores(result, adjusted(result, rows.views, confounds))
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
        "shrinkage": map(_shown, result.shrinkage),
        "explained": [f"{structure.explained(i, [i]).sum():.0%}" for i in range(len(layout.names))],
    }
    return {heading: [str(cell) for cell in cells] for heading, cells in columns.items()}


def _verdicts(
    result: FitResult, noise: float, held_out: Array | None, pvalues: Array | None
) -> Iterator[str]:
    for a, correlation in enumerate(result.components.correlations):
        if pvalues is not None and held_out is not None:
            real = "real" if not held_out[a] <= 0 else "real, but unstable"
            yield real if pvalues[a] <= _LEVEL else "may be noise"
        elif checks.is_auto(result.method.n_components):
            yield "passed the rank test" if result.solution.is_significant else "may be noise"
        else:
            yield "above noise, untested" if correlation > noise else "may be noise"


def _notes(
    result: FitResult, noise: float, held_out: Array | None, certificate: Certificate | None
) -> Iterator[str]:
    layout, k = result.schema.layout, result.components.k
    yield from result.notes
    if k:
        yield (
            f"Unrelated Gaussian views of this size reach a fitted correlation of {noise:.2f} "
            "once in 20 times, and heavy-tailed ones more."
            + (" So the fitted ones say little; do not quote them alone." * (noise > 0.5))
        )
    if result.shrinkage.any():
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
    if certificate is None or held_out is None:
        yield "Pass the rows to summary for held-out correlations, p-values and error bounds."
        return
    if np.isnan(held_out).any():
        yield "No cross-validation: a fold has too few rows, or all of a confound's level."
    elif k:
        yield (
            f"Quote the held-out correlations, from {N_SPLITS}-fold cross-validation. 'Real' means "
            f"a p-value of at most {_LEVEL}, adjusted for the number of components."
        )
    if certificate.identified.any():
        yield "Each error bounds that view's angle to the true subspace, at 95%."
    for reason in filter(None, certificate.reasons):
        yield f"Where there is no bound, do not trust single weights or loadings: {reason}."
    yield from certificate.notes


def _shown(shrinkage: float) -> str:
    """To two decimals, unless those would round it to 0 or 1."""
    if 0 < shrinkage < 0.01:
        return f"{shrinkage:.2g}"
    return f"{min(shrinkage, 0.9999):.4f}" if 0.995 <= shrinkage < 1 else f"{shrinkage:.2f}"
