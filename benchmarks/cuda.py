"""Just enough of the CUDA driver to hold tensors and time kernels, so that no peer is needed."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

# Several times the largest L2 cache.
_FLUSH_BYTES = 256 << 20
# Enough flushes to keep the device busy while the host queues what is timed.
_FLUSHES = 12


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {status}")


def _first_gpu() -> c_int:
    device = c_int()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), 0)
    return device


def start() -> str:
    """Makes the first GPU current, and returns its name. Raises OSError or RuntimeError."""
    device, context, name = _first_gpu(), c_void_p(), ctypes.create_string_buffer(256)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    _call("cuCtxSetCurrent", context)
    _call("cuDeviceGetName", name, len(name), device)
    return name.value.decode()


def memory_bytes() -> int:
    """Of the first GPU."""
    size = c_size_t()
    _call("cuDeviceTotalMem_v2", byref(size), _first_gpu())
    return size.value


class Buffer:
    """Device memory."""

    def __init__(self, size: int) -> None:
        self._pointer, self.size = c_void_p(), size
        _call("cuMemAlloc_v2", byref(self._pointer), c_size_t(max(size, 1)))
        weakref.finalize(self, _call, "cuMemFree_v2", self._pointer)
        self.address = self._pointer.value or 0

    @classmethod
    def of(cls, values: Any) -> "Buffer":
        buffer = cls(values.nbytes)
        _call(
            "cuMemcpyHtoD_v2", buffer._pointer, c_void_p(values.ctypes.data), c_size_t(buffer.size)
        )
        return buffer

    def read(self, like: Any) -> Any:
        values = np.empty_like(like)
        _call("cuMemcpyDtoH_v2", c_void_p(values.ctypes.data), self._pointer, c_size_t(self.size))
        return values

    def clear(self) -> None:
        _call("cuMemsetD32Async", self._pointer, 0, c_size_t(self.size // 4), None)

    def copy_to(self, other: "Buffer") -> None:
        _call("cuMemcpyDtoDAsync_v2", other._pointer, self._pointer, c_size_t(self.size), None)


@functools.cache
def _timing_tools() -> tuple[Buffer, c_void_p, c_void_p]:
    events = c_void_p(), c_void_p()
    for event in events:
        _call("cuEventCreate", byref(event), 0)
    return Buffer(_FLUSH_BYTES), *events


def seconds(work: Callable[[], object]) -> float:
    """The device time of what `work` puts on the default stream, starting from a flushed L2."""
    flush, begin, end = _timing_tools()
    for _ in range(_FLUSHES):
        flush.clear()
    _call("cuEventRecord", begin, None)
    work()
    _call("cuEventRecord", end, None)
    _call("cuEventSynchronize", end)
    milliseconds = c_float()
    _call("cuEventElapsedTime", byref(milliseconds), begin, end)
    return milliseconds.value / 1000


def copy_bandwidth() -> float:
    """Bytes read and written each second by a large copy."""
    source, target = Buffer(1 << 30), Buffer(1 << 30)
    times = [seconds(lambda: source.copy_to(target)) for _ in range(9)]
    return 2 * source.size / float(np.median(times))


def describe() -> tuple[str, float | None]:
    """The GPU's name and copy bandwidth, or why there is no GPU and None."""
    try:
        name = start()
    except (OSError, RuntimeError) as error:
        return f"none ({error})", None
    return name, copy_bandwidth()
