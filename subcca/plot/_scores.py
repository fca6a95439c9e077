"""The rows' scores, against each other."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._estimators.supervised import OutcomeEstimator, labelled, state_of
from subcca._input.confounds import Confounds
from subcca._input.rows import RowArguments
from subcca._input.views import Views
from subcca._model.evidence import evidence_for
from subcca._model.project import encoded_confounds, read_views, scores_of_views, view_scores
from subcca._moments.scores import consensus
from subcca._supervised.report import held_out_scores
from subcca.plot import _canvas as canvas
from subcca.plot._canvas import AS_TYPED, Artists

_MOST_CLASSES = 20


def scores(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    views: Sequence[Hashable] = (0, 1),
    component: int = 1,
    out_of_fold: bool = False,
    ax: Axes | None = None,
    **arguments: Any,
) -> Artists:
    """One view's scores against another's, coloured by a class or a number for each row.

    ``out_of_fold`` and ``arguments`` are as in ``components``.
    """
    result = canvas.result(model)
    if len(views) != 2:
        raise ValueError(f"views must name two views; got {views!r}.")
    pair = [result.schema.layout.position(view) for view in views]
    rows, own = _scores(model, X, labels, out_of_fold, RowArguments(**arguments))
    if any(own[i] is None for i in pair):
        raise ValueError(f"X lacks one of the views {tuple(views)}. Choose others with views=.")
    a, names = (
        checks.component(component, min(own[i].shape[1] for i in pair)),
        canvas.view_names(result),
    )
    titles = [f"{names[i]}, component {component}{', out of fold' * out_of_fold}" for i in pair]
    return _scatter(own[pair[0]][:, a], own[pair[1]][:, a], titles, labels, rows, ax)


def components(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    view: Hashable | None = None,
    out_of_fold: bool = False,
    ax: Axes | None = None,
    **arguments: Any,
) -> Artists:
    """One component against another, of a view or else of the consensus, coloured by ``labels``.

    ``out_of_fold`` scores each fitted row by a refit that never saw it. For a classifier or a
    regressor, ``labels`` must then be y. ``arguments`` are ``confounds``, ``sample_weight``
    and ``groups``.
    """
    result = canvas.result(model)
    if len(components) != 2:
        raise ValueError(f"components must be two numbers; got {components!r}.")
    rows, own = _scores(model, X, labels, out_of_fold, RowArguments(**arguments))
    if view is None:
        present = [x if x is None else np.nan_to_num(x) for x in own]
        name, table = "consensus", consensus(present, result.components.pair_correlations)
        table[np.all([np.isnan(x).all(axis=1) for x in own if x is not None], axis=0)] = np.nan
    else:
        i = result.schema.layout.position(view)
        if (table := own[i]) is None:
            raise ValueError(f"X lacks the view {view!r}. Choose another with view=.")
        name = canvas.view_names(result)[i]
    if table.shape[1] == 1:
        raise ValueError(
            "The fit has one component. Plot one view's against another's, with scores."
        )
    x, y = (table[:, checks.component(a, table.shape[1])] for a in components)
    titles = [f"{name}, component {a}{', out of fold' * out_of_fold}" for a in components]
    return _scatter(x, y, titles, labels, rows, ax)


def _scores(
    model: Any, X: Any, labels: Any, out_of_fold: bool, arguments: RowArguments
) -> tuple[Views, list[Any]]:
    result = canvas.result(model)
    rows = read_views(source := result.open(X, arguments, type(model).__name__))
    if not out_of_fold:
        confounds = encoded_confounds(result, arguments.confounds, rows)
        return rows, scores_of_views(result, rows, confounds, lambda x: view_scores(result, x))
    if isinstance(model, OutcomeEstimator):
        given = labelled(model, X, labels, *arguments)
        used, found = given.rows, held_out_scores(state_of(model), given)
    else:
        with evidence_for(result, source, 0, None, 0) as evidence:
            evidence.checked.require_fitted_rows("out_of_fold")
            used, found = evidence.rows, evidence.cross_fit.held_out.scores
    own = np.full((len(found), len(rows), found.shape[2]), np.nan)
    own[:, slice(None) if used.positions is None else used.positions] = found
    return rows, list(own)


def _scatter(
    x: Array, y: Array, titles: list[str], labels: Any, rows: Views, ax: Axes | None
) -> Artists:
    classes = None if labels is None else _classes(labels, rows)
    ax = canvas.axes(ax, (5.6, 4.2))
    style = {"s": np.clip(6000 / len(x), 3, 24), "alpha": 0.75, "linewidths": 0}
    style["rasterized"] = len(x) > canvas.MOST_VECTOR_POINTS
    artists: Artists = {"ax": ax}
    if isinstance(classes, dict):
        artists["points"] = [
            ax.scatter(
                x[at], y[at], color=f"C{c}", marker=canvas.MARKERS[(c + c // 10) % 10], **style
            )
            for c, at in enumerate(classes.values())
        ]
        scale = (30 / style["s"]) ** 0.5
        artists["legend"] = canvas.legend(ax, artists["points"], classes, markerscale=scale)
    else:
        artists["points"] = [ax.scatter(x, y, c=classes, **style)]
        if classes is not None:
            artists["colorbar"] = ax.figure.colorbar(artists["points"][0], ax=ax)
    ax.set_xlabel(titles[0], **AS_TYPED)
    ax.set_ylabel(titles[1], **AS_TYPED)
    return artists


def _classes(labels: Any, rows: Views) -> Any:
    """The rows of each class, under its first spelling; or numbers, if they are many."""
    (column,) = Confounds.read(labels, len(rows), rows.index, "labels").columns
    levels = np.unique(column.values[~column.missing])
    if len(levels) > _MOST_CLASSES:
        if column.is_text:
            raise ValueError(f"labels has {len(levels)} classes. Give at most {_MOST_CLASSES}.")
        return column.values
    names = canvas.shortened((level if column.is_text else f"{level:.15g}" for level in levels), 24)
    found = {name: column.values == level for name, level in zip(names, levels)}
    return found | ({"(no label)": column.missing} if column.missing.any() else {})
