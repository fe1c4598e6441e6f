"""The benchmark's workloads, their inputs, and the least memory traffic that each needs."""

import dataclasses
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.boxes import ARRANGEMENTS

Floats = NDArray[np.float32]


@dataclasses.dataclass(frozen=True)
class Workload:
    """One call of an op.

    Attributes:
        image_size: Height and width, after a volume's depth.
        arrangement: Where the boxes lie: a name from `boxes.ARRANGEMENTS`.
        trains: Whether there is a backward pass.
        saves_argmax: Whether the forward pass is that of training.
        without: A CUDA kernel to switch off.
    """

    op: str
    images: int
    image_size: tuple[int, ...]
    strides: tuple[int, ...]
    channels: int
    boxes_per_image: int
    output_size: int
    sampling_ratio: int = 0
    aligned: bool = True
    mode: str = "avg"
    arrangement: str = "even"
    shuffled: bool = False
    dtype: str = "float32"
    channels_first: bool = False
    trains: bool = True
    saves_argmax: bool = False
    without: str | None = None

    @property
    def is_maximum(self) -> bool:
        return self.op in ("roi_pooling", "multilevel_roi_pooling") or self.mode == "max"

    @property
    def is_rotated(self) -> bool:
        return self.op.endswith("rotated")

    @property
    def map_shapes(self) -> list[tuple[int, ...]]:
        return [
            (self.images, *(math.ceil(side / stride) for side in self.image_size), self.channels)
            for stride in self.strides
        ]

    @property
    def output_shape(self) -> tuple[int, ...]:
        size = self.output_size
        channels = self.channels // size**2 if self.op.startswith("ps_") else self.channels
        return (self.images * self.boxes_per_image, *[size] * len(self.image_size), channels)


_SMALL, _LARGE, _PYRAMID = (600, 1000), (800, 1344), (4, 8, 16, 32)
_FPN = "multilevel_roi_align"
TRAINING = {
    "train_box": Workload(_FPN, 2, _LARGE, _PYRAMID, 256, 512, 7, 2, arrangement="clustered"),
    "train_mask": Workload(_FPN, 2, _LARGE, _PYRAMID, 256, 128, 14, 2, arrangement="zero padded"),
    "few_boxes": Workload(_FPN, 2, _LARGE, _PYRAMID, 256, 8, 14, 2),
    "mask_targets": Workload("roi_align", 128, _LARGE, (1,), 1, 1, 28, trains=False),
    "image_crops": Workload("roi_align", 1, (1080, 1920), (1,), 3, 64, 224, 1),
    "region_vectors": Workload("roi_align", 8, (1024, 1024), (16,), 1024, 32, 1),
    "pool_fine": Workload("roi_pooling", 2, _LARGE, (4,), 256, 256, 7),
    "pool_clustered": Workload(
        "roi_pooling", 2, _SMALL, (16,), 512, 128, 7, arrangement="clustered"
    ),
}
EVEN = {
    "pool_train": Workload("roi_pooling", 8, _SMALL, (16,), 512, 128, 7),
    "pool_test": Workload("roi_pooling", 1, _SMALL, (16,), 512, 2000, 7),
    "align_c4": Workload("roi_align", 2, _LARGE, (16,), 1024, 512, 14),
    "align_small": Workload("roi_align", 1, _LARGE, (16,), 256, 300, 7, 2),
    "fpn_box": Workload(_FPN, 8, _LARGE, _PYRAMID, 256, 512, 7),
    "fpn_mask": Workload(_FPN, 8, _LARGE, _PYRAMID, 256, 128, 14, 2),
}
MAIN = TRAINING | EVEN
_LARGEST = [name for name in EVEN if name != "align_small"]
_SAMPLE = ["pool_train", "align_small", "fpn_box"]
_CROWDED = {"arrangement": "crowded", "boxes_per_image": 1000}


