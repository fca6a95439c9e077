"""Tables as they come out of real files."""

import io

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from subcca import GCCA, Views
from tests.checks import assert_same_scores

MESSES = {
    "nullable": lambda f: f.convert_dtypes(),
    "arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "repeated names": lambda f: f.set_axis(["x"] * f.shape[1], axis=1),
    "odd names": lambda f: f.set_axis([(1, "a"), 2.5, None, 7, True][: f.shape[1]], axis=1),
    "an empty column": lambda f: f.assign(empty=np.nan),
    "an empty column of text": lambda f: f.assign(empty=pd.Series(index=f.index, dtype="string")),
    "ids in capitals": lambda f: f.rename(index=lambda s: s.upper() + " ")[::-1],
    "blank lines": lambda f: pd.read_csv(io.StringIO(f.to_csv() + ",,,,,\n" * 2), index_col=0),
    "numbers as categories": lambda f: f.astype({"lipid0": "category"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("mess", MESSES)
@pytest.mark.parametrize("missing", ["error", "drop", "em"])
def test_a_messy_table_gives_the_clean_ones_result(frames, mess, missing):
    wanted = GCCA().fit_transform(frames)
    frames["lipid"] = MESSES[mess](frames["lipid"])
    model = GCCA(missing=missing).fit(frames)
    assert_same_scores(model.transform(frames).values(), wanted.values())
    assert len(model.loadings().loc["lipid"]) == frames["lipid"].shape[1]
    assert "lipid" in str(model.summary())


@pytest.mark.parametrize("form", [lambda f: f, pl.from_pandas])
def test_a_categorical_column_becomes_indicators(frames, form):
    scan = frames["scan"]
    grade = pd.cut(scan.pop("scan0"), [-99, -1, 1, 99], labels=["Low", "Mid", "High"])
    wanted = GCCA(2).fit_transform(frames | {"scan": scan.join(pd.get_dummies(grade))})["scan"]
    scan["grade"] = grade
    model = GCCA(2).fit(frames | {"scan": form(scan)})
    assert model.loadings().loc["scan"].index[-1] == "grade=Mid"
    np.testing.assert_allclose(model.transform({"scan": form(scan[7:8])})["scan"], wanted[7:8])
    table = form(pd.concat(frames.values(), axis=1)[7:8].iloc[:, ::-1])
    np.testing.assert_allclose(model.transform(table)[:, 4:], wanted[7:8])
    scan["grade"] = grade.cat.rename_categories({"Mid": "Other"})
    with pytest.raises(
        ValueError, match="'grade' of view 'scan' has level 'Other', which fit never"
    ):
        model.transform({"scan": form(scan)})


def test_views_of_different_subjects_need_a_join(frames):
    gene, lipid = frames["gene"][:300], frames["lipid"][100:][::-1].rename(index=str.upper)
    with pytest.raises(ValueError, match=r"only the first has 's0'.*join='inner'"):
        Views([gene, lipid])
    inner, outer = (Views([gene, lipid], join=join) for join in ("inner", "outer"))
    assert inner.index.tolist() == gene.index[100:].tolist()
    np.testing.assert_array_equal(inner.blocks[1], frames["lipid"][100:300])
    assert len(outer) == 400
    np.testing.assert_array_equal(outer.blocks[1], lipid.reindex(outer.index.str.upper()))
    assert_same_scores(GCCA(missing="drop").fit(outer).weights_, GCCA().fit(inner).weights_)
    assert GCCA(missing="em").fit(outer).n_samples_ == 400


def test_a_join_that_could_pair_the_wrong_subjects_is_refused(frames):
    gene, lipid = frames["gene"], frames["lipid"][1:]
    for other, message in [
        (lipid.to_numpy(), "view 1 has none"),
        (lipid.reset_index(drop=True), "only counts its rows"),
        (lipid.rename(index={"s3": "s4"}), "repeat 's4'"),
        (lipid.rename(index={"s3": None}), "no id at row position 2"),
        (lipid.rename(index="x{}".format), "no subject in common"),
    ]:
        with pytest.raises(ValueError, match=message):
            Views([gene, other], join="outer")


@pytest.mark.parametrize(
    ("saved", "index_col", "message"),
    [
        (lambda f: f.to_csv(sep=";", decimal=","), None, "whole header ';lipid0;.*separator"),
        (lambda f: f.to_csv(sep="\t"), 0, "whole header.*separator"),
        (lambda f: "Lipids,,,,,\n" + f.to_csv(), 0, "holds text, such as .*header row"),
    ],
)
def test_a_file_that_was_read_wrongly_names_the_cause(frames, saved, message, index_col):
    frames["lipid"] = pd.read_csv(io.StringIO(saved(frames["lipid"])), index_col=index_col)
    with pytest.raises(ValueError, match=f"view 'lipid'.*{message}"):
        GCCA().fit(frames)


CODES = {
    "series": lambda g: pd.Series(g, dtype="category"),
    "frame": lambda g: pd.DataFrame({"g": pd.Categorical(g)}),
    "bare": pd.Categorical,
    "index": pd.CategoricalIndex,
    "ordered": lambda g: pd.Categorical(g, ordered=True),
    "fractions": lambda g: pd.Categorical(g / 2 - 1),
    "bins": lambda g: pd.cut(g, [-1, 0, 1, 2]),
    "arrow": lambda g: pa.table({"g": pa.array(g).dictionary_encode()}),
    "polars": lambda g: pl.Series((g - 1).astype(str), dtype=pl.Categorical),
    "polars enum": lambda g: pl.DataFrame({"g": g.astype(str)}, {"g": pl.Enum([*"012"])}),
    "narwhals": lambda g: nw.from_native(pd.Series(g, dtype="category"), series_only=True),
}


@pytest.fixture
def coded(rng):
    """Three classes, and a column in which the middle one stands out."""
    g = rng.integers(3, size=300)
    return g, 2 * (g == 1) + rng.normal(size=300)


@pytest.mark.parametrize("form", CODES)
def test_numbered_categories_are_labels(coded, form):
    g, y = coded
    model, wanted = GCCA(1).fit([CODES[form](g), y]), GCCA(1).fit_transform([np.eye(3)[g], y])
    assert_same_scores(model.transform([CODES[form](g), y]), wanted)
    assert_same_scores(model.transform([CODES[form](g[:1]), y[:1]]), [own[:1] for own in wanted])


@pytest.mark.parametrize("values", [[0, 1, 2], [-0.1, 2, 10], [False, True, True]])
@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("form", ["table", "list", "Views"])
def test_codes_count_as_they_did_in_the_fit(coded, values, labels, form):
    """As a model that was saved when numbered categories were numbers needs them to."""
    plain = pd.DataFrame({"g": np.array(values)[coded[0]], "x": coded[1][::-1], "y": coded[1]})
    tables = [plain, plain.astype({"g": "category"})]
    split = {"table": lambda t: t, "list": lambda t: [t[["g", "x"]], t["y"]]}
    split["Views"] = lambda t: Views(split["list"](t))
    fitted, other = map(split[form], tables[::-1] if labels else tables)
    model = GCCA(1, views=(2, 1)).fit(tables[labels])
    assert len(model.means_[0]) == 1 + (len(set(values)) if labels else 1)
    assert_same_scores(model.transform(other), model.transform(fitted))
    means = model.means_[0]
    np.testing.assert_allclose(model.partial_fit(other).means_[0], means)


def test_a_model_of_arrays_takes_numbered_categories_as_numbers(coded):
    g, y = coded[0].astype(float), coded[1]
    g[0] = np.nan
    model = GCCA(1, missing="em").fit([g, y])
    assert_same_scores(model.transform([pd.Categorical(g), y]), model.transform([g, y]))


def test_a_code_that_fit_never_saw_is_refused(coded):
    g, y = coded
    model = GCCA(1).fit([pd.Series(g, dtype="category"), y])
    with pytest.raises(ValueError, match="view 0 has level '3', which fit never saw"):
        model.transform([pd.Series(g + 1), y])
