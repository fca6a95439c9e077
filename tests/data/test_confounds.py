import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from packaging.version import Version
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

from subcca import GCCA, Moments, Views, normalized_cross_covariances
from tests.checks import assert_same_scores


@pytest.fixture
def confounds(rng):
    return pd.DataFrame({"site": rng.choice(["Oslo", "Lima", "Pune"], 400), "age": rng.random(400)})


@pytest.fixture
def design(confounds):
    return pd.get_dummies(confounds).to_numpy(float)


@pytest.fixture
def confounded(rng, views, design):
    return [view + 5 * design @ rng.standard_normal((4, view.shape[1])) for view in views]


@pytest.mark.parametrize("weighted", [False, True])
def test_new_rows_lose_the_effects_that_fit_learned(
    estimator, rng, confounded, confounds, design, weighted
):
    weights = rng.random(300) if weighted else None
    train = [view[:300] for view in confounded]
    residuals = [
        view - LinearRegression().fit(design[:300], own, weights).predict(design)
        for view, own in zip(confounded, train)
    ]
    plain = estimator(2).fit([view[:300] for view in residuals], sample_weight=weights)
    model = estimator(2).fit(train, sample_weight=weights, confounds=confounds[:300])
    assert_same_scores(model.transform(confounded, confounds), plain.transform(residuals))
    assert model.score(confounded, confounds=confounds) == pytest.approx(plain.score(residuals))
    assert model.effective_n_ == pytest.approx(plain.effective_n_ - 3)


FORMS = {
    "polars": pl.from_pandas,
    "dict": lambda f: {"SITE": f["site"].tolist(), "Age": f["age"].to_numpy()},
    "objects": lambda f: f.to_numpy(),
    "categorical": lambda f: f.assign(
        site=pd.Categorical(f["site"].map(len) + (f["site"] == "Lima") + 2 * (f["site"] == "Pune"))
    ),
    "bare categorical": lambda f: dict(f) | {"site": pd.Categorical(f["site"].factorize()[0] - 1)},
    "arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "as typed": lambda f: f.assign(site=[s + " " if i % 2 else s for i, s in enumerate(f["site"])]),
    "every dummy twice": lambda f: np.hstack([pd.get_dummies(f).to_numpy(float)] * 2),
    "unix time": lambda f: f.assign(age=1.7e9 + 1e5 * f["age"], constant=3),
    "dates": lambda f: f.assign(age=pd.Timestamp("2020") + pd.to_timedelta(f["age"] * 1e3, "D")),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_confounds_gives_one_result(confounded, confounds, form):
    wanted = GCCA(2).fit_transform(confounded, confounds=confounds)
    found = GCCA(2).fit_transform(confounded, confounds=FORMS[form](confounds))
    assert_same_scores(found, wanted, atol=1e-7)


def test_confounds_are_matched_by_index_and_by_name(frames, confounds):
    confounds.index = frames["gene"].index
    model = GCCA(2).fit(frames, confounds=confounds[::-1])
    wanted = GCCA(2).fit_transform(frames, confounds=confounds.to_numpy())
    few = {name: frame[5:8] for name, frame in frames.items()}
    found = model.transform(few, confounds.iloc[:, ::-1].rename(columns=str.upper))
    assert_same_scores(found.values(), [scores[5:8] for scores in wanted.values()])


def test_a_column_that_the_confounds_explain_gets_no_weight(confounded, confounds):
    for dtype in (np.float64, np.float32):
        views = [np.column_stack([v, 40 + 9 * confounds["age"]]).astype(dtype) for v in confounded]
        model = GCCA(2).fit(views, confounds=confounds)
        assert not any(weights[-1].any() for weights in model.weights_)


def test_a_model_and_its_rows_must_agree_on_confounds(estimator, confounded, confounds):
    model = estimator(1).fit(confounded, confounds=confounds)
    for name in ("transform", "score", "impute", "certify", "permutation_test", "summary"):
        with pytest.raises(ValueError, match="fitted with confounds"):
            getattr(model, name)(confounded)
    with pytest.raises(ValueError, match="fitted without confounds"):
        estimator(1).fit(confounded).transform(confounded, confounds)
    with pytest.raises(ValueError, match="'site' of confounds has level 'Rome', which fit never"):
        model.transform(confounded, confounds.replace("Oslo", "Rome"))
    with pytest.raises(
        ValueError, match="'age' of confounds has no finite value at row position 3"
    ):
        model.transform(confounded, confounds.assign(age=confounds["age"].drop(3)))
    with pytest.raises(ValueError, match="Moments have no rows"):
        model.fit(Moments.from_views(confounded), confounds=confounds)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f[1:], "confounds has 399 rows"),
        (lambda f: f.assign(site=f["site"].drop(7)), "'site' .* row position 7"),
        (
            lambda f: f.assign(age=f["age"].map("{:.1f}".format).str.replace(".", ",")),
            "as text.*'0,0'",
        ),
        (lambda f: f.assign(age=["?", *np.arange(399) % 60]), r"'age' .* as text, such as '\?'"),
        (lambda f: f.assign(id=[f"s{i}" for i in range(400)]), "'id' .* make it the index"),
        (
            lambda f: f.replace("Lima", "OSLO"),
            "'OSLO' and 'Oslo', which differ only in letter case",
        ),
        (lambda f: f.assign(day=[f"2020-01-{i % 28 + 1}" for i in range(400)]), "parse_dates"),
        (lambda f: np.eye(400), "the confounds take 399"),
    ],
)
def test_bad_confounds_are_named(views, confounds, spoil, message):
    with pytest.raises(ValueError, match=message):
        GCCA().fit(views, confounds=spoil(confounds))