def _vary(names: list[str], label: str, **changes: object) -> dict[str, Workload]:
    return {
        f"{name}, {label}": dataclasses.replace(MAIN[name], **changes)  # type: ignore[arg-type]
        for name in names
    }


GARDEN_OP = "model_garden.multilevel_crop_and_resize"
ONE_SAMPLE = _vary(
    ["fpn_box", "fpn_mask", "train_mask"], "one sample", op=GARDEN_OP, sampling_ratio=1
)
# What `tf.image.crop_and_resize` can compute.
CROPS = {"image_crops": MAIN["image_crops"]} | _vary(
    ["mask_targets", "align_small"], "one sample", sampling_ratio=1
)
HALF = _vary(_LARGEST, "float16", dtype="float16") | _vary(_LARGEST, "bfloat16", dtype="bfloat16")
TENFOLD = {
    f"{name}, 10x boxes": dataclasses.replace(
        MAIN[name], boxes_per_image=10 * MAIN[name].boxes_per_image
    )
    for name in _SAMPLE
}
UNUSUAL = (
    _vary(_SAMPLE, "channels first", channels_first=True)
    | _vary([*_SAMPLE, "pool_test"], "3 channels", channels=3)
    | _vary(_SAMPLE, "67 channels", channels=67)
    | _vary(["pool_train", "fpn_box"], "shuffled", shuffled=True)
    | _vary(["pool_test", "align_small"], "crowded", **_CROWDED)
    | _vary(["pool_test"], "crowded, 3 channels", **_CROWDED, channels=3)
    | {
        op: Workload(op, 1, _SMALL, (16,), 1029, 300, 7)
        for op in ("ps_roi_pooling", "ps_roi_align")
    }
    | _vary(["align_small"], "rotated", op="roi_align_rotated")
    | _vary(["align_small", "fpn_box"], "max mode", mode="max")
)
# Every op, with a fixed sampling where it has the choice.
_REARRANGED = {
    **{name: MAIN[name] for name in ("train_box", "train_mask", "align_small", "image_crops")},
    **_vary(["train_box"], "float16", dtype="float16"),
    **{name: UNUSUAL[name] for name in ("align_small, rotated", "align_small, max mode")},
    "ps_roi_align": dataclasses.replace(UNUSUAL["ps_roi_align"], sampling_ratio=2),
    "ps_roi_pooling": UNUSUAL["ps_roi_pooling"],
    **{name: MAIN[name] for name in ("pool_train", "pool_fine")},
}
ARRANGED = {
    f"{name}: {arrangement}": dataclasses.replace(workload, arrangement=arrangement)
    for name, workload in _REARRANGED.items()
    for arrangement in ("even", "clustered", "zero padded", "equal", "covering")
}
_VOLUME = Workload("roi_align_3d", 2, (512, 768, 768), (16,), 128, 256, 7, 2)
# The same map with boxes a quarter as long.
_SMALL_BOXES = dataclasses.replace(_VOLUME, image_size=(2048, 3072, 3072), strides=(64,))
VOLUMES = {
    f"{name}: {arrangement}": dataclasses.replace(workload, arrangement=arrangement)
    for name, workload in {"volume": _VOLUME, "volume, small boxes": _SMALL_BOXES}.items()
    for arrangement in ("even", "clustered")
}
_INTEGRATED = ["align_small", "align_c4"]
PRECISE = _vary(_INTEGRATED, "adaptive", sampling_ratio=0) | _vary(
    _INTEGRATED, "precise", op="precise_roi_pooling", sampling_ratio=0
)
PYRAMIDS = _vary(["train_box"], "pooling", op="multilevel_roi_pooling") | _vary(
    ["train_box"], "rotated", op="multilevel_roi_align_rotated"
)
_SAVING: dict[str, Any] = {"saves_argmax": True, "trains": False}
SAVING = _vary(["pool_train", "pool_clustered"], "saving the argmax", **_SAVING) | _vary(
    ["pool_train"], "float16, saving the argmax", dtype="float16", **_SAVING
)
ALL = MAIN | ONE_SAMPLE | CROPS | HALF | TENFOLD | UNUSUAL | ARRANGED | SAVING | VOLUMES | PRECISE
# Each CUDA kernel that a more general one could replace, and a workload that shows its worth.
SWITCHED_OFF = {
    f"{name}: without {kernel}": dataclasses.replace(ALL[name], without=kernel)
    for kernel, name in [
        ("sensitive_forward", "ps_roi_pooling"),
        ("large_bin_forward", "pool_fine"),
        ("one_sample_forward", "image_crops"),
        ("mean_forward", "train_mask"),
        *(("staged_pool_forward", name) for name in SAVING),
        ("pool_forward", "pool_test"),
        ("few_channel_backward", "image_crops"),
        ("product_backward", "align_c4, float16"),
    ]
}
ALL |= PYRAMIDS | SWITCHED_OFF


