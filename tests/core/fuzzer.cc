// The libFuzzer entry point, for `make fuzz`.

#include <array>

#include "tests/core/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  using namespace tf_roi::test;
  constexpr std::array kShares = {Exercise,      Exercise,     Exercise,
                                  Exercise,      ExerciseNms,  ExerciseNms,
                                  ExercisePairs, ExercisePaste};
  kShares[data[0] % kShares.size()](data + 1, size - 1);
  return 0;
}
