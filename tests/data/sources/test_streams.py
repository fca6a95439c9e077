import copy
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulate import planted
from benchmarks.timing import extra_memory
from subcca import GCCA, Moments, Views, load
from subcca._methods import gcca
from subcca._moments import folds
from subcca._moments.sums import mirrored
from tests.checks import assert_rate_at_least, assert_same_scores
from tests.data.sources.feeding import assert_same_fit, in_batches, on_disk, sorted_sites


@pytest.fixture
def tall(rng):
    return planted(rng, 12_000, (4, 5, 6), (2, 1.3))[0]


def rows(views, start, stop=None):
    return [view[start:stop] for view in views]


def test_single_rows_from_a_reused_buffer(estimator, tall):
    model, buffers = estimator(), [np.empty((1, view.shape[1])) for view in tall]
    for i in range(2500):
        for buffer, view in zip(buffers, tall):
            buffer[0] = view[i]
        model.partial_fit(buffers)
    assert_same_fit(model, estimator().fit(rows(tall, 0, 2500)))


def test_a_stream_is_solved_once_and_with_its_own_parameters(tall, monkeypatch):
    calls, solve = [], gcca.solve
    monkeypatch.setattr(gcca, "solve", lambda *args: calls.append(1) or solve(*args))
    in_batches(model := GCCA(2), tall, {}, range(100, 12_000, 1000), None)
    assert (model.n_samples_, model.n_features_in_, len(calls)) == (12_000, 15, 0)
    model.set_params(n_components=1)
    assert model.weights_[0].shape == (4, 2)
    model.transform(tall)
    assert len(calls) == 1
    assert model.partial_fit(tall).transform(tall)[0].shape == (12_000, 1)


