"""`tf.image.crop_and_resize`, on the CPU, with its boxes moved so that it samples where we do."""

import numpy as np
import tensorflow as tf

from benchmarks.case import Case, Runner
from benchmarks.contenders import tf_function

VERSION = f"TensorFlow {tf.__version__}"


def prepare(case: Case, device: str, threads: int) -> Runner | None:
    workload = case.workload
    if (device, workload.op, workload.sampling_ratio) != ("cpu", "roi_align", 1):
        return None
    size = workload.output_size
    indices = case.boxes[:, 0].astype(np.int32)
    corners = case.boxes[:, [2, 1, 4, 3]] / np.float64(workload.strides[0]) - workload.aligned / 2
    near, far = corners[:, :2], corners[:, 2:]
    # Its box runs from the first sample to the last, and 1 is the centre of the last cell.
    half_bin = (far - near) / size / 2
    last_cell = np.array(workload.map_shapes[0][1:3]) - 1
    samples = np.hstack([(near + half_bin) / last_cell, (far - half_bin) / last_cell])

    def extract(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        return tf.image.crop_and_resize(maps[0], boxes, indices, (size, size))

    return tf_function.make_runner(case, device, threads, extract, samples.astype(np.float32))
