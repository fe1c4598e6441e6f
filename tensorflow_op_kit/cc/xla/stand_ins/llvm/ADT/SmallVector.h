// For TensorFlow 2.19, whose XLA headers name this class of LLVM's, in code
// that no binding calls, and whose wheel lacks its header.

#ifndef TENSORFLOW_OP_KIT_STAND_IN_LLVM_SMALL_VECTOR_H_
#define TENSORFLOW_OP_KIT_STAND_IN_LLVM_SMALL_VECTOR_H_

#include "llvm/ADT/ArrayRef.h"

namespace llvm {
template <typename T, unsigned kInlined = 0>
class SmallVector : public ArrayRef<T> {};
}  // namespace llvm

#endif  // TENSORFLOW_OP_KIT_STAND_IN_LLVM_SMALL_VECTOR_H_
