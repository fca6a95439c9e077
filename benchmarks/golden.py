"""Check that a change of structure moves no result: python -m benchmarks.golden FOLDER [CASE ...]

The first run, at the commit before the change, writes every output of each case, and its saved
model. Later runs compare with those to 1e-9, both from a new fit and from the saved model.
"""

import dataclasses
import pickle
import sys
import tempfile
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse

import subcca
from benchmarks.simulate import planted, sparse_counts
from subcca import GCCA, IntersectionFilter, Moments, Views

TOLERANCE = 1e-9
ATTRIBUTES = (
    *("weights_", "means_", "loadings_", "pair_correlations_", "canonical_correlations_", "rank_"),
    *("shrinkage_", "n_components_", "n_views_", "n_iter_", "n_samples_", "n_features_in_"),
    *("effective_n_", "converged_", "view_names_", "feature_names_in_", "ranks_", "eigenvalues_"),
    *("pairwise_ranks_", "eigengaps_"),
)
SHAPES = {
    "small": (300, (4, 5, 6)),
    "pair": (200, (6, 7)),
    "crowded": (90, (14, 12, 9)),
    "wide": (50, (200, 120)),
    "tall": (24_000, (5, 4, 6)),
}


def rows(shape, options):
    rng, (n, widths) = np.random.default_rng(0), SHAPES[shape]
    X = planted(rng, n, widths, (9, 7) if shape == "wide" else (2, 1.3, 0.45), "t6")[0]
    arguments = {}
    if "confounds" in options:
        sites = rng.choice(["north", "south", "east"], n)
        arguments["confounds"] = {"site": sites, "age": rng.normal(size=n), "sex": np.arange(n) % 2}
        X = [view + (sites == "north")[:, None] for view in X]
    if "codes" in options:
        arguments["confounds"] = codes = rng.integers(5, size=(n, 2))
        X = [view + (codes[:, :1] == 2) + 0.1 * codes[:, 1:] for view in X]
    if "weights" in options:
        arguments["sample_weight"] = rng.uniform(0.5, 2, n)
    if "counts" in options:
        arguments["sample_weight"] = rng.integers(4, size=n)
    if "groups" in options:
        arguments["groups"] = rng.integers(n // 2, size=n)
    if "missing" in options:
        X = [np.where(rng.random(view.shape) < 0.03, np.nan, view) for view in X]
        X[0][:4] = np.nan
    if "collinear" in options:
        X[0][:, 1] = X[0][:, 0] + 1e-5 * X[0][:, 1]
        X[1][:, 1] = 3 * X[1][:, 0]
    if "rare" in options:
        X[0][:, 1] = np.arange(n) == 5
    if "frames" in options:
        X = {f"v{i}": pd.DataFrame(view).add_prefix("c") for i, view in enumerate(X)}
        X["v0"]["grade"] = pd.Categorical(rng.choice([*"abc"], n))
    if "sparse" in options:
        X = sparse_counts(rng, n, (90, 120), 0.03)
    if "table" in options:
        X = np.hstack(X)
    return X, arguments


def fitted(model, shape, options, folder):
    """Fit by the route that the options name; return what to pass for the fitted rows."""
    X, arguments = rows(shape, options)
    if "batches" in options or "resumed" in options:
        n, step = len(X[0]), len(X[0]) // 3
        for at in range(0, n, step):
            part = {name: _cut(values, at, at + step) for name, values in arguments.items()}
            call = model.fit if "resumed" in options and not at else model.partial_fit
            call([view[at : at + step] for view in X], **part)
        return (model.moments_, {}) if "moments" in options else (X, arguments)
    if "moments" in options:
        X, arguments = Moments.from_views(X, **arguments), {}
    if "covariance" in options:
        X = Moments.from_covariance(np.cov(np.hstack(X).T), SHAPES[shape][1], len(X[0]))
    if "dask" in options:
        X = [da.from_array(view, (len(view) // 5, -1)) for view in X]
    if "tensors" in options:
        import torch

        X = [torch.tensor(view) for view in X]
    if "disk" in options:
        X, arguments = [np.tile(view, (12, 1)) for view in X], {}
        for i, view in enumerate(X):
            np.save(folder / f"{i}.npy", view)
        X = [np.load(folder / f"{i}.npy", mmap_mode="r") for i in range(len(X))]
    if "carried" in options:
        X, arguments = Views(X, confounds=arguments["confounds"]), {}
    model.fit(X, **arguments)
    return X, arguments


def _cut(values, start, stop):
    if isinstance(values, dict):
        return {name: column[start:stop] for name, column in values.items()}
    return values[start:stop]


CASES = {
    "small": GCCA(),
    "pair": GCCA(2),
    "pair rare": GCCA(1, missing="drop"),
    "small frames": GCCA(2, criterion="sumcor", view_weights=[1, 2, 1]),
    "small table": GCCA(2, views=(4, 5, 6), criterion="ssqcor", output="consensus"),
    "small collinear": GCCA(2, criterion="maxvar", shrinkage=0.1),
    "small confounds weights": GCCA(),
    "small confounds carried": IntersectionFilter(),
    "small codes counts": GCCA(),
    "small codes missing": GCCA(missing="em"),
    "small groups": GCCA(),
    "small groups confounds": IntersectionFilter(1, weighting="uniform"),
    "small missing": GCCA(missing="drop"),
    "small missing confounds weights": IntersectionFilter(missing="em"),
    "small moments": GCCA(),
    "small covariance": IntersectionFilter(),
    "small batches confounds": GCCA(),
    "small dask": GCCA(),
    "small tensors": GCCA(),
    "crowded": GCCA(),
    "crowded groups": IntersectionFilter(),
    "crowded covariance": GCCA(),
    "crowded moments": IntersectionFilter(),
    "crowded missing": GCCA(missing="em"),
    "wide": GCCA(),
    "wide confounds groups": GCCA(),
    "wide missing": GCCA(missing="em"),
    "wide batches weights": GCCA(),
    "wide moments": GCCA(2),
    "tall": IntersectionFilter(),
    "tall confounds weights": GCCA(2),
    "tall codes": GCCA(),
    "tall groups": GCCA(),
    "tall sparse": GCCA(),
    "tall moments confounds weights": GCCA(),
    "tall batches moments codes": IntersectionFilter(),
    "tall batches collinear": GCCA(),
    "tall resumed": GCCA(),
    "tall dask confounds": GCCA(),
    "tall tensors weights missing": GCCA(missing="drop"),
    "tall disk": GCCA(),
}


def outputs(model, X, arguments):
    adjusting = {name: value for name, value in arguments.items() if name == "confounds"}
    options = arguments | {"n_resamples": 99}
    calls = {
        **{name: lambda name=name: getattr(model, name, None) for name in ATTRIBUTES},
        "transform": lambda: model.transform(X, **adjusting),
        "score": lambda: model.score(X, **adjusting),
        "impute": lambda: model.impute([None, *X[1:]] if isinstance(X, list) else X, **adjusting),
        "inverse": lambda: model.inverse_transform(model.transform(X, **adjusting), **adjusting),
        "tables": lambda: [model.cross_loadings(), model.redundancy(), model.top_features(2)],
        "certify": lambda: model.certify(X, **options),
        "gaussian": lambda: model.certify(X, method="gaussian", **options),
        "wedin": lambda: model.certify(X, method="wedin", **options),
        "pvalues": lambda: model.permutation_test(X, **options),
        "intervals": lambda: model.confidence_intervals(X, **options),
        "sharing": lambda: model.sharing(X, **arguments),
        "plan": lambda: model.sample_size(20),
        "plan from rows": lambda: model.sample_size(20, X=X, **arguments),
        "short summary": model.summary,
        "summary": lambda: model.summary(X, **options),
    }
    return {name: _outcome(call) for name, call in calls.items()}


def _outcome(call):
    try:
        return _plain(call())
    except (ValueError, TypeError) as error:
        return {"refused": str(error)}


def _plain(value):
    """As nested lists and dicts of arrays and text."""
    if dataclasses.is_dataclass(value):
        return {k: _plain(v) for k, v in vars(value).items() if not k.startswith("_")}
    if isinstance(value, dict | pd.DataFrame):
        return {k: _plain(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return dict(enumerate(map(_plain, value)))
    if hasattr(value, "shape"):
        array = np.asarray(value.toarray() if sparse.issparse(value) else value)
        array = array[:: len(array) // 500 + 1] if array.ndim else array
        return array.astype(float) if array.dtype.kind in "fiub" else str(array.tolist())
    return np.array(float(value)) if isinstance(value, int | float) else str(value)


def differences(new, old, where):
    if isinstance(new, dict) and isinstance(old, dict) and new.keys() == old.keys():
        for key in new:
            yield from differences(new[key], old[key], f"{where}/{key}")
    elif isinstance(new, np.ndarray) and isinstance(old, np.ndarray) and new.shape == old.shape:
        size = np.abs(old[np.isfinite(old)]).max(initial=1)
        if not np.allclose(new, old, 0, TOLERANCE * size, equal_nan=True):
            yield f"NUMBERS {where}: {np.nanmax(np.abs(new - old)) / size:.2g}"
    elif isinstance(new, str) and isinstance(old, str):
        if new != old:
            yield f"TEXT {where}: {old!r} is now {new!r}"
    else:
        yield f"FORM {where}: {old!r:.200} is now {new!r:.200}"


def check(name, folder, scratch):
    model, (shape, *options), path = CASES[name], name.split(), folder / f"{name}.subcca"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        X, arguments = fitted(model, shape, options, scratch)
        results = {"fit": outputs(model, X, arguments)}
    results["warnings"] = _plain([str(warning.message) for warning in caught])
    if not path.exists():
        model.save(path)
    model.save(scratch / "model")
    for label, file in {"old file": path, "new file": scratch / "model"}.items():
        results[label] = outputs(subcca.load(file), X, arguments)
    results["classical"] = _outcome(lambda: subcca.classical_test(X[:2]))
    if not path.with_suffix(".pickle").exists():
        path.with_suffix(".pickle").write_bytes(pickle.dumps(results))
    return list(differences(results, pickle.loads(path.with_suffix(".pickle").read_bytes()), name))


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    failed = False
    for case in sys.argv[2:] or CASES:
        with tempfile.TemporaryDirectory() as temporary, dask.config.set(scheduler="synchronous"):
            lines = check(case, target, Path(temporary))
        print(*lines or [f"same {case}"], sep="\n", flush=True)
        failed |= any(not line.startswith("TEXT") for line in lines)
    sys.exit(failed)
