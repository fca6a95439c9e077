"""The file from which a killed run resumes."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch

from subcca.neural._defaults import torch_defaults

_FORMAT = "subcca.neural checkpoint 1"


class Checkpoint:
    """``state`` is what an earlier run left. Without a path, nothing is read or written."""

    @torch_defaults()
    def __init__(self, path: str | os.PathLike | None) -> None:
        self.path = None if path is None else Path(path)
        self.state: dict[str, Any] = {}
        self._constants: dict[str, Any] = {}
        if self.path is None:
            return
        if not self.path.parent.is_dir():
            raise ValueError(f"The checkpoint's folder {self.path.parent} does not exist. Make it.")
        if self.path.exists():
            try:
                self.state = torch.load(self.path, map_location="cpu", weights_only=True)
            except (OSError, EOFError, LookupError, RuntimeError, pickle.UnpicklingError) as error:
                raise self.refusal("is not a checkpoint, or is damaged") from error
            if not isinstance(self.state, dict) or self.state.get("format") != _FORMAT:
                raise self.refusal("is not a checkpoint of this version")

    def remember(self, name: str, value: Any) -> Any:
        """The earlier run's value if there is one, and otherwise this."""
        self._constants[name] = self.state.get(name, value)
        return self._constants[name]

    def require_same(self, **values: Any) -> None:
        for name, value in values.items():
            if self.remember(name, value) != value:
                raise self.refusal(f"belongs to a run that differs in {name}")

    def save(self, training: dict[str, Any]) -> None:
        if self.path is None:
            return
        partial = self.path.with_name(f"{self.path.name}.partial")
        torch.save({"format": _FORMAT, **self._constants, "training": training}, partial)
        partial.replace(self.path)

    def finish(self) -> None:
        if self.path is not None:
            self.path.unlink(missing_ok=True)

    def refusal(self, problem: str) -> ValueError:
        return ValueError(f"{self.path} {problem}. Delete it, or give another checkpoint path.")
