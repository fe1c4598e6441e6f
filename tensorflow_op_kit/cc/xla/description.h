// How a lowering tells a handler what to run.
//
// A custom call carries one string, its description: a NodeDef, in base64, with
// the op's attributes and the shapes of its inputs and outputs. So attributes
// of every type arrive exact, on both of XLA's interfaces, of which the older
// passes no shapes of its own. A description is parsed and checked only once.

#ifndef TENSORFLOW_OP_KIT_CC_XLA_DESCRIPTION_H_
#define TENSORFLOW_OP_KIT_CC_XLA_DESCRIPTION_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/lib/strings/proto_serialization.h"
#include "tensorflow/core/platform/base64.h"
#include "tensorflow_op_kit/cc/call.h"
#include "tensorflow_op_kit/cc/shape_rule.h"

namespace op_kit::internal {

inline constexpr char kInputShapes[] = "_input_shapes";
inline constexpr char kOutputShapes[] = "_output_shapes";

// This binding's ops, by name. Written only while it loads.
inline std::map<std::string, OpFactory>& Factories() {
  static auto* const factories = new std::map<std::string, OpFactory>;
  return *factories;
}

// A checked call, which lacks only its device and its tensors' addresses.
struct Prepared {
  std::string op_name;
  std::unique_ptr<Op> op;
  Call call;

  // Those of the custom call: the outputs, then any scratch memory.
  size_t num_results() const {
    return call.outputs.size() + (call.scratch_bytes > 0);
  }

  Array result(size_t index) const {
    if (index < call.outputs.size()) return call.outputs[index];
    return {tensorflow::DT_UINT8, {call.scratch_bytes}};
  }

  absl::Status Run(const Device& device, const void* const* operands,
                   void* const* results) const {
    if (HasNothingToWrite(call)) return absl::OkStatus();
    Call bound = call;
    bound.device = device;
    for (Array& input : bound.inputs) {
      input.data = const_cast<void*>(*operands++);
    }
    for (Array& output : bound.outputs) output.data = *results++;
    if (bound.scratch_bytes > 0) bound.scratch = *results;
    return op->Run(bound);
  }
};

// Describes `node`, with the attributes in `changes` in place of its own. Its
// name is left out, so that XLA sees when two nodes do the same.
inline absl::Status Describe(
    const tensorflow::NodeDef& node,
    const std::vector<tensorflow::TensorShape>& inputs,
    const std::vector<tensorflow::TensorShape>& outputs,
    tensorflow::NodeDef changes, std::string* text) {
  const tensorflow::OpDef* op_def = nullptr;
  TF_RETURN_IF_ERROR(
      tensorflow::OpRegistry::Global()->LookUpOpDef(node.op(), &op_def));
  changes.set_op(node.op());
  for (const auto& attribute : op_def->attr()) {
    const auto* value = tensorflow::AttrSlice(node).Find(attribute.name());
    if (value == nullptr || HasNodeAttr(changes, attribute.name())) continue;
    tensorflow::AddNodeAttr(attribute.name(), *value, &changes);
  }
  tensorflow::AddNodeAttr(kInputShapes, inputs, &changes);
  tensorflow::AddNodeAttr(kOutputShapes, outputs, &changes);
  std::string bytes;
  if (!tensorflow::SerializeToStringDeterministic(changes, &bytes)) {
    return absl::InvalidArgumentError(
        absl::StrCat(node.op(), ": the attributes are too large for XLA"));
  }
  return tensorflow::Base64Encode(bytes, text);
}

template <typename Arrays>
absl::Status ReadArrays(const tensorflow::NodeDef& node, const char* name,
                        const tensorflow::DataTypeVector& types,
                        Arrays* arrays) {
  std::vector<tensorflow::TensorShape> shapes;
  TF_RETURN_IF_ERROR(tensorflow::GetNodeAttr(node, name, &shapes));
  if (shapes.size() != types.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(node.op(), ": ", name, " must hold ", types.size(),
                     " shapes, got ", shapes.size()));
  }
  for (size_t i = 0; i < shapes.size(); ++i) {
    const auto sizes = shapes[i].dim_sizes();
    arrays->push_back({types[i], Dims(sizes.begin(), sizes.end())});
  }
  return absl::OkStatus();
}

