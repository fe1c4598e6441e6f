"""`multilevel_crop_and_resize` from the TensorFlow Model Garden, which takes one sample a bin."""

import importlib.metadata

from benchmarks import workloads
from benchmarks.case import Case, Runner
from benchmarks.contenders import tf_function
from benchmarks.detectors.libraries import load

spatial_transform_ops = load("official.vision.ops.spatial_transform_ops")
VERSION = importlib.metadata.version("tf-models-official")


def prepare(case: Case, device: str, threads: int) -> Runner | None:
    if case.workload.op != workloads.GARDEN_OP:
        return None
    return tf_function.make_garden_runner(case, device, threads, spatial_transform_ops)
