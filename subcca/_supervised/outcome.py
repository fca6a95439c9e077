"""Read ``y``, and make it the last view of the rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from subcca._base.kernels import Array
from subcca._input.align import row_order
from subcca._input.blocks import dense
from subcca._input.categories import check_levels, keys
from subcca._input.layout import Layout
from subcca._input.rows import Rows
from subcca._input.schema import Schema
from subcca._input.source import Source
from subcca._input.table import Table
from subcca._input.views import Views, views_of
from subcca._moments.copies import equal_rows, find_copies
from subcca._moments.moments import Moments


class Outcome(NamedTuple):
    """A line for each row: the responses, or the indicators of the classes. NaN where missing."""

    values: Array
    classes: Array | None
    is_vector: bool


def read_outcome(y: Any, views: Views, is_classes: bool) -> Outcome:
    if y is None:
        raise ValueError("This model requires y to be passed, but the target y is None. Pass y.")
    if is_classes:
        labels = column_or_1d(
            np.asarray(y, None if hasattr(y, "__array__") else _kind_of(y)), warn=True
        )
        if np.ma.is_masked(y):
            labels = np.where(np.ma.getmaskarray(y).ravel(), np.array(None), labels)
        values, classes = _indicators(labels)
        if "int" in str(getattr(y, "dtype", "")).lower() and classes.dtype.kind == "f":
            classes = classes.astype(int)  # a missing label had made them floats
    else:
        table = Table.read(y, "y")
        try:
            values, classes = np.array(dense(table.numbers("y")), np.float64), None
        except ValueError as error:
            raise ValueError(
                f"{str(error).split('. ')[0]}. Give numbers, or use GCCAClassifier."
            ) from None
        for row in np.flatnonzero(np.isinf(values).any(axis=1))[:1]:
            raise ValueError(f"y holds infinity at row position {row}. Correct it, or make it NaN.")
    order = row_order("y", y, len(values), len(views), views.index)
    if not isinstance(order, slice):
        values = np.where(order[:, None] < 0, np.nan, values[order])
    return Outcome(values, classes, np.asarray(y).ndim == 1)


def _kind_of(labels: Any) -> Any:
    """NumPy would turn a missing label among text into the text 'nan'."""
    return object if np.asarray(labels).dtype.kind == "U" else None


def _indicators(labels: Array) -> tuple[Array, Array]:
    known = labels == labels if labels.dtype.kind in "fiub" else keys(labels) != ""
    known &= np.array([label is not None for label in labels], bool)
    if not (present := labels[known]).size or (labels.dtype.kind == "f" and np.isinf(labels).any()):
        raise ValueError("y holds infinity, or only NaN. Give each row its class.")
    if labels.dtype == object and not any(isinstance(label, str) for label in present):
        present = np.array(present.tolist())  # nullable numbers
    check_classification_targets(present)
    classes, codes = np.unique(present, return_inverse=True)
    check_levels(classes.tolist(), 0, "y")
    spellings = np.char.lower(np.char.strip(classes.astype(str)))
    for twins in (classes[spellings == x] for x in spellings if np.sum(spellings == x) > 1):
        raise ValueError(
            f"y has the classes {twins.tolist()}, which differ only in letter case or spaces. "
            "Spell them alike, or give them other names if they differ."
        )
    values = np.full((len(labels), len(classes)), np.nan)
    values[known] = np.eye(len(classes))[codes]
    return values, classes


def labelled_rows(source: Source, y: Any, is_classes: bool) -> tuple[Rows, Outcome]:
    """The rows that count, with repeats merged into weights, so that none is in two folds."""
    if not source.is_on_host or isinstance(source.X, Moments):
        replace(source, missing="error").require_sums_suffice("rows")
    views = source.parse(source.X)[1]
    rows, outcome = source.read(check=True), read_outcome(y, views, is_classes)
    positions = rows.input_positions
    lacking = np.isnan(outcome.values[positions]).any(axis=1)
    if lacking.any() and (source.missing == "error" or lacking.all()):
        raise ValueError(
            f"y is NaN or missing at row position {positions[lacking][0]} ({lacking.sum()} such "
            "rows). Fill it in, or fit with missing='em', which leaves those rows out."
        )
    if lacking.any():
        rows = replace(
            rows[np.flatnonzero(~lacking)], n_dropped=rows.n_dropped + int(lacking.sum())
        )
    values = outcome.values[positions[~lacking]]
    if not rows.n:
        raise ValueError("X has 0 sample(s) with numbers. Pass some rows.")
    extras = [x.reshape(rows.n, -1) for x in (rows.confounds, rows.groups) if x is not None]
    firsts, copies = equal_rows([*rows.views.blocks, values, *extras])
    if len(firsts) < rows.n and find_copies(rows.views.blocks) is not None:  # not by chance
        weights = np.bincount(copies, rows.weights).astype(float)
        rows, values = replace(rows[firsts], weights=weights), values[firsts]
    if (classes := outcome.classes) is not None:
        values, classes = values[:, seen := values.any(axis=0)], classes[seen]
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()}. Give rows of at least two."
            )
    return rows, outcome._replace(values=values, classes=classes)


def with_outcome(rows: Rows, values: Array) -> Rows:
    old = rows.views.layout
    name = "outcome" + "_" * max(
        len(str(n)) - 6 if str(n).startswith("outcome") else 0 for n in old.names
    )
    names, widths = (*old.names, name), (*old.widths, values.shape[1])
    layout = Layout(names, widths, (*old.columns, None), old.named, old.empty)
    views = views_of(layout, [*rows.views.blocks, values])
    return replace(rows, schema=Schema.side_by_side(layout), views=views)
