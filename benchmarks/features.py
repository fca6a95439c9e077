"""Time what goes beyond a fit, on shapes drawn at random: python -m benchmarks.features [SEED]."""

import sys
import warnings
from collections import defaultdict
from functools import partial

import anndata
import numpy as np
import pandas as pd
import polars as pl
from cca_zoo import linear as zoo
from cca_zoo import sparse as zoo_sparse
from cca_zoo.model_selection import GridSearchCV
from scipy import signal
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import timing
from benchmarks.board import K, sample, shapes
from benchmarks.fit_speed import peers
from subcca import GCCA, GCCAClassifier, GCCARegressor, PerView, SparseGCCA, Views, metrics

MOST_ROWS = 30_000
seconds = partial(timing.seconds, budget=0.1, rest=0.05)


def forms(views):
    index = [f"s{row}" for row in range(len(views[0]))]
    frames = {f"v{i}": pd.DataFrame(x, index).add_prefix(f"v{i}c") for i, x in enumerate(views)}
    cells = {name: anndata.AnnData(frame) for name, frame in frames.items()}
    return [views, frames, [pl.DataFrame(x, orient="row") for x in views], cells]


def jobs(rng, views, new):
    """Each operation: what makes our call from X, and the peer's call or None."""
    table, m = np.hstack(views), len(views)
    y = GCCA(1, output="consensus").fit_transform(views)[:, 0] + rng.standard_normal(len(table))
    labels, design = np.digitize(y, [-0.5, 0.5]), np.eye(m, k=1) + np.eye(m, k=-1)

    def fit(model, *rest):
        return lambda X: partial(model.fit, X, *rest)

    def fitted(model, name, *rest, y=None):
        return lambda X: partial(getattr(model.fit(X, y), name), X, *rest)

    search = GridSearchCV(zoo_sparse.PMDCCA(K), {"l1_bound": [0.1, 0.2, 0.4, 0.8]}, cv=3)
    yield "`robust=True`", fit(GCCA(K, robust=True)), partial(zoo.HuberCCA(K).fit, views)
    yield "`connection`", fit(GCCA(K, connection=design)), None
    yield "`SparseGCCA`", fit(SparseGCCA(K)), partial(search.fit, views)
    for model, peer, target in [
        (GCCAClassifier(), LogisticRegressionCV(), labels),
        (GCCARegressor(), RidgeCV(np.logspace(-2, 5, 15)), y),
    ]:
        name, peer = type(model).__name__, make_pipeline(StandardScaler(), peer)
        yield f"`{name}`", fit(model, target), partial(peer.fit, table, target)
        yield f"`{name}.predict`", fitted(model, "predict", y=target), partial(peer.predict, table)
    yield (
        "`PerView`",
        lambda X: lambda: PerView(StandardScaler()).fit_transform(Views(X)),
        lambda: [StandardScaler().fit_transform(x) for x in views],
    )
    for name in ("summary", "feature_test", "stability", "outliers"):
        yield f"`{name}`", fitted(GCCA(K), name), None
    yield "`associate`", fitted(GCCA(K), "associate", {"y": y, "class": labels.astype(str)}), None
    series = [signal.lfilter([1], [1, -0.7], x, axis=0) for x in views]
    yield "`GCCA()` on a time series", lambda _: partial(GCCA().fit, series), None
    yield "`evaluate`", lambda X: partial(GCCA(K).fit(X).evaluate, new), None
    yield "`cka`", lambda _: partial(metrics.cka, *views[:2]), None


def main(seed):
    """Milliseconds; then the speed-up over the peer or, in brackets, the time in peer fits."""
    rng, cells, worst = np.random.default_rng(seed), defaultdict(dict), defaultdict(float)
    for shape, (n, widths) in shapes(rng).items():
        if shape not in ("small", "tall", "wide"):
            continue
        n = min(n, MOST_ROWS)
        both = sample(rng, 2 * n, widths)
        views, new = [x[:n] for x in both], [x[n:] for x in both]
        inputs = forms(views)
        refit = min(map(seconds, peers(views, GCCA(K).fit(views).shrinkage_, K).values()))
        for name, job, peer in jobs(rng, views, new):
            times = [seconds(job(X)) for X in inputs]
            verdict = (
                timing.short(seconds(peer) / times[0])
                if peer
                else f"({timing.short(times[0] / refit)})"
            )
            cells[name][f"{n:,} x {tuple(widths)}"] = f"{timing.short(1e3 * times[0])}: {verdict}"
            worst[name] = max(worst[name], max(times) / times[0])
    timing.table(
        {"operation": name} | own | {"worst form": worst[name]} for name, own in cells.items()
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
