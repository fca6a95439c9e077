"""The files in which numba keeps one kernel. It would run damaged machine code unchecked."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CacheFiles:
    """Those in a folder whose names hold this mark. The folder may be full, or gone."""

    folder: Path
    mark: str

    def record_checksums(self) -> None:
        for path in self._named(".nbc"):
            with suppress(OSError):
                path.with_suffix(".crc").write_bytes(_checksum(path))

    def drop_damaged(self) -> None:
        """numba compiles again where the code is missing."""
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
