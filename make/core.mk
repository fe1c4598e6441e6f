# The C++ tests of the RoI core's CPU side. They need no TensorFlow and no virtual environment.
# Debian's packages: libgtest-dev; for test-qemu, qemu-user and g++-aarch64-linux-gnu; for fuzz,
# clang and its libclang-rt.

.PHONY: test-core test-sanitize test-qemu fuzz

GTEST_SOURCE ?= /usr/src/googletest/googletest
FUZZ_SECONDS ?= 1200

CORE := tensorflow_roi_pooling/cc/core
CORE_BUILD := build/core
CORE_SOURCES := $(wildcard $(CORE)/*.cc $(CORE)/cpu/*.cc $(CORE)/nms/*.cc $(CORE)/nms/cpu/*.cc \
	$(CORE)/masks/*.cc $(CORE)/masks/cpu/*.cc tests/core/exercise*.cc)
CORE_TESTS := $(wildcard tests/core/*_test.cc)
# With the kit's flags and its use of ccache, the native variant reuses the objects of `make build`.
CORE_FLAGS = $(shell python3 -m tensorflow_op_kit flags tensorflow_roi_pooling)
core_compiler = $(shell python3 -m tensorflow_op_kit launcher $(1))
CORE_CHECKS := -O1 -g1 -UNDEBUG -fno-sanitize-recover=all
CORE_ADDRESS := address,undefined,float-cast-overflow

# A variant's name, its compiler with any further flags, its sources, and what it links.
define core_variant
$(CORE_BUILD)/$(1)/%.o: %.cc
	@mkdir -p $$(@D)
	$$(call core_compiler,$(firstword $(2))) $$(CORE_FLAGS) $(wordlist 2,99,$(2)) \
		-c $$< -MD -MF $$(@:.o=.d) -o $$@

$(CORE_BUILD)/$(1)/run: $(patsubst %.cc,$(CORE_BUILD)/$(1)/%.o,$(CORE_SOURCES) $(3))
	$(2) $$^ $(4) -pthread -o $$@

-include $(patsubst %.cc,$(CORE_BUILD)/$(1)/%.d,$(CORE_SOURCES) $(3))
endef

# A header that has gone is no error. The compiler's -MP would say so, but ccache would count it.
%.h: ;

CORE_GTEST := -lgtest_main -lgtest
# No aarch64 build of GoogleTest is at hand, so that variant compiles it.
CORE_GTEST_SOURCES := -O0 -I$(GTEST_SOURCE) $(GTEST_SOURCE)/src/gtest-all.cc $(GTEST_SOURCE)/src/gtest_main.cc
CORE_ARM := aarch64-linux-gnu-g++ -static -I$(GTEST_SOURCE)/include
CORE_FUZZ := clang++ $(CORE_CHECKS) -fsanitize=fuzzer,$(CORE_ADDRESS)
$(eval $(call core_variant,native,$(CXX),$(CORE_TESTS),$(CORE_GTEST)))
$(eval $(call core_variant,address,$(CXX) $(CORE_CHECKS) -fsanitize=$(CORE_ADDRESS),$(CORE_TESTS),$(CORE_GTEST)))
$(eval $(call core_variant,thread,$(CXX) $(CORE_CHECKS) -fsanitize=thread,$(CORE_TESTS),$(CORE_GTEST)))
$(eval $(call core_variant,aarch64,$(CORE_ARM),$(CORE_TESTS),$(CORE_GTEST_SOURCES)))
$(eval $(call core_variant,fuzz,$(CORE_FUZZ),tests/core/fuzzer.cc))

test-core: $(CORE_BUILD)/native/run ## Run the core's C++ tests
	$< --gtest_brief=1

# ThreadSanitizer cannot place its memory under the wide address randomisation of new kernels.
test-sanitize: $(CORE_BUILD)/address/run $(CORE_BUILD)/thread/run ## Run them under ASan, UBSan and TSan
	$(CORE_BUILD)/address/run --gtest_brief=1
	setarch -R $(CORE_BUILD)/thread/run --gtest_brief=1

test-qemu: $(CORE_BUILD)/native/run $(CORE_BUILD)/aarch64/run ## Run them without AVX, and on aarch64
	EXPECTED_CPU_PATH=baseline qemu-x86_64 -cpu Nehalem $(CORE_BUILD)/native/run --gtest_brief=1
	EXPECTED_CPU_PATH=baseline qemu-aarch64 $(CORE_BUILD)/aarch64/run --gtest_brief=1

fuzz: $(CORE_BUILD)/fuzz/run ## Drive the core with libFuzzer for FUZZ_SECONDS
	mkdir -p $(CORE_BUILD)/corpus
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -max_len=512 -len_control=0 \
		-artifact_prefix=$(CORE_BUILD)/ $(CORE_BUILD)/corpus
