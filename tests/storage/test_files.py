import json
import os
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from benchmarks.simulate import planted
from subcca import GCCA, load
from subcca._base.archive import RECORDS, VERSION
from tests.checks import assert_same_scores
from tests.storage import examples


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["model.json"] = change(members["model.json"].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("version", [1, 2, 2.1, VERSION])
@pytest.mark.parametrize("name", ["gcca", "filter", "neural"])
def test_a_file_of_every_version_opens_whole(name, version):
    if name == "neural":
        pytest.importorskip("torch")
    stem, (X, extras) = examples.FOLDER / f"{name}-{version}", examples.arguments(name)
    model = load(f"{stem}.subcca")
    scores = np.hstack(list(model.transform(X, **extras).values()))[:10]
    np.testing.assert_allclose(scores, np.loadtxt(f"{stem}.csv", delimiter=","), atol=1e-9)
    fresh = examples.fitted(name)
    assert examples.attributes(model).keys() == examples.attributes(fresh).keys()
    assert examples.unchecked(clone(model)).get_params() == fresh.get_params()
    if name != "neural":
        assert model.summary(X, **extras).verdicts == ("real",)
        assert model.impute({"gene": X["gene"]}, **extras)["lipid"].shape == (240, 3)
        assert model.sample_size(10).n == pytest.approx(fresh.sample_size(10).n, rel=0.1)


@pytest.mark.parametrize("version", [2, 2.1, VERSION])
@pytest.mark.parametrize("name", ["moments", "stream"])
def test_a_stream_of_every_version_goes_on(name, version):
    found = load(examples.FOLDER / f"{name}-{version}.subcca")
    X, extras = examples.arguments("stream")
    model = found.set_params(n_components=1) if name == "stream" else GCCA(1).partial_fit(found)
    assert model.partial_fit(X, **extras).n_samples_ == 480
    expected = GCCA(1).fit(X, sample_weight=2, **extras).transform(X, **extras)
    assert_same_scores(model.transform(X, **extras).values(), expected.values())


@pytest.mark.filterwarnings("ignore:These moments have no rows")
@pytest.mark.parametrize("version", [2, VERSION])
@pytest.mark.parametrize("name", examples.CASES)
def test_every_route_and_option_answers_as_when_it_was_saved(name, version, path):
    if "neural" in name:
        pytest.importorskip("torch")
    stem, (X, arguments) = examples.FOLDER / f"{name}-{version}", examples.rows_of(name)
    expected = json.loads(Path(f"{stem}.json").read_text())
    load(f"{stem}.subcca").save(path, sensitive=True)
    for model in map(load, (f"{stem}.subcca", path)):
        if "neural" in name and version <= 3:  # the default then, which the text leaves out
            assert model.objective == "gcca"
            model.set_params(objective="auto")
        answers = examples.answers(model, X, arguments)
        assert answers["text"] == expected["text"]
        for key in expected.keys() - {"text"}:
            np.testing.assert_allclose(
                answers[key], expected[key], rtol=1e-9, atol=1e-9, err_msg=key
            )


def test_the_records_of_a_file_are_those_that_the_manual_lists():
    page = (Path(__file__).parents[2] / "docs" / "contributing.md").read_text()
    page = page[page.index("| record |") :]
    listed = re.findall(r"^\| `(\w+)` \| `([\w ]+)` \|", page, re.MULTILINE)
    assert dict(listed) == {kind: " ".join(keys) for kind, (_, keys) in RECORDS.items()}


@pytest.mark.parametrize(
    "options",
    [
        {"views": {"a": slice(0, 4), ("b", 1): pd.Index([4, 5, 6]), 7: np.arange(9, 15)}},
        {"views": (4, 5, 6), "shrinkage": np.array([0, 0.1, 0.2]), "output": "consensus"},
        {"views": 3, "random_state": np.random.default_rng(1), "missing": "drop"},
        {"views": 3, "random_state": np.random.RandomState(1)},
    ],
)
def test_a_loaded_model_is_the_saved_one(estimator, views, path, options):
    names = [*pd.date_range("2020", periods=5), *"abcdefgh", 2.5, None]
    table = pd.DataFrame(np.hstack(views), columns=names)
    model = estimator(1, **options).set_output(transform="pandas").fit(table)
    model.save(path)
    loaded = load(str(path))
    assert type(loaded) is estimator
    turned = table.iloc[:, ::-1]
    pd.testing.assert_frame_equal(
        loaded.transform(turned), model.transform(turned), check_exact=True
    )
    assert str(loaded.summary(table)) == str(model.summary(table))
    pd.testing.assert_frame_equal(
        clone(loaded).fit_transform(table), clone(model).fit_transform(table)
    )


def test_a_file_holds_no_rows(rng, path):
    sizes = []
    for n in (1000, 9000):
        GCCA(2, missing="em").fit(planted(rng, n, (4, 5), (2, 2))[0]).save(path)
        sizes.append(path.stat().st_size)
    assert sizes[0] == pytest.approx(sizes[1], rel=0.02)
    wide = planted(rng, 60, (3000, 2000), (20,))[0]
    GCCA(1, missing="em").fit(wide).save(path)
    assert path.stat().st_size < sum(view.nbytes for view in wide) / 5
    with pytest.raises(ValueError, match="Only one subject has some level"):
        GCCA(1).fit(wide, confounds=np.eye(3)[[0] * 30 + [1] * 29 + [2]]).save(path)


def test_a_failed_save_leaves_the_earlier_file(views, path, monkeypatch):
    model = GCCA(1).fit(views)
    model.save(path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="cannot be saved without pickle"):
        GCCA(1).fit({object(): views[0], "b": views[1]}).save(path)

    def full_disk(_):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        GCCA(2).fit(views).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_cut_foreign_and_newer_files_are_explained(views, path):
    model = GCCA(1).fit(views)
    model.save(path)
    whole = path.read_bytes()
    for content in (b"", whole[:100], whole[:-30], pickle.dumps(model), b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a subcca model, or is cut short"):
            load(path)
    for change, message in [
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "version 99.*Upgrade"),
        (lambda text: text.replace('"null_model"', '"Popen"'), "not a subcca model"),
        (lambda text: json.dumps(json.loads(text) | {"model": 3}), "holds no subcca model"),
    ]:
        path.write_bytes(whole)
        rewritten(path, change)
        with pytest.raises(ValueError, match=message):
            load(path)


def test_no_flipped_bit_changes_the_scores_unnoticed(rng, views, path):
    model = GCCA(1).fit(views)
    model.save(path)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for at in rng.integers(len(whole), size=300):
        path.write_bytes(
            (whole ^ ((np.arange(len(whole)) == at) << at % 8).astype(np.uint8)).tobytes()
        )
        try:
            loaded = load(path)
        except ValueError:
            continue
        assert_same_scores(loaded.transform(views), model.transform(views), atol=0)
