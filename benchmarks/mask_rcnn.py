"""Times a training step of Model Garden's Mask R-CNN, as it ships and after the one-line switch.

The model, its losses and its step are Model Garden's own: ResNet-50 with random weights, under
XLA. Both ways run the same variables in one process, so that XLA gives them the same convolutions.
"""

import argparse
import contextlib
import statistics
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
import tf_keras

from benchmarks import garden, wall_time
from tensorflow_roi_pooling.compat import model_garden

_OBJECTS = 7
_STEPS_AT_ONCE = 5
_ROUNDS = 5


def switched() -> contextlib.AbstractContextManager[Any]:
    """The one-line switch, undone on exit."""
    module = garden.load("vision.ops.spatial_transform_ops")
    ours = model_garden.multilevel_crop_and_resize
    return mock.patch.object(module, "multilevel_crop_and_resize", ours)


def make_task(side: int) -> Any:
    config = garden.load("vision.configs.maskrcnn").maskrcnn_resnetfpn_coco().task
    config.model.input_size = [side, side, 3]
    return garden.load("vision.tasks.maskrcnn").MaskRCNNTask(config)


def _make_batch(config: Any, images: int, dtype: str) -> Any:
    """Random images and objects, labelled by Model Garden's own parser."""
    random, side, anchor = np.random.default_rng(0), config.input_size[0], config.anchor
    parser = garden.load("vision.dataloaders.maskrcnn_input").Parser(
        *([side, side], config.min_level, config.max_level),
        *(anchor.num_scales, anchor.aspect_ratios, anchor.anchor_size),
        include_mask=True,
        dtype=dtype,
    )
    examples = []
    for _ in range(images):
        sizes = np.exp(random.uniform(np.log(0.04), np.log(0.6), (_OBJECTS, 2)))
        corners = random.random((_OBJECTS, 2)) * (1 - sizes)
        example = {
            "image": random.integers(256, size=(side, side, 3), dtype=np.uint8),
            "groundtruth_boxes": np.hstack([corners, corners + sizes]).astype(np.float32),
            "groundtruth_classes": random.integers(1, config.num_classes, _OBJECTS),
            "groundtruth_is_crowd": np.zeros(_OBJECTS, bool),
            "groundtruth_instance_masks": np.ones((_OBJECTS, side, side), np.float32),
        }
        with tf.device("CPU"):
            examples.append(parser.parse_fn(True)(tf.nest.map_structure(tf.constant, example)))
    return tf.nest.map_structure(lambda *tensors: tf.stack(tensors), *examples)


def _trace_both_ways(side: int, images: int, dtype: str) -> dict[str, Callable[[], tf.Tensor]]:
    """Each runs a step, and returns its loss."""
    tf_keras.utils.set_random_seed(0)
    tf_keras.mixed_precision.set_global_policy(dtype if dtype == "float32" else f"mixed_{dtype}")
    task = make_task(side)
    model, batch = task.build_model(), _make_batch(task.task_config.model, images, dtype)
    # The update does its work, but every step sees the same weights.
    optimizer = tf_keras.optimizers.SGD(0.0, momentum=0.9)
    optimizer.build(model.trainable_variables)
    if dtype == "float16":
        optimizer = tf_keras.mixed_precision.LossScaleOptimizer(optimizer, False, 128)

    def trace(is_switched: bool) -> Callable[[], tf.Tensor]:
        step = tf.function(
            lambda batch: task.train_step(batch, model, optimizer)["loss"], jit_compile=True
        )
        with switched() if is_switched else contextlib.nullcontext():
            graph = step.get_concrete_function(batch).graph
        types = {op.type for op in graph.get_operations()}
        if ("TfRoiFeatureGrad" in types) != is_switched:
            raise RuntimeError("the switch did not decide whether the native kernels run")
        return lambda: step(batch)

    return {"As it ships": trace(False), "Switched": trace(True)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mask_rcnn", description=__doc__)
    parser.add_argument("--side", type=int, default=1024, help="of the square images")
    parser.add_argument("--images", type=int, default=4)
    parser.add_argument("--dtype", default="float16", choices=["float16", "bfloat16", "float32"])
    options = parser.parse_args()
    steps = _trace_both_ways(options.side, options.images, options.dtype)
    for name, step in steps.items():
        print(f"{name}: compiling, which takes a minute or two", flush=True)
        step()
    rounds = [
        [wall_time.seconds_per_call(step, _STEPS_AT_ONCE) for step in steps.values()]
        for _ in range(_ROUNDS)
    ]

    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    device = next((gpu["device_name"] for gpu in gpus), "CPU")
    print(f"{device}, TensorFlow {tf.__version__}, {vars(options)}\n")
    print("| Mask R-CNN | Step, ms | Fastest to slowest round, ms | Loss |\n|---|---|---|---|")
    for (name, step), times in zip(steps.items(), 1e3 * np.transpose(rounds), strict=True):
        spread = f"{min(times):.1f} to {max(times):.1f}"
        print(f"| {name} | {statistics.median(times):.1f} | {spread} | {float(step()):.3f} |")


if __name__ == "__main__":
    main()
