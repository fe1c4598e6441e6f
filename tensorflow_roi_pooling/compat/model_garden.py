"""Model Garden's pyramid extractor, as one op."""

import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.ops.extract import extract
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.stand_ins import grouped_boxes

__all__ = ["multilevel_crop_and_resize"]

_METHOD = "model_garden.multilevel_crop_and_resize"


@public("model_garden")
def multilevel_crop_and_resize(
    features: Mapping[Any, Any], boxes: Any, output_size: int = 7, sample_offset: float = 0.5
) -> tf.Tensor:
    """Samples each box once a bin, on the level that suits its size.

    Args:
        features: Maps `[N, H_l, W_l, C]` by their consecutive levels, such as "2", 2 or "P2", in
            any order. Level `l` has stride `2**l`.
        boxes: `[N, R, 4]`, as `(y1, x1, y2, x2)` in pixels. They get a gradient.
        output_size: The bins along each side.
        sample_offset: Where in its bin a sample lies, as a fraction of the bin.

    Returns:
        `[N, R, output_size, output_size, C]`, in the features' dtype.
    """
    by_level = _by_level(features)
    keywords = {
        "features": list(by_level.values()),
        "boxes": grouped_boxes(_METHOD, boxes, takes_16_bits=True),
        "output_size": output_size,
        "strides": [2.0**level for level in by_level],
        "sample_offset": sample_offset,
    }
    return extract(_METHOD, keywords | {"box_gradients": True})


def _by_level(features: Any) -> dict[int, Any]:
    """The maps, finest first."""
    if not isinstance(features, Mapping):
        raise TypeError(
            f"{_METHOD}: features must be a dict of maps, got {type(features).__name__}"
        )
    matches = [re.fullmatch(r"[A-Za-z_]*(\d\d?)", str(key)) for key in features]
    levels = [int(match[1]) for match in matches if match]
    if not levels or sorted(levels) != list(range(min(levels), min(levels) + len(features))):
        raise ValueError(
            f"{_METHOD}: the keys of features must be consecutive levels, such as '2', '3' and "
            f"'4', got {list(features)}"
        )
    maps = dict(zip(levels, features.values(), strict=True))
    return {level: maps[level] for level in sorted(maps)}
