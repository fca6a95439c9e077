"""A fit's answers as labelled pandas tables. Components are numbered from 1."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.kernels import Array
from subcca._inference.features import FeatureTest, require_own_test
from subcca._inference.sharing import MOST_VIEWS, shared_parts
from subcca._input.layout import Layout
from subcca._input.source import Source
from subcca._model.result import FitResult
from subcca._model.validate import data_for
from subcca._spectral.whitening import whiten


def loadings(result: FitResult) -> Any:
    return by_component(result.components.loadings, result.schema.layout.feature_index())


def weights(result: FitResult) -> Any:
    raw, index = result.components.weights, result.schema.layout.feature_index()
    scaled = [W * scale[:, None] for W, scale in zip(raw, result.components.structure.scales)]
    return _pandas().concat(
        {"raw": by_component(raw, index), "standardized": by_component(scaled, index)}, axis=1
    )


def cross_loadings(result: FitResult, view: Hashable | None) -> Any:
    structure, layout = result.components.structure, result.schema.layout
    if view is None:
        mixtures = [structure.summed(others) for others in _others(layout)]
    else:
        mixtures = [structure.pick([layout.position(view)])] * len(layout.names)
    return by_component([*map(np.matmul, structure.columns, mixtures)], layout.feature_index())


def explained_variance(result: FitResult, by_others: bool) -> Any:
    layout, explained = result.schema.layout, result.components.structure.explained
    rows = [explained(i, others if by_others else [i]) for i, others in enumerate(_others(layout))]
    index = _pandas().Index(layout.names, name="view", tupleize_cols=False)
    return by_component([row[None] for row in rows], index)


def top_features(result: FitResult, n: int, test: FeatureTest | None) -> Any:
    n, layout, components, rows = checks.count("n", n), result.schema.layout, result.components, []
    require_own_test(test, components)
    shown = (
        [test.component - 1] if test and test.component else range(max(components.structure.counts))
    )
    for a in shown:
        for i, (loadings, weights) in enumerate(zip(components.loadings, components.weights)):
            if a < loadings.shape[1]:
                labels, order = layout.labels(i), np.argsort(-np.abs(loadings[:, a]), stable=True)
                if support := result.solution.support:
                    order = order[support[i][order, a]]
                values = [loadings[:, a], weights[:, a]]
                values += [test.pvalues[i], test.qvalues[i]] if test else []
                rows += [
                    (a + 1, layout.names[i], labels[j], *(column[j] for column in values))
                    for j in order[:n]
                    if components.structure.scales[i][j]
                ]
    columns = ["component", "view", "feature", "loading", "weight"]
    return _pandas().DataFrame(rows, columns=columns + ["p-value", "q-value"] * bool(test))


def sharing(result: FitResult, source: Source, max_angle: float | None, random_state: Any) -> Any:
    angle = getattr(result.method, "max_angle", 15.0) if max_angle is None else max_angle
    angle, names = checks.number("max_angle", angle, 0, 90), result.schema.layout.names
    if len(names) > MOST_VIEWS:
        raise ValueError(f"sharing tries every subset of at most {MOST_VIEWS} views. Fit fewer.")
    with data_for(result, source, random_state) as (data, _, _):
        whitening = whiten(data.moments, result.shrinkage.tolist())
        parts = shared_parts(whitening, data.resampler, result.method.significance, angle)
    kinds = {len(names) - 1: "joint", 0: "private"}
    rows = [
        (names[i], kinds.get(len(others), "partial"), tuple(names[j] for j in others), *sizes)
        for i, others, *sizes in parts
    ]
    return _pandas().DataFrame(
        rows, columns=["view", "kind", "shared_with", "dimensions", "variance"]
    )


def _others(layout: Layout) -> list[list[int]]:
    return [[j for j in range(len(layout.names)) if j != i] for i in range(len(layout.names))]


def by_component(blocks: Sequence[Array], index: Any) -> Any:
    """A view with fewer components than another has NaN for the rest."""
    k, pandas = max(block.shape[1] for block in blocks), _pandas()
    padded = [np.pad(b, ((0, 0), (0, k - b.shape[1])), constant_values=np.nan) for b in blocks]
    return pandas.DataFrame(np.vstack(padded), index, pandas.RangeIndex(1, k + 1, name="component"))


def _pandas() -> Any:
    import pandas  # slow to import, and a fit on arrays does not need it

    return pandas
