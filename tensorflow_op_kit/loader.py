"""Loads the binding that was built for the running TensorFlow, and never any other."""

from __future__ import annotations

import ctypes
import dataclasses
import json
import os
import warnings
from pathlib import Path
from typing import Any, Literal

from tensorflow_op_kit import gpu_support
from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.builder import CORE_INFO_SYMBOL, SERVES_GPU_SYMBOL, XLA_SYMBOL
from tensorflow_op_kit.cache import CachedBinding
from tensorflow_op_kit.errors import BuildError
from tensorflow_op_kit.package import OpPackage
from tensorflow_op_kit.settings import environment_flag


class FallbackWarning(RuntimeWarning):
    """An op is running on stock TensorFlow ops, or on the CPU, because its kernels cannot run."""


@dataclasses.dataclass
class OpLibrary:
    """What became of loading a package's native code.

    Attributes:
        ops: The module of raw ops, or None if no binding is loaded.
        core: The core's C interface, or None.
        binding: Whether the binding came with the package or was compiled on this machine.
        path: The binding's file.
        xla: Whether the binding has XLA kernels.
        cuda: The CUDA release that the core was built with, such as "12.9", or None.
        architectures: The core's machine code ("sm_90") and PTX ("compute_90").
        failure: Why `ops` is None, and the remedy.
        compile_forbidden: Whether that is only because TF_OP_KIT_NO_COMPILE is set.
        gpu_problem: Why the core's CUDA kernels were not registered, and the remedy.
    """

    package: OpPackage
    ops: Any = None
    core: ctypes.CDLL | None = None
    binding: Literal["bundled", "compiled"] | None = None
    path: str | None = None
    xla: bool = False
    cuda: str | None = None
    architectures: tuple[str, ...] = ()
    failure: str | None = None
    compile_forbidden: bool = False
    _warned: bool = dataclasses.field(default=False, repr=False)
    gpu_problem: str | None = None

    def use_native(self) -> bool:
        """Whether a call made now should use the raw ops, and not stock ones.

        False where no binding is loaded, which gives one warning, and while a function is being
        traced for XLA if `serves_xla` is false.
        """
        import tensorflow as tf

        if self.ops is None:
            if not self._warned:
                self._warned = True
                message = f"{self.package.name} is using stock TensorFlow ops: {self.failure}"
                warnings.warn(message, FallbackWarning, stacklevel=3)
            return False
        return tf.executing_eagerly() or self.serves_xla() or not tracing_for_xla()

    def serves_gpu(self) -> bool:
        """Whether CUDA kernels are registered for TensorFlow's GPUs."""
        return self.ops is not None and self.cuda is not None and self.gpu_problem is None

    def serves_accelerators(self) -> bool:
        """Whether there are kernels for every device that TensorFlow sees, besides the CPU."""
        import tensorflow as tf

        accelerators = {device.device_type for device in tf.config.get_visible_devices()} - {"CPU"}
        return accelerators.issubset({"GPU"} if self.serves_gpu() else ())

    def serves_xla(self) -> bool:
        """Whether the binding has XLA kernels for every device that XLA might compile for."""
        return self.xla and self.serves_accelerators()

    def cuda_launch_count(self) -> int:
        """How many kernels `op_kit::Launch` has started: proof that a GPU did the work."""
        count = getattr(self.core, "tf_op_kit_cuda_launch_count", None)
        if count is None:
            return 0
        count.restype = ctypes.c_int64
        return int(count())

    def driver_problem(self) -> str | None:
        """Says why this machine's driver or GPUs cannot run the core's kernels, if they cannot."""
        if self.cuda is None:
            return None
        return gpu_support.find_problem(self.package.name, self.cuda, self.architectures)


def tracing_for_xla() -> bool:
    """Whether the caller is being traced for `jit_compile=True` or for a TPU.

    TensorFlow has no public way to ask. In a release that has renamed the private one, this is
    False, and an op that has no XLA kernel fails to compile where it would have fallen back.
    """
    import tensorflow as tf

    try:
        from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext
    except ImportError:
        return False
    return not tf.executing_eagerly() and bool(
        GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())
    )


