"""Checks and times one contender."""

import os
import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks import cuda
from benchmarks.measure import host_seconds
from benchmarks.nms import contenders, workloads
from benchmarks.nms.core import Suppression

_LEAST_CALLS = 9
_SECONDS = 0.5


def seconds(contender: str, names: list[str], device: str) -> dict[str, float]:
    """The median seconds of each workload that it can run, once its result is checked."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    times = {}
    for name in names:
        work = workloads.ALL[name]
        boxes, scores = workloads.make_inputs(work)
        prepared = contenders.ALL[contender](work, boxes, scores, device)
        if prepared is None:
            continue
        reference = Suppression(boxes[:, :, None], scores, work.keeps, False, **work.options)
        reference.run()
        *_, expected, _, counts = reference.results()
        if prepared.scores:
            found = prepared.scores(prepared.run())
            for kept, row, count in zip(found, expected, counts, strict=True):
                np.testing.assert_allclose(kept, row[:count], 1e-4, err_msg=f"{contender}, {name}")
        times[name] = median_seconds(prepared.run, prepared.is_queued)
    return times


def median_seconds(run: Callable[[], object], is_queued: bool) -> float:
    """On the GPU, if `run` only queues its work there, and else on the host."""
    timer = cuda.seconds if is_queued else host_seconds
    taken = [timer(run)]
    deadline = time.perf_counter() + _SECONDS
    # A peer may take minutes for a call.
    while (taken[0] < _SECONDS and len(taken) < _LEAST_CALLS) or time.perf_counter() < deadline:
        taken.append(timer(run))
    return statistics.median(taken)
