import numpy as np
import pytest

from benchmarks.calibration.cells import LEVELS, REAL_CELLS, Cell, grid
from benchmarks.calibration.certificates import covered, simulate
from benchmarks.calibration.truth import Truth
from benchmarks.simulate import planted
from subcca import GCCA, IntersectionFilter, Moments, datasets
from tests.checks import EXHAUSTIVE, assert_rate_at_least, combinations_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_the_grid_has_every_level():
    assert len(grid()) >= 60
    for place, levels in enumerate(LEVELS.values()):
        assert {cell[place] for cell in grid()} == set(levels)


SMALL_CELLS = [cell for cell in grid() if cell.n <= 1000][::4]
ONE_OF_EACH_KIND = [SMALL_CELLS[i] for i in (1, 2, 5, 6)]


@pytest.mark.simulation
@pytest.mark.parametrize("cell", SMALL_CELLS if EXHAUSTIVE else ONE_OF_EACH_KIND, ids=str)
def test_small_cells_of_the_grid_are_covered(cell):
    errors, ours, _, _ = simulate(cell, 100)
    for view in covered(errors, ours).T:
        assert_rate_at_least(view, 0.93)


CLEAR_CELLS = [("nuclear", "gaussian"), ("sumcor", "t6"), ("filter", "lognormal")]


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("method", "kind"),
    combinations_of(LEVELS["method"], LEVELS["kind"]) if EXHAUSTIVE else CLEAR_CELLS,
)
def test_clear_components_get_a_bound_near_the_ideal_one(method, kind):
    cell = Cell(method, 3, 1000, 50, "correlated", 2, 0.6, 1.0, "uneven", kind, "given", "0")
    errors, ours, _, _ = simulate(cell, 120)
    for view in covered(errors, ours).T:
        assert_rate_at_least(view, 0.93)
    assert (np.median(ours, axis=0) < 1.3 * np.quantile(errors, 0.95, axis=0)).all()


@pytest.mark.simulation
def test_real_rows_are_covered(data_folder):
    errors, ours, _, _ = simulate(REAL_CELLS[1], 100)
    for view in covered(errors, ours).T:
        assert_rate_at_least(view, 0.93)
    assert np.median(ours) < 12


def outcomes(rng, population, n, model, certify, runs=150):
    """The first view's true error and its certificate in each run."""
    truth, found = Truth(population.moments.covariance, population.widths), []
    for _ in range(runs):
        views = population.sample(n, rng).views
        found.append((truth.errors(model.fit(views))[0], certify(views).angles[0]))
    return np.array(found).T


@pytest.mark.simulation
@pytest.mark.parametrize("second", [0.6, 0.58, 0.5])
def test_a_near_tie_is_covered(rng, second):
    model, population = GCCA(1), datasets.two_views([0.6, second], (3, 3), random_state=rng)
    errors, bounds = outcomes(rng, population, 2000, model, model.certify, 300)
    assert_rate_at_least(errors <= bounds, 0.93)
    assert (np.median(bounds) == 90) == (second > 0.55)


@pytest.mark.simulation
def test_shrinkage_bias_is_counted(rng):
    covariance = 0.9 ** np.abs(np.subtract.outer(range(8), range(8)))
    population = datasets.two_views([0.7], (covariance, covariance), random_state=rng)
    model = GCCA(1, shrinkage=0.5)
    errors, bounds = outcomes(rng, population, 3000, model, model.certify)
    assert_rate_at_least(errors <= bounds, 0.93)
    assert 20 < np.median(errors) < np.median(bounds) < 1.3 * np.median(errors)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("estimator", "form"),
    combinations_of(
        [IntersectionFilter, GCCA], ["covariance", "groups", "sorted groups", "held out"]
    ),
)
def test_other_evidence_covers(rng, estimator, form):
    population = datasets.shared_sources((5, 6, 7), {(0, 1, 2): [0.7, 0.5]}, random_state=rng)
    model = estimator(2)

    def certify(views):
        if form == "covariance":
            matrix = np.cov(np.hstack(views).T)
            return model.certify(Moments.from_covariance(matrix, (5, 6, 7), 800), method="gaussian")
        if form == "held out":
            return model.certify(population.sample(800, rng).views)
        order = np.argsort(views[0][:, 0] * views[1][:, 0] * (form != "groups"), kind="stable")
        return model.certify(Moments.from_views([view[order] for view in views]))

    errors, bounds = outcomes(rng, population, 800, model, certify, 120)
    assert_rate_at_least(errors <= bounds, 0.93)
    assert np.median(bounds) < (2 if form == "held out" else 1.3) * np.quantile(errors, 0.95)


