"""A pool as a file has it, with the rows that it holds; and back."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from subcca._moments.census import Census
from subcca._moments.pool import Pool
from subcca._moments.tally import Tally
from subcca._views.batch import Batch
from subcca._views.blocks import Block
from subcca._views.confounds import Column, Confounds
from subcca._views.container import Views


def packed(pool: Pool) -> Pool:
    """With its held rows as plain values, and with sums of its own."""
    held: Any = tuple(map(_packed_batch, pool.held))
    return replace(pool.detached(), held=held)


def restored(**state: Any) -> Pool:
    """``tally`` is still a dict here, as older files have no census in it."""
    if tally := state["tally"]:
        if "dealt" not in tally:
            spread = Tally.spread_of(tally["frame"], tally["products"].sum(axis=0))
            mean = spread.frame.shift + spread.frame.in_columns(spread.mean)
            found = Census.of_sums(mean, spread.deviations, state["count"].n)
            undealt, *dealt = tally["products"][:, -1, -1]
            for part, weight in {"undealt": undealt, "dealt": sum(dealt)}.items():
                tally[part] = found if weight else Census.empty(len(found.values))
        state["tally"] = Tally(**tally)
    state["held"] = tuple(_restored_batch(**own) for own in state["held"])
    return Pool(**state)


def _packed_batch(batch: Batch) -> dict[str, Any]:
    views, weights, confounds, dropped = batch
    return {
        "layout": views.layout,
        "blocks": [_packed_block(block) for block in views.blocks],
        "weights": weights,
        "confounds": confounds and (confounds.names, confounds.columns),
        "dropped": dropped,
    }


def _packed_block(block: Block) -> Any:
    if isinstance(block, np.ndarray):
        return block
    return (block.data, block.indices, block.indptr), block.shape


def _restored_batch(layout: Any, blocks: Any, weights: Any, confounds: Any, dropped: int) -> Batch:
    views = Views([b if isinstance(b, np.ndarray) else _sparse(*b) for b in blocks])
    views.layout = layout
    if confounds:
        names, columns = confounds
        columns = [Column(v.astype(str) if v.dtype == object else v, *rest) for v, *rest in columns]
        confounds = Confounds(names, columns)
    return Batch(views, weights, confounds, dropped)


def _sparse(arrays: Any, shape: tuple[int, int]) -> Block:
    block = sparse.csr_array(arrays, shape)
    block.check_format()  # kernels trust the indexes
    return block
