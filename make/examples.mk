# The examples. Each writes under build/, and takes its options as ARGS=...

.PHONY: build-roi demo demo-3d demo-rotated detector detector-export

# They need neither template, and so spare the compiler two of the three bindings.
build-roi: venv
	$(PYTHON) -m tensorflow_op_kit build tensorflow_roi_pooling

demo: build-roi ## Pool boxes from a photograph, draw them, and train through the op
	$(PYTHON) -m examples.demo $(ARGS)

demo-3d: build-roi ## Crop boxes from a volume, and draw their slices
	$(PYTHON) -m examples.volume $(ARGS)

demo-rotated: build-roi ## Suppress rotated boxes, pool the survivors, and draw them
	$(PYTHON) -m examples.rotated $(ARGS)

detector: build-roi ## Train the example detector; ARGS=--quick suits a CPU
	$(PYTHON) -m examples.detector.train $(ARGS)

detector-export: build-roi ## Export the trained detector three ways and in int8, and compare their results
	$(PYTHON) -m examples.detector.deploy $(ARGS)
