"""Times the exports and the portable path beside their baselines, and prints one table.

On the CPU a time is the process's CPU time, because the runtimes differ in how many threads they
use. On the GPU it is wall time. The two sides of a row run in turns.
"""

import argparse
import dataclasses
import functools
import importlib.util
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks import wall_time, workloads
from benchmarks.contenders import tf_function
from benchmarks.detectors.libraries import load
from benchmarks.workloads import Workload
from tensorflow_roi_pooling.python.export import exporter, saved_model

Work = Callable[[], Any]
# Takes the maps, and boxes as `workloads.make_boxes` gives them.
Model = Callable[[list[tf.Tensor], tf.Tensor], tf.Tensor]

_HEAD = Workload("roi_align", 1, (600, 1000), (16,), 256, 300, 7, 1)
_POOLING = Workload("roi_pooling", 1, (600, 1000), (16,), 512, 300, 7)
_FEW = dataclasses.replace(_HEAD, channels=64, boxes_per_image=100, sampling_ratio=0)
_SCALED = {
    name: dataclasses.replace(_FEW, **changes)
    for name, changes in dict[str, dict[str, Any]](
        {
            "`roi_align`, one sample": {"sampling_ratio": 1},
            "`roi_align`, adaptive": {},
            "`roi_align`, adaptive maximum": {"mode": "max"},
            "`multilevel_roi_align`": {"op": "multilevel_roi_align", "strides": (8, 16, 32)},
            "`roi_align_rotated`": {"op": "roi_align_rotated"},
            "`roi_pooling`": {"op": "roi_pooling"},
            "`ps_roi_pooling`": {"op": "ps_roi_pooling", "channels": 1029},
            "`ps_roi_align`": {"op": "ps_roi_align", "channels": 1029},
            "`precise_roi_pooling`": {"op": "precise_roi_pooling"},
            "`roi_align_3d`": {
                "op": "roi_align_3d",
                "image_size": (256, 384, 384),
                "channels": 16,
                "output_size": 4,
            },
            "`crop_and_resize`": {"op": "crop_and_resize"},
        }
    ).items()
}
_FORMATS = {"savedmodel": "SavedModel", "tflite": "TFLite", "onnx": "ONNX"}
_QUEUED_CALLS = 8


class Row(NamedTuple):
    what: str
    baseline: str
    goal: float
    prepare: Callable[[Path], tuple[Work, Work]]
    """Gives ours and the baseline, once their results are known to be right."""
    clock: Callable[[Work], float]


