"""The core's nms_core.h, through ctypes: suppression without TensorFlow."""

import ctypes
from ctypes import byref, c_float, c_int32, c_int64, c_uint8, c_void_p
from typing import Any

import numpy as np

from benchmarks import core, cuda, direct

# The inputs after the boxes and the scores, in order. A dtype of None is as given.
_INPUTS = {
    "iou_threshold": np.float32,
    "score_threshold": np.float64,
    "classes": None,
    "mask": np.bool_,
    "soft_sigma": np.float32,
    "max_per_class": np.int64,
    "max_count": np.int64,
}


class _Problem(ctypes.Structure):
    _fields_ = (
        *core.fields(c_int32, "dtype box_format"),
        ("union_epsilon", c_float),
        *core.fields(c_uint8, "boxes_per_class mask_per_class classes_are_int64 rotated clockwise"),
        *core.fields(c_int64, "batch num_boxes num_classes max_output_size"),
    )


class Suppression:
    """A call whose tensors are on its device, with the raw op's shapes and names."""

    def __init__(
        self,
        boxes: Any,
        scores: Any,
        max_output_size: int,
        on_gpu: bool,
        box_format: str = "xyxy",
        union_epsilon: float = 0,
        rotated: bool = False,
        clockwise: bool = False,
        **given: Any,
    ) -> None:
        given = {"iou_threshold": 0.5, "score_threshold": -np.inf, **given}
        inputs = {name: np.array(value, _INPUTS[name], order="C") for name, value in given.items()}
        self._problem = _Problem(
            core.DTYPES.index(scores.dtype.name),
            list(core.methods.BOX_FORMATS).index(box_format),
            union_epsilon,
            boxes.shape[2] != 1,
            "mask" in inputs and inputs["mask"].shape[2] != 1,
            "classes" in inputs and inputs["classes"].dtype == np.int64,
            rotated,
            clockwise,
            *scores.shape,
            max_output_size,
        )
        core.load().call("nms_check", byref(self._problem))
        rows = (len(scores), max_output_size)
        kinds = [(rows, np.int32)] * 2 + [
            (rows, scores.dtype),
            ((*rows, boxes.shape[3]), np.float32),
        ]
        # A value that shows if it is left unwritten.
        self._results: list[Any] = [
            np.full(shape, 77, dtype) for shape, dtype in (*kinds, (rows[0], np.int32))
        ]
        place: Any = cuda.Buffer.of if on_gpu else direct.HostBuffer
        arrays: list[Any] = [np.ascontiguousarray(boxes), np.ascontiguousarray(scores)]
        arrays += [*map(inputs.get, _INPUTS), *self._results]
        self._buffers = [None if values is None else place(values) for values in arrays]
        addresses = [buffer and buffer.address for buffer in self._buffers]
        self._tensors = (c_void_p * len(addresses))(*addresses)
        self._device = core.cpu_device()
        if on_gpu:
            workspace_bytes = core.load().library.tf_roi_nms_workspace_bytes
            workspace_bytes.restype = c_int64
            self.workspace = cuda.Buffer(workspace_bytes(byref(self._problem)))
            self._device = core.Device(
                is_cuda=True, workspace=self.workspace.address, workspace_bytes=self.workspace.size
            )

    def run(self) -> None:
        core.load().call("nms_run", byref(self._problem), self._tensors, byref(self._device))

    def results(self) -> list[Any]:
        """The indices, classes, scores, boxes and counts."""
        buffers: list[Any] = self._buffers[-len(self._results) :]
        return [buffer.read(like) for buffer, like in zip(buffers, self._results, strict=True)]
