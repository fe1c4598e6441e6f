"""The suppressions that are timed, on scored boxes like those of trained detectors."""

import dataclasses
from typing import Any

import numpy as np

from benchmarks.workloads import Floats

_IMAGE_SIDE = 1024
_OBJECTS = 7
_OPTIONS_OF_SHAPES: dict[str, Any] = {
    "upright": {},
    "rotated": {"rotated": True},
    "volume": {"box_format": "zyxzyx"},
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """One call.

    Attributes:
        on_objects: The share of the boxes that lie on an object.
        arrangement: "scene", or one of the bad `ARRANGEMENTS`.
        shape: "upright", "rotated" by random angles, or "volume".
    """

    images: int
    boxes: int
    classes: int
    on_objects: float
    iou_threshold: float
    score_threshold: float
    keeps: int
    soft_sigma: float = 0.0
    arrangement: str = "scene"
    shape: str = "upright"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of `roi.nms`, where `rotated` stands for `roi.nms_rotated`."""
        options = {"iou_threshold": self.iou_threshold, "score_threshold": self.score_threshold}
        options |= _OPTIONS_OF_SHAPES[self.shape]
        return options | ({"soft_sigma": self.soft_sigma} if self.soft_sigma else {})


MAIN = {
    "proposals": Workload(1, 6000, 1, 0.5, 0.7, 0.01, 1000),
    "level_proposals": Workload(4, 2000, 1, 0.5, 0.7, 0.01, 1000),
    "detections": Workload(1, 1000, 80, 0.5, 0.5, 0.05, 100),
    "yolo": Workload(8, 8400, 80, 0.02, 0.5, 0.05, 100),
    "retinanet": Workload(8, 49104, 80, 0.01, 0.5, 0.05, 100),
    "yolo_scoring": Workload(8, 8400, 80, 0.02, 0.7, 0.001, 300),
    "proposals, soft": Workload(1, 6000, 1, 0.5, 0.7, 0.01, 1000, soft_sigma=0.5),
    "proposals, rotated": Workload(1, 6000, 1, 0.5, 0.7, 0.01, 1000, shape="rotated"),
    "proposals, volumes": Workload(1, 6000, 1, 0.5, 0.7, 0.01, 1000, shape="volume"),
}
ARRANGEMENTS = ("equal boxes", "no overlap", "equal scores", "no candidate")
ARRANGED = {
    f"{name}: {arrangement}": dataclasses.replace(MAIN[name], arrangement=arrangement)
    for name in ("proposals", "yolo")
    for arrangement in ARRANGEMENTS
}
TENFOLD = {
    f"{name}, 10x boxes": dataclasses.replace(workload, boxes=10 * workload.boxes)
    for name, workload in (MAIN | ARRANGED).items()
    if name != "retinanet"
}
ALL = MAIN | ARRANGED | TENFOLD


def anywhere(random: np.random.Generator, count: int, axes: int = 2) -> Any:
    """Each side is log-uniform from 4% to 60% of the image's."""
    sides = np.exp(random.uniform(np.log(0.04), np.log(0.6), (count, axes))) * _IMAGE_SIDE
    near = (_IMAGE_SIDE - sides) * random.random(sides.shape)
    return np.concatenate([near, near + sides], axis=1)


def _scene(random: np.random.Generator, workload: Workload) -> tuple[Any, Any]:
    """One image's boxes and logits. A box on an object scores high, in that object's class."""
    count, classes = workload.boxes, workload.classes
    axes = 3 if workload.shape == "volume" else 2
    objects = anywhere(random, _OBJECTS, axes)
    labels = random.integers(classes, size=_OBJECTS)
    hits = random.random(count) < workload.on_objects
    targets = random.integers(_OBJECTS, size=count)
    sides = np.tile((objects[:, axes:] - objects[:, :axes])[targets], 2)
    boxes = (objects[targets] + sides * random.normal(0, 0.1, sides.shape)).clip(0, _IMAGE_SIDE)
    boxes[~hits] = anywhere(random, count, axes)[~hits]
    if classes == 1:
        return boxes, random.normal(5 * hits - 3, 1.5)[:, None]
    logits = random.normal(-7, 1.3, (count, classes))
    logits[hits, labels[targets[hits]]] = random.normal(0.5, 1.5, np.count_nonzero(hits))
    return boxes, logits


def rotated(random: np.random.Generator, corners: Any) -> Floats:
    """Turns each box about its centre, by any angle."""
    near, far = np.split(corners, 2, -1)
    angles = random.uniform(-np.pi, np.pi, (*near.shape[:-1], 1))
    return np.concatenate([(near + far) / 2, far - near, angles], -1, dtype=np.float32)


def make_inputs(workload: Workload) -> tuple[Floats, Floats]:
    """Boxes [images, boxes, columns], y first, and scores [images, boxes, classes]."""
    random = np.random.default_rng(0)
    scenes = [_scene(random, workload) for _ in range(workload.images)]
    boxes = np.array([corners for corners, _ in scenes], np.float32)
    scores = np.array([1 / (1 + np.exp(-logits)) for _, logits in scenes], np.float32)
    if workload.arrangement == "equal boxes":
        boxes[:] = (100, 100, 300, 300)
    elif workload.arrangement == "no overlap":
        cells = np.stack(np.divmod(np.arange(workload.boxes), 256), axis=1)
        boxes[:] = np.concatenate([cells, cells + 1], axis=1)
    elif workload.arrangement == "equal scores":
        scores[:] = 0.5
    elif workload.arrangement == "no candidate":
        scores *= workload.score_threshold / 2
    return rotated(random, boxes) if workload.shape == "rotated" else boxes, scores
