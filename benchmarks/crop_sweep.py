"""Times `crop_and_resize` on the CPU beside TensorFlow's op, over a sweep of shapes.

Prints each case's wall time in a `tf.function`, then a summary and every case that loses.
"""

import argparse
import functools
import itertools
import math
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config

import tensorflow_roi_pooling as roi
from benchmarks import wall_time

Work = Callable[[], tf.Tensor]

_CHANNELS = (1, 2, 3, 4, 5, 7, 8, 13, 16, 24, 33, 48, 67, 128, 256, 515, 1024)
_CROP_SIDES = (1, 3, 7, 14, 56, 224)
_BOXES = (1, 6, 40, 300, 2000)
# Images, and their elements in all. In float32 the first fits an L2 cache, and the second no L3.
_MAPS = ((1, 1 << 17), (4, 1 << 24))
_MOST_OUTPUTS = 1 << 24
# There is no gradient to an image of integers.
_PASSES = (("float32", "forward"), ("uint8", "forward"), ("float32", "gradient"))

# A shorter call is mostly TensorFlow's call of a function, and is left out of the summary.
_LEAST_SECONDS = 0.3e-3
_ROUNDS = 10
_ROUND_SECONDS = 4e-3


class Shape(NamedTuple):
    maps: tuple[int, int, int, int]
    boxes: int
    crop_side: int

    @property
    def output(self) -> tuple[int, int, int, int]:
        return (self.boxes, self.crop_side, self.crop_side, self.maps[3])

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.maps))} | {self.boxes} | {self.crop_side}"


class Result(NamedTuple):
    name: str
    ours: float
    original: float

    @property
    def speed_up(self) -> float:
        return self.original / self.ours

    def __str__(self) -> str:
        times = f"{self.ours * 1e3:.3f} | {self.original * 1e3:.3f}"
        return f"| {self.name} | {times} | {self.speed_up:.2f} |"


def shapes() -> Iterator[Shape]:
    """Three typical calls, then each depth with each crop and map. The boxes take turns."""
    yield Shape((1, 50, 84, 256), 300, 7)
    yield Shape((1, 70, 70, 24), 150, 9)
    yield Shape((6, 100, 100, 48), 6, 100)
    for crop_side, (images, elements) in itertools.product(_CROP_SIDES, _MAPS):
        for turn, channels in enumerate(_CHANNELS, crop_side + images):
            side = math.isqrt(elements // (images * channels))
            counts = [n for n in _BOXES if n * crop_side**2 * channels <= _MOST_OUTPUTS] or [1]
            yield Shape((images, side, side, channels), counts[turn % len(counts)], crop_side)


def make_pair(shape: Shape, dtype: str, pass_name: str) -> list[Work]:
    """Ours, then the original. Boxes have uniformly random corners, and come in image order."""
    random = np.random.default_rng(0)
    boxes = np.sort(random.random((shape.boxes, 2, 2), np.float32), axis=1).reshape(-1, 4)
    indices = np.arange(shape.boxes, dtype=np.int32) * shape.maps[0] // shape.boxes
    inputs = [_noise(shape.maps, dtype), tf.constant(boxes), tf.constant(indices)]
    if pass_name == "gradient":
        inputs.append(_noise(shape.output, dtype))

    def make_work(crop: Any) -> Work:
        @tf.function(autograph=False)
        def run(image: tf.Tensor, boxes: tf.Tensor, indices: tf.Tensor, grad: Any = None) -> Any:
            output = crop(image, boxes, indices, shape.output[1:3])
            return output if grad is None else tf.gradients(output, image, grad)[0]

        return functools.partial(run, *inputs)

    return [make_work(roi.crop_and_resize), make_work(tf.image.crop_and_resize)]


def _noise(shape: Sequence[int], dtype: str) -> tf.Tensor:
    period = np.random.default_rng(1).integers(256, size=10007).astype(dtype)
    return tf.constant(np.resize(period, shape))


def _check(name: str, ours: Work, original: Work) -> None:
    """Without determinism, TensorFlow's threads race to add up its gradient, and lose terms."""
    actual = tf.reshape(ours(), [-1])
    config.enable_op_determinism()
    expected = tf.reshape(original(), [-1])
    config.disable_op_determinism()
    step = len(actual) // 200_000 + 1
    error = tf.norm(actual[::step] - expected[::step])
    if not error <= 1e-4 * tf.norm(expected[::step]):
        raise AssertionError(f"{name}: the results differ")


def _wall_seconds(pair: list[Work]) -> list[float]:
    """The median of each, taken in turns. Each goes first as often, since that costs time."""
    calls = math.ceil(_ROUND_SECONDS / wall_time.seconds_per_call(pair[1], 1))
    rounds = [
        [wall_time.seconds_per_call(work, calls) for work in pair[::order]][::order]
        for order in (1, -1) * (_ROUNDS // 2)
    ]
    return np.median(rounds, axis=0).tolist()


def _measure(only: str) -> Iterator[Result]:
    for shape, (dtype, pass_name) in itertools.product(shapes(), _PASSES):
        if re.search(only, name := f"{shape} | {dtype} | {pass_name}"):
            pair = make_pair(shape, dtype, pass_name)
            _check(name, *pair)
            yield Result(name, *_wall_seconds(pair))


def _print_header(*columns: str) -> None:
    print("", f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", sep="\n")


def _print_cases(results: Iterable[Result]) -> list[Result]:
    _print_header(
        "Maps", "Boxes", "Crop", "Type", "Pass", "Ours, ms", "TensorFlow's, ms", "Speed-up"
    )
    printed = []
    for result in results:
        print(result, flush=True)
        printed.append(result)
    return printed


def _print_summary(results: list[Result]) -> None:
    print(f"\nThe cases that take TensorFlow over {_LEAST_SECONDS * 1e3} ms:")
    _print_header("Pass", "Cases", "Losses", "Least speed-up", "Geometric mean")
    for pass_name in ("forward", "gradient"):
        if ratios := [each.speed_up for each in results if each.name.endswith(pass_name)]:
            counts = f"{len(ratios)} | {sum(ratio < 1 for ratio in ratios)}"
            mean = statistics.geometric_mean(ratios)
            print(f"| {pass_name} | {counts} | {min(ratios):.2f} | {mean:.2f} |")
    if losses := [each for each in results if each.speed_up < 1]:
        print("\nThose that lose:")
        _print_cases(losses)


def report(only: str) -> None:
    with tf.device("/CPU:0"):
        results = _print_cases(_measure(only))
    if long_enough := [each for each in results if each.original > _LEAST_SECONDS]:
        _print_summary(long_enough)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crop_sweep", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="of a row's first five cells")
    report(parser.parse_args().only)


if __name__ == "__main__":
    main()
