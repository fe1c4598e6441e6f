// The overlap rule of rotated boxes.
//
// The larger box is taken into the frame of the smaller, where that one is
// upright. Moving each point of the larger's outline to the nearest point of
// the smaller box gives a closed path around just what the two share. Its area
// is a sum over the four edges. No corner is found or sorted, so nearly equal
// and nearly parallel boxes are no special case.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_ROTATED_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_ROTATED_H_

#include "tensorflow_roi_pooling/cc/core/nms/overlap.h"

namespace tf_roi::nms {

struct Direction {
  double cos, sin;
};

// Within 1e-14. The devices' own functions differ in the last bit.
TF_ROI_SHARED Direction DirectionOf(double angle) {
  int quarters;
  const double r = remquo(angle, 1.5707963267948966, &quarters);
  double cos = 1, sin = 1;
  TF_NMS_UNROLL
  for (int n = 14; n > 0; n -= 2) {
    cos = 1 - r * r * (1.0 / (n * (n - 1))) * cos;
    sin = 1 - r * r * (1.0 / (n * (n + 1))) * sin;
  }
  const double sign = quarters & 2 ? -1 : 1;
  return quarters & 1 ? Direction{-sign * sin * r, sign * cos}
                      : Direction{sign * cos, sign * sin * r};
}

class RotatedRule {
  // The width runs along (kCos, kSin), turned by a further kTurn radians: what
  // rounding those two lost, which matters to very thin boxes.
  enum { kSize, kX, kY, kHalfWidth, kHalfHeight, kCos, kSin, kTurn, kNumbers };

 public:
  static constexpr int kColumns = 5;
  static constexpr bool kTurns = true;

  struct alignas(16) Shape {
    float v[kNumbers];
  };

  // A box with a side so long or short that products of two might leave
  // float32's range becomes a point, which overlaps nothing.
  TF_ROI_SHARED static Shape Read(Reading reading, const float* box) {
    const float width = fabsf(box[2]), height = fabsf(box[3]);
    if (!(IsFinite(box[0]) && IsFinite(box[1]) && IsFinite(box[4]) &&
          IsSide(width) && IsSide(height))) {
      return {};
    }
    const Direction exact =
        DirectionOf(Flushed(reading.clockwise ? box[4] : -box[4]));
    const float cos = exact.cos, sin = exact.sin;
    return {{width * height, Flushed(box[0]), Flushed(box[1]), 0.5f * width,
             0.5f * height, cos, sin,
             Flushed<float>(exact.sin * cos - exact.cos * sin)}};
  }

  TF_ROI_SHARED static float Size(const Shape& a) { return a.v[kSize]; }

  // What the upright boxes around the two share, and no more than either has.
  TF_ROI_SHARED static float Bound(const Shape& a, const Shape& b) {
    return Lesser(Across(a, b, kX) * Across(a, b, kY),
                  Lesser(Size(a), Size(b)));
  }

  // Whether their angle alone shows that two boxes share less than `size`. Each
  // lies in two endless strips, and two strips share their widths' product over
  // the sine between them. Both margins are far above the rounding.
  TF_ROI_SHARED static bool Cross(const Shape& a, const Shape& b, float size) {
    const float least = Positive(size - 0x1p-10f * (Size(a) + Size(b))) / 4;
    const auto is_under = [&](float one, float other, float sine) {
      return Lesser(one, other) < least * (fabsf(sine) - 0x1p-20f);
    };
    const Vector p = Half(a), q = Half(b);
    return is_under(p.x * q.x, p.y * q.y,
                    a.v[kCos] * b.v[kSin] - a.v[kSin] * b.v[kCos]) |
           is_under(p.x * q.y, p.y * q.x,
                    a.v[kCos] * b.v[kCos] + a.v[kSin] * b.v[kSin]);
  }

  // The upright box around a shape. Those of a pair that shares anything meet.
  struct alignas(16) Outline {
    float x, y, half_width, half_height;

    TF_ROI_SHARED bool Meets(const Outline& other) const {
      return (fabsf(x - other.x) < half_width + other.half_width) &
             (fabsf(y - other.y) < half_height + other.half_height);
    }
  };
  TF_ROI_SHARED static Outline OutlineOf(const Shape& a) {
    const Vector reach = Reach(Half(a), {a.v[kCos], a.v[kSin]});
    return {a.v[kX], a.v[kY], reach.x, reach.y};
  }

  TF_ROI_SHARED static float Shared(const Shape& a, const Shape& b) {
    // The order depends on the boxes alone, so that the result is symmetric.
    bool in_order = true;
    TF_NMS_UNROLL
    for (int n = kNumbers - 1; n >= 0; --n) {
      in_order = (a.v[n] < b.v[n]) | ((a.v[n] == b.v[n]) & in_order);
    }
    Shape smaller, larger;
    TF_NMS_UNROLL
    for (int n = 0; n < kNumbers; ++n) {
      smaller.v[n] = Select(in_order, a.v[n], b.v[n]);
      larger.v[n] = Select(in_order, b.v[n], a.v[n]);
    }
    return Lesser(InFrameOf(smaller, larger), Bound(a, b));
  }

