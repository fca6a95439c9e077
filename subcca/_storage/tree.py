"""Python values as JSON and arrays, and back. Reading builds only the classes that it is given."""

import dataclasses
import datetime
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from subcca._runtime.kernels import Array

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_PLAIN = (int, str, bool, type(None))


def encode(value: Any, arrays: list[Array]) -> Any:
    """JSON's own types stand as they are, and anything else as ``{kind: content}``."""

    def each(values: Any) -> list[Any]:
        return [item if type(item) in _PLAIN else encode(item, arrays) for item in values]

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "fiub":
            return {"labels": each(value.tolist())}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, range | slice):
        return {type(value).__name__: each((value.start, value.stop, value.step))}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, np.random.Generator):
        return {"generator": encode(value.bit_generator.state, arrays)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(value.get_state(legacy=False), arrays)}
    if type(value).__module__.startswith("subcca."):
        state = vars(value) if dataclasses.is_dataclass(value) else value._saved_state()
        return {"object": [type(value).__name__, {k: encode(v, arrays) for k, v in state.items()}]}
    if hasattr(value, "items"):
        return {"dict": [each(pair) for pair in value.items()]}
    if hasattr(value, "tolist"):
        return each(value.tolist())
    raise TypeError(
        f"{value!r:.60}, of type {type(value).__name__}, cannot be saved without pickle. Use text "
        "or numbers for names and parameters, and one of subcca's own estimators."
    )


def decode(node: Any, array: Callable[[int], Array], builders: Mapping[str, Callable]) -> Any:
    def read(part: Any) -> Any:
        return part if type(part) in _PLAIN else decode(part, array, builders)

    if isinstance(node, list):
        return [read(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "object":
        name, state = content
        return builders[name](**{key: read(part) for key, part in state.items()})
    return array(int(content)) if kind == "array" else _KINDS[kind](read(content))


def _generator(state: dict[str, Any]) -> Any:
    source = getattr(np.random, _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])])()
    source.state = state
    return np.random.Generator(source)


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    found = np.random.RandomState(_generator(state).bit_generator)
    found.set_state(state)
    return found


_KINDS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "labels": lambda items: np.fromiter(items, object, len(items)),
    "tuple": tuple,
    "range": lambda ends: range(*ends),
    "slice": lambda ends: slice(*ends),
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "generator": _generator,
    "random_state": _random_state,
    "dict": dict,
}
