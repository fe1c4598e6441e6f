"""Runs a TensorFlow implementation inside `tf.function`, under XLA on the GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks.case import Case, Runner, Stream
from benchmarks.workloads import Workload

# Each has its own tensors, which have left L2 by its next turn.
_GPU_CALLS = 12

Extractor = Callable[[list[tf.Tensor], tf.Tensor], tf.Tensor]


def _make_stream() -> Stream:
    features, boxes = tf.ones([1, 2, 2, 1]), tf.constant([[0.0, 0, 1, 1]])

    def occupy() -> tf.Tensor:
        """One thread visits 65,536 samples. That needs no memory, and nothing compiled."""
        return roi.roi_align(
            features, boxes, 1, sampling_ratio=256, mode="max", implementation="native"
        )

    occupy()
    return Stream(occupy, tf.test.experimental.sync_devices)


def make_runner(case: Case, device: str, threads: int, extract: Extractor, boxes: Any) -> Runner:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    on_gpu = device == "gpu"
    order = (0, 3, 1, 2) if case.workload.channels_first else range(case.upstream.ndim)

    def channels_last(tensor: tf.Tensor) -> Any:
        return tensor.numpy().transpose(np.argsort(order))

    @tf.function(jit_compile=on_gpu, autograph=False)
    def forward(copies: list[Any]) -> list[tf.Tensor]:
        return [extract(maps, boxes) for maps, boxes, _ in copies]

    def differentiate(maps: list[tf.Tensor], boxes: tf.Tensor, upstream: tf.Tensor) -> Any:
        output = extract(maps, boxes)
        # Whatever is not returned is pruned. A maximum's forward time is taken off later, so
        # its transposes must stay.
        kept = [output] if case.workload.is_maximum and case.workload.channels_first else []
        return tf.gradients(output, maps, upstream), kept

    @tf.function(jit_compile=on_gpu, autograph=False)
    def backward(copies: list[Any]) -> list[Any]:
        return [differentiate(*copy) for copy in copies]

    with tf.device(device):
        *maps, upstream = (tf.transpose(values, order) for values in (*case.maps, case.upstream))
        inputs = (maps, tf.constant(boxes), upstream)
        # Calls share no tensor, so that XLA cannot merge them.
        copies = [
            tf.nest.map_structure(lambda tensor: tensor + 0, inputs)
            for _ in range(_GPU_CALLS if on_gpu else 1)
        ]

    def starter(function: Any) -> Callable[[], Any]:
        def start() -> Any:
            with tf.device(device):
                return function(copies)[0]

        return start

    return Runner(
        starter(forward),
        lambda: [channels_last(starter(forward)())],
        starter(backward),
        lambda: [channels_last(gradient) for gradient in starter(backward)()[0]],
        backward_includes_forward=case.workload.is_maximum,
        calls=len(copies),
        stream=_make_stream() if on_gpu else None,
    )


def garden_extractor(workload: Workload, module: Any) -> Extractor:
    """The `multilevel_crop_and_resize` of `module`, for [images, boxes, 4] boxes, y first."""
    levels = [str(stride.bit_length() - 1) for stride in workload.strides]

    def extract(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        pyramid = dict(zip(levels, maps, strict=True))
        crops = module.multilevel_crop_and_resize(pyramid, boxes, workload.output_size)
        return tf.reshape(crops, workload.output_shape)

    return extract


def make_garden_runner(case: Case, device: str, threads: int, module: Any) -> Runner:
    boxes_yxyx = case.boxes[:, [2, 1, 4, 3]].reshape(case.workload.images, -1, 4)
    return make_runner(case, device, threads, garden_extractor(case.workload, module), boxes_yxyx)