def _our_op(workload: Workload, implementation: str = "native") -> Model:
    op, size, strides = getattr(roi, workload.op), workload.output_size, workload.strides
    options: dict[str, Any] = {"implementation": implementation}
    if "align" in workload.op:
        options["sampling_ratio"] = workload.sampling_ratio
    if workload.op.endswith("roi_align") and not workload.op.startswith("ps_"):
        options |= {"mode": workload.mode, "aligned": workload.aligned}

    def call(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        if workload.op == "crop_and_resize":
            relative = tf.gather(boxes, [2, 1, 4, 3], axis=1) / np.tile(workload.image_size, 2)
            return op(maps[0], relative, tf.cast(boxes[:, 0], tf.int32), (size, size), **options)
        if len(maps) > 1:
            return op(maps, boxes, size, strides=strides, **options)
        return op(maps[0], boxes, size, spatial_scale=1 / strides[0], **options)

    return call


def _samples(boxes: tf.Tensor, column: int, cells: int) -> tf.Tensor:
    """Where `_HEAD` samples along one axis: [boxes, bins]."""
    near, far = (boxes[:, n : n + 1] / _HEAD.strides[0] - 0.5 for n in (column, column + 2))
    middles = (np.arange(_HEAD.output_size, dtype=np.float32) + 0.5) / _HEAD.output_size
    return tf.minimum(tf.maximum(near + middles * (far - near), 0.0), cells - 1.0)


def _stock_crop(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
    _, height, width, _ = maps[0].shape
    y, x = _samples(boxes, 2, height) / (height - 1), _samples(boxes, 1, width) / (width - 1)
    ends = tf.stack([y[:, 0], x[:, 0], y[:, -1], x[:, -1]], 1)
    size = [_HEAD.output_size] * 2
    return tf.image.crop_and_resize(maps[0], ends, tf.cast(boxes[:, 0], tf.int32), size)


def _four_gathers(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
    _, height, width, channels = maps[0].shape

    def taps(column: int, cells: int) -> list[tuple[tf.Tensor, tf.Tensor]]:
        place = _samples(boxes, column, cells)
        near = tf.minimum(tf.floor(place), cells - 2.0)
        cell = tf.cast(near, tf.int32)
        return [(cell, 1.0 - (place - near)), (cell + 1, place - near)]

    rows, image = tf.reshape(maps[0], [-1, channels]), tf.cast(boxes[:, :1], tf.int32)
    columns = taps(1, width)
    parts = [
        tf.gather(rows, ((image * height + y) * width)[:, :, None] + x[:, None])
        * (down[:, :, None] * across[:, None])[..., None]
        for y, down in taps(2, height)
        for x, across in columns
    ]
    return functools.reduce(tf.add, parts)


def _after_a_convolution(model: Model) -> Model:
    shape = (1, 1, _HEAD.channels, _HEAD.channels)
    kernel = np.random.default_rng(0).normal(0, _HEAD.channels**-0.5, shape).astype(np.float32)
    return lambda maps, boxes: model([tf.nn.conv2d(maps[0], kernel, 1, "SAME")], boxes)


def _inputs(workload: Workload) -> dict[str, Any]:
    maps = {f"map{number}": x for number, x in enumerate(workloads.make_maps(workload))}
    return {"boxes": workloads.make_boxes(workload), **maps}


def _serve(model: Model, inputs: dict[str, Any], folder: Path, to: str | None) -> Any:
    """The model for any number of boxes, exported, or with no format as it was saved."""

    @tf.function(autograph=False)
    def serve(boxes: tf.Tensor, **maps: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"crops": model([maps[name] for name in sorted(maps)], boxes)}

    shapes = {name: x.shape for name, x in inputs.items()}
    shapes["boxes"] = (None, shapes["boxes"][1])
    specs = {name: tf.TensorSpec(shape, name=name) for name, shape in shapes.items()}
    path = Path(tempfile.mkdtemp(dir=folder), "model")
    tf.saved_model.save(tf.Module(), str(path), serve.get_concrete_function(**specs))
    original = saved_model.Model(path)
    if to:
        roi.export_model(path, path := path.with_suffix(f".{to}"), to=to, verbose=False)
    return exporter.FORMATS[to or "savedmodel"]().load(original, path)["serving_default"]


def _require_agreement(found: Any, expected: Any, share: float = 1.0) -> None:
    agreeing = float(tf.reduce_mean(tf.cast(tf.abs(found - expected) <= 1e-3, tf.float64)))
    if agreeing < share:
        raise AssertionError(f"only {agreeing:.3%} of the elements agree")


def _beside(
    workload: Workload, ours: Model, theirs: Model, to: str, their_format: str | None, folder: Path
) -> tuple[Work, Work]:
    inputs = _inputs(workload)
    first = functools.partial(_serve(ours, inputs, folder, to), inputs)
    second = functools.partial(_serve(theirs, inputs, folder, their_format), inputs)
    # crop_and_resize cannot clamp a box's outermost samples alone, so it moves the others too.
    _require_agreement(first()["crops"], second()["crops"], 0.8 if theirs is _CROP_HEAD else 1.0)
    return first, second


def _tenfold(workload: Workload, to: str, folder: Path) -> tuple[Work, Work]:
    many = _inputs(dataclasses.replace(workload, boxes_per_image=10 * workload.boxes_per_image))
    few = {**many, "boxes": many["boxes"][::10].copy()}
    run, native = (_serve(_our_op(workload), few, folder, each) for each in (to, None))
    _require_agreement(run(many)["crops"], native(many)["crops"])
    return functools.partial(run, many), functools.partial(run, few)


def _beside_model_garden(backward: bool, _: Path) -> tuple[Work, Work]:
    workload = dataclasses.replace(workloads.MAIN["fpn_box"], sampling_ratio=1, aligned=False)
    extract = tf_function.garden_extractor(
        workload, load("official.vision.ops.spatial_transform_ops")
    )

    def theirs(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        boxes = tf.reshape(tf.gather(boxes, [2, 1, 4, 3], axis=1), [workload.images, -1, 4])
        return extract(maps, boxes)

    *maps, upstream = map(tf.random.normal, [*workload.map_shapes, workload.output_shape])
    boxes = tf.identity(workloads.make_boxes(workload))

    def compiled(model: Model) -> Work:
        @tf.function(jit_compile=True, autograph=False)
        def run(maps: list[tf.Tensor], boxes: tf.Tensor, upstream: tf.Tensor) -> Any:
            output = model(maps, boxes)
            return [output, *(tf.gradients(output, maps, upstream) if backward else [])]

        return lambda: run(maps, boxes, upstream)

    ours, original = compiled(_our_op(workload, "portable")), compiled(theirs)
    for found, expected in zip(ours(), original(), strict=True):
        _require_agreement(found, expected, 0.99)  # Rounding moves a few boxes to another map.
    return ours, original


def _cpu_seconds(work: Work) -> float:
    begin = time.process_time()
    work()
    return time.process_time() - begin


def _gpu_seconds(work: Work) -> float:
    return wall_time.seconds_per_call(work, _QUEUED_CALLS)


_OUR_HEAD, _CROP_HEAD, _GATHER_HEAD = map(
    _after_a_convolution, (_our_op(_HEAD), _stock_crop, _four_gathers)
)


def _cpu_rows() -> Iterator[Row]:
    def row(what: str, baseline: str, goal: float, prepare: Any, *call: Any) -> Row:
        return Row(what, baseline, goal, functools.partial(prepare, *call), _cpu_seconds)

    formats = [to for to in _FORMATS if importlib.util.find_spec(exporter.FORMATS[to].runtime)]
    head, pooling = (_beside, _HEAD, _OUR_HEAD), (_beside, _POOLING, *[_our_op(_POOLING)] * 2)
    yield row(
        "SavedModel, one sample", "`crop_and_resize`", 1.5, *head, _CROP_HEAD, "savedmodel", None
    )
    if "tflite" in formats:
        yield row(
            "TFLite, one sample",
            "Four gathers",
            1.25,
            *head,
            _GATHER_HEAD,
            "tflite",
            "tflite",
        )
    for to in formats:
        if to != "onnx":
            yield row(f"{_FORMATS[to]}, `roi_pooling`", "The native kernel", 8, *pooling, to, None)
    for name, workload in _SCALED.items():
        for to in formats:
            yield row(
                f"{_FORMATS[to]}, 1000 boxes, {name}", "100 boxes", 12, _tenfold, workload, to
            )


def _gpu_rows() -> Iterator[Row]:
    for backward, passes in ((False, "forward"), (True, "forward and backward")):
        prepare = functools.partial(_beside_model_garden, backward)
        yield Row(
            f"Portable under XLA, `fpn_box`, {passes}", "Model Garden", 1.25, prepare, _gpu_seconds
        )


def _measure(row: Row) -> str:
    print(f"exports: {row.what}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        pair = row.prepare(Path(folder))
        rounds: list[list[float]] = []
        deadline = time.perf_counter() + 1
        while len(rounds) < 6 or time.perf_counter() < deadline:
            rounds.append([row.clock(work) for work in pair])
    ours, baseline = np.median(rounds[1:], axis=0) * 1e3
    cells = [row.what, f"{ours:.2f}", row.baseline, f"{baseline:.2f}", f"{ours / baseline:.2f}"]
    return f"| {' | '.join(cells)} | {row.goal:g} |"


def _table(devices: list[str], threads: int, only: str) -> str:
    """The rows whose names, after "exports: ", match `only`."""
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    rows = [*_cpu_rows()] if "cpu" in devices else []
    if "gpu" in devices and tf.config.list_physical_devices("GPU"):
        if importlib.util.find_spec("official"):
            rows += _gpu_rows()
        else:
            print("exports: no GPU rows, as Model Garden is not installed", file=sys.stderr)
    lines = [_measure(row) for row in rows if re.search(only, f"exports: {row.what}")]
    header = "| What | ms | Baseline | Its ms | Ratio | Goal, at most |\n" + "|---" * 6 + "|"
    return "\n".join(["### Exports and the portable path\n", header, *lines]) if lines else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports", description=__doc__)
    parser.add_argument("--device", nargs="+", choices=["cpu", "gpu"], default=["cpu", "gpu"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", default="", metavar="REGEX", help="only rows that match")
    options = parser.parse_args()
    print(_table(options.device, options.threads, options.only))


if __name__ == "__main__":
    main()
