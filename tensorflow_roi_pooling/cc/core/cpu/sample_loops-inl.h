// The loops over bins that have one sample each, for bin_rows.h.
//
// Part of loops-inl.h, and so compiled once for each instruction set. A step
// does one vector of one bin, and the loops around it serve both passes.

// The cells of one sample. A sample off the map has no rows or no columns.
template <class Cell, class Sum, int kRows, int kColumns>
struct Sample {
  Cell* rows[2];
  Sum row_weights[2];
  int64_t columns[2];
  Sum column_weights[2];
  Sum extrapolation;
};

template <class T, bool kStreams>
struct SumStep {
  using Sum = SumOf<T>;
  static constexpr bool kWritesBins = true;
  static constexpr bool kHasWholeVectors = kStreams;

  // One axis after the other, as a Line does, so that a mask's ones stay ones.
  template <int kLanes, int kRows, int kColumns>
  static TF_ROI_SHARED void Run(
      const Sample<const T, Sum, kRows, kColumns>& sample, OutputOf<T>* output,
      int64_t c) {
    using Sums = Vector<Sum, kLanes>;
    Sums sum = {};
    for (int x = 0; x < kColumns; ++x) {
      Sums column = {};
      for (int y = 0; y < kRows; ++y) {
        const Sums term = sample.row_weights[y] *
                          Load<kLanes>(sample.rows[y] + sample.columns[x] + c);
        column = y == 0 ? term : column + term;
      }
      column *= sample.column_weights[x];
      sum = x == 0 ? column : sum + column;
    }
    sum += sample.extrapolation;
    if constexpr (kStreams) {
      Stream(sum, output + c);
    } else {
      if (kLanes == kFullLanes<T>) {
        Prefetch<kCacheLine / sizeof(*output)>(output, c + kPrefetchElements);
      }
      Store<kLanes>(sum, output + c);
    }
  }
};

template <class T>
struct SpreadStep {
  using Sum = SumOf<T>;
  static constexpr bool kWritesBins = false;
  static constexpr bool kHasWholeVectors = false;

  template <int kLanes, int kRows, int kColumns>
  static TF_ROI_SHARED void Run(const Sample<Sum, Sum, kRows, kColumns>& sample,
                                const T* gradient, int64_t c) {
    if (kLanes == kFullLanes<T>) {
      Prefetch<kCacheLine / sizeof(T)>(gradient, c + kPrefetchElements);
    }
    const auto values = Load<kLanes>(gradient + c);
    // A load would wait for an earlier store a multiple of 4 KiB away.
    Vector<Sum, kLanes> sums[2][2];
    for (int y = 0; y < kRows; ++y) {
      for (int x = 0; x < kColumns; ++x) {
        const Sum weight = sample.row_weights[y] * sample.column_weights[x];
        sums[y][x] = Load<kLanes>(sample.rows[y] + sample.columns[x] + c) +
                     weight * values;
      }
    }
    for (int y = 0; y < kRows; ++y) {
      for (int x = 0; x < kColumns; ++x) {
        Store<kLanes>(sums[y][x], sample.rows[y] + sample.columns[x] + c);
      }
    }
  }
};

// Covers the channels from `c` on with the widest vectors that fit.
template <class Step, int kLanes, class Cells, class Bin>
TF_ROI_SHARED void ForEachVector(const Cells& sample, Bin* bin, int64_t c,
                                 int64_t channels) {
  for (; c + kLanes <= channels; c += kLanes) {
    Step::template Run<kLanes>(sample, bin, c);
  }
  if constexpr (kLanes > 1 && !Step::kHasWholeVectors) {
    if (c == channels) return;
    ForEachVector<Step, (kLanes > 4 ? kLanes / 2 : 1)>(sample, bin, c,
                                                       channels);
  }
}

template <class Step, int kRows, int kColumns, class Cell, class Sum, class Bin>
TF_ROI_SHARED void RunSample(Cell* map, const Tap<Sum>* rows,
                             const Tap<Sum>* columns, Sum extrapolation,
                             Bin* bin, int32_t channels) {
  Sample<Cell, Sum, kRows, kColumns> sample = {};
  for (int y = 0; y < kRows; ++y) {
    sample.rows[y] = map + rows[y].offset;
    sample.row_weights[y] = rows[y].weight;
  }
  for (int x = 0; x < kColumns; ++x) {
    sample.columns[x] = columns[x].offset;
    sample.column_weights[x] = columns[x].weight;
  }
  sample.extrapolation = extrapolation;
  ForEachVector<Step, kFullLanes<Sum>>(sample, bin, 0, channels);
}

