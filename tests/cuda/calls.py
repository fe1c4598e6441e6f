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
        return core.methods.METHODS[self.op].always_maximum or self.kwargs.get("mode") == "max"

    @property
    def output_shape(self):
        bins = np.broadcast_to(self.kwargs["output_size"], self.maps[0].ndim - 2).tolist()
        step = math.prod(bins) if self.op.startswith("ps_") else 1
        return len(self.boxes), *bins, self.maps[0].shape[-1] // step

    def forward(self, trains=False):
        """The output and, if it `trains` a maximum, the winners."""
        dtype = self.maps[0].dtype
        output = self._result(self.output_shape, np.float32 if dtype.itemsize == 1 else dtype)
        winner_type = np.uint16 if self.short_winners else np.int32
        keeps = trains and self.is_maximum
        winners = self._result(self.output_shape, winner_type) if keeps else None
        maps = [Tensor(each, self.shift) for each in self.maps]
        problem = self.problem(core.Pass.FORWARD, keeps)
        self._run(problem, maps=maps, output=output, output_winners=winners)
        return output.read(), winners and winners.read()

    def backward(self, upstream, winners):
        gradients = [self._result(each.shape, each.dtype) for each in self.maps]
        saved = None if winners is None else Tensor(winners, self.shift)
        problem = self.problem(core.Pass.BACKWARD, self.is_maximum)
        self._run(
            problem, grad_output=Tensor(upstream, self.shift), winners=saved, grad_maps=gradients
        )
        return [each.read() for each in gradients]

    def box_backward(self, upstream):
        gradient = self._result(self.boxes.shape, np.float32)
        maps = [Tensor(each, self.shift) for each in self.maps]
        problem = self.problem(core.Pass.BOX_BACKWARD)
        self._run(problem, maps=maps, grad_output=Tensor(upstream, self.shift), grad_boxes=gradient)
        return gradient.read()

    def problem(self, pass_, has_winners=False):
        keywords = {**self.kwargs, "output_size": self.output_shape[1:-1]}
        winners = core.Winners.UINT16 if self.short_winners else core.Winners.INT32
        return core.Problem.of(
            core.Options.of(self.op, **keywords),
            self.maps[0].dtype.name,
            [each.shape for each in self.maps],
            pass_=pass_,
            level_source=self.levels is not None,
            winner_type=winners if has_winners else core.Winners.NONE,
            num_boxes=len(self.boxes),
        )

    def _result(self, shape, dtype):
        """Filled with a value that shows if it is left unwritten."""
        return Tensor(np.full(shape, 12345, dtype), self.shift)

    def _run(self, problem, **tensors):
        coordinates = Tensor(self.boxes)
        levels = None if self.levels is None else Tensor(self.levels.astype(np.int32))
        size = core.load().workspace_bytes(problem)
        workspace = Tensor(np.full(size, 0xA5, np.uint8))
        device = core.Device(is_cuda=True, workspace=workspace.address, workspace_bytes=size)
        addresses = {
            name: tuple(each.address for each in tensor)
            if isinstance(tensor, list)
            else tensor and tensor.address
            for name, tensor in tensors.items()
        }
        boxes = core.Boxes(coordinates.address, levels=levels and levels.address)
        core.load().run(problem, boxes, device, **addresses)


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
