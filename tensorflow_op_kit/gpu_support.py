"""Finds out, before any kernel is registered, whether this machine's GPUs can run a core."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tensorflow_op_kit import driver
from tensorflow_op_kit.abi import TensorFlowBuild

_OLDEST_DRIVERS = {12: 525, 13: 580}  # For each major release of CUDA.


def find_problem(name: str, cuda: str, architectures: Sequence[str]) -> str | None:
    """Says why TensorFlow's GPUs cannot run the package `name`, and the remedy, if they cannot.

    Args:
        name: The package.
        cuda: The CUDA release that its core was built with, such as "12.9".
        architectures: The core's machine code ("sm_90") and PTX ("compute_90").
    """
    supported = driver.cuda_version()
    if _has_other_gpus(has_driver=supported is not None):
        return (
            f"{name} has GPU kernels only for CUDA, and TensorFlow's GPU is a ROCm or pluggable "
            "device. To stay on that device, use the portable path."
        )
    if supported is None:
        return None
    major, minor = map(int, cuda.split("."))
    versions = (
        f"was built with CUDA {cuda}, but the NVIDIA driver supports only CUDA "
        f"{supported[0]}.{supported[1]}"
    )
    if supported[0] < major:
        oldest = f" to {_OLDEST_DRIVERS[major]} or later" if major in _OLDEST_DRIVERS else ""
        return (
            f"{name} {versions}, so its GPU kernels cannot run. Update the driver{oldest}, or "
            "build the package from source with an older CUDA."
        )

    # A driver refuses PTX from a toolkit newer than itself, even within one major release.
    takes_ptx = supported >= (major, minor)
    gpu = _first_unserved([code for code in architectures if takes_ptx or code.startswith("sm_")])
    if gpu is None:
        return None
    remedy = (
        f"Run `./configure.sh sm_{gpu.capability}`, or set TF_OP_KIT_CUDA_ARCHS=sm_"
        f"{gpu.capability}, and build it again"
    )
    if gpu.can_run(architectures):
        return (
            f"{name} has only PTX for {gpu.name}, and {versions}. {remedy}, or update the driver."
        )
    return f"{name} has no code for {gpu.name}. {remedy}, or hide that GPU: CUDA_VISIBLE_DEVICES."


def _first_unserved(architectures: Sequence[str]) -> driver.Gpu | None:
    # Once CUDA is initialised, a process can neither fork nor choose its GPUs. So CUDA is asked
    # which are visible only if the machine has one that matters.
    installed = driver.installed_gpus()
    if installed is not None and all(gpu.can_run(architectures) for gpu in installed):
        return None
    return next((gpu for gpu in driver.gpus() if not gpu.can_run(architectures)), None)


def _has_other_gpus(*, has_driver: bool) -> bool:
    """Whether the devices that TensorFlow calls "GPU" are not CUDA's."""
    import tensorflow as tf

    if tf.test.is_built_with_rocm():
        return True
    if not (has_driver and tf.test.is_built_with_cuda()):
        return bool(tf.config.list_physical_devices("GPU"))
    # Listing the devices initialises CUDA, which TensorFlow has done if it has loaded a plug-in.
    plugins = TensorFlowBuild.running().directory.with_name("tensorflow-plugins")
    if not plugins.is_dir() and not os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH"):
        return False
    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return any("compute_capability" not in gpu for gpu in details)
