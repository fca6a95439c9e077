"""Held-out correlation and downstream accuracy beside cca-zoo: python -m benchmarks.held_out."""

import time
import warnings

import numpy as np
from cca_zoo import linear as zoo
from cca_zoo.model_selection import GridSearchCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import real_data
from benchmarks.calibration.running import row
from subcca import GCCA

REPEATS = {"mfeat": 1, "breast_tcga": 2, "nutrimouse": 10, "bfi": 2}
GRID = {"shrinkage": [0.0, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9]}


def searched(k):
    folds = KFold(5, shuffle=True, random_state=0)
    return GridSearchCV(zoo.MCCA(k), GRID, cv=folds)


METHODS = {
    "`GCCA()`": GCCA,
    "cca-zoo `MCCA()`": zoo.MCCA,
    "cca-zoo `MCCA()`, searched": lambda: searched(1),
    "`GCCA(3)`": lambda: GCCA(3),
    "cca-zoo `MCCA(3)`": lambda: zoo.MCCA(3),
    "cca-zoo `MCCA(3)`, searched": lambda: searched(3),
}


def one_fold(model, k, views, labels, train, test):
    """The mean correlation of the first k components, the accuracy from all, and the seconds."""
    fitted, unseen = ([view[rows] for view in views] for rows in (train, test))
    start = time.perf_counter()
    model.fit(fitted)
    seconds, scores = time.perf_counter() - start, model.transform(unseen)
    pairs = np.triu_indices(len(views), 1)
    correlation = np.mean([np.corrcoef([s[:, a] for s in scores])[pairs] for a in range(k)])
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    classifier.fit(np.hstack(model.transform(fitted)), labels[train])
    return correlation, classifier.score(np.hstack(scores), labels[test]), seconds


def main():
    print("| data | method | correlation | accuracy | milliseconds |\n|---|---|---|---|---|")
    for name, repeats in REPEATS.items():
        views, labels = real_data.read(name), real_data.labels(name)
        splitter = RepeatedStratifiedKFold(n_splits=5, n_repeats=repeats, random_state=0)
        folds = list(splitter.split(labels, labels))
        GCCA().fit(views)  # warm up
        for method, build in METHODS.items():
            k = 3 if "3" in method else 1
            runs = np.array([one_fold(build(), k, views, labels, *fold) for fold in folds])
            quality = (f"{value:.3f}" for value in runs[:, :2].mean(axis=0))
            print(row(name, method, *quality, f"{1000 * np.median(runs[:, 2]):.1f}"), flush=True)


if __name__ == "__main__":
    if not real_data.folder():
        raise SystemExit("SUBCCA_DATA must name the folder of data sets.")
    with warnings.catch_warnings(action="ignore"):
        main()
