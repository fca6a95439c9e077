import pytest

pyplot = pytest.importorskip("matplotlib.pyplot")
pyplot.switch_backend("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")
