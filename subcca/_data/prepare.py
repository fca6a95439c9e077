"""``prepare``: from rows or sums to ``Data``, after which no code can tell which it was."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from subcca._base.checks import Seed, require_memory
from subcca._base.kernels import Array
from subcca._base.linalg import spans
from subcca._base.threads import in_threads
from subcca._data.collect import Collected, collect
from subcca._data.em import Likelihood
from subcca._data.options import Options
from subcca._data.outliers import extreme_rows, gross_rows, robust_outliers
from subcca._data.ppca import impute_table
from subcca._data.principal import on_columns, reduced
from subcca._data.regression import Regression
from subcca._data.resampling import EMResampler, Resampler, RowResampler, SumResampler
from subcca._input.blocks import Block, dense, is_too_large_to_factor
from subcca._input.missing import is_finite, missing_counts, without_empty_columns
from subcca._input.rows import FEWEST_GROUPS, RowArguments, Rows, read_rows
from subcca._input.source import Needs, Source
from subcca._input.views import Views
from subcca._moments.accumulator import Accumulator, WeightTotals
from subcca._moments.confounds import ConfoundColumns, ConfoundModel
from subcca._moments.copies import FEW_COPIES, find_copies
from subcca._moments.factor import epsilons_of
from subcca._moments.folds import MOST_RANKED_COLUMNS, affordable
from subcca._moments.moments import Moments, RowSums, from_accumulator, measure
from subcca._moments.pieces import Seen
from subcca._moments.scores import FEWEST_ROWS
from subcca._moments.serial import are_autocorrelated, are_autocorrelated_within, standardized
from subcca._moments.value_counts import ValueCounts

# Full EM needs this many effective rows for each column, and a step within this budget.
_EM_ROWS, _EM_OPERATIONS = 3, 4e9
# The longest rows can hide shorter ones, so the search is repeated.
_OUTLIER_ROUNDS, _GROSS_ROUNDS = 3, 6
_AS_GIVEN = Options(0, "error", 0, "none", False)


@dataclass(frozen=True)
class Diagnostics:
    """What became of the rows, for notes and warnings."""

    arguments: tuple[str, ...] = ()  # the names of the row arguments
    n_dropped: int = 0
    n_counted: float | None = None  # as frequency weights totals them, less the confounds' df
    missing_fraction: float = 0.0
    low_rank_because: str = ""  # why missing values were imputed by PPCA, and not by full EM
    em_converged: bool = True
    dependence: str = "none"  # a kind of ``Seen``
    runs: Array | None = None  # each row's group, if the groups are a few time series
    outliers: tuple[int, ...] = ()  # the positions in X of the rows that were set aside
    outlier_names: tuple[str, ...] = ()
    is_summed: bool = False  # whether the rows were seen only in pieces


@dataclass(frozen=True)
class Data:
    """All that a method or an error bar may know of the rows."""

    resampler: Resampler
    diagnostics: Diagnostics = Diagnostics()
    sums: Accumulator | RowSums | None = None  # for partial_fit to add to, if it can
    rows: Views | None = None  # complete, adjusted and unweighted, for a method that needs rows

    @property
    def moments(self) -> Moments:
        return self.resampler.moments


def prepare(collected: Collected, needs: Needs, options: Options, seed: Seed = 0) -> Data:
    """Apply the weights, regress out the confounds, and allow for missing values and outliers."""
    if isinstance(collected, Accumulator) and collected.buffer and not collected.sums:
        collected = collected.buffered_rows()
    if isinstance(collected, Rows):
        large = [i for i, x in enumerate(collected.views.blocks) if is_too_large_to_factor(x)]
        if large and needs != "rows":
            return _within_principal_components(collected, large, options, seed)
        data = _with_clusters(*_without_outliers(collected, options, seed), options.dependence)
        return replace(data, rows=data.resampler.complete_rows()) if needs == "rows" else data
    if isinstance(collected, Moments):
        sums = collected.accumulator or RowSums(
            collected, collected.schema, WeightTotals.of(collected.n)
        )
        return _from_sums(collected, sums, options, seed)
    if needs != "moments" and collected.width > MOST_RANKED_COLUMNS and not collected.has_few_rows:
        raise ValueError(
            f"Automatic ranks need the rows of more than {MOST_RANKED_COLUMNS:,} columns in "
            f"memory, without a copy for weights or confounds, and these have {collected.width:,}. "
            "Give the ranks as integers, such as those of a fit on a sample of the rows."
        )
    moments = from_accumulator(collected)
    return _from_sums(moments, moments.to_accumulator().without_folds(), options, seed)


def _within_principal_components(
    rows: Rows, large: list[int], options: Options, seed: Seed
) -> Data:
    rows = choose_encoding(rows)[0]
    weights = _scaled(rows.weights, WeightTotals.of(rows.n, rows.weights))
    smaller, principal = reduced(rows, large, weights)
    data = prepare(smaller, "moments", options, seed)
    moments = on_columns(data.moments, principal, rows.views.layout)
    moments = replace(moments, value_counts=ValueCounts.of(rows.views.blocks))
    return replace(data, resampler=replace(data.resampler, moments=moments), sums=None)


def moments_of(source: Source) -> Moments:
    return prepare(collect(source, "moments"), "moments", _AS_GIVEN).moments


def _from_sums(moments: Moments, sums: Accumulator | RowSums, options: Options, seed: Seed) -> Data:
    n_counted, accumulator = None, moments.accumulator
    seen = accumulator.seen if accumulator and options.dependence != "none" else Seen()
    if moments.given:
        _require_enough(moments.n, sums.totals.effective_n, moments.confound_df)
        n_counted = sums.totals.n_counted - moments.confound_df
    diagnostics = Diagnostics(
        moments.given,
        sums.n_dropped,
        n_counted,
        dependence=seen.kind,
        is_summed=bool(accumulator and not accumulator.is_screened),
    )
    return Data(SumResampler(moments, seed, inflation=seen.inflation), diagnostics, sums)


def _without_outliers(rows: Rows, options: Options, seed: Seed) -> tuple[Rows, Data]:
    data, aside, names = _from_rows(rows, options.missing, seed), list[int](), list[str]()
    rules: list[tuple[Callable[[Views, Data, Rows], Array], int]] = []
    if options.robust == "auto":
        rules = [
            (lambda x, data, rows: extreme_rows(x, data.moments, rows.weights), _OUTLIER_ROUNDS)
        ]
    elif options.robust:
        # A gross row moves the mean of its site, whose other rows would then look bad too.
        rules = [
            (
                lambda x, _, rows: gross_rows(x, rows.weights),
                _GROSS_ROUNDS * (rows.confounds is not None),
            ),
            (lambda x, _, rows: robust_outliers(x, rows.weights), 1),
        ]
    for rule, rounds in rules:
        for _ in range(rounds):
            views = data.resampler.complete_rows()
            if (
                views is None
                or 0 in data.moments.ranks
                or not len(outliers := rule(views, data, rows))
            ):
                break
            if rows.n != data.moments.n:  # the sums have found rows without a number
                rows = read_rows(rows.schema, rows.views, RowArguments(), "error")
            aside += (outliers if rows.positions is None else rows.positions[outliers]).tolist()
            names += rows[outliers].names()
            rows = rows[np.setdiff1d(np.arange(rows.n), outliers)]
            data = _from_rows(rows, options.missing, seed)
    if aside:
        data = replace(
            data,
            diagnostics=replace(
                data.diagnostics, outliers=tuple(aside), outlier_names=tuple(names)
            ),
        )
    return rows, data


def _with_clusters(rows: Rows, data: Data, dependence: str) -> Data:
    """Make clusters of copies; and time series of groups that are too few to resample."""
    if rows.groups is not None:
        if dependence != "serial" and rows.groups.max() + 1 >= FEWEST_GROUPS:
            return _with_copies(rows, data) if dependence == "auto" else data
        if dependence == "none" or (dependence == "auto" and not _are_series(rows)):
            raise ValueError(
                f"groups has {rows.groups.max() + 1} distinct labels, and resampling needs "
                f"{FEWEST_GROUPS} independent groups. Give a few sites or batches as confounds, or "
                "use dependence='serial' if each group is a time series."
            )
        diagnostics = replace(data.diagnostics, runs=rows.groups)
        return replace(
            data, resampler=replace(data.resampler, groups=None), diagnostics=diagnostics
        )
    return _with_copies(rows, data) if dependence == "auto" else data


def _with_copies(rows: Rows, data: Data) -> Data:
    views = rows.views if rows.n == data.moments.n else data.resampler.complete_rows()
    if not views or (copies := find_copies(views.blocks)) is None:
        return data
    firsts = np.unique(copies, return_index=True)[1]
    if len(firsts) > FEW_COPIES * len(copies) and are_autocorrelated(views[firsts].blocks):
        return data
    if rows.groups is not None:  # groups that share a copy become one
        links = sparse.coo_array(
            (np.ones(rows.n), (rows.groups, rows.groups[firsts[copies]])),
            (rows.groups.max() + 1,) * 2,
        )
        count, joined = csgraph.connected_components(links, directed=False)
        if count == len(joined) or count < FEWEST_GROUPS:
            return data
        copies = joined[rows.groups]
    diagnostics = replace(data.diagnostics, dependence="copies")
    return replace(data, resampler=replace(data.resampler, groups=copies), diagnostics=diagnostics)


def _are_series(rows: Rows) -> bool:
    """Whether the rows are autocorrelated within their groups."""
    groups = np.asarray(rows.groups)
    order = np.argsort(groups, stable=True)
    views = standardized([_with_means(block) for block in rows.views[order].blocks])
    return are_autocorrelated_within(views, groups[order])


def _from_rows(rows: Rows, missing: str, seed: Seed) -> Data:
    complete = missing != "em" or all(map(is_finite, rows.views.blocks))
    if not rows.n or (complete and rows.weights is None and rows.confounds is None):
        moments, views = measure(rows.views)
        scales = [factor.scale for factor in moments.factors]
        counts = ValueCounts.of_measured(views.blocks, moments.means, scales)
        moments = replace(moments, value_counts=counts)
        sums = RowSums(moments, rows.schema, WeightTotals.of(moments.n), False, rows.n_dropped)
        return Data(
            RowResampler(moments, seed, rows.groups, views=views),
            Diagnostics(rows.arguments, rows.n_dropped),
            sums if rows.can_be_summed and not moments.layout.empty else None,
        )
    return _from_adjusted_rows(rows, complete, seed)


def _from_adjusted_rows(given: Rows, complete: bool, seed: Seed) -> Data:
    """With weights, confounds or missing values."""
    require_memory(3 * math.prod(given.views.shape), "Adjusting the rows", "Use fewer.")
    rows, accumulator = choose_encoding(given)
    totals = WeightTotals.of(rows.n, rows.weights)
    regression = Regression(rows.confounds, _scaled(rows.weights, totals))
    if complete:
        resampler, effects = regress(rows.views, regression, epsilons_of(rows.views))
        share, diagnostics = 1.0, Diagnostics()
    else:
        resampler, effects, share, diagnostics = _with_missing_values(
            rows.views, regression, totals
        )
    _require_enough(rows.n, totals.effective_n * share, regression.df)
    model, incomplete = None, None if complete else rows.views
    if rows.encoding:
        single = _value_counts([rows.confounds], incomplete, 1).differing == 1
        model = ConfoundModel.of(
            rows.encoding, regression.centre, effects, single, regression.fits_a_row
        )
    moments = replace(
        resampler.moments,
        effective_n=totals.effective_n * share - regression.df,
        value_counts=_value_counts(rows.views.blocks, incomplete, 2),
        confound_model=model,
        confound_df=regression.df,
    )
    sums: Accumulator | RowSums | None = None
    if complete and given.can_be_summed:
        weighted, confounds = rows.weights is not None, _confound_sums(given, regression)
        sums = accumulator or RowSums(
            moments, rows.schema, totals, weighted, rows.n_dropped, confounds
        )
    n_counted = totals.n_counted * share - regression.df
    return Data(
        replace(resampler, moments=moments, seed=seed, groups=rows.groups),
        replace(
            diagnostics, arguments=rows.arguments, n_dropped=rows.n_dropped, n_counted=n_counted
        ),
        sums,
    )


def choose_encoding(rows: Rows) -> tuple[Rows, Accumulator | None]:
    """Make each whole-number confound a line, or levels; also return any sums that decided it."""
    if rows.has_extreme_weights and rows.weights is not None:
        rows = replace(rows, weights=rows.weights / rows.weights.max() / 2)  # still no counts
    if not rows.encoding or not rows.encoding.coded or rows.encoding_is_final:
        return rows, None
    encoding, accumulator = rows.encoding.with_codes({}), None
    if any(map(is_too_large_to_factor, rows.views.blocks)):  # too large to test a line on
        codes = {j: rows.encoding.levels[j] or [] for j in rows.encoding.curved}
        encoding = rows.encoding.with_codes(codes)
    elif rows.encoding.curved:
        views = rows.views.with_blocks([*map(_with_means, rows.views.blocks)])
        with suppress(FloatingPointError):  # measuring the views will name the huge column
            accumulator = replace(Accumulator.of(replace(rows, views=views)), dependence="none")
            accumulator = accumulator.flush(with_folds=False)
            chosen = accumulator.with_chosen_encoding().confounds
            encoding = chosen.encoding if chosen else encoding
    return replace(rows.encoded_as(encoding), encoding_is_final=True), accumulator


def _confound_sums(rows: Rows, regression: Regression) -> Any:
    """What ``RowSums`` needs of the confounds, in their full encoding."""
    if rows.confounds is None or not (columns := ConfoundColumns.of(rows)):
        return None
    first, basis = rows.confounds[0], regression.basis
    coordinates = basis.T @ ((rows.confounds - first) * regression.roots)
    mean = first + coordinates[0] / (basis[:, 0] @ regression.roots)
    return columns, ValueCounts.of([rows.confounds[:, columns.kept]]), mean, coordinates[1:]


def regress(
    views: Views, regression: Regression, epsilons: tuple[float, ...]
) -> tuple[Resampler, list[Array]]:
    """Unweighted rows that have the moments of the weighted residuals; and the effects."""
    tasks, operations = list(zip(views.blocks, epsilons)), 100 * len(views) * views.shape[1]
    blocks, effects = zip(*in_threads(lambda task: regression.remove(*task), tasks, operations))
    nuisance = regression.basis
    if regression.is_weighted:
        nuisance = np.hstack([nuisance, np.full((len(views), 1), len(views) ** -0.5)])
    moments, residuals = measure(views.with_blocks(list(blocks)), epsilons)
    return RowResampler(moments, nuisance=nuisance, views=residuals), list(effects)


def _with_missing_values(
    views: Views, regression: Regression, totals: WeightTotals
) -> tuple[Resampler, list[Array], float, Diagnostics]:
    """Also returns the share of the rows that inform the least informed pair of views."""
    views = without_empty_columns(views)  # some rows, or a fold, may have emptied one
    layout, table = views.layout, np.hstack([*map(dense, views.blocks)], dtype=np.float64)
    mask, weights = np.isnan(table), regression.roots[:, 0] ** 2
    seen = np.array([1 - mask[:, span].mean(axis=1) for span in spans(layout.widths)])
    overlap = (seen * weights) @ seen.T / weights.sum()
    i, j = min(combinations(range(len(seen)), 2), key=overlap.__getitem__)
    if (both := np.count_nonzero(seen[i] * seen[j])) < FEWEST_ROWS:
        raise ValueError(
            f"{layout.view(i)} and {layout.view(j)} have {both} rows in common, which say nothing "
            "of how they correlate. Leave one of them out, or check the subjects' ids."
        )
    by_column = weights @ ~mask / weights.sum()
    share, converged = float(min(overlap[i, j], by_column.min())), True
    if reason := _against_full_em(mask, totals.effective_n * share - regression.df):
        if by_column.min() < overlap[i, j] / 2:
            names = [layout.column(v, c) for v, p in enumerate(layout.widths) for c in range(p)]
            reason += f" (the emptiest is {names[by_column.argmin()]})"
        table, share = impute_table(table, regression), float(overlap[i, j])
        imputed = views.with_blocks([table[:, span] for span in spans(layout.widths)])
        resampler, effects = regress(imputed, regression, epsilons_of(views))
    else:
        likelihood = Likelihood(table, regression, layout, share)
        (moments, effects), converged = likelihood.estimates(), likelihood.converged
        resampler = EMResampler(replace(moments, layout=layout), likelihood=likelihood)
    diagnostics = Diagnostics((), 0, None, float(mask.mean()), reason, converged)
    return (
        replace(resampler, imputed=partial(_imputed, views, regression)),
        effects,
        share,
        diagnostics,
    )


def _imputed(views: Views, regression: Regression) -> Resampler:
    """With each view imputed from itself alone, so that no correlation is invented."""
    blocks = [impute_table(dense(block).astype(np.float64), regression) for block in views.blocks]
    resampler = regress(views.with_blocks(blocks), regression, epsilons_of(views))[0]
    return replace(resampler, present=missing_counts(views) < views.layout.widths)


def _with_means(block: Block) -> Block:
    """With each missing value imputed by its column's mean."""
    if is_finite(block):
        return block
    mask = np.isnan(rows := dense(block))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(mask, np.nansum(rows, axis=0) / np.maximum(np.sum(~mask, axis=0), 1), rows)


