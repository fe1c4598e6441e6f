"""Candidates whose results depend on how ties and each class's cut are handled."""

import numpy as np


def candidates(seed, images=2, count=150, classes=4, columns=1, levels=None):
    """[N, K, columns, 4] boxes in clusters, and [N, K, C] scores, on a few `levels` if given."""
    random = np.random.default_rng(seed)
    centres = random.uniform(10, 90, (images, 40, 1, 2))[:, random.integers(40, size=count)]
    centres = centres + random.normal(0, 1.5, (images, count, columns, 2))
    halves = random.uniform(2, 6, centres.shape)
    scores = random.random((images, count, classes)) ** 4
    if levels:
        scores = np.ceil(scores * levels) / levels
    return np.float32(np.concatenate([centres - halves, centres + halves], 3)), np.float32(scores)
