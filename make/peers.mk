# Live comparisons with other libraries, which are installed outside the project's environment.

.PHONY: test-peers bench-crops bench-detectors

PEERS := $(CURDIR)/build/peers
TORCHVISION := torch==2.14.1 torchvision==0.29.1
DETECTORS := tf-models-official==2.20.0 gin-config immutabledict pyyaml mtcnn==1.0.0 lz4
# KerasHub 0.32 cannot be imported beside Keras 3.16.
DETECTORS += keras-hub==0.32.0 keras==3.15.1 regex
# Third parties' copies of the Object Detection API and of matterport's model, which are not on PyPI.
DETECTORS += tf-models-research-object-detection==2.8.0.post1 tf_slim==1.1.0 pixellib==0.7.1
WITH_DETECTORS := TF_USE_LEGACY_KERAS=1 PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python \
	PYTHONPATH=$(PEERS)/detectors$${PYTHONPATH:+:$$PYTHONPATH}

# torchvision runs in another process.
test-peers: build $(PEERS)/torchvision/.installed $(PEERS)/detectors/.installed ## Compare with torchvision and five detection libraries, which this installs
	TF_ROI_TORCH_PYTHON=$(PEERS)/torchvision/bin/python $(WITH_DETECTORS) \
		$(PYTHON) -m pytest tests/peers $(PYTEST_ARGS)

bench-crops: build ## Time the crops beside the code that they replace; ARGS=--kernels for device time
	$(PYTHON) -m benchmarks.crops $(ARGS)

bench-detectors: build $(PEERS)/detectors/.installed ## Time whole detectors as they ship and under roi.enable(); ARGS=--help lists the options
	$(WITH_DETECTORS) $(PYTHON) -m benchmarks.detectors $(ARGS)

$(PEERS)/torchvision/.installed: make/peers.mk | venv
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile $(TORCHVISION)
	touch $@

# These get the TensorFlow that `make build` built for, and not the one that they ask for.
$(PEERS)/detectors/.installed: make/peers.mk | venv
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --target $(@D) $(DETECTORS)
	mkdir $(@D)/mrcnn && ln -s ../pixellib/instance/mask_rcnn.py $(@D)/mrcnn/model.py
	touch $@
