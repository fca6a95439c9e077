import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_checks as checks

from subcca import GCCA, GCCAClassifier, GCCARegressor, IntersectionFilter, SparseGCCA, Views
from tests.checks import assert_same_scores

# The checks fit on noise, about which both estimators rightly warn.
quiet = pytest.mark.filterwarnings("ignore::UserWarning")


@quiet
@checks.parametrize_with_checks(
    [
        GCCA(views=2),
        GCCA(views=2, output="consensus"),
        IntersectionFilter(views=2),
        IntersectionFilter(1, views=2),
        SparseGCCA(views=2),
        GCCAClassifier(views=2),
        GCCARegressor(views=2),
    ]
)
def test_check_estimator(estimator, check):
    check(estimator)


@quiet
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_set_output_transform_polars,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
    ],
)
@pytest.mark.parametrize("k", [1, "auto"])
def test_checks_that_check_estimator_leaves_out(estimator, check, k):
    check(estimator.__name__, estimator(k, views=2))


@pytest.fixture(params=["views", "array", "pandas", "polars"])
def data_and_split(request, views, frames):
    table = pd.concat(frames.values(), axis=1)
    by_name = {name: list(frame.columns) for name, frame in frames.items()}
    return {
        "views": (Views(frames), None),
        "array": (np.hstack(views), (4, 5, 6)),
        "pandas": (table, by_name),
        "polars": (pl.from_pandas(table), by_name),
    }[request.param]


def test_grid_search_in_two_processes_prefers_both_sources(estimator, data_and_split):
    X, split = data_and_split
    search = GridSearchCV(estimator(views=split), {"n_components": [1, 2]}, cv=3, n_jobs=2).fit(X)
    assert search.best_params_ == {"n_components": 2}


def test_pipeline_predicts_a_shared_source(estimator, data_and_split, views):
    X, split = data_and_split
    target = GCCA().fit_transform(views)[0][:, 0]
    pipeline = make_pipeline(estimator(views=split, output="consensus"), LinearRegression())
    assert cross_val_score(pipeline, X, target, cv=3).min() > 0.75


def test_clone_and_pickle_keep_everything(estimator, data_and_split):
    X, split = data_and_split
    model = estimator(views=split).set_output(transform="pandas").fit(X)
    for copy in (pickle.loads(pickle.dumps(model)), clone(model).fit(X)):
        pd.testing.assert_frame_equal(copy.transform(X), model.transform(X))


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_column_transformer_names_the_views(estimator, frames, views, container):
    table = pd.concat(frames.values(), axis=1)
    table = pl.from_pandas(table) if container == "polars" else table
    scale = ColumnTransformer([(name, StandardScaler(), list(f)) for name, f in frames.items()])
    pipeline = make_pipeline(scale, estimator(views="prefix")).set_output(transform=container)
    scores = pipeline.fit_transform(table)
    stem = estimator.__name__.lower()
    assert list(scores.columns)[:3] == [f"gene__{stem}0", f"gene__{stem}1", f"lipid__{stem}0"]
    assert_same_scores([scores.to_numpy()], [np.hstack(estimator().fit_transform(views))])


def test_estimator_works_inside_a_column_transformer(estimator, frames):
    table = pd.concat(frames.values(), axis=1)
    step = ColumnTransformer(
        [("cca", estimator(views=(4, 5)), list(table)[:9])], remainder="passthrough"
    )
    scores = step.set_output(transform="pandas").fit_transform(table)
    assert scores.shape == (400, 10)
    assert scores.index.equals(table.index)


def test_frame_output_keeps_the_form_of_the_input(estimator, frames):
    with config_context(transform_output="pandas"):
        scores = estimator().fit_transform(frames)
    assert list(scores) == list(frames)
    assert scores["scan"].index.equals(frames["scan"].index)


def test_a_list_split_by_view_is_explained(views):
    for given in (views, views[:2]):
        with pytest.raises(ValueError, match=r"by view and not by row.*Views"):
            cross_val_score(GCCA(1), given, cv=len(given), error_score="raise")


@pytest.fixture
def sites(rng, views):
    """Views whose sites would give two more components, and each row's site."""
    site = rng.integers(3, size=400)
    shifted = [view + 9 * rng.normal(size=(3, view.shape[1]))[site] for view in views]
    return shifted, np.array([*"abc"])[site]


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(),
        SimpleImputer(),
        FunctionTransformer(np.arcsinh),
        FunctionTransformer(validate=True),
        ColumnTransformer([("all", StandardScaler(), slice(15))]),
        ColumnTransformer([("all", "passthrough", list(range(15)))]),
        make_union(StandardScaler()),
        make_union("passthrough"),
    ],
)
def test_a_step_that_would_lose_the_confounds_is_refused(sites, step):
    views, site = sites
    with pytest.raises(TypeError, match="confounds="):
        make_pipeline(step, GCCA(views=(4, 5, 6))).fit(Views(views, confounds=site))


