"""Times TensorFlow's calls as training makes them: none waits for the one before it."""

import time
from collections.abc import Callable

import tensorflow as tf


def seconds_per_call(work: Callable[[], object], calls: int) -> float:
    tf.test.experimental.sync_devices()
    begin = time.perf_counter()
    for _ in range(calls):
        work()
    tf.test.experimental.sync_devices()
    return (time.perf_counter() - begin) / calls
