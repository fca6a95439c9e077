"""Whatever has a pandas index is matched by it."""

import narwhals as nw
import narwhals.stable.v1 as nw_v1
import numpy as np
import pandas as pd
import pytest

from subcca import GCCA, Views
from tests.checks import assert_same_scores

WRAPPERS = {
    "pandas": lambda x: x,
    "narwhals": lambda x: nw.from_native(x, allow_series=True),
    "narwhals v1": lambda x: nw_v1.from_native(x, allow_series=True),
}


def shuffled(table, seed=0):
    return table.sample(frac=1, random_state=seed)


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_frames_and_series_among_the_views(frames, wrap):
    frames["scan"] = frames["scan"]["scan0"]
    mixed = {name: shuffled(view, len(name)) for name, view in frames.items()}
    given = {name: wrap(view) for name, view in (mixed | {"gene": frames["gene"]}).items()}
    model = GCCA(1).set_output(transform="pandas")
    found, wanted = model.fit_transform(given), model.fit_transform(frames)
    for name in frames:
        pd.testing.assert_frame_equal(found[name], wanted[name])


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("confounds", ["frame", "series", "dict"])
def test_confounds_weights_and_groups(rng, frames, wrap, confounds):
    table = pd.DataFrame(rng.random((400, 2)), frames["gene"].index, ["age", "weight"])
    table["family"] = np.arange(400) // 4

    def angles(X, read):
        age = {"frame": read(table[["age"]]), "series": read(table["age"])}
        extras = {
            "confounds": age.get(confounds, {"age": age["series"]}),
            "sample_weight": read(table["weight"]),
            "groups": read(table["family"]),
        }
        return GCCA(1).fit(X, **extras).certify(X, n_resamples=39, **extras).angles

    found = angles([wrap(frame) for frame in frames.values()], lambda x: wrap(shuffled(x)))
    np.testing.assert_allclose(found, angles(frames, np.asarray))


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_dict_of_series_beside_arrays(rng, views, wrap, order):
    table = pd.DataFrame(rng.random((400, 2)), columns=[*"ab"])
    columns = {"a": table["a"], "b": shuffled(table["b"])}
    given = {name: wrap(columns[name]) for name in order}
    wanted = GCCA(1).fit_transform(Views(views), confounds=table)
    assert_same_scores([GCCA(1).fit_transform(Views(views), confounds=given)], [wanted])
    assert_same_scores([GCCA(1).fit_transform(Views(views, confounds=given))], [wanted])


def test_arrays_cannot_choose_between_two_orders_of_ids(frames, views):
    first = frames["gene"]["gene0"].abs()
    second, model = shuffled(first), GCCA(1).fit(views, confounds=first)
    for call in (
        lambda: GCCA(1).fit(views, confounds={"a": first, "b": second}),
        lambda: GCCA(1).fit(views, confounds={"a": first}, sample_weight=second),
        lambda: GCCA(1).fit(views, sample_weight=first, groups=second),
        lambda: model.score(views, confounds=first, sample_weight=second),
    ):
        with pytest.raises(ValueError, match="different orders, and X has no index"):
            call()
    # Indexes with other labels say nothing of each other, and position decides.
    found = GCCA(1).fit(views, confounds=first, sample_weight=pd.Series(second.to_numpy()))
    wanted = GCCA(1).fit(views, confounds=first, sample_weight=second.to_numpy())
    assert_same_scores(found.weights_, wanted.weights_)
