import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.simulate import planted
from subcca import GCCA, Moments, load
from subcca._estimators.linear import result_of
from tests.checks import assert_same_scores
from tests.storage import examples


def batch(rng, n, form):
    x, y = planted(rng, max(n, 2), (4, 5), (2,))[0]
    x, y = x[:n], y[:n]
    if form == "sparse":
        return [sparse.csr_array(x * (x > 0)), y.astype(np.float32)], {}
    if form == "arrays":
        return [x, y], {}
    frames = {"x": pd.DataFrame(x).assign(kind=pd.Categorical(rng.choice([*"abc"], n))), "y": y}
    confounds = {"site": rng.choice(["north", "south"], n), "age": rng.normal(size=n)}
    return frames, {"confounds": confounds, "sample_weight": rng.uniform(1, 2, n)}


@pytest.mark.parametrize("form", ["arrays", "sparse", "frames"])
@pytest.mark.parametrize("sizes", [(1,), (1, 40, 3), (4000, 7, 1)])
def test_a_sensitive_checkpoint_resumes_exactly(rng, tmp_path, form, sizes):
    model = GCCA(missing="drop")
    for n in sizes:
        X, extras = batch(rng, n, form)
        model.partial_fit(X, **extras)
    model.save(tmp_path / "file", sensitive=True)
    loaded = load(tmp_path / "file")
    for n in (100, 4000):
        X, extras = batch(rng, n, form)
        for own in (model, loaded):
            own.partial_fit(X, **extras)
        assert_same_scores(loaded.weights_, model.weights_, atol=0)
    np.testing.assert_array_equal(loaded.moments_.groups, model.moments_.groups)


def test_a_stream_is_saved_with_its_sums_or_not_at_all(estimator, views, tmp_path):
    path, rare = tmp_path / "file", np.zeros(len(views[0]))
    model = estimator(1).partial_fit(X := [np.column_stack([views[0], rare]), *views[1:]])
    model.save(path)
    X[0][5, -1] = 1
    with pytest.raises(ValueError, match=r"column 4 of view 0.*sensitive=True"):
        model.partial_fit(X).save(path)
    assert load(path).partial_fit(X).n_samples_ == 2 * len(rare)
    model.save(path, sensitive=True)
    with pytest.raises(ValueError, match="column 4 of view 0"):
        load(path).save(path)
    assert load(path).partial_fit(X).n_samples_ == 3 * len(rare)


def test_sensitive_files_keep_what_others_refuse_or_leave_out(views, tmp_path):
    path, one = tmp_path / "file", np.arange(len(views[0])) == 3
    (two := Moments.from_views([view[:2] for view in views])).save(path, sensitive=True)
    np.testing.assert_array_equal(load(path).covariance, two.covariance)
    (model := GCCA(1).fit(views, confounds=one)).save(path, sensitive=True)
    assert_same_scores(load(path).transform(views, one), model.transform(views, one), atol=0)
    (model := GCCA(1).fit(views)).save(path, sensitive=True)
    assert_same_scores(
        load(path).partial_fit(views).weights_, model.partial_fit(views).weights_, atol=0
    )
    for thing in (two, model):
        with pytest.raises(ValueError, match="sensitive must be True or False"):
            thing.save(path, sensitive="no")


def test_a_neural_model_takes_sensitive_too(tmp_path):
    pytest.importorskip("torch")
    model, X = examples.model("neural").set_params(head=GCCA(shrinkage=0.1)), examples.rows()[0]
    model.fit(X)
    for sensitive in (False, True):
        model.save(tmp_path / "file", sensitive=sensitive)
        loaded = load(tmp_path / "file")
        assert_same_scores(loaded.transform(X).values(), model.transform(X).values(), atol=0)
        assert loaded.head.shrinkage == 0.1
        assert (result_of(loaded.head_).sums is not None) == sensitive
