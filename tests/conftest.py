import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from benchmarks import real_data
from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter
from subcca._base import kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Tests compare results to the last bit, which can move when a kernel is compiled.
kernels.DEFERRED_SECONDS = 0


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def views(rng):
    """Three views that share two sources."""
    return planted(rng, 400, (4, 5, 6), (2.0, 1.3))[0]


@pytest.fixture
def frames(views):
    index = [f"s{row}" for row in range(len(views[0]))]
    return {
        name: pd.DataFrame(view, index, [f"{name}{j}" for j in range(view.shape[1])])
        for name, view in zip(("gene", "lipid", "scan"), views)
    }


@pytest.fixture(params=[GCCA, IntersectionFilter])
def estimator(request):
    return request.param


@pytest.fixture
def data_folder():
    return real_data.folder() or pytest.skip("SUBCCA_DATA does not name a folder")
