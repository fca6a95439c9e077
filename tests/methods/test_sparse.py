import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse as scipy_sparse

from benchmarks import real_data, sparse
from benchmarks.simulate import planted
from subcca import GCCA, Moments, SparseGCCA, datasets, load, plot
from subcca._sparse.significance import _log_tail
from tests.checks import assert_rate_at_least, assert_same_scores, canonical_correlations
from tests.storage.examples import FOLDER

pytestmark = pytest.mark.filterwarnings("ignore:The views share nothing", "ignore:.*set aside")


@pytest.fixture(scope="module")
def population():
    return datasets.sparse_views((300, 250), [0.9], 4, toeplitz=0.3, random_state=0)


@pytest.fixture
def hidden(population):
    """A signal that only a sparse fit can see."""
    return population.sample(200, 1).views


@pytest.fixture
def omics(rng):
    source = rng.normal(size=(80, 1))
    return {
        name: pd.DataFrame(rng.normal(size=(80, p)) + source * (np.arange(p) < 12)).add_prefix(name)
        for name, p in (("gene", 200), ("lipid", 60))
    }


def test_the_planted_model_has_its_covariances_and_sparse_weights(population):
    np.testing.assert_allclose(population.covariances[0][0, :3], [1, 0.3, 0.09])
    assert population.correlations[0, 1] == pytest.approx([0.9])
    sizes = np.abs(population.joint[1][np.abs(population.joint[1]) > 1e-8])
    assert len(sizes) == 4
    assert set((sizes / sizes.min()).round(6)) <= {1, 2}


def test_a_signal_that_only_a_sparse_fit_sees_counts(population, hidden):
    model = SparseGCCA().fit(hidden)
    assert (GCCA().fit(hidden).rank_, model.rank_) == (0, 1)
    angle, precision, recall = sparse.judged(model.weights_, population)
    assert (angle < 10, precision >= 0.75, recall) == (True, True, 1)
    summary = model.summary(hidden, n_resamples=99)
    assert summary.verdicts == ("real",)
    assert summary.intervals[0, 0] < 0.9 < summary.intervals[0, 1]
    assert (population.angles(model.weights_) < summary.certificate.angles).all()
    assert summary.certificate.angles.max() < 40


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:.*is the same as")  # rare counts can be
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal", "counts", "ar"])
def test_noise_has_rank_zero(rng, kind):
    assert_rate_at_least([sparse.null_trial(rng, kind, 100, (80, 50)) for _ in range(40)], 0.97)


@pytest.mark.simulation
@pytest.mark.parametrize("sizes", [(1, 1), (2, 5), (6, 6)])
def test_the_tail_of_the_largest_correlation_is_bounded(rng, sizes):
    squares = np.array(
        [canonical_correlations(*planted(rng, 40, sizes)[0])[0] ** 2 for _ in range(1000)]
    )
    pvalues = np.exp(_log_tail(squares, *(np.full(1000, size) for size in sizes), 40))
    assert_rate_at_least(pvalues > 0.05, 0.95)
    assert pvalues.min() < 0.1


@pytest.mark.slow
def test_several_views_and_components(rng):
    population = datasets.sparse_views((80, 60, 50), [0.9, 0.75], 4, random_state=rng)
    model = SparseGCCA().fit(views := population.sample(500, rng).views)
    assert model.rank_ == 2
    assert population.angles(model.weights_).max() < 15
    assert max(abs(np.corrcoef(x.T)[0, 1]) for x in model.transform(views)) < 0.15


def test_what_a_few_columns_leave_of_a_dense_source_is_no_component(rng):
    views = planted(rng, 3000, (30, 30), (3,))[0]
    assert SparseGCCA(n_features=3).fit(views).rank_ == 1


def test_a_sparse_component_does_not_use_up_a_dense_one(rng):
    views, (a, b) = planted(rng, 150, (300, 300))[0], rng.normal(size=(2, 150))
    for x in views:
        x[:, 0] = a + 0.2 * x[:, 0]
        x[:, 100:160] += 0.5 * b[:, None]
    scores = SparseGCCA().fit_transform(views)[0]
    assert scores.shape[1] == 2
    assert (np.abs(np.corrcoef(scores.T, [a, b])[:2, 2:]).max(axis=0) > 0.85).all()


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:.*is the same as", "ignore:.*constant")
def test_rare_values_that_match_by_chance_are_no_component(rng):
    tables = ([(rng.random((100, p)) < 0.03) * 1.0 for p in (60, 40)] for _ in range(50))
    assert_rate_at_least([SparseGCCA().fit(views).rank_ == 0 for views in tables], 0.97)


@pytest.mark.parametrize(("n_features", "rank"), [(None, 0), (149, 1)])
def test_a_signal_that_the_kept_columns_miss_counts_once_at_most(n_features, rank):
    views = datasets.sparse_views((150, 150), [0.95], 3, random_state=2).sample(100, 102).views
    assert SparseGCCA(n_features=n_features).fit(views).rank_ == rank


def test_later_components_do_not_repeat_earlier_ones(rng):
    source = rng.normal(size=(200, 1))
    views = [source + 0.3 * rng.normal(size=(200, 3)) for _ in range(2)]
    model = SparseGCCA(3).fit(views)
    assert np.abs(model.canonical_correlations_[1:]).max() < 0.5
    assert model.confidence_intervals(views).correlations[0, 0] > 0.9
    with pytest.warns(UserWarning, match="partly repeats"):
        model = SparseGCCA(3, n_features=1).fit(views)
    assert (model.canonical_correlations_ > 0).all()
    assert model.support_[0].any(axis=1).all()