@pytest.mark.parametrize("size", [5, 4000])
def test_a_bad_batch_changes_nothing(tall, size):
    model, good = GCCA(2).partial_fit(rows(tall, 0, 6000)), rows(tall, 6000, 6000 + size)
    spoilt = [view.copy() for view in good]
    spoilt[2][-1, 1] = np.inf
    huge = [view.copy() for view in good]
    huge[1][-2, 3] = 1.7e308
    for batch, extras, message in [
        (spoilt, {}, "column 1 of view 2 holds infinity"),
        (huge, {}, "column 3 of view 1 holds numbers too large"),
        (good[:2], {}, "cannot be merged"),
        (good[::-1], {}, "cannot be merged"),
        ([*good[:2], None], {}, "view 2 is absent"),
        (good, {"sample_weight": -1}, "sample_weight is -1"),
        (good, {"confounds": np.arange(size)}, "Only some of the rows came with confounds"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(batch, **extras)
    assert_same_fit(model.partial_fit(rows(tall, 6000)), GCCA(2).fit(tall))


def test_an_interrupted_batch_is_taken_out_again(tall, monkeypatch):
    model, add = GCCA(2).partial_fit(rows(tall, 0, 6000)), folds.in_threads

    def interrupted(work, tasks, operations):
        add(work, tasks[:1], operations)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(folds, "in_threads", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.partial_fit(rows(tall, 6000, 8500))
    assert_same_fit(model, GCCA(2).fit(rows(tall, 0, 6000)))


def test_named_columns_and_views_are_matched_or_refused(frames):
    model = GCCA(2).partial_fit({name: frame[:200] for name, frame in frames.items()})
    rest = {
        name: frames[name].iloc[200:, ::-1].rename(columns=str.upper) for name in [*frames][::-1]
    }
    with pytest.raises(ValueError, match="cannot be merged"):
        model.partial_fit(rest | {"gene": rest["gene"].assign(more=1.0)})
    with pytest.raises(ValueError, match="no column 'gene0'"):
        model.partial_fit(rest | {"gene": rest["gene"].rename(columns={"GENE0": "x"})})
    assert_same_fit(model.partial_fit(rest), GCCA(2).fit(frames))


def test_levels_may_appear_late(rng, tall):
    table = pd.DataFrame(np.hstack(tall)).add_prefix("c")
    table["grade"] = pd.Categorical(sorted_sites(rng, len(table))["site"])
    split = {"a": ["grade", "c0", "c1"], "b": ["c5", "c6", "c7"]}
    model = GCCA(2, views=split)
    for start in range(0, len(table), 3000):
        model.partial_fit(table[start : start + 3000])
    expected = GCCA(2, views=split).fit(table)
    assert_same_scores([model.transform(table)], [expected.transform(table)])
    assert GCCA(2, views=split).partial_fit(model.moments_).partial_fit(table).n_samples_ == 24_000


def test_confounds_must_keep_their_type_and_spelling(tall):
    model = GCCA(1).partial_fit(rows(tall, 0, 2), confounds=["north", "south"])
    for confounds, message in [([1.5, 2], "one type throughout"), (["North"] * 2, "letter case")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows(tall, 2, 4), confounds=confounds)


@pytest.mark.parametrize("way", ["moments", "model", "pickle", "copy", "fit"])
def test_a_stream_resumes_and_leaves_its_origin_alone(estimator, tall, tmp_path, way):
    first, path = estimator().partial_fit(rows(tall, 0, 6000)), tmp_path / "file"
    moments = first.moments_
    if way in ("moments", "model"):
        (moments if way == "moments" else first).save(path)
    model = {
        "moments": lambda: estimator().partial_fit(load(path)),
        "model": lambda: load(path),
        "pickle": lambda: pickle.loads(pickle.dumps(first)),
        "copy": lambda: copy.copy(first),
        "fit": lambda: estimator().fit(rows(tall, 0, 6000)),
    }[way]()
    for resumed in (model, first):
        assert_same_fit(resumed.partial_fit(rows(tall, 6000)), estimator().fit(tall))
    assert_same_fit(estimator().partial_fit(moments), estimator().fit(rows(tall, 0, 6000)))
    assert first.fit(rows(tall, 0, 500)).n_samples_ == 500


@pytest.mark.simulation
@pytest.mark.parametrize("n", [12, 300, 5000, 30_000])
@pytest.mark.parametrize("kind", ["plain", "weights", "labels", "codes", "late code", "drop"])
def test_a_fit_of_any_size_takes_more_batches(rng, n, kind):
    views, arguments = planted(rng, n + 400, (10, 10), (3, 2))[0], {}
    codes = np.where(np.arange(n + 400) < n, 2, 3) if kind == "late code" else 4
    codes = np.arange(n + 400) % codes
    if kind in ("weights", "labels"):
        arguments["sample_weight"] = rng.uniform(1, 3, n + 400)
    if kind == "labels":
        arguments["confounds"] = pd.DataFrame(
            {"site": np.array([*"cbad"])[codes], "age": 1e6 + rng.normal(size=n + 400), "one": 7.5}
        )
    if "code" in kind:
        arguments["confounds"] = codes
    views = [view + 2 * (codes == 1)[:, None] for view in views]
    if kind == "drop":
        views[0][3, 3] = np.nan
    first, rest = ({name: x[s] for name, x in arguments.items()} for s in (np.s_[:n], np.s_[n:]))
    model, whole = (GCCA(2, missing="drop" if kind == "drop" else "error") for _ in range(2))
    model.fit(rows(views, 0, n), **first).partial_fit(rows(views, n), **rest)
    assert_same_fit(model, whole.fit(views, **arguments), 1e-8)


def test_the_pickle_of_a_wide_fit_does_not_hold_the_span_of_its_rows(rng):
    views = planted(rng, 40, (3000, 2000), (20,))[0]
    content = pickle.dumps(model := GCCA(1).fit(views))
    assert len(content) < sum(view.nbytes for view in views) / 4
    with pytest.raises(ValueError, match="pickled or copied with no more rows than columns"):
        pickle.loads(content).partial_fit(views)
    assert model.n_samples_ == 40


def test_a_large_file_may_have_an_empty_column_as_a_small_one_may(tall, tmp_path):
    views = [np.where(np.arange(4) == 1, np.nan, tall[0]), *tall[1:]]
    on_disk(model := GCCA(2), views, {}, (), tmp_path)
    assert_same_fit(model, GCCA(2).fit(views))


def test_later_groups_speak_for_the_rows_that_fit_had(rng):
    ranks = []
    for _ in range(40):
        views, _ = planted(rng, 6000, (10, 10), (1.0,), "t6")
        ranks.append(GCCA().fit(rows(views, 0, 4000)).partial_fit(rows(views, 4000)).rank_)
    assert_rate_at_least(np.equal(ranks, 1), 0.97)


def test_what_a_stream_cannot_do_is_refused_by_name(tall, tmp_path):
    with pytest.raises(ValueError, match="missing='em' does not work on batches"):
        GCCA(missing="em").partial_fit(tall)
    with pytest.raises(ValueError, match="partial_fit cannot add to this model"):
        GCCA().fit(tall, groups=np.arange(12_000) // 2).partial_fit(tall)
    empty = [np.where(np.arange(4) == 1, np.nan, tall[0]), *tall[1:]]
    with pytest.raises(ValueError, match="partial_fit cannot add to this model"):
        GCCA().fit(empty).partial_fit(tall)
    with pytest.raises(ValueError, match="at least 3 rows"):
        GCCA().partial_fit(rows(tall, 0, 1)).transform(tall)
    assert not hasattr(GCCA().partial_fit(rows(tall, 0, 1)), "weights_")
    with pytest.raises(ValueError, match="Only one subject"):
        Moments.from_views(tall, confounds=np.arange(12_000) == 3).save(tmp_path / "file")


def test_saved_moments_show_neither_rows_nor_their_span(rng, tmp_path):
    views, _ = planted(rng, 200, (4, 5, 6), (2,))
    Moments.from_views(views).save(tmp_path / "file")
    groups = load(tmp_path / "file").groups
    assert min(map(np.linalg.matrix_rank, groups)) == 16
    with zipfile.ZipFile(tmp_path / "file") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(cell.tobytes() in content for cell in np.hstack(views).ravel())


def test_no_saved_group_singles_out_a_row(rng, tall, tmp_path):
    rare = np.arange(12_000) < 20
    Moments.from_views([np.column_stack([tall[0], rare]), tall[1]]).save(tmp_path / "file")
    sums = load(tmp_path / "file").accumulator.sums
    basis, groups = sums.basis, [mirrored(group) for group in sums.products[1:]]
    to_columns = np.block([[basis.colouring, np.zeros((10, 1))], [basis.shift, 1]])
    means = np.array([(s := to_columns.T @ g @ to_columns)[4, :4] / s[4, -1] for g in groups])
    assert len(means) == 61
    assert np.abs(means[:, None] - tall[0][rare]).max(axis=2).min() > 0.01

    heavy = np.where(np.arange(200) == 7, 30.0, 1)
    Moments.from_views(rows(tall, 0, 200), sample_weight=heavy).save(tmp_path / "file")
    assert load(tmp_path / "file").groups is None


def test_a_published_covariance_saves_too(views, tmp_path):
    moments = Moments.from_covariance(np.cov(np.hstack(views).T), (4, 5, 6), 400)
    moments.save(tmp_path / "file")
    loaded = load(tmp_path / "file")
    assert (loaded.n, loaded.knows_means, loaded.groups) == (400, False, None)
    np.testing.assert_allclose(loaded.covariance, moments.covariance, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_files_are_fitted_in_bounded_memory(rng, tmp_path, dtype):
    views = [view.astype(dtype) for view in planted(rng, 300_000, (10, 10), (2, 1))[0]]
    extras = {"sample_weight": rng.random(300_000), "confounds": rng.normal(size=(300_000, 2))}
    X = on_disk(model := GCCA(), views, extras, (), tmp_path)
    peak = extra_memory(lambda: model.fit(X, **extras).certify(X, **extras))
    assert peak < 300_000 * 20 * 8 / 10
    assert_same_fit(model, GCCA().fit(views, **extras))
    carried = Views(X, confounds=extras["confounds"])
    assert_same_fit(GCCA().fit(carried, sample_weight=extras["sample_weight"]), model)


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["gaussian", "t6", "lognormal"])
def test_four_folds_test_the_rank_of_a_stream_too_wide_for_more(rng, kind, monkeypatch):
    monkeypatch.setattr(folds, "MOST_FOLD_COLUMNS", 50)
    monkeypatch.setattr(folds, "_USUAL_CELLS", 1000)
    streams = [GCCA().partial_fit(planted(rng, 2000, (90, 60), (3, 2), kind)[0]) for _ in range(10)]
    assert len(streams[0].moments_.groups) == 4
    assert_rate_at_least([stream.rank_ == 2 for stream in streams], 0.99)
