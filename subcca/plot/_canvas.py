"""What every figure needs: axes, checked arguments, and names that stay as they were typed."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from subcca._estimators.linear import LinearEstimator, result_of
from subcca._estimators.supervised import OutcomeEstimator, state_of
from subcca._inference.intervals import Intervals, belong_to
from subcca._model.result import FitResult

Artists: TypeAlias = dict[str, Any]

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_VECTOR_POINTS = 5000
MARKERS = "os^DvP*X<>"


def axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is None:
        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def result(model: Any, outcome_ok: bool = True) -> FitResult:
    if isinstance(model, OutcomeEstimator):
        if not outcome_ok:
            raise TypeError("This plot is for fits without an outcome. Use the model's summary.")
        return state_of(model).predictors
    if not isinstance(model, LinearEstimator):
        raise TypeError(
            f"Expected a GCCA, a SparseGCCA or an IntersectionFilter; got {type(model).__name__}. "
            "For a NeuralGCCA pass its head_, and for a pipeline the step itself."
        )
    return result_of(model)


def check_intervals(result: FitResult, intervals: Any) -> None:
    fit = result.components, result.n_samples
    if not (intervals is None or (isinstance(intervals, Intervals) and belong_to(intervals, *fit))):
        raise ValueError(
            "intervals must be this model's own confidence_intervals(X), since its last fit."
        )


def shortened(names: Iterable[Hashable], most: int) -> list[str]:
    """Long names lose their middle, or else the ends that all share, if they then still differ."""
    texts = [str(name) for name in names]
    long = [text for text in texts if len(text) > most]
    start, end = (max(_common([t[::step] for t in long]) - 6, 0) for step in (1, -1))
    cores = [
        "…" * bool(start) + t[start : len(t) - end] + "…" * bool(end) if t in long else t
        for t in texts
    ]
    for whole in (texts, cores):
        cut = [t if len(t) <= most else f"{t[: most // 2]}…{t[1 - most // 2 :]}" for t in whole]
        if len(set(cut)) == len(set(texts)):
            return cut
    return texts


def _common(texts: list[str]) -> int:
    """How many characters they all start with."""
    return next((at for at, letters in enumerate(zip(*texts)) if len(set(letters)) > 1), 0)


def view_names(result: FitResult) -> list[str]:
    layout = result.schema.layout
    return shortened((name if layout.named else f"view {name}" for name in layout.names), 24)


def legend(ax: Axes, handles: Sequence[Any], labels: Iterable[str], **options: Any) -> Legend:
    options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, **options}
    # matplotlib would hide a label that starts with an underscore.
    found = ax.legend(handles, ["label"] * len(handles), fontsize="small", **options)
    for text, label in zip(found.get_texts(), labels):
        text.set(text=label, **AS_TYPED)
    return found
