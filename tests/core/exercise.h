// Runs every entry point of the core on a problem read from arbitrary bytes.

#ifndef TESTS_CORE_EXERCISE_H_
#define TESTS_CORE_EXERCISE_H_

#include <cstddef>
#include <cstdint>

namespace tf_roi::test {

// Returns whether the problem was valid. Throws std::logic_error if a result
// was left unwritten, differed between CPU paths or numbers of threads, or
// broke the adjoint identity.
bool Exercise(const uint8_t* data, size_t size);

// The same for suppression, whose hard results must also be those of a plain
// loop.
bool ExerciseNms(const uint8_t* data, size_t size);

// Rotated IoU must be symmetric, and from 0 to 1.
bool ExercisePairs(const uint8_t* data, size_t size);

// Pasting must give what visiting every pixel does.
bool ExercisePaste(const uint8_t* data, size_t size);

}  // namespace tf_roi::test

#endif  // TESTS_CORE_EXERCISE_H_
