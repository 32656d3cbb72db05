// QK and PV in integers, straight on a quantised cache's codes. QK has the keys in the lanes and PV the channels, so
// neither needs a horizontal sum. The other operand is a broadcast word of a query or of its weights.

// Scales 32 numbers in place so that the largest magnitude is `level`, and returns what that magnitude was.
// If a number is not finite then neither is the result, which is how NaN gets past the integers.
HOSTATTN_INLINE float scale_to(float level, float* numbers) {
  Vec largest = zeros();
  Vec nans = zeros();
  HOSTATTN_UNROLL
  for (Index i = 0; i < kCodeBlock; i += kLanes) {
    largest = max(largest, magnitude(load(numbers + i)));
    nans = multiply_add(load(numbers + i), zeros(), nans);
  }
  const float top = max_of_lanes(largest);
  const Vec divisor = splat(top > 0 ? top : 1);
  HOSTATTN_UNROLL
  for (Index i = 0; i < kCodeBlock; i += kLanes) store(numbers + i, load(numbers + i) / divisor * splat(level));
  return any(differ(nans, zeros())) ? kNan : top;
}

template <class Dot>
inline constexpr Compute kIntegerCompute = Dot::kPack == 2 ? Compute::i16 : Compute::i8;

// The cache's codes are used exactly. A query is rounded with a step for each 32 channels. V's scales are folded into
// the weights, which are rounded with a step for each row and tile; a hidden key, whose weight is 0, cannot move it.
template <class Ops, class T>
class IntegerProducts {
  using Dot = typename Ops::Dot;
  using Codes = IntegerCodes<Ops, T>;
  using Level = std::conditional_t<Dot::kPack == 2, std::int16_t, std::int8_t>;  // a rounded channel of Q, or weight
  static constexpr float kLargestLevel = std::numeric_limits<Level>::max();
  static_assert(kCodeBlock * 32767 * 128 <= std::numeric_limits<std::int32_t>::max(),
                "a block's sum of products with 8-bit codes must fit its accumulator");

  // PV takes rows in groups of this many, or of half as many. The last group repeats its last row to fill up.
  static constexpr Index kGroup = 2 * most(kSegments, 2);
  static constexpr Index kMaxBlocks = kMaxHeadSize / kCodeBlock;

  // A slot begins with the query's levels. After them come a float that multiplies their sum of products, and the word
  // that the sum starts from, which takes the offset of the keys' numbers off it.
  static constexpr Index kFactorInSlot = kQuerySlot / 2;
  static constexpr Index kFirstSumInSlot = kFactorInSlot + 1;

  static void prepare_queries(float* slots, Index rows, float scale) {
    for (Index r = 0; r < rows; ++r) prepare_query(slots + r * kQuerySlot, scale);
  }

  HOSTATTN_INLINE static void prepare_query(float* slot, float scale) {
    const float factor = scale_to(kLargestLevel, slot) * scale / kLargestLevel;
    auto* levels = reinterpret_cast<Level*>(slot);
    Vec sum = zeros();
    HOSTATTN_UNROLL
    for (Index c = 0; c < kCodeBlock; c += kLanes) {
      const Vec level = round(load(slot + c));
      Ops::store_query(levels + c, level);
      sum = sum + level;
    }
    const float total = sum_of_lanes(sum);
    const std::int32_t first_sum = is_nan(total) ? 0 : -Codes::kKeyOffset * static_cast<std::int32_t>(total);
    slot[kFactorInSlot] = factor;
    std::memcpy(slot + kFirstSumInSlot, &first_sum, sizeof first_sum);
  }

  // A block of twice kLanes keys.
  struct KeyBlock {
    Ints words[2][Codes::kKeyWords];
    Vec scales[2];
  };

