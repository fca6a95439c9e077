import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import signal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

from benchmarks import real_data, supervised
from subcca import GCCAClassifier, GCCARegressor, Moments, Views, load
from tests.checks import assert_rate_at_least
from tests.storage.examples import FOLDER


@pytest.fixture
def study(rng):
    views, response = supervised.draw(rng, 1120, (40, 30, 8), 2, strength=1)
    frames = {
        name: pd.DataFrame(x).add_prefix(name) for name, x in zip(("gene", "lipid", "scan"), views)
    }
    labels = pd.Series(np.array(["low", "mid", "high"])[np.searchsorted([0.3, 1.1], response)])
    old, new = ({name: x.iloc[rows] for name, x in frames.items()} for rows in np.s_[:120, 120:])
    return old, new, labels, pd.Series(response)


def test_any_subset_of_views_predicts_also_row_by_row(study):
    old, new, labels, _ = study
    model = GCCAClassifier().fit(old, labels)
    assert model.classes_.tolist() == ["high", "low", "mid"]
    peer = supervised.CLASSIFIERS["LDA"], old.values(), labels[:120], [*new.values()], labels[120:]
    assert model.score(new, labels) > supervised.judged(*peer)[0] - 0.03
    holed = {name: frame.copy() for name, frame in new.items()}
    holed["gene"].iloc[:5] = holed["scan"].iloc[:5] = np.nan
    for frame in holed.values():
        frame.iloc[5] = np.nan
    found, alone = model.predict_proba(holed), model.predict_proba({"lipid": new["lipid"]})
    np.testing.assert_allclose(found[:5], alone[:5])
    np.testing.assert_allclose(found[5], labels[:120].value_counts(True).sort_index())
    np.testing.assert_allclose(found[6:], model.predict_proba(new)[6:])


def test_on_tall_rows_it_is_discriminant_analysis_or_least_squares(rng):
    views, y = supervised.draw(rng, 20_000, (5,), 1, strength=2)
    expected = LinearDiscriminantAnalysis().fit(views[0], y > 1).predict_proba(views[0])
    assert np.abs(GCCAClassifier().fit(views, y > 1).predict_proba(views) - expected).mean() < 0.01
    design, both = (
        np.column_stack([np.ones(len(y)), *views]),
        np.column_stack([y, views[0][:, 0] + y]),
    )
    errors = (
        GCCARegressor().fit(views, both).predict(views) - design @ np.linalg.lstsq(design, both)[0]
    )
    assert (errors.std(axis=0) < 0.05 * both.std(axis=0)).all()


@pytest.mark.parametrize("n_features", [None, 5])
def test_order_units_and_empty_rows_change_nothing(study, rng, n_features):
    old, new, labels, _ = study
    expected = GCCAClassifier(n_features=n_features).fit(old, labels).predict_proba(new)
    order = [*rng.permutation(120), 5000]
    changed = {name: 7 * x.reindex(order).iloc[:, ::-1] + 3 for name, x in old.items()}
    model = GCCAClassifier(n_features=n_features).fit(
        changed, labels.astype("string").reindex(order)[::-1]
    )
    np.testing.assert_allclose(
        model.predict_proba({k: 7 * x + 3 for k, x in new.items()}), expected, atol=1e-6
    )


def test_training_rows_may_lack_views(study):
    old, new, _, response = study
    old = old | {"gene": old["gene"].iloc[30:], "scan": old["scan"].iloc[:90]}
    model = GCCARegressor().fit(
        Views({k: x.rename_axis("id") for k, x in old.items()}, join="outer"), response
    )
    assert model.score(new, response) > 0.6
    assert model.score({"gene": new["gene"]}, response) > 0.45


@pytest.mark.parametrize("kind", [GCCAClassifier, GCCARegressor])
def test_a_saved_model_predicts_from_its_panel_given_confounds(study, rng, tmp_path, kind):
    old, new, labels, response = study
    y, age = labels if kind is GCCAClassifier else response, pd.Series(rng.normal(size=1120))
    old, new = ({k: x.add(9 * age[x.index], axis=0) for k, x in X.items()} for X in (old, new))
    (model := kind(n_features=6).fit(old, y, confounds=age)).save(tmp_path / "model")
    assert [support.any(axis=1).sum() for support in model.support_] == [6, 6, 6]
    assert model.score(new, y, confounds=age) > 0.6
    panel = {k: x.loc[:, kept.any(axis=1)] for (k, x), kept in zip(new.items(), model.support_)}
    opened = pickle.loads(pickle.dumps(load(tmp_path / "model")))
    assert opened.score(panel, y, confounds=age) == pytest.approx(
        model.score(new, y, confounds=age)
    )
    with pytest.raises(ValueError, match="fitted with confounds"):
        opened.predict(new)


