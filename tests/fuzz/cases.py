"""Odd inputs, and what counts as a clear error."""

import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import subcca
from subcca import Views

SOURCE = str(Path(subcca.__file__).parent)
ODD = [None, -1, 0, 1, 2, 0.5, 1e-300, 1e300, np.nan, np.inf, 10**30, True, "auto", "x", [], (1, 2)]
ODD += [[0.1, 0.2], {"a": 1}, np.array([[1.0]]), 1j, [[1, 2], [3]]]
odd = st.sampled_from(ODD)


def mostly(usual, rare=odd, odds=12):
    return st.integers(0, odds).flatmap(lambda die: rare if die == odds // 2 else usual)


def one_of(*values):
    return st.sampled_from(values)


@contextmanager
def clear_errors_only():
    """Swallow an error that a ``raise`` of ours wrote. NumPy's warnings count as failures."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for category in (UserWarning, ConvergenceWarning):
            warnings.simplefilter("ignore", category)
        try:
            yield
        except NotFittedError:
            pass
        except (ValueError, TypeError, MemoryError) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if not (last.filename.startswith(SOURCE) and last.line.startswith("raise ")):
                raise
            if "(This is about" in str(error):  # which only adds a place to another error
                with clear_errors_only():
                    raise error.__cause__ from None


def _with_cell(value):
    def spoil(view, rng):
        view[rng.integers(len(view)), rng.integers(view.shape[1])] = value
        return view

    return spoil


SPOILERS = {
    "nothing": lambda v, rng: v,
    "huge": lambda v, rng: v * 10.0 ** rng.choice([30, 150, 200, 305]),
    "tiny": lambda v, rng: v * 10.0 ** -rng.choice([30, 150, 200, 310]),
    "mixed units": lambda v, rng: v * 10.0 ** rng.integers(-100, 100, v.shape[1]),
    "offset": lambda v, rng: v + 10.0 ** rng.choice([6, 12, 17]),
    "constant column": lambda v, rng: np.where(np.arange(v.shape[1]) == 0, 0.1, v),
    "constant": lambda v, rng: 0 * v,
    "repeated column": lambda v, rng: np.hstack([v, v[:, :1]]),
    "nearly repeated": lambda v, rng: v[:, :1] + v * 10.0 ** -rng.integers(4, 17),
    "repeated rows": lambda v, rng: v[np.arange(len(v)) % 3],
    "binary": lambda v, rng: 1.0 * (v > 1),
    "outlier": _with_cell(1e9),
    "huge cell": _with_cell(1e200),
    "infinity": _with_cell(np.inf),
    "hole": _with_cell(np.nan),
    "holes": lambda v, rng: np.where(rng.random(v.shape) < rng.random(), np.nan, v),
    "absent rows": lambda v, rng: np.where(rng.random((len(v), 1)) < 0.3, np.nan, v),
    "empty column": lambda v, rng: np.where(np.arange(v.shape[1]) == 0, np.nan, v),
    "short": lambda v, rng: v[1:],
}
TYPES = {
    "float64": lambda v: v,
    "Fortran": np.asfortranarray,
    "float32": lambda v: v.astype(np.float32),
    "float16": lambda v: v.astype(np.float16),
    "int64": lambda v: np.nan_to_num(v).clip(-1e18, 1e18).astype(np.int64),
    "object": lambda v: v.astype(object),
    "text": lambda v: v.astype(str),
    "nested list": lambda v: v.tolist(),
    "sparse": sparse.csr_array,
    "pandas": lambda v: pd.DataFrame(v).add_prefix("c"),
    "nullable": lambda v: pd.DataFrame(v).astype("Float64"),
    "categorical": lambda v: pd.DataFrame(v).assign(k=pd.Categorical(np.resize([*"abc"], len(v)))),
    "polars": lambda v: pl.DataFrame(v, orient="row"),
    "cube": lambda v: v[:, :, None],
}


@st.composite
def data(draw):
    """X, and the ``views=`` that it needs."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(mostly(one_of(12, 30, 45, 90, 200), one_of(0, 1, 2, 3, 4, 5, 1500), 4))
    m = draw(mostly(st.integers(2, 4), st.integers(0, 1), 40))
    widths = [draw(mostly(st.integers(1, 5), one_of(0, 14, 40))) for _ in range(m)]
    sources, noise = rng.normal(size=(n, 2)), draw(mostly(st.just(1), one_of(0, 1e-9, 100), 3))
    views = [sources @ rng.normal(size=(2, p)) + noise * rng.normal(size=(n, p)) for p in widths]
    with np.errstate(all="ignore"):
        for i, view in enumerate(views):
            spoil = draw(mostly(st.just("nothing"), one_of(*SPOILERS), 2))
            view = SPOILERS[spoil](view, rng) if view.size else view
            kind = draw(mostly(st.just("float64"), one_of(*TYPES), 3))
            views[i] = TYPES[kind](view) if view.size else view
    form = draw(one_of("list", "dict", "table", "Views"))
    arrays = all(isinstance(view, np.ndarray) and view.shape[:-1] == (n,) for view in views)
    if form == "table" and arrays and views:
        table = np.asarray(np.hstack(views), order=draw(one_of("C", "F")))
        return table, tuple(view.shape[1] for view in views), n
    if form == "Views":
        with clear_errors_only():
            return Views(views), None, n
    return dict(zip("abcd", views)) if form == "dict" else views, None, n


@st.composite
def extras(draw, n):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    choices = {
        "sample_weight": [
            rng.random(n),
            rng.poisson(1, n),
            rng.integers(1, 10**6, n),
            10.0 ** rng.integers(-300, 300, n),
            np.full(n, 1e-320),
            np.full(n, 1e308),
        ],
        "confounds": [
            rng.normal(size=(n, 2)),
            rng.choice([*"xyz"], n),
            np.ones(n),
            np.eye(n)[:, : min(n, 40)],
            1e200 * rng.random(n),
            {"age": rng.random(n), "site": rng.choice([*"xy"], n)},
        ],
        "groups": [np.arange(n) // 2, np.arange(n) % 11],
    }
    names = draw(mostly(st.just(()), st.sets(one_of(*choices), min_size=1).map(sorted), 2))
    return {name: draw(mostly(one_of(*choices[name]))) for name in names}


@st.composite
def models(draw, split):
    kind = draw(one_of(subcca.GCCA, subcca.IntersectionFilter))
    options = {
        "n_components": one_of("auto", 1, 2, 3),
        "shrinkage": one_of("auto", 0, 1e-12, 0.3, 1),
        "missing": one_of("error", "error", "drop", "em"),
        "output": one_of("views", "views", "consensus"),
        "significance": one_of(0.01, 0.5, 1e-12),
    }
    if kind is subcca.GCCA:
        options["criterion"] = one_of("nuclear", "sumcor", "ssqcor", "maxvar")
        options["view_weights"] = one_of(None, None, [1, 0, 2], [1e-9, 1, 1e9])
        options["max_iter"] = one_of(2000, 1)
    else:
        options["pairwise_ranks"] = one_of("auto", "auto", 0, 1, 2)
        options["max_angle"] = one_of(15, 0, 90)
    names = draw(st.sets(one_of(*options), max_size=4).map(sorted))
    model = kind(views=split, **{name: draw(options[name]) for name in names})
    if draw(st.integers(0, 9)) == 5:
        model.set_params(**{draw(one_of(*model.get_params())): draw(odd)})
    return model
