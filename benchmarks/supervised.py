"""Prediction: python -m benchmarks.supervised real|simulated|calibration [RUNS]"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import real_data, timing
from benchmarks.calibration.running import many
from benchmarks.simulate import uncorrelated
from subcca import GCCAClassifier, GCCARegressor

CLASSIFIERS = {
    "subcca": GCCAClassifier(),
    "logistic": make_pipeline(StandardScaler(), LogisticRegressionCV()),
    "LDA": make_pipeline(StandardScaler(), LinearDiscriminantAnalysis("lsqr", "auto")),
}
REGRESSORS = {
    "subcca": GCCARegressor(),
    "ridge": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 5, 15))),
    "PLS": GridSearchCV(
        PLSRegression(), {"n_components": range(1, 11)}, cv=KFold(5, shuffle=True, random_state=0)
    ),
}


def judged(model, train, y, test, truth):
    """The score, and the seconds of the fit. A peer gets the joined views that the test has."""
    if not isinstance(model, GCCAClassifier | GCCARegressor):
        train, test = (
            np.hstack([x for x, t in zip(X, test) if t is not None]) for X in (train, test)
        )
    start = time.perf_counter()
    fitted = clone(model).fit(train, y)
    seconds = time.perf_counter() - start
    return fitted.score(test, truth), seconds


def cross_validated(model, views, y):
    folds = (StratifiedKFold if is_classifier(model) else KFold)(5, shuffle=True, random_state=0)
    parts = (
        [[x[a] for x in views], y[a], [x[b] for x in views], y[b]] for a, b in folds.split(y, y)
    )
    return np.mean([judged(model, *part) for part in parts], axis=0)


def breast():
    test = real_data.read("breast_tcga_test", ("mrna", "mirna"))
    truth = pd.read_csv(real_data.folder() / "breast_tcga_test" / "labels.csv")["subtype"]
    return real_data.read("breast_tcga"), real_data.labels("breast_tcga"), [*test, None], truth


def liver():
    dose = pd.read_csv(real_data.folder() / "liver_toxicity" / "labels.csv")["dose"]
    return real_data.read("liver_toxicity", ("gene", "clinic")), np.log(dose.to_numpy())


def real(_):
    split = breast()
    judged(GCCAClassifier(), *split)  # which loads the kernels
    for name, model in (
        CLASSIFIERS | {"subcca, 40 columns": GCCAClassifier(n_features=40)}
    ).items():
        score, seconds = judged(model, *split)
        yield {
            "data": "breast_tcga_test",
            "model": name,
            "score": f"{70 * score:.0f} of 70",
            "seconds": seconds,
        }
    sets = {
        name: (real_data.read(name), real_data.labels(name)) for name in ("nutrimouse", "mfeat")
    }
    for data, rows in (sets | {"liver_toxicity": liver()}).items():
        for name, model in (CLASSIFIERS if data in sets else REGRESSORS).items():
            score, seconds = cross_validated(model, *rows)
            yield {"data": data, "model": name, "score": f"{score:.3f}", "seconds": seconds}


def draw(rng, n, widths, private=8, kind="gaussian", strength=0.5):
    """One source in all views drives the outcome. Each has stronger factors of its own."""
    source, views = uncorrelated(rng, n, 1, kind), []
    for width in widths:
        own = rng.standard_normal((n, private)) @ rng.standard_normal((private, width))
        shared = strength * source @ rng.standard_normal((1, width))
        views.append(shared + own + 2 * uncorrelated(rng, n, width, kind))
    return views, source[:, 0] + 0.5 * rng.standard_normal(n)


def gain_trial(rng, n, present, is_classes):
    views, y = draw(rng, n + 1000, (100, 100, 100))
    y, test = (
        y > 0 if is_classes else y,
        [x[n:] if i < present else None for i, x in enumerate(views)],
    )
    models = (CLASSIFIERS if is_classes else REGRESSORS).values()
    return [judged(model, [x[:n] for x in views], y[:n], test, y[n:])[0] for model in models]


def simulated(runs):
    for n, present in [(40, 3), (40, 1), (100, 3), (100, 1)]:
        row = {"rows": n, "views at test": present}
        for kind, models in (("accuracy", CLASSIFIERS), ("R²", REGRESSORS)):
            scores = many(gain_trial, runs, n, present, kind == "accuracy").mean(axis=0)
            row |= {f"{kind}: {name}": score for name, score in zip(models, scores)}
        yield row


def confidence_trial(rng, n, widths, kind, strength):
    """Mean confidence less accuracy, from all views and from the first; three unequal classes."""
    views, response = draw(rng, n + 1000, widths, 2, kind, strength)
    y = np.searchsorted(np.quantile(response, [0.6, 0.85]), response)
    model, gaps = GCCAClassifier().fit([x[:n] for x in views], y[:n]), []
    for test in ([x[n:] for x in views], [views[0][n:], *[None] * (len(views) - 1)]):
        gaps.append(model.predict_proba(test).max(axis=1).mean() - model.score(test, y[n:]))
    return gaps


def calibration(runs):
    for n, widths, strength in [
        (60, (500, 100), 0.5),
        (60, (500, 100), 0),
        (150, (200, 100, 20), 0.5),
        (2000, (10, 10), 1),
    ]:
        row = {"rows x widths": f"{n:,} x {widths}", "signal": strength}
        for kind in ("gaussian", "t6", "lognormal"):
            gaps = 100 * many(confidence_trial, runs, n, widths, kind, strength).mean(axis=0)
            row[kind] = "{:+.1f}, {:+.1f}".format(*gaps)
        yield row


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"real": real, "simulated": simulated, "calibration": calibration}
    timing.table(parts[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 20))
