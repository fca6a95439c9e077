import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

from benchmarks.simulate import planted, uncorrelated
from subcca import GCCA, GCCAClassifier, plot
from tests.checks import assert_rate_at_least


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_each_component_is_related_to_numbers_and_labels(rng):
    frames = [*map(pd.DataFrame, planted(rng, 200, (6, 5), (3, 2))[0])]
    model = GCCA(2, output="consensus").fit(frames)
    scores, ids = model.transform(frames), [f"s{i}" for i in range(200)]
    age, kind = scores[:, 0] + rng.normal(size=200), np.where(scores[:, 1] > 0, "$a", "b")
    metadata = pd.DataFrame({"age": age, "$kind": kind, "id": ids})
    metadata.loc[:19, "age"] = np.nan
    table = model.associate(frames, metadata[::-1])
    found = table.set_index(["variable", "component"])
    assert found.loc[("age", 1), "correlation"] == pytest.approx(
        stats.pearsonr(age[20:], scores[20:, 0])[0]
    )
    assert found.loc[("$kind", 2), "R²"] == pytest.approx(
        stats.pearsonr(kind == "b", scores[:, 1])[0] ** 2
    )
    assert (found["q-value"] < 1e-4).tolist() == [True, False, False, True, False, False]
    assert found.loc["id"].isna().all().all()
    assert sum("*" in text.get_text() for text in plot.associations(table)["texts"]) == 2


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal", "families"])
def test_unrelated_metadata_is_rarely_significant(rng, kind):
    subject = np.arange(150) // (3 if kind == "families" else 1)
    rows = kind.replace("families", "gaussian")
    views = [
        x[subject] + 0.2 * rng.normal(size=x.shape)
        for x in planted(rng, 150, (6, 5), (3,), rows)[0]
    ]
    metadata = pd.DataFrame(uncorrelated(rng, 150, 300, rows)[subject])
    metadata = metadata.apply(lambda x: pd.cut(x.rank(), 3).astype(str) if x.name % 2 else x)
    table = GCCA(1).fit(views, groups=subject).associate(views, metadata, groups=subject)
    assert_rate_at_least(table["p-value"] > 0.05, 0.95)


def test_weights_are_raw_and_standardized(frames):
    table = (model := GCCA(2).fit(frames)).weights()
    np.testing.assert_allclose(table["raw"].loc["gene"], model.weights_[0])
    np.testing.assert_allclose(
        table["standardized"].loc["gene"],
        model.weights_[0] * frames["gene"].std().to_numpy()[:, None],
    )
    texts = [text.get_text() for text in plot.explained_variance(model)["texts"]]
    assert texts == [f"{x:.1%}" for x in model.explained_variance().to_numpy().T.ravel()]


def test_out_of_fold_scores_do_not_show_what_was_fitted_to_noise(rng):
    views, y = planted(rng, 90, (300, 200))[0], rng.permutation(90) % 3
    model, spreads = GCCAClassifier(connection=0).fit(views, y), []
    for out_of_fold in (False, True):
        points = plot.components(model, views, y, out_of_fold=out_of_fold)["points"]
        spreads.append(stats.f_oneway(*(part.get_offsets()[:, 0] for part in points)).statistic)
    assert spreads[0] > 50 > 10 > spreads[1]
    points = plot.scores(GCCA(1).fit(views), views, out_of_fold=True)["points"][0].get_offsets()
    assert abs(np.corrcoef(points.T)[0, 1]) < 0.5
