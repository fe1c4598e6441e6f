#include "tensorflow_roi_pooling/cc/ops/roi_shapes.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tf_roi::binding {
namespace {

std::string DescribeSize(int64_t size) {
  return size == kUnknown ? "?" : absl::StrCat(size);
}

std::string Describe(const Dims& dims) {
  const auto append = [](std::string* text, int64_t size) {
    text->append(DescribeSize(size));
  };
  return absl::StrCat("[", absl::StrJoin(dims, ", ", append), "]");
}

bool Differ(int64_t a, int64_t b) {
  return a != b && a != kUnknown && b != kUnknown;
}

// Whether `other` agrees with `*size`, which learns from it if it is unknown.
bool Merge(int64_t other, int64_t* size) {
  if (*size == kUnknown) *size = other;
  return !Differ(other, *size);
}

// Gives each map's shape, with what the others tell of its batch and channels.
absl::Status CheckMaps(const Signature& signature, const Shapes& inputs,
                       Shapes* maps) {
  int64_t batch = kUnknown;
  int64_t channels = kUnknown;
  const size_t rank = signature.method().axes + 2;
  const char* sides = rank == 5 ? "depth, height, width" : "height, width";
  for (int m = 0; m < signature.num_maps(); ++m) {
    const Dims map = inputs[m].value_or(Dims(rank, kUnknown));
    if (map.size() != rank) {
      return signature.Invalid("features must have shape [batch, ", sides,
                               ", channels], got ", Describe(map));
    }
    if (!Merge(map[0], &batch) || !Merge(map.back(), &channels)) {
      return signature.Invalid(
          "features must all have shape [", DescribeSize(batch), ", ", sides,
          ", ", DescribeSize(channels), "], got ", Describe(map));
    }
    maps->push_back(map);
  }
  for (std::optional<Dims>& map : *maps) {
    map->front() = batch;
    map->back() = channels;
  }
  return absl::OkStatus();
}

// `leading` receives the output's leading sizes, here and below: [K] or [N, R].
absl::Status CheckIndexedBoxes(const Signature& signature, const Dims& boxes,
                               std::optional<Dims>* leading) {
  const int columns = signature.method().columns;
  if (boxes.size() != 2 || Differ(boxes[1], columns)) {
    return signature.Invalid("boxes must have shape [num_boxes, ", columns,
                             "] when box_indices is given, got ",
                             Describe(boxes));
  }
  *leading = Dims{boxes[0]};
  return absl::OkStatus();
}

absl::Status CheckPlainBoxes(const Signature& signature, const Dims& boxes,
                             int64_t batch, std::optional<Dims>* leading) {
  const int columns = signature.method().columns;
  if (boxes.size() == 3 && !Differ(boxes[2], columns)) {
    if (!Merge(boxes[0], &batch)) {
      return signature.Invalid("boxes must have one entry for each of the ",
                               batch, " images, got ", boxes[0]);
    }
    *leading = Dims{batch, boxes[1]};
    return absl::OkStatus();
  }
  if (boxes.size() != 2 ||
      (Differ(boxes[1], columns) && Differ(boxes[1], columns + 1))) {
    return signature.Invalid("boxes must have shape [num_boxes, ", columns + 1,
                             "], [num_boxes, ", columns,
                             "] or [batch, boxes_per_image, ", columns,
                             "], got ", Describe(boxes));
  }
  if (boxes[1] == columns && (batch > 1 || (batch == 0 && boxes[0] > 0))) {
    return signature.Invalid(
        "boxes of shape ", Describe(boxes),
        " need box_indices unless the batch is 1, got a batch of ", batch);
  }
  *leading = Dims{boxes[0]};
  return absl::OkStatus();
}

// Checks the boxes, and the inputs that have one value for each of them.
absl::Status CheckBoxes(const Signature& signature, const Shapes& inputs,
                        int64_t batch, std::optional<Dims>* leading) {
  const std::optional<Dims>& boxes = inputs[signature.position(kBoxes)];
  if (!boxes) {
    if (signature.has(kIndices)) *leading = Dims{kUnknown};
  } else if (signature.has(kIndices)) {
    TF_RETURN_IF_ERROR(CheckIndexedBoxes(signature, *boxes, leading));
  } else {
    TF_RETURN_IF_ERROR(CheckPlainBoxes(signature, *boxes, batch, leading));
  }
  for (const Input input : {kIndices, kMask, kLevels}) {
    const int i = signature.position(input);
    if (!signature.has(input) || !inputs[i] || !*leading) continue;
    Dims merged = **leading;
    bool agree = inputs[i]->size() == merged.size();
    for (size_t d = 0; agree && d < merged.size(); ++d) {
      agree = Merge((*inputs[i])[d], &merged[d]);
    }
    if (!agree) {
      return signature.Invalid(kInputNames[input].input, " must have shape ",
                               Describe(**leading), ", one for each box, got ",
                               Describe(*inputs[i]));
    }
    *leading = merged;
  }
  return absl::OkStatus();
}

// Only a call without boxes may lack the first row.
absl::Status CheckMeta(const Signature& signature,
                       const std::optional<Dims>& meta, int64_t num_boxes) {
  if (!meta ||
      (meta->size() == 2 && (meta->front() != 0 || num_boxes == 0) &&
       (meta->back() == kUnknown || meta->back() >= kMetaHeightColumn + 2))) {
    return absl::OkStatus();
  }
  return signature.Invalid(
      "image_meta must have shape [batch, 6 or more], got ", Describe(*meta));
}

absl::Status CheckLikeOutput(const Signature& signature, const Shapes& inputs,
                             Input input, const std::optional<Dims>& pooled) {
  if (!signature.has(input)) return absl::OkStatus();
  const std::optional<Dims>& shape = inputs[signature.position(input)];
  if (!shape || !pooled) return absl::OkStatus();
  bool differ = shape->size() != pooled->size();
  for (size_t d = 0; d < shape->size() && !differ; ++d) {
    differ = Differ((*shape)[d], (*pooled)[d]);
  }
  if (!differ) return absl::OkStatus();
  return signature.Invalid(kInputNames[input].input,
                           " must have the output's shape ", Describe(*pooled),
                           ", got ", Describe(*shape));
}

// The bins along each axis, which may be unknown.
absl::Status ReadSize(const Signature& signature, const Shapes& inputs,
                      Dims* size) {
  const int axes = signature.method().axes;
  if (!signature.is_sized_at_run_time()) {
    *size = {signature.problem.options.output_height,
             signature.problem.options.output_width};
    if (axes == 3)
      size->insert(size->begin(), signature.problem.options.output_depth);
  } else if (signature.has(kSize)) {
    *size = inputs[signature.position(kSize)].value_or(Dims(axes, kUnknown));
  } else {
    *size = SizeOfOutput(signature, inputs[signature.position(kGrad)]);
  }
  const int64_t count = size->size();
  return count == axes ? absl::OkStatus()
                       : CheckShapeOfSizes(signature, {count});
}

// A size that is unknown gets the least value that it could have, so the core
// refuses only what it would refuse later.
TfRoiProblem ProblemOf(const Signature& signature, const Shapes& maps,
                       const std::optional<Dims>& leading, const Dims& bins) {
  const auto known_or = [](int64_t size, int64_t least) {
    return size == kUnknown ? least : size;
  };
  const int axes = signature.method().axes;
  TfRoiProblem problem = signature.problem;
  if (signature.is_sized_at_run_time()) {
    const auto side = [&](int64_t size) {
      return std::min<int64_t>(known_or(size, 1), INT32_MAX);
    };
    problem.options.output_depth = side(bins[0]);
    problem.options.output_height = side(bins[axes - 2]);
    problem.options.output_width = side(bins[axes - 1]);
  }
  problem.batch = known_or(maps[0]->front(), 0);
  problem.channels = known_or(maps[0]->back(), 0);
  if (axes == 3) problem.depth = known_or((*maps[0])[1], 0);
  int64_t height = 0, width = 0;
  for (int m = signature.num_maps() - 1; m >= 0; --m) {
    problem.heights[m] = height = known_or((*maps[m])[axes - 1], height);
    problem.widths[m] = width = known_or((*maps[m])[axes], width);
  }
  problem.num_boxes = leading ? 1 : 0;
  for (const int64_t size : leading.value_or(Dims())) {
    if (__builtin_mul_overflow(problem.num_boxes, known_or(size, 0),
                               &problem.num_boxes)) {
      problem.num_boxes = INT64_MAX;
    }
  }
  return problem;
}

TfRoiIndexSource IndexSourceOf(const Signature& signature,
                               const std::optional<Dims>& boxes,
                               int64_t batch) {
  if (signature.types[kIndices] == tensorflow::DT_INT32)
    return TF_ROI_INDEX_INT32;
  if (signature.has(kIndices)) return TF_ROI_INDEX_INT64;
  // A column suits any batch, and so stands in where a size is unknown.
  return boxes && boxes->back() == signature.method().columns &&
                 batch != kUnknown
             ? TF_ROI_INDEX_BY_ORDER
             : TF_ROI_INDEX_COLUMN;
}

const char* NameOfSizes(const Signature& signature) {
  return signature.has(kSize) ? "output_size" : "feature_shapes";
}

}  // namespace

