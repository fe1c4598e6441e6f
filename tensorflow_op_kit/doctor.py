"""Reports what a package has loaded and why, runs its ops, and says how to mend what is wrong."""

from __future__ import annotations

import dataclasses
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_op_kit import driver
from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.loader import OpLibrary, bundled_releases


@dataclasses.dataclass(frozen=True)
class Example:
    """A call with a known result: `function(x)` is `y`, and its gradient adds up to `slope`."""

    name: str
    function: Callable[[tf.Tensor], tf.Tensor]
    x: Any
    y: Any
    slope: float


@dataclasses.dataclass(frozen=True)
class SelfTest:
    """What a package gives the doctor, as `SELF_TEST` in its `python/self_test.py`."""

    library: OpLibrary
    examples: Sequence[Example]
    facts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    launch_count: Callable[[], int] | None = None  # For a core that does not use op_kit::Launch.


def examine(tests: Sequence[SelfTest]) -> list[str]:
    """Prints the report, and returns the problems, each with its remedy."""
    problems = list(_examine_machine())
    for test in tests:
        print(f"\n{test.library.package.name}")
        problems.extend(_examine_library(test))
        for device in tf.config.list_logical_devices():
            for example in test.examples:
                problems.extend(_examine_example(test, example, device))
    return problems


def _row(name: str, value: str) -> None:
    print(f"  {name + ':':<22} {value}", flush=True)


def _examine_machine() -> Iterator[str]:
    tensorflow, version, gpus = TensorFlowBuild.running(), driver.cuda_version(), driver.gpus()
    seen = len(tf.config.list_physical_devices("GPU"))
    print("Machine")
    _row("Python", f"{platform.python_version()} on {platform.platform()}")
    _row("TensorFlow", f"{tensorflow.version} ({tensorflow.directory})")
    _row("ABI", tensorflow.key)
    _row("Driver", f"supports CUDA {version[0]}.{version[1]}" if version else "none")
    names = ", ".join(f"{gpu.name} (sm_{gpu.capability})" for gpu in gpus)
    _row("GPUs", f"{names or 'none'}; TensorFlow sees {seen}")
    if gpus and not seen:
        remedy = (
            "Its CUDA libraries are probably missing, or the driver is too old for them: run "
            f"`pip install 'tensorflow[and-cuda]=={tensorflow.version}'`."
            if tf.test.is_built_with_cuda()
            else "It is a CPU-only build: replace it with `pip install 'tensorflow[and-cuda]'`."
        )
        yield f"The driver sees {names}, but TensorFlow sees no GPU. {remedy}"


def _examine_library(test: SelfTest) -> Iterator[str]:
    library, name = test.library, test.library.package.name
    held = ", ".join(bundled_releases(library.package)) or "none"
    why = {
        "bundled": "bundled, as it was built for this ABI",
        "compiled": "compiled on this machine, as no bundled one fits this ABI",
        None: "none, so the ops run as stock TensorFlow ops",
    }
    _row("Binding", why[library.binding])
    _row("File", library.path or "none")
    _row("Bundled for", held)
    _row(
        "CUDA", f"{library.cuda} for {' '.join(library.architectures)}" if library.cuda else "none"
    )
    _row("XLA", "compiled kernels" if library.serves_xla() else "through stock TensorFlow ops")
    for fact in test.facts.items():
        _row(*fact)

    # Elsewhere an installation without native code is the expected one.
    has_wheel = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
    if library.failure and (has_wheel or library.package.core_path.exists()):
        yield f"{name} has no kernels loaded: {library.failure}"
    has_nvidia_gpu = bool(driver.gpus() and tf.config.list_physical_devices("GPU"))
    if library.ops is not None and not library.cuda and has_nvidia_gpu:
        yield (
            f"{name} was built without CUDA, so its ops run on the CPU. Install the manylinux "
            "wheel, or run `./configure.sh --cuda` and build it again."
        )
    if problem := library.driver_problem():
        yield problem


def _examine_example(
    test: SelfTest, example: Example, device: tf.config.LogicalDevice
) -> Iterator[str]:
    place = device.name.removeprefix("/device:")
    results = []
    for mode in ("eager", "XLA"):
        try:
            _run(test, example, device, xla=mode == "XLA")
            results.append(f"{mode} ok")
        except Exception as error:  # Whatever it is, the other ops are still worth trying.
            results.append(f"{mode} FAILED")
            yield (
                f"{example.name} failed on {place} ({mode}): {str(error).strip()}\n"
                "Mend any other problem listed. If there is none, reinstall the package, and "
                "report this output if it fails again."
            )
    _row(example.name, f"{place} {', '.join(results)}")


def _run(test: SelfTest, example: Example, device: tf.config.LogicalDevice, *, xla: bool) -> None:
    def value_and_slope(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = example.function(x)
        return y, tf.reduce_sum(tape.gradient(y, x))

    launch_count = test.launch_count or test.library.cuda_launch_count
    launches = launch_count()
    with tf.device(device.name):
        x = tf.identity(np.float32(example.x))
        # Traced by hand, or TensorFlow would take the examples for one function being retraced.
        compiled = tf.function(value_and_slope, jit_compile=True, autograph=False)
        y, slope = (compiled.get_concrete_function(x) if xla else value_and_slope)(x)
    np.testing.assert_allclose(y, example.y, rtol=1e-5, err_msg="wrong output")
    np.testing.assert_allclose(slope, example.slope, rtol=1e-5, err_msg="wrong gradient")
    has_kernel = test.library.serves_gpu() and device.device_type == "GPU"
    if has_kernel and not xla and launch_count() == launches:
        raise AssertionError("no CUDA kernel was launched")
