"""Options and fixtures for all tests.

`pytest --gpu` selects the tests that use the `device` fixture or the `gpu` marker, runs them on the
GPU, and fails if there is none. Without it `device` is the CPU, and `gpu` tests are left out.
"""

import gc
import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Several workers, and the processes that they start, share one GPU.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the device tests on a GPU")


def pytest_sessionstart(session):
    if session.config.getoption("--gpu"):
        import tensorflow as tf

        if not tf.config.list_physical_devices("GPU"):
            pytest.exit("--gpu: TensorFlow sees no GPU", returncode=1)


def pytest_collection_modifyitems(config, items):
    on_gpu = config.getoption("--gpu")
    selected, deselected = [], []
    for item in items:
        needs_gpu = item.get_closest_marker("gpu") is not None
        can_use_gpu = needs_gpu or "device" in getattr(item, "fixturenames", ())
        is_selected = can_use_gpu if on_gpu else not needs_gpu
        (selected if is_selected else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


def pytest_collection_finish():
    """Keeps TensorFlow's modules out of the garbage collector's every full pass."""
    gc.freeze()


@pytest.fixture(scope="session")
def device(request):
    """The name of the device under test, for `tf.device`."""
    return "/GPU:0" if request.config.getoption("--gpu") else "/CPU:0"
