"""Two replicas give the gradient of one device, also when a replica has no boxes or no images."""

import contextlib
import json
import socket

import numpy as np
import tensorflow as tf

from tests.distribute import replicas
from tests.keras.processes import finish, start_python


def start(kind, path, **variables):
    return start_python(["-m", replicas.__name__, kind, str(path)], path.parent, **variables)


def one_device_gradients(split):
    """One call for the whole batch, in which a NaN box, having no gradient, is one left out."""
    boxes = np.full_like(replicas.BOXES, np.nan)
    for images, num_boxes in split:
        boxes[images, :num_boxes] = replicas.BOXES[images, :num_boxes]
    with tf.device("/CPU:0"):
        weights = tf.Variable(tf.ones(replicas.FEATURES.shape[1:]))
        return replicas.gradients(weights, replicas.FEATURES, boxes).numpy()


def check(path):
    results = np.load(path)
    assert {name.split()[0] for name in results} == set(replicas.SPLITS)
    for name, actual in results.items():
        expected = one_device_gradients(replicas.SPLITS[name.split()[0]])
        assert expected.any(axis=(1, 2, 3)).all()
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, equal_nan=False, err_msg=name)


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def test_mirrored_strategy_on_two_logical_devices(device, tmp_path):
    finish(start("GPU" if "GPU" in device else "CPU", tmp_path / "gradients.npz"))
    check(tmp_path / "gradients.npz")


def test_multi_worker_mirrored_strategy_on_two_processes(tmp_path):
    cluster = {"worker": free_addresses(2)}
    paths = [tmp_path / f"worker_{index}.npz" for index in range(2)]
    workers = [
        start(
            "workers",
            path,
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
            CUDA_VISIBLE_DEVICES="-1",
            no_grpc_proxy="127.0.0.1",
        )
        for index, path in enumerate(paths)
    ]
    finish(*workers)
    for path in paths:
        check(path)
