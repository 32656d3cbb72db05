// The packers for 16-bit and 8-bit integers. pack_float.inl says what each function does.
//
// Every scale belongs to one row: of Q, of K, of V, or of a tile of weights. So a hidden key cannot touch the bits of a
// visible one. A row whose scale would be out of a safe range is flagged, and the query rows that it affects are
// computed again in f32.

// How the size of a row is measured, to give it a scale.
enum class Size { norm, largest };

template <Size kSize>
HOSTATTN_INLINE Vec combine(Vec a, Vec b) {
  return kSize == Size::norm ? a + b : max_magnitude(a, b);
}

// Lane i of the result combines all the lanes of parts[i]. Each step halves the number of vectors.
template <Size kSize, int kDistance = kLanes / 2>
HOSTATTN_INLINE Vec fold_lanes(Vec (&parts)[kLanes]) {
  const Flags upper = less(lane_signs<kDistance>(), zeros());
  HOSTATTN_UNROLL
  for (int i = 0; i < kDistance; ++i) {
    const Vec crossing = select(upper, parts[i], parts[i + kDistance]);
    parts[i] = combine<kSize>(select(upper, parts[i + kDistance], parts[i]), swap_lanes<kDistance>(crossing));
  }
  if constexpr (kDistance > 1) return fold_lanes<kSize, kDistance / 2>(parts);
  return parts[0];
}

// The sizes of kLanes rows. A row with NaN has that size.
template <Size kSize>
HOSTATTN_NOINLINE Vec measure_rows(Matrix rows, Index channels) {
  Vec parts[kLanes];
  HOSTATTN_UNROLL
  for (Vec& part : parts) part = zeros();
  for (Index c = 0; c < channels; c += kLanes) {
    HOSTATTN_UNROLL
    for (Index i = 0; i < kLanes; ++i) {
      const Vec x = load(rows[i] + c);
      parts[i] = kSize == Size::norm ? multiply_add(x, x, parts[i]) : max_magnitude(parts[i], x);
    }
  }
  const Vec folded = fold_lanes<kSize>(parts);
  return kSize == Size::norm ? square_root(folded) : folded;
}

template <class Code>
struct IntegerPacker {
  static constexpr bool kWide = sizeof(Code) == 2;
  static constexpr Compute kCompute = kWide ? Compute::i16 : Compute::i8;
  static constexpr int kPack = 4 / sizeof(Code);
  static constexpr Index kChannelStep = kWide ? 2 : kLanes;  // the rotation fills whole vectors

  // The largest codes. 16-bit rows of Q and K are scaled to this norm, so by Cauchy-Schwarz their dot product fits 31
  // bits at any head size. 8-bit ones are scaled to this largest element.
  static constexpr float kTopCode = kWide ? 32767 : 127;
  static constexpr float kTopValue = kWide ? 8191 : 127;
  static constexpr float kTopWeight = kWide ? 32767 : 255;

  static constexpr const auto& polynomial() {
    if constexpr (kWide) {
      return kExp2Degree3;
    } else {
      return kExp2Degree2;
    }
  }
  static constexpr const auto& kExp2 = polynomial();
  static constexpr auto kFinishScores = scores_to_exponents;
  static constexpr auto kSettleRows = settle_integer_rows;

  // x * inverse + kOffset, rounded to nearest even, in the low bits of each lane. A float near 1.5 * 2^23 has a step
  // of 1.
  template <int kOffset = 0>
  HOSTATTN_INLINE static Ints quantise(Vec x, Vec inverse) {
    return as_ints(multiply_add(x, inverse, splat(0x1.8p23F + kOffset)));
  }

  HOSTATTN_INLINE static Vec to_words(const Ints* codes) {
    if constexpr (kWide) return as_floats(interleave_low_bits(codes[0], codes[1]));
    if constexpr (!kWide) return as_floats(interleave_low_bits(codes[0], codes[1], codes[2], codes[3]));
  }

  static void softmax(const PanelTile& work, Index lanes) { integer_softmax<IntegerPacker>(work, lanes); }

  // A sum of NaN sends a row to the f32 kernel.
  static void pack_queries(Matrix rows, Index channels, float scale, PanelState& state, Index first) {
    const unsigned outliers = pack_rows<0>(rows, channels, rows, state.late_scale + first);
    for (Index i = 0; i < kPackRows; ++i) state.late_scale[first + i] *= scale;
    const bool scale_is_safe = scale >= -kLargestScale && scale <= kLargestScale;
    for (Index i = 0; i < kPackRows && (outliers != 0 || !scale_is_safe); ++i) {
      if (!scale_is_safe || (outliers >> i & 1U) != 0) state.row_sum[first + i] = kNan;
    }
  }

