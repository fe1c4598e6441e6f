"""Our public functions, through TensorFlow."""

from typing import Any

import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks import workloads
from benchmarks.case import Case, Runner
from benchmarks.contenders import tf_function

VERSION = f"TensorFlow {tf.__version__}, {roi.build_info()['cpu_isa']}"


def keywords_of(workload: workloads.Workload) -> dict[str, Any]:
    keywords: dict[str, Any] = {
        "implementation": "native",
        "data_format": "channels_first" if workload.channels_first else "channels_last",
    }
    if "align" in workload.op:
        keywords.update(sampling_ratio=workload.sampling_ratio, aligned=workload.aligned)
    return keywords


def prepare(case: Case, device: str, threads: int) -> Runner:
    workload, keywords = case.workload, keywords_of(case.workload)
    if workload.op == workloads.GARDEN_OP:
        return tf_function.make_garden_runner(case, device, threads, roi.compat.model_garden)

    def extract(maps: list[tf.Tensor], boxes: tf.Tensor) -> tf.Tensor:
        op, size, strides = getattr(roi, workload.op), workload.output_size, workload.strides
        if len(maps) > 1:
            return op(maps, boxes, size, strides=strides, **keywords)
        return op(maps[0], boxes, size, spatial_scale=1 / strides[0], **keywords)

    return tf_function.make_runner(case, device, threads, extract, case.boxes)
