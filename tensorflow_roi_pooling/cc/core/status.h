// How the core reports failure: a code and a message, never an exception that
// crosses its interface or an abort.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_STATUS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_STATUS_H_

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <iterator>

#include "tensorflow_roi_pooling/cc/core/roi_core.h"

namespace tf_roi {

// Writes "<op>: <message>" into the caller's TfRoiError.
class Reporter {
 public:
  Reporter(const char* op, TfRoiError* error) : op_(op), error_(error) {}
  Reporter(uint32_t method, TfRoiError* error)
      : Reporter(method < std::size(kMethods) ? kMethodNames[method] : "RoI op",
                 error) {}

  // Returns `code`.
  __attribute__((format(printf, 3, 4))) int Fail(int code, const char* format,
                                                 ...) const {
    if (error_ == nullptr) return code;
    constexpr int kSize = sizeof(error_->message);
    const int prefix = std::snprintf(error_->message, kSize, "%s: ", op_);
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(error_->message + prefix, kSize - prefix, format, arguments);
    va_end(arguments);
    return code;
  }

 private:
  const char* op_;
  TfRoiError* error_;
};

}  // namespace tf_roi

#define TF_ROI_RETURN_IF_ERROR(call)      \
  do {                                    \
    const int code_ = (call);             \
    if (code_ != TF_ROI_OK) return code_; \
  } while (false)

#define TF_ROI_REQUIRE(reporter, condition, ...)                    \
  do {                                                              \
    if (!(condition))                                               \
      return (reporter).Fail(TF_ROI_INVALID_ARGUMENT, __VA_ARGS__); \
  } while (false)

#define TF_ROI_REQUIRE_RANGE(reporter, name, value, low, high)               \
  TF_ROI_REQUIRE(reporter, (value) >= (low) && (value) <= (high),            \
                 "%s must be from %" PRId64 " to %" PRId64 ", got %" PRId64, \
                 name, int64_t(low), int64_t(high), int64_t(value))

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_STATUS_H_
