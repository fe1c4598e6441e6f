// For TensorFlow 2.19, whose XLA headers name this class of LLVM's, in code
// that no binding calls, and whose wheel lacks its header.

#ifndef TENSORFLOW_OP_KIT_STAND_IN_LLVM_ARRAY_REF_H_
#define TENSORFLOW_OP_KIT_STAND_IN_LLVM_ARRAY_REF_H_

namespace llvm {
template <typename T>
class ArrayRef {};
}  // namespace llvm

#endif  // TENSORFLOW_OP_KIT_STAND_IN_LLVM_ARRAY_REF_H_
