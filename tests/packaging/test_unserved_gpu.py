import pytest

from tensorflow_roi_pooling.python.library import LIBRARY
from tests.support.running import run_module


@pytest.mark.skipif(not LIBRARY.cuda, reason="needs a build with CUDA")
def test_a_gpu_that_is_not_served_gets_no_kernels_and_the_ops_still_work(device):
    assert run_module("tests.packaging.unserved_gpu", device).split() == ["CPU", "XLA_CPU_JIT"]