@pytest.mark.parametrize(
    "step", [StandardScaler(), ColumnTransformer([("all", SimpleImputer(), slice(15))])]
)
def test_routing_takes_the_confounds_past_such_a_step(sites, step):
    views, site = sites
    X = np.hstack(views) if isinstance(step, ColumnTransformer) else Views(views)
    wanted = GCCA().fit(views, confounds=site)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(step, GCCA(views=(4, 5, 6))).fit(X, confounds=site)
        assert pipeline[-1].rank_ == 2
        scores = pipeline.transform(X, confounds=site)
    assert_same_scores([scores], [wanted.transform(Views(views), site)])


@pytest.mark.parametrize("missing", ["error", "em"])
def test_carried_confounds_pass_through_every_tool_that_keeps_the_views(sites, missing):
    views, site = sites
    if missing == "em":
        views[0][::7, 1] = np.nan
    X, model = Views(views, confounds=site), GCCA(2, missing=missing)
    wanted = clone(model).fit_transform(Views(views), confounds=site)
    for tool in (make_pipeline(FunctionTransformer(), model), make_union(model)):
        assert_same_scores([tool.fit_transform(X)], [wanted])
    search = GridSearchCV(model, {"n_components": [2]}, cv=2).fit(X)
    assert search.best_score_ == pytest.approx(model.score(X), abs=0.15)
    classifier = make_pipeline(model, LogisticRegression())
    assert cross_val_score(classifier, X, wanted[:, 0] > 0, cv=2).min() > 0.9


@pytest.mark.parametrize("form", ["array", "tensor", "dask"])
@pytest.mark.parametrize("cause", ["length", "blanks", "weights", "tiny weights", "absent view"])
def test_score_refuses_two_rows_and_takes_three(views, form, cause):
    convert = np.asarray
    if form != "array":
        convert = pytest.importorskip("torch" if form == "tensor" else "dask.array").asarray
    model = GCCA(1, missing="em").fit(views)

    def score(n):
        rows, weights = [view[: n if cause == "length" else 8].copy() for view in views], None
        for view in {"blanks": rows, "absent view": rows[:1]}.get(cause, ()):
            view[n:] = np.nan
        if "weights" in cause:
            weights = np.where(np.arange(8) < n, 1, 1e-30 * ("tiny" in cause))
        return model.score([convert(view) for view in rows], sample_weight=weights)

    with pytest.raises(ValueError, match=r"X has 2 .* larger folds.*cross_val_predict"):
        score(2)
    assert abs(score(3)) < 1


def test_cross_val_predict_scores_folds_of_two_rows(sites):
    class HeldOut(GCCA):
        def predict(self, X):
            return self.transform(X)

    X = Views(sites[0][:2], confounds=sites[1])[:60]
    scores = cross_val_predict(HeldOut(1), X, cv=KFold(30))
    assert_same_scores([scores[:2]], [GCCA(1).fit(X[2:]).transform(X[:2])])
    assert np.corrcoef(scores.T)[0, 1] > 0.5


class Doubled(GCCA):
    def transform(self, X, confounds=None):
        scores = super().transform(X, confounds)
        return [2 * own for own in scores] if isinstance(scores, list) else 2 * scores


class Grandchild(Doubled):
    def fit_transform(self, X, y=None, **options):
        return super().fit_transform(X, y, **options)


@pytest.mark.parametrize("kind", [Doubled, Grandchild])
@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_a_subclass_may_override_transform(views, kind, container):
    wanted = [2 * own for own in GCCA(1).fit_transform(views)]
    with config_context(transform_output=container):
        found = [kind(1).fit_transform(views)]
    model = kind(1).set_output(transform=container).fit(views)
    found += [clone(model).fit_transform(views), pickle.loads(pickle.dumps(model)).transform(views)]
    for scores in found:
        assert all(type(own).__module__.startswith(container) for own in scores)
        assert_same_scores([own.to_numpy() for own in scores], wanted)


def test_a_subclass_transforms_dask_chunks_once(views):
    lazy = [pytest.importorskip("dask.array").from_array(view, (200, -1)) for view in views]
    model = Doubled(1).fit(views)
    assert_same_scores([own.compute() for own in model.transform(lazy)], model.transform(views))


@pytest.mark.slow
@quiet
@pytest.mark.parametrize("neural", [False, True])
def test_an_override_may_take_x_alone(views, neural):
    base, options = GCCA, {}
    if neural:
        pytest.importorskip("torch")
        from subcca.neural import NeuralGCCA

        base, options = NeuralGCCA, {"max_steps": 2, "hidden_width": 4, "depth": 1}

    class Mine(base):
        def transform(self, X):
            return super().transform(X)

    with config_context(transform_output="pandas"):
        scores = Mine(1, **options).fit_transform(views)
    assert [list(own) for own in scores] == [[f"view{i}__mine0"] for i in range(3)]
