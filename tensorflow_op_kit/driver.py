"""Asks NVIDIA's driver what it has, without TensorFlow and without a CUDA toolkit."""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Iterable

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for sm_90.

    def can_run(self, architectures: Iterable[str]) -> bool:
        """Machine code runs on later GPUs of its own major version, and PTX on any later GPU."""
        for kind, _, text in (name.partition("_") for name in architectures):
            same_major = int(text) // 10 == self.capability // 10
            if int(text) <= self.capability and (same_major or kind == "compute"):
                return True
        return False


def _open(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _library() -> ctypes.CDLL | None:
    return _open("libcuda.so.1")


def _management_library() -> ctypes.CDLL | None:
    return _open("libnvidia-ml.so.1")


def cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports, or None if there is no driver.

    This does not initialise CUDA, so the process may still fork or hide devices afterwards.
    """
    driver, version = _library(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) or not version.value:
        return None
    return version.value // 1000, version.value % 1000 // 10


def gpus() -> list[Gpu]:
    """The GPUs that the driver shows this process. Initialises CUDA."""
    driver, count = _library(), ctypes.c_int()
    if driver is None or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for ordinal in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        found.append(Gpu(name.value.decode(), 10 * major.value + minor.value))
    return found


def installed_gpus() -> list[Gpu] | None:
    """Every GPU of the machine, hidden ones too, or None if the driver will not say.

    This asks NVML, and so does not initialise CUDA.
    """
    nvml, count = _management_library(), ctypes.c_uint()
    if nvml is None or nvml.nvmlInit_v2():
        return None
    try:
        if nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
            return None
        found = []
        for index in range(count.value):
            device, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
            name = ctypes.create_string_buffer(256)
            if (
                nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
                or nvml.nvmlDeviceGetName(device, name, len(name))
                or nvml.nvmlDeviceGetCudaComputeCapability(
                    device, ctypes.byref(major), ctypes.byref(minor)
                )
            ):
                return None
            found.append(Gpu(name.value.decode(), 10 * major.value + minor.value))
        return found
    finally:
        nvml.nvmlShutdown()
