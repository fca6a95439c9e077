import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter


def analysis(seed):
    """Large enough that each step shares its work among threads."""
    views, _ = planted(np.random.default_rng(seed), 40_000, (9, 8, 7), (2, 1.3), "t6")
    model = (GCCA, IntersectionFilter)[seed % 2]().fit(views)
    stream = GCCA().partial_fit(views).partial_fit(views)
    return np.hstack(
        [model.weights_[0][:, 0], model.certify(views).angles, stream.weights_[0][:, 0]]
    )


def forked():
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    return ProcessPoolExecutor(2, multiprocessing.get_context("fork"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "workers", [lambda: ThreadPoolExecutor(4), forked], ids=["threads", "forks"]
)
def test_concurrent_fits_give_the_serial_answer(workers):
    with threadpool_limits(2, "blas"):
        serial = list(map(analysis, range(4)))
        with workers() as pool:
            np.testing.assert_array_equal(list(pool.map(analysis, range(4), timeout=120)), serial)
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {2}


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