def _value_counts(blocks: list[Block], incomplete: Views | None, few: int) -> ValueCounts:
    """Where values are missing, it is enough that few subjects differ among those with one view."""
    found = ValueCounts.of(blocks)
    if incomplete is not None:
        for missing, width in zip(missing_counts(incomplete).T, incomplete.layout.widths):
            if not (present := missing < width).all():
                own = ValueCounts.of([block[present] for block in blocks])
                found = own.where(own.near_constant & (own.differing <= few), found)
    return found


def _scaled(weights: Array | None, totals: WeightTotals) -> Array:
    """Weights whose scatter, over ``n - 1``, is the covariance."""
    if weights is None:
        return np.ones(totals.n)
    return weights / totals.weight * (totals.correction * max(totals.n - 1, 1))


def _require_enough(n: int, effective_n: float, df: int) -> None:
    if effective_n - df < FEWEST_ROWS - 1e-9:
        raise ValueError(
            f"The {n} sample(s) have an effective sample size of {effective_n:.3g}, and the "
            f"confounds take {df} of that. At least {FEWEST_ROWS} must be left: add rows, even out "
            "the weights or drop confounds."
        )


def _against_full_em(mask: Array, effective_n: float) -> str:
    width = mask.shape[1]
    if effective_n < _EM_ROWS * width:
        return f"{width} columns with these missing values need more rows for a full covariance"
    _, patterns = np.unique(mask @ np.random.default_rng(0).random(width), return_index=True)
    operations = np.sum(mask[patterns].sum(axis=1) ** 3.0)
    if operations > _EM_OPERATIONS or not affordable(width):
        return f"{width} columns with these missing values are too many for a full covariance"
    return ""
