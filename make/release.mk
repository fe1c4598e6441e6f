# The release: for each machine one wheel for every supported TensorFlow, and a wheel with no native
# code.

# RELEASE-pyPYTHON: a minor release of TensorFlow, and the Python to build and test it with.
# To support another release, add a line and run `make locks`. Keep them in order.
RELEASES := 2.16-py3.10
RELEASES += 2.17-py3.11
RELEASES += 2.18-py3.11
RELEASES += 2.19-py3.12
RELEASES += 2.20-py3.13
RELEASES += 2.21-py3.12
RELEASES += 2.22-py3.13

# On x86-64, bindings are built against the first, which is the smaller download. Both are tested.
DISTRIBUTIONS := tensorflow-cpu tensorflow
MACHINES := x86_64 aarch64

# Machine code runs on every later GPU of its major version, and the newest is also kept as PTX.
RELEASE_ARCHS := sm_60 sm_70 sm_80 sm_90 sm_100 sm_120
RELEASE_TOOLCHAIN := gcc

MAX_WHEEL_BYTES := 60000000
DIST := dist

# ENDS=1 keeps only the oldest and the newest release.
ends = $(sort $(firstword $(1)) $(lastword $(1)))
CHOSEN := $(if $(ENDS),$(call ends,$(RELEASES)),$(RELEASES))

# TIDY=1 deletes each TensorFlow, and its precompiled headers, once it has served.
ifdef TIDY
export UV_NO_CACHE := 1
endif

# An environment is MACHINE/DISTRIBUTION-RELEASE-pyPYTHON, under $(R). Arm has only one Python.
R := $(CURDIR)/build/release
on_x86_64 = $(foreach name,$(2),$(1:%=x86_64/$(name)-%))
on_aarch64 = $(foreach one,$(1),aarch64/tensorflow-$(firstword $(subst -, ,$(one)))-py$(ARM_PYTHON))
NIGHTLY_ENVIRONMENT := x86_64/tf-nightly-py3.13
NIGHTLIES := $(if $(NIGHTLY),$(NIGHTLY_ENVIRONMENT))
BUILT_FOR := $(call on_x86_64,$(CHOSEN),$(firstword $(DISTRIBUTIONS))) $(NIGHTLIES) \
	$(call on_aarch64,$(CHOSEN))
TESTED_ON := $(filter $(MACHINES:%=%/%),$(call on_x86_64,$(CHOSEN),$(DISTRIBUTIONS)) $(NIGHTLIES) \
	$(call on_aarch64,$(call ends,$(CHOSEN))))

# The parts of an environment's name.
machine_of = $(firstword $(subst /, ,$(1)))
python_of = $(lastword $(subst -py, ,$(1)))
release_of = $(filter 2.%,$(subst -, ,$(1)))
distribution_of = $(firstword $(subst -2., ,$(notdir $(1))))
lock_of = locks/$(call machine_of,$(1))-$(call release_of,$(1)).txt

