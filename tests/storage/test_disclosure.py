"""Attempts to work out a subject's row from a saved file."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, sparse

from subcca import GCCA, Moments, load
from subcca._estimators.linear import result_of
from subcca._moments.sums import mirrored
from subcca._moments.value_counts import ValueCounts
from tests.checks import assert_same_scores
from tests.storage.test_files import rewritten

N, SUBJECT = 500, 407
ONE = np.arange(N) == SUBJECT
CODINGS = {
    "0/1": ONE,
    "1/0": ~ONE,
    "1/2": 1 + ONE,
    "any two": np.where(ONE, -3.25, 1e6 + 0.5),
    "first row": np.arange(N) > 0,
    "two subjects": 1 + ONE + (np.arange(N) == 3),
    "three values": 7 + ONE - (np.arange(N) == N - 1),
    "rounding": np.where(np.arange(N) % 2, 0.1 + 0.2, 0.3) + ONE,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.fixture
def pair(rng):
    source = rng.normal(size=(N, 2))
    return [source @ rng.normal(size=(2, p)) + rng.normal(size=(N, p)) for p in (4, 5)]


def with_column(pair, column):
    return [np.column_stack([pair[0], column]), pair[1]]


def assert_refused(thing, path, cause):
    path.write_bytes(b"earlier")
    with pytest.raises(ValueError, match=f"{cause}.*sensitive=True"):
        thing.save(path)
    assert path.read_bytes() == b"earlier"


def streamed(views, size):
    model = GCCA(1)
    for start in range(0, len(views[0]), size):
        model.partial_fit([view[start : start + size] for view in views])
    return model


ROUTES = {
    "arrays": Moments.from_views,
    "weights": lambda X: Moments.from_views(X, sample_weight=np.linspace(1, 2, N)),
    "confounds": lambda X: Moments.from_views(X, confounds=np.sin(np.arange(N))),
    "sparse": lambda X: Moments.from_views([sparse.csr_array(view) for view in X]),
    "tensors": lambda X: Moments.from_views([torch.tensor(view) for view in X]),
    "weighted tensors": lambda X: Moments.from_views(
        [torch.tensor(view) for view in X], sample_weight=np.arange(N) != 9
    ),
    "dask": lambda X: Moments.from_views([da.from_array(view, (250, 9)) for view in X]),
    "sites": lambda X: sum(
        Moments.from_views([view[rows] for view in X])
        for rows in np.split(np.arange(N), [407, 408])
    ),
    "batches": lambda X: streamed(X, 100),
    "after fit": lambda X: GCCA(1).fit([v[:400] for v in X]).partial_fit([v[400:] for v in X]),
}


@pytest.mark.parametrize("route", ROUTES)
def test_sums_with_a_near_constant_column_are_refused_and_others_are_not(pair, path, route):
    for column in CODINGS.values():
        found = ROUTES[route](with_column(pair, column))
        assert_refused(found, path, "differ from the rest in column 4 of view 0")
    for column in (np.full(N, 0.1), 1 + np.isin(range(N), (0, SUBJECT, 499)), np.arange(N) // 100):
        ROUTES[route](with_column(pair, column)).save(path)
        assert path.read_bytes() != b"earlier"


def test_value_counts_agree_with_a_count_however_rows_are_cut(rng):
    for n in (1, 2, 5, 7, 90, 700):
        rows = rng.integers(4, size=(n, 300)) * (rng.random((n, 300)) < 3 / n) + rng.integers(2)
        expected = np.minimum([n - np.bincount(column).max() for column in rows.T], 3)
        first, second = np.split(rows, [rng.integers(n)])
        for found in (
            ValueCounts.of([rows[:, :100], sparse.csr_array(rows[:, 100:])]),
            ValueCounts.of([first]).plus([second]),
            ValueCounts.of([second]) + ValueCounts.of([first]),
        ):
            np.testing.assert_array_equal(found.differing.clip(0, 3), expected)


def test_a_large_batch_that_is_added_in_place_is_counted(rng, path):
    x, y = rng.normal(size=(2, 8000, 5))
    x[:, 4] = 1 + (np.arange(8000) == 0)
    model = GCCA(1).partial_fit([x, y])
    assert_refused(model.partial_fit([x, y]), path, "column 4 of view 0")
    model.partial_fit([x, y]).save(path)
    assert load(path).n_samples_ == 24_000


def test_rare_levels_and_confounds_are_named(pair, path):
    for rare in ("a", "z"):  # the first level has no column in the sums
        labels = np.where(ONE, rare, np.array(["m", "n"])[np.arange(N) % 2])
        frames = [pd.DataFrame(pair[0]).assign(kind=labels), pd.DataFrame(pair[1])]
        frames[0]["kind"] = frames[0]["kind"].astype("category")
        sites = [[own.iloc[rows] for own in frames] for rows in (slice(400), slice(400, N))]
        assert_refused(sum(map(Moments.from_views, sites)), path, f"kind={rare}")
        found = Moments.from_views(pair, confounds={"site": labels})
        assert_refused(found, path, f"'site' of confounds .level '{rare}'")
    for name in ("1/0", "1/2", "any two"):
        confounds = {"age": np.sin(np.arange(N)), "consent": CODINGS[name]}
        moments = Moments.from_views(pair, confounds=confounds)
        for found in (moments, GCCA(1).fit(moments), GCCA(1).fit(pair, confounds=confounds)):
            assert_refused(found, path, "'consent' of confounds")


def test_the_level_that_indicators_leave_out_counts_too(rng, pair, path):
    codes = rng.integers(1, 4, size=N)
    lone, common = (np.eye(4)[codes * ~own][:, 1:] for own in (ONE, np.arange(N) < 3))
    assert_refused(Moments.from_views(with_column(pair, lone)), path, "column 4 of view 0 added")
    moments = Moments.from_views(pair, confounds=lone, sample_weight=np.linspace(1, 9, N))
    for found in (moments, GCCA(1).fit(moments), GCCA(1).fit(pair, confounds=lone)):
        assert_refused(found, path, "some level of the confounds")
    overlapping = np.column_stack([np.arange(N) < 250, np.arange(N) % 2 * ~ONE])
    for columns in (common, overlapping, np.eye(4)[codes]):
        Moments.from_views(with_column(pair, columns)).save(path)
        Moments.from_views(pair, confounds=columns).save(path)
        assert load(path).n == N


def test_a_level_with_one_subject_in_some_view_is_refused(pair, path):
    pair[1][:9] = np.nan
    model = GCCA(1, missing="em").fit(pair, confounds=np.where(np.arange(N) < 10, "few", "many"))
    assert_refused(model, path, "level 'few'")


@pytest.mark.parametrize("name", ["moments", "stream"])
def test_an_older_file_learns_its_constant_columns(pair, path, name):
    """The sums of a file without a census, as every released version wrote them."""
    X = with_column(pair, np.full(N, 0.1))
    (Moments.from_views(X) if name == "moments" else streamed(X, N)).save(path)

    def without_census(text):
        def drop(node):
            return {key: own for key, own in node.items() if key not in ("dealt", "undealt")}

        return json.dumps(json.loads(text, object_hook=drop))

    rewritten(path, without_census)
    model = GCCA(1).partial_fit(load(path)) if name == "moments" else load(path)
    model.partial_fit(X).save(path)
    assert_refused(model.partial_fit(with_column(pair, 0.1 + ONE)), path, "column 4 of view 0")


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_a_handful_of_rows_is_refused(pair, path, n):
    few = [view[:n] for view in pair]
    heavy = np.where(np.arange(N) < n, 1e9, 1.0)
    found = [
        Moments.from_views(few),
        streamed(few, 1),
        Moments.from_views(pair, sample_weight=heavy),
    ]
    if n > 2:
        found += [GCCA(1).fit(few), GCCA(1, shrinkage=0.5).fit(pair, sample_weight=heavy * 1.1)]
    for own in found:
        assert_refused(own, path, f"effective sample size .* is {n}")


def saved_groups(path):
    """Each group's sums of ``[x, 1]' [x, 1]``."""
    sums = load(path).accumulator.sums
    frame = sums.basis
    to_columns = np.block([[frame.colouring, np.zeros((frame.size, 1))], [frame.shift, 1]])
    return np.array([to_columns.T @ mirrored(own) @ to_columns for own in sums.products])


def test_rows_before_and_after_a_fit_do_not_show_each_others_subjects(pair, path):
    X = with_column(pair, np.isin(range(N), (1, 2, 3, SUBJECT)))
    ROUTES["after fit"](X).moments_.save(path)
    carriers = saved_groups(path)[:, 4, :4]
    for sums in (carriers[0], carriers[1:].sum(axis=0)):
        assert np.abs(sums - pair[0][SUBJECT]).max() > 0.01


def test_a_subject_and_a_pair_in_two_groups_are_not_told_apart(rng, path):
    """The scatter over groups gives ``a a' + b b'``, which with ``a + b`` is enough for both."""
    for _ in range(25):
        x, y = rng.normal(size=(2, 50, 3))
        Moments.from_views([np.column_stack([x, rng.permutation(50) < 3]), y]).save(path)
        groups = saved_groups(path)[1:]
        sums, weights = groups[:, 3, [0, 1, 2, -1]], groups[:, -1, -1]
        spreads = np.linalg.svd(sums / np.sqrt(weights)[:, None], compute_uv=False)
        assert np.sum(spreads > 1e-6) != 2


def lone_row(model, correlations):
    """The subject's first four cells, from their correlations with the fifth column."""
    scale = result_of(model).components.structure.scales[0]
    return model.means_[0][:4] + correlations * scale[:4] * (N - 1) / np.sqrt(N)


