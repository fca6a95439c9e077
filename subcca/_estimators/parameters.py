"""Checks of constructor parameters, which scikit-learn defers to ``fit``."""

import math
import os
from numbers import Integral
from typing import Any

import numpy as np

from subcca._inference.targets import is_saturated
from subcca._moments.count import AMPLE_ROWS
from subcca._runtime.arguments import number
from subcca._runtime.kernels import Array
from subcca._spectral.whitening import automatic_shrinkage
from subcca._study.study import Study
from subcca._views.layout import Labels, by_label

_MOST_RESAMPLES = 100_000


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def count(name: str, value: Any, also: str = "") -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(f"{name} must be {also}an integer of at least 1; got {value!r}.")
    return int(value)


def count_or_auto(name: str, value: Any) -> int | None:
    return None if is_auto(value) else count(name, value, also="'auto' or ")


def shrinkage(value: Any, study: Study) -> list[float]:
    """One shrinkage for each view."""
    moments = study.moments
    if is_auto(value):
        varying = [int(np.count_nonzero(factor.scale)) for factor in moments.factors]
        roots = [factor.root for factor in moments.factors]
        count = study.count or moments.n
        # Survey weights are whole numbers too, and no count of copies can make up for so few rows.
        if count > AMPLE_ROWS * moments.n and is_saturated(moments):
            count = moments.effective_n
        return automatic_shrinkage(count, moments.ranks, varying, roots)
    values = _for_each_view("shrinkage", value, moments.layout.names)
    return [number("shrinkage, unless it is 'auto',", c, 0, 1) for c in values]


def view_weights(value: Any, names: Labels) -> Array | None:
    if value is None:
        return None
    values = _for_each_view("view_weights", value, names)
    weights = np.array([number("Each of view_weights", weight, 0, 1e15) for weight in values])
    if np.count_nonzero(weights) < 2:
        raise ValueError(f"view_weights must be positive for two views at least; got {value!r}.")
    return weights


def _for_each_view(name: str, value: Any, names: Labels) -> Any:
    if hasattr(value, "items"):
        return by_label(value, names, name, "view")
    if not isinstance(value, list | tuple) and np.ndim(value) == 0:
        return [value] * len(names)
    if len(value) != len(names):
        raise ValueError(
            f"{name} has {len(value)} values for {len(names)} views. Give one for each view."
        )
    return value


def resamples(value: Any, tail: float) -> int:
    """``n_resamples``, if that many can reach a quantile with this share beyond it."""
    if count("n_resamples", value) < (least := math.ceil((1 - 1e-9) / tail - 1)):
        raise ValueError(f"This level needs n_resamples of at least {least}; got {value}.")
    if value > _MOST_RESAMPLES:
        raise ValueError(f"n_resamples can be at most {_MOST_RESAMPLES:,}; got {value:,}.")
    return int(value)


def threads(n_jobs: Any) -> int | None:
    """``n_jobs`` as scikit-learn counts it: -1 is every core, -2 all but one."""
    if n_jobs is None:
        return None
    if isinstance(n_jobs, Integral) and int(n_jobs) < 0:
        return max((os.cpu_count() or 1) + 1 + int(n_jobs), 1)
    return count("n_jobs", n_jobs, also="None, negative or ")
