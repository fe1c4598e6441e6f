"""Checks and times some contenders on some workloads, in a process of its own."""

import dataclasses
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks import cuda, workloads
from benchmarks.case import Case, Runner, Stream

# A peer's fused or reordered geometry moves a few samples across an edge.
_MOST_WRONG_FOR_PEERS = 0.01
_QUEUED_CALLS = 4


@dataclasses.dataclass(frozen=True)
class Job:
    device: str
    threads: int
    contenders: Sequence[str]
    workloads: Sequence[str]


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Frameworks clash in one process, and each keeps its memory and its threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def host_seconds(work: Callable[[], object]) -> float:
    begin = time.perf_counter()
    work()
    return time.perf_counter() - begin


def _queued_seconds(work: Callable[[], object], stream: Stream) -> float:
    """The device time of `work`: what it adds to a backlog, behind which the host queues it."""

    def drain(backlog: int, calls: int) -> tuple[float, float]:
        stream.wait()
        begin = time.perf_counter()
        for _ in range(backlog):
            stream.occupy()
        for _ in range(calls):
            work()
        queued = time.perf_counter()
        stream.wait()
        return queued - begin, time.perf_counter() - begin

    for backlog in (4, 16, 64):
        (_, alone), (queued, together) = drain(backlog, 0), drain(backlog, _QUEUED_CALLS)
        if queued < alone:
            return (together - alone) / _QUEUED_CALLS
    raise RuntimeError("the host cannot get ahead of the device, so its time cannot be told apart")


def _time(work: Callable[[], object], runner: Runner, device: str) -> tuple[float, float]:
    """The median in seconds, and the distance between the quartiles as a share of it."""
    work()
    times: list[float] = []
    deadline = time.perf_counter() + (0.05 if device == "gpu" else 1)
    while len(times) < (9 if device == "gpu" else 3) or time.perf_counter() < deadline:
        if runner.stream:
            times.append(_queued_seconds(work, runner.stream))
        else:
            times.append(cuda.seconds(work) if device == "gpu" else host_seconds(work))
    low, median, high = statistics.quantiles(times, method="inclusive")
    return median / runner.calls, (high - low) / median


def _measure(name: str, case: Case, runner: Runner, device: str) -> dict[str, Any]:
    if not case.workload.trains:
        runner = dataclasses.replace(runner, backward=None, gradients=None)
    forward, spread = _time(runner.forward, runner, device)
    result = {"forward": forward, "spread": spread, "scratch_bytes": runner.scratch_bytes}
    if runner.backward:
        backward, backward_spread = _time(runner.backward, runner, device)
        result["backward"] = backward - forward * runner.backward_includes_forward
        result["spread"] = max(spread, backward_spread)
    wrong = case.share_wrong(runner)
    if name.startswith("our_") and wrong > 0:
        raise AssertionError(f"{name} is wrong in {wrong:.3%} of the elements of {case.workload}")
    return result | {"differs": wrong if wrong > _MOST_WRONG_FOR_PEERS else None}


def run(job: Job) -> dict[str, Any]:
    """Returns the contenders' versions, why any is missing, and a record of each measurement."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if job.device == "gpu":
        cuda.start()
    modules, missing = {}, {}
    for name in job.contenders:
        try:
            modules[name] = importlib.import_module(f"benchmarks.contenders.{name}")
        except ImportError as error:
            missing[name] = str(error)
    records = []
    for workload in job.workloads if modules else ():
        print(f"{job.device}: {workload}: {', '.join(modules)}", file=sys.stderr, flush=True)
        case = Case(workloads.ALL[workload])
        for name, module in modules.items():
            if runner := module.prepare(case, job.device, job.threads):
                key = {"device": job.device, "threads": job.threads, "workload": workload}
                records.append(key | {"contender": name} | _measure(name, case, runner, job.device))
            del runner
    versions = {name: module.VERSION for name, module in modules.items()}
    return {"versions": versions, "missing": missing, "records": records}