@pytest.mark.parametrize(("missing", "shrinkage"), [("drop", 0), ("em", 0), ("drop", 0.1)])
def test_a_model_with_a_near_constant_column_saves_without_its_row(pair, path, missing, shrinkage):
    X = with_column(pair, 1 + ONE)
    holey = [np.where(np.arange(N * 5).reshape(N, 5) % 97 == 9, np.nan, view) for view in X]
    model = GCCA(2, missing=missing, shrinkage=shrinkage).fit(holey if missing == "em" else X)
    model.save(path)
    loaded, row = load(path), pair[0][SUBJECT]
    assert_same_scores(loaded.transform(holey), model.transform(holey), atol=0)
    assert str(loaded.summary()) == str(model.summary())

    guesses = [loaded.impute([np.array([[np.nan] * 4 + [2]]), None])[0][0, :4]]
    # The loadings are the correlation matrix times the weights, and the imputer knows most of it.
    shape = result_of(loaded).imputers[0].W[:4]
    known = np.linalg.inv(np.eye(4) - shape @ shape.T)
    weights = loaded.weights_[0] * result_of(loaded).components.structure.scales[0][:, None]
    left = loaded.loadings_[0][:4] - known / known.diagonal().mean() @ weights[:4]
    guesses.append(lone_row(loaded, left @ weights[4] / (weights[4] @ weights[4])))
    for matrix in result_of(loaded).null_model.maps[:1]:
        # A map is R inv(T), for the Cholesky factors of S and of (1 - c) S + c I.
        products = (np.eye(5) - (1 - shrinkage) * matrix.T @ matrix) / shrinkage
        if np.linalg.eigvalsh(products)[0] > 0:
            root = matrix @ np.linalg.inv(np.linalg.cholesky(products).T)
            guesses.append(lone_row(loaded, (root.T @ root)[4, :4]))
    assert np.abs(np.array(guesses) - row).max(axis=1).min() > 0.1


