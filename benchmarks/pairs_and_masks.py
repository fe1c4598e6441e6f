"""Times `rotated_iou` and `paste_masks`, and prints the tables."""

import argparse
import os
import re
from typing import Any

import numpy as np

from benchmarks import cuda, direct
from benchmarks.measure import isolated
from benchmarks.nms import workloads
from benchmarks.nms.measure import median_seconds
from benchmarks.tables import show, table

_IMAGE_SIZE = (800, 1333)
_NAMES = ("rotated_iou", "paste_masks")


def _anchors_and_objects() -> tuple[Any, Any]:
    """20 anchors at each of 100 x 100 places, and 100 objects of 16 to 128 pixels a side."""
    random, centers = np.random.default_rng(0), (np.arange(100) + 0.5) * 10.24
    grid = np.meshgrid(centers, centers, [16, 32, 64, 128], np.arange(5) * np.pi / 5, indexing="ij")
    y, x, size, angle = grid
    anchors = np.stack([x, y, size * 2**0.5, size / 2**0.5, angle], -1).reshape(1, -1, 5)
    near, sides = random.uniform(0, 900, (1, 100, 2)), 16 * 8 ** random.random((1, 100, 2))
    return np.float32(anchors), workloads.rotated(random, np.concatenate([near, near + sides], -1))


def _masks_and_boxes() -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    boxes = workloads.anywhere(random, 100) / 1024 * np.tile(_IMAGE_SIZE[::-1], 2)
    return random.random((100, 28, 28), np.float32), np.float32(boxes)


def _on_gpu(name: str) -> list[float]:
    """The kernels' device time, and the floor: what a copy takes to move the result."""
    cuda.start()
    if name == "rotated_iou":
        cpu, gpu = (direct.rotated_iou(*_anchors_and_objects(), x) for x in (False, True))
    else:
        cpu, gpu = (direct.paste_masks(*_masks_and_boxes(), _IMAGE_SIZE, x) for x in (False, True))
    cpu.run()
    gpu.run()
    np.testing.assert_array_equal(gpu.result(), expected := cpu.result())
    return [median_seconds(gpu.run, is_queued=True), expected.nbytes / cuda.copy_bandwidth()]


def _on_cpu(name: str) -> list[float]:
    """The wall time of our op, and of what users had without it."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import tensorflow as tf

    import tensorflow_roi_pooling as roi

    def through_a_crop(masks: Any, boxes: Any) -> Any:
        near, far = tf.split(boxes[:, ::-1] / (_IMAGE_SIZE * 2), 2, 1)[::-1]
        corners = tf.concat([-near, 1 - near], 1) / tf.tile(far - near, [1, 2])
        crops = roi.crop_and_resize(masks[..., None], corners, tf.range(100), _IMAGE_SIZE)
        return crops[..., 0] >= 0.5

    ways: Any = [lambda masks, boxes: roi.paste_masks(masks, boxes, _IMAGE_SIZE), through_a_crop]
    arrays = _masks_and_boxes()
    if name == "rotated_iou":
        ways = [roi.rotated_iou, lambda *x: roi.rotated_iou(*x, implementation="portable")]
        arrays = _anchors_and_objects()

    def seconds(way: Any) -> float:
        function, inputs = tf.function(way, autograph=False), [*map(tf.constant, arrays)]
        function(*inputs)
        return median_seconds(lambda: function(*inputs), is_queued=False)

    with tf.device("cpu"):
        return list(map(seconds, ways))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.pairs_and_masks", description=__doc__
    )
    parser.add_argument("--device", nargs="+", choices=["cpu", "gpu"], default=["gpu", "cpu"])
    parser.add_argument("--only", default="", metavar="REGEX", help="only workloads that match")
    options = parser.parse_args()
    names = [name for name in _NAMES if re.search(options.only, name)]
    if "gpu" in options.device and isolated(cuda.describe)[1]:
        times = {name: isolated(_on_gpu, name) for name in names}
        rows = [
            [f"`{name}`", show([ours], 1e6), show([floor], 1e6), show([ours / floor])]
            for name, (ours, floor) in times.items()
        ]
        header = ["Workload", "Ours, µs", "Floor, µs", "Ours over floor"]
        print(table("GPU, rotated IoU and masks", header, rows), end="\n\n")
    if "cpu" in options.device:
        times = {name: isolated(_on_cpu, name) for name in names}
        rows = [
            [f"`{name}`", show([ours], 1e3), show([other], 1e3), show([other / ours])]
            for name, (ours, other) in times.items()
        ]
        header = ["Workload", "Ours, ms", "Without the kernel, ms", "Speed-up"]
        print(table("CPU, rotated IoU and masks", header, rows), end="\n\n")


if __name__ == "__main__":
    main()
