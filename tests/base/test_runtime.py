import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.simulate import planted
from subcca import GCCA


def sample(seed):
    return planted(np.random.default_rng(seed), 60_000, (10, 10, 10), (2, 1))[0]


def correlations(views):
    return GCCA().fit(views).canonical_correlations_


@pytest.mark.slow
def test_fits_in_threads_give_the_serial_answer_and_restore_blas():
    with threadpool_limits(1):
        samples = [sample(seed) for seed in range(4)]
        serial = list(map(correlations, samples))
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(correlations, samples)), serial, rtol=1e-12)
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {2}


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_can_fit_after_its_parent():
    views = sample(0)
    with threadpool_limits(2, "blas"):
        expected = correlations(views)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.testing.assert_allclose(pool.apply_async(correlations, [views]).get(300), expected)


@pytest.mark.slow
def test_importing_loads_no_extra():
    code = "import subcca, sys; print({'torch', 'dask', 'matplotlib', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
