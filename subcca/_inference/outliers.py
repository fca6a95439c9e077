"""A component that rests on one row has no error bar: resampling cannot say what else it is."""

import numpy as np

from subcca._inference.evidence import Evidence
from subcca._runtime.kernels import Array
from subcca._views.layout import spans

# Of the variance of some score, beyond an even share.
_MOST_SHARE = 0.45


def carrying_row(evidence: Evidence, directions: list[Array]) -> str:
    """Name a row, or a group that moments carry, which makes up much of a fitted score."""
    moments, views = evidence.moments, evidence.views
    # A whole view's span is right whatever its rows are.
    bases = [np.linalg.qr(w)[0] if w.shape[1] < len(w) else w[:, :0] for w in directions]
    places = spans(basis.shape[1] for basis in bases)
    if views is None:
        groups = evidence.groups if evidence.has_groups else ()
        for group in groups:
            for basis, span in zip(bases, spans(moments.ranks)):
                most = np.linalg.eigvalsh(basis.T @ group[span, span] @ basis).max(initial=0)
                if most - basis.shape[1] * group[-1, -1] > _MOST_SHARE * moments.n:
                    return "a few rows alone carry a component; look for outliers"
        return ""
    for rows, chunk in moments.whitening_reader(views, bases).chunks(range(moments.n)):
        for view, place in enumerate(places):
            squares = np.einsum("ij,ij->i", chunk[:, place], chunk[:, place])
            if squares.max() - bases[view].shape[1] > _MOST_SHARE * moments.n:
                at = rows.start + int(squares.argmax())
                row = (
                    f"position {at}" if views.index is None else repr(views.index[at:].tolist()[0])
                )
                return (
                    f"row {row} alone carries a component of {moments.layout.view(view)}; "
                    "check it for an outlier or a code for missing"
                )
    return ""
