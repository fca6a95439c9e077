import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.scale import single_cells
from subcca import GCCA, GCCAClassifier, IntersectionFilter, Views, load, metrics
from subcca._input import blocks
from tests.checks import assert_same_scores


@pytest.fixture
def modalities(rng):
    (counts, surface), batch, _ = single_cells(rng, 300, 40, 6, 5, k=2)
    obs = pd.DataFrame({"batch": batch}, [f"cell{i}" for i in range(300)])
    rna, adt = (
        anndata.AnnData(x, obs, pd.DataFrame(index=[f"{name}{j}" for j in range(x.shape[1])]))
        for name, x in (("gene", sparse.csr_matrix(counts)), ("cd", surface))
    )
    rna.layers["log"] = rna.X.log1p()
    return {"rna": rna, "adt": adt[::-1].copy()}


def test_anndata_is_a_view_and_its_scores_go_into_obsm(modalities):
    frames = {name: data.to_df() for name, data in modalities.items()}
    expected = GCCA(2).set_output(transform="pandas").fit_transform(frames)
    model = GCCA(2).fit(modalities)
    for name, scores in model.transform(modalities).items():
        modalities[name].obsm["X_gcca"] = scores
        np.testing.assert_allclose(scores, expected[name].loc[scores.index], atol=1e-5)
    assert model.loadings().index[0] == ("rna", "gene0")
    assert model.transform({"adt": modalities["adt"]})["adt"].index[0] == "cell299"


def test_mudata_with_layers_and_partly_shared_cells(modalities):
    mdata = mudata.MuData(
        {"rna": modalities["rna"][20:].copy(), "adt": modalities["adt"][30:].copy()}
    )
    views = Views.from_mudata(mdata, {"RNA": "log"}, confounds=modalities["rna"].obs["batch"])
    assert sparse.issparse(views.blocks[0])
    assert np.nanmax(views.blocks[0].toarray()) == pytest.approx(mdata["rna"].layers["log"].max())
    mdata.obsm["X_gcca"] = (model := GCCA(2, missing="em", output="consensus")).fit_transform(views)
    with pytest.raises(ValueError, match=r"fitted on the layers .'rna': 'log'"):
        model.transform(mdata, confounds=modalities["rna"].obs["batch"])
    assert mdata.obsm["X_gcca"].notna().all().all()
    assert len(Views.from_mudata(mdata, join="inner")) == 250
    assert GCCA(2, missing="drop").fit_transform(mdata).index.equals(mdata.obs_names)
    assert GCCAClassifier().fit(mdata, modalities["rna"].obs["batch"]).predict(mdata).shape == (
        300,
    )
    with pytest.raises(ValueError, match="view 'adt' has no layer 'log'"):
        Views.from_mudata(mdata, "log")


@pytest.fixture
def large(monkeypatch):
    """Limits under which a view of 300 columns is too large to factor."""
    monkeypatch.setattr(blocks, "_MOST_EXACT_COLUMNS", 100)
    monkeypatch.setattr(blocks, "_MOST_DENSE_CELLS", 0)


@pytest.mark.parametrize("given", ["confounds", "sample_weight", "absent"])
def test_a_large_sparse_view_of_low_rank_is_fitted_exactly(rng, large, given):
    (counts, surface), batch, _ = single_cells(rng, 1500, 60, 6, 0.5, k=2)
    views = [sparse.hstack([counts * (j + 1) for j in range(5)], "csr").astype(float), surface]
    arguments = {"confounds": batch, "sample_weight": rng.uniform(1, 3, 1500)}
    arguments = {key: x for key, x in arguments.items() if key in (given, "confounds")}
    if given == "absent":
        views[0] = sparse.vstack(
            [views[0][:-9], sparse.csr_array(np.full((9, 300), np.nan))], "csr"
        )
    inputs = views, [views[0].toarray(), surface]
    options = {"missing": "drop", "dependence": "serial" if given == "confounds" else "auto"}
    ours, exact = (GCCA(2, shrinkage=0.3, **options).fit(X, **arguments) for X in inputs)
    assert "principal components" in str(ours.summary())
    assert_same_scores(ours.loadings_, exact.loadings_, 1e-6)
    scores = [model.transform(X, confounds=batch) for model, X in zip((ours, exact), inputs)]
    np.testing.assert_allclose(*scores, atol=1e-6)
    filled = [model.impute([None, surface], confounds=batch)[0] for model in (ours, exact)]
    np.testing.assert_allclose(*filled, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "absent"), [(GCCA, 100), (IntersectionFilter, 0)])
def test_a_large_sparse_view_has_ranks_error_bars_and_files(
    rng, large, tmp_path, estimator, absent
):
    views, batch, sources = single_cells(rng, 2000, 1000, 10, 2, k=2)
    views[1][:absent] = np.nan
    estimator(missing="em").fit(views, confounds=batch).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.sharing(views, confounds=batch)["dimensions"][0] == 2
    exact = GCCA(2, missing="drop").fit([views[0].toarray(), views[1]], confounds=batch)
    ours, theirs = (x.transform(views, confounds=batch)[0] for x in (model, exact))
    assert metrics.largest_angle(ours, sources) < metrics.largest_angle(theirs, sources)
    assert model.summary(views, confounds=batch, n_resamples=99).verdicts == ("real", "real")
    assert (model.feature_test(views, confounds=batch).qvalues[0] < 0.1).mean() > 0.8
    views[0].data[0] = np.nan
    with pytest.raises(ValueError, match="only whole rows may be missing"):
        model.fit(views, confounds=batch)


@pytest.mark.parametrize("turned", [("rna",), ("rna", "adt")])
@pytest.mark.parametrize("as_array", [False, True])
def test_a_transposed_table_is_named(modalities, turned, as_array):
    frames = {name: data.to_df() for name, data in modalities.items()}
    given = {name: x.T if name in turned else x for name, x in frames.items()}
    given = {name: x.to_numpy() for name, x in given.items()} if as_array else given
    with pytest.raises(ValueError, match=r"view 'rna'.* look like the subjects.*transposed"):
        GCCA().fit(given)
    with pytest.raises(ValueError, match="transposed"):
        GCCA(1).fit(frames).transform({"rna": given["rna"]})
