"""Many threads at once, and many steps in a row."""

import concurrent.futures
import ctypes
import functools
import gc
import threading

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.methods import METHODS
from tensorflow_roi_pooling.python.ops import arguments, runtime
from tests.ops import scenes
from tests.ops.scenes import every_mode
from tests.support import running

RAMP = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)


@every_mode
def test_sixteen_threads(mode, device):
    """Each call is large enough to spread over the thread pool that they all share."""
    options = {"size": (30, 40), "channels": 32, "num_boxes": 200, "sides": (8, 60)}
    jobs = []
    for variant in scenes.VARIANTS | scenes.CROPS:
        scene = scenes.make(variant, **options)
        function = running.with_gradient(scene.call)
        function = function if mode == "eager" else tf.function(function, jit_compile=mode == "xla")
        inputs = (function, scene.random_output(), scene.maps, scene.boxes)
        jobs.append((inputs, running.run(device, "eager", *inputs)))
    barrier = threading.Barrier(16)

    def work(thread):
        barrier.wait()
        for turn in range(len(jobs)):
            inputs, alone = jobs[(thread + turn) % len(jobs)]
            scenes.assert_same_bits(running.run(device, "eager", *inputs), alone)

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


def steady_growth(device, work, steps):
    """What work(steps) leaks. A leak shows in each half, unlike a table that happens to double."""
    used = [bytes_in_use(device)]
    for half in (steps[: len(steps) // 2], steps[len(steps) // 2 :]):
        work(half)
        used.append(bytes_in_use(device))
    return 2 * np.diff(used, axis=0).min(0)


@pytest.mark.parametrize("mode", [pytest.param("eager", marks=pytest.mark.slow), "graph", "xla"])
def test_ten_thousand_training_steps_leave_memory_flat(mode, device):
    """Every step runs each kind of raw op that training uses, and each of the functions."""
    family = [scenes.make(variant, num_boxes=4) for variant in scenes.ONE_OF_EACH]
    for scene in (scenes.make(variant, num_boxes=4) for variant in scenes.CROPS):
        # Within the map, since a constant cannot be trained away, and extrapolating would diverge.
        most = np.inf if scene.variant == "model_garden" else 0.99
        inside = np.column_stack([scene.boxes[:, 0], scene.boxes[:, 1:].clip(0, most)])
        family.append(scene.replace(boxes=inside))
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
            for _ in steps:
                loss, _ = function(boxes)
        return float(loss)

    launches = runtime.cuda_launch_count()
    first_loss = train(range(500))
    host_growth, gpu_growth = steady_growth(device, train, range(10_000))
    assert train(range(1)) < first_loss / 2
    assert host_growth < 2**20  # Leaking the smallest block in each raw op would be 4 MB.
    assert gpu_growth < 2**16
    least = 13 if mode == "xla" else 13 * 10_500  # XLA may record one step, and replay it.
    assert (runtime.cuda_launch_count() - launches >= least) == running.is_gpu(device)


@pytest.mark.usefixtures("_forget_variants")
@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_training_with_changing_sizes_and_scales_leaves_memory_flat(mode, device):
    """Each step takes the next method, with a crop size or a scale that no earlier step had."""
    variants = [name for name in scenes.ONE_OF_EACH if not name.startswith("multilevel")]
    family = [scenes.make(variant, num_boxes=4) for variant in (*variants, *scenes.CROPS)]

    def make_step(scene):
        def step(size, scale):
            is_crop = isinstance(scene, scenes.CropScene)
            varying = {"output_size": (*scene.output_size[:-2], size[0], size[1])}
            call = functools.partial(scene.call, **varying if is_crop else {"spatial_scale": scale})
            inputs = tf.nest.map_structure(tf.identity, (scene.maps, scene.boxes))
            return running.with_gradient(call)(None, *inputs)[1][0]

        signature = [tf.TensorSpec([2], tf.int32), tf.TensorSpec([])]
        return step if mode == "eager" else tf.function(step, signature, autograph=False)

    steps = list(map(make_step, family))

    def train(turns):
        with tf.device(device):
            for turn in turns:
                for step in steps:
                    assert np.isfinite(
                        step((1 + turn % 17, 1 + turn // 17), 0.3 + turn / 1e3)
                    ).all()

    train(range(40))
    host_growth, gpu_growth = steady_growth(device, train, range(40, 240))
    assert host_growth < 2**20  # A kernel for each step of one method would be 9 MB.
    assert gpu_growth < 2**16


def ramp_crop(step):
    """Each sample of a ramp is its own position."""
    height, width = 2 + step % 100, 2 + step // 100
    crop = roi.crop_and_resize(
        tf.constant(RAMP), tf.constant([[0, 0, 0.5, 0.5]]), [0], (height, width)
    )
    return crop, np.add.outer(np.linspace(0, 28, height), np.linspace(0, 3.5, width))


def ramp_centre(step):
    scale = 0.5 + step / 2**15
    box = tf.constant([[2.0, 2, 6, 6]])
    pooled = roi.roi_align(tf.constant(RAMP), box, 1, spatial_scale=scale, sampling_ratio=1)
    return pooled, 9 * (4 * scale - 0.5)


@pytest.mark.usefixtures("_forget_variants")
@pytest.mark.parametrize("call", [ramp_crop, ramp_centre])
def test_ten_thousand_sizes_or_scales_leave_memory_flat(call, device):
    def check(steps):
        with tf.device(device):
            for actual, expected in map(call, steps):
                assert np.abs(np.squeeze(actual) - expected).max() < 1e-4

    check(range(500))
    growth = steady_growth(device, check, range(500, 10_500))
    assert (growth < 2**20).all()  # A kernel for each would be 460 MB.


@pytest.mark.usefixtures("_forget_variants")
@scenes.every_method
def test_a_size_or_scale_after_many_others_gives_the_same_bits(variant, device, monkeypatch):
    scene = scenes.make(variant)
    as_attribute = scene.run(device)
    monkeypatch.setattr(arguments, "is_one_of_many", lambda method, _: not METHODS[method].pyramid)
    arguments._check_hashable.cache_clear()
    scenes.assert_same_bits(scene.run(device), as_attribute)


@pytest.fixture
def _forget_variants():
    """Before and after: a size that an earlier test made an attribute would get a kernel here."""

    def forget():
        arguments._VARIANTS.clear()
        arguments._check_hashable.cache_clear()

    forget()
    yield
    forget()
