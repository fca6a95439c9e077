"""A hash of all that numba freezes into a function's machine code, from whichever file."""

import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def fingerprint(function: FunctionType, options: str) -> tuple[str, list[Any]]:
    """The hash, and the functions and kernels that this one reaches."""
    seen: list[Any] = []
    package = function.__globals__.get("__name__", "").partition(".")[0]

    def parts(value: Any, names: tuple[str, ...] = ()) -> Iterator[Any]:
        if isinstance(value, tuple):
            yield type(value).__name__, getattr(value, "_fields", len(value))
            for item in value:
                yield from parts(item, names)
        elif isinstance(value, np.ndarray):
            yield value.dtype, value.shape, value.tobytes()
        elif isinstance(value, frozenset):
            yield sorted(map(repr, value))
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_names, value.co_varnames, value.co_argcount
            yield from parts(value.co_consts)
        elif isinstance(value, type):
            yield value.__name__, getattr(value, "_fields", ())
        elif isinstance(value, ModuleType):
            yield value.__name__
            if value.__name__.partition(".")[0] == package:
                yield from among(vars(value), names)
        elif not callable(value):
            yield value
        elif any(value is other for other in seen):
            yield [value is other for other in seen].index(True)
        elif isinstance(value, FunctionType):
            seen.append(value)
            used = tuple(_names(value.__code__))
            cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
            yield from parts((value.__code__, value.__defaults__, cells), used)
            yield from among(value.__globals__, used)
        elif hasattr(value, "__wrapped__"):
            seen.append(value)
            yield from parts(value.__wrapped__)
        else:
            yield getattr(value, "__name__", type(value).__name__)

    def among(scope: dict[str, Any], names: tuple[str, ...]) -> Iterator[Any]:
        for name in names:
            if name in scope:  # a name is followed once, as modules may import each other
                yield from parts(scope[name], tuple(other for other in names if other != name))

    text = repr([options, *parts(function)])
    return hashlib.sha256(text.encode()).hexdigest()[:16], seen


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