// Starts to fetch two neighbouring cells. The processor finds the rest of deep
// ones by itself.
template <class Cell>
TF_ROI_SHARED void PrefetchPair(const Cell* cells, int32_t channels) {
  constexpr int32_t kStep = kCacheLine / sizeof(Cell);
  const int32_t last = 2 * Min(channels, 4 * kStep) - 1;
  for (int32_t at = 0; at < last; at += kStep) Prefetch<kStep>(cells, at);
  Prefetch<kStep>(cells, last);
}

template <class Step, int kRows, class Cell, class Sum, class Bin>
TF_ROI_SHARED void RunSampleRow(const Bins<Sum>& samples, int32_t i, Cell* map,
                                Bin* bin) {
  Tap<Sum> rows[2] = {};
  for (int y = 0; y < kRows; ++y) rows[y] = samples.rows.begin(i)[y];
  const Tap<Sum>* columns = samples.columns.taps;
  const int32_t channels = samples.channels;
  for (int32_t j = 0; j < samples.columns.bins;
       ++j, bin += samples.bin_stride) {
    const Sum outside = samples.extrapolations
                            ? samples.extrapolations->template At<Sum>(i, j)
                            : 0;
    const int32_t count = kRows > 0 ? samples.columns.count(j) : 0;
    if (__builtin_expect(count == 2, true)) {
      if (Step::kWritesBins && samples.prefetches) {
        const Tap<Sum>* next = samples.rows.end(i);
        PrefetchPair(map + next[0].offset + columns->offset, channels);
        PrefetchPair(map + next[1].offset + columns->offset, channels);
      }
      RunSample<Step, kRows, 2>(map, rows, columns, outside, bin, channels);
    } else if (count == 1) {
      RunSample<Step, kRows, 1>(map, rows, columns, outside, bin, channels);
    } else {
      RunSample<Step, 0, 0>(map, rows, columns, outside, bin, channels);
    }
    columns += count;
  }
}

// kChannels is their number, or 0 if that is not a constant.
template <class Step, int kChannels, class Cell, class Sum, class Bin>
__attribute__((noinline)) void RunSamples(const Bins<Sum>& given, Cell* map,
                                          Bin* bins) {
  Bins<Sum> samples = given;  // So that stores cannot alias its fields.
  if (kChannels) samples.channels = samples.bin_stride = kChannels;
  if (!Step::kWritesBins) samples.extrapolations = nullptr;
  const int64_t row_size = int64_t{samples.columns.bins} * samples.bin_stride;
  for (int32_t i = 0; i < samples.rows.bins; ++i, bins += row_size) {
    if (samples.rows.count(i) == 2) {
      RunSampleRow<Step, 2>(samples, i, map, bins);
    } else if (samples.rows.count(i) == 1) {
      RunSampleRow<Step, 1>(samples, i, map, bins);
    } else if (Step::kWritesBins) {
      RunSampleRow<Step, 0>(samples, i, map, bins);
    }
  }
}

// With few channels, the loops over them would cost more than the arithmetic.
// Compiling that case for the rarer types of image too would take long.
template <class T, class Step, class Cell, class Sum, class Bin>
TF_ROI_SHARED void ForEachSample(const Bins<Sum>& samples, Cell* map,
                                 Bin* bins) {
  if constexpr (std::is_same_v<OutputOf<T>, float>) {
    if (samples.bin_stride == 1) return RunSamples<Step, 1>(samples, map, bins);
    if (samples.bin_stride == 2) return RunSamples<Step, 2>(samples, map, bins);
    if (samples.bin_stride == 3) return RunSamples<Step, 3>(samples, map, bins);
  }
  RunSamples<Step, 0>(samples, map, bins);
}

template <class T>
void SumSamplesLoop(const Bins<SumOf<T>>& samples, const T* image, bool streams,
                    OutputOf<T>* output) {
  if constexpr (std::is_same_v<OutputOf<T>, SumOf<T>>) {
    if (streams) return RunSamples<SumStep<T, true>, 0>(samples, image, output);
  }
  ForEachSample<T, SumStep<T, false>>(samples, image, output);
}

template <class T>
void SpreadSamplesLoop(const Bins<SumOf<T>>& samples, const T* gradient,
                       SumOf<T>* sums) {
  ForEachSample<T, SpreadStep<T>>(samples, sums, gradient);
}
