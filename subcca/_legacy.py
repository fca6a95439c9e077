"""Formats 1 and 2 named private classes and attributes. This makes records of them."""

from dataclasses import replace
from typing import Any

import numpy as np

from subcca._base import archive
from subcca._base.archive import build
from subcca._base.kernels import Array
from subcca._input.confounds import Column, Confounds, Encoding
from subcca._moments.sums import moments_in
from subcca._moments.value_counts import ValueCounts

# For each class: its kind of record, the keys that had other names, and those added since.
_RECORDS: dict[str, tuple[str, dict[str, str], dict[str, Any]]] = {
    "Schema": ("schema", {}, {}),
    "Layout": ("layout", {}, {"empty": (), "layers": ()}),
    "Level": ("level", {}, {}),
    "Encoding": ("encoding", {}, {"coded": (), "categorical": True}),
    "Adjustment": ("confound_model", {"own_effect": "single_effect"}, {"single_effect": None}),
    "Completer": ("imputer", {}, {}),
    "Structure": ("structure", {}, {"empty": ()}),
    "Noise": ("null_model", {}, {"rough": False}),
    "Count": ("weight_totals", {"whole": "is_frequency"}, {}),
    "Frame": ("basis", {}, {}),
    "Census": ("value_counts", {}, {}),
}
_FIT = {
    **{name: f"_{name}" for name in ("schema", "sums")},
    **{name: f"{name}_" for name in ("means", "shrinkage", "n_samples", "effective_n")},
    **{"arguments": "_fitted_with", "confound_model": "_adjustment", "imputers": "_completers"},
    **{"null_model": "_noise", "whitened": "_pilot", "near_constant": "_lone", "notes": "_remarks"},
}


def upgrade(name: str, old: dict[str, Any]) -> Any:
    """Build what an object stood for. Its attributes have been built already."""
    if name in _RECORDS:
        kind, renamed, later = _RECORDS[name]
        return build(kind, later | {renamed.get(key, key): value for key, value in old.items()})
    if name in ("GccaTarget", "FilterTarget", "Design", "Tally"):
        return old  # for the object that holds it
    if name == "Pool":
        return _accumulator(old)
    params = {key: value for key, value in old.items() if "_" not in (key[0], key[-1])}
    state = _neural(old) if name == "NeuralGCCA" else _linear(name, params, old)
    fields = {"name": name, "params": params, "container": old.get("_container"), "state": state}
    return build("estimator", fields)


def _linear(name: str, params: dict[str, Any], old: dict[str, Any]) -> Any:
    kind = {"GCCA": "gcca", "IntersectionFilter": "filter"}[name]
    settings, fit = dict(old.get("_pending") or params), dict[str, Any]()
    if target := old.get("_target") if "weights_" in old else None:
        keys = "weights", "loadings", "pair_correlations"
        rest = {"structure": old["_structure"], "connected": None}
        components = build("components", {k: old[f"{k}_"] for k in keys} | rest)
        fields = {
            key.rstrip("_"): value for key, value in old.items() if key.endswith("_")
        } | target
        fields |= {
            "components": components,
            "rank": old.get("rank_"),
            "joint_ranks": target.get("joint"),
        }
        k = "auto" if old["_tested"] else old["pair_correlations_"].shape[2]
        settings |= {key: target[key] for key in ("criterion", "max_angle") if key in target}
        settings |= {"n_components": k, "missing": old["_missing"]}
        fit = {key: ({"_lone": [], "_sums": None} | old)[was] for key, was in _FIT.items()}
        fit |= {"dependence": "none", "n_outliers": 0}
        fit["solution"] = build(f"{kind}_solution", fields)
    elif not old.get("_stream"):
        return None  # an estimator that is only another's parameter
    # As these fits were made.
    settings |= {"dependence": "none", "robust": False, "connection": None}
    common = {"method": build(f"{kind}_method", settings), "options": build("options", settings)}
    result = build("fit", fit | common) if fit else None
    if not old.get("_stream"):
        return result
    return build("stream", common | {"accumulator": old["_stream"], "fit": result})


def _neural(old: dict[str, Any]) -> dict[str, Any]:
    names = "head", "history", "n_iter", "best_iter", "n_sources"
    fingerprints = {"doubles": ()} | old["_fingerprints"]
    state = {"schema": old["_schema"], "fingerprints": fingerprints, **old["_networks"]}
    return state | {name: old.get(f"{name}_") for name in names}


def _accumulator(old: dict[str, Any]) -> Any:
    n, columns, sums = old["count"].n, old["design"], old["tally"]
    if columns:
        encoding = replace(columns["encoding"], declared=columns["declared"])
        columns = build("confound_columns", columns | {"encoding": encoding})
    if sums:
        counts = sums.get("undealt"), sums.get("dealt")
        counts = counts if counts[0] else _value_counts(sums["frame"], sums["products"], n)
        renamed = {"basis": sums["frame"], "unassigned": counts[0], "assigned": counts[1]}
        sums = build("fold_sums", sums | renamed | {"max_squares": sums["room"]})
    buffer = tuple(_rows(old["schema"], **batch) for batch in old["held"])
    renamed = {"totals": old["count"], "confounds": columns, "sums": sums, "buffer": buffer}
    return build(
        "accumulator",
        old
        | renamed
        | {
            "summed": n - old["n_held"],
            "seen": build("dependence", {"kind": "none", "inflation": 1.0}),
        },
    )


def _rows(schema: Any, layout: Any, blocks: Any, weights: Any, confounds: Any, dropped: int) -> Any:
    """A buffered batch, which only format 2.1's sensitive files have."""
    blocks = [
        b if isinstance(b, np.ndarray) else archive.read_sparse([*b[0], b[1]]) for b in blocks
    ]
    fields = {"schema": schema, "views": build("views", {"layout": layout, "blocks": blocks})}
    encoding = None
    if confounds:
        columns = [
            Column(v.astype(str) if v.dtype == object else v, *rest) for v, *rest in confounds[1]
        ]
        encoding = Encoding.learn(table := Confounds(confounds[0], columns), is_batch=True)
        confounds = encoding.encode(table)
    fields |= {"weights": weights, "confounds": confounds, "encoding": encoding}
    return build("rows", fields | {"groups": None, "dropped": dropped})


def _value_counts(basis: Any, products: Array, n: int) -> tuple[Any, ...]:
    """Format 2 has no value counts, so take what the sums show, outside the folds and in."""
    total = moments_in(basis, products.sum(axis=0))
    counts = ValueCounts.of_sums(total.column_means, total.deviations, n)
    weights = products[0, -1, -1], products[1:, -1, -1].sum()
    return tuple(counts if weight else ValueCounts.empty(len(counts.values)) for weight in weights)
