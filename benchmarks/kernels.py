"""Steers the core's choice of CUDA kernels, through cc/core/cuda/control.h."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Iterator, Sequence
from ctypes import byref, c_int32

from benchmarks import core


class _Control(ctypes.Structure):
    _fields_ = (("forced", c_int32), ("skipped", c_int32), ("limits", c_int32 * 3))


class Launch(ctypes.Structure):
    """The kernel that ran last, and what one of its blocks takes."""

    _fields_ = tuple((name, c_int32) for name in ("index", "threads", "registers", "shared_bytes"))

    @property
    def kernel(self) -> str:
        return names()[self.index]


@functools.cache
def names() -> list[str]:
    """The kernels, in the order of the core's table."""
    name_of = core.load().library.tf_roi_cuda_kernel_name
    name_of.restype = ctypes.c_char_p
    return [name.decode() for name in itertools.takewhile(bool, map(name_of, itertools.count()))]


@contextlib.contextmanager
def steered(
    forced: str | None = None, skipped: str | None = None, limits: Sequence[int] = ()
) -> Iterator[None]:
    """Forces one kernel, switches one off, or lowers the GPU's limits.

    `limits` are its multiprocessors, and the bytes of shared memory for a block and for each.
    """
    indices = (names().index(name) if name else -1 for name in (forced, skipped))
    set_control = core.load().library.tf_roi_cuda_set_control
    set_control(byref(_Control(*indices, tuple(limits))))
    try:
        yield
    finally:
        set_control(byref(_Control(-1, -1)))


def last_launch() -> Launch:
    launch = Launch()
    if core.load().library.tf_roi_cuda_last_launch(byref(launch)):
        raise RuntimeError("CUDA could not describe the last kernel")
    return launch
