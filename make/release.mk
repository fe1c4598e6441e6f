# The release: one wheel for every supported TensorFlow, and one with no native code.

# RELEASE-pyPYTHON: a minor release of TensorFlow, and the Python to build and test it with.
# To support another release, add a line. Keep them in order.
RELEASES := 2.16-py3.10
RELEASES += 2.17-py3.11
RELEASES += 2.18-py3.11
RELEASES += 2.19-py3.12
RELEASES += 2.20-py3.13
RELEASES += 2.21-py3.12
RELEASES += 2.22-py3.13

# Bindings are built against the first, which is the smaller download. Both are tested.
DISTRIBUTIONS := tensorflow-cpu tensorflow

# Machine code runs on every later GPU of its major version, and the newest is also kept as PTX.
RELEASE_ARCHS := sm_60 sm_70 sm_80 sm_90 sm_100 sm_120

# ENDS=1 keeps only the oldest and the newest release.
CHOSEN := $(if $(ENDS),$(firstword $(RELEASES)) $(lastword $(RELEASES)),$(RELEASES))

# TIDY=1 deletes each TensorFlow, and its precompiled headers, once it has served.
ifdef TIDY
export UV_NO_CACHE := 1
endif

PLATFORM := manylinux_2_28_x86_64
MAX_WHEEL_BYTES := 40000000
RELEASE_WHEEL = dist/*-py3-none-$(PLATFORM).whl
R := $(CURDIR)/build/release
LIBRARIES := $(CHOSEN:%=release-libraries/$(firstword $(DISTRIBUTIONS))-%)
MATRIX := $(foreach name,$(DISTRIBUTIONS),$(CHOSEN:%=test-matrix/$(name)-%))
UV = $(PYTHON) -m uv --quiet
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))

.PHONY: release release-libraries $(LIBRARIES) test-matrix $(MATRIX)
.PRECIOUS: $(R)/%/.installed

release: release-libraries ## Write the manylinux wheel, the portable wheel and the sdist to dist/
	rm -rf $(R)/unchecked $(RELEASE_WHEEL) dist/*-py3-none-any.whl
	TF_OP_KIT_PREBUILT=$(R)/stage $(PYTHON) -m build --quiet --no-isolation --outdir $(R)/unchecked
	PATH="$(abspath $(dir $(PYTHON))):$$PATH" $(PYTHON) -m auditwheel repair --wheel-dir dist \
		--plat $(PLATFORM) --only-plat --exclude 'libtensorflow_*.so.2' $(R)/unchecked/*.whl
	test "$$(wc -c < "$$(ls $(RELEASE_WHEEL))")" -lt $(MAX_WHEEL_BYTES)
	TF_OP_KIT_PORTABLE=1 $(PYTHON) -m build --quiet --no-isolation
	@ls -l dist

# One release at a time, into a stage that holds no binding of an earlier run.
release-libraries: venv $(R)/toolchain/.ready
	rm -f $(foreach name,$(or $(PACKAGES),*),$(R)/stage/$(name)/lib/*-tf*.so)
	@$(MAKE) --no-print-directory --jobs=1 $(LIBRARIES)

$(LIBRARIES): release-libraries/%: $(R)/%/.installed
	CXX=$(R)/toolchain/bin/x86_64-conda-linux-gnu-g++ NVCC=$(R)/toolchain/bin/nvcc DEBUG=0 \
		TF_OP_KIT_CUDA=1 TF_OP_KIT_CUDA_ARCHS='$(RELEASE_ARCHS)' \
		$(PYTHON) -m tensorflow_op_kit build --output $(R)/stage --add \
		--python $(R)/$*/bin/python $(PACKAGES)
	$(if $(TIDY),rm -rf $(R)/$* build/objects-*/*.gch)

test-matrix: $(MATRIX) ## Test the wheel of `make release` beside each TensorFlow, with no compiler

$(MATRIX): test-matrix/%: $(R)/%/.installed
	@ls $(RELEASE_WHEEL) || { echo "Run \`make release\` first." >&2; exit 1; }
	$(UV) pip install --python $(R)/$* --no-deps --reinstall $(RELEASE_WHEEL)
	tests/installed/run.sh env -u CXX PATH=$(R)/$*/bin python -m pytest -q \
		tests/installed tests/packaging/test_symbols.py tests/packaging/test_unserved_gpu.py \
		$(PYTEST_ARGS)
	$(if $(TIDY),rm -rf $(R)/$*)

# CUDA 12, as TensorFlow's own wheels have, and glibc 2.28. conda's GCC would write its own
# directory into every library's search path, so that is taken out of its specs.
$(R)/toolchain/.ready:
	@test -n "$(CONDA)" || { echo "The release needs micromamba, mamba or conda." >&2; exit 1; }
	rm -rf $(@D)
	$(CONDA) create --quiet --yes --prefix $(@D) --override-channels --channel conda-forge \
		gxx_linux-64=10 sysroot_linux-64=2.28 \
		cuda-nvcc-impl=12.9 cuda-cudart-dev=12.9 cuda-cudart-static=12.9
	sed -i 's/%{!static:-rpath [^}]*}//' $(@D)/lib/gcc/*/*/specs
	touch $@

# The stem is DISTRIBUTION-RELEASE-pyPYTHON. uv takes that Python from the PATH, from pyenv, or
# from the network.
stem_python = $(lastword $(subst -py, ,$*))
$(R)/%/.installed: | venv
	PYENV_VERSION=$(stem_python) $(abspath $(PYTHON)) -m uv --quiet venv --allow-existing \
		--python $(stem_python) $(@D)
	$(UV) pip install --python $(@D) pytest pyelftools \
		"$$(echo $* | sed -E 's/-([0-9.]+)-py.*/==\1.*/')"
	touch $@
