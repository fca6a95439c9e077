import pytest

from subcca import datasets

torch = pytest.importorskip("torch")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def population():
    return datasets.three_views([0.85, 0.8], (2, 3, 4), mixing="nonlinear", random_state=0)


@pytest.fixture(scope="session")
def rows(population):
    return population.sample(1500, 1).views


@pytest.fixture(scope="session")
def unseen(population):
    return population.sample(2000, 2)
