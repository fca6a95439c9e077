"""The cache of kernels, on a small package that each test imports afresh."""

import ctypes
import importlib
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from subcca import GCCA
from subcca._base import kernels
from subcca._base.kernels import kernel
from subcca._moments.gram import SYRK, add_gram

HEADER = "import numpy as np\nfrom subcca._base.kernels import kernel\n"
SOURCES = {
    "constants": "SCALE = 2\nTABLE = np.array([0, 1])\nOFFSET = 0\nUNUSED = 0",
    "inner": """
from toy.constants import SCALE
@kernel
def scaled(x):
    return SCALE * x
""",
    "outer": """
from toy import constants
from toy.constants import TABLE
from toy.inner import scaled
@kernel
def total(x):
    return later(x) + TABLE[1] + constants.OFFSET
@kernel
def later(x):
    return scaled(x)
@kernel
def alone(x):
    return x
""",
}


class Package:
    def __init__(self, folder):
        self.folder = folder / "toy"
        self.folder.mkdir()
        for name, source in (SOURCES | {"__init__": ""}).items():
            (self.folder / f"{name}.py").write_text(HEADER + source)

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]

    def run(self, name="total"):
        """The answer for 10, and whether it came from the cache."""
        self.forget()
        function = getattr(importlib.import_module("toy.outer"), name)
        return function(10), bool(function.compiled().dispatcher.stats.cache_hits)


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    yield (made := Package(tmp_path))
    made.forget()


def test_a_kernel_is_compiled_again_only_when_something_that_it_uses_changes(package):
    assert (package.run(), package.run("alone")) == ((21, False), (10, False))
    package.edit("constants", "UNUSED = 0", "UNUSED = 1")
    assert package.run() == (21, True)
    for name, old, new, answer in [
        ("inner", "SCALE * x", "SCALE * x + 100", 121),
        ("constants", "SCALE = 2", "SCALE = 3", 131),
        ("constants", "[0, 1]", "[0, 2]", 132),
        ("constants", "OFFSET = 0", "OFFSET = 5", 137),
    ]:
        package.edit(name, old, new)
        assert package.run() == (answer, False)
    assert (package.run(), package.run("alone")) == ((137, True), (10, True))


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "zeroed within": lambda data: data[:100] + bytes(40) + data[140:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_damaged_cache_is_replaced(package, damage, ending):
    package.run()
    paths = list(package.folder.rglob(f"*.{ending}"))
    assert len(paths) == 3
    for path in paths:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert package.run() == (21, False)
    assert [package.run(), package.run()][1] == (21, True)


def test_a_damaged_callee_does_not_stop_its_caller_compiling(package):
    package.run("later")
    (index,) = package.folder.rglob("inner*.nbi")
    index.write_bytes(b"text")
    assert package.run() == (21, False)


@pytest.mark.parametrize("room", [0, 2000])  # for no file, or for only the index
@pytest.mark.parametrize(("name", "answer"), [("total", 21), ("alone", 10)])
def test_a_kernel_runs_where_the_cache_is_full(package, room, name, answer):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        found = package.run(name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert found == (answer, False)


def test_a_kernel_runs_where_it_cannot_be_cached():
    scope = {}
    exec("def double(x): return 2 * x", scope)  # no source file, so no cache folder
    double = kernel(scope["double"])
    assert double(21) == 42
    assert double.compiled().files is None


@kernel
def count_and_fail(calls, step=1):
    calls[0] += step
    raise ValueError("from the kernel")


def test_a_kernel_that_raises_runs_once():
    calls = np.zeros(1)
    with pytest.raises(ValueError, match="from the kernel"):
        count_and_fail(calls)
    assert calls[0] == 1


def test_a_deferred_kernel_is_compiled_once_that_pays(package, monkeypatch):
    monkeypatch.setattr(kernels, "DEFERRED_SECONDS", 60)
    package.edit("outer", "import kernel", "import deferred_kernel, kernel")
    package.edit("outer", "@kernel\ndef alone", "@deferred_kernel\ndef alone")
    alone = importlib.import_module("toy.outer").alone
    for size, is_compiled in [(10, False), (10**6, True)]:
        assert len(alone(np.zeros(size))) == size
        assert bool(alone.compiled().dispatcher.signatures) == is_compiled
    assert package.run("alone") == (10, False)
    assert package.run("alone") == (10, True)


FIRST_FIT = """
import sys, numpy as np, subcca
from subcca._base import kernels
kernels.DEFERRED_SECONDS = 60
views = np.split(np.load(sys.argv[1]), [4, 9], axis=1)
np.save(sys.argv[1], subcca.GCCA().fit_transform(views))
"""


@pytest.mark.slow
def test_the_first_fit_of_small_views_compiles_nothing(views, tmp_path):
    np.save(path := tmp_path / "table.npy", np.hstack(views))
    command = [sys.executable, "-W", "error", "-c", FIRST_FIT, path]
    subprocess.run(command, check=True, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert not list(tmp_path.rglob("*.nbi"))
    np.testing.assert_allclose(np.load(path), GCCA().fit_transform(views), atol=1e-7)


def test_a_kernel_is_pickled_by_its_name():
    add_gram.compiled()
    assert pickle.loads(pickle.dumps(add_gram)) is add_gram


@pytest.mark.skipif(sys.byteorder != "little", reason="32 bits are assumed")
@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
def test_syrk_may_take_integers_of_either_width(integer):
    sizes = []

    def syrk(*pointers):
        sizes.extend(integer.from_address(pointers[at]).value for at in (2, 3, 6, 9))

    add_gram(type(SYRK)(syrk), np.ones((5, 3)), np.zeros((3, 3)), 1.0)
    assert sizes == [3, 5, 3, 3]
