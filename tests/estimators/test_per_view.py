import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.simulate import planted
from subcca import GCCA, GCCAClassifier, PerView, Views
from tests.checks import assert_same_scores


@pytest.fixture
def tables(rng):
    views = planted(rng, 300, (8, 6, 5), (3, 2))[0]
    return {name: pd.DataFrame(x).add_prefix(name) for name, x in zip("abc", views)}


def test_names_confounds_and_absent_rows_pass_through(tables, rng):
    tables["b"].iloc[:10] = np.nan
    views = Views(tables, confounds=rng.normal(size=300))
    out = (step := PerView({"A": StandardScaler(), "b": PCA(2)})).fit_transform(views)
    assert out.layout.columns[1:] == (("pca0", "pca1"), tuple(tables["c"]))
    assert (out.confounds is views.confounds, np.isnan(out.blocks[1]).sum()) == (True, 20)
    np.testing.assert_allclose(out.blocks[1][10:], PCA(2).fit_transform(tables["b"][10:]))
    later = step.transform({"b": tables["b"].iloc[:10, ::-1]})
    assert (later.blocks[0], later.blocks[1].shape) == (None, (10, 2))


def test_loadings_are_on_the_original_columns(tables, rng):
    age = rng.normal(size=300)
    views = Views({name: x.add(age, axis=0) for name, x in tables.items()}, confounds=age)
    pipeline = make_pipeline(PerView(PCA()), GCCA(2, shrinkage=0)).fit(views)
    found, expected = (
        pipeline[0].loadings(pipeline[1], views),
        GCCA(2, shrinkage=0).fit(views).loadings(),
    )
    assert found.index.equals(expected.index)
    np.testing.assert_allclose(found.abs(), expected.abs(), atol=1e-4)


def test_a_view_is_searched_by_name(tables):
    pipeline = make_pipeline(PerView({"a": PCA(1)}), GCCA(1)).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"perview__a__n_components": [1, 3]}, cv=3).fit(Views(tables))
    width = search.best_estimator_[0].transform(tables).layout.widths[0]
    assert (width, pipeline[0].transformer["a"].n_components) == (*search.best_params_.values(), 1)
    assert isinstance(
        clone(pipeline[0]).set_params(a=StandardScaler()).transformer["a"], StandardScaler
    )


@pytest.mark.parametrize("steps", [(GCCA(2), LogisticRegression()), (GCCAClassifier(),)])
def test_a_pipeline_predicts_from_views_that_lack_one(tables, steps):
    y = GCCA(1, output="consensus").fit_transform(tables)[:, 0] > 0
    pipeline = make_pipeline(PerView(SelectKBest(k=5)), *steps).fit(Views(tables), y)
    assert pipeline.score(Views({"c": tables["c"], "a": tables["a"]}), y) > 0.85


def test_an_absent_view_is_scored_as_absent_rows_are(tables):
    model = GCCA(2, missing="em").fit(tables)
    expected = model.transform(Views(tables | {"b": tables["b"] * np.nan}))
    assert_same_scores([model.transform(Views(tables | {"b": None}))], [expected])
