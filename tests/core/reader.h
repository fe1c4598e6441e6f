// What the exercises share: values from arbitrary bytes, and checks.

#ifndef TESTS_CORE_READER_H_
#define TESTS_CORE_READER_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <stdexcept>
#include <vector>

namespace tf_roi::test {

// Gives zeros once the bytes run out.
class Reader {
 public:
  Reader(const uint8_t* data, size_t size) : data_(data), left_(size) {}

  template <class T>
  T Raw() {
    T value{};
    const size_t count = std::min(sizeof(T), left_);
    std::copy_n(data_, count, reinterpret_cast<uint8_t*>(&value));
    data_ += count;
    left_ -= count;
    return value;
  }

  int32_t Below(int32_t limit) { return Raw<uint8_t>() % limit; }

  template <class T>
  T OneOf(std::initializer_list<T> values) {
    return values.begin()[Below(values.size())];
  }

  // Mostly near a map, sometimes on an edge of float32, sometimes any bits.
  float Coordinate() {
    using Limits = std::numeric_limits<float>;
    const int32_t kind = Below(16);
    if (kind == 0) return Raw<float>();
    if (kind > 1) return (Below(256) - 40) / 8.0f;
    return OneOf({Limits::quiet_NaN(), Limits::infinity(), Limits::max(),
                  Limits::lowest(), Limits::denorm_min(), 1e9f, -1e9f, 0x1p24f,
                  -0x1p31f, 3000.0f, -3000.0f});
  }

 private:
  const uint8_t* data_;
  size_t left_;
};

// A tensor has more numbers than there are bytes, so it draws from a few.
class Pool {
 public:
  explicit Pool(Reader& reader)
      : random_(reader.Below(256)), values_(1 + reader.Below(60)) {
    for (float& value : values_) value = reader.Coordinate();
  }

  std::vector<float> Draw(size_t size) {
    std::vector<float> tensor(size);
    for (float& value : tensor) value = values_[random_() % values_.size()];
    return tensor;
  }

 private:
  std::minstd_rand random_;
  std::vector<float> values_;
};

inline void Require(bool condition, const char* property) {
  if (!condition) throw std::logic_error(property);
}

template <class T>
bool SameBits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() &&
         (a.empty() ||
          std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

}  // namespace tf_roi::test

#endif  // TESTS_CORE_READER_H_
