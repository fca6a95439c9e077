"""Bad input is refused with the view, the column and the remedy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from subcca import GCCA, Views


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_cells_that_are_not_finite(estimator, frames, value, word):
    model = estimator().fit(frames)
    frames["lipid"].iloc[17, 3] = value
    for call in (model.fit, model.transform, model.score):
        with pytest.raises(
            ValueError, match=f"'lipid3' of view 'lipid' holds {word}.* 17 .*missing"
        ):
            call(frames)


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_array,
        np.ma.masked_invalid,
        lambda v: pd.DataFrame(v).convert_dtypes(),
        lambda v: pl.from_numpy(v).fill_nan(None),
    ],
)
@pytest.mark.parametrize("n", [4, 400])
def test_missing_cells_in_any_form(views, form, n):
    views[1][2, 3] = np.nan
    with pytest.raises(ValueError, match=r"3'? of view 1 holds NaN at row position 2"):
        GCCA().fit([views[0][:n], form(views[1][:n])])


@pytest.mark.parametrize("form", [lambda f: f, pl.from_pandas])
@pytest.mark.parametrize("dtype", [str, "category"])
def test_text(frames, form, dtype):
    site = pd.Series(["1"] + ["2,5"] * 399, frames["scan"].index).astype(dtype)
    frames["scan"] = form(frames["scan"].assign(site=site))
    with pytest.raises(
        ValueError, match=r"'site' of view 'scan' holds .*text, such as '2,5'.*mark"
    ):
        GCCA().fit(frames)


def test_dates(frames):
    frames["scan"]["day"] = pd.date_range("2020", periods=400)
    with pytest.raises(TypeError, match="'day' of view 'scan' does not hold numbers"):
        GCCA().fit(frames)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f[:-1], "view 'gene' has 400, view 'lipid' has 399.*Keep only"),
        (lambda f: f.rename(index={"s3": "x"}), "'gene' and view 'lipid' do not match.*'s3'"),
        (lambda f: f.rename(index={"s3": "s4"}), "repeat 's4'"),
        (lambda f: f * 0, "'lipid0' of view 'lipid' is constant.*Leave"),
        (lambda f: f.iloc[:, :0], "view 'lipid' has 0 feature"),
        (lambda f: np.zeros((400, 2, 2)), "view 'lipid' has shape"),
        (lambda f: None, "view 'lipid' is absent"),
    ],
)
def test_a_failed_fit_says_why_and_changes_nothing(estimator, frames, spoil, message):
    model = estimator().fit(frames)
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(frames | {"lipid": spoil(frames["lipid"])})
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


def test_an_array_beside_frames_in_different_orders_is_ambiguous(frames):
    with pytest.raises(ValueError, match="view 2 has no index"):
        GCCA().fit([frames["gene"], frames["lipid"][::-1], frames["scan"].to_numpy()])


def test_too_little_or_too_much(estimator, frames, views):
    with pytest.raises(ValueError, match="Only view 0 was given"):
        estimator().fit(views[:1])
    with pytest.raises(ValueError, match=r"only 2 sample.*at least 3 rows"):
        estimator().fit([view[:2] for view in views])
    with pytest.raises(ValueError, match=r"view 'gene' has rank 4, so it cannot give 5.*at most 4"):
        estimator(5).fit(frames)
    with pytest.raises(ValueError, match=r"fit\(\[X, Y\]\)"):
        estimator().fit(views[0], views[1])


def test_a_problem_too_large_for_memory_is_refused_at_once():
    huge = [np.broadcast_to(0.0, (10**7, width)) for width in (10, 10**6)]
    with pytest.raises(MemoryError, match=r"GiB.*reduce the columns of view 1"):
        GCCA().fit(huge)


def test_a_column_in_two_views_is_named(estimator, frames):
    frames["gene"]["id"] = np.arange(400)
    frames["scan"]["row"] = np.arange(1, 401)
    with pytest.warns(
        UserWarning, match="'id' of view 'gene' is the same as column 'row' of view 'scan'"
    ):
        estimator().fit(frames)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ((4, 5), "add up to 9, but X has 15"),
        ((15, 0), "positive widths"),
        (16, "each view needs a column"),
        ("prefix", "'gene0'.* names no view"),
        ({"a": ["gene0"], "b": ["gone"]}, "view 'b' has no column 'gone'"),
        ({"a": ["gene0", "gene0"], "b": ["scan0"]}, "view 'a' lists column 'gene0' twice"),
    ],
)
def test_bad_splits(frames, split, message):
    with pytest.raises(ValueError, match=message):
        GCCA(views=split).fit(pd.concat(frames.values(), axis=1))


def test_transform_needs_the_fitted_columns(frames, views):
    model = GCCA().fit(frames)
    with pytest.raises(ValueError, match="view 'gene' has no column 'gene2'"):
        model.transform(frames | {"gene": frames["gene"].drop(columns="gene2")})
    with pytest.raises(ValueError, match="view 'gene' has 6 columns, but the model expects 4"):
        model.transform(views[::-1])
    with pytest.raises(ValueError, match="has no view 'protein'"):
        model.transform({"protein": views[0]})


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 0},
        {"n_components": 1.5},
        {"shrinkage": 2},
        {"shrinkage": "ledoit"},
        {"shrinkage": (0.1, 0.2)},
        {"significance": 0},
        {"output": "both"},
        {"views": 2},
        {"random_state": "seed"},
    ],
)
def test_bad_parameters_are_named(estimator, views, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        estimator(**options).fit(views)


def test_a_repeated_column_is_named_across_types(views):
    mixed = np.column_stack([views[0], views[1][:, 2]]).astype(np.float32)
    with pytest.warns(UserWarning, match="column 4 of view 0 is the same as column 2 of view 1"):
        GCCA().fit([mixed, views[1]])


@pytest.mark.parametrize("given", ["views.csv", pl.LazyFrame({"a": [1.0]}), {}.values()])
def test_what_is_not_a_table(given):
    with pytest.raises(TypeError, match="not a table"):
        GCCA().fit(given)


class Container:
    """Like a MuData, whose every item is another one, so that NumPy never gets to a number."""

    shape = (400, 4)

    def __len__(self):
        return 400

    def __getitem__(self, key):
        pytest.fail("It was taken apart.")


@pytest.mark.parametrize("nested", [lambda x: x, lambda x: [x] * 400], ids=["bare", "in a list"])
def test_what_is_no_table_is_refused_by_its_type(views, nested):
    odd, model = nested(Container()), GCCA(1).fit(views)
    for owner, call in [
        ("X|view 0", lambda: GCCA().fit(odd)),
        ("X|view 0", lambda: GCCA(views=2).fit(odd)),
        ("X|view 0", lambda: model.transform(odd)),
        ("X|view 0", lambda: model.inverse_transform(odd)),
        ("X|view 0", lambda: GCCA().partial_fit([odd, views[1]])),
        ("view 'rna'", lambda: GCCA().fit({"scan": views[0], "rna": odd})),
        ("confounds", lambda: GCCA().fit(views, confounds=odd)),
        ("confounds", lambda: Views(views, confounds={"site": odd})),
        ("groups", lambda: GCCA().fit(views, groups=odd)),
        ("groups", lambda: model.certify(views, groups=odd)),
        ("sample_weight", lambda: GCCA().fit(views, sample_weight=odd)),
        ("sample_weight", lambda: model.score(views, sample_weight=odd)),
    ]:
        with pytest.raises(TypeError, match=f"({owner}) has or holds the type Container"):
            call()