def test_the_pilot_does_not_give_the_row(pair, path):
    """Its singular vectors are ``R @ weights``, and ``R'`` takes them to the loadings."""
    X = with_column(pair, ONE)
    (fitted := GCCA(2).fit(X)).save(path)
    model, upper = load(path), np.triu_indices(5)
    np.testing.assert_allclose(
        *(np.linalg.eigvalsh(result_of(own).whitened) for own in (model, fitted))
    )
    weights = model.weights_[0] * result_of(model).components.structure.scales[0][:, None]
    vectors = np.linalg.svd(result_of(model).whitened[:5, 5:])[0][:, :2]
    basis = np.eye(25).reshape(25, 5, 5)[upper[0] * 5 + upper[1]]
    for signs in ([1, 1], [1, -1], [-1, 1], [-1, -1]):
        units = vectors * signs
        system = np.array([np.append(own @ weights, own.T @ units) for own in basis]).T
        wanted = np.append(units, model.loadings_[0])

        def misfit(entries, system=system, wanted=wanted):
            lengths = np.linalg.norm(np.tensordot(entries, basis, 1), axis=0)
            return np.append(system @ entries - wanted, lengths - 1)

        root = np.tensordot(optimize.least_squares(misfit, np.eye(5)[upper]).x, basis, 1)
        assert np.abs(lone_row(model, (root.T @ root)[4, :4]) - pair[0][SUBJECT]).max() > 0.1


