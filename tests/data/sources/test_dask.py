import subprocess
import sys
from collections import Counter
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from benchmarks.simulate import planted
from subcca import GCCA, Moments, Views, classical_test, load
from tests.checks import assert_same_scores
from tests.data.sources import cluster
from tests.data.sources.feeding import assert_same_fit, sorted_sites

N = 9000
SPLIT = {"a": ["c0", "c1", "c2", "c3"], "b": ["c4", "c5", "c6", "c7", "c8"]}


@pytest.fixture
def pair(rng):
    return planted(rng, N, (4, 5), (2, 1.3))[0]


@pytest.fixture
def table(rng, pair):
    table = pd.DataFrame(np.hstack(pair)).add_prefix("c")
    return table.join(sorted_sites(rng, N)).assign(weight=rng.random(N))


def counted(array, chunks, reads):
    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    return da.from_array(array, (chunks, -1)).map_blocks(read, meta=array[:0])


def test_each_chunk_is_read_once_and_transform_reads_none(pair):
    reads = Counter()
    whole = counted(np.hstack([*pair, pair[0][:, :1] * 2]), 1300, reads)
    X = [whole[:, [0, 1, 2, 3, 9]], whole[:, 4:9].rechunk(2000)]
    scores = GCCA().fit_transform(X, sample_weight=abs(whole[:, 0]))
    assert list(reads.values()) == [1] * 7
    assert [(type(own), own.shape) for own in scores] == [(da.Array, (N, 2))] * 2


@pytest.mark.parametrize("chunks", [(1000, 1000), (1000, 1100), (1000, 4000)])
def test_chunks_of_unknown_size(pair, chunks):
    kept, reads = pair[0][:, 0] > -1, Counter()
    X = [counted(v, size, reads)[da.from_array(kept, size)] for v, size in zip(pair, chunks)]
    model, rows = GCCA().fit(X), [view[kept] for view in pair]
    assert_same_fit(model, GCCA().fit(rows))
    assert (sum(reads.values()) == 18) == (chunks[0] == chunks[1])
    reads.clear()
    scores = model.transform(X)
    assert not reads
    assert_same_scores(dask.compute(*scores), model.transform(rows))


def test_parquet_with_weights_and_confounds(estimator, table, tmp_path):
    dd.from_pandas(table, 7).to_parquet(tmp_path, write_index=False)
    lazy, options = dd.read_parquet(tmp_path), {"views": SPLIT, "output": "consensus"}
    ours, theirs = ({"confounds": t[["site", "age"]]} for t in (lazy, table))
    model = estimator(**options).fit(lazy, sample_weight=lazy["weight"], **ours)
    expected = estimator(**options).fit(table, sample_weight=table["weight"], **theirs)
    assert_same_fit(model, expected)
    scores = model.set_output(transform="pandas").transform(lazy, **ours)
    assert isinstance(scores, dd.DataFrame)
    assert_same_scores([scores.compute()], [expected.transform(table, **theirs)])
    found = model.score(lazy, sample_weight=lazy["weight"], **ours)
    assert found == pytest.approx(expected.score(table, sample_weight=table["weight"], **theirs))


def test_frames_of_separate_files_are_paired_by_position(table, tmp_path):
    for (name, columns), count in zip(SPLIT.items(), (3, 5)):
        dd.from_pandas(table[columns], count).to_parquet(tmp_path / name, write_index=False)
    model = GCCA().fit(X := {name: dd.read_parquet(tmp_path / name) for name in SPLIT})
    assert_same_fit(model, GCCA(views=SPLIT).fit(table))
    assert model.transform({"b": X["b"]})["a"] is None


@pytest.mark.parametrize("name", [None, "id"])
def test_frames_are_matched_by_id_or_refused(table, name):
    x, y = (table[columns].rename_axis(name) for columns in SPLIT.values())
    for other in (y[::-1], y.iloc[np.roll(np.arange(N), 3000)]):
        with pytest.raises(ValueError, match=r"indexes .* do not match.*chunk"):
            GCCA().fit([dd.from_pandas(frame, 3, sort=False) for frame in (x, other)])
    X = [dd.from_pandas(x, 3), dd.from_pandas(y, 3).map_partitions(lambda part: part[::-1])]
    assert_same_scores(dask.compute(*GCCA().fit_transform(X)), GCCA().fit_transform([x, y]))


def test_frames_of_the_scores_of_arrays_count_all_rows(pair):
    X = [da.from_array(view, (2000, -1)) for view in pair]
    scores = GCCA().set_output(transform="pandas").fit_transform(X, sample_weight=np.array(2.0))
    assert scores[0].compute().index.tolist() == list(range(N))


def test_other_calls_take_dask_or_refuse_it_by_name(pair):
    X = [da.from_array(view, (2000, -1)) for view in pair]
    model = GCCA().fit(X)
    np.testing.assert_allclose(Moments.from_views(X).covariance, np.cov(np.hstack(pair).T))
    np.testing.assert_allclose(classical_test(X).pvalues, classical_test(pair).pvalues, atol=1e-9)
    assert model.permutation_test(X).pvalues.max() < 0.01
    assert model.partial_fit(X).n_samples_ == 2 * N
    for call in (Views, model.impute, model.summary):
        with pytest.raises(TypeError, match="Dask collection"):
            call(X)
    with pytest.raises(ValueError, match="groups= does not work"):
        GCCA().fit(X, groups=np.arange(N))
    with pytest.raises(ValueError, match="view 0 has 9000, view 1 has 8999"):
        GCCA().fit([X[0], X[1][1:]])


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_answer(tmp_path):
    command = [sys.executable, "-m", cluster.__name__, tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parents[3]) as client:
        try:
            assert client.wait(180) == 0
        finally:
            client.kill()
    assert (tmp_path / "died").exists()
    assert not (tmp_path / f"read-{client.pid}").exists()
    views, X = cluster.rows()
    np.testing.assert_allclose(
        load(tmp_path / "model").weights_[0], GCCA().fit(X).weights_[0], 1e-12
    )
    assert_same_scores(np.load(tmp_path / "scores.npy"), GCCA().fit_transform(views))