  template <Index kRows>
  HOSTATTN_INLINE static void add_scores(const KeyBlock& keys, const float* slots, float* scores) {
    Ints sums[kRows][2];
    HOSTATTN_UNROLL
    for (Index r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = as_ints(splat(slots[r * kQuerySlot + kFirstSumInSlot]));
    HOSTATTN_UNROLL
    for (Index n = 0; n < Codes::kKeyWords * kRows; ++n) {
      const Index word = n / kRows;
      const Index r = n % kRows;
      const Ints query = as_ints(splat(slots[r * kQuerySlot + word]));
      sums[r][0] = Dot::dot(sums[r][0], keys.words[0][word], query);
      sums[r][1] = Dot::dot(sums[r][1], keys.words[1][word], query);
    }
    HOSTATTN_UNROLL
    for (Index n = 0; n < 2 * kRows; ++n) {
      Vec dots = to_float(sums[n / 2][n % 2]);
      if constexpr (Codes::kHasScales) dots = dots * keys.scales[n % 2];
      float* to = scores + n / 2 * kDecodeTile + n % 2 * kLanes;
      store(to, multiply_add(dots, splat(slots[n / 2 * kQuerySlot + kFactorInSlot]), load(to)));
    }
  }

  static void qk(const DecodeTile& tile, const DecodeRows& rows, Prefetcher& ahead) {
    alignas(kCacheLine) float scales[kMaxBlocks * kDecodeTile];
    if constexpr (Codes::kHasScales) Codes::read_scales(tile, scales, ahead);
    const Index count = rows.count;
    float* scores = rows.scores;
    clear(scores, count * kDecodeTile);
    Prefetcher::Cursor<256> cursor(ahead, 2 * kLanes * kCodeBlock);
    for (Index block = 0; block < tile.channels / kCodeBlock; ++block) {
      const float* slots = rows.queries[block];
      for (Index j = 0; j < kDecodeTile; j += Index{2} * kLanes) {
        KeyBlock keys;
        HOSTATTN_UNROLL
        for (Index i = 0; i < 2; ++i) {
          cursor.step();
          Codes::key_words(tile.rows + j + i * kLanes, Codes::offset_of(tile, block), keys.words[i]);
          if constexpr (Codes::kHasScales) keys.scales[i] = load(scales + block * kDecodeTile + j + i * kLanes);
        }
        Index r = 0;
        HOSTATTN_NO_UNROLL
        for (; r + 2 <= count; r += 2) {
          cursor.step();
          cursor.step();
          add_scores<2>(keys, slots + r * kQuerySlot, scores + r * kDecodeTile + j);
        }
        if (r == count) continue;
        cursor.step();
        add_scores<1>(keys, slots + r * kQuerySlot, scores + r * kDecodeTile + j);
      }
    }
  }

  // Moves each key's largest scale, which is NaN if any is not finite, from `scales` into the weights.
  HOSTATTN_INLINE static void fold_largest_scales(float* scales, Index blocks, const DecodeRows& rows) {
    for (Index j = 0; j < kDecodeTile; j += kLanes) {
      Vec largest = zeros();
      Vec nans = zeros();
      for (Index block = 0; block < blocks; ++block) {
        const Vec scale = load(scales + block * kDecodeTile + j);
        largest = max(largest, magnitude(scale));
        nans = multiply_add(scale, zeros(), nans);
      }
      const Vec inverse = select(less(zeros(), largest), splat(1.0F) / largest, zeros());
      for (Index i = j; i < blocks * kDecodeTile; i += kDecodeTile) store(scales + i, load(scales + i) * inverse);
      for (Index i = j; i < rows.count * kDecodeTile; i += kDecodeTile) {
        store(rows.weights + i, load(rows.weights + i) * (largest + nans));
      }
    }
  }

  // A group's rounded weights. Without scales, every block has the first's.
  struct Weights {
    alignas(kCacheLine) Level levels[Codes::kHasScales ? kMaxBlocks : 1][kGroup][kDecodeTile];
    float steps[kGroup];
  };

  static void pv(const DecodeTile& values, const DecodeRows& rows, Prefetcher& ahead) {
    alignas(kCacheLine) float scales[kMaxBlocks * kDecodeTile];
    const Index blocks = Codes::kHasScales ? values.channels / kCodeBlock : 1;
    if constexpr (Codes::kHasScales) {
      Codes::read_scales(values, scales, ahead);
      fold_largest_scales(scales, blocks, rows);
    }
    for (Index first = 0; first < rows.count; first += kGroup) {
      const DecodeRows group = rows.slice(first, least(rows.count - first, kGroup));
      Weights weights;
      for (Index r = 0; r < group.count; ++r) {
        weights.steps[r] = scale_to(kLargestLevel, group.weights + r * kDecodeTile) * (1 / kLargestLevel);
      }
      for (Index block = 0; block < blocks; ++block) {
        for (Index r = 0; r < round_up(group.count, kGroup / 2); ++r) {
          HOSTATTN_UNROLL
          for (Index j = 0; j < kDecodeTile; j += kLanes) {
            Vec weight = load(group.weights + least(r, group.count - 1) * kDecodeTile + j);
            if constexpr (Codes::kHasScales) weight = weight * load(scales + block * kDecodeTile + j);
            Ops::store_weights(weights.levels[block][r] + j, weight);
          }
        }
      }
      (group.count > kGroup / 2 ? pv_of_group<kGroup> : pv_of_group<kGroup / 2>)(values, weights, group, ahead);
    }
  }

  template <Index kRows>
  HOSTATTN_NOINLINE static void pv_of_group(const DecodeTile& tile, const Weights& weights, const DecodeRows& rows,
                                            Prefetcher& ahead) {
    constexpr Index kVectors = Codes::kStripVectors;
    const std::byte* const* values = tile.rows;
    const KeyRange needed = tile.needed;
    const Index count = rows.count;
    Prefetcher::Cursor<128> cursor(ahead, (count + kUnpackingRows) * Dot::kPack * kVectors * kLanes);
    for (Index n = 0; n < tile.channels / kCodeBlock * Codes::kStrips; ++n) {
      const Index block = n / Codes::kStrips;
      const Index strip = n % Codes::kStrips;
      const Index offset = Codes::offset_of(tile, block);
      const auto& levels = weights.levels[Codes::kHasScales ? block : 0];
      Ints sums[kRows + 1][kVectors];  // the last row is that of the weights' offset
      HOSTATTN_UNROLL
      for (Index i = 0; i < (kRows + 1) * kVectors; ++i) sums[i / kVectors][i % kVectors] = Ints{};
      HOSTATTN_NO_UNROLL
      for (Index j = needed.begin; j < needed.end; j += Dot::kPack) {
        cursor.step();
        Ints codes[kVectors];
        Codes::value_strip(values + j, offset, strip, codes);
        HOSTATTN_UNROLL
        for (Index r = 0; r < kRows; ++r) {
          const Ints word = as_ints(splat(float_at(reinterpret_cast<const std::byte*>(levels[r] + j))));
          HOSTATTN_UNROLL
          for (Index i = 0; i < kVectors; ++i) sums[r][i] = Dot::dot(sums[r][i], word, codes[i]);
        }
        if constexpr (Ops::kIsUnsigned) {
          HOSTATTN_UNROLL
          for (Index i = 0; i < kVectors; ++i) sums[kRows][i] = Dot::dot(sums[kRows][i], Ops::offsets(), codes[i]);
        }
      }
      float* output = rows.outputs.data + block * kCodeBlock;
      const Index stride = rows.outputs.stride;
      HOSTATTN_UNROLL
      for (Index r = 0; r < kRows; ++r, output += stride) {
        if (r == count) break;
        HOSTATTN_UNROLL
        for (Index i = 0; i < kVectors; ++i) {
          float* to = output + Codes::value_channel(strip, i);
          if constexpr (Ops::kIsUnsigned) sums[r][i] = Ops::subtract(sums[r][i], sums[kRows][i]);
          store(to, multiply_add(to_float(sums[r][i]), splat(weights.steps[r]), load(to)));
        }
      }
    }
  }

 public:
  static constexpr DecodeProducts kProducts{kIntegerCompute<Dot>,
                                            kUnpackingRows + (Codes::kHasScales ? kScaleRows : 0),
                                            true,
                                            prepare_queries,
                                            qk,
                                            pv,
                                            nullptr};
};
