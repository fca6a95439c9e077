"""The file: a ZIP archive of ``model.json`` and the bytes of its arrays."""

import io
import json
import math
import os
import uuid
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from subcca._runtime.kernels import Array
from subcca._storage.tree import decode, encode

FORMAT, VERSION = "subcca model", 2.1
_DAMAGE = (
    *(zipfile.BadZipFile, EOFError, OverflowError, OSError, RuntimeError),
    *(LookupError, ValueError, TypeError, AttributeError),
)


def write(model: Any, path: str | os.PathLike) -> None:
    """Beside the target first, so that a failure leaves any earlier file whole."""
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


def read(path: str | os.PathLike, builders: Mapping[str, Callable], finish: Callable) -> Any:
    """What ``finish`` makes of the content; its failure counts as damage too."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # Nothing is compressed, so a file cannot unpack to more than its own size.
                if any(member.compress_type for member in archive.infolist()):
                    raise ValueError("it is compressed")
                header = json.loads(archive.read("model.json"))
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["version"] <= VERSION:
                    return finish(decode(header["model"], _arrays(archive, header), builders))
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
    """Reading a member whole verifies its checksum before NumPy trusts it."""
    if header["version"] == 1:
        return lambda number: np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)
    content, found, at = archive.read("arrays.bin"), [], 0
    for dtype, shape, order in header["arrays"]:
        values = np.frombuffer(content, dtype, math.prod(shape), at).reshape(shape, order=order)
        found.append(values.copy(order))
        at += values.nbytes
    return found.__getitem__
