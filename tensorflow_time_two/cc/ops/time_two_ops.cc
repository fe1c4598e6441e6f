// The op's signature, and the shape function by which the kit checks its inputs
// and allocates its outputs. SavedModels hold these names, so never change one,
// and give any new attribute a default.

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

REGISTER_OP("KitTimeTwo")
    .Input("x: T")
    .Output("y: T")
    .Attr("T: {int32, int64, half, bfloat16, float, double}")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);
