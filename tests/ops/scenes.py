"""The variants of the RoI ops, random inputs for them, and what the oracle expects of those."""

import dataclasses
import functools

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.support import crop_oracle, oracle, running
from tests.support.tolerances import assert_close

DTYPES = ("float16", "bfloat16", "float32", "float64")

_PYRAMID = {"strides": [2, 4, 8], "canonical_size": 12, "canonical_level": 2}
_SINGLE = {"spatial_scale": 0.5}
VARIANTS = {
    "pooling": ("roi_pooling", _SINGLE),
    "align": ("roi_align", _SINGLE),
    "align_legacy": ("roi_align", {**_SINGLE, "aligned": False, "sampling_ratio": 2}),
    "align_max": ("roi_align", {**_SINGLE, "mode": "max"}),
    "multilevel": ("multilevel_roi_align", _PYRAMID),
    "multilevel_max": ("multilevel_roi_align", {**_PYRAMID, "mode": "max", "sampling_ratio": 2}),
    "multilevel_pooling": ("multilevel_roi_pooling", _PYRAMID),
    "rotated": ("roi_align_rotated", _SINGLE),
    "multilevel_rotated": ("multilevel_roi_align_rotated", {**_PYRAMID, "clockwise": True}),
    "ps_pooling": ("ps_roi_pooling", _SINGLE),
    "ps_align": ("ps_roi_align", _SINGLE),
    "precise": ("precise_roi_pooling", {**_SINGLE, "box_gradients": False}),
    "align_3d": ("roi_align_3d", {"spatial_scale": (0.25, 0.5, 0.5)}),
}
ONE_OF_EACH = (
    "pooling",
    "align",
    "multilevel",
    "multilevel_pooling",
    "rotated",
    "multilevel_rotated",
    "ps_pooling",
    "ps_align",
    "precise",
    "align_3d",
)
_FADING = {"sampling_ratio": 2, "sampling_ratio_x": 3, "extrapolation_value": 1.5}
CROPS = {
    "crop": (crop_oracle.CROP, {"extrapolation_value": -2.5}),
    "crop_nearest": (crop_oracle.CROP, {"nearest": True}),
    "crop_3d": (crop_oracle.CROP_3D, {}),
    "model_garden": (crop_oracle.MODEL_GARDEN, {"strides": (2, 4, 8), "sample_offset": 0.25}),
    "object_detection": (crop_oracle.OBJECT_DETECTION, _FADING),
    "object_detection_native": (crop_oracle.CROP, {}),
    "matterport": (crop_oracle.MATTERPORT, {"image_size": (500, 640)}),
}
"""The crops and the detectors' pyramids, with the keywords of `crop_oracle`."""

