"""What every figure needs: axes, checked arguments, and names that stay as they were typed."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.legend import Legend

from subcca._estimators import parameters
from subcca._estimators.base import LinearEstimator

Artists: TypeAlias = dict[str, Any]

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
MARKERS = "os^DvP*X<>"


def axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is None:
        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def fitted(model: Any) -> LinearEstimator:
    if not isinstance(model, LinearEstimator):
        raise TypeError(
            f"Expected a GCCA or an IntersectionFilter; got {type(model).__name__}. "
            "For a NeuralGCCA pass its head_, and for a pipeline the step itself."
        )
    model._require_fitted()
    return model


def column(component: Any, count: int) -> int:
    """The position of a component."""
    if parameters.count("component, counted from 1,", component) > count:
        raise ValueError(
            f"There is no component {component}, only {count}. Fit more, or ask for fewer."
        )
    return int(component) - 1


def short(name: Hashable, most: int = 40) -> str:
    """Long names lose their middle, since they tend to differ at the ends."""
    text = str(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def view_names(model: LinearEstimator) -> list[str]:
    layout = model._schema.layout
    return [short(name, 24) if layout.named else f"view {name}" for name in layout.names]


def legend(ax: Axes, handles: Sequence[Any], labels: Iterable[str], **options: Any) -> Legend:
    options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, **options}
    # matplotlib would hide a label that starts with an underscore.
    found = ax.legend(handles, ["label"] * len(handles), fontsize="small", **options)
    for text, label in zip(found.get_texts(), labels):
        text.set(text=label, **AS_TYPED)
    return found
