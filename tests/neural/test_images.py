import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from benchmarks.neural import renderer
from subcca import datasets, metrics
from subcca.neural import NeuralGCCA, threedident


@pytest.fixture
def factors(rng):
    return rng.uniform(-1, 1, (12, 10))


@pytest.mark.parametrize("layout", ["3dident", "multimodal"])
def test_both_layouts_load_in_the_order_of_the_integers(tmp_path, factors, layout):
    renderer.write(tmp_path, "test", factors, layout)
    images = tmp_path / "test" / "images"
    (images / "7.png").rename(images / "00007.png")
    (images / "._7.png").write_text("left by another system")
    archive = threedident.load(tmp_path, "test", size=32)
    np.testing.assert_allclose(archive.factors, factors)
    np.testing.assert_array_equal(archive.images, renderer.render(factors).transpose(0, 3, 1, 2))
    assert archive.names[0] == ("factor0" if layout == "3dident" else "object_xpos")


def test_full_size_images_with_alpha_are_resized(tmp_path, factors):
    renderer.write(tmp_path, "train", factors, size=224)
    for path in tmp_path.rglob("*.png"):
        with Image.open(path) as image:
            image.convert("RGBA").save(path)
    found = threedident.load(tmp_path, size=32).images.transpose(0, 2, 3, 1)
    assert np.abs(found - renderer.render(factors).astype(float)).mean() < 2


def test_a_broken_archive_is_explained(tmp_path, factors):
    renderer.write(tmp_path, "train", factors, "multimodal")
    with pytest.raises(FileNotFoundError, match="neither raw_latents"):
        threedident.load(tmp_path / "train")
    (tmp_path / "train" / "images" / "3.png").unlink()
    with pytest.raises(ValueError, match="11 numbered images for 12 rows of factors, and lacks 3"):
        threedident.load(tmp_path)
    table = tmp_path / "train" / "latents_image.csv"
    table.write_text(table.read_text().replace(",", ";"))
    with pytest.raises(ValueError, match="commas"):
        threedident.load(tmp_path)


def test_matching_finds_the_nearest_factors_on_a_common_scale(rng, factors):
    archive = threedident.Archive(np.arange(12), factors * np.geomspace(1, 1e4, 10) + 5, "a" * 10)
    latents, standard = rng.standard_normal((50, 10)), (factors - factors.mean(0)) / factors.std(0)
    np.testing.assert_array_equal(archive.nearest(latents), cdist(latents, standard).argmin(axis=1))
    with pytest.raises(ValueError, match="has 10 factors"):
        archive.nearest(latents[:, :3])


def test_every_factor_of_the_stand_in_shows():
    images = renderer.render(np.vstack([np.zeros(11), np.eye(11) / 2])).astype(float)
    assert np.linalg.svdvals((images[1:] - images[0]).reshape(11, -1)).min() > 20


@pytest.mark.slow
def test_the_whole_image_path_recovers_the_factors(tmp_path, rng):
    for split, n in (("train", 3000), ("test", 1000)):
        renderer.write(tmp_path, split, rng.uniform(-1, 1, (n, 3)), size=16)
    population = datasets.three_views([0.85, 0.8, 0.78], mixing="none", random_state=0)
    rows = threedident.load(tmp_path, "train", 16).views(population, 20_000, 1)
    unseen = threedident.load(tmp_path, "test", 16).views(population, 1000, 2)
    model = NeuralGCCA(3, encoder="conv", max_steps=300, batch_size=128).fit(rows)
    assert np.mean([*map(metrics.mean_angle, model.transform(unseen), unseen.factors)]) < 10
