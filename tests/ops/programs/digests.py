"""Prints a digest of each op's output and gradients, computed on a given number of threads."""

import functools
import hashlib
import sys

import tensorflow as tf

from tests.ops import scenes
from tests.support import running


def digest(variant):
    options = {"size": (40, 50), "output_size": (5, 4), "num_boxes": 600, "sides": (8, 80)}
    scene = scenes.make(variant, batch=1, channels=40, **options)
    has_box_gradient = variant in ("align", "multilevel", "precise", "align_3d")
    call = functools.partial(scene.call, **({"box_gradients": True} if has_box_gradient else {}))
    both = running.with_gradient(lambda pair: call(*pair))
    results = running.run("/CPU:0", "eager", both, scene.random_output(), (scene.maps, scene.boxes))
    arrays = [array for array in tf.nest.flatten(results) if array is not None]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
    for name in scenes.VARIANTS | scenes.CROPS:
        print(name, digest(name))
