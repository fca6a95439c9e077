import dask
import pytest

from subcca._input import source
from tests.data.sources.feeding import ROUTES


@pytest.fixture(autouse=True)
def small_files_count_as_large(monkeypatch):
    monkeypatch.setattr(source, "_LARGE_CELLS", 2**12)
    monkeypatch.setattr(source, "_BATCH_CELLS", 2**15)
    monkeypatch.setattr(source, "_BATCH_ROWS", 1000)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param
