"""The hyperparameters that all methods have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from subcca._base import checks
from subcca._base.archive import saved_as
from subcca._input.rows import MISSING
from subcca._input.source import Needs


@saved_as("options", "shrinkage missing random_state dependence robust")
@dataclass(frozen=True)
class Options:
    shrinkage: Any
    missing: str
    random_state: Any
    dependence: str
    robust: Any

    def __post_init__(self) -> None:
        checks.choice("missing", self.missing, MISSING)
        checks.choice("dependence", self.dependence, ("auto", "serial", "none"))
        if not (checks.is_auto(self.robust) or isinstance(self.robust, bool | np.bool_)):
            raise ValueError(f"robust must be 'auto', True or False; got {self.robust!r:.60}.")

    def needs(self, of_method: Needs) -> Needs:
        """``robust=True`` reads the rows several times, whatever the method needs."""
        return "rows" if self.robust and not checks.is_auto(self.robust) else of_method
