"""Seeded masks and boxes, and their pasting by its definition."""

import numpy as np

_ODD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-42, 1e9, -1e9]


def draw(seed, longest=70, odd=False):
    """Masks, boxes and the image's size. Boxes may be tiny, huge, inverted or off the image."""
    random = np.random.default_rng(seed)
    count, size = random.integers(1, 6), random.integers(1, longest, 2)
    masks = random.random((count, *random.integers(1, 30, 2)), np.float32)
    near = random.uniform(-0.3, 1, (count, 2)) * size[::-1]
    sides = longest ** random.uniform(-0.3, 1.3, near.shape) * random.choice(
        [1, 1, 1, -1], near.shape
    )
    boxes = np.concatenate([near, near + sides], 1, dtype=np.float32)
    boxes = boxes.round() if seed % 2 else boxes
    for values, share in ((masks, 0.01), (boxes, 0.1)) if odd else ():
        where = random.random(values.shape) < share
        values[where] = random.choice(_ODD[: 3 if values is masks else None], where.sum())
    return masks, boxes, (int(size[0]), int(size[1]))


def paste(masks, boxes, size):
    """In float64, for finite masks and boxes. Each cell spreads as a tent, two cells wide."""

    def weights(start, end, pixels, cells):
        with np.errstate(all="ignore"):
            position = (np.arange(pixels) + 0.5 - start) / (end - start) * cells - 0.5
        return np.nan_to_num(np.maximum(1 - np.abs(position[..., None] - np.arange(cells)), 0))

    x1, y1, x2, y2 = np.split(np.float64(boxes), 4, -1)
    rows, columns = (
        weights(y1, y2, size[0], masks.shape[-2]),
        weights(x1, x2, size[1], masks.shape[-1]),
    )
    return rows @ np.float64(masks) @ columns.swapaxes(-1, -2)