def load_library(package_directory: str | os.PathLike[str]) -> OpLibrary:
    """Loads an op package's core and binding. A failure is recorded in the result, not raised.

    The binding is the bundled one for this TensorFlow's ABI, else the one in the user's cache,
    else it is compiled into that cache, unless TF_OP_KIT_NO_COMPILE is set.
    """
    library = OpLibrary(OpPackage(Path(package_directory).resolve()))
    try:
        _load_core(library)
        _check_gpus(library)
        _load_binding(library)
    except BuildError as error:
        library.failure = str(error)
    if library.gpu_problem:
        outcome = "Its ops will run on the CPU, and under XLA as stock TensorFlow ops."
        warnings.warn(f"{library.gpu_problem} {outcome}", FallbackWarning, stacklevel=2)
    return library


def bundled_releases(package: OpPackage) -> list[str]:
    """The TensorFlow releases that the package holds a binding for."""
    paths = package.lib_directory.glob(package.binding_name("tf*"))
    return sorted({path.name.split("-")[1].removeprefix("tf") for path in paths})


def cached_binding(library: OpLibrary) -> CachedBinding:
    """The place in the user's cache of a binding for the loaded core and the running TensorFlow."""
    return CachedBinding(library.package, TensorFlowBuild.running(), cuda=library.cuda is not None)


def _load_core(library: OpLibrary) -> None:
    path = library.package.core_path
    if not path.is_file():
        raise BuildError(
            f"this installation has no compiled kernels ({path} is missing). On Linux, install "
            "the manylinux wheel, or run `pip install .` or `make build` in the source tree."
        )
    try:
        # The binding names the core by its soname, and so finds this copy wherever it lies itself.
        core = ctypes.CDLL(str(path))
        describe = getattr(core, CORE_INFO_SYMBOL)
    except (OSError, AttributeError) as error:
        raise BuildError(f"{path} cannot be loaded: {error}. Reinstall the package.") from error
    describe.restype = ctypes.c_char_p
    info = json.loads(describe())
    library.core, library.cuda = core, info["cuda"]
    library.architectures = tuple(info["architectures"])


def _check_gpus(library: OpLibrary) -> None:
    """Keeps the binding from registering kernels whose launch would fail."""
    library.gpu_problem = library.driver_problem()
    if library.gpu_problem and library.core and hasattr(library.core, SERVES_GPU_SYMBOL):
        ctypes.c_bool.in_dll(library.core, SERVES_GPU_SYMBOL).value = False


def _load_binding(library: OpLibrary) -> None:
    package, tensorflow = library.package, TensorFlowBuild.running()
    held = ", ".join(bundled_releases(package)) or "no release"
    reason = (
        f"it holds bindings for TensorFlow {held}, and none has the ABI of the installed "
        f"TensorFlow {tensorflow.version} ({tensorflow.key})"
    )
    for path in sorted(package.lib_directory.glob(package.binding_name(tensorflow.key))):
        try:
            return _open(library, path, "bundled")
        except BuildError as error:
            reason = (
                f"its binding does not fit the installed TensorFlow {tensorflow.version}: {error}"
            )

    cached = cached_binding(library)
    try:
        compiled = cached.find()
        if not compiled and environment_flag("TF_OP_KIT_NO_COMPILE"):
            library.compile_forbidden = True
            raise BuildError("TF_OP_KIT_NO_COMPILE forbids it")
        return _open(library, compiled or cached.compile(), "compiled")
    except BuildError as error:
        raise BuildError(
            f"{reason}. One could not be compiled: {error}. Mend that and run `python -m "
            f"{package.name} build`, or install one of those releases from PyPI."
        ) from error


def _open(library: OpLibrary, path: Path, binding: Literal["bundled", "compiled"]) -> None:
    import tensorflow as tf

    try:
        library.ops = tf.load_op_library(str(path))
    except tf.errors.OpError as error:
        raise BuildError(error.message) from error
    library.binding, library.path = binding, str(path)
    library.xla = hasattr(ctypes.CDLL(str(path)), XLA_SYMBOL)
