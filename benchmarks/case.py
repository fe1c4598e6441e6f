"""A workload's inputs, and the check that a contender computed the right results from them."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks import core, workloads
from benchmarks.workloads import Floats, Workload

_CHECKED_ELEMENTS = 200_000
# A gradient sums thousands of terms, so errors are measured against the results' spread.
_TOLERANCES = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 2e-2}

Results = Callable[[], Sequence[Any]]


@dataclasses.dataclass(frozen=True)
class Stream:
    """A framework's own queue of work for the GPU.

    Attributes:
        occupy: Queues something that takes the device far longer than the host.
        wait: Returns when the queue is empty.
    """

    occupy: Callable[[], object]
    wait: Callable[[], object]


@dataclasses.dataclass
class Runner:
    """One contender, ready to run one case.

    Attributes:
        forward: Starts the forward pass of inference.
        output: The output, as a list of one channels-last array.
        backward: Starts all that training adds to `forward`, or also includes it.
        gradients: The gradients of the maps, channels last.
        backward_includes_forward: As for a maximum, whose forward pass saves more in training.
        calls: How many times each of `forward` and `backward` runs the op.
        stream: Where the work goes, if that is not CUDA's default stream or the CPU.
        scratch_bytes: The memory that the op needs besides its tensors, if known.
    """

    forward: Callable[[], object]
    output: Results
    backward: Callable[[], object] | None = None
    gradients: Results | None = None
    backward_includes_forward: bool = False
    calls: int = 1
    stream: Stream | None = None
    scratch_bytes: int | None = None


def encode(values: Floats, dtype: str) -> Any:
    """Rounds to `dtype`. NumPy lacks bfloat16, which comes as its bits, rounded towards zero."""
    if dtype == "bfloat16":
        return np.ascontiguousarray(values.view(np.uint16)[..., 1::2])
    return values.astype(dtype, copy=False)


def decode(values: Any) -> Floats:
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return np.asarray(values, np.float32)


class Case:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.boxes = workloads.make_boxes(workload)
        self.maps = [encode(values, workload.dtype) for values in workloads.make_maps(workload)]
        self.upstream = encode(workloads.make_upstream(workload), workload.dtype)

    def split_by_map(self) -> list[tuple[Any, Floats, Any, float]]:
        """For a peer without pyramids: each map, channels first; its boxes, their rows, a scale."""
        chosen = workloads.choose_maps(self.workload, self.boxes)
        parts = []
        for index, (values, stride) in enumerate(
            zip(self.maps, self.workload.strides, strict=True)
        ):
            rows = np.flatnonzero(chosen == index)
            parts.append((values.transpose(0, 3, 1, 2), self.boxes[rows], rows, 1 / stride))
        return parts

    def join(self, outputs: Sequence[Any]) -> list[Floats]:
        """The whole output, from channels-first ones for the parts of `split_by_map`."""
        whole = np.empty(self.workload.output_shape, np.float32).transpose(0, 3, 1, 2)
        for (_, _, rows, _), output in zip(self.split_by_map(), outputs, strict=True):
            whole[rows] = output
        return [whole.transpose(0, 2, 3, 1)]

    @functools.cached_property
    def _reference(self) -> list[Any]:
        """The output and the gradients from our CPU kernels, which the tests hold to the oracle."""
        results = [np.empty_like(values) for values in (self.upstream, *self.maps)]
        output, *gradients = (values.ctypes.data for values in results)
        winners = np.empty(self.upstream.size if self.workload.is_maximum else 0, np.int32)
        saved = winners.ctypes.data if self.workload.is_maximum else None
        maps = tuple(values.ctypes.data for values in self.maps)
        where = core.Boxes(self.boxes.ctypes.data), core.cpu_device()
        problem = core.describe(self.workload, core.Pass.FORWARD)
        core.load().run(problem, *where, maps=maps, output=output, output_winners=saved)
        problem = core.describe(self.workload, core.Pass.BACKWARD)
        upstream = self.upstream.ctypes.data
        core.load().run(
            problem, *where, grad_output=upstream, winners=saved, grad_maps=tuple(gradients)
        )
        return results

    def share_wrong(self, runner: Runner) -> float:
        """The greatest share, in any result, of sampled elements that are out of tolerance."""
        results = [*runner.output(), *(runner.gradients() if runner.gradients else [])]
        generator = np.random.default_rng(0)
        shares = []
        for actual, expected in zip(results, self._reference, strict=False):
            where = tuple(
                generator.integers(size, size=_CHECKED_ELEMENTS) for size in expected.shape
            )
            actual, expected = decode(actual[where]), decode(expected[where])
            limit = _TOLERANCES[self.workload.dtype] * (np.abs(expected) + max(expected.std(), 1))
            shares.append(1 - np.mean(np.abs(actual - expected) <= limit))
        return float(max(shares))