absl::Status PlanNode(const Signature& signature, const Shapes& inputs,
                      TfRoiPlan* plan, Shapes* outputs) {
  Shapes maps;
  TF_RETURN_IF_ERROR(CheckMaps(signature, inputs, &maps));
  const int64_t batch = maps[0]->front();
  std::optional<Dims> pooled;
  TF_RETURN_IF_ERROR(CheckBoxes(signature, inputs, batch, &pooled));
  Dims size;
  TF_RETURN_IF_ERROR(ReadSize(signature, inputs, &size));
  const std::optional<Dims>& boxes = inputs[signature.position(kBoxes)];
  TfRoiProblem problem = ProblemOf(signature, maps, pooled, size);
  problem.index_source = IndexSourceOf(signature, boxes, batch);
  TfRoiError error;
  TF_RETURN_IF_ERROR(CoreStatus(tf_roi_plan(&problem, plan, &error), error));
  if (signature.has(kMeta)) {
    TF_RETURN_IF_ERROR(CheckMeta(signature, inputs[signature.position(kMeta)],
                                 problem.num_boxes));
  }
  if (pooled) {
    int64_t channels = maps[0]->back();
    if (channels != kUnknown && signature.method().position_sensitive) {
      channels /= size[0] * size[1];
    }
    pooled->insert(pooled->end(), size.begin(), size.end());
    pooled->push_back(channels);
  }
  TF_RETURN_IF_ERROR(CheckLikeOutput(signature, inputs, kGrad, pooled));
  TF_RETURN_IF_ERROR(CheckLikeOutput(signature, inputs, kWinners, pooled));
  if (signature.op == RawOp::kFeatureGrad) {
    *outputs = maps;
  } else if (signature.op == RawOp::kBoxGrad) {
    outputs->assign(1, boxes);
  } else {
    outputs->assign(signature.op == RawOp::kExtractWithWinners ? 2 : 1, pooled);
  }
  return absl::OkStatus();
}

Dims SizeOfOutput(const Signature& signature,
                  const std::optional<Dims>& output) {
  const size_t axes = signature.method().axes;
  if (!output || output->size() <= axes) return Dims(axes, kUnknown);
  return Dims(output->end() - 1 - axes, output->end() - 1);
}

absl::Status CheckShapeOfSizes(const Signature& signature, const Dims& shape) {
  const int64_t count =
      signature.method().axes + (signature.has(kSize) ? 0 : 2);
  if (shape == Dims{count}) return absl::OkStatus();
  return signature.Invalid(NameOfSizes(signature), " must have shape [", count,
                           "], got ", Describe(shape));
}

absl::Status CheckSizes(const Signature& signature, const Dims& sizes) {
  if (*std::min_element(sizes.begin(), sizes.end()) >= 0)
    return absl::OkStatus();
  return signature.Invalid(NameOfSizes(signature),
                           " must not be negative, got [",
                           absl::StrJoin(sizes, ", "), "]");
}

}  // namespace tf_roi::binding
