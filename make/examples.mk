# The examples. Each writes under build/, and takes its options as ARGS=...

.PHONY: demo demo-3d detector detector-export

demo: build ## Pool boxes from a photograph, draw them, and train through the op
	$(PYTHON) -m examples.demo $(ARGS)

demo-3d: build ## Crop boxes from a volume, and draw their slices
	$(PYTHON) -m examples.volume $(ARGS)

detector: build ## Train the example detector; ARGS=--quick suits a CPU
	$(PYTHON) -m examples.detector.train $(ARGS)

detector-export: build ## Export the trained detector three ways and in int8, and compare their results
	$(PYTHON) -m examples.detector.deploy $(ARGS)