# auditwheel takes no other machine's tag, so it finds Arm's: at most 2_28, as the sysroot is.
x86_64_TAG := manylinux_2_28_x86_64
aarch64_TAG := auto
wheel_for = $(DIST)/*-py3-none-manylinux*_$(1).whl
UV = $(abspath $(PYTHON)) -m uv --quiet

WHEELS := release-x86_64 release-aarch64
LIBRARIES := $(BUILT_FOR:%=release-libraries/%)
MATRIX := $(TESTED_ON:%=test-matrix/%)
.PHONY: release $(WHEELS) $(LIBRARIES) test-matrix $(MATRIX) test-nightly
.PRECIOUS: $(R)/x86_64/%/.installed $(R)/aarch64/%/.installed

release: $(MACHINES:%=release-%) ## Write the manylinux wheels, the portable wheel and the sdist to dist/
	rm -f $(DIST)/*-py3-none-any.whl $(DIST)/*.tar.gz
	TF_OP_KIT_PORTABLE=1 $(PYTHON) -m build --quiet --no-isolation --outdir $(DIST)
	@ls -l $(DIST)

# One release at a time, into a stage that holds no binding of an earlier run.
$(WHEELS): release-%: venv
	rm -rf $(R)/$*/stage/*/lib/*-tf*.so $(R)/$*/unchecked $(call wheel_for,$*)
	@$(MAKE) --no-print-directory --jobs=1 $(filter release-libraries/$*/%,$(LIBRARIES))
	TF_OP_KIT_PREBUILT=$(R)/$*/stage _PYTHON_HOST_PLATFORM=linux-$* \
		$(PYTHON) -m build --quiet --no-isolation --outdir $(R)/$*/unchecked
	PATH="$(abspath $(dir $(PYTHON))):$$PATH" $(PYTHON) -m auditwheel repair --wheel-dir $(DIST) \
		--plat $($*_TAG) --only-plat --exclude 'libtensorflow_*.so.2' $(R)/$*/unchecked/*.whl
	test "$$(wc -c < "$$(ls $(call wheel_for,$*))")" -lt $(MAX_WHEEL_BYTES)

# The kit takes clang from the PATH for a TensorFlow that is built with libc++.
WITH_CLANG = PATH="$(T)/clang/bin:$$PATH"
x86_64_COMPILERS = $(WITH_CLANG) $(call using,$(RELEASE_TOOLCHAIN)) \
	TF_OP_KIT_CUDA_ARCHS='$(RELEASE_ARCHS)'
aarch64_COMPILERS = CXX='$(ARM_CXX)' TF_OP_KIT_CUDA=0 DEBUG=0
$(filter release-libraries/x86_64/%,$(LIBRARIES)): $(T)/$(RELEASE_TOOLCHAIN)/.ready

$(LIBRARIES): release-libraries/%: $(R)/%/.installed $(T)/clang/.ready
	$($(call machine_of,$*)_COMPILERS) $(PYTHON) -m tensorflow_op_kit build \
		--output $(R)/$(call machine_of,$*)/stage --add --python $(R)/$*/bin/python $(PACKAGES)
	$(if $(TIDY),rm -rf $(R)/$* build/objects-*/*.gch)

test-matrix: $(MATRIX) ## Test the wheels of `make release` beside each TensorFlow, with no compiler

# The oldest release also gets the onnx extra, whose packages have the least room there.
WITH_ONNX := $(call on_x86_64,$(firstword $(RELEASES)),$(DISTRIBUTIONS))
INSTALLED_TESTS := tests/installed/test_wheel.py tests/packaging/test_symbols.py \
	tests/packaging/test_unserved_gpu.py
$(WITH_ONNX:%=test-matrix/%): INSTALLED_TESTS += tests/installed/test_onnx.py

$(MATRIX): test-matrix/%: $(R)/%/.installed
	@ls $(call wheel_for,$(call machine_of,$*)) || { echo "Run \`make release\` first." >&2; exit 1; }
	$(call install_into,$*) --no-deps --reinstall $(call wheel_for,$(call machine_of,$*))
	tests/installed/run.sh env -u CXX -u PYTHONPATH PATH=$(R)/$*/bin python -m pytest -q \
		$(INSTALLED_TESTS) $(PYTEST_ARGS)
	$(if $(TIDY),rm -rf $(R)/$*)

# The wheel has the newest release's binding beside the nightly's.
test-nightly: venv ## Build a wheel and a generated project for today's tf-nightly, and test them
	rm -f $(R)/$(NIGHTLY_ENVIRONMENT)/.installed
	$(MAKE) --jobs=1 release-x86_64 test-matrix/$(NIGHTLY_ENVIRONMENT) NIGHTLY=1 TIDY= \
		CHOSEN=$(lastword $(RELEASES)) DIST=build/nightly
	$(WITH_CLANG) $(R)/$(NIGHTLY_ENVIRONMENT)/bin/python -m pytest -q tests/kit/test_new.py

# uv takes the Python from the PATH, from pyenv, or from the network.
uv_with = PYENV_VERSION=$(call python_of,$(1)) $(UV)
install_into = $(call uv_with,$(1)) pip install $(call $(call machine_of,$(1))_PLACE,$(1))
x86_64_PLACE = --python $(R)/$(1)
# This machine's Python writes the bytecode, which would take the emulated one minutes.
aarch64_PLACE = --python $(ARM_PYTHON) --python-platform aarch64-manylinux_2_28 \
	--target $(R)/$(1)/site --compile-bytecode
TEST_TOOLS := pytest pyelftools
locked = --constraint $(call lock_of,$(1)) $(call distribution_of,$(1)) $(TEST_TOOLS) \
	$(if $(filter $(1),$(WITH_ONNX)),onnx onnxruntime tf2onnx)

.SECONDEXPANSION:
$(R)/x86_64/%/.installed: $$(call lock_of,x86_64/$$*) | venv
	$(call uv_with,$*) venv --clear --python $(call python_of,$*) $(@D)
	$(call install_into,x86_64/$*) $(call locked,x86_64/$*)
	touch $@

# Its bin/python is a script that runs Arm's Python under qemu, on the oldest glibc that is promised.
EMULATED := QEMU_LD_PREFIX=$(ARM_SYSROOT) QEMU_SET_ENV=LD_LIBRARY_PATH=$(T)/arm-python/lib \
	PYTHONHOME=$(T)/arm-python
$(R)/aarch64/%/.installed: $$(call lock_of,aarch64/$$*) | venv $(T)/clang/.ready
	@command -v qemu-aarch64 >/dev/null || { echo "Arm needs qemu-aarch64: install qemu-user." >&2; exit 1; }
	rm -rf $(@D)
	$(call install_into,aarch64/$*) $(call locked,aarch64/$*)
	mkdir $(@D)/bin
	printf '#!/bin/sh\n%s exec %s -0 "$$0" %s "$$@"\n' '$(EMULATED) PYTHONPATH=$(@D)/site' \
		"$$(command -v qemu-aarch64)" $(T)/arm-python/bin/python > $(@D)/bin/python
	chmod +x $(@D)/bin/python
	touch $@

# The one environment that is not locked.
$(R)/$(NIGHTLY_ENVIRONMENT)/.installed: | venv
	$(call uv_with,$(@D)) venv --clear --python $(call python_of,$(@D)) $(@D)
	$(call install_into,$(NIGHTLY_ENVIRONMENT)) --upgrade tf-nightly 'numpy<2.6' \
		build setuptools $(TEST_TOOLS)
	touch $@
