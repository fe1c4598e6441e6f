# Compilers and tools from conda-forge, each in build/toolchains/NAME. The lists say what is wanted,
# and locks/NAME.conda has the exact packages, which `make locks` chooses again.

.PHONY: test-oldest-cuda lint-workflows

T := $(CURDIR)/build/toolchains
TOOLCHAINS := gcc oldest-cuda clang arm-python actionlint

# GCC 10 and glibc 2.28 suit manylinux_2_28. TensorFlow's own wheels have CUDA 12.
with_cuda = gxx_linux-64=10 sysroot_linux-64=2.28 \
	cuda-nvcc-impl=$(1) cuda-cudart-dev=$(1) cuda-cudart-static=$(1)
gcc_PACKAGES := $(call with_cuda,12.9)
oldest-cuda_PACKAGES := $(call with_cuda,12.0)
# Builds for libc++, and for aarch64 with the C++ library of manylinux_2_28, which is GCC 8's.
clang_PACKAGES := clangxx=22 libcxx-devel=22 lld=22 sysroot_linux-64=2.28 \
	sysroot_linux-aarch64=2.28 libstdcxx-devel_linux-aarch64=8 libgcc-devel_linux-aarch64=9
ARM_PYTHON := 3.11
arm-python_PACKAGES := python=$(ARM_PYTHON) libstdcxx
arm-python_PLATFORM := linux-aarch64
actionlint_PACKAGES := actionlint shellcheck

# Builds with a toolchain that has CUDA. gold links a binding in 3 s, where the default takes 20.
using = CXX='$(T)/$(1)/bin/x86_64-conda-linux-gnu-g++ -fuse-ld=gold' NVCC=$(T)/$(1)/bin/nvcc \
	TF_OP_KIT_CUDA=1 DEBUG=0

ARM_CXX := $(T)/clang/bin/clang++ --target=aarch64-conda-linux-gnu -fuse-ld=lld -Qunused-arguments
ARM_SYSROOT := $(T)/clang/aarch64-conda-linux-gnu/sysroot

# $CONDA is a folder, not a program: GitHub's runners set it to where they have installed conda.
CONDA_PROGRAM = $(or $(shell command -v micromamba || command -v mamba || command -v conda), \
	$(wildcard $(CONDA)/bin/conda),$(error This needs micromamba, mamba or conda on the PATH))
conda_create = CONDA_SUBDIR=$(or $($(1)_PLATFORM),linux-64) \
	CONDA_ADD_PIP_AS_PYTHON_DEPENDENCY=false MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY=false \
	$(CONDA_PROGRAM) create --quiet --yes --override-channels --channel conda-forge

# conda's compilers would write their own directory into every library's search path.
gcc_FINISH = sed -i 's/%{!static:-rpath [^}]*}//' $(@D)/lib/gcc/*/*/specs
oldest-cuda_FINISH = $(gcc_FINISH)
# clang wants the start files beside the C++ library, and libgcc_s comes with the Arm Python.
clang_FINISH = sed -i 's/-Wl,-rpath,.*/-fuse-ld=lld/' $(@D)/bin/*.cfg && \
	cd $(@D)/lib/gcc/aarch64-conda-linux-gnu && \
	cp 9.*/*.[ao] $(T)/arm-python/lib/libgcc_s.so* 8.*/ && rm -r 9.*
$(T)/clang/.ready: | $(T)/arm-python/.ready

$(TOOLCHAINS:%=$(T)/%/.ready): $(T)/%/.ready: locks/%.conda
	rm -rf $(@D)
	$(call conda_create,$*) --prefix $(@D) --file $<
	$($*_FINISH)
	touch $@

test-oldest-cuda: $(T)/oldest-cuda/.ready ## Compile every CUDA file with the oldest supported nvcc
	$(call using,oldest-cuda) TF_OP_KIT_CUDA_ARCHS=sm_75 \
		python3 -m tensorflow_op_kit build --core-only --output build/oldest-cuda $(PACKAGES)

lint-workflows: $(T)/actionlint/.ready ## Check the GitHub workflows and the shell scripts
	PATH="$(<D)/bin:$$PATH" actionlint
	$(<D)/bin/shellcheck .ci/run configure.sh tests/installed/run.sh
