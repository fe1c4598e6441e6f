"""What is loaded in this process, and which implementation a call therefore gets."""

import ctypes
import functools
import os
import sys
import traceback
import warnings
from typing import Any

import tensorflow as tf

from tensorflow_op_kit import FallbackWarning
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.ops import arguments

CPU_ISA_VARIABLE = "TF_ROI_CPU_ISA"
_CPU_ISAS = ("baseline", "avx2", "avx512")
_ERROR_BYTES = 512  # sizeof(TfRoiError)


def build_info() -> dict[str, Any]:
    """Describes the kernels that this process uses.

    Returns:
        A dict with these keys:

        - `implementation`: "native" or "portable", what `implementation="auto"` gives.
        - `binding`: "bundled" with the package, "compiled" on this machine, or None.
        - `xla`: whether the native kernels run under `jit_compile=True`.
        - `cuda`: the version of CUDA built in, such as "12.9", or None.
        - `cpu_isa`: "baseline", "avx2" or "avx512", or None without native kernels.
        - `library`: the path of the loaded binding, or None.
    """
    is_native = LIBRARY.ops is not None
    return {
        "implementation": "native" if is_native else "portable",
        "binding": LIBRARY.binding,
        "xla": LIBRARY.xla,
        "cuda": LIBRARY.cuda if is_native else None,
        "cpu_isa": _core().tf_roi_cpu_isa().decode() if is_native else None,
        "library": LIBRARY.path,
    }


def set_cpu_isa(name: str) -> None:
    """Forces a CPU path for the process. Raises ValueError if the processor lacks it."""
    arguments.check_choice("tensorflow_roi_pooling", CPU_ISA_VARIABLE, name, _CPU_ISAS)
    error = ctypes.create_string_buffer(_ERROR_BYTES)
    if LIBRARY.ops is not None and _core().tf_roi_set_cpu_isa(name.encode(), error):
        raise ValueError(
            f"tensorflow_roi_pooling: cannot use {CPU_ISA_VARIABLE}={name}: {error.value.decode()}"
        )


def cuda_launch_count() -> int:
    """How many CUDA kernels the core has launched: proof that a GPU did the work."""
    return 0 if LIBRARY.ops is None else int(_core().tf_roi_cuda_launch_count())


def use_native(method: str, implementation: str) -> bool:
    """Resolves the `implementation` argument. "auto" warns, once, when it cannot be native."""
    if implementation == "portable":
        return False
    is_loaded = LIBRARY.ops is not None
    if is_loaded and LIBRARY.use_native():
        return True
    reason = _why_not_under_xla() if is_loaded else str(LIBRARY.failure)
    if implementation == "native":
        raise RuntimeError(f"{method}: implementation='native' is not available: {reason}")
    if reason != LIBRARY.gpu_problem:  # Importing has warned of that.
        _warn_once(reason)
    return False


def _why_not_under_xla() -> str:
    if LIBRARY.gpu_problem:
        return LIBRARY.gpu_problem
    if LIBRARY.xla:
        return (
            "XLA may compile this function for an accelerator that this build has no kernels for. "
            "For an NVIDIA GPU, install a build with CUDA."
        )
    return (
        f"the kernels cannot run under XLA, as their XLA code could not be compiled against this "
        f"TensorFlow {tf.__version__}. Install a release from PyPI, or turn jit_compile off."
    )


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"tensorflow_roi_pooling is using its slower, portable implementation: {reason}",
        FallbackWarning,
        stacklevel=_caller_level(),
    )


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this package and TensorFlow's wrappers."""
    for level, (frame, _) in enumerate(traceback.walk_stack(sys._getframe(1)), start=1):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("tensorflow", "tensorflow_roi_pooling"):
            return level
    return 1


@functools.cache
def _core() -> ctypes.CDLL:
    core = LIBRARY.core
    assert core is not None
    core.tf_roi_cpu_isa.restype = ctypes.c_char_p
    core.tf_roi_cuda_launch_count.restype = ctypes.c_int64
    return core


if os.environ.get(CPU_ISA_VARIABLE):
    set_cpu_isa(os.environ[CPU_ISA_VARIABLE])
