"""A stand-in for 3DIdent: a lit, coloured ellipsoid before a wall, with up to 11 factors.

Its images are far simpler than 3DIdent's. Results on them say nothing about the real archive.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

# Each runs from -1 to 1. With fewer factors, the later ones stay at 0.
FACTORS = (
    *("object_xpos", "object_ypos", "object_size", "object_hue", "background_hue"),
    *("light_position", "light_hue", "object_roll", "object_stretch"),
    *("light_height", "object_saturation"),
)


def render(factors, size=32):
    """Images of shape (n, size, size, 3) for rows of factors."""
    factors = torch.as_tensor(factors, dtype=torch.float32)
    padded = torch.nn.functional.pad(factors, (0, len(FACTORS) - factors.shape[1]))
    return np.concatenate([_render(part, size) for part in padded.split(256)])


def write(root, split, factors, layout="3dident", size=32):
    """Render a split into a folder of either layout."""
    folder = Path(root) / split
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(render(factors, size)):
        Image.fromarray(image).save(folder / "images" / f"{index}.png", compress_level=1)
    if layout == "3dident":
        np.save(folder / "raw_latents.npy", factors)
    else:
        header = ",".join([*FACTORS[: factors.shape[1]], "object_zpos"])
        table = np.pad(factors, ((0, 0), (0, 1)))
        np.savetxt(folder / "latents_image.csv", table, delimiter=",", header=header, comments="")


def _render(factors, size):
    x, y, radius, hue, wall, side, tint, roll, stretch, height, saturation = factors.T[
        :, :, None, None, None
    ]
    grid = (torch.arange(size) + 0.5) * 2 / size - 1
    across, up = grid[None, :, None], -grid[:, None, None]
    radius, stretch = 0.42 + 0.1 * radius, 1.35 + 0.2 * stretch
    cos, sin = (0.7 * roll).cos(), (0.7 * roll).sin()
    dx, dy = across - 0.3 * x, up - 0.3 * y
    long, short = (cos * dx + sin * dy) / stretch, (cos * dy - sin * dx) * stretch**0.5
    distance = long.hypot(short) / radius
    depth = (1 - distance**2).clamp(min=0).sqrt()
    normal_x, normal_y = (cos * long - sin * short) / radius, (sin * long + cos * short) / radius
    facing = (0.9 * side * normal_x + 0.9 * height * normal_y + depth).clamp(min=0)
    facing = facing / (1 + 0.81 * (side**2 + height**2)).sqrt()
    light = _colour(tint + 1, 0.5)
    surface = _colour(hue, 0.65 + 0.3 * saturation) * (0.35 + 0.5 * facing)
    surface = surface + 0.35 * light * facing.clamp(max=1) ** 12
    spot = (-((across - 0.7 * side) ** 2 + (up - 0.7 * height) ** 2) / 0.7).exp()
    background = 0.4 * _colour(wall + 2, 0.7) + 0.45 * light * spot
    cover = ((1 - distance) * radius * size / 2 + 0.5).clamp(0, 1)  # a smooth edge
    return (background.lerp(surface, cover).clamp(0, 1) * 255).round().byte().numpy()


def _colour(hue, saturation):
    """Half of the colour circle as the hue runs over two units, so that its ends differ."""
    phases = torch.tensor([0, 2, 4]) * torch.pi / 3
    return 1 - saturation * (1 - (hue * torch.pi / 2 - phases).cos()) / 2