@pytest.mark.simulation
def test_clusters_are_resampled_whole(rng):
    population = datasets.two_views([0.7], (6, 6), random_state=rng)
    truth, groups, hits = Truth(population.moments.covariance, (6, 6)), np.arange(600) // 4, []
    for _ in range(150):
        shared, own = population.sample(150, rng).views, population.sample(600, rng).views
        views = [0.9 * a[groups] + 0.19**0.5 * b for a, b in zip(shared, own)]
        model = GCCA(1, dependence="none").fit(views)
        bounds = [model.certify(views, groups=g).angles[0] for g in (groups, None)]
        hits.append(truth.errors(model)[0] <= np.array(bounds))
    assert_rate_at_least(np.array(hits)[:, 0], 0.93)
    assert np.mean(hits, axis=0)[1] < 0.6


@pytest.mark.simulation
def test_local_optima_with_equal_objectives_are_not_identified(rng):
    # Views 0 and 1 must choose between two sources, each of which suits one other view.
    sources = {(0, 1, 2): [0.8], (0, 1, 3): [0.8], (2, 3): [0.3]}
    population = datasets.shared_sources((3,) * 4, sources, random_state=rng)
    samples = (population.sample(20_000, rng).views for _ in range(40))
    found = [GCCA(1, criterion="ssqcor").fit(x).certify(x).identified[0] for x in samples]
    assert_rate_at_least(np.logical_not(found), 0.88)


def test_the_proven_bound_holds_and_is_wider(rng, estimator):
    widths = (3, 4) if estimator is GCCA else (3, 4, 3)
    population = datasets.shared_sources(widths, {tuple(range(len(widths))): [0.8]}, random_state=0)
    views = population.sample(200_000, rng).views
    model = estimator(1).fit(views)
    proven, sharp = model.certify(views, method="wedin"), model.certify(views)
    assert (population.angles(model.weights_) < proven.angles).all()
    assert (sharp.angles < proven.angles).all()
    assert proven.identified.all()
    assert not model.certify([view[:25] for view in views], method="wedin").identified.any()


def test_the_proven_bound_refuses_an_inexact_intersection(rng):
    loadings = [[[2, 0], [1.5, 2]], [[2, 0], [0, 0]], [[0.5, 2], [0, 0]]]
    moments = datasets.from_loadings(loadings, random_state=rng).moments
    model = IntersectionFilter(1, pairwise_ranks=1).fit(moments)
    assert "exact intersection" in model.certify(moments, method="wedin").reasons[0]


@pytest.mark.parametrize(
    ("n", "widths", "strengths", "reason"),
    [(300, (5, 5, 5), (), "no shared dimension"), (40, (60, 30), (20,), "more rows than 40")],
)
def test_no_number_is_given_without_support(rng, estimator, n, widths, strengths, reason):
    views = planted(rng, n, widths, strengths)[0]
    found = estimator().fit(views).certify(Moments.from_views(views))
    assert found.angles.tolist() == [90] * len(widths)
    assert not found.identified.any()
    assert reason in found.reasons[0]
    assert reason in str(found)


def test_an_exact_tie_at_correlation_one_is_not_identified(rng):
    x = rng.standard_normal((200, 4))
    views = [x, np.hstack([x[:, :2] @ [[1, 2], [3, 1]], rng.standard_normal((200, 2))])]
    assert not GCCA(1).fit(views).certify(views).identified.any()
    assert GCCA(2).fit(views).certify(views).angles.max() < 1e-4


@pytest.mark.parametrize("code", [100, -999])
def test_a_component_that_rests_on_one_row_is_not_certified(frames, estimator, code):
    for frame in frames.values():
        frame.loc["s17"] = code
    model = estimator(2, robust=False).fit(frames)
    assert "row 's17' alone carries" in model.certify(frames).reasons[0]
    assert "row 's17' alone carries" in model.confidence_intervals(frames).reasons[0]
    assert "row 's17' alone carries" in model.sample_size(10, X=frames).reason
    assert not model.certify(Moments.from_views(frames)).identified.any()


def test_notes_say_what_a_bound_is_made_of(rng, views):
    assert GCCA(2).fit(views).certify(views).notes == ()
    assert "as many components" in str(GCCA(4).fit(views).certify(views))
    mixed = [view.cumsum(axis=1) for view in views]
    assert "effect of shrinkage" in str(GCCA(1, shrinkage=0.9).fit(mixed).certify(mixed))
    other = [views[0] * [1, 0, 1, 1], *views[1:]]
    assert "column 1 of view 0 is constant" in str(GCCA(2).fit(views).certify(other))


def test_a_whole_view_has_no_error(views):
    assert GCCA(4).fit(views).certify(views).angles[0] == 0


def test_the_certificate_is_a_quantile_and_its_loss_a_squared_sine(views, estimator):
    model = estimator(2).fit(views)
    low, found, high = (model.certify(views, level) for level in (0.5, 0.95, 0.99))
    assert (low.angles < found.angles).all()
    assert (found.angles < high.angles).all()
    assert found.distribution.shape == (999, 3)
    np.testing.assert_allclose((found.distribution <= found.angles).mean(axis=0), 0.95, atol=2e-3)
    np.testing.assert_allclose(found.losses, np.sin(np.radians(found.angles)) ** 2)
