// What an op is to the kit: a class that reads its attributes once, and then
// runs calls whose shapes are checked and whose memory is allocated.

#ifndef TENSORFLOW_OP_KIT_CC_CALL_H_
#define TENSORFLOW_OP_KIT_CC_CALL_H_

#include <cstdint>
#include <memory>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow_op_kit/cc/kernel.h"

namespace op_kit {

using Dims = absl::InlinedVector<int64_t, 5>;

// A dense, row-major tensor in the device's memory.
struct Array {
  tensorflow::DataType type;
  Dims dims;
  void* data = nullptr;

  int64_t size() const {
    int64_t product = 1;
    for (const int64_t dim : dims) product *= dim;
    return product;
  }
};

// The tensors are in the order of REGISTER_OP, with its lists flattened.
struct Call {
  Device device;
  absl::InlinedVector<Array, 8> inputs;
  absl::InlinedVector<Array, 4> outputs;
  void* scratch = nullptr;  // Uninitialised, as the outputs are.
  int64_t scratch_bytes = 0;
};

// A node's attributes. They have the same types and bits in every mode.
class Attributes {
 public:
  explicit Attributes(const tensorflow::NodeDef& node) : node_(node) {}

  // For any type that OpKernelConstruction::GetAttr takes.
  template <typename T>
  absl::Status GetAttr(const char* name, T* value) const {
    return tensorflow::GetNodeAttr(node_, name, value);
  }

  absl::Status GetAttr(const char* name, Dtype* dtype) const {
    tensorflow::DataType type;
    TF_RETURN_IF_ERROR(GetAttr(name, &type));
    const absl::StatusOr<Dtype> converted = DtypeOf(type);
    if (converted.ok()) *dtype = *converted;
    return converted.status();
  }

 private:
  const tensorflow::NodeDef& node_;
};

class Op {
 public:
  virtual ~Op() = default;

  // Called first, and once.
  virtual absl::Status ReadAttributes(const Attributes&) {
    return absl::OkStatus();
  }

  // How much scratch memory the call needs. Only its types, its sizes and
  // `device.is_cuda` are set.
  virtual absl::StatusOr<int64_t> ScratchBytes(const Call&) const { return 0; }

  // Writes every element of the outputs, and is not called if they have none.
  // On CUDA it only enqueues the work. Threads may call it at the same time.
  virtual absl::Status Run(const Call& call) const = 0;
};

// What an op may promise when it is registered. Join them with |.
enum Trait : unsigned {
  // Output 0 may share its memory with input 0.
  kInPlace = 1,
  // Appending zeros to the inputs, along any axis, leaves the elements that the
  // outputs had as they were. XLA pads a size that depends on data, so without
  // this promise such a size is refused.
  kZeroPadding = 2,
  // On CUDA, Run does nothing but launch kernels and fills on the device's
  // stream, and which ones depends only on the call's shapes and attributes.
  // XLA may then record them in a CUDA graph, and replay that.
  kReplayable = 4,
};

using OpFactory = std::unique_ptr<Op> (*)();

template <typename T>
std::unique_ptr<Op> MakeOp() {
  return std::make_unique<T>();
}

inline bool HasNothingToWrite(const Call& call) {
  for (const Array& output : call.outputs) {
    if (output.size() > 0) return false;
  }
  return true;
}

}  // namespace op_kit

#endif  // TENSORFLOW_OP_KIT_CC_CALL_H_