def test_loadings_that_give_the_row_are_refused(pair, path):
    x, y = pair
    full = GCCA(3).fit([np.column_stack([x, y, ONE]), y[:, :3] + x[:, :3] ** 2])
    assert_refused(full, path, "column 9 of view 0.*little of view 1")
    with pytest.warns(UserWarning, match="correlate perfectly"):
        both = GCCA(1).fit([np.column_stack([x, ONE]), np.column_stack([y, ~ONE])])
    assert_refused(both, path, "differ from the rest")

    narrow = GCCA(1).fit([np.column_stack([x[:, :2], ONE]), y])
    weights = narrow.weights_[0][:, 0] * result_of(narrow).components.structure.scales[0]

    def misfit(r):
        matrix = np.array([[1, r[0], r[1]], [r[0], 1, r[2]], [r[1], r[2], 1]])
        return matrix @ weights - narrow.loadings_[0][:, 0]

    found = optimize.fsolve(misfit, np.zeros(3))[1:] * x[:, :2].std(axis=0) * np.sqrt(N - 1)
    np.testing.assert_allclose(found + x[:, :2].mean(axis=0), x[SUBJECT, :2], atol=1e-3)
    assert_refused(narrow, path, "column 2 of view 0.*little of view 0")


@pytest.mark.parametrize("outcomes", [1, 2])
def test_rare_genotypes_beside_an_outcome_save(rng, path, outcomes):
    genotypes = rng.binomial(2, np.geomspace(0.002, 0.4, 100), (300, 100))
    X = [genotypes, genotypes[:, -outcomes:] + rng.normal(size=(300, outcomes))]
    (model := GCCA(outcomes).fit(X)).save(path)
    assert result_of(model).near_constant
    assert_same_scores(load(path).transform(X), model.transform(X), atol=0)


@pytest.mark.parametrize("missing", ["error", "drop"])
@pytest.mark.parametrize("shape", [(60, 300), (600, 40)])
def test_models_of_sparse_counts_save(estimator, rng, path, shape, missing):
    source = rng.normal(size=(shape[0], 1))
    rates = np.geomspace(0.3 / shape[0], 3, shape[1]) * np.exp(source / 2)
    X = [sparse.csr_array(rng.poisson(rates)), source + rng.normal(size=(shape[0], 8))]
    options = {} if estimator is GCCA else {"pairwise_ranks": 1}
    model = estimator(1, missing=missing, **options).fit(X)
    assert 1 in np.diff(X[0].tocsc().indptr)
    model.save(path)
    assert_same_scores(load(path).transform(X), model.transform(X), atol=0)


def test_a_near_constant_column_costs_the_imputer_little(pair):
    holey = np.where(np.arange(4) == 1, np.nan, pair[0])
    errors = []
    for column in (ONE, 0 * ONE):
        model = GCCA(2, missing="drop").fit(with_column(pair, column))
        filled = model.impute([np.column_stack([holey, column]), None])[0]
        errors.append(np.mean((filled[:, 1] - pair[0][:, 1]) ** 2))
    assert errors[0] < 1.05 * errors[1]
