# Every target does its own set-up in .venv. `make help` lists them.
#
#   PYTHON=...       use this interpreter as it is, and make no .venv
#   JOBS=4           compile this many files at once (default: one for each core)
#   WORKERS=4        run this many tests at once (default: one for each core, or 4 on a GPU);
#                    0 runs them in pytest's own process
#   DEBUG=1          build without optimisation and with symbols
#   PACKAGES=...     build only these op packages
#   PYTEST_ARGS=...  pass these to pytest

VENV := .venv
ifeq ($(origin PYTHON),undefined)
PYTHON := $(VENV)/bin/python
VENV_STAMP := $(VENV)/.installed
endif
export DEBUG JOBS

WORKERS = logical
# Each holds a CUDA context.
test-gpu test-gpu-memcheck test-gpu-racecheck: WORKERS = 4
# A worker takes neighbouring tests, which share their set-up, and steals more when it runs out.
PYTEST_WORKERS = $(if $(filter-out 0,$(WORKERS)),--numprocesses $(WORKERS) --dist worksteal)

CXX_FILES = $(shell find tensorflow_* $(wildcard tests benchmarks examples) -type f \
	\( -name '*.h' -o -name '*.cc' -o -name '*.cuh' -o -name '*.cu' \))

.DEFAULT_GOAL := build
.PHONY: help venv build core test test-gpu test-huge test-slow lint format wheel clean
.PHONY: test-from-source test-gpu-sanitize test-gpu-memcheck test-gpu-racecheck

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

venv: $(VENV_STAMP) ## Install the dependencies into .venv

# The editable install holds no native code of its own: it imports what `make build` writes.
# Where Python may not write bytecode, every test process would compile TensorFlow's anew.
$(VENV)/.installed: pyproject.toml locks/dev.txt
	test -x $(PYTHON) || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --constraint locks/dev.txt uv
	TF_OP_KIT_PORTABLE=1 $(PYTHON) -m uv pip install --quiet --python $(PYTHON) --compile-bytecode \
		--constraint locks/dev.txt --build-constraint locks/dev.txt \
		--group dev --editable '.[examples,onnx]'
	touch $@

build: venv ## Build the shared objects in place
	$(PYTHON) -m tensorflow_op_kit build $(PACKAGES)

core: venv ## Build only the cores, which include no TensorFlow header
	$(PYTHON) -m tensorflow_op_kit build --core-only $(PACKAGES)

test: build ## Run the tests on the CPU
	$(PYTHON) -m pytest $(PYTEST_WORKERS) -m 'not slow and not huge' $(PYTEST_ARGS)

test-gpu: build ## Run the tests on the GPU; fails if there is none
	$(PYTHON) -m pytest $(PYTEST_WORKERS) --gpu -m 'not slow and not huge' $(PYTEST_ARGS)

test-gpu-sanitize: test-gpu-memcheck test-gpu-racecheck ## Run every CUDA kernel under compute-sanitizer

# racecheck is far slower, so it takes the smallest shapes that reach every kernel and cut tiles.
test-gpu-memcheck: SANITIZED = oracle and (own or T4) or to_the_boxes or bytes \
	or every_width or large_tiles or (nms and not many_rounds) or pairs_and_masks
test-gpu-racecheck: SANITIZED = (oracle and own or to_the_boxes) and (tiny or half or many_boxes) \
	or large_tiles or tiny_suppressions or after_a_sifting or tiny_pairs or tiny_masks
test-gpu-memcheck test-gpu-racecheck: test-gpu-%: core
	compute-sanitizer --tool $* --target-processes all --error-exitcode 1 $(PYTHON) -m pytest \
		$(PYTEST_WORKERS) --confcutdir tests/cuda tests/cuda -k '$(SANITIZED)' $(PYTEST_ARGS)

test-huge: build ## Run the tests with over 2^31 elements; PYTEST_ARGS=--gpu for the GPU
	$(PYTHON) -m pytest -m huge $(PYTEST_ARGS)

test-slow: build ## Run the tests that are too long for `make test`
	$(PYTHON) -m pytest $(PYTEST_WORKERS) -m slow $(PYTEST_ARGS)

test-from-source: venv ## Of those, try the README's `pip install .` and a generated project
	$(PYTHON) -m pytest -m slow -k 'from_a_directory or a_new_project' \
		tests/packaging/test_install.py tests/kit/test_new.py $(PYTEST_ARGS)

lint: venv ## Check formatting, lint and types
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	@$(dir $(PYTHON))clang-format --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m mypy

format: venv ## Format the Python and the C++
	$(PYTHON) -m ruff check --select I --fix .
	$(PYTHON) -m ruff format .
	@$(dir $(PYTHON))clang-format -i $(CXX_FILES)

wheel: venv ## Write an sdist, and a wheel for this machine's TensorFlow, to dist/
	rm -rf build/lib*
	$(PYTHON) -m build --no-isolation --sdist --wheel

clean: ## Delete what was built, but not .venv
	rm -rf build dist tensorflow_*/lib

# The release and the locks read the lists of those before them.
FIRST := make/toolchains.mk make/release.mk
include $(FIRST) $(filter-out $(FIRST),$(wildcard make/*.mk))
