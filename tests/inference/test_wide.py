"""Ranks where columns far outnumber rows. ``benchmarks.wide`` runs the whole grid."""

import numpy as np
import pytest

from benchmarks.wide.cells import Cell, draw
from benchmarks.wide.trials import rank_and_null_pvalue
from subcca import GCCA, IntersectionFilter
from subcca._base.linalg import spectral_norms
from tests.checks import EXHAUSTIVE, assert_rate_at_least

CELLS = [
    Cell(40, (4000, 4000), 3, 1, 0, False, "gaussian", "plain"),
    Cell(40, (1000, 1000), 2, 2.5, 0, False, "log counts", "plain"),
    Cell(40, (1000, 1000), 2, 2, 3, False, "proportions", "confounds"),
    Cell(48, (1000, 1000), 2, 1.5, 0, False, "t6", "families"),
    Cell(40, (1000, 500), 2, 1.5, 0, False, "gaussian", "missing"),
    Cell(50, (1000, 1000, 1000), 2, 1.5, 0, False, "gaussian", "partial"),
]
if EXHAUSTIVE:
    CELLS += [Cell(40, (3000, 1000, 100), 2, 1.5, 0, False, "t6", "plain")]


@pytest.mark.simulation
@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: f"{cell.law}, {cell.rows}")
def test_the_rank_is_exact_and_the_next_component_is_noise(rng, cell):
    ranks, pvalues = np.transpose([rank_and_null_pvalue(rng, cell) for _ in range(20)])
    assert_rate_at_least(ranks == cell.shared, 0.97)
    assert_rate_at_least(pvalues > 0.05, 0.95)


@pytest.mark.slow
@pytest.mark.parametrize("private", [0, 10])
def test_every_answer_counts_the_three_factors_of_omics_sized_views(rng, private):
    views = draw(rng, Cell(100, (20_000, 5000, 200), 3, 1, private, False, "gaussian", "plain"))[0]
    model, joint = GCCA().fit(views), IntersectionFilter().fit(views)
    assert model.rank_ == 3
    np.testing.assert_array_equal(joint.pairwise_ranks_, 3 - 3 * np.eye(3))
    assert model.sharing(views)["dimensions"].tolist() == [3, 96] * 3
    summary = GCCA(5).fit(views).summary(views, n_resamples=99)
    assert summary.verdicts[:3] == ("real",) * 3
    assert summary.pvalues[3] > 0.01


@pytest.mark.parametrize("size", [2, 5, 40, 200])
def test_squaring_and_lanczos_find_the_top_of_each_spectrum(rng, size):
    roots = rng.normal(size=(6, size, 300))
    roots[0], roots[1, :, 3:] = 0, 0
    found = spectral_norms(roots.astype(np.float32))
    np.testing.assert_allclose(found, np.linalg.norm(roots, 2, (1, 2)), rtol=2e-3, atol=1e-12)


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore:The views share nothing")
def test_copies_of_a_row_are_no_evidence_under_confounds_either(rng):
    rows, ranks = np.r_[:35, 0, 1], []
    for _ in range(20):
        *views, age = (rng.normal(size=(35, p))[rows] for p in (300, 150, 1))
        ranks.append(GCCA().fit(views, confounds=age).rank_)
    assert_rate_at_least(np.equal(ranks, 0), 0.99)


def test_many_shared_factors_of_one_strength_are_found(rng):
    factors = rng.normal(size=(60, 25))
    views = [
        factors @ rng.normal(size=(25, p)) + 0.1 * rng.normal(size=(60, p)) for p in (300, 200)
    ]
    assert GCCA().fit(views).rank_ == 25
