import numpy as np
import pytest
from torch import nn

from subcca import load
from subcca.neural import NeuralGCCA, wmse_loss
from tests.checks import assert_same_scores

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("options", [{"head": "filter"}, {"encoder": "conv", "batch_norm": True}])
def test_a_loaded_model_gives_identical_scores(rng, tmp_path, options):
    images = list(rng.standard_normal((300, 1, 1)) + rng.standard_normal((2, 300, 5, 6)))
    model = NeuralGCCA(1, max_steps=45, device="cpu", **options).fit(images)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_same_scores(loaded.transform(images), model.transform(images), atol=0)
    np.testing.assert_equal(loaded.history_, model.history_)
    with pytest.raises(ValueError, match="trained on some of these rows"):
        loaded.certify(images)


def test_a_users_module_must_be_given_again(rows, tmp_path):
    def encoders(width=4):
        return ["mlp", nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width)), "mlp"]

    model = NeuralGCCA(1, encoder=encoders(), objective=wmse_loss, max_steps=20, device="cpu")
    model.fit(rows).save(path := tmp_path / "model")
    assert_same_scores(load(path, encoder=encoders()).transform(rows), model.transform(rows), 0)
    with pytest.raises(ValueError, match=r"load\(path, encoder=...\)"):
        load(path)
    with pytest.raises(ValueError, match="do not fit this encoder"):
        load(path, encoder=encoders(5))
