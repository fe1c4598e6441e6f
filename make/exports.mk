.PHONY: test-exports-random

test-exports-random: build ## Check random exports for half an hour; ARGS="--minutes 5 --first 1000"
	$(PYTHON) -m tests.export.scenarios $(ARGS)
