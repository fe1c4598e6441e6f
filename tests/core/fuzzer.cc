// The libFuzzer entry point, for `make fuzz`.

#include "tests/core/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const auto exercise =
      data[0] % 4 ? tf_roi::test::Exercise : tf_roi::test::ExerciseNms;
  exercise(data + 1, size - 1);
  return 0;
}
