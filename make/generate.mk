.PHONY: generate

generate: venv ## Write the kernels' description.h again, after a change to an option, a method or a limit
	$(PYTHON) -m tools.description
