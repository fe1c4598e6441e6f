"""Runs the core's passes on the GPU without TensorFlow.

Each tensor is an allocation of its own, of just its size, so that memcheck sees any stray access.
"""

import dataclasses
import functools
import math

import ml_dtypes
import numpy as np

from benchmarks import core, cuda, kernels

DTYPES = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in core.DTYPES}

# Multiprocessors, then bytes of shared memory for a block and for a multiprocessor.
LIMITS = {
    "own": (),
    "T4": (40, 64 << 10, 64 << 10),
    "L4": (58, 99 << 10, 100 << 10),
    "P100": (56, 48 << 10, 64 << 10),
}

start = functools.cache(cuda.start)


class Tensor:
    """A copy of `values` on the GPU, `shift` elements past an aligned address."""

    def __init__(self, values, shift=0):
        start()
        self._like = np.concatenate([np.zeros(shift, values.dtype), values.ravel()])
        self._buffer, self._shift, self._shape = cuda.Buffer.of(self._like), shift, values.shape
        self.address = self._buffer.address + shift * values.itemsize

    def read(self):
        return self._buffer.read(self._like)[self._shift :].reshape(self._shape)


@dataclasses.dataclass
class Call:
    """An op and its keywords as the public functions name them, with an index column in `boxes`."""

    op: str
    kwargs: dict
    maps: list
    boxes: np.ndarray
    shift: int = 0
    short_winners: bool = False
    levels: np.ndarray | None = None

    @property
    def is_maximum(self):
        return self.op == "roi_pooling" or self.kwargs.get("mode") == "max"

    @property
    def output_shape(self):
        bins = np.broadcast_to(self.kwargs["output_size"], self.maps[0].ndim - 2).tolist()
        step = math.prod(bins) if self.op.startswith("ps_") else 1
        return len(self.boxes), *bins, self.maps[0].shape[-1] // step

    def forward(self, trains=False):
        """The output and, if it `trains` a maximum, the winners."""
        dtype = self.maps[0].dtype
        output = self._result(self.output_shape, np.float32 if dtype == np.uint8 else dtype)
        winner_type = np.uint16 if self.short_winners else np.int32
        keeps = trains and self.is_maximum
        winners = self._result(self.output_shape, winner_type) if keeps else None
        self._run("forward", [Tensor(each, self.shift) for each in self.maps], output, winners)
        return output.read(), winners and winners.read()

    def backward(self, upstream, winners):
        gradients = [self._result(each.shape, each.dtype) for each in self.maps]
        saved = None if winners is None else Tensor(winners, self.shift)
        self._run("backward", Tensor(upstream, self.shift), saved, gradients)
        return [each.read() for each in gradients]

    def box_backward(self, upstream):
        gradient = self._result(self.boxes.shape, np.float32)
        maps = [Tensor(each, self.shift) for each in self.maps]
        self._run("box_backward", maps, Tensor(upstream, self.shift), gradient)
        return gradient.read()

    def problem(self, boxes_address=None):
        keywords, (*_, depth, height, width, _) = self.kwargs, self.output_shape
        batch, *_, channels = self.maps[0].shape
        first_format = core.XYZXYZ if self.op.endswith("3d") else 0
        options = core.Options(
            method=core.METHODS.index(self.op),
            output_depth=depth,
            output_height=height,
            output_width=width,
            spatial_scale=keywords.get("spatial_scale", 1),
            sampling_ratio=keywords.get("sampling_ratio", 0),
            aligned=keywords.get("aligned", True),
            max_mode=keywords.get("mode") == "max",
            clockwise=keywords.get("clockwise", False),
            strides=tuple(keywords.get("strides", ())),
            canonical_size=keywords.get("canonical_size", 224),
            canonical_level=keywords.get("canonical_level", 4),
            box_format=first_format + (keywords.get("box_format") in ("yxyx", "zyxzyx")),
            nearest=keywords.get("nearest", False),
            extrapolation_value=keywords.get("extrapolation_value", 0),
            align_corners=keywords.get("align_corners", False),
            sample_offset=keywords.get("sample_offset", 0.5),
            sampling_ratio_x=keywords.get("sampling_ratio_x", 0),
        )
        return core.Problem(
            options=options,
            dtype=core.DTYPES.index(self.maps[0].dtype.name),
            winner_type=self.short_winners,
            num_maps=len(self.maps),
            batch=batch,
            channels=channels,
            depth=self.maps[0].shape[1],
            heights=tuple(each.shape[-3] for each in self.maps),
            widths=tuple(each.shape[-2] for each in self.maps),
            num_boxes=len(self.boxes),
            boxes=boxes_address,
        )

    def _result(self, shape, dtype):
        """Filled with a value that shows if it is left unwritten."""
        return Tensor(np.full(shape, 12345, dtype), self.shift)

    def _run(self, name, *tensors):
        boxes = Tensor(self.boxes)
        problem = self.problem(boxes.address)
        if self.levels is not None:
            levels = Tensor(self.levels.astype(np.int32))
            problem.level_source, problem.levels = 1, levels.address
        size = core.load().workspace_bytes(problem)
        workspace = Tensor(np.full(size, 0xA5, np.uint8))
        device = core.Device(is_cuda=True, workspace=workspace.address, workspace_bytes=size)
        addresses = [
            [each.address for each in tensor]
            if isinstance(tensor, list)
            else tensor and tensor.address
            for tensor in tensors
        ]
        core.load().run(name, problem, device, *addresses)


def on_each_kernel(suffix, limits, function):
    """{kernel: function()} for each kernel whose name ends in `suffix` and that can run it."""
    results = {}
    for kernel in kernels.names():
        if not kernel.endswith(suffix) or kernel == "box_backward":
            continue
        with kernels.steered(forced=kernel, limits=LIMITS[limits]):
            try:
                results[kernel] = function()
            except RuntimeError as error:
                if f"the forced kernel {kernel} cannot run this call" not in str(error):
                    raise
    assert results
    return results