def test_routing_refits_the_effects_in_each_fold(confounded, confounds, rng):
    X, y, folds = Views(confounded), rng.random(400), KFold(3)
    by_hand = [
        GCCA(2).fit(X[a], confounds=confounds.iloc[a]).score(X[b], confounds=confounds.iloc[b])
        for a, b in folds.split(y)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        # Before 1.8, scikit-learn's default scorer routes nothing into a pipeline.
        routes_pipelines = Version(sklearn.__version__) >= Version("1.8")
        for model in (GCCA(2), *[make_pipeline(GCCA(2))] * routes_pipelines):
            found = cross_val_score(model, X, cv=folds, params={"confounds": confounds})
            np.testing.assert_allclose(found, by_hand)
        search = GridSearchCV(GCCA(), {"n_components": [1, 2]}).fit(X, confounds=confounds)
        pipeline = make_pipeline(GCCA(2), LinearRegression()).fit(X, y, confounds=confounds)
        predicted = pipeline.predict(X, confounds=confounds)
    scores = search.best_estimator_.transform(X, confounds)
    np.testing.assert_allclose(predicted, LinearRegression().fit(scores, y).predict(scores))


def test_views_carry_their_confounds_through_any_tool(confounded, confounds, rng):
    X, y = Views(confounded, confounds=dict(confounds)), rng.random(400)
    pipeline = make_pipeline(GCCA(2), LinearRegression())
    found = cross_val_predict(pipeline, X, y, cv=2)[:200]
    model = GCCA(2).fit(Views(confounded)[200:], confounds=confounds[200:])
    scores = model.transform(Views(confounded), confounds)
    np.testing.assert_allclose(
        found, LinearRegression().fit(scores[200:], y[200:]).predict(scores[:200])
    )
    assert model.summary(X[200:]).verdicts == ("real", "real")
    with pytest.raises(ValueError, match="carry their confounds already"):
        model.transform(X, confounds)
    with pytest.raises(ValueError, match="can adjust for these views' confounds"):
        normalized_cross_covariances(X)


def test_letter_case_parts_declared_levels_and_is_forgiven_later(confounded, confounds):
    model = GCCA(2).fit(confounded, confounds=confounds)
    wanted = model.transform(confounded, confounds)
    shouted = confounds.assign(site=confounds["site"].str.upper())
    assert_same_scores(model.transform(confounded, shouted), wanted)
    genotypes = confounds.replace({"Oslo": "aa", "Lima": "Aa", "Pune": "AA"}).astype(
        {"site": "category"}
    )
    assert_same_scores(GCCA(2).fit_transform(confounded, confounds=genotypes), wanted)


def test_a_date_must_stay_a_date(views):
    days = pd.Series(pd.date_range("2020", periods=400), name="day")
    with pytest.raises(ValueError, match="'day' of confounds held dates"):
        GCCA(1).fit(views, confounds=days).transform(views, days.astype("int64"))


def test_a_summary_never_scores_a_site_that_its_fold_left_unadjusted(rng):
    site = np.arange(300) % 20
    views = [rng.standard_normal((300, 4)) + 5 * rng.standard_normal((20, 4))[site] for _ in "xy"]
    extras = {"confounds": pd.Categorical(site), "groups": site}
    summary = GCCA(1).fit(views, **extras).summary(views, **extras)
    assert abs(summary.held_out[0]) < 0.2  # each site has its own mean
