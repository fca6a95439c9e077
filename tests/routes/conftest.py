import dask
import pytest

from subcca._moments import routes
from tests.routes.feeding import ROUTES


@pytest.fixture(autouse=True)
def small_files_count_as_large(monkeypatch):
    monkeypatch.setattr(routes, "_BULKY_CELLS", 2**12)
    monkeypatch.setattr(routes, "_BATCH_CELLS", 2**15)
    monkeypatch.setattr(routes, "_BATCH_ROWS", 1000)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param
