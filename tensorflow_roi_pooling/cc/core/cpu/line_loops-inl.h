// The loops along a row of the map, for line.h.
//
// Part of loops-inl.h, and so compiled once for each instruction set.

// Adds kRows rows to the line or, if `first`, starts it with them.
template <int kLanes, int kRows, class T>
TF_ROI_SHARED void BlendSome(const RowTaps<SumOf<T>>& taps,
                             const Tap<SumOf<T>>* rows, bool first,
                             const T* image, SumOf<T>* line) {
  using Sums = Vector<SumOf<T>, kLanes>;
  const T* row[kRows];
  const T* ahead[kRows];
  SumOf<T> weight[kRows];
  for (int n = 0; n < kRows; ++n) {
    row[n] = image + rows[n].offset;
    ahead[n] = image + rows[n + kRowsAhead].offset;
    weight[n] = rows[n].weight;
  }
  // A chunk that passes the end of the row is moved back over the one before,
  // and so must start from what the line holds now.
  const int32_t last = taps.row_size - kLanes;
  const Sums tail = Load<kLanes>(line + last);
  for (const int32_t *next = taps.chunks, *end = taps.chunks_end;
       next != end;) {
    const int32_t at = Min(*next++, last);
    Sums sum = {};
    if (!first) sum = at == last ? tail : Load<kLanes>(line + at);
    for (int n = 0; n < kRows; ++n) {
      __builtin_prefetch(ahead[n] + at);
      sum += weight[n] * Load<kLanes>(row[n] + at);
    }
    Store<kLanes>(sum, line + at);
  }
}

template <class T>
void BlendRowsLoop(const RowTaps<SumOf<T>>& taps, const T* image,
                   SumOf<T>* line) {
  constexpr int kLanes = kFullLanes<T>;
  const Tap<SumOf<T>>* row = taps.begin;
  if (taps.row_size < kLanes) {
    for (int32_t at = 0; at < taps.row_size; ++at) {
      Vector<SumOf<T>, 1> sum = {};
      for (row = taps.begin; row != taps.end; ++row) {
        sum += row->weight * Load<1>(image + row->offset + at);
      }
      line[at] = sum[0];
    }
    return;
  }
  for (; taps.end - row >= 2; row += 2) {
    BlendSome<kLanes, 2>(taps, row, row == taps.begin, image, line);
  }
  if (row != taps.end) {
    BlendSome<kLanes, 1>(taps, row, row == taps.begin, image, line);
  }
}

template <class Sum>
void SpreadRowsLoop(const RowTaps<Sum>& row_taps, const Sum* line, Sum* sums,
                    int64_t size) {
  constexpr int kLanes = kFullLanes<Sum>;
  const RowTaps<Sum> taps = row_taps;  // So that stores cannot alias it.
  if (taps.chunks == taps.chunks_end) return;
  const int32_t last = taps.chunks_end[-1];
  for (const Tap<Sum>* tap = taps.begin; tap != taps.end; ++tap) {
    Sum* const row = sums + tap->offset;
    const Sum weight = tap->weight;
    const int32_t* end = taps.chunks_end;
    if (tap->offset + last + kLanes > size) {
      --end;
      for (int32_t at = last; at < taps.row_size; ++at) {
        row[at] += weight * line[at];
      }
    }
    for (const int32_t* at = taps.chunks; at != end; ++at) {
      Store<kLanes>(Load<kLanes>(row + *at) + weight * Load<kLanes>(line + *at),
                    row + *at);
    }
  }
}

// Computes kCount entries from `first` together, so that their sums overlap in
// time. kWidth is the table's width, or 0 if that is not a constant.
template <int kWidth, int kCount, class Sum>
TF_ROI_SHARED void ResampleSome(const Resampling<Sum>& table, int64_t first,
                                const Sum* from, Sum* to) {
  constexpr int kLanes =
      kFullLanes<Sum> < kFewChannels ? kFullLanes<Sum> : kFewChannels;
  using Sums = Vector<Sum, kLanes>;
  using Mask = Vector<Code<Sum>, kLanes>;
  const int64_t width = kWidth ? kWidth : table.width;
  const LineTap<Sum>* taps = table.taps + first * width;
  Sums sums[kCount][kFewChannels / kLanes];
  for (int part = 0; part < kFewChannels / kLanes; ++part) {
    const Sum* cells = from + part * kLanes;
    TF_ROI_EACH_VECTOR(n) {
      const LineTap<Sum>& tap = taps[n * width];
      sums[n][part] = tap.weight * Load<kLanes>(cells + tap.offset);
    }
    for (int64_t k = 1; k < width; ++k) {
      TF_ROI_EACH_VECTOR(n) {
        const LineTap<Sum>& tap = taps[n * width + k];
        sums[n][part] += tap.weight * Load<kLanes>(cells + tap.offset);
      }
    }
  }
  // Starting here, there are as many ones as channels.
  static constexpr Code<Sum> kOnes[2 * kFewChannels] = {-1, -1, -1, -1};
  const Code<Sum>* ones = kOnes + kFewChannels - table.channels;
  TF_ROI_EACH_VECTOR(n) {
    Sum* cell = to + table.targets[first + n];
    for (int part = 0; part < kFewChannels / kLanes; ++part) {
      const Mask mask = LoadBytes<Mask>(ones + part * kLanes);
      Store<kLanes>((Sums)((Mask)sums[n][part] & mask), cell + part * kLanes);
    }
  }
}

template <int kWidth, class Sum>
void ResampleAll(const Resampling<Sum> table, const Sum* from, Sum* to) {
  const char* ahead = static_cast<const char*>(table.ahead);
  const int32_t step = table.ahead_bytes / (table.count / 4 + 1);
  int32_t n = 0;
  for (; n + 4 <= table.count; n += 4, ahead += step) {
    for (int32_t at = 0; at < step; at += kCacheLine)
      __builtin_prefetch(ahead + at);
    ResampleSome<kWidth, 4>(table, n, from, to);
  }
  for (; n < table.count; ++n) ResampleSome<kWidth, 1>(table, n, from, to);
}

template <class Sum>
void ResampleLoop(const Resampling<Sum>& table, const Sum* from, Sum* to) {
  if (table.width == 2) return ResampleAll<2>(table, from, to);
  ResampleAll<0>(table, from, to);
}
