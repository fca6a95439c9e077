"""What a fit has to say of its rows: refusals, warnings, and notes for the summary."""

from collections.abc import Iterator

from sklearn.exceptions import ConvergenceWarning

from subcca._inference.evidence import Evidence
from subcca._inference.targets import is_saturated
from subcca._moments.count import AMPLE_ROWS
from subcca._moments.moments import Moments
from subcca._moments.repeats import repeated_columns
from subcca._spectral.whitening import Whitening
from subcca._study.study import FEWEST_ROWS, Study
from subcca._views.layout import Layout


def check_components(k: int, layout: Layout, ranks: list[int], alternative: str = "") -> None:
    """Refuse more components than the narrowest view has dimensions."""
    if k > (least := min(ranks)):
        raise ValueError(
            f"{layout.view(ranks.index(least))} has rank {least}, so it cannot give {k} "
            f"components. Ask for at most {least}{alternative}."
        )


def check_support(moments: Moments) -> None:
    layout = moments.layout
    if moments.n < FEWEST_ROWS:
        raise ValueError(
            f"{layout.view(0)} and the others have only {moments.n} sample(s), and any two rows "
            f"correlate perfectly. Pass at least {FEWEST_ROWS} rows."
        )
    if 0 in moments.ranks:
        view = moments.ranks.index(0)
        raise ValueError(
            f"{layout.column(view, 0)} is constant, or explained by the confounds, like every "
            "column there, so that view can share nothing. Leave the view out."
        )


def cautions_about(whitening: Whitening, evidence: Evidence, automatic: bool) -> list[Warning]:
    moments, layout = whitening.moments, whitening.moments.layout
    messages = [
        f"{layout.column(*a)} is the same as {layout.column(*b)}, up to units, so those views "
        "correlate perfectly. If it is a row id or was included twice, drop it."
        for a, b in repeated_columns(moments)
    ]
    unshrunk = sorted((r, i) for i, r in enumerate(moments.ranks) if not whitening.shrinkage[i])
    n, count = moments.effective_n, evidence.study.count or 0
    crowded = n < AMPLE_ROWS * sum(sorted(moments.ranks)[-2:]) and not is_saturated(moments)
    if automatic and count > AMPLE_ROWS * moments.n and crowded:
        messages.append(
            f"The weights are whole numbers, so the automatic shrinkage counts {count:,.0f} rows, "
            f"where there are {moments.n:,}. Unless they are counts, divide them by their sum."
        )
    elif len(unshrunk) > 1 and unshrunk[-1][0] + unshrunk[-2][0] >= n:
        messages.append(
            f"{layout.view(unshrunk[-2][1])} and {layout.view(unshrunk[-1][1])} have too many "
            f"columns for {n:.0f} rows: without shrinkage, even noise correlates perfectly. "
            "Use shrinkage='auto'."
        )
    if evidence.assumed_gaussian:
        messages.append(
            "These moments have no rows to resample, so the ranks assume Gaussian rows, and heavy "
            "tails would inflate them. Fit on the rows, or give the ranks as integers."
        )
    cautions: list[Warning] = [UserWarning(message) for message in messages]
    if not evidence.study.converged:
        message = "EM had not converged, so too much is missing. Drop the emptiest columns."
        cautions.append(ConvergenceWarning(message))
    return cautions


def remarks_about(study: Study, given: tuple[str, ...]) -> Iterator[str]:
    """What a summary should say of the rows."""
    if study.dropped:
        yield f"{study.dropped:,} rows were left out, as incomplete or of weight 0."
    if study.adjustment:
        yield f"The confounds were regressed out, and took {study.spent} of the degrees of freedom."
        for j in (encoding := study.adjustment.encoding).curved:
            yield (
                f"A line does not fit the effects of {encoding.where(j)}, so each of its "
                f"{len(encoding.levels[j] or ())} common values has its own, as labels would."
            )
    if study.missing_share:
        how = "and EM used every row"
        if study.low_rank_because:
            how = f"and were filled from a low-rank model: {study.low_rank_because}"
        yield f"{study.missing_share:.1%} of the cells were missing, {how}."
    if study.families is not None:
        yield "The noise level allows for the groups at their worst, with alike rows in each."
    if study.moments.worth is not None:
        yield (
            f"The rows are worth {study.moments.worth:,.0f} plain ones"
            f"{', whatever the scale of the weights' * ('sample_weight' in given)}."
        )