 private:
  struct Vector {
    float x, y;
  };

  TF_ROI_SHARED static bool IsSide(float length) {
    return length >= 0x1p-60f && length <= 0x1p60f;
  }
  TF_ROI_SHARED static Vector Half(const Shape& a) {
    return {a.v[kHalfWidth], a.v[kHalfHeight]};
  }

  // The half sides of the upright box around one that is turned `along`.
  TF_ROI_SHARED static Vector Reach(Vector half, Vector along) {
    const float cos = fabsf(along.x), sin = fabsf(along.y);
    return {half.x * cos + half.y * sin, half.x * sin + half.y * cos};
  }

  TF_ROI_SHARED static float Across(const Shape& a, const Shape& b, int axis) {
    const Vector of_a = Reach(Half(a), {a.v[kCos], a.v[kSin]});
    const Vector of_b = Reach(Half(b), {b.v[kCos], b.v[kSin]});
    const float first = axis == kX ? of_a.x : of_a.y;
    const float second = axis == kX ? of_b.x : of_b.y;
    return Positive(Lesser((first + second) - fabsf(a.v[axis] - b.v[axis]),
                           2 * Lesser(first, second)));
  }

  // (x, y) along the axes of `frame`, and then turned by a tiny angle. The
  // products are in double, since they cancel along a thin box.
  TF_ROI_SHARED static Vector Seen(const Shape& frame, double x, double y,
                                   float turn) {
    const float along = x * frame.v[kCos] + y * frame.v[kSin];
    const float across = y * frame.v[kCos] - x * frame.v[kSin];
    return {along - turn * across, across + turn * along};
  }

  TF_ROI_SHARED static float InFrameOf(const Shape& frame, const Shape& box) {
    const Vector half = Half(frame), own = Half(box);
    const Vector at = Seen(frame, double{box.v[kX]} - frame.v[kX],
                           double{box.v[kY]} - frame.v[kY], -frame.v[kTurn]);
    Vector along =
        Seen(frame, box.v[kCos], box.v[kSin], box.v[kTurn] - frame.v[kTurn]);
    // So that equal boxes share exactly their size.
    along.x = Select(fabsf(along.y) < FLT_MIN, 1.0f, along.x);

    // Boxes that a side separates share exactly nothing.
    const Vector reach = Reach(own, along), back = Reach(half, along);
    const bool meet =
        (fabsf(at.x) < half.x + reach.x) & (fabsf(at.y) < half.y + reach.y) &
        (fabsf(at.x * along.x + at.y * along.y) < own.x + back.x) &
        (fabsf(at.y * along.x - at.x * along.y) < own.y + back.y);

    const Vector wide = {own.x * along.x, own.x * along.y};
    const Vector high = {-own.y * along.y, own.y * along.x};
    const Vector p = {wide.x + high.x, wide.y + high.y};
    const Vector q = {high.x - wide.x, high.y - wide.y};
    const Vector corners[] = {{at.x + p.x, at.y + p.y},
                              {at.x + q.x, at.y + q.y},
                              {at.x - p.x, at.y - p.y},
                              {at.x - q.x, at.y - q.y}};
    float area = 0;
    TF_NMS_UNROLL
    for (int n = 0; n < 4; ++n) {
      area += Swept(corners[n], corners[(n + 1) % 4], half);
    }
    return Select(meet, area, 0);
  }

  TF_ROI_SHARED static float Within(float value, float limit) {
    return copysignf(Lesser(fabsf(value), limit), value);
  }
  // For a numerator that is 0 if the denominator is.
  TF_ROI_SHARED static float Over(float numerator, float denominator) {
    return numerator / Select(fabsf(denominator) >= FLT_MIN, denominator, 1);
  }

  // The integral of x dy along an edge, with both held within `half`.
  TF_ROI_SHARED static float Swept(Vector from, Vector to, Vector half) {
    const float first_y = Within(from.y, half.y), last_y = Within(to.y, half.y);
    const float run = to.x - from.x, per_rise = Over(1, to.y - from.y);
    const float first = from.x + Within((first_y - from.y) * per_rise, 1) * run;
    const float last = to.x + Within((last_y - to.y) * per_rise, 1) * run;
    const float first_x = Within(first, half.x), last_x = Within(last, half.x);
    // The mean of x lies towards the end at which it is held for longer.
    const float lean = Over(last_x - first_x, last - first) *
                       ((last - last_x) - (first_x - first));
    return (last_y - first_y) * (0.5f * ((first_x + last_x) + lean));
  }
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_ROTATED_H_
