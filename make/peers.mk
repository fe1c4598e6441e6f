# Live comparisons with other libraries, which are installed outside the project's environment.

.PHONY: test-peers bench-crops bench-mask-rcnn

PEERS := $(CURDIR)/build/peers
TORCHVISION := torch==2.14.1 torchvision==0.29.1
DETECTORS := tf-models-official==2.20.0 gin-config immutabledict pyyaml mtcnn==1.0.0 lz4
WITH_DETECTORS := PYTHONPATH=$(PEERS)/detectors$${PYTHONPATH:+:$$PYTHONPATH}

# torchvision runs in another process.
test-peers: build $(PEERS)/torchvision/.installed $(PEERS)/detectors/.installed ## Compare with torchvision, Model Garden and mtcnn, which this installs
	TF_ROI_TORCH_PYTHON=$(PEERS)/torchvision/bin/python $(WITH_DETECTORS) \
		$(PYTHON) -m pytest tests/peers $(PYTEST_ARGS)

bench-crops: build ## Time the crops beside the code that they replace; ARGS=--kernels for device time
	$(PYTHON) -m benchmarks.crops $(ARGS)

bench-mask-rcnn: build $(PEERS)/detectors/.installed ## Time a training step of Model Garden's Mask R-CNN, before and after the switch
	$(WITH_DETECTORS) $(PYTHON) -m benchmarks.mask_rcnn $(ARGS)

$(PEERS)/torchvision/.installed: make/peers.mk | venv
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile $(TORCHVISION)
	touch $@

# These get the TensorFlow that `make build` built for, and not the one that they ask for.
$(PEERS)/detectors/.installed: make/peers.mk | venv
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --target $(@D) $(DETECTORS)
	touch $@
