"""`multilevel_crop_and_resize` from the TensorFlow Model Garden, which takes one sample a bin."""

import importlib.metadata

import tensorflow as tf

from benchmarks import garden
from benchmarks.case import Case, Runner
from benchmarks.contenders import tf_function

spatial_transform_ops = garden.load("vision.ops.spatial_transform_ops")
VERSION = importlib.metadata.version("tf-models-official")


def prepare(case: Case, device: str, threads: int) -> Runner | None:
    workload = case.workload
    if workload.sampling_ratio != 1:
        return None
    levels = [str(stride.bit_length() - 1) for stride in workload.strides]

    def extract(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        pyramid = dict(zip(levels, maps, strict=True))
        crops = spatial_transform_ops.multilevel_crop_and_resize(
            pyramid, boxes, workload.output_size
        )
        return tf.reshape(crops, workload.output_shape)

    boxes_yxyx = case.boxes[:, [2, 1, 4, 3]].reshape(workload.images, -1, 4)
    return tf_function.make_runner(case, device, threads, extract, boxes_yxyx)
