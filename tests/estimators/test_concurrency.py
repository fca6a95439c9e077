import copy
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, load
from subcca._model import stream
from tests.data.sources.feeding import assert_same_fit


def analysis(estimator, views):
    model = estimator().fit(views)
    stream = GCCA().partial_fit(views).partial_fit(views)
    return np.hstack(
        [model.weights_[0][:, 0], model.certify(views).angles, stream.weights_[0][:, 0]]
    )


def forked():
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    return ProcessPoolExecutor(2, multiprocessing.get_context("fork"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "workers", [lambda: ThreadPoolExecutor(4), forked], ids=["threads", "forks"]
)
def test_concurrent_fits_give_the_serial_answer(workers):
    # Large enough that each step shares its work among threads.
    rngs = map(np.random.default_rng, range(4))
    samples = [planted(rng, 40_000, (9, 8, 7), (2, 1.3), "t6")[0] for rng in rngs]
    tasks = [GCCA, IntersectionFilter] * 2, samples
    with threadpool_limits(2, "blas"):
        serial = list(map(analysis, *tasks))
        with workers() as pool:
            np.testing.assert_array_equal(list(pool.map(analysis, *tasks, timeout=120)), serial)
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {2}


@pytest.fixture
def hasty_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("size", [50, 4000])
def test_batches_from_several_threads_all_count(rng, hasty_threads, size):
    batches = [planted(rng, size, (4, 5), (2,))[0] for _ in range(40)]
    model, start = GCCA(1), threading.Barrier(4)

    def feed(first):
        start.wait(60)  # so that the first batches arrive at once
        for batch in batches[first::4]:
            model.partial_fit(batch)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(feed, range(4)))
    assert_same_fit(model, GCCA(1).fit([np.vstack(parts) for parts in zip(*batches)]))


def test_a_stream_is_read_whole_while_another_thread_adds_to_it(rng, hasty_threads, tmp_path):
    batch = planted(rng, 4000, (4, 5), (2,))[0]
    model, expected, fed = GCCA(1).partial_fit(batch), GCCA(1).fit(batch), [1]
    done = threading.Event()

    def feed():
        while not done.wait(1e-4):
            fed.append(model.partial_fit(batch))

    def saved(sensitive):
        model.save(tmp_path / "file", sensitive)
        return load(tmp_path / "file")

    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed)
        try:
            for _ in range(10):
                twins = [copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
                for own in (model, *twins, saved(False), saved(True)):
                    moments = own.moments_
                    assert moments.accumulator.sums.products[:, -1, -1].sum() == pytest.approx(
                        moments.n
                    )
                np.testing.assert_allclose(model.loadings_[0], expected.loadings_[0], atol=1e-9)
                np.testing.assert_allclose(model.score(batch), expected.score(batch))
        finally:
            done.set()
        feeding.result()
    assert model.moments_.n == 4000 * len(fed)


def test_unrelated_streams_do_not_wait_for_each_other(views, monkeypatch):
    both_inside, added = threading.Barrier(2), stream.accumulate
    monkeypatch.setattr(stream, "accumulate", lambda *args: (both_inside.wait(60), added(*args))[1])
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda model: model.partial_fit(views), [GCCA(), GCCA()]))
    assert [model.n_samples_ for model in models] == [len(views[0])] * 2


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_interruption_at_any_call_leaves_one_whole_model(estimator, views, method):
    other = [view[:200, :3] if method == "fit" else view[:200] for view in views]
    outcomes = [getattr(estimator(), method)(views) for _ in range(2)]
    getattr(outcomes[1], method)(other)

    def interrupt(frame, event, argument):
        nonlocal left
        if event == "call" and frame.f_globals.get("__name__", "").startswith("subcca."):
            # A generator that is being closed would swallow the interruption.
            left -= not frame.f_code.co_flags & 0x20 and frame.f_code.co_name != "__exit__"
            if not left:
                raise KeyboardInterrupt

    for calls in range(1, 10**4, 7 if method == "fit" else 1):
        model, left = getattr(estimator(), method)(views), calls
        sys.setprofile(interrupt)
        try:
            getattr(model, method)(other)
        except KeyboardInterrupt:
            finished = False
        else:
            finished = True
        finally:
            sys.setprofile(None)
        assert str(model.loadings()) == str(outcomes[finished].loadings())
        assert model.n_samples_ == outcomes[finished].n_samples_
        if finished:
            break
    assert calls > 20
