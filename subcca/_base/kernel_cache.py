"""numba's cache of one kernel: a name that changes with its code, and checksums of its files."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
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


@dataclass(frozen=True)
class CacheFiles:
    """The files in a folder whose names hold this mark. The folder may be full, or deleted."""

    folder: Path
    mark: str

    def exist(self) -> bool:
        return bool(self._named(".nbi"))

    def record_checksums(self) -> None:
        for path in self._named(".nbc"):
            with suppress(OSError):
                path.with_suffix(".crc").write_bytes(_checksum(path))

    def drop_damaged(self) -> None:
        """Delete machine code that fails its checksum, so that numba compiles it again."""
        for record in self._named(".crc"):
            with suppress(OSError):
                if record.read_bytes() != _checksum(record.with_suffix(".nbc")):
                    record.with_suffix(".nbc").unlink()
                    record.unlink()

    def drop_all(self) -> None:
        for path in self._named(""):
            with suppress(OSError):
                path.unlink()

    def _named(self, ending: str) -> list[Path]:
        with suppress(OSError):
            return list(self.folder.glob(f"*{self.mark}*{ending}"))
        return []


def _checksum(path: Path) -> bytes:
    return zlib.crc32(path.read_bytes()).to_bytes(4)
