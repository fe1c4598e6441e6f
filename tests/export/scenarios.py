"""Random exports, each drawn from a seed: an op, a form of boxes, sizes and a format.

`python -m tests.export.scenarios` checks one seed after another, for as long as it is told to.
"""

import argparse
import dataclasses
import functools
import itertools
import math
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling import compat
from tests.export import models

STRIDE = 16
TARGETS = {
    "savedmodel": ("savedmodel", {}),
    "savedmodel without XLA": ("savedmodel", {"xla": False}),
    "tflite": ("tflite", {}),
    "int8": ("tflite", {}),
    "onnx": ("onnx", {}),
    "onnx without RoI nodes": ("onnx", {"roi_nodes": False}),
}
FORMS = ("column", "indices", "one image", "grouped", "masked", "selected", "ragged")
SEVERAL = {"batch": 3, "boxes": 7, "depth": 4, "height": 40, "width": 40, "channels": 5}

_SCALED = {"spatial_scale": [1 / STRIDE]}
_PYRAMID = {"strides": [(STRIDE, 2 * STRIDE)], "canonical_size": [100]}
_SAMPLED = {"sampling_ratio": [0, 1, 1, 2]}
_ALIGNED = {**_SAMPLED, "aligned": [True, False]}
_FORMATTED = {"box_format": ["xyxy", "yxyx", "center_xywh"]}
_ALIGN = {**_ALIGNED, **_FORMATTED, "mode": ["avg", "avg", "max"]}
_ROTATED = {**_ALIGNED, "clockwise": [False, True]}
_CROP = {"method": ["bilinear", "nearest"], "extrapolation_value": [0.0, 0.5]}
OPS = {
    "roi_pooling": {**_SCALED, **_FORMATTED, "return_argmax": [False, False, True]},
    "roi_align": {**_SCALED, **_ALIGN},
    "multilevel_roi_align": {**_PYRAMID, **_ALIGN},
    "roi_align_rotated": {**_SCALED, **_ROTATED},
    "multilevel_roi_pooling": {**_PYRAMID, **_FORMATTED},
    "multilevel_roi_align_rotated": {**_PYRAMID, **_ROTATED},
    "ps_roi_pooling": _SCALED,
    "ps_roi_align": {**_SCALED, **_SAMPLED},
    "precise_roi_pooling": _SCALED,
    "roi_align_3d": {**_SCALED, **_ALIGNED},
    "crop_and_resize": _CROP,
    "crop_and_resize_3d": {**_CROP, "method": ["trilinear", "nearest"]},
    "stock crop_and_resize": _CROP,
    "model_garden": {"sample_offset": [0.5, 0.0]},
    "object_detection": {"num_samples_per_cell_y": [1, 2], "align_corners": [False, True]},
    "matterport": {},
}
"""The values that each option may take."""

_DETECTORS = {"model_garden": 2, "object_detection": 2, "matterport": 4}  # Their numbers of maps.
_DTYPES = {op: ["uint8", "bool"] for op in ("roi_align", "crop_and_resize")}
_LOOPING_OPS = ("multilevel_roi_pooling", "ps_roi_pooling", "precise_roi_pooling")


