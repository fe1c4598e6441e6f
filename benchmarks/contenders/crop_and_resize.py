"""`tf.image.crop_and_resize`, on the CPU, with its boxes moved so that it samples where we do."""

import functools

import numpy as np
import tensorflow as tf

from benchmarks.case import Case, Runner
from benchmarks.contenders import tf_function
from benchmarks.workloads import Workload

VERSION = f"TensorFlow {tf.__version__}"


def _axis_by_axis(workload: Workload, maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
    """Crops and averages height and width, with slices as channels, and then depth."""
    count, size, _, _, channels = workload.output_shape
    ratio, points = workload.sampling_ratio, workload.sampling_ratio * size
    # A repeated border stands for the clamping of samples.
    padded = tf.pad(maps[0], [[0, 0], *[[1, 1]] * 3, [0, 0]], "SYMMETRIC")
    batch, depth, height, width, _ = padded.shape
    near, far = tf.split(boxes[:, 1:] / workload.strides[0] + 0.5, 2, axis=1)
    half_step, last_cell = (far - near) / points / 2, [width - 1.0, height - 1.0, depth - 1.0]
    x1, y1, z1 = tf.unstack((near + half_step) / last_cell, axis=1)
    x2, y2, z2 = tf.unstack((far - half_step) / last_cell, axis=1)

    planes = tf.reshape(tf.transpose(padded, [0, 2, 3, 1, 4]), [batch, height, width, -1])
    images, corners = tf.cast(boxes[:, 0], tf.int32), tf.stack([y1, x1, y2, x2], 1)
    crops = tf.image.crop_and_resize(planes, corners, images, (points, points))
    lines = tf.reshape(tf.nn.avg_pool2d(crops, ratio, ratio, "VALID"), [count, -1, depth, channels])
    corners = tf.stack([tf.zeros(count), z1, tf.ones(count), z2], 1)
    crops = tf.image.crop_and_resize(lines, corners, tf.range(count), (size * size, points))
    pooled = tf.nn.avg_pool2d(crops, (1, ratio), (1, ratio), "VALID")
    return tf.reshape(tf.transpose(pooled, [0, 2, 1, 3]), workload.output_shape)


def prepare(case: Case, device: str, threads: int) -> Runner | None:
    workload = case.workload
    if (device, workload.op) == ("cpu", "roi_align_3d"):
        extract_3d = functools.partial(_axis_by_axis, workload)
        return tf_function.make_runner(case, device, threads, extract_3d, case.boxes)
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
