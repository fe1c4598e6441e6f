"""The core's C interface, roi_core.h, through ctypes: the kernels without TensorFlow."""

import ctypes
import functools
import importlib.util
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload

# In the order of roi_core.h's enums. The package's own list would import TensorFlow.
METHODS = [
    "roi_pooling",
    "roi_align",
    "multilevel_roi_align",
    "roi_align_rotated",
    "ps_roi_pooling",
    "ps_roi_align",
    "crop_and_resize",
    "object_detection.multilevel_roi_align",
    "model_garden.multilevel_crop_and_resize",
    "precise_roi_pooling",
    "roi_align_3d",
    "crop_and_resize_3d",
]
DTYPES = ["float16", "bfloat16", "float32", "float64", "uint8"]
XYZXYZ = 9
_MAX_MAPS = 8
_MAX_UINT16_CELLS = 65535
_Task = ctypes.CFUNCTYPE(None, c_void_p, c_int32)
_ParallelFor = ctypes.CFUNCTYPE(None, c_void_p, c_int32, _Task, c_void_p)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Options(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "method output_height output_width box_format"),
        *_fields(c_float, "spatial_scale spatial_scale_x"),
        *_fields(c_int32, "sampling_ratio aligned max_mode clockwise"),
        ("strides", c_float * _MAX_MAPS),
        ("canonical_size", c_float),
        *_fields(c_int32, "canonical_level nearest"),
        ("extrapolation_value", c_float),
        ("align_corners", c_int32),
        ("sample_offset", c_float),
        *_fields(c_int32, "sampling_ratio_x output_depth"),
        ("spatial_scale_z", c_float),
    )


class Problem(ctypes.Structure):
    _fields_ = (
        ("options", Options),
        *_fields(c_int32, "dtype index_source level_source winner_type num_maps"),
        *_fields(c_int64, "batch channels depth"),
        *_fields(c_int64 * _MAX_MAPS, "heights widths"),
        ("num_boxes", c_int64),
        *_fields(c_void_p, "boxes box_indices box_mask levels"),
    )


class Device(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "is_cuda num_threads"),
        ("parallel_for", _ParallelFor),
        *_fields(c_void_p, "pool stream workspace"),
        ("workspace_bytes", c_int64),
    )


@_ParallelFor
def _parallel_for(pool: int, count: int, task: Any, argument: int) -> None:
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(lambda index: task(argument, index), range(count)))


def cpu_device() -> Device:
    return Device(num_threads=os.cpu_count(), parallel_for=_parallel_for)


def describe(workload: Workload, boxes_address: int) -> Problem:
    """The problem that the TensorFlow binding would hand to the core."""
    *_, heights, widths, _ = zip(*workload.map_shapes, strict=True)
    is_volume = len(workload.image_size) == 3
    options = Options(
        method=METHODS.index(workload.op),
        box_format=XYZXYZ if is_volume else 0,
        output_depth=workload.output_size,
        output_height=workload.output_size,
        output_width=workload.output_size,
        spatial_scale=1 / workload.strides[0],
        sampling_ratio=workload.sampling_ratio,
        aligned=workload.aligned,
        max_mode=workload.mode == "max",
        strides=tuple(workload.strides),
        canonical_size=224,
        canonical_level=4,
        sample_offset=0.5,
    )
    return Problem(
        options=options,
        dtype=DTYPES.index(workload.dtype),
        winner_type=workload.op == "roi_pooling" and heights[0] * widths[0] <= _MAX_UINT16_CELLS,
        num_maps=len(heights),
        batch=workload.images,
        channels=workload.channels,
        depth=workload.map_shapes[0][1],
        heights=heights,
        widths=widths,
        num_boxes=workload.output_shape[0],
        boxes=boxes_address,
    )


class Core:
    """A loaded core library."""

    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        self.library.tf_roi_workspace_bytes.restype = c_int64
        self._error = ctypes.create_string_buffer(512)

    def workspace_bytes(self, problem: Problem) -> int:
        return int(self.library.tf_roi_workspace_bytes(ctypes.byref(problem)))

    def run(
        self, name: str, problem: Problem, device: Device, *tensors: int | Sequence[int] | None
    ) -> None:
        """Calls tf_roi_<name>. A tensor is an address, or for maps a list of addresses."""
        pointers = [
            (c_void_p * len(tensor))(*tensor) if isinstance(tensor, Sequence) else c_void_p(tensor)
            for tensor in tensors
        ]
        function = getattr(self.library, f"tf_roi_{name}")
        if function(ctypes.byref(problem), ctypes.byref(device), *pointers, self._error):
            raise RuntimeError(self._error.value.decode())


@functools.cache
def load() -> Core:
    """The core of the importable package, found without importing it and so TensorFlow."""
    package = importlib.util.find_spec("tensorflow_roi_pooling")
    if package is None or package.origin is None:
        raise FileNotFoundError("tensorflow_roi_pooling is not installed")
    return Core(Path(package.origin).parent / "lib" / "libtensorflow_roi_pooling_core.so")
