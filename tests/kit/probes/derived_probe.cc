// Ops that use what point_sample does not: attributes of each type, two
// outputs, scratch memory, a computed size, and a failure. For the CPU.

#include "tensorflow_op_kit/cc/op.h"

namespace {

absl::Status ProbeShapes(tensorflow::shape_inference::InferenceContext* c) {
  tensorflow::shape_inference::DimensionHandle twice;
  TF_RETURN_IF_ERROR(c->Multiply(c->NumElements(c->input(0)), 2, &twice));
  c->set_output(0, c->Vector(twice));
  c->set_output(1, c->Vector(5));
  return absl::OkStatus();
}

// Gives x twice over, and its attributes' bits.
class Probe : public op_kit::Op {
 public:
  absl::Status ReadAttributes(const op_kit::Attributes& attributes) override {
    TF_RETURN_IF_ERROR(attributes.GetAttr("real", &real_));
    TF_RETURN_IF_ERROR(attributes.GetAttr("whole", &whole_));
    TF_RETURN_IF_ERROR(attributes.GetAttr("flag", &flag_));
    TF_RETURN_IF_ERROR(attributes.GetAttr("reals", &reals_));
    return attributes.GetAttr("text", &text_);
  }

  absl::StatusOr<int64_t> ScratchBytes(
      const op_kit::Call& call) const override {
    return call.inputs[0].size() * sizeof(float);
  }

  absl::Status Run(const op_kit::Call& call) const override {
    if (text_ == "fail") return absl::InternalError("asked to fail");
    const int64_t bytes = call.scratch_bytes;
    char* twice = static_cast<char*>(call.outputs[0].data);
    if (bytes > 0) {
      memcpy(call.scratch, call.inputs[0].data, bytes);
      memcpy(twice, call.scratch, bytes);
      memcpy(twice + bytes, call.scratch, bytes);
    }
    int64_t bits[5] = {op_kit::BitCast<int32_t>(real_), whole_, flag_,
                       op_kit::BitCast<int32_t>(reals_.back())};
    memcpy(&bits[4], text_.data(), std::min<size_t>(text_.size(), 8));
    memcpy(call.outputs[1].data, bits, sizeof(bits));
    return absl::OkStatus();
  }

 private:
  float real_;
  int64_t whole_;
  bool flag_;
  std::vector<float> reals_;
  std::string text_;
};

#define REGISTER_PROBE(name, shapes, traits)   \
  REGISTER_OP(name)                            \
      .Input("x: float")                       \
      .Output("twice: float")                  \
      .Output("bits: int64")                   \
      .Attr("real: float = 0")                 \
      .Attr("whole: int = 0")                  \
      .Attr("flag: bool = false")              \
      .Attr("reals: list(float) >= 1 = [0.0]") \
      .Attr("text: string = ''")               \
      .SetShapeFn(shapes);                     \
  TF_OP_KIT_REGISTER_OP(name, Probe, traits)

REGISTER_PROBE("Probe", ProbeShapes, 0);
REGISTER_PROBE("PaddedProbe", ProbeShapes, op_kit::kZeroPadding);
REGISTER_PROBE("VagueProbe", tensorflow::shape_inference::UnknownShape, 0);

}  // namespace
