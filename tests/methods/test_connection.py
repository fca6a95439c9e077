import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.calibration.truth import Truth
from benchmarks.simulate import planted
from subcca import GCCA, SparseGCCA, datasets, load
from tests.checks import assert_rate_at_least, assert_same_scores

pytestmark = pytest.mark.filterwarnings("ignore:The views share nothing")

CRITERIA = ["nuclear", "sumcor", "ssqcor", "sabscor", "maxvar"]
STAR = [(0, 2), (1, 2)]


def test_every_case_of_rgcca_is_matched(data_folder):
    criteria = {"horst": "sumcor", "factorial": "ssqcor", "centroid": "sabscor"}
    cases = json.loads((data_folder / "connection_reference.json").read_text())["cases"]
    assert len(cases) == 12
    for case in cases:
        frames = [
            pd.read_csv(data_folder / case["data"] / v["file"], usecols=v["columns"])
            for v in case["views"]
        ]
        options = {
            "criterion": criteria[case["scheme"]],
            "shrinkage": case["tau"],
            "missing": "drop",
        }
        found = (
            GCCA(1, connection=case["connection"], **options).fit(frames).pair_correlations_[..., 0]
        )
        signed = np.array if case["scheme"] == "horst" else np.abs
        np.testing.assert_allclose(
            signed(found), signed(case["score_correlation"]), atol=1e-7, rtol=0
        )


def test_every_form_gives_one_fit_and_view_weights_are_a_special_case(frames, tmp_path):
    matrix = np.array([[0, 1, 0], [1, 0, 3], [0, 3, 0]])
    expected = GCCA(2, connection=matrix).fit(frames).weights_
    labelled = pd.DataFrame(matrix, list(frames), list(frames)).iloc[::-1, [1, 2, 0]]
    for form in ({("lipid", "gene"): 2, ("Lipid", "scan"): 6}, labelled, matrix.tolist()):
        GCCA(2, connection=form).fit(frames).save(tmp_path / "model")
        assert_same_scores(load(tmp_path / "model").fit(frames).weights_, expected)
    for criterion in CRITERIA:
        weighted = GCCA(2, criterion=criterion, view_weights=[1, 2, 5]).fit(frames)
        model = GCCA(2, criterion=criterion, connection=np.outer([1, 2, 5], [1, 2, 5])).fit(frames)
        assert_same_scores(model.weights_, weighted.weights_, 1e-6)


@pytest.mark.parametrize(
    ("connection", "message"),
    [
        ([("a", "b"), ("b", "c")], "links view 'd' to no other"),
        (
            [("a", "b"), ("c", "d")],
            "nothing links view 'a' and view 'b' with view 'c' and view 'd'",
        ),
        ([("a", "e")], "has no view 'e'"),
        (np.triu(np.ones((4, 4))), "Make it symmetric"),
        (np.ones((3, 3)), "neither a pair nor a line"),
        ({("a", "b"): -1}, "Each weight of connection"),
        ("star", "must be a symmetric matrix"),
    ],
)
def test_a_bad_design_is_refused_by_name(rng, connection, message):
    with pytest.raises(ValueError, match=message):
        GCCA(connection=connection).fit(dict(zip("abcd", planted(rng, 50, (2,) * 4)[0])))


@pytest.mark.parametrize(
    "model",
    [*(GCCA(criterion=c, connection=STAR) for c in CRITERIA), SparseGCCA(connection=STAR)],
    ids=[*CRITERIA, "sparse"],
)
def test_what_only_an_unconnected_pair_shares_does_not_count(rng, model):
    views = planted(rng, 1600, (6, 6, 6), (1.5, 4), seen_by=[(0, 1, 2), (0, 1)])[0]
    old, new = ([view[rows] for view in views] for rows in np.s_[:800, 800:])
    assert (GCCA().fit(old).rank_, model.fit(old).rank_) == (2, 1)
    assert model.canonical_correlations_ == pytest.approx(
        model.pair_correlations_[2, :2].mean(axis=0)
    )
    r = np.corrcoef(np.hstack(model.transform(new)).T)[2, :2]
    assert model.score(new) == pytest.approx(np.mean(r**2))
    assert model.evaluate(new).correlations == pytest.approx(r.mean())
    assert model.summary(old, n_resamples=99).held_out == pytest.approx(0.69, abs=0.06)
    pvalues = model.set_params(n_components=2).fit(old).permutation_test(old).pvalues
    assert pvalues[0] <= model.significance < pvalues[1]
    with pytest.raises(ValueError, match="No two of the others are connected"):
        model.evaluate([*new[:2], None])


@pytest.mark.simulation
@pytest.mark.parametrize("criterion", ["nuclear", "sabscor", "maxvar"])
def test_error_bars_and_plans_hold_under_a_design(rng, criterion):
    sources = {(0, 1, 2): [0.8, 0.5], (0, 1): [0.9]}
    population = datasets.shared_sources((5, 5, 5), sources, random_state=0)
    model = GCCA(2, criterion=criterion, connection=STAR)
    truth, errors, bounds, inside = Truth(population.moments.covariance, (5, 5, 5)), [], [], []
    for _ in range(60):
        errors.append(truth.errors(model.fit(views := population.sample(1500, rng).views)))
        bounds.append(model.certify(views, n_resamples=199).angles)
        low, high = model.confidence_intervals(views, n_resamples=99).correlations[1]
        inside.append(low <= 0.5 <= high)
    assert_rate_at_least(np.less_equal(errors, bounds).ravel(), 0.93)
    assert_rate_at_least(inside, 0.93)
    assert (np.median(bounds, axis=0) < 1.4 * np.quantile(errors, 0.95, axis=0)).all()
    needed = model.sample_size(np.quantile(np.max(errors, axis=1), 0.95)).n
    assert 1500 / 1.6 < needed < 1500 * 1.6


def test_all_components(views):
    assert GCCA("all").fit(views).n_components_ == 4
