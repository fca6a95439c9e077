"""3DIdent's two layouts, and views made from them by MV's nearest-factor matching (section 6.1).

3DIdent is by Zimmermann et al. (2021), and Multimodal3DIdent by Daunhawer et al. (2023).
"""

import csv
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy.spatial import KDTree
from torch.utils.data import Dataset

from subcca._base.checks import Seed, integer, number, require_memory, within
from subcca._base.kernels import Array
from subcca._base.text import some
from subcca._base.threads import allowed_threads, in_threads
from subcca.datasets import Population

__all__ = ["Archive", "MatchedViews", "load"]


@dataclass(frozen=True, eq=False, repr=False)
class Archive:
    """One split: ``images`` of shape (n, 3, size, size), and the ``factors`` that vary in them."""

    images: Array
    factors: Array
    names: tuple[str, ...]

    @cached_property
    def standardized(self) -> Array:
        """The factors with mean 0 and variance 1."""
        return (self.factors - self.factors.mean(axis=0)) / self.factors.std(axis=0)

    def nearest(self, latents: ArrayLike) -> Array:
        """For each row, the image whose standardized factors are nearest in Euclidean distance."""
        points = within("latents", latents, -np.inf, ends="()")
        if points.shape[1:] != (len(self.names),):
            raise ValueError(
                f"The archive has {len(self.names)} factors, but the latents have shape "
                f"{points.shape}. Give one column for each factor."
            )
        return self._tree.query(points, workers=allowed_threads())[1]

    def views(
        self, population: Population, n: int, random_state: Seed = None, spread: float = 0.7
    ) -> "MatchedViews":
        """``n`` rows of the population, with each view's sources replaced by the nearest image.

        Sources are scaled to the standard deviation ``spread``. The factors are bounded, so at 1
        a twelfth of each Gaussian source would lie beyond them.
        """
        spread = number("spread", spread, ends="()")
        sources = population.sample(n, random_state).sources
        sizes = [np.sqrt(1 + np.sum(a**2, axis=1)) for a in population.loadings]
        places = [self.nearest(s * spread / size) for s, size in zip(sources, sizes)]
        return MatchedViews(self, np.column_stack(places))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.standardized, leafsize=64, balanced_tree=False)

    def __repr__(self) -> str:
        return f"Archive({len(self.images)} images, factors={self.names})"


class MatchedViews(Dataset):
    """A data set of one image for each view. ``places`` has their numbers in the archive."""

    def __init__(self, archive: Archive, places: Array) -> None:
        self.archive, self.places = archive, places

    @property
    def factors(self) -> list[Array]:
        """Each view's true factors."""
        return [self.archive.factors[column] for column in self.places.T]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, row: int) -> list[Array]:
        return [self.archive.images[place] for place in self.places[row]]


def load(root: str | os.PathLike, split: str = "train", size: int = 64) -> Archive:
    """Read ``root/split/images/INDEX.png`` into memory, resized to ``size`` pixels a side.

    The factors come from ``raw_latents.npy`` (3DIdent) or ``latents_image.csv``
    (Multimodal3DIdent). Constant ones, such as ``object_zpos``, are left out.
    """
    folder, size = Path(root) / split, integer("size", size, 1, 4096)
    factors, names = _factors(folder)
    paths = _image_paths(folder / "images", len(factors))
    require_memory(len(paths) * 3 * size**2 / 8, f"{len(paths):,} images", "Lower size.")
    images = np.empty((len(paths), 3, size, size), np.uint8)
    in_threads(partial(_read_image, paths, images), range(len(paths)))
    varies = np.ptp(factors, axis=0) > 0
    return Archive(images, factors[:, varies], tuple(n for n, v in zip(names, varies) if v))


def _factors(folder: Path) -> tuple[Array, Sequence[str]]:
    if (path := folder / "raw_latents.npy").exists():
        factors = np.load(path)
        names = [f"factor{j}" for j in range(factors.shape[-1])]
    elif (path := folder / "latents_image.csv").exists():
        try:
            header, *lines = filter(any, csv.reader(path.read_text("utf-8-sig").splitlines()))
            factors = np.array(lines, dtype=float).reshape(len(lines), len(header))
        except ValueError as error:
            raise ValueError(
                f"{path} needs commas between its columns, one header row, and decimal points: "
                f"{error!s:.80}"
            ) from error
        named = [j for j, name in enumerate(header) if name.strip()]  # not a row index
        factors, names = factors[:, named], [header[j].strip() for j in named]
    else:
        raise FileNotFoundError(
            f"{folder} has neither raw_latents.npy nor latents_image.csv. Give the folder that "
            "holds train and test as root, and one of those as split."
        )
    if factors.ndim != 2:
        raise ValueError(f"{path} has shape {factors.shape}, and not one row for each image.")
    for row, column in np.argwhere(~np.isfinite(factors))[:1]:
        raise ValueError(f"{path} has no number for {names[column]!r:.60} of image {row}.")
    return factors.astype(np.float64), names


def _image_paths(folder: Path, n: int) -> list[Path]:
    """By the integer in each name, which may or may not have leading zeros."""
    paths = [path for path in folder.glob("*.png") if path.stem.isdecimal()]
    paths.sort(key=lambda path: int(path.stem))
    if (numbers := [int(path.stem) for path in paths]) != list(range(n)):
        missing = sorted(set(range(n)) - set(numbers))
        raise ValueError(
            f"{folder} has {len(paths)} numbered images for {n} rows of factors"
            f"{f', and lacks {some(missing)}' if missing else ''}. Unpack the archive again."
        )
    return paths


def _read_image(paths: list[Path], images: Array, i: int) -> None:
    try:
        with Image.open(paths[i]) as image:
            resized = image.convert("RGB").resize(images.shape[2:], Image.Resampling.BILINEAR)
    except OSError as error:
        raise OSError(f"{paths[i]} cannot be read ({error}). Unpack the archive again.") from error
    images[i] = np.asarray(resized).transpose(2, 0, 1)
