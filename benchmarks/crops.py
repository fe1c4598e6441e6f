"""Times `crop_and_resize` and matterport's pyramid beside the code that they replace.

By default that is wall time, on the GPU if there is one, and `crop_sweep` follows on the CPU. With
--kernels it is the time of `crop_and_resize`'s kernels, from Nsight Compute: TensorFlow's op waits
for the host, so no queue can time it.
"""

import argparse
import csv
import ctypes
import functools
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks import crop_sweep, wall_time, workloads
from benchmarks.workloads import Workload
from tensorflow_roi_pooling import compat

# Takes the maps, and [N, R, 4] boxes with y first.
Extractor = Callable[[Sequence[tf.Tensor], tf.Tensor], tf.Tensor]
Work = Callable[[], list[tf.Tensor]]

_CALLS_AT_ONCE = 10
_PROFILED_CALLS = 3
_FLUSH_FLOATS = 64 << 20


def _crops(workload: Workload) -> list[Extractor]:
    indices = np.repeat(np.arange(workload.images, dtype=np.int32), workload.boxes_per_image)
    size = (workload.output_size,) * 2

    def extract(crop: Any, maps: Sequence[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        return crop(maps[0], tf.reshape(boxes, [-1, 4]), indices, size)

    return [
        functools.partial(extract, op) for op in (roi.crop_and_resize, tf.image.crop_and_resize)
    ]


def _matterport(workload: Workload) -> list[Extractor]:
    size = (workload.output_size,) * 2
    meta = tf.constant([[0, 0, 0, 0, *workload.image_size]] * workload.images, tf.float32)

    def fused(maps: Sequence[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        return compat.matterport.pyramid_roi_align([boxes, meta, *maps], size)

    def level_by_level(maps: Sequence[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        boxes = tf.reshape(boxes, [-1, 4])
        area = tf.reduce_prod((boxes[:, 2:] - boxes[:, :2]) * meta[0, 4:6], axis=1)
        octaves = tf.round(tf.math.log(tf.sqrt(area) / 224) / np.log(2))
        levels = tf.clip_by_value(octaves + 2, 0, 3)
        rows = [tf.where(levels == level)[:, 0] for level in range(len(maps))]
        crops = [
            tf.image.crop_and_resize(
                tensor,
                tf.gather(boxes, own),
                tf.cast(own // workload.boxes_per_image, "int32"),
                size,
            )
            for tensor, own in zip(maps, rows, strict=True)
        ]
        return tf.gather(tf.concat(crops, 0), tf.argsort(tf.concat(rows, 0)))

    return [fused, level_by_level]


class Comparison(NamedTuple):
    original: str
    extractors: Callable[[Workload], list[Extractor]]
    """Ours, then the original."""
    workloads: Sequence[str]
    passes: Sequence[str]


# What each pass returns. TensorFlow prunes the rest.
_PASSES = {
    "forward": lambda output, to_maps, to_boxes: [output],
    "gradient to the maps": lambda output, to_maps, to_boxes: to_maps(),
    "gradient to the boxes": lambda output, to_maps, to_boxes: to_boxes(),
    "forward and backward": lambda output, to_maps, to_boxes: [output, *to_maps()],
}
_CROPS = Comparison("crop_and_resize", _crops, ["align_small", "image_crops"], list(_PASSES)[:3])
_MATTERPORT = Comparison("matterport", _matterport, ["fpn_box"], ["forward and backward"])


def _make_inputs(workload: Workload) -> list[Any]:
    boxes = workloads.make_boxes(workload)[:, [2, 1, 4, 3]].reshape(workload.images, -1, 4)
    boxes /= np.tile(workload.image_size, 2)
    shapes = [*workload.map_shapes, workload.output_shape]
    *maps, upstream = (tf.random.normal(shape) for shape in shapes)
    return [maps, tf.identity(boxes), upstream]


def _make_work(extract: Extractor, pass_name: str, inputs: list[Any]) -> Work:
    @tf.function(autograph=False)
    def run(maps: list[tf.Tensor], boxes: tf.Tensor, upstream: tf.Tensor) -> Any:
        output = tf.reshape(extract(maps, boxes), upstream.shape)
        gradients = [functools.partial(tf.gradients, output, to, upstream) for to in (maps, boxes)]
        return _PASSES[pass_name](output, *gradients)

    return lambda: run(*inputs)


def _check(name: str, ours: Work, original: Work) -> None:
    """Rounding moves a few samples across an edge, which changes some of a box's gradient."""
    for actual, expected in zip(ours(), original(), strict=True):
        limit = (5e-2 if "boxes" in name else 1e-3) * tf.maximum(tf.math.reduce_std(expected), 1.0)
        share = float(tf.reduce_mean(tf.cast(tf.abs(actual - expected) <= limit, tf.float32)))
        if share < (0.9 if "boxes" in name else 0.99):
            raise AssertionError(f"{name}: only {share:.1%} of the elements agree")


def _rows(only: str, *comparisons: Comparison) -> Iterator[tuple[str, list[Work]]]:
    for comparison in comparisons:
        for name in comparison.workloads:
            if re.search(only, title := f"{comparison.original} | `{name}`"):
                inputs = _make_inputs(workloads.MAIN[name])
                extractors = comparison.extractors(workloads.MAIN[name])
                for pass_name in comparison.passes:
                    pair = [_make_work(each, pass_name, inputs) for each in extractors]
                    _check(row := f"{title} | {pass_name}", *pair)
                    yield row, pair


def _wall_seconds(pair: list[Work]) -> list[float]:
    """The median of each, taken in turns."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + 0.3
    while len(rounds) < 9 or time.perf_counter() < deadline:
        rounds.append([wall_time.seconds_per_call(work, _CALLS_AT_ONCE) for work in pair])
    return np.median(rounds, axis=0).tolist()


def _run_for_profiler(only: str) -> None:
    """Prints each row's name. Each call starts from a flushed L2, and a marker follows it."""
    driver, flushed = ctypes.CDLL("libcuda.so.1"), tf.zeros([_FLUSH_FLOATS])
    cell, box = tf.ones([1, 1, 1, 1]), tf.zeros([1, 6])
    for name, pair in _rows(only, _CROPS):
        print(name, flush=True)
        for work in pair * _PROFILED_CALLS:
            tf.negative(flushed)
            tf.test.experimental.sync_devices()
            if driver.cuProfilerStart():
                raise RuntimeError("cuProfilerStart failed")
            work()
            roi.roi_align_rotated(cell, box, 1)
            tf.test.experimental.sync_devices()
            driver.cuProfilerStop()


def read_profile(text: str) -> list[list[float]]:
    """Each row's two medians, in seconds, from the profiler's CSV."""
    kernels = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    calls = [
        sum(float(kernel["Metric Value"].replace(",", "")) for kernel in group) * 1e-9
        for is_marker, group in itertools.groupby(
            kernels, lambda k: "DirectKernel" in k["Kernel Name"]
        )
        if not is_marker
    ]
    step = 2 * _PROFILED_CALLS
    rows = [calls[first : first + step] for first in range(0, len(calls), step)]
    return [[statistics.median(row[side::2]) for side in (0, 1)] for row in rows]


def _kernel_seconds(only: str) -> Iterator[tuple[str, list[float]]]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "kernels.csv"
        command = ["ncu", "--csv", f"--log-file={log}", "--metrics=gpu__time_duration.sum"]
        command += ["--print-units=base", "--profile-from-start=off"]
        command += ["--cache-control=none", "--clock-control=none"]
        command += [sys.executable, "-m", "benchmarks.crops", "--profiled", f"--only={only}"]
        names = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return zip(names.splitlines(), read_profile(log.read_text()), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crops", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="of an original or a workload")
    parser.add_argument("--kernels", action="store_true", help="time the GPU's kernels, with ncu")
    parser.add_argument("--profiled", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.profiled:
        return _run_for_profiler(options.only)
    if options.kernels:
        rows, unit = _kernel_seconds(options.only), "kernel µs"
    else:
        pairs = _rows(options.only, _CROPS, _MATTERPORT)
        rows, unit = ((name, _wall_seconds(pair)) for name, pair in pairs), "wall µs"
    print(f"| Original | Workload | Pass | Ours, {unit} | Original, {unit} | Speed-up |")
    print("|---" * 6 + "|")
    for name, (ours, original) in rows:
        print(f"| {name} | {ours * 1e6:.1f} | {original * 1e6:.1f} | {original / ours:.2f} |")
    if not options.kernels:
        crop_sweep.report(options.only)
    return None


if __name__ == "__main__":
    main()
