// A scene's plan, for tests that look inside the core.

#ifndef TESTS_CORE_PLAN_OF_H_
#define TESTS_CORE_PLAN_OF_H_

#include <gtest/gtest.h>

#include "tensorflow_roi_pooling/cc/core/plan.h"
#include "tests/core/scene.h"

namespace tf_roi::test {

template <class T>
Plan PlanOf(const Scene<T>& scene) {
  Plan plan{};
  TfRoiError error;
  EXPECT_EQ(MakePlan(scene.Described(), Reporter("test", &error), &plan),
            TF_ROI_OK);
  plan.boxes = scene.Boxes();
  return plan;
}

}  // namespace tf_roi::test

#endif  // TESTS_CORE_PLAN_OF_H_
