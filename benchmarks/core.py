"""The core's C interface, roi_core.h, through ctypes: the kernels without TensorFlow."""

import ctypes
import enum
import functools
import importlib
import importlib.util
import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_int32, c_int64, c_uint8, c_void_p
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload


def _find_package() -> Path:
    package = importlib.util.find_spec("tensorflow_roi_pooling")
    if package is None or package.origin is None:
        raise FileNotFoundError("tensorflow_roi_pooling is not installed")
    return Path(package.origin).parent


# The description is loaded under another package's name, because its own imports TensorFlow.
_PACKAGE = _find_package()
sys.modules["roi_description"] = types.ModuleType("roi_description")
sys.modules["roi_description"].__path__ = [str(_PACKAGE / "python")]
limits, methods, spec = (
    importlib.import_module(f"roi_description.{name}") for name in ("limits", "methods", "spec")
)

# In the order of roi_core.h's enums.
Pass = enum.IntEnum("Pass", "FORWARD SELECT BACKWARD BOX_BACKWARD", start=0)
Winners = enum.IntEnum("Winners", "NONE INT32 UINT16", start=0)
DTYPES = ["float16", "bfloat16", "float32", "float64", "uint8", "bool"]

_Task = ctypes.CFUNCTYPE(None, c_void_p, c_int32)
_ParallelFor = ctypes.CFUNCTYPE(None, c_void_p, c_int32, _Task, c_void_p)
_Plan = ctypes.c_uint64 * 128


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _Floats(ctypes.Structure):
    _fields_ = (("size", c_int32), ("values", c_float * limits.MAX_MAPS))


_C_TYPES: dict[Any, Any] = {
    str: c_int32,
    int: c_int32,
    bool: c_uint8,
    float: c_float,
    tuple[float, ...]: _Floats,
}


class Options(ctypes.Structure):
    _fields_ = tuple((name, _C_TYPES[option.type]) for name, option in spec.OPTIONS.items())

    @classmethod
    def of(cls, method: str, output_size: tuple[int, ...], **options: Any) -> "Options":
        """From the fields of `RoiSpec`. Boxes are corners with x first, unless those say not."""
        options.setdefault("box_format", methods.corner_format(len(output_size), y_first=False))
        depth, height, width = (0, *output_size)[-3:]
        values = spec.RoiSpec(method, height, width, output_depth=depth, **options)._asdict()
        for name, value in values.items():
            if isinstance(value, str):
                values[name] = list(spec.OPTIONS[name].limit.names).index(value)
            elif isinstance(value, tuple | list):
                values[name] = _Floats(len(value), tuple(value))
        return cls(**values)


class Problem(ctypes.Structure):
    _fields_ = (
        ("options", Options),
        *fields(c_int32, "pass_ dtype index_source level_source winner_type num_maps"),
        *fields(c_int64, "batch channels depth"),
        *fields(c_int64 * limits.MAX_MAPS, "heights widths"),
        ("num_boxes", c_int64),
    )

    @classmethod
    def of(
        cls, options: Options, dtype: str, map_shapes: list[tuple[int, ...]], **fields: int
    ) -> "Problem":
        *_, heights, widths, _ = zip(*map_shapes, strict=True)
        batch, depth, *_, channels = map_shapes[0]
        sizes = {"batch": batch, "depth": depth, "channels": channels, "num_maps": len(heights)}
        return cls(
            options, dtype=DTYPES.index(dtype), heights=heights, widths=widths, **sizes, **fields
        )


class Boxes(ctypes.Structure):
    _fields_ = tuple(fields(c_void_p, "coordinates indices mask levels image_size"))


class Tensors(ctypes.Structure):
    _fields_ = (
        ("maps", c_void_p * limits.MAX_MAPS),
        *fields(c_void_p, "grad_output winners output output_winners"),
        ("grad_maps", c_void_p * limits.MAX_MAPS),
        ("grad_boxes", c_void_p),
    )


class Device(ctypes.Structure):
    _fields_ = (
        *fields(c_int32, "is_cuda num_threads"),
        ("parallel_for", _ParallelFor),
        *fields(c_void_p, "pool stream workspace"),
        ("workspace_bytes", c_int64),
    )


@_ParallelFor
def _parallel_for(pool: int, count: int, task: Any, argument: int) -> None:
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(lambda index: task(argument, index), range(count)))


def cpu_device() -> Device:
    return Device(num_threads=os.cpu_count(), parallel_for=_parallel_for)


def describe(workload: Workload, pass_: Pass, trains: bool = True) -> Problem:
    """The problem that the TensorFlow binding would hand to the core."""
    options = Options.of(
        workload.op,
        workload.output_shape[1:-1],
        spatial_scale=1 / workload.strides[0],
        sampling_ratio=workload.sampling_ratio,
        aligned=workload.aligned,
        mode=workload.mode,
        strides=workload.strides,
    )
    *_, height, width, _ = workload.map_shapes[0]
    is_narrow = workload.mode != "max" and height * width <= limits.MAX_UINT16_CELLS
    winners = Winners.UINT16 if is_narrow else Winners.INT32
    return Problem.of(
        options,
        workload.dtype,
        workload.map_shapes,
        pass_=pass_,
        winner_type=winners if trains and workload.is_maximum else Winners.NONE,
        num_boxes=workload.output_shape[0],
    )


class Core:
    """A loaded core library."""

    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        self.library.tf_roi_workspace_bytes.restype = c_int64

    def workspace_bytes(self, problem: Problem) -> int:
        return int(self.library.tf_roi_workspace_bytes(self._plan(problem)))

    def run(self, problem: Problem, boxes: Boxes, device: Device, **addresses: Any) -> None:
        """Runs on the fields of `Tensors`: each an address, or for maps a tuple of them."""
        tensors = Tensors(**addresses)
        self.call("run", self._plan(problem), byref(boxes), byref(tensors), byref(device))

    def _plan(self, problem: Problem) -> Any:
        plan = _Plan()
        self.call("plan", byref(problem), plan)
        return plan

    def call(self, name: str, *arguments: Any) -> None:
        """Calls tf_roi_<name>, whose last argument is an error."""
        error = ctypes.create_string_buffer(512)
        if getattr(self.library, f"tf_roi_{name}")(*arguments, error):
            raise RuntimeError(error.value.decode())


@functools.cache
def load() -> Core:
    return Core(_PACKAGE / "lib" / "libtensorflow_roi_pooling_core.so")
