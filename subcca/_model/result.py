"""``FitResult``: a fitted model's whole state, and the content of its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from subcca._base.archive import saved_as
from subcca._base.kernels import Array
from subcca._data.options import Options
from subcca._data.ppca import Imputer
from subcca._inference.null import NullModel
from subcca._input.panel import PanelSchema
from subcca._input.rows import RowArguments
from subcca._input.schema import Schema
from subcca._input.source import Source, open_source
from subcca._methods.protocol import Method, Solution
from subcca._moments.accumulator import Accumulator
from subcca._moments.confounds import ConfoundModel
from subcca._moments.moments import RowSums
from subcca._spectral.components import Components

_WHY_NEEDED = {
    "confounds": (
        "so these rows must be adjusted too. Pass confounds=. In a pipeline or cross-validation, "
        "give them with the rows, as Views(..., confounds=...)."
    ),
    "sample_weight": "so its error bars need them too. Pass sample_weight=; 1 weighs rows alike.",
    "groups": "so its error bars need them too. Pass groups=; unrelated rows each have their own.",
}


@saved_as(
    "fit",
    "schema method options solution means shrinkage n_samples effective_n arguments confound_model "
    "imputers null_model whitened near_constant notes sums dependence n_outliers",
)
@dataclass(frozen=True)
class FitResult:
    schema: Schema
    method: Method
    options: Options
    solution: Solution
    means: list[Array]
    shrinkage: Array
    n_samples: int
    effective_n: float
    arguments: tuple[str, ...]  # the names of the row arguments that the fit had
    confound_model: ConfoundModel | None
    imputers: list[Imputer] | None  # unless missing="error"
    null_model: NullModel
    whitened: Array | None  # the whitened covariance, if the rows are enough to plan from it
    near_constant: list[int]  # the columns, through all views, in which one or two subjects differ
    notes: list[str]
    sums: Accumulator | RowSums | None  # for partial_fit to add to
    dependence: str
    n_outliers: int
    warnings: tuple[Warning, ...] = field(default=(), kw_only=True)

    @property
    def components(self) -> Components:
        return self.solution.components

    def noise_level(self) -> float:
        return self.null_model.ceiling(self.components.k, self.components.connected)

    def open(self, X: Any, arguments: RowArguments, model: str) -> Source:
        """X as a source that is read as the fitted rows were."""
        encoding = self.confound_model and self.confound_model.encoding
        return open_source(
            X,
            arguments,
            None,
            self.options.missing,
            self.schema,
            encoding,
            model,
            dependence=self.options.dependence,
        )

    def for_scores(self, source: Source) -> Source:
        """The source, for a call that needs only the columns that have a weight."""
        if not (support := self.solution.support):
            return source
        used, fill = (
            [np.flatnonzero(kept.any(axis=1)) for kept in support],
            np.nan if self.imputers else 0.0,
        )
        return replace(source, schema=PanelSchema(**vars(self.schema), used=used, fill=fill))

    def require_arguments(
        self, given: tuple[str, ...], among: Sequence[str] = RowArguments._fields
    ) -> None:
        """Refuse rows that lack a row argument of the fit, or that have confounds in vain."""
        for name in among:
            if name in self.arguments and name not in given:
                raise ValueError(f"The model was fitted with {name}, {_WHY_NEEDED[name]}")
        if "confounds" in given and self.confound_model is None:
            raise ValueError("The model was fitted without confounds. Pass them to fit too.")
