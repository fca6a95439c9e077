"""Time every public operation, through every form of input, on shapes drawn at random.

python -m benchmarks.board [operations | forms | growth ...] [SEED]
"""

import os
import sys
import tempfile
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
from cca_zoo import datasets as zoo_datasets
from cca_zoo import linear as zoo
from cca_zoo import model_selection as zoo_selection
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from statsmodels.multivariate.cancorr import CanCorr

import subcca
from benchmarks import timing
from benchmarks.fit_speed import peers
from benchmarks.messy import holed
from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, Views

K, RESAMPLES = 3, 999
IMPUTED_CELLS = 10**6  # the imputer takes minutes on more, or on wide rows
GRID = {"n_components": [2, K]}
seconds = partial(timing.seconds, budget=0.1, rest=0.12)


def shapes(rng):
    def draw(low, high, count=None):
        return np.exp(rng.uniform(np.log(low), np.log(high), count)).astype(int).tolist()

    return {
        "small pair": (draw(200, 1000), draw(5, 20, 2)),
        "small": (draw(200, 1000), draw(5, 20, 3)),
        "tall": (draw(200_000, 300_000), draw(8, 30, 3)),
        "20 views": (draw(10_000, 30_000), draw(4, 12, 20)),
        "unequal": (draw(10_000, 20_000), [draw(4, 8), draw(200, 400)]),
        "wide": (draw(80, 200), [draw(1000, 2500), draw(100, 400)]),
    }


def sample(rng, n, widths):
    strengths = np.linspace(2, 1.2, K) * (1 + 3 * np.sqrt(sum(widths) / n))
    return [np.ascontiguousarray(view) for view in planted(rng, n, widths, strengths)[0]]


