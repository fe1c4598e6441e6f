"""Keras 3 layers, one for each op.

Importing this module registers them, so that `.keras` files load without `custom_objects`. It also
succeeds without Keras 3, since the ops need none; then asking for a layer raises ImportError.
"""

from typing import NoReturn

# ruff: noqa: F403, F405
__all__ = [
    "NMS",
    "CropAndResize",
    "CropAndResize3D",
    "MultilevelRoIAlign",
    "MultilevelRoIAlignRotated",
    "MultilevelRoIPooling",
    "NMSRotated",
    "PSRoIAlign",
    "PSRoIPooling",
    "PasteMasks",
    "PreciseRoIPooling",
    "RoIAlign",
    "RoIAlign3D",
    "RoIAlignRotated",
    "RoIPooling",
    "RotatedIoU",
]

try:
    from tensorflow_roi_pooling.python.layers.mask_layer import PasteMasks
    from tensorflow_roi_pooling.python.layers.nms_layer import NMS, NMSRotated, RotatedIoU
    from tensorflow_roi_pooling.python.layers.roi_layers import *
except ImportError as error:
    _failure = error

    def __getattr__(name: str) -> NoReturn:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        raise ImportError(
            f"{name} needs Keras 3: {_failure}. Run `pip install 'keras>=3'`, or call the "
            "functions of tensorflow_roi_pooling, which need no Keras."
        ) from _failure
