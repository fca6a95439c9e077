"""Every call gives finite, right numbers or a clear error of ours.

SUBCCA_FUZZ sets the number of cases, in thousands, and then they are drawn afresh.
"""

import inspect
import io
import json
import os
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import subcca
from subcca import Moments, Views, bounds, datasets, hermite, load, metrics
from subcca._model.project import read_views
from tests.fuzz import cases
from tests.fuzz.cases import clear_errors_only, mostly, one_of
from tests.storage import examples

THOUSANDS = float(os.environ.get("SUBCCA_FUZZ", 0))
SHARDS = range(4)


def share(percent):
    count = max(int(10 * percent * (THOUSANDS or 2) / len(SHARDS)), 1)
    return settings(
        max_examples=count,
        derandomize=not THOUSANDS,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def as_read(model, X):
    return read_views(model._open(X)[1])


def assert_right(model, X, extras):
    for name in ("weights_", "loadings_", "means_", "pair_correlations_", "shrinkage_"):
        assert all(np.isfinite(own).all() for own in getattr(model, name)), name
    assert all((np.abs(own) < 1 + 1e-6).all() for own in model.loadings_)
    if extras or model.missing != "error" or not model.pair_correlations_.size:
        return
    blocks = as_read(model, X).blocks
    rows = np.asarray(as_read(model, X), dtype=np.float64)
    if np.isnan(rows).any() or len(rows) != model.n_samples_:
        return
    with np.errstate(all="ignore"):
        scores, sizes = [], []
        for block, mean, weights in zip(blocks, model.means_, model.weights_):
            block = np.asarray(Views([block]), dtype=np.float64)
            scores.append(((block - mean) @ weights)[:, 0])
            sizes.append((np.abs(block) @ np.abs(weights[:, 0])).max())
    tolerance = 1e-6 + 1e-13 * max(sizes)  # what rounding the rows can do to the scores
    np.testing.assert_allclose(np.cov(scores), model.pair_correlations_[:, :, 0], 0, tolerance)


def assert_finite(*arrays):
    assert all(np.isfinite(np.asarray(own, dtype=float)).all() for own in arrays)


def use(model, call, X, extras, level, folder):
    confounds = {name: value for name, value in extras.items() if name == "confounds"}
    resampled = extras | {"n_resamples": 39}
    if call in ("fit", "partial_fit", "moments"):
        before, flowing = vars(model).copy(), {k: v for k, v in extras.items() if k != "groups"}
        try:
            if call == "moments":
                model.fit(Moments.from_views(X, model.views, **flowing))
            else:
                getattr(model, call)(X, **(extras if call == "fit" else flowing))
        except (ValueError, TypeError):
            assert all(value is before[name] for name, value in vars(model).items())
            raise
        fresh = call != "partial_fit" or before.get("_state") is None
        assert_right(model, X, extras if fresh else {"earlier rows": True})
    elif call in ("transform", "impute", "inverse_transform"):
        given = model.transform(X, **confounds) if call == "inverse_transform" else X
        found = getattr(model, call)(given, **confounds)
        tables = found.values() if isinstance(found, dict) else found
        if not np.isnan(np.asarray(as_read(model, X), dtype=float)).any() and not confounds:
            assert_finite(*tables)
    elif call == "score":
        assert_finite(model.score(X, **confounds))
    elif call == "certify":
        angles = model.certify(X, level, **resampled).angles
        assert ((angles >= 0) & (angles <= 90)).all()
    elif call == "permutation_test":
        pvalues = model.permutation_test(X, **resampled).pvalues
        assert ((pvalues > 0) & (pvalues <= 1)).all()
    elif call == "confidence_intervals":
        found = model.confidence_intervals(X, level, **resampled)
        assert_finite(found.correlations, *found.loadings)
        assert not any(np.isnan(own).any() for own in found.weights)
    elif call == "summary":
        assert str(model.summary(X, **resampled))
    elif call == "sharing":
        assert_finite(model.sharing(X, **extras)["variance"])
    elif call == "sample_size":
        assert repr(model.sample_size(20, level))
    elif call == "tables":
        for table in (model.loadings(), model.cross_loadings(), model.redundancy()):
            assert not np.isinf(table.to_numpy()).any()
    elif call == "classical_test":
        assert_finite(subcca.classical_test(X, views=model.views).pvalues)
    else:
        model.save(folder / "model")
        assert all(map(np.array_equal, load(folder / "model").weights_, model.weights_))


FITS = ("fit", "fit", "fit", "partial_fit", "moments")
QUICK = ("transform", "score", "impute", "inverse_transform", "tables", "save", "classical_test")
SLOW = ("certify", "permutation_test", "confidence_intervals", "sharing", "summary", "sample_size")


@pytest.mark.slow
@pytest.mark.parametrize("shard", SHARDS)
@share(55)
@given(source=st.data())
def test_any_calls_on_any_rows(tmp_path, shard, source):
    X, split, n = source.draw(cases.data())
    model, extras = source.draw(cases.models(split)), source.draw(cases.extras(n))
    later = st.lists(mostly(one_of(*FITS, *QUICK, *QUICK), one_of(*SLOW), 3), max_size=3)
    for call in [source.draw(mostly(one_of(*FITS), one_of(*QUICK, *SLOW))), *source.draw(later)]:
        rows = source.draw(mostly(st.just(X), cases.data().map(lambda d: d[0]) | cases.odd, 20))
        level = source.draw(mostly(st.just(0.9)))
        with clear_errors_only():
            use(model, call, rows, extras, level, tmp_path)


FUNCTIONS = [
    subcca.sample_size,
    subcca.normalized_cross_covariances,
    Moments.from_covariance,
    Views,
    *(
        getattr(module, name)
        for module in (bounds, hermite, datasets, metrics)
        for name in module.__all__
    ),
]
FUNCTIONS = [
    f
    for f in FUNCTIONS
    if f not in (hermite.Modes, hermite.Prior, datasets.Population, datasets.Sample)
]
USUAL = {
    "widths": [(3, 4), (3, 4, 5), 3],
    "n": [5, 1000],
    "spectra": [[0.8, 0.6]],
    "sources": [{(0, 1): [0.7]}],
    "covariances": [[np.eye(3), np.eye(4)]],
    "loadings": [[np.ones((3, 1)), np.ones((4, 1))]],
    "correlations": [[0.8, 0.5], [0.5, 0.5], [1.0], [0.0], [0.999999]],
}
MATRICES = [np.eye(7), np.ones((7, 7)), np.zeros((7, 2)), np.eye(7, 2), np.eye(7, 2) * 1e200]


@pytest.mark.slow
@pytest.mark.parametrize("shard", SHARDS)
@share(35)
@given(source=st.data())
def test_any_arguments_of_the_functions(shard, source):
    function, arguments = source.draw(one_of(*FUNCTIONS)), {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            continue
        if parameter.default is parameter.empty or source.draw(st.integers(0, 3)) == 1:
            usual = USUAL.get(name, [0.3, 0.9, 1, 2, 5, 40, *MATRICES])
            arguments[name] = source.draw(mostly(one_of(*usual), odds=5))
    with clear_errors_only():
        found = function(**arguments)
        if isinstance(found, datasets.Population):
            assert_finite(*found.sample(5, 0).views)
        for own in found if isinstance(found, tuple) else [found]:
            assert not (isinstance(own, float | np.ndarray) and np.isnan(own).any())


def nodes_of(tree):
    for key in (
        range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ()
    ):
        yield tree, key
        yield from nodes_of(tree[key])


@pytest.mark.parametrize("shard", SHARDS)
@share(10)
@given(source=st.data())
def test_any_damage_to_a_file(tmp_path, shard, source):
    name = source.draw(one_of("gcca-1", "filter-2", "stream-2", "moments-2"))
    whole = (examples.FOLDER / f"{name}.subcca").read_bytes()
    at, way = source.draw(st.integers(0, len(whole))), source.draw(one_of("cut", "bytes", "edit"))
    content = whole[:at]
    if way == "bytes":
        content += source.draw(st.binary(max_size=9)) + whole[at + source.draw(st.integers(0, 9)) :]
    elif way == "edit":
        with (
            zipfile.ZipFile(io.BytesIO(whole)) as old,
            zipfile.ZipFile(out := io.BytesIO(), "w") as new,
        ):
            nodes = list(nodes_of(header := json.loads(old.read("model.json"))))
            parent, key = nodes[at % len(nodes)]
            parent[key] = source.draw(one_of(None, -1, 10**9, "x", [], {}, {"array": 0}))
            for member in old.namelist():
                new.writestr(
                    member, json.dumps(header) if member == "model.json" else old.read(member)
                )
        content = out.getvalue()
    (path := tmp_path / "damaged").write_bytes(content)
    with clear_errors_only():
        found, expected = load(path), load(examples.FOLDER / f"{name}.subcca")
        if way != "edit":
            own = "means" if name == "moments-2" else "weights_"
            assert all(map(np.array_equal, getattr(found, own), getattr(expected, own)))
