"""The rows of the table: each detector, and the ways in which it is run."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from benchmarks.detectors import matterport, model_garden, object_detection


class Way(NamedTuple):
    name: str
    xla: str  # "whole", "clusters" or "none".
    is_enabled: bool = False
    settings: Mapping[str, Any] = {}  # For the builder.


class Case(NamedTuple):
    name: str
    build: Callable[..., Any]
    side: int
    images: int
    policy: str
    ways: tuple[Way, ...]
    """The first is as it ships, to which the others are compared."""


_SHIPS, _ENABLED = "as it ships", "`roi.enable()`"
_COMPILED = (Way(_SHIPS, "whole"), Way(_ENABLED, "whole", True))
_BATCHED = Way(
    'stock, `nms_version="batched"`, XLA\'s clusters', "clusters", False, {"nms_version": "batched"}
)
_UNCOMPILED = (
    Way(_SHIPS, "none"),
    Way("stock, XLA's clusters", "clusters"),
    Way(_ENABLED, "none", True),
    Way(f"{_ENABLED}, under XLA", "whole", True),
)
_garden = functools.partial(Case, policy="mixed_float16", ways=(*_COMPILED, _BATCHED))
_older = functools.partial(Case, images=1, policy="float32", ways=_UNCOMPILED)

CASES = (
    _garden("Model Garden's Mask R-CNN, 1 image", model_garden.mask_rcnn, 1024, 1),
    _garden("Its training step, 4 images", model_garden.training_step, 1024, 4, ways=_COMPILED),
    _garden("Model Garden's RetinaNet, 8 images", model_garden.retinanet, 640, 8),
    _older("matterport's Mask R-CNN, 1 image", matterport.mask_rcnn, 1024),
    _older("The Object Detection API's Mask R-CNN, 1 image", object_detection.mask_rcnn, 1024),
)
