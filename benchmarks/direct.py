"""The core's `rotated_iou` and `paste_masks`, through ctypes and without TensorFlow."""

import ctypes
from ctypes import byref, c_int64, c_uint8, c_void_p
from typing import Any

import numpy as np

from benchmarks import core, cuda


class _Pairs(ctypes.Structure):
    _fields_ = (
        *core.fields(c_int64, "batch num_first num_second"),
        ("clockwise", c_uint8),
        *core.fields(c_void_p, "first second iou"),
    )


class _Paste(ctypes.Structure):
    _fields_ = (
        *core.fields(c_int64, "num_masks mask_height mask_width height width"),
        *core.fields(c_void_p, "masks boxes threshold images"),
    )


class HostBuffer:
    """What `cuda.Buffer` is on the GPU."""

    def __init__(self, values: Any) -> None:
        self._values, self.address = values, values.ctypes.data

    def read(self, like: Any) -> Any:
        return self._values.copy()


class Call:
    """A function of the core that takes a struct: `sizes`, float32 inputs, and one result."""

    def __init__(
        self, name: str, struct: Any, sizes: Any, inputs: Any, like: Any, on_gpu: bool
    ) -> None:
        place: Any = cuda.Buffer.of if on_gpu else HostBuffer
        arrays = [x if x is None else np.array(x, np.float32, order="C") for x in inputs]
        self._buffers: Any = [None if x is None else place(x) for x in (*arrays, like)]
        self._struct = struct(*sizes, *(buffer and buffer.address for buffer in self._buffers))
        self._device = core.Device(is_cuda=True) if on_gpu else core.cpu_device()
        self._name, self._like = name, like

    def run(self) -> None:
        core.load().call(self._name, byref(self._struct), byref(self._device))

    def result(self) -> Any:
        """It holds 77 wherever it is unwritten."""
        return self._buffers[-1].read(self._like)


def rotated_iou(first: Any, second: Any, on_gpu: bool, clockwise: bool = False) -> Call:
    """Of [N, A, 5] and [N, B, 5]."""
    like = np.full((*first.shape[:2], second.shape[1]), 77, np.float32)
    return Call("rotated_iou", _Pairs, (*like.shape, clockwise), (first, second), like, on_gpu)


def paste_masks(
    masks: Any, boxes: Any, size: tuple[int, int], on_gpu: bool, threshold: float | None = 0.5
) -> Call:
    """Of [K, h, w] and [K, 4]. Its bools are uint8."""
    like = np.full((len(masks), *size), 77, np.float32 if threshold is None else np.uint8)
    return Call(
        "paste_masks", _Paste, (*masks.shape, *size), (masks, boxes, threshold), like, on_gpu
    )
