"""A pyramid without its fused op: our op for one map, called for each level with a mask."""

import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks.case import Case, Runner
from benchmarks.contenders import our_ops, tf_function

VERSION = our_ops.VERSION


def prepare(case: Case, device: str, threads: int) -> Runner:
    workload = case.workload
    op = getattr(roi, workload.op.removeprefix("multilevel_"))

    def extract(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        levels = roi.assign_levels(boxes, strides=workload.strides, rotated=workload.is_rotated)
        parts = [
            op(
                features,
                boxes,
                workload.output_size,
                spatial_scale=1 / stride,
                box_mask=tf.equal(levels, level),
                **our_ops.keywords_of(workload),
            )
            for level, (features, stride) in enumerate(zip(maps, workload.strides, strict=True))
        ]
        return tf.add_n(parts)

    return tf_function.make_runner(case, device, threads, extract, case.boxes)