every_method = pytest.mark.parametrize("variant", [*VARIANTS, *CROPS])
"""For tests that need only `Scene.call` on the scene's own boxes: the crops take no other form."""
every_variant = pytest.mark.parametrize("variant", VARIANTS)
every_op = pytest.mark.parametrize("variant", ONE_OF_EACH)
every_dtype = pytest.mark.parametrize("dtype", DTYPES)
every_mode = pytest.mark.parametrize("mode", running.MODES)
_NATIVE = [("native" if running.HAS_XLA or m != "xla" else "auto", m) for m in running.MODES]
every_path = pytest.mark.parametrize("path", [*_NATIVE, ("portable", "eager")], ids="-".join)
"""An implementation and a mode. Compiling the portable path takes too long for every test."""


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """One call: channels-last maps, and boxes with their image index in the first column."""

    op: str
    kwargs: dict
    output_size: tuple
    maps: list
    boxes: np.ndarray

    replace = dataclasses.replace

    @property
    def dtype(self):
        return self.maps[0].dtype

    @property
    def output_dtype(self):
        return self.dtype

    @property
    def output_shape(self):
        bins = np.prod(self.output_size) if self.op.startswith("ps_") else 1
        return (len(self.boxes), *self.output_size, self.maps[0].shape[-1] // bins)

    def features(self, maps):
        return list(maps) if self.op.startswith("multilevel") else maps[0]

    def call(self, maps, boxes, **kwargs):
        """The public function, with a list of maps whatever the op."""
        kwargs = {"output_size": self.output_size, **self.kwargs, **kwargs}
        return getattr(roi, self.op)(self.features(maps), boxes, **kwargs)

    def random_output(self):
        return np.random.default_rng(1).standard_normal(self.output_shape).astype(self.output_dtype)

    @functools.cached_property
    def upstream(self):
        """A random gradient, which is 0 where rounding could pick the winner of mode "max"."""
        upstream = self.random_output()
        if self.kwargs.get("mode") == "max":
            upstream[self._evaluate(None).margin < 1e-5] = 0
        return upstream

    @functools.cached_property
    def expected(self):
        return self._evaluate(self.upstream)

    def run(self, device, mode="eager", launches=2, **kwargs):
        """The output, and the maps' gradients for `upstream`."""
        function = running.with_gradient(functools.partial(self.call, **kwargs))
        arguments = (self.upstream, self.maps, self.boxes)
        return running.run(device, mode, function, *arguments, launches=launches)

    def check_call(self, device, path, call, *arguments):
        """Checks `call(maps, *arguments, implementation=...)`, and its gradient, on a path."""
        implementation, mode = path

        def flat(*arguments):
            output = call(*arguments, implementation=implementation)
            return tf.reshape(getattr(output, "values", output), self.output_shape)

        both, launches = running.with_gradient(flat), 2 * (implementation == "native")
        inputs = (self.upstream, self.maps, *arguments)
        self.check(*running.run(device, mode, both, *inputs, launches=launches))

    def check_output(self, output):
        assert output.dtype == self.output_dtype
        if self.op in ("roi_pooling", "multilevel_roi_pooling"):
            np.testing.assert_array_equal(output.astype(np.float64), self.expected.output)
        assert_close(output, self.expected.output)

    def check(self, output, grad_maps):
        self.check_output(output)
        for actual, expected in zip(grad_maps, self.expected.grad_maps, strict=True):
            assert actual.dtype == self.dtype
            assert_close(actual, expected)

    def _evaluate(self, upstream):
        features = self.features(self.maps)
        return oracle.evaluate(
            self.op, features, self.boxes, upstream, self.output_size, **self.kwargs
        )


@dataclasses.dataclass(frozen=True, eq=False)
class CropScene(Scene):
    """Its boxes go y first. Those of a detector are in order of image, equally many for each."""

    variant: str = "crop"

    @property
    def output_dtype(self):
        is_float32 = self.variant in ("object_detection_native", "matterport")
        return np.dtype("float32") if is_float32 else self.dtype

    def call(self, maps, boxes, output_size=None):
        size, options = output_size or self.output_size, self.kwargs
        if self.variant.startswith("crop"):
            method = "nearest" if options.get("nearest") else None
            arguments = (boxes[:, 1:], tf.cast(boxes[:, 0], tf.int64), size, method)
            value = options.get("extrapolation_value", 0.0)
            return getattr(roi, self.op)(maps[0], *arguments, value, dtype=self.dtype)
        groups = tf.reshape(boxes[:, 1:], [len(self.maps[0]), -1, 4])
        crops = self._call_detector(list(maps), groups, size)
        return tf.reshape(crops, [len(self.boxes), *size, self.maps[0].shape[-1]])

    def check_output(self, output):
        if self.variant == "object_detection" and self.dtype == np.float64:
            # The share of a bin that fades into the extrapolation value is geometry, in float32.
            assert output.dtype == np.float64
            assert_close(output, self.expected.output, "float32")
        else:
            super().check_output(output)

    def _call_detector(self, maps, boxes, size):
        compat, options = roi.compat, self.kwargs
        if self.variant == "matterport":
            meta = [[0, 0, 0, 0, *options["image_size"]]]
            return compat.matterport.pyramid_roi_align([boxes, meta, *maps], size)
        if self.variant == "model_garden":
            pyramid, offset = dict(enumerate(maps, 1)), options["sample_offset"]
            return compat.model_garden.multilevel_crop_and_resize(pyramid, boxes, size, offset)
        arguments = (maps, boxes, options["levels"].reshape(len(self.maps[0]), -1), size)
        if self.variant == "object_detection_native":
            return compat.object_detection.multilevel_native_crop_and_resize(*arguments)
        samples = options["sampling_ratio"], options["sampling_ratio_x"]
        value = options["extrapolation_value"]
        return compat.object_detection.multilevel_roi_align(*arguments, *samples, False, value)

    def _evaluate(self, upstream):
        arguments = (self.op, self.maps, self.boxes, upstream, self.output_size)
        return crop_oracle.evaluate(*arguments, **self.kwargs)


@functools.lru_cache(maxsize=8)
def make(
    variant,
    dtype="float32",
    *,
    batch=2,
    size=(11, 14),
    channels=5,
    output_size=(3, 2),
    num_boxes=12,
    sides=(1, 36),
    depth=3,
    seed=0,
):
    """A scene whose first map is `size` at stride 2. `channels` are those of the output.

    Boxes come in no order, many cross the border, and their sides are log-uniform in `sides`. A
    volume has `depth` slices at stride 4, and 2 bins along them.
    """
    op, kwargs = (VARIANTS | CROPS)[variant]
    num_maps = len(kwargs.get("strides", [2]))
    if is_detector := variant in CROPS and not variant.startswith("crop"):
        num_maps, num_boxes = 4 if variant == "matterport" else 3, -(-num_boxes // batch) * batch
    random = np.random.default_rng(seed)
    slices = [depth] if op.endswith("3d") else []
    channels *= np.prod(output_size) if op.startswith("ps_") else 1
    maps = []
    for level in range(num_maps):
        height, width = (-(-side // 2**level) for side in size)
        values = random.standard_normal((batch, *slices, height, width, channels))
        maps.append(values.astype(tf.as_dtype(dtype).as_numpy_dtype))
    centers = random.uniform(-0.05, 1.05, (num_boxes, 2)) * (2 * size[1], 2 * size[0])
    extents = np.exp(random.uniform(*np.log(sides), (num_boxes, 1)))
    extents = extents * np.exp(random.uniform(-0.5, 0.5, (num_boxes, 2)))
    if slices:
        output_size = (2, *output_size)
        centers = np.column_stack([centers, random.uniform(-0.05, 1.05, num_boxes) * 4 * depth])
        extents = np.column_stack([extents, random.uniform(0.3, 5, num_boxes) * depth])
    if variant == "model_garden":  # Only a side of 56 or more leaves its finest map.
        extents = extents * np.resize([1, 4, 8], (num_boxes, 1))
    if op.endswith("rotated"):
        columns = [centers, extents, random.uniform(-4, 4, (num_boxes, 1))]
    else:
        columns = [centers - extents / 2, centers + extents / 2]
    images = random.permutation(num_boxes)[:, None] % max(batch, 1)
    boxes = np.concatenate([images, *columns], axis=1).astype(np.float32)
    if variant not in CROPS:
        return Scene(op, kwargs, output_size, maps, boxes)

    image_size = (*(4 * count for count in slices), 2 * size[0], 2 * size[1])
    corners = boxes[:, 1:].reshape(num_boxes, 2, len(image_size))[..., ::-1]
    corners = corners if variant == "model_garden" else corners / np.float32(image_size)
    images = np.sort(boxes[:, 0]) if is_detector else boxes[:, 0]
    boxes = np.column_stack([images, corners[:, 0], corners[:, 1]])
    if variant.startswith("object_detection"):
        kwargs = {**kwargs, "levels": random.integers(num_maps, size=num_boxes)}
    return CropScene(op, kwargs, output_size, maps, boxes, variant)


def grouped(variant, counts):
    """A scene with `counts[n]` boxes on image n, in order, and those boxes without indices."""
    scene = make(variant, batch=len(counts), num_boxes=sum(counts))
    boxes = scene.boxes.copy()
    boxes[:, 0] = np.repeat(np.arange(len(counts)), counts)
    return scene.replace(boxes=boxes), boxes[:, 1:]


def huge_boxes(scene):
    """Each would take an implementation that visits its samples for ever."""
    largest = np.finfo(np.float32).max
    if scene.op.endswith("rotated"):
        sides = [(1e9, 1e9), (1e30, 4), (4, 1e30), (largest, largest), (-largest, largest)]
        boxes = [[0, 9, 9, *pair, angle] for pair in sides for angle in (0, 0.7, 1e30)]
        return np.float32([*boxes, [0, largest, -largest, 9, 9, 1]])
    corners = [(0, 0, 1e9, 1e9), (-1e9, -1e9, 1e9, 1e9), (-3e38, 0, 3e38, 1), (4, -1e20, 9, 1e20)]
    corners += [(largest, largest, largest, largest), (largest, largest, -largest, -largest)]
    if len(scene.output_size) == 3:
        corners = [(x1, y1, x1, x2, y2, x2) for x1, y1, x2, y2 in corners]
    return np.float32([[0, *box] for box in corners])


def check_every_path(scene, device):
    for path in running.cpu_paths(device):
        with running.cpu_path(path):
            scene.check_output(running.run(device, "eager", scene.call, scene.maps, scene.boxes))
            scene.check(*scene.run(device))


def assert_all_close(actual, expected):
    tf.nest.map_structure(assert_close, actual, expected, check_types=False)


def assert_same_bits(actual, expected):
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert np.array_equal(np.frombuffer(a.tobytes(), "u1"), np.frombuffer(b.tobytes(), "u1"))
