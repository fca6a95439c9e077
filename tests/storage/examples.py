"""The models behind the saved files of each format version.

Run ``python -m tests.storage.examples VERSION`` once for a new version.
Never write an old one again: those of version 2 come from commit a8ea852.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from subcca import GCCA, IntersectionFilter, Moments, load

FOLDER = Path(__file__).parent / "saved"


def rows():
    """From a formula, so that no change in a random generator can move them."""
    t = np.arange(240.0)[:, None]
    shared = np.sin(t * 0.7)
    views = {
        name: pd.DataFrame(
            shared + np.sin((t * (np.arange(3) + 3 * i + 2.1)) ** 1.5), columns=[*"abc"]
        )
        for i, name in enumerate(("gene", "lipid", "scan"))
    }
    return views, pd.DataFrame({"site": ["north", "south", "east"] * 80, "age": np.cos(t[:, 0])})


def arguments(name):
    views, confounds = rows()
    if name == "gcca":
        views["gene"].iloc[::9, 1] = np.nan
        views["scan"]["grade"] = pd.Categorical(["low", "high"] * 120)
        return views, {"confounds": confounds}
    return views, {"confounds": confounds} if name == "stream" else {}


def model(name):
    if name == "neural":
        from subcca.neural import NeuralGCCA

        return NeuralGCCA(1, objective="gcca", max_steps=30, hidden_width=4, depth=1, device="cpu")
    if name == "filter":
        return IntersectionFilter(shrinkage=0.1)
    return GCCA(missing="em", view_weights={"gene": 1, "lipid": 2, "scan": 1})


def unchecked(model):
    """The rows share one sine wave, which the test for time series would rightly discount."""
    return model.set_params(dependence="none") if hasattr(model, "dependence") else model


def fitted(name):
    X, extras = arguments(name)
    if name != "stream":
        return unchecked(model(name)).fit(X, **extras)
    return GCCA(dependence="none").partial_fit(X, **extras)


# Each name lists what is special about its rows, or the route that they take.
CASES = {
    "sumcor": GCCA(2, criterion="sumcor", view_weights=[1, 2, 3], tol=1e-6),
    "table": GCCA(1, views=(3, 3, 3), criterion="ssqcor", output="consensus"),
    "covariance": GCCA(criterion="maxvar", shrinkage=[0.1, 0, 0.2]),
    "wide": GCCA(),
    "wide-missing": GCCA(1, missing="em"),
    "sparse": GCCA(1),
    "groups": GCCA(significance=0.05),
    "missing-weights": GCCA(missing="drop"),
    "confounds-weights": IntersectionFilter(1, pairwise_ranks=2, weighting="uniform", max_angle=5),
    "dask-confounds": IntersectionFilter(),
    "tensors": GCCA(),
    "summed-confounds": GCCA(),
    "batches-collinear": GCCA(),
    "batches-levels-confounds-weights": IntersectionFilter(),
    "neural-head": None,
}


def rows_of(name):
    views, confounds = rows()
    t, arguments = np.arange(240.0)[:, None], {}
    if "levels" in name:
        views["scan"]["grade"] = pd.Categorical(["mid"] * 100 + ["low", "high"] * 70)
    X = views if "levels" in name else [view.to_numpy(copy=True) for view in views.values()]
    if "wide" in name:
        X = [np.sin(t * 0.7) + np.sin((t * (np.arange(p) + p / 7)) ** 1.5) for p in (40, 50)]
        X = [view[:30] for view in X]
    if "collinear" in name:
        X[0][:, 1] = X[0][:, 0] + 1e-4 * X[0][:, 1]
    if "missing" in name:
        X[0][::9, 1] = np.nan
    if "sparse" in name:
        X[0] = sparse.csr_array(X[0].clip(0))
    if "confounds" in name:
        arguments["confounds"] = confounds
    if "weights" in name:
        arguments["sample_weight"] = 1.5 + np.cos(t[:, 0] ** 2)
    if "groups" in name:
        arguments["groups"] = t[:, 0] // 3
    return np.hstack(X) if "table" in name else X, arguments


def fitted_by_route(name):
    (X, arguments), model = rows_of(name), unchecked(CASES[name])
    if "neural" in name:
        from subcca.neural import NeuralGCCA

        return NeuralGCCA(
            1, head="filter", max_steps=30, hidden_width=4, depth=1, device="cpu"
        ).fit(X)
    if "batches" in name:
        return model.partial_fit(X, **arguments).partial_fit(X, **arguments)
    if "summed" in name:
        return model.fit(Moments.from_views(X, **arguments))
    if "covariance" in name:
        return model.fit(Moments.from_covariance(np.cov(np.hstack(X).T), (3, 3, 3), 240))
    if "dask" in name:
        X = [import_module("dask.array").from_array(view, (100, -1)) for view in X]
    if "tensors" in name:
        X = [*map(import_module("torch").tensor, X)]
    return model.set_output(transform="pandas" if "table" in name else None).fit(X, **arguments)


def attributes(model):
    names = (name for name in dir(model) if name.endswith("_") and not name.startswith("_"))
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def answers(model, X, arguments):
    """Every numeric attribute, some results that use the rest of the state, and one more batch."""
    adjusting = {name: value for name, value in arguments.items() if name == "confounds"}
    values, scores = attributes(model), model.transform(X, **adjusting)
    text = [type(scores).__name__, repr(model), str(values.pop("view_names_"))]
    text.append(str(values.pop("feature_names_in_", None)))
    assert values.pop("dependence_") in ("none", "serial", "copies")
    tables = scores.values() if isinstance(scores, dict) else scores
    values["scores"] = [
        np.array(x)[:5] for x in (tables if isinstance(X, list | dict) else [scores])
    ]
    if "head_" in values:
        del values["head_"], values["encoders_"], values["device_"]
        values["history_"] = list(values["history_"].values())
    else:
        summary = model.summary()
        text += [summary.title, *summary.verdicts, str(summary.views)]
        values["tables"] = [model.redundancy(), model.cross_loadings()]
        if "groups" not in arguments:  # for which version 2 planned as if rows were independent
            values["plan"] = model.sample_size(power=0.8).correlations
    if values.pop("moments_", None):
        values["resumed"] = unchecked(model).partial_fit(X, **arguments).loadings_
    flat = {k: np.concatenate(v if isinstance(v, list) else [v], None) for k, v in values.items()}
    return {name: numbers.astype(float).tolist() for name, numbers in flat.items()} | {"text": text}


def write_cases(version):
    for name in CASES:
        fitted_by_route(name).save(path := FOLDER / f"{name}-{version}.subcca")
        path.with_suffix(".json").write_text(json.dumps(answers(load(path), *rows_of(name))))


if __name__ == "__main__":
    version = sys.argv[1]
    write_cases(version)
    X, extras = arguments("stream")
    Moments.from_views(X, **extras).save(FOLDER / f"moments-{version}.subcca")
    for name in ("gcca", "filter", "neural", "stream"):
        (X, extras), found = arguments(name), fitted(name)
        found.save(FOLDER / f"{name}-{version}.subcca")
        scores = np.hstack(list(found.transform(X, **extras).values()))[:10]
        np.savetxt(FOLDER / f"{name}-{version}.csv", scores, delimiter=",")
