"""The kit's exceptions."""

OLDEST_CUDA = "12.0"


class BuildError(RuntimeError):
    """Native code could not be built. The message says why, and what to do."""


class CudaError(BuildError):
    """The CUDA kernels could not be built, which need not cost anyone the CPU kernels."""

    def __str__(self) -> str:
        return (
            f"{super().__str__().rstrip()}\nThe CUDA kernels need nvcc {OLDEST_CUDA} or later, "
            "and a C++ compiler that it supports: NVCC and CXX choose them. To build the CPU "
            "kernels alone, set TF_OP_KIT_CUDA=0."
        )
