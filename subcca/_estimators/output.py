"""``set_output`` for a transformer that may return one table, a list or a dict."""

from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin

from subcca._runtime import arguments
from subcca._runtime.kernels import Array
from subcca._views.blocks import is_tensor
from subcca._views.bundle import tables_of
from subcca._views.lineup import LinedUp
from subcca._views.table import unwrapped

_CONTAINERS = ("default", "pandas", "polars")


class FrameOutput(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """scikit-learn's own wrapper would force a list of views into one frame."""

    _container: str | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """Keep that wrapper off every subclass, a user's too."""
        super().__init_subclass__(**{"auto_wrap_output_keys": None} | options)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make ``transform`` give "pandas" or "polars" frames, or "default" arrays."""
        if transform is not None:
            self._container = arguments.choice("transform", transform, _CONTAINERS)
        return self

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._container)

    @property
    def _container_in_use(self) -> Any:
        return self._container or get_config()["transform_output"]

    def _contain(self, scores: Array, names: Sequence[Any], index: Any) -> Any:
        if (container := self._container_in_use) == "default":
            return scores
        if is_tensor(scores):
            raise ValueError(
                f"The scores of tensors stay on their device, and a {container} frame cannot. "
                "Use set_output(transform='default'), or pass NumPy arrays."
            )
        return _frame(LinedUp(scores, names, index), container)

    def _give_back(self, tables: Sequence[LinedUp], X: Any) -> list[Any]:
        """As ``set_output`` says, but in X's kind of frame if bare arrays would be misread."""
        if (container := self._container_in_use) == "default":
            if not any(table.moved for table in tables):
                return [table.values for table in tables]
            polars = any(nw.dependencies.is_polars_dataframe(unwrapped(t)) for t in tables_of(X))
            container = "polars" if polars and tables[0].index is None else "pandas"
        return [_frame(table, container) for table in tables]


def _frame(table: LinedUp, container: Any) -> Any:
    # narwhals needs distinct strings, and pandas does not.
    names = range(len(table.labels)) if container == "pandas" else table.labels
    schema = [str(name) for name in names]
    frame = nw.from_numpy(table.values, schema=schema, backend=container).to_native()
    for at, column in table.others.items():
        if container == "pandas":
            frame.isetitem(at, column.to_pandas().array)
        else:
            frame.replace_column(at, column.to_polars().alias(schema[at]))
    if container == "pandas":
        frame.columns = list(table.labels)
        if table.index is not None:
            frame.index = table.index
    return frame