def write(path, content):
    with open(path, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def streamed(views):
    model = GCCA(K)
    for start in range(0, len(views[0]), 10_000):
        model.partial_fit([view[start : start + 10_000] for view in views])
    return model.weights_


def imputing_peer(views):
    table = IterativeImputer(max_iter=5).fit_transform(np.hstack(views))
    ends = np.cumsum([view.shape[1] for view in views[:-1]])
    return zoo.MCCA(K, pca=False).fit(np.split(table, ends, axis=1))


def jobs(rng, views, path):
    """Each operation: our call; the fastest peer's seconds, or None; and its floor's seconds."""
    n, widths, table = len(views[0]), [view.shape[1] for view in views], np.hstack(views)
    model, wide = GCCA(K).fit(views), n < sum(widths)
    fits = {name: seconds(fit) for name, fit in peers(views, model.shrinkage_, K).items()}
    refit, c = min(fits.values()), model.shrinkage_.tolist()
    best = zoo.RidgeCCA(K, shrinkage=c) if len(views) == 2 else zoo.MCCA(K, shrinkage=c, pca=False)
    best.fit(views)
    gram = seconds(lambda: table @ table.T if wide else table.T @ table)
    for criterion in ("nuclear", "sumcor", "ssqcor", "maxvar"):
        yield f"fit, {criterion}", partial(GCCA(K, criterion=criterion).fit, views), refit, gram
    yield "filter", partial(IntersectionFilter(K, pairwise_ranks=K).fit, views), None, gram
    yield "partial_fit", partial(streamed, views), None, gram

    for name, X in {"transform, one row": [v[:1] for v in views], "transform": views}.items():
        product = seconds(lambda X=X: list(map(np.matmul, X, model.weights_)))
        yield name, partial(model.transform, X), seconds(partial(best.transform, X)), product
    yield "score", partial(model.score, views), seconds(partial(best.score, views)), product
    some = [*views[:-1], None]
    copy = product + seconds(lambda: [view.copy() for view in views])
    yield "impute", partial(model.impute, some), seconds(partial(best.predict, some)), copy

    test = partial(zoo_selection.permutation_test_significance, best, views, 3, 0)
    yield "certify", partial(model.certify, views), RESAMPLES * refit, gram
    yield "intervals", partial(model.confidence_intervals, views), RESAMPLES * refit, gram
    yield "test", partial(model.permutation_test, views), RESAMPLES * seconds(test) / 4, gram
    if len(views) == 2 and not wide:
        classical = seconds(lambda: CanCorr(*views).corr_test())
        yield "classical test", partial(subcca.classical_test, views), classical, gram
    yield "plan", partial(subcca.sample_size, widths, [0.7, 0.5], 10), None, gram
    yield "plan from a pilot", partial(model.sample_size, 10), None, gram

    design, weights = rng.standard_normal((n, 4)), rng.random(n)
    peer = seconds(partial(zoo.PartialCCA(K, shrinkage=c).fit, views, partials=design))
    yield "confounds", partial(GCCA(K).fit, views, confounds=design), peer, gram
    peer = seconds(partial(best.fit, views, sample_weight=weights))
    yield "weights", partial(GCCA(K).fit, views, sample_weight=weights), peer, gram
    holes = holed(rng, views, 0.2 / sum(widths))

    def complete_rows():
        kept = ~np.any([np.isnan(view).any(axis=1) for view in holes], axis=0)
        best.fit([view[kept] for view in holes])

    yield (
        "missing values, dropped",
        partial(GCCA(K, missing="drop").fit, holes),
        seconds(complete_rows),
        gram,
    )
    imputable = not wide and n * sum(widths) <= IMPUTED_CELLS
    peer = seconds(partial(imputing_peer, holes)) if imputable else None
    yield "missing values, EM", partial(GCCA(K, missing="em").fit, holes), peer, gram

    search = zoo_selection.GridSearchCV(best, GRID, cv=3)
    ours = partial(GridSearchCV(GCCA(), GRID, cv=3).fit, Views(views))
    yield "grid search", ours, seconds(partial(search.fit, views)), 5 * gram

    sources = {tuple(range(len(views))): [0.8, 0.7, 0.6]}
    peer = seconds(partial(zoo_datasets.make_joint_data, n, widths, len(widths), K))
    draws = seconds(partial(rng.standard_normal, table.shape))
    yield (
        "generate",
        lambda: subcca.datasets.shared_sources(widths, sources, mixing="none").sample(n),
        peer,
        draws,
    )

    model.save(path / "ours")
    content = (path / "ours").read_bytes()
    flushed = seconds(partial(write, path / "bytes", content))
    dump = seconds(partial(joblib.dump, best, path / "theirs"))
    yield "save", partial(model.save, path / "ours"), dump, flushed
    peer, read = seconds(partial(joblib.load, path / "theirs")), seconds((path / "ours").read_bytes)
    yield "load", partial(subcca.load, path / "ours"), peer, read


def operations(rng):
    """Milliseconds, then the speed-up over the peer or, in brackets, the multiple of the floor."""
    cells, drawn = defaultdict(dict), shapes(rng)
    for shape, (n, widths) in drawn.items():
        print(f"- {shape}: {n:,} x {tuple(widths)}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for name, call, peer, floor in jobs(rng, sample(rng, n, widths), Path(folder)):
                ours = seconds(call)
                verdict = f"({timing.short(ours / floor)})"
                if peer:
                    speed_up = timing.short(peer / ours)
                    near = f"{speed_up} {verdict}" if ours <= 1.3 * floor else f"**{speed_up}**"
                    verdict = speed_up if peer >= 2 * ours else near
                cells[name][shape] = f"{timing.short(1e3 * ours)}: {verdict}"
    for name, own in cells.items():
        yield {"operation": name} | {shape: own.get(shape, "") for shape in drawn}


def forms(rng):
    """Times over that of the list of C-ordered float64 arrays, on the three large shapes."""
    cells, drawn = defaultdict(lambda: defaultdict(list)), shapes(rng)
    for n, widths in (drawn[shape] for shape in ("tall", "20 views", "unequal")):
        views = sample(rng, 4 * n, widths)
        table, split = np.hstack(views), tuple(widths)
        inputs = {
            "list": (views, None),
            "one table": (table, split),
            "`Views`": (Views(views), None),
            "pandas": ([pd.DataFrame(view).add_prefix("c") for view in views], None),
            "one pandas table": (pd.DataFrame(table).add_prefix("c"), split),
            "polars": ([pl.DataFrame(view, orient="row") for view in views], None),
            "float32": ([view.astype(np.float32) for view in views], None),
            "Fortran order": (list(map(np.asfortranarray, views)), None),
            "`Pipeline`": (Views(views), None),
        }
        base = {}
        for form, (X, split) in inputs.items():
            model, auto = GCCA(K, views=split), GCCA(views=split)
            calls = {"fit": model.fit, '"auto"': auto.fit, "certify": model.certify}
            calls |= {"transform": model.transform, "score": model.score}
            if form == "`Pipeline`":
                steps, auto_steps = make_pipeline(model), make_pipeline(auto)
                calls = {"fit": steps.fit, '"auto"': auto_steps.fit}
                calls |= {"transform": steps.transform, "score": steps.score}
            for name, call in calls.items():
                time = seconds(partial(call, X))
                cells[form][name].append(time / base.setdefault(name, time))
    for form, own in list(cells.items())[1:]:
        yield {"form": form} | {name: max(own[name], default="") for name in base}


def growth(rng):
    """The time for ten times the rows, over that for the rows."""
    _, widths = shapes(rng)["tall"]
    times = defaultdict(list)
    for n in (100_000, 1_000_000):
        views = sample(rng, n, widths)
        model, design = GCCA(K).fit(views), rng.standard_normal((n, 4))
        calls = {
            "fit": GCCA(K).fit,
            '"auto"': GCCA().fit,
            "filter": IntersectionFilter().fit,
            "partial_fit": streamed,
            "transform": model.transform,
            "score": model.score,
            "impute": lambda X, model=model: model.impute([*X[:-1], None]),
            "certify": model.certify,
            "test": model.permutation_test,
            "intervals": model.confidence_intervals,
            "confounds": partial(GCCA(K).fit, confounds=design),
        }
        for name, call in calls.items():
            times[name].append(seconds(partial(call, views), budget=0.3))
    yield {name: large / small for name, (small, large) in times.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    names = [word for word in sys.argv[1:] if not word.isdigit()]
    seed = int(next((word for word in sys.argv[1:] if word.isdigit()), 0))
    for part in (operations, forms, growth):
        if part.__name__ in names or not names:
            timing.table(part(np.random.default_rng(seed)))
