# Live comparisons with other libraries, each installed in an environment of its own.

.PHONY: test-peers

PEERS := $(CURDIR)/build/peers
TORCHVISION := torch==2.14.1 torchvision==0.29.1
MODEL_GARDEN := tf-models-official==2.20.0

# The tests run beside Model Garden, and call torchvision in another process.
test-peers: build $(PEERS)/torchvision/.installed $(PEERS)/model-garden/.installed ## Compare with torchvision and Model Garden, which this installs
	TF_ROI_TORCH_PYTHON=$(PEERS)/torchvision/bin/python \
		$(PEERS)/model-garden/bin/python -m pytest tests/peers $(PYTEST_ARGS)

$(PEERS)/torchvision/.installed: make/peers.mk | venv
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile $(TORCHVISION)
	touch $@

# It gets the TensorFlow that `make build` built for, and not the one that it asks for.
$(PEERS)/model-garden/.installed: make/peers.mk $(VENV_STAMP)
	$(PYTHON) -m venv --without-pip $(@D)
	$(PYTHON) -m uv pip install --quiet --python $(@D) pytest \
		$$($(PYTHON) -m uv --quiet pip freeze --python $(PYTHON) | grep -E '^tensorflow(-cpu)?==')
	$(PYTHON) -m uv pip install --quiet --python $(@D) --no-deps $(MODEL_GARDEN)
	touch $@
