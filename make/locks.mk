# locks/ pins every package that the make targets install, but for tf-nightly and the peers.

LOCKED := $(call on_x86_64,$(RELEASES),tensorflow) $(call on_aarch64,$(RELEASES))
LOCK_TARGETS := lock-dev $(LOCKED:%=lock-environment/%) $(TOOLCHAINS:%=lock-toolchain/%)
.PHONY: locks $(LOCK_TARGETS)

locks: $(LOCK_TARGETS) ## Renew every lock with the newest packages that fit

# Neither comments nor options are written, so no lock names the index that it came from.
lock = pip compile --upgrade --no-header --no-annotate --output-file $(1)

lock-dev: | venv
	$(UV) $(call lock,locks/dev.txt) --universal --python-version 3.10 --all-extras --group dev \
		pyproject.toml

$(LOCKED:%=lock-environment/%): lock-environment/%: | venv
	printf '%s\n' $(TEST_TOOLS) \
		$(foreach name,$(if $(filter x86_64/%,$*),$(DISTRIBUTIONS),tensorflow), \
			'$(name)==$(call release_of,$*).*') | \
	$(call uv_with,$*) $(call lock,$(call lock_of,$*)) --python-version $(call python_of,$*) \
		--python-platform $(call machine_of,$*)-manylinux_2_28 - pyproject.toml \
		$(if $(filter $*,$(WITH_ONNX)),--extra onnx)

$(TOOLCHAINS:%=lock-toolchain/%): lock-toolchain/%:
	$(call conda_create,$*) --prefix $(T)/unmade --dry-run --json $($*_PACKAGES) | python3 -c \
		'import json, sys; print(*sorted("{name}={version}={build_string}".format(**package) \
		for package in json.load(sys.stdin)["actions"]["LINK"]), sep="\n")' > locks/$*.partial
	mv locks/$*.partial locks/$*.conda