def _normal(shape: tuple[int, ...], seed: int) -> Floats:
    """Standard normal values, drawn in parallel, and the same for any number of threads."""
    values = np.empty(math.prod(shape), np.float32)
    chunk = 1 << 20

    def draw(start: int) -> None:
        generator = np.random.default_rng([seed, start])
        generator.standard_normal(dtype=np.float32, out=values[start : start + chunk])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(draw, range(0, values.size, chunk)))
    return values.reshape(shape)


def make_maps(workload: Workload) -> list[Floats]:
    return [_normal(shape, seed) for seed, shape in enumerate(workload.map_shapes)]


def make_upstream(workload: Workload) -> Floats:
    return _normal(workload.output_shape, seed=100)


def make_boxes(workload: Workload) -> Floats:
    """Rows of an image and two corners with x first; or, rotated, of image, cx, cy, w, h, angle."""
    generator = np.random.default_rng(0)
    count = workload.output_shape[0]
    arrange = ARRANGEMENTS[workload.arrangement]
    size = np.array(workload.image_size[::-1])
    corners = arrange(generator, size, workload.images, workload.boxes_per_image)
    if workload.is_rotated:
        near, far = corners[:, :2], corners[:, 2:]
        angles = generator.uniform(-np.pi, np.pi, (count, 1))
        if workload.arrangement == "equal":
            angles[:] = angles[0]
        corners = np.hstack([(near + far) / 2, far - near, angles])
    boxes = np.column_stack([np.arange(count) // workload.boxes_per_image, corners])
    if workload.shuffled:
        generator.shuffle(boxes)
    return boxes.astype(np.float32)


def choose_maps(workload: Workload, boxes: Floats) -> NDArray[np.intp]:
    """The index of the map that each upright box reads."""
    if len(workload.strides) == 1:
        return np.zeros(len(boxes), np.intp)
    root = np.sqrt((boxes[:, 3] - boxes[:, 1]) * (boxes[:, 4] - boxes[:, 2]))
    level = np.floor(4 + np.log2(np.maximum(root, 1) / 224) + 1e-6) - math.log2(workload.strides[0])
    return np.clip(level, 0, len(workload.strides) - 1).astype(np.intp)


def floor_bytes(workload: Workload) -> tuple[int, int]:
    """Forward: the output and each covered cell. Backward: the two gradients. In float32."""
    boxes = make_boxes(workload)
    covered = [np.zeros(shape[:-1], bool) for shape in workload.map_shapes]
    for box, index in zip(boxes, choose_maps(workload, boxes), strict=True):
        near, far = box[1:].reshape(2, -1)[:, ::-1] / workload.strides[index]
        spans = map(slice, np.floor(near).astype(int), np.ceil(far).astype(int))
        covered[index][(int(box[0]), *spans)] = True
    output = math.prod(workload.output_shape)
    read = sum(int(cells.sum()) for cells in covered) * workload.channels
    return 4 * (output + read), 4 * (output + sum(map(math.prod, workload.map_shapes)))