  template <int kOffset>
  static void pack_keys(Matrix rows, Index channels, PackedTile& tile, Index first) {
    flag(pack_rows<kOffset>(rows, channels, tile.keys.from_row(first), tile.k_scale + first), kOutlierKey, tile, first);
  }

  template <int kOffset>
  static void pack_values(Matrix rows, Index channels, PackedTile& tile, Index first) {
    const ValueWords words = tile.values;
    for (Index i = 0; i < kPackRows; i += kLanes) {
      const Vec size = measure_rows<Size::largest>(rows.from_row(i), channels);
      const Vec kept = select_range(size, splat(kLeastValue), splat(tile.value_limit), size, zeros());
      flag(lane_bits(differ(size, kept)), kOutlierValue, tile, first + i);
      // Zeros and outliers count as the least value. No row that keeps its result has a weight for an outlier's codes.
      store(tile.v_log2 + first + i, rough_log2(max(splat(kLeastValue), kept)));
      store(tile.v_inverse + first + i, splat(1.0F) / max(splat(kLeastValue), kept));
    }
    for (Index i = 0; i < kPackRows; i += kPack) {
      Vec inverses[kPack];
      HOSTATTN_UNROLL
      for (Index j = 0; j < kPack; ++j) inverses[j] = splat(kTopValue * tile.v_inverse[first + i + j]);
      for (Index c = 0; c < channels; c += kLanes) {
        Ints codes[kPack];
        HOSTATTN_UNROLL
        for (Index j = 0; j < kPack; ++j) codes[j] = quantise<kOffset>(load(rows[i + j] + c), inverses[j]);
        store(words.at((first + i) / kPack, c), to_words(codes));
      }
    }
  }

 private:
  // The safe ranges. A row of Q or K smaller than kLeastSize is rounded as if it had that size, where its squares do
  // not underflow; within the other two limits that moves a score by less than 2^-20. Every f16 tensor is in range.
  static constexpr float kLeastSize = 0x1p-50F;
  static constexpr float kLargestSize = 0x1p22F;
  static constexpr float kLargestScale = 0x1p10F;
  static constexpr float kLeastValue = 0x1p-30F;

  // Bit i of `rows` stands for index first + i.
  static void flag(unsigned rows, Outlier kind, PackedTile& tile, Index first) {
    for (; rows != 0; rows >>= 1, ++first) {
      if ((rows & 1U) != 0) tile.outliers[first] |= kind;
      tile.has_outliers = true;
    }
  }

  // Quantises rows of Q or K, which may become their own words. Returns the outliers, as bits.
  template <int kOffset>
  static unsigned pack_rows(Matrix rows, Index channels, Matrix words, float* scales) {
    constexpr Size kSize = kWide ? Size::norm : Size::largest;
    alignas(kCacheLine) float inverses[kPackRows];
    for (Index i = 0; i < kPackRows && !kWide; ++i) rotate_row(rows[i], divide_up(channels, kLanes));
    unsigned outliers = 0;
    for (Index i = 0; i < kPackRows; i += kLanes) {
      const Vec size = max(splat(kLeastSize), measure_rows<kSize>(rows.from_row(i), channels));
      outliers |= lane_bits(differ(size, select(less(size, splat(kLargestSize)), size, zeros()))) << i;
      store(scales + i, size * splat(1 / kTopCode));
      store(inverses + i, splat(kTopCode) / size);
    }
    for (Index i = 0; i < kPackRows; ++i) {
      const Vec inverse = splat(inverses[i]);
      const float* row = rows[i];
      auto* codes = reinterpret_cast<Code*>(words[i]);
      // Q and K may share any order of channels. Interleaving whole vectors is cheapest, and the rest keep their order.
      Index c = 0;
      for (; c + Index{kPack} * kLanes <= channels; c += Index{kPack} * kLanes) {
        Ints parts[kPack];
        HOSTATTN_UNROLL
        for (Index j = 0; j < kPack; ++j) parts[j] = quantise<kOffset>(load(row + c + j * kLanes), inverse);
        store(reinterpret_cast<float*>(codes + c), to_words(parts));
      }
      for (; c < channels; c += kLanes) store_low_bits(codes + c, quantise<kOffset>(load(row + c), inverse));
    }
    return outliers;
  }
};
