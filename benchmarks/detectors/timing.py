"""Runs each way in a process of its own, so that none finds its convolutions already tuned."""

import contextlib
import functools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras

import tensorflow_roi_pooling as roi
from benchmarks import cuda, wall_time
from benchmarks.detectors.cases import Case, Way
from benchmarks.detectors.detector import Detector

_CALLS_AT_ONCE, _ROUNDS = 5, 5
_USABLE_MEMORY = 0.85  # The rest is for each process's context and code.


class Result(NamedTuple):
    device: str
    outputs: dict[str, np.ndarray]
    first_call_s: float
    call_s: float


def _measure(case: Case, way: Way, small: bool, compiled: Any, turn: Any) -> Result:
    """Waits at `compiled` until the processes beside it are idle, and is timed in its `turn`."""
    try:
        gpus = tf.config.list_physical_devices("GPU")
        for gpu in gpus:
            # With no limit, tuning takes the memory that the processes beside this one need.
            mebibytes = _USABLE_MEMORY * cuda.memory_bytes() / compiled.parties / 2**20
            share = tf.config.LogicalDeviceConfiguration(memory_limit=int(mebibytes))
            tf.config.set_logical_device_configuration(gpu, [share])
        tf_keras.mixed_precision.set_global_policy(case.policy if gpus else "float32")
        with roi.enable():
            built = case.build(128 if small else case.side, case.images, small, **way.settings)
        function, inputs = built[1:] if isinstance(built, Detector) else (built, {})
        tf.config.optimizer.set_jit("autoclustering" if way.xla == "clusters" else False)
        function = tf.function(function, jit_compile=way.xla == "whole")
        call = functools.partial(function, **inputs)
        with roi.enable() if way.is_enabled else contextlib.nullcontext():
            start = time.perf_counter()
            outputs = {name: value.numpy() for name, value in call().items()}
            first_call_s = time.perf_counter() - start
        if bool(stock := roi.stock_ops(function)) == way.is_enabled:
            raise RuntimeError(f"{case.name}, {way.name}: the stock ops are {stock}")
        wall_time.seconds_per_call(call, _CALLS_AT_ONCE)  # XLA compiles a cluster at its third run.
    finally:
        compiled.wait()
    with turn:
        rounds = [wall_time.seconds_per_call(call, _CALLS_AT_ONCE) for _ in range(_ROUNDS)]
    names = (tf.config.experimental.get_device_details(gpu)["device_name"] for gpu in gpus)
    return Result(next(names, "CPU"), outputs, first_call_s, statistics.median(rounds))


def run(case: Case, small: bool, together: bool) -> list[Result]:
    context, at_once = multiprocessing.get_context("spawn"), len(case.ways) if together else 1
    results: list[Result] = []
    for start in range(0, len(case.ways), at_once):
        with context.Manager() as manager, ProcessPoolExecutor(at_once, context) as pool:
            shared = (small, manager.Barrier(at_once), manager.Lock())
            ways = case.ways[start : start + at_once]
            futures = [pool.submit(_measure, case, way, *shared) for way in ways]
            results += [future.result() for future in futures]
    return results
