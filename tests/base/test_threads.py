import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from subcca._base import blas, threads
from subcca._base.threads import allowed_threads, blas_for, in_threads

BLAS = ThreadpoolController().select(user_api="blas")


def now():
    return {pool.get_num_threads() for pool in blas._controller().lib_controllers}


@contextmanager
def lasting_threads():
    """Two functions, of which each runs its argument in a thread of its own that stays alive."""
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        yield [lambda *call, pool=pool: pool.submit(*call).result() for pool in (a, b)]


def hold(run):
    stack = ExitStack()
    run(stack.enter_context, blas_for(1))
    return lambda: run(stack.close)


def limited(count):
    with BLAS.limit(limits=count):
        return now()


@pytest.fixture
def three_threads():
    """As if by OPENBLAS_NUM_THREADS: no thread is left inside a ``threadpool_limits``."""
    if {pool.get("threading_layer") for pool in BLAS.info()} != {"pthreads"}:
        pytest.skip("needs a process-wide limit")
    with BLAS.select().limit():
        original = BLAS.limit(limits=3)
    yield
    with BLAS.select().limit():
        original.restore_original_limits()


@pytest.mark.parametrize("first_out", [0, 1])
def test_the_last_call_to_leave_restores_blas(three_threads, first_out):
    with lasting_threads() as runs:
        ends = [hold(run) for run in runs]
        ends.pop(first_out)()
        assert (now(), allowed_threads()) == ({1}, 3)
        ends.pop()()
        assert now() == {3}
        assert [limited(2), *(run(limited, 2) for run in runs)] == [{2}] * 3


def test_a_users_limit_survives_a_call_that_another_thread_outlasts(three_threads):
    with lasting_threads() as (run, _), BLAS.limit(limits=2):
        with blas_for(1):
            end = hold(run)
        end()
        assert now() == {2}
    assert now() == {3}


def test_a_limit_that_is_set_meanwhile_stays(three_threads):
    with lasting_threads() as (run, _):
        end = hold(run)
        threadpool_limits(2, "blas")
        end()
    assert now() == {2}


def test_an_error_in_a_helper_is_raised_and_restores_blas(three_threads):
    both, caller = threading.Barrier(2, timeout=60), threading.get_ident()

    def work(task):
        both.wait()
        return 1 / (threading.get_ident() == caller)

    with lasting_threads() as (run, _):
        with pytest.raises(ZeroDivisionError):
            in_threads(work, range(2))
        assert (now(), run(limited, 2)) == ({3}, {2})


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_inherit_another_threads_hold(three_threads):
    with lasting_threads() as (run, _):
        end = hold(run)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found = pool.apply_async(now).get(60)
        end()
    assert found == {3}


class MockPool:
    """``state`` is a ``threading.local`` for MKL and for OpenBLAS on OpenMP."""

    def __init__(self, state):
        self.state = state

    def get_num_threads(self):
        return getattr(self.state, "limit", 8)

    def set_num_threads(self, limit):
        self.state.limit = limit


@pytest.fixture
def install(monkeypatch):
    def install(*states):
        controller = BLAS.select()
        controller.lib_controllers, controller.select = list(map(MockPool, states)), BLAS.select
        monkeypatch.setattr(blas, "_controller", lambda: controller)

    return install


@pytest.mark.parametrize("runtimes", [1, 2])
def test_each_thread_gets_its_own_limit_back(install, runtimes):
    states = [threading.local() for _ in range(runtimes)]
    install(states[0], states[-1])
    with lasting_threads() as (a, b):
        for state in states:
            b(setattr, state, "limit", 4)
        ends = [hold(a), hold(b)]
        assert [a(now), b(now), now()] == [{1}, {1}, {8}]
        assert [a(allowed_threads), b(allowed_threads)] == [8, 4]
        ends[0]()
        assert [a(now), b(now)] == [{8}, {1}]
        ends[1]()
        assert [a(now), b(now)] == [{8}, {4}]


@pytest.mark.parametrize("scope", [threading.local, SimpleNamespace])
def test_helpers_have_a_serial_blas_and_the_callers_allowance(install, scope):
    install(state := scope())
    state.limit, both = 2, threading.Barrier(2, timeout=60)

    def work(task):
        both.wait()
        return now(), allowed_threads()

    assert in_threads(work, range(2)) == [({1}, 2)] * 2
    assert now() == {2}


@pytest.mark.parametrize(
    ("veclib", "omp", "allowed"), [("", "", 6), ("3", "2", 3), ("", "2", 2), ("0", "many", 6)]
)
def test_without_a_pool_the_environment_or_the_cores_decide(
    install, monkeypatch, veclib, omp, allowed
):
    install()
    monkeypatch.setattr(threads, "_cores", lambda: 6)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", veclib)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    with blas_for(1):
        assert allowed_threads() == allowed


def test_work_is_done_where_no_thread_can_start(install, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    install(SimpleNamespace())
    monkeypatch.setattr(threads, "_helpers", threads._Helpers())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert in_threads(abs, [-1, -2, -3]) == [1, 2, 3]
    assert now() == {8}


LATE = """
import threading, numpy as np, subcca
views = list(np.random.default_rng(0).normal(size=(2, 40_000, 60)))
def late():
    threading.main_thread().join()
    print(subcca.GCCA(2).fit(views).n_samples_)
threading.Thread(target=late).start()
"""


@pytest.mark.slow
def test_a_thread_can_fit_after_the_main_thread_has_ended():
    two = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", LATE], env=two).strip() == b"40000"
