"""``set_output`` for a transformer that may return one table, a list or a dict."""

from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
from sklearn import get_config
from sklearn.base import BaseEstimator

from subcca._runtime import arguments
from subcca._runtime.kernels import Array
from subcca._views.blocks import is_tensor

_CONTAINERS = ("default", "pandas", "polars")


class FrameOutput(BaseEstimator):
    """scikit-learn's own wrapper would force a list of views into one frame."""

    _container: str | None = None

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
        # narwhals needs distinct strings, and pandas does not.
        schema = [str(name) for name in (range(len(names)) if container == "pandas" else names)]
        frame = nw.from_numpy(scores, schema=schema, backend=container).to_native()
        if container == "pandas":
            frame.columns = list(names)
            if index is not None:
                frame.index = index
        return frame
