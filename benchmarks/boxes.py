"""The ways in which a workload's boxes lie.

Each function takes a generator, the image's width and height, the number of images and the boxes
in each, and returns rows of x1, y1, x2, y2, one image after another. A volume has z after y.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Corners = NDArray[np.float64]
Size = NDArray[np.int_]


def _even(generator: Generator, size: Size, images: int, boxes: int) -> Corners:
    count = images * boxes
    root = np.exp(generator.uniform(np.log(24), np.log(600), (count, 1)))
    aspect = np.exp(generator.uniform(-np.log(3), np.log(3), (count, 1)))
    stretch = aspect ** np.array([0.5, -0.5])
    if len(size) == 3:
        stretch = np.hstack([stretch, 3 ** generator.uniform(-0.5, 0.5, (count, 1))])
    sides = np.minimum(root * stretch, size)
    near = generator.uniform(size=sides.shape) * (size - sides)
    return np.hstack([near, near + sides])


def _near_objects(generator: Generator, size: Size, boxes: int) -> Corners:
    """Proposals for one image of 2 to 12 objects: each edge is off by a normal 10% of the side."""
    objects = _even(generator, size, 1, int(generator.integers(2, 13)))
    chosen = generator.choice(objects, boxes)
    sides = np.tile(chosen[:, len(size) :] - chosen[:, : len(size)], 2)
    return np.clip(chosen + generator.normal(0, 0.1, chosen.shape) * sides, 0, np.tile(size, 2))


def _clustered(generator: Generator, size: Size, images: int, boxes: int) -> Corners:
    """As a trained proposal network gives: three quarters are near objects."""
    spread = boxes // 4
    parts = [
        (_near_objects(generator, size, boxes - spread), _even(generator, size, 1, spread))
        for _ in range(images)
    ]
    return np.vstack([generator.permutation(np.vstack(part)) for part in parts])


def _zero_padded(generator: Generator, size: Size, images: int, boxes: int) -> Corners:
    """As fixed shapes need: a quarter are near objects, and the rest are [0, 0, 0, 0]."""
    corners = np.zeros((images, boxes, 4))
    for image in corners:
        image[: boxes // 4] = _near_objects(generator, size, boxes // 4)
    return corners.reshape(-1, 4)


def _crowded(generator: Generator, size: Size, images: int, boxes: int) -> Corners:
    """All on one object."""
    return _equal(generator, size, images, boxes) + generator.normal(0, 8, (images * boxes, 4))


def _equal(generator: Generator, size: Size, images: int, boxes: int) -> Corners:
    return np.tile(np.concatenate([size / 2 - 100, size / 2 + 100]), (images * boxes, 1))


def _covering(generator: Generator, size: Size, images: int, boxes: int) -> Corners:
    return np.tile(np.concatenate([[0.0, 0.0], size]), (images * boxes, 1))


ARRANGEMENTS: dict[str, Callable[[Generator, Size, int, int], Corners]] = {
    "even": _even,
    "clustered": _clustered,
    "zero padded": _zero_padded,
    "crowded": _crowded,
    "equal": _equal,
    "covering": _covering,
}