def test_files_of_format_3_open():
    X = [np.full((1, 4), 2.0), None]
    assert load(FOLDER / "classifier-3.subcca").predict(X).tolist() == ["yes"]
    assert load(FOLDER / "regressor-3.subcca").predict(X) == pytest.approx(1.6, abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("repeats", ["none", "copies", "groups"])
def test_no_held_out_figure_has_seen_its_label(rng, repeats):
    subject = np.arange(120) // (1 if repeats == "none" else 2)
    views = [rng.normal(size=(120, p))[subject] for p in (300, 200)]
    y, groups = rng.permutation(120)[subject] % 2, subject if repeats == "groups" else None
    views = [x + 0.1 * rng.normal(size=x.shape) * (repeats == "groups") for x in views]
    model = GCCAClassifier(n_features=[10, None]).fit(views, y, groups=groups)
    summary = model.summary(views, y, groups=groups)
    assert summary.held_out["all views"]["accuracy"] < 0.5 + 3 * 0.5 / 60**0.5
    assert (
        summary.held_out["all views"]["log loss"] > np.log(2) - 3 * 0.085
    )  # its deviation on noise
    assert "<table>" in summary._repr_html_()


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_confidence_matches_accuracy_for_each_subset(rng, kind):
    gaps = [supervised.confidence_trial(rng, 100, (60, 20), kind, 0.7) for _ in range(15)]
    assert np.abs(np.mean(gaps, axis=0)).max() < 0.06


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_the_feature_test_holds_its_level_given_confounds(rng, kind):
    y, age = rng.choice(3, 90, p=[0.5, 0.3, 0.2]), rng.normal(size=90)
    views = [supervised.uncorrelated(rng, 90, p, kind) + (age + y)[:, None] for p in (300, 100)]
    views[0][:, :10] += 2 * (y == 1)[:, None]
    model = GCCAClassifier().fit(views, y, confounds=age + y)
    test = model.feature_test(views, y, confounds=age + y)
    assert_rate_at_least(np.hstack(test.pvalues)[10:] > 0.05, 0.95)
    assert (test.qvalues[0][:10] <= 0.1).mean() >= 0.8
    assert "q-value" in model.top_features(3, test)


@pytest.mark.simulation
def test_time_series_of_noise_show_no_skill(rng):
    skills = []
    for _ in range(8):
        *views, y = np.hsplit(
            signal.lfilter([1], [1, -0.95], rng.normal(size=(300, 36)), 0), [20, 35]
        )
        skills.append(GCCARegressor().fit(views, y).summary(views, y).held_out["all views"]["R²"])
    assert np.mean(skills) < 0


def test_the_summary_is_of_the_fitted_rows_and_counts_what_it_leaves_out(study):
    old, new, labels, response = study
    with pytest.raises(ValueError, match="not the rows"):
        GCCAClassifier().fit(old, labels).summary(new, labels)
    spoiled = [x.mul(1 + 99 * (x.index < 4), axis=0) for x in old.values()]
    summary = GCCARegressor(robust=True).fit(spoiled, response).summary(spoiled, response)
    assert "not in these figures" in summary.notes[-1]


def test_missing_labels_of_any_type_are_left_out(study):
    old, y, lacking = study[0], np.arange(120) % 3, np.arange(120) < 10
    for given in (np.ma.array(y, mask=lacking), pd.Series(y, dtype="Int64").mask(lacking)):
        model = GCCAClassifier().fit(old, given)
        assert (model.classes_.dtype.kind, "110 distinct" in model.summary().title) == ("i", True)


def test_a_rare_class_is_no_outlier_but_a_typing_error_is(rng):
    views, y = supervised.draw(rng, 200, (6, 6), 1, strength=1)
    views = [x + 300 * (np.arange(200) < 3)[:, None] for x in views]
    assert GCCAClassifier().fit(views, np.where(np.arange(200) < 3, 2, y > 0)).n_outliers_ == 0
    with pytest.warns(UserWarning, match="set aside"):
        assert GCCAClassifier().fit(views, y > 0).n_outliers_ == 3


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, ["a", "A ", "b"] * 40, "differ only in letter case"),
        ({}, ["a"] * 120, "only one class"),
        ({}, ["a", "b"] * 50, "y has 100 rows"),
        ({"missing": "error"}, ["a", "b", np.nan] * 40, "missing at row position 2"),
        ({"connection": 2}, [0, 1] * 60, "connection"),
        ({"n_components": 3, "connection": 0}, [0, 1] * 60, "gives only 1 component"),
        ({"n_features": 9}, [0, 1] * 60, "view 'scan' has 8 columns"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model(study, options, y, message):
    old, _, labels, _ = study
    model = GCCAClassifier().fit(old, labels)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(old, y)
    assert len(model.classes_) == 3


def test_sums_are_refused_and_views_cross_validate(study):
    old, _, labels, _ = study
    with pytest.raises(ValueError, match="needs every row"):
        GCCAClassifier().fit(Moments.from_views(old), labels)
    assert cross_val_score(GCCAClassifier(3), Views(old), labels[:120], cv=2).mean() > 0.6


@pytest.mark.slow
def test_real_outcomes_are_predicted(data_folder):
    assert round(70 * supervised.judged(GCCAClassifier(), *supervised.breast())[0]) >= 67
    assert (
        round(70 * supervised.judged(GCCAClassifier(n_features=40), *supervised.breast())[0]) >= 65
    )
    mice = real_data.read("nutrimouse"), real_data.labels("nutrimouse")
    assert supervised.cross_validated(GCCAClassifier(), *mice)[0] >= 0.95
    assert supervised.cross_validated(GCCARegressor(), *supervised.liver())[0] > 0.92