@pytest.mark.parametrize("n_features", [7, (3, None), {"lipid": "auto", "gene": 100}])
def test_a_number_of_columns_is_kept_exactly(omics, n_features):
    model = SparseGCCA(2, n_features=n_features).fit(omics)
    wanted = (
        {7: (7, 7), (3, None): (3, 60)}.get(n_features)
        if not isinstance(n_features, dict)
        else (100,)
    )
    for support, weights, size in zip(model.support_, model.weights_, wanted):
        assert support.sum(axis=0).tolist() == [size, size]
        assert not weights[~support].any()
    assert model.support_[0][:12, 0].sum() >= min(wanted[0], 12) - 1


def test_bad_sizes_and_rows_that_are_only_summed_are_refused(omics):
    with pytest.raises(ValueError, match="view 'lipid' has 60 columns that vary"):
        SparseGCCA(n_features=61).fit(omics)
    with pytest.raises(ValueError, match="n_features must be 'auto', None or an integer"):
        SparseGCCA(n_features=0.5).fit(omics)
    with pytest.raises(ValueError, match="needs every row"):
        SparseGCCA().fit(Moments.from_views(omics))


def test_units_and_the_order_of_rows_and_columns_do_not_matter(rng, omics, hidden):
    for views in ([frame.to_numpy() for frame in omics.values()], hidden):
        rows, expected = rng.permutation(len(views[0])), SparseGCCA(1).fit_transform(views)
        changed = [x[rows, ::-1] * np.logspace(-6, 6, x.shape[1]) + 1 for x in views]
        assert_same_scores(SparseGCCA(1).fit_transform(changed), [x[rows] for x in expected], 1e-6)
        assert_same_scores(
            SparseGCCA(1).fit_transform([*map(scipy_sparse.csr_array, views)]), expected, 1e-6
        )


@pytest.mark.parametrize("missing", ["error", "em"])
def test_a_saved_model_scores_a_panel_of_its_columns(omics, rng, tmp_path, missing):
    omics["gene"]["sex"] = pd.Categorical(np.where(omics["gene"]["gene0"] > 0, "f", "m"))
    age = rng.normal(size=80)
    SparseGCCA(n_features=14, missing=missing).fit(omics, confounds=age).save(tmp_path / "model")
    model = pickle.loads(pickle.dumps(load(tmp_path / "model")))
    weights = model.top_features(300)
    kept = {
        name if name in omics["gene"] or "lipid" in name else "sex" for name in weights["feature"]
    }
    panel = {name: frame[[c for c in frame if c in kept][::-1]] for name, frame in omics.items()}
    expected = model.transform(omics, confounds=age)
    assert_same_scores(model.transform(panel, confounds=age).values(), expected.values())
    table = model.transform(pd.concat(panel.values(), axis=1), confounds=age)
    assert_same_scores([table], [np.hstack([*expected.values()])])
    assert model.score(panel, confounds=age) == pytest.approx(model.score(omics, confounds=age))
    with pytest.raises(ValueError, match="no names to tell which"):
        model.transform([None, panel["lipid"].to_numpy()], confounds=age)
    lacking = panel["lipid"].columns[0]
    with pytest.raises(ValueError, match=f"has no column '{lacking}'"):
        model.transform(panel | {"lipid": panel["lipid"].iloc[:, 1:]}, confounds=age)
    with pytest.raises(ValueError, match="has no column"):
        model.feature_test(panel, confounds=age)


@pytest.mark.parametrize("given", ["confounds", "sample_weight", "groups", "missing"])
def test_it_works_with_every_shared_feature(rng, omics, given):
    values = {
        "confounds": rng.normal(size=80),
        "sample_weight": rng.uniform(1, 2, 80),
        "groups": np.arange(80) // 2,
    }
    arguments = {given: values[given]} if given in values else {}
    for frame in omics.values():
        frame.iloc[:, 30:50] += 3 * values["confounds"][:, None] * (given == "confounds")
        frame.mask((rng.random(frame.shape) < 0.03) & (given == "missing"), inplace=True)
    model = SparseGCCA(missing="em").fit(omics, **arguments)
    assert model.rank_ == 1
    assert model.support_[0][:12].sum() >= 7
    summary = model.summary(omics, n_resamples=99, **arguments)
    assert summary.held_out[0] > 0.75
    assert "columns that are kept" in " ".join(summary.notes)


def test_a_file_of_format_3_opens():
    model = load(FOLDER / "sparse-weights-3.subcca")
    assert [np.flatnonzero(support).tolist() for support in model.support_] == [[0, 1, 2]] * 2
    assert model.get_params()["n_features"] == 3
    assert model.summary().verdicts == ("passed the rank test",)


def test_stability_gives_each_columns_frequency(omics):
    model = SparseGCCA(n_features=12).fit(omics)
    frequencies = model.stability(omics, 4).frequencies[0][:, 0]
    assert frequencies.sum() == pytest.approx(12)
    assert frequencies[:12].mean() > 0.7
    assert GCCA().fit(omics).stability(omics, 1).frequencies is None
    assert len(plot.loadings(model, "gene", test=model.feature_test(omics))["qvalues"]) == 12
    assert "plans are for dense weights" in model.sample_size(power=0.8, X=omics).reason


@pytest.mark.slow
def test_few_genes_predict_as_well_as_all(data_folder):
    correlation, kept = sparse.held_out(
        SparseGCCA(1), real_data.read("liver_toxicity", ("gene", "clinic"))
    )
    assert correlation > 0.97
    assert kept[0] <= 50
