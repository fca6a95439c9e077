"""A saved file: a ZIP archive of ``model.json`` and the bytes of its arrays."""

import dataclasses
import datetime
import io
import json
import math
import os
import uuid
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from subcca._base.kernels import Array

FORMAT, VERSION = "subcca model", 3
_DAMAGE = (
    *(zipfile.BadZipFile, EOFError, ArithmeticError, OSError, RuntimeError),
    *(LookupError, ValueError, TypeError, AttributeError),
)
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_JSON_SCALARS = (int, str, bool, type(None))
Class = TypeVar("Class", bound=type)
# For each kind of record, its constructor and keys; and for each class, its kind and attributes.
RECORDS: dict[str, tuple[Callable, list[str]]] = {}
_CLASSES: dict[type, tuple[str, list[str]]] = {}


def write(model: Any, path: str | os.PathLike) -> None:
    """Write a model by way of a temporary file, so that a failure leaves any old file intact."""
    arrays: list[Array] = []
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "model": encode(model, arrays)}
    # Memory order is kept, as it decides the last bits of a product.
    orders: list[Any] = ["F" if values.flags.fnc else "C" for values in arrays]
    header["arrays"] = [(a.dtype.str, a.shape, order) for a, order in zip(arrays, orders)]
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Make it first.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if path.is_file():
                partial.chmod(path.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("model.json", json.dumps(header))
                with archive.open("arrays.bin", "w", force_zip64=True) as member:
                    for values, order in zip(arrays, orders):
                        member.write(values.tobytes(order))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike, upgrade: Callable, finish: Callable) -> Any:
    """Return ``finish`` of the content. ``upgrade`` builds the objects of earlier formats."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive, np.errstate(divide="raise", invalid="raise"):
                # Nothing is compressed, so a file cannot unpack to more than its own size.
                if any(member.compress_type for member in archive.infolist()):
                    raise ValueError("it is compressed")
                header = json.loads(archive.read("model.json"))
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["version"] <= VERSION:
                    return finish(decode(header["model"], _arrays(archive, header), upgrade))
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a subcca model, or is cut short or damaged ({error!s:.80}). "
                "Copy it again, or save it again with model.save."
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this subcca reads up to {VERSION}. "
        "Upgrade subcca."
    )


def _arrays(archive: zipfile.ZipFile, header: dict[str, Any]) -> Callable[[int], Array]:
    """Return a reader of arrays by number. A full read of a member verifies its checksum."""
    if header["version"] == 1:
        return lambda number: np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
    content, arrays, offset = archive.read("arrays.bin"), [], 0
    for dtype, shape, order in header["arrays"]:
        values = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape, order=order)
        arrays.append(values.copy(order))
        offset += values.nbytes
    return arrays.__getitem__


def encode(value: Any, arrays: list[Array]) -> Any:
    """Return a value as JSON: a scalar or list as it is, and the rest as ``{kind: content}``."""

    def each(values: Any) -> list[Any]:
        return [item if type(item) in _JSON_SCALARS else encode(item, arrays) for item in values]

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
    if isinstance(value, sparse.csr_array | sparse.csr_matrix):
        return {"sparse": each((value.data, value.indices, value.indptr, value.shape))}
    if type(value) in _CLASSES:
        kind, names = _CLASSES[type(value)]
        fields = each(getattr(value, name) for name in names)
        return {kind: dict(zip(RECORDS[kind][1], fields, strict=True))}
    if hasattr(value, "items"):
        return {"dict": [each(pair) for pair in value.items()]}
    if hasattr(value, "tolist"):
        return each(value.tolist())
    raise TypeError(
        f"{value!r:.60}, of type {type(value).__name__}, cannot be saved without pickle. Use text "
        "or numbers for names and parameters, and one of subcca's own estimators."
    )


def decode(node: Any, array: Callable[[int], Array], upgrade: Callable) -> Any:
    def read(part: Any) -> Any:
        return part if type(part) in _JSON_SCALARS else decode(part, array, upgrade)

    if isinstance(node, list):
        return [read(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind in RECORDS:
        return build(kind, {key: read(part) for key, part in content.items()})
    if kind == "object":
        return upgrade(content[0], {key: read(part) for key, part in content[1].items()})
    return array(int(content)) if kind == "array" else _KINDS[kind](read(content))


def read_sparse(parts: list[Any]) -> Any:
    matrix = sparse.csr_array(tuple(parts[:3]), parts[3])
    matrix.check_format()  # kernels trust the indexes
    return matrix


def _generator(state: dict[str, Any]) -> Any:
    source = getattr(np.random, _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])])()
    source.state = state
    return np.random.Generator(source)


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    rng = np.random.RandomState(_generator(state).bit_generator)
    rng.set_state(state)
    return rng


def saved_as(kind: str, keys: str, constructor: Callable | None = None) -> Callable[[Class], Class]:
    """Let a file hold a class as ``{kind: {key: value}}``. Reading builds no other class.

    The keys stand for a dataclass's fields in order, so a renamed class or field changes no file.
    Keyword-only fields are not saved. With a ``constructor``, the keys are public attributes.
    """

    def register(cls: Class) -> Class:
        names = [] if constructor else [f.name for f in dataclasses.fields(cls) if not f.kw_only]
        RECORDS[kind] = constructor or cls, keys.split()
        _CLASSES[cls] = kind, names or keys.split()
        return cls

    return register


def build(kind: str, fields: Mapping[str, Any]) -> Any:
    """The object that a record stands for."""
    constructor, keys = RECORDS[kind]
    return constructor(*(fields[key] for key in keys))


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
    "sparse": read_sparse,
}
