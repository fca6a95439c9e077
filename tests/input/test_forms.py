"""Every way of writing the same numbers gives the same scores."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, Views
from tests.checks import assert_same_scores, canonical_correlations


def read_only(view):
    view = view.copy()
    view.flags.writeable = False
    return view


FORMS = {
    "float32": lambda v: v.astype(np.float32),
    "float16": lambda v: v.astype(np.float16),
    "big-endian": lambda v: v.astype(">f8"),
    "int8": lambda v: v.astype(np.int8),
    "uint64": lambda v: (v + 100).astype(np.uint64),
    "object": lambda v: v.astype(object),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "strided": lambda v: np.repeat(np.repeat(v[::-1], 2, 0), 2, 1)[::-2, ::2],
    "nested list": np.ndarray.tolist,
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
    "pandas": pd.DataFrame,
    "nullable": lambda v: pd.DataFrame(v).convert_dtypes(),
    "arrow": lambda v: pd.DataFrame(v).convert_dtypes(dtype_backend="pyarrow"),
    "mixed": lambda v: pd.DataFrame(v).astype({0: int, 1: object, 2: "Int64"}),
    "repeated names": lambda v: pd.DataFrame(v, columns=["x"] * v.shape[1]),
    "polars": pl.from_numpy,
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(400, (4, 5, 6)), (30, (40, 50, 6))])
def test_types_and_memory_orders(rng, estimator, form, shape):
    whole = [np.round(2 * view) for view in planted(rng, *shape, (6,))[0]]
    given = [FORMS[form](view.copy()) for view in whole]
    assert_same_scores(estimator().fit_transform(given), estimator().fit_transform(whole))


def test_booleans(estimator, views):
    flags = [view > 0 for view in views]
    expected = estimator(1).fit_transform([view.astype(float) for view in flags])
    assert_same_scores(estimator(1).fit_transform(flags), expected)
    assert_same_scores(estimator(1).fit_transform([pd.DataFrame(f) for f in flags]), expected)


@pytest.mark.parametrize("n", [5, 400])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_input_is_never_modified(estimator, views, n):
    given = [view[:n].copy() for view in views]
    estimator().fit(given).score(given)
    assert all(np.array_equal(a, b[:n]) for a, b in zip(given, views))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("offset", [0, 100])
def test_constant_and_dependent_columns_only_lower_the_rank(estimator, views, dtype, offset):
    x = views[0]
    padded = np.column_stack([np.full(400, 0.1), x, x[:, 0], x[:, 1] / 3 - x[:, 2]]) + offset
    given = [padded.astype(dtype), *views[1:]]
    model = estimator().fit(given)
    expected = estimator().fit_transform(views)
    assert_same_scores(model.transform(given), expected, 1e-4, up_to_sign=True)
    assert not model.weights_[0][0].any()
    assert not model.loadings_[0][0].any()
    np.testing.assert_allclose(model.weights_[0][1], model.weights_[0][5], rtol=1e-4)
    with pytest.raises(ValueError, match="view 0 has rank 4"):
        estimator(5).fit(given)


def test_a_full_set_of_dummies(views):
    dummies = np.eye(4, dtype=int)[np.digitize(views[0][:, 0], [-1, 0, 1])]
    model = GCCA(3).fit([dummies, views[1]])
    expected = canonical_correlations(dummies[:, 1:], views[1])
    np.testing.assert_allclose(model.canonical_correlations_, expected)


@pytest.mark.parametrize("column", [np.asarray, pd.Series, pl.Series])
def test_one_column_views(estimator, views, column):
    x, y = GCCA(1).fit_transform(views[:2])
    model = estimator().fit([column(x[:, 0]), column(y[:, 0])])
    assert model.canonical_correlations_ == pytest.approx([np.corrcoef(x.T, y.T)[0, 1]])


@pytest.mark.parametrize(
    "split", [(4, 5, 6), {"a": range(4), "b": [4, 5, 6, 7, 8], "c": slice(9, None)}]
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array, pd.DataFrame, pl.from_numpy])
def test_one_table_gives_one_table(estimator, views, split, form):
    scores = estimator(views=split).fit_transform(form(np.hstack(views)))
    assert_same_scores([scores], [np.hstack(estimator().fit_transform(views))])


def test_an_integer_splits_like_array_split(views):
    assert [len(w) for w in GCCA(1, views=4).fit(np.hstack(views)).weights_] == [4, 4, 4, 3]


def test_columns_outside_the_views_may_be_anything(frames, views):
    table = pd.concat(frames.values(), axis=1).assign(site="north", age=np.nan)
    model = GCCA(views={name: frame.columns for name, frame in frames.items()}).fit(table)
    expected = [np.hstack(GCCA().fit_transform(views))]
    assert_same_scores([model.transform(table.drop(columns="age"))], expected)


def test_rows_are_aligned_by_index(estimator, frames):
    shuffled = frames | {"lipid": frames["lipid"].sample(frac=1, random_state=0)}
    found, expected = (estimator().fit_transform(given).values() for given in (shuffled, frames))
    assert_same_scores(found, expected)


def test_views_and_columns_are_aligned_by_name(estimator, frames):
    model = estimator().fit(frames)
    expected = model.transform(frames)
    untidy = {
        name.upper(): frame.iloc[:, ::-1].rename(columns=lambda c: f" {c.upper()}")
        for name, frame in reversed(frames.items())
    }
    assert_same_scores(model.transform(untidy).values(), expected.values())
    table = pd.concat(frames.values(), axis=1).iloc[:, ::-1]
    assert_same_scores([model.transform(table)], [np.hstack(list(expected.values()))])


def test_an_absent_view_gives_none(estimator, frames, views):
    model = estimator().fit(frames)
    first, second, _ = model.transform([None, views[1], None])
    assert first is None
    only = model.transform({"lipid": frames["lipid"]})
    assert only["gene"] is None
    assert_same_scores([second, only["lipid"]], [model.transform(views)[1]] * 2)


def test_all_missing_rows_are_skipped_and_keep_their_place(estimator, views):
    gappy = [np.insert(view, [0, 7, 400], np.nan, axis=0) for view in views]
    model = estimator().fit(gappy)
    scores = model.transform(gappy)
    assert np.isnan(scores[0][[0, 8, 402]]).all()
    kept = [np.delete(view, [0, 8, 402], axis=0) for view in scores]
    assert_same_scores(kept, estimator().fit_transform(views))
    assert model.score(gappy) == pytest.approx(model.score(views))


def test_views_are_indexed_by_row(frames, views):
    container, table = Views(frames), np.hstack(views)
    assert (len(container), container.shape) == (400, (400, 15))
    for rows in ([5, 2], slice(3, 9), table[:, 0] > 0, (np.array([1, 1]), Ellipsis)):
        np.testing.assert_array_equal(container[rows], table[rows])
    assert container[7].index.tolist() == ["s7"]


def test_integer_keys_are_names_too(views):
    x, y = views[1], views[2][:, :5]
    for fitted, given in [
        ({0: x, 1: y}, {1: y, 0: x}),
        ({1: y, 0: x}, {0: x, 1: y}),
        ([x, y], {1: y, 0: x}),
    ]:
        model = GCCA(1).fit(fitted)
        expected = GCCA(1).fit_transform([x, y])[0]
        assert_same_scores([model.transform(given)[0]], [expected])


def test_labelled_parameters_are_read_by_label(frames):
    shrinkage = pd.Series({"scan": 0.3, "gene": 0.1, "lipid": 0.2})
    ranks = pd.DataFrame([[0, 3, 2], [3, 0, 1], [2, 1, 0]], shrinkage.index, shrinkage.index)
    model = IntersectionFilter(1, shrinkage=shrinkage, pairwise_ranks=ranks).fit(frames)
    assert model.shrinkage_.tolist() == [0.1, 0.2, 0.3]
    assert model.pairwise_ranks_.tolist() == [[0, 1, 3], [1, 0, 2], [3, 2, 0]]


def test_columns_by_label_slice_mask_or_negative_position(frames, views):
    split = {"a": slice(None, "gene3"), "b": np.isin(range(15), range(4, 9)), "c": range(-6, 0)}
    scores = GCCA(views=split).fit_transform(pd.concat(frames.values(), axis=1))
    assert_same_scores([scores], [np.hstack(GCCA().fit_transform(views))])
