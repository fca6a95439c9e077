"""What a fit has to say of its rows: warnings, and notes for the summary."""

from collections.abc import Iterator

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from subcca._base import checks
from subcca._base.linalg import TALL_RATIO
from subcca._data.dependence import shared_cycle
from subcca._data.options import Options
from subcca._data.prepare import Data, Diagnostics
from subcca._inference.linearization import LONG_MEMORY
from subcca._methods.protocol import Method, Solution
from subcca._model.repeats import repeated_columns
from subcca._spectral.whitening import Whitening


def outlier_warnings(diagnostics: Diagnostics, options: Options) -> Iterator[Warning]:
    if (names := diagnostics.outlier_names) and checks.is_auto(options.robust):
        yield UserWarning(
            f"{len(names)} row(s) lay so far out in two views that they alone would make or turn a "
            f"component, and were set aside: {', '.join(names)}. Check them, or use robust=False."
        )


def warnings_about(
    whitening: Whitening, data: Data, method: Method, options: Options
) -> Iterator[Warning]:
    moments, layout, counted = data.moments, data.moments.layout, data.diagnostics.n_counted or 0
    yield from outlier_warnings(data.diagnostics, options)
    if data.diagnostics.dependence == "long" and method.needs != "moments":
        yield UserWarning(f"The ranks may be too high: {LONG_MEMORY}.")
    for a, b in repeated_columns(moments):
        yield UserWarning(
            f"{layout.column(*a)} is the same as {layout.column(*b)}, up to units, so those views "
            "correlate perfectly. If it is a row id or was included twice, drop it."
        )
    unshrunk = sorted((r, i) for i, r in enumerate(moments.ranks) if not whitening.shrinkage[i])
    overcounted = checks.is_auto(options.shrinkage) and counted > TALL_RATIO * moments.n
    if overcounted and moments.samples_per_dimension < TALL_RATIO and not moments.is_degenerate:
        yield UserWarning(
            f"The weights are whole numbers, so the automatic shrinkage counts {counted:,.0f} "
            f"rows, where there are {moments.n:,}. Unless they are counts, divide them by their "
            "sum."
        )
    elif len(unshrunk) > 1 and unshrunk[-1][0] + unshrunk[-2][0] >= moments.effective_n:
        yield UserWarning(
            f"{layout.view(unshrunk[-2][1])} and {layout.view(unshrunk[-1][1])} have too many "
            f"columns for {moments.effective_n:.0f} rows: without shrinkage, even noise correlates "
            "perfectly. Use shrinkage='auto'."
        )
    if data.resampler.assumed_gaussian:
        yield UserWarning(
            "These moments have no rows to resample, so the ranks assume Gaussian rows, and heavy "
            "tails would inflate them. Fit on the rows, or give the ranks as integers."
        )
    if not data.diagnostics.em_converged:
        yield ConvergenceWarning(
            "EM had not converged, so too much is missing. Drop the emptiest columns."
        )


def notes_about(data: Data, options: Options, solution: Solution) -> Iterator[str]:
    """What a summary should say of the rows."""
    moments, diagnostics = data.moments, data.diagnostics
    if diagnostics.n_dropped:
        yield f"{diagnostics.n_dropped:,} rows were left out, as incomplete or of weight 0."
    if model := moments.confound_model:
        df = moments.confound_df
        yield f"The confounds were regressed out, and took {df} of the degrees of freedom."
        for j in model.encoding.curved:
            yield (
                f"A line does not fit the effects of {model.encoding.where(j)}, so each of its "
                f"{len(model.encoding.levels[j] or ())} common values has its own, as labels would."
            )
    if diagnostics.missing_fraction:
        how = "and EM used every row"
        if diagnostics.low_rank_because:
            how = f"and were imputed from a low-rank model: {diagnostics.low_rank_because}"
        yield f"{diagnostics.missing_fraction:.1%} of the cells were missing, {how}."
    if reduced := data.moments.reduced:
        for i in np.flatnonzero(np.not_equal(reduced.widths, data.moments.widths)).tolist():
            yield (
                f"The sparse {reduced.layout.view(i)} is so large that only its first "
                f"{reduced.widths[i]} principal components were used."
            )
    yield from _notes_on_dependence(data, solution)
    if diagnostics.outliers and not checks.is_auto(options.robust):
        yield f"robust=True set aside {len(diagnostics.outliers):,} rows. outliers(X) shows which."
    if diagnostics.is_summed and options.robust:
        yield "Only sums of the rows were kept, so they could not be checked for outliers."
    if (
        diagnostics.is_summed
        and options.dependence != "none"
        and diagnostics.dependence != "unchecked"
    ):
        yield "Order and copies were checked within each batch or chunk, and not between them."
    if "groups" in diagnostics.arguments and diagnostics.runs is None:
        yield "The noise level allows for the groups at their worst, with alike rows in each."
    if diagnostics.n_counted is not None:
        scale = ", whatever the scale of the weights" * ("sample_weight" in diagnostics.arguments)
        yield f"The effective sample size is {moments.effective_n:,.0f}{scale}."


def _notes_on_dependence(data: Data, solution: Solution) -> Iterator[str]:
    kind, n = data.diagnostics.dependence, data.resampler.independent_n
    if kind == "copies":
        yield (
            f"Some rows are exact copies, so all count for about {n:,.0f} independent ones. If "
            "they are different subjects, use dependence='none'."
        )
    if kind == "long":
        yield f"There are no error bars: {LONG_MEMORY}."
    if kind == "serial":
        yield (
            "Each row depends on its neighbours, and the tests and error bars allow for that. The "
            f"rows count for about {n:,.0f} independent ones."
        )
    if cycle := shared_cycle(data, solution.components.weights):
        yield (
            f"Much of component 1 is {cycle}. A season or trend that the views share is a real "
            "correlation, but unrelated series may have it too, so the tests give it little "
            "weight. To see what else is shared, make it a confound."
        )
    if kind == "runs":
        yield (
            "The rows lie in a few long runs, or take turns, as the classes of a sorted file do. "
            "If those are subjects, batches or seasons, pass them as groups= or confounds=."
        )
    if kind == "unchecked":
        yield "Tensors are not checked for order or copies, so their rows count as independent."
