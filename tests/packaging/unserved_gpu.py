"""Imports the RoI ops beside a driver that seems too old for them, and runs them on a device."""

import sys
import warnings

from tensorflow.python.framework import kernels

from tensorflow_op_kit import FallbackWarning, driver


def main(device):
    driver.cuda_version = lambda: (11, 8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        from tensorflow_roi_pooling.python.ops.runtime import cuda_launch_count
        from tests.ops import scenes

        scene = scenes.make("align")
        for mode in ("eager", "graph", "xla"):
            scene.check(*scene.run(device, mode, launches=0))
    assert [warning.category for warning in caught].count(FallbackWarning) == 1
    assert cuda_launch_count() == 0
    ours = [one for one in kernels.get_all_registered_kernels().kernel if "TfRoi" in one.op]
    types = {kernel.device_type for kernel in ours}
    print(*sorted(types & {"CPU", "GPU", "XLA_CPU_JIT", "XLA_GPU_JIT"}))


if __name__ == "__main__":
    main(sys.argv[1])