// An output's shape may say more than the shape function does, which is given
// no input's values.
inline absl::Status CheckShapes(const tensorflow::OpRegistrationData& op,
                                const tensorflow::NodeDef& node,
                                const Call& call) {
  std::vector<tensorflow::PartialTensorShape> shapes;
  for (const Array& input : call.inputs) shapes.emplace_back(input.dims);
  ShapeRule rule(op, node, shapes);
  TF_RETURN_IF_ERROR(rule.status());
  auto& context = rule.context();
  for (int i = 0; i < context.num_outputs(); ++i) {
    const tensorflow::TensorShape given(call.outputs[i].dims);
    tensorflow::shape_inference::ShapeHandle shape;
    TF_RETURN_IF_ERROR(context.MakeShapeFromTensorShape(given, &shape));
    if (!context.Merge(context.output(i), shape, &shape).ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(node.op(), ": output ", i, " must have shape ",
                       context.DebugString(context.output(i)), ", got ",
                       given.DebugString()));
    }
  }
  return absl::OkStatus();
}

// Any XLA program can name a handler, so this trusts nothing in `text`.
inline absl::Status Parse(std::string_view text, bool is_cuda,
                          Prepared* prepared) {
  std::string bytes;
  tensorflow::NodeDef node;
  if (!tensorflow::Base64Decode(text, &bytes).ok() ||
      !node.ParseFromString(bytes) || Factories().count(node.op()) == 0) {
    return absl::InvalidArgumentError(
        "the custom call does not describe an op of this library");
  }
  const tensorflow::OpRegistrationData* op = nullptr;
  TF_RETURN_IF_ERROR(tensorflow::OpRegistry::Global()->LookUp(node.op(), &op));
  prepared->op_name = node.op();
  prepared->op = Factories().at(node.op())();
  TF_RETURN_IF_ERROR(prepared->op->ReadAttributes(Attributes(node)));

  Call& call = prepared->call;
  tensorflow::DataTypeVector inputs, outputs;
  TF_RETURN_IF_ERROR(InOutTypesForNode(node, op->op_def, &inputs, &outputs));
  TF_RETURN_IF_ERROR(ReadArrays(node, kInputShapes, inputs, &call.inputs));
  TF_RETURN_IF_ERROR(ReadArrays(node, kOutputShapes, outputs, &call.outputs));
  for (size_t i = 0; i < inputs.size(); ++i) node.add_input("operand");
  TF_RETURN_IF_ERROR(ValidateNodeDef(node, op->op_def));
  TF_RETURN_IF_ERROR(CheckShapes(*op, node, call));
  if (HasNothingToWrite(call)) return absl::OkStatus();

  call.device.is_cuda = is_cuda;
  const absl::StatusOr<int64_t> scratch_bytes =
      prepared->op->ScratchBytes(call);
  if (scratch_bytes.ok()) call.scratch_bytes = *scratch_bytes;
  return scratch_bytes.status();
}

// The call that `text` describes. It is kept, as XLA keeps what it compiles.
inline absl::StatusOr<const Prepared*> Prepare(std::string_view text,
                                               bool is_cuda) {
  struct Cache {
    std::mutex mutex;
    std::map<std::string, Prepared, std::less<>> calls;
  };
  // Never destroyed: XLA may still be running when the process exits.
  static Cache* const caches = new Cache[2];
  Cache& cache = caches[is_cuda];
  const std::lock_guard<std::mutex> lock(cache.mutex);
  auto found = cache.calls.find(text);
  if (found == cache.calls.end()) {
    Prepared prepared;
    TF_RETURN_IF_ERROR(Parse(text, is_cuda, &prepared));
    found = cache.calls.emplace(text, std::move(prepared)).first;
  }
  return &found->second;
}

}  // namespace op_kit::internal

#endif  // TENSORFLOW_OP_KIT_CC_XLA_DESCRIPTION_H_
