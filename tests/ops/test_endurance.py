"""Many threads at once, and many steps in a row."""

import concurrent.futures
import ctypes
import gc
import threading

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_roi_pooling.python.ops import runtime
from tests.ops import scenes
from tests.ops.scenes import every_mode
from tests.support import running


@every_mode
def test_sixteen_threads(mode, device):
    """Each call is large enough to spread over the thread pool that they all share."""
    options = {"size": (30, 40), "channels": 32, "num_boxes": 200, "sides": (8, 60)}
    jobs = []
    for variant in scenes.VARIANTS:
        scene = scenes.make(variant, **options)
        function = running.with_gradient(scene.call)
        function = function if mode == "eager" else tf.function(function, jit_compile=mode == "xla")
        arguments = (function, scene.random_output(), scene.maps, scene.boxes)
        jobs.append((arguments, running.run(device, "eager", *arguments)))
    barrier = threading.Barrier(16)

    def work(thread):
        barrier.wait()
        for turn in range(12):
            arguments, alone = jobs[(thread + turn) % len(jobs)]
            scenes.assert_same_bits(running.run(device, "eager", *arguments), alone)

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


class _HeapInfo(ctypes.Structure):
    """glibc's `struct mallinfo`."""

    _fields_ = tuple(
        (name, ctypes.c_uint)
        for name in ("arena", "_1", "_2", "_3", "mapped", "_5", "_6", "in_use", "_8", "_9")
    )


def bytes_in_use(device):
    """On the heap, which unlike the resident size does not drift, and on the device."""
    tf.test.experimental.sync_devices()
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = _HeapInfo
    heap = mallinfo()
    on_gpu = running.is_gpu(device) and tf.config.experimental.get_memory_info("GPU:0")["current"]
    return np.array([heap.mapped + heap.in_use, on_gpu])


@pytest.mark.parametrize("mode", [pytest.param("eager", marks=pytest.mark.slow), "graph", "xla"])
def test_ten_thousand_training_steps_leave_memory_flat(mode, device):
    """Every step runs each kind of raw op that training uses, and each of the functions."""
    family = [scenes.make(variant, num_boxes=4) for variant in scenes.ONE_OF_EACH]
    with tf.device(device):
        weights = [[tf.Variable(features) for features in scene.maps] for scene in family]
        boxes = [tf.identity(scene.boxes) for scene in family]

    def step(boxes):
        with tf.GradientTape() as tape:
            tape.watch(boxes[1])
            outputs = [
                scene.call(maps, rows, **({"box_gradients": True} if scene is family[1] else {}))
                for scene, maps, rows in zip(family, weights, boxes, strict=True)
            ]
            loss = tf.add_n([tf.nn.l2_loss(output) for output in outputs])
        grads, box_grad = tape.gradient(loss, (weights, boxes[1]))
        for weight, grad in zip(tf.nest.flatten(weights), tf.nest.flatten(grads), strict=True):
            weight.assign_sub(1e-3 * grad)
        return loss, box_grad

    function = step if mode == "eager" else tf.function(step, jit_compile=mode == "xla")

    def train(steps):
        with tf.device(device):
            for _ in range(steps):
                loss, _ = function(boxes)
        return float(loss)

    launches = runtime.cuda_launch_count()
    first_loss = train(500)
    before = bytes_in_use(device)
    assert train(10_000) < first_loss / 2
    host_growth, gpu_growth = bytes_in_use(device) - before
    assert host_growth < 2**20  # Leaking the smallest block in each raw op would be 4 MB.
    assert gpu_growth < 2**16
    least = 13 if mode == "xla" else 13 * 10_500  # XLA may record one step, and replay it.
    assert (runtime.cuda_launch_count() - launches >= least) == running.is_gpu(device)
