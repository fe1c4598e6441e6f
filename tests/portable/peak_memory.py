"""Prints the portable path's peak memory and time on a benchmark workload.

    python -m tests.portable.peak_memory pool_test graph

Memory is the growth of the process's peak resident size, or on a GPU the allocator's peak, inputs
included. Each run needs a fresh process.
"""

import argparse
import dataclasses
import json
import re
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks import workloads

MODES = ("eager", "graph", "xla")
WORKLOADS = {name: workloads.MAIN[name] for name in ("pool_test", "align_c4")}
WORKLOADS |= {
    f"align_{ratio}": dataclasses.replace(
        WORKLOADS["pool_test"], op="roi_align", sampling_ratio=ratio
    )
    for ratio in (1, 2)
}


def _resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _peak_bytes(run, inputs):
    if tf.config.get_visible_devices("GPU"):
        tf.config.experimental.reset_memory_stats("GPU:0")
        run()
        return tf.config.experimental.get_memory_info("GPU:0")["peak"]
    before = _resident_bytes("VmRSS")
    run()
    return _resident_bytes("VmHWM") - before + sum(array.nbytes for array in inputs)


def measure(name, mode, backward):
    """Returns the peak over the size of inputs plus output, and the seconds of a warm call."""
    workload = WORKLOADS[name]
    inputs = [*workloads.make_maps(workload), workloads.make_boxes(workload)]
    features, boxes = map(tf.identity, inputs)
    options = {"spatial_scale": 1 / workload.strides[0], "implementation": "portable"}
    if workload.sampling_ratio:
        options["sampling_ratio"] = workload.sampling_ratio

    def call(features, boxes):
        with tf.GradientTape() as tape:
            if backward:
                tape.watch(features)
            output = getattr(roi, workload.op)(features, boxes, workload.output_size, **options)
        # The output serves as its own upstream gradient.
        return tape.gradient(output, features, output) if backward else output

    if mode != "eager":
        call = tf.function(call, jit_compile=mode == "xla", autograph=False)

    def run():
        call(features, boxes)[0, 0, 0].numpy()

    peak = _peak_bytes(run, inputs)
    start = time.perf_counter()
    run()
    size = sum(array.nbytes for array in inputs) + 4 * np.prod(workload.output_shape)
    return {"peak_ratio": round(peak / size, 2), "seconds": round(time.perf_counter() - start, 3)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--backward", action="store_true", help="compute the gradient too")
    print(json.dumps(measure(**vars(parser.parse_args()))))
