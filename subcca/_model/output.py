"""``Output``: scores and columns in the form that the caller's X has, as arrays or frames."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw

from subcca._base.kernels import Array
from subcca._input.align import index_order
from subcca._input.blocks import is_anndata, is_tensor
from subcca._input.layout import Layout
from subcca._input.lineup import LinedUp
from subcca._input.pieces import tables_of
from subcca._input.schema import gives_one_table, require_all
from subcca._input.table import unwrapped
from subcca._input.views import Views
from subcca._moments.scores import consensus, side_by_side
from subcca._spectral.components import Components


class Output(NamedTuple):
    container: Any  # "default", "pandas" or "polars"
    is_consensus: bool
    stem: str  # of the scores' names
    layout: Layout
    components: Components

    def score_names(self) -> list[list[str]]:
        if self.is_consensus:
            return [[f"{self.stem}{a}" for a in range(self.components.k)]]
        views = [f"view{name}" if isinstance(name, int) else name for name in self.layout.names]
        counts = self.components.structure.counts
        return [[f"{view}__{self.stem}{a}" for a in range(k)] for view, k in zip(views, counts)]

    def scores_like(self, X: Any, views: Views, scores: list[Any]) -> Any:
        """A list for a list, a dict for a dict, and one table for one table or a consensus."""
        if self.container == "default" and views.is_annotated:
            return self._replace(container="pandas").scores_like(X, views, scores)
        framed = self.container != "default"
        names = self.score_names() if framed else [[] for _ in scores]
        if self.is_consensus:
            return self.table(
                consensus(scores, self.components.pair_correlations), names[0], views.index
            )
        if gives_one_table(X):
            require_all(
                views.with_blocks(scores), "Use output='consensus', or pass a list or dict."
            )
            return self.table(
                side_by_side(scores), [n for view in names for n in view], views.index
            )
        tables: list[Any] = [
            x if x is None else self.table(x, labels, views.index)
            for x, labels in zip(scores, names)
        ]
        if views.is_annotated and self.container == "pandas":  # obsm needs each view's own order
            given = list(X.values()) if isinstance(X, Mapping) else X
            for view, i in enumerate(Views(X).view_order(views.layout)):
                if (
                    i is not None
                    and is_anndata(given[i])
                    and not views.index.equals(own := given[i].obs_names)
                ):
                    tables[view] = (
                        tables[view].iloc[index_order(own, views.index, "The cells")].set_axis(own)
                    )
        if not isinstance(X, Mapping):
            return tables
        known = views.layout.names
        return dict(zip(known if views.layout.named or set(X) <= set(known) else X, tables))

    def table(self, values: Array, names: Sequence[Any], index: Any) -> Any:
        if self.container == "default":
            return values
        if is_tensor(values):
            raise ValueError(
                f"The scores of tensors stay on their device, and a {self.container} frame cannot. "
                "Use set_output(transform='default'), or pass NumPy arrays."
            )
        return _frame(LinedUp(values, names, index), self.container)

    def tables_like(self, X: Any, tables: Sequence[LinedUp]) -> list[Any]:
        """As ``set_output`` says, but in X's kind of frame if bare arrays would be misread."""
        if (container := self.container) == "default":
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
