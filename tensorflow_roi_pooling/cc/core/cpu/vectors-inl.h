// Loads and stores of vectors of any width, in the compiler's vector
// extensions.
//
// Part of loops-inl.h, and so compiled once for each instruction set.

template <class T, int kLanes>
struct VectorType {
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));
};
template <class T, int kLanes>
using Vector = typename VectorType<T, kLanes>::type;

template <class T>
constexpr int kFullLanes = TF_ROI_VECTOR_BYTES / sizeof(SumOf<T>);

// Winners in lanes as wide as the sums that they select.
template <class Sum>
using Code = std::conditional_t<sizeof(Sum) == 8, int64_t, int32_t>;

template <class V>
TF_ROI_SHARED V LoadBytes(const void* from) {
  V vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class V>
TF_ROI_SHARED void StoreBytes(V vector, void* to) {
  __builtin_memcpy(to, &vector, sizeof(vector));
}

// Starts to fetch kCount elements, which may lie past the end of `tensor`.
template <int kCount, class T>
TF_ROI_SHARED void Prefetch(const T* tensor, int64_t first) {
  const uintptr_t start =
      reinterpret_cast<uintptr_t>(tensor) + first * sizeof(T);
  for (size_t line = 0; line < kCount * sizeof(T) / kCacheLine; ++line) {
    __builtin_prefetch(reinterpret_cast<void*>(start + line * kCacheLine));
  }
}

template <int kCount, bool kConst>
TF_ROI_SHARED void Prefetch(WinnerSpan<kConst> winners, int64_t first) {
  if (winners.wide) Prefetch<kCount>(winners.wide, first);
  if (winners.narrow) Prefetch<kCount>(winners.narrow, first);
}

template <class V, class T>
TF_ROI_SHARED V Broadcast(T value) {
  return value - V{};
}

template <int kLanes>
TF_ROI_SHARED Vector<uint32_t, kLanes> LoadWords(const void* from) {
  using Words = Vector<uint32_t, kLanes>;
  // GCC splits the generic conversion into halves.
#if TF_ROI_VECTOR_BYTES >= 64
  if constexpr (kLanes == 16) {
    return (Words)_mm512_maskz_cvtepu16_epi32(0xffff, LoadBytes<__m256i>(from));
  }
#endif
#if TF_ROI_VECTOR_BYTES >= 32
  if constexpr (kLanes == 8) {
    return (Words)_mm256_cvtepu16_epi32(LoadBytes<__m128i>(from));
  }
#endif
  return __builtin_convertvector(LoadBytes<Vector<uint16_t, kLanes>>(from),
                                 Words);
}

template <int kLanes>
TF_ROI_SHARED Vector<int32_t, kLanes> LoadUint8(const void* from) {
  using Ints = Vector<int32_t, kLanes>;
  // GCC converts these one by one.
#if TF_ROI_VECTOR_BYTES >= 64
  if constexpr (kLanes == 16) {
    return (Ints)_mm512_maskz_cvtepu8_epi32(0xffff, LoadBytes<__m128i>(from));
  }
#endif
#if TF_ROI_VECTOR_BYTES >= 32
  if constexpr (kLanes == 8) {
    return (Ints)_mm256_cvtepu8_epi32(
        _mm_cvtsi64_si128(LoadBytes<int64_t>(from)));
  }
#endif
#ifdef __x86_64__
  if constexpr (kLanes == 4) {
    const __m128i bytes = _mm_cvtsi32_si128(LoadBytes<int32_t>(from));
    return (Ints)_mm_unpacklo_epi16(_mm_unpacklo_epi8(bytes, __m128i{}),
                                    __m128i{});
  }
#endif
  return __builtin_convertvector(LoadBytes<Vector<uint8_t, kLanes>>(from),
                                 Ints);
}

template <int kLanes, class V>
TF_ROI_SHARED void StoreWords(V vector, void* to) {
  StoreBytes(__builtin_convertvector(vector, Vector<uint16_t, kLanes>), to);
}

template <int kLanes>
TF_ROI_SHARED Vector<float, kLanes> LoadFloat16(const Float16* from) {
#if TF_ROI_VECTOR_BYTES >= 64
  if constexpr (kLanes == 16) {
    return _mm512_maskz_cvtph_ps(0xffff, LoadBytes<__m256i>(from));
  }
#endif
#if TF_ROI_VECTOR_BYTES >= 32
  if constexpr (kLanes == 8) return _mm256_cvtph_ps(LoadBytes<__m128i>(from));
#endif
  using Floats = Vector<float, kLanes>;
  using Words = Vector<uint32_t, kLanes>;
  // No subnormal float appears here: TensorFlow's threads flush them to zero.
  const Words bits = LoadWords<kLanes>(from);
  const Words exponent = bits & 0x7c00;
  const Words normal = ((bits & 0x7fff) << 13) + (112u << 23);
  const Words subnormal = (Words)((Floats)(normal + (1u << 23)) - 0x1p-14f);
  const Words magnitude = exponent == 0x7c00 ? normal + (112u << 23)
                          : exponent == 0    ? subnormal
                                             : normal;
  return (Floats)(magnitude | ((bits & 0x8000) << 16));
}

template <int kLanes>
TF_ROI_SHARED void StoreFloat16(Vector<float, kLanes> vector, Float16* to) {
#if TF_ROI_VECTOR_BYTES >= 64
  if constexpr (kLanes == 16) {
    return StoreBytes(
        _mm512_maskz_cvtps_ph(0xffff, vector, _MM_FROUND_TO_NEAREST_INT), to);
  }
#endif
#if TF_ROI_VECTOR_BYTES >= 32
  if constexpr (kLanes == 8) {
    return StoreBytes(_mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT), to);
  }
#endif
  using Floats = Vector<float, kLanes>;
  using Words = Vector<uint32_t, kLanes>;
  const Words bits = (Words)vector & 0x7fffffff;
  // Next to 0.5, floats are as far apart as subnormal float16 values.
  const Words subnormal = (Words)((Floats)bits + 0.5f) - (126u << 23);
  const Words normal = (bits - (112u << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
  const Words magnitude = bits > 0x7f800000      ? Broadcast<Words>(0x7e00u)
                          : bits >= (143u << 23) ? Broadcast<Words>(0x7c00u)
                          : bits < (113u << 23)  ? subnormal
                                                 : normal;
  StoreWords<kLanes>(magnitude | (((Words)vector >> 16) & 0x8000), to);
}

template <int kLanes, class T>
TF_ROI_SHARED Vector<SumOf<T>, kLanes> Load(const T* from) {
  if constexpr (std::is_same_v<T, Float16>) {
    return LoadFloat16<kLanes>(from);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return (Vector<float, kLanes>)(LoadWords<kLanes>(from) << 16);
  } else if constexpr (sizeof(T) == 1) {
    auto bytes = LoadUint8<kLanes>(from);
    if (std::is_same_v<T, Bool>) bytes = (bytes > 0) & 1;
    return __builtin_convertvector(bytes, Vector<float, kLanes>);
  } else {
    return LoadBytes<Vector<T, kLanes>>(from);
  }
}

template <int kLanes, class T>
TF_ROI_SHARED void Store(Vector<SumOf<T>, kLanes> vector, T* to) {
  if constexpr (std::is_same_v<T, Float16>) {
    StoreFloat16<kLanes>(vector, to);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    using Words = Vector<uint32_t, kLanes>;
    const Words bits = (Words)vector;
    const Words rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    StoreWords<kLanes>(vector != vector ? Broadcast<Words>(0x7fc0u) : rounded,
                       to);
  } else {
    StoreBytes(vector, to);
  }
}

// Stores an aligned, full vector without reading its line into the cache, where
// the processor can. FinishStreaming must follow.
template <class V>
TF_ROI_SHARED void Stream(V vector, void* to) {
#if TF_ROI_VECTOR_BYTES >= 64
  _mm512_stream_ps(static_cast<float*>(to), (__m512)vector);
#elif TF_ROI_VECTOR_BYTES >= 32
  _mm256_stream_ps(static_cast<float*>(to), (__m256)vector);
#elif defined(__x86_64__)
  _mm_stream_ps(static_cast<float*>(to), (__m128)vector);
#else
  StoreBytes(vector, to);
#endif
}

// A narrow kNoWinner loads as 65535, which is no cell's code either.
template <class Sum, int kLanes>
TF_ROI_SHARED Vector<Code<Sum>, kLanes> LoadCodes(WinnerSpan<true> from,
                                                  int32_t channel) {
  using Ints = Vector<int32_t, kLanes>;
  const Ints codes = from.wide ? LoadBytes<Ints>(from.wide + channel)
                               : (Ints)LoadWords<kLanes>(from.narrow + channel);
  return __builtin_convertvector(codes, Vector<Code<Sum>, kLanes>);
}

template <int kLanes, class V>
TF_ROI_SHARED void StoreCodes(V codes, WinnerSpan<false> to, int32_t channel) {
  if (to.narrow) return StoreWords<kLanes>(codes, to.narrow + channel);
  StoreBytes(__builtin_convertvector(codes, Vector<int32_t, kLanes>),
             to.wide + channel);
}