@dataclasses.dataclass
class Scenario:
    seed: int
    target: str
    op: str
    options: dict
    form: str
    output_size: tuple
    known: dict
    """The sizes that the signature fixes."""
    dtype: str
    size_is_input: bool
    may_be_empty: bool
    """Whether a map may have a size of 0."""

    @property
    def sides(self):
        return ("depth", "height", "width")[-len(self.output_size) :]

    def inputs(self, random, sizes):
        """Maps of noise from 0 to 1, and boxes that lie inside, across the edge and outside."""
        batch, sides = sizes["batch"], [sizes[name] for name in self.sides]
        channels = sizes["channels"] * (math.prod(self.output_size) if "ps_" in self.op else 1)
        inputs = {}
        for level in range(_DETECTORS.get(self.op, len(self.options.get("strides", [1])))):
            values = random.random((batch, *(-(-x // 2**level) for x in sides), channels), "f")
            other = {"uint8": np.uint8(values * 255), "bool": values > 0.5}
            inputs[f"map{level}"] = other.get(self.dtype, values)

        is_grouped = self.form in ("grouped", "masked")
        rows = (batch, sizes["boxes"]) if is_grouped else (sizes["boxes"],)
        near, length = (random.uniform(*x, (*rows, len(sides))) for x in [(-0.1, 0.8), (0.05, 0.6)])
        extent = STRIDE * np.maximum(sides, 1)
        if "crop" in self.op or self.op in ("object_detection", "matterport"):
            columns = [near, near + length]
        elif self.op == "model_garden":  # It extrapolates before the map, which magnifies errors.
            columns = [abs(near) * extent, (abs(near) + length) * extent]
        elif "rotated" in self.op:
            columns = [
                near * extent[::-1],
                length * extent[::-1],
                random.uniform(-4, 4, (*rows, 1)),
            ]
        else:
            columns = [near * extent[::-1], (near + length) * extent[::-1]]
        may_pad = not self.op.startswith("stock") and self.form != "ragged"
        images = random.integers(-may_pad, max(batch, 1 - may_pad), rows, np.int32)
        if self.form in ("column", "selected"):
            columns.insert(0, images[:, None])
        inputs["boxes"] = np.concatenate(columns, -1, dtype=np.float32)

        if self.form == "indices":
            inputs["indices"] = images
        if self.form == "ragged":
            inputs["splits"] = np.searchsorted(np.sort(images), np.arange(batch + 1))
        if self.form in ("masked", "selected"):
            inputs["mask"] = random.random(rows) < 0.7
        if self.op == "object_detection":
            inputs["levels"] = random.integers(0, 2, rows, np.int32)
        if self.op == "matterport":
            inputs["meta"] = np.full((batch, 14), 640, np.float32)
        if self.size_is_input:
            inputs["size"] = np.int32(self.output_size)
        return inputs

    def serve(self, **inputs):
        maps = [inputs[name] for name in sorted(inputs) if name.startswith("map")]
        if self.target != "int8":
            outputs = tf.nest.flatten(self._call(maps, **inputs))
            return dict(zip(["crops", "argmax"], outputs, strict=False))
        eye = np.eye(maps[0].shape[-1], dtype=np.float32)[None, None]
        if len(self.sides) == 2:
            maps = [tf.nn.conv2d(each, eye, 1, "SAME") for each in maps]
        crops = tf.nest.flatten(self._call(maps, **inputs))[0]
        channels = crops.shape[-1]
        # Rows of 0 and 1 give this layer its range, whatever the boxes read in calibration.
        rows = tf.concat([tf.reshape(crops, [-1, channels]), [[0] * channels, [1] * channels]], 0)
        return {"crops": rows @ np.eye(channels, dtype=np.float32)}

    def _call(self, maps, boxes, mask=None, indices=None, splits=None, **others):
        size, options = others.get("size", self.output_size), self.options
        if self.op == "model_garden":
            maps = dict(zip(["4", "5"], maps, strict=True))
            return compat.model_garden.multilevel_crop_and_resize(maps, boxes, size[0], **options)
        if self.op == "object_detection":
            function = compat.object_detection.multilevel_roi_align
            return function(maps, boxes, others["levels"], size, **options)
        if self.op == "matterport":
            return compat.matterport.pyramid_roi_align([boxes, others["meta"], *maps], size)
        function = tf.image.crop_and_resize if "stock" in self.op else getattr(roi, self.op)
        if "crop" in self.op:
            return function(maps[0], boxes, indices, size, **options)
        if self.form == "selected":
            boxes, mask = tf.boolean_mask(boxes, mask), None
        if self.form == "ragged":
            boxes = tf.RaggedTensor.from_row_splits(boxes, splits, validate=False)
        features = maps if "strides" in options else maps[0]
        found = function(features, boxes, size, box_indices=indices, box_mask=mask, **options)
        return tf.nest.map_structure(lambda x: getattr(x, "flat_values", x), found)

    def sizes(self, choose):
        """The known sizes, and `choose(name)` for each of the others."""
        sizes = {name: self.known.get(name, choose(name)) for name in SEVERAL}
        if self.form == "one image":
            sizes["batch"] = 1
        if "batch" not in self.known and sizes["boxes"] and self.form not in ("grouped", "masked"):
            sizes["batch"] = max(sizes["batch"], 1)
        return sizes


def _size(random, name, may_be_empty):
    """0 is common for the boxes, and rare for the maps."""
    if random.random() < (0.2 if name == "boxes" else 0.04 * may_be_empty):
        return 0
    return 1 if random.random() < 0.3 else int(random.integers(2, SEVERAL[name] + 1))


def draw(seed):
    """Neighbouring seeds go through the ops and the targets in turn."""
    random = np.random.default_rng(seed)

    def pick(values):
        return values[random.integers(len(values))]

    op = list(OPS)[seed % len(OPS)]
    target = list(TARGETS)[(seed % len(OPS) + seed // len(OPS)) % len(TARGETS)]
    options = {name: pick(values) for name, values in OPS[op].items()}
    form = "grouped" if op in _DETECTORS else "indices" if "crop" in op else pick(FORMS)
    if op not in _DETECTORS and "stock" not in op:
        options["implementation"] = pick(["native"] * 5 + ["portable"])
    output_size = tuple(pick([1, 1, 2, 3]) for _ in range(3 if "3d" in op else 2))
    # A layer has no meaning on an empty map, and TensorFlow's crop refuses one.
    may_be_empty = target != "int8" and "stock" not in op
    known = {name: _size(random, name, may_be_empty) for name in SEVERAL if random.random() < 0.5}
    if known.get("batch") == 0:
        known["boxes"] = 0
    if form == "one image":
        known["batch"] = 1
    known_counts = [known.get("boxes"), known.get("channels")]
    if target == "tflite" and None not in known_counts and 0 in known_counts:
        del known["channels"]  # LiteRT cannot return an output that is an empty constant.
    if target == "int8":  # Layers need their channels, and calibration cannot have a loop.
        known.setdefault("channels", 2)
        if op == "roi_pooling":
            known = {"height": 9, "width": 30, **known}
        if "sampling_ratio" in options:
            options["sampling_ratio"] = max(options["sampling_ratio"], 1)
    dtype = "float32" if target == "int8" else pick(["float32", *_DTYPES.get(op, [])])
    size_is_input = "crop" in op and random.random() < 0.3
    return Scenario(
        seed, target, op, options, form, output_size, known, dtype, size_is_input, may_be_empty
    )


def check(scenario, folder):
    """Exports the scenario, and compares the export with the original at sizes of each kind."""
    random = np.random.default_rng([scenario.seed, 1])
    is_int8 = scenario.target == "int8"

    def inputs_at(choose):
        return scenario.inputs(random, scenario.sizes(choose))

    several, ones = inputs_at(SEVERAL.get), inputs_at(lambda name: 1)
    shapes = {
        name: [a if a == b else None for a, b in zip(x.shape, ones[name].shape, strict=True)]
        for name, x in several.items()
    }
    specs = models.specs_of(several, **shapes)
    original = models.save(folder / "model", scenario.serve, specs)

    to, options = TARGETS[scenario.target]
    if is_int8:
        options = {"representative_dataset": [_extreme(several, x) for x in (0, 1)]}
    try:
        run = models.load(models.exported(folder / "model", to, verbose=False, **options))
    except roi.ExportError as error:
        if is_int8 and scenario.op in _LOOPING_OPS and "has a loop" in str(error):
            return
        raise
    assert not (is_int8 and scenario.op in _LOOPING_OPS)

    no_boxes = inputs_at(lambda name: 0 if name == "boxes" else 2)
    others = [
        inputs_at(functools.partial(_size, random, may_be_empty=scenario.may_be_empty))
        for _ in "1234"
    ]
    for inputs in (several, ones, no_boxes, *others):
        if not all(specs[name].shape.is_compatible_with(x.shape) for name, x in inputs.items()):
            continue  # A coarse map's side is the same for two sizes, and so was taken as known.
        expected = original(**inputs)
        try:
            models.assert_same(run(**inputs), expected, 3 / 255 if is_int8 else 1e-4)
        except Exception as error:
            raise AssertionError({name: x.shape for name, x in inputs.items()}) from error


def _extreme(inputs, value):
    """Maps of one value, at an end of their range."""
    return {name: np.full_like(x, value) if "map" in name else x for name, x in inputs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--seeds", type=int, nargs="+", help="check only these")
    arguments = parser.parse_args()
    end, count, failed = time.monotonic() + 60 * arguments.minutes, 0, []
    for seed in arguments.seeds or itertools.count(arguments.first):
        if time.monotonic() > end:
            break
        print(scenario := draw(seed), flush=True)  # First, since a runtime may crash.
        count += 1
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(scenario, Path(folder))
            except Exception:
                traceback.print_exc(file=sys.stdout)
                failed.append(seed)
    print(f"Checked {count} scenarios. These seeds failed: {failed or 'none'}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
