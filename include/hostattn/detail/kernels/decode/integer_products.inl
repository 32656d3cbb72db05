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

// A rounded channel of a query, or a rounded weight.
template <class Dot>
using IntegerLevel = std::conditional_t<Dot::kPack == 2, std::int16_t, std::int8_t>;

template <class Level>
inline constexpr float kLargestLevel = std::numeric_limits<Level>::max();

static_assert(kCodeBlock * 32767 * 128 <= std::numeric_limits<std::int32_t>::max(),
              "a block's sum of products with 8-bit codes must fit its accumulator");

// The cache's codes are used exactly, and a query is rounded with a step for each 32 channels.
template <class Ops, class T>
class IntegerQk {
  using Dot = typename Ops::Dot;
  using Codes = IntegerCodes<Ops, T>;
  using Level = IntegerLevel<Dot>;

 public:
  static void prepare_queries(float* slots, Index rows, float scale) {
    for (Index r = 0; r < rows; ++r) prepare_query(slots + r * kQuerySlot, scale);
  }

  static void qk(const DecodeTile& tile, const DecodeRows& rows, Prefetcher& ahead) {
    alignas(kCacheLine) float scales[kMaxCodeBlocks * kDecodeTile];
    if constexpr (Codes::kHasScales) Codes::read_scales(tile, scales, ahead);
    const Index count = rows.count;
    float* scores = rows.scores;
    clear(scores, count * kDecodeTile);
    Cursor cursor(ahead, Index{2} * kLanes * kCodeBlock);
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
        for (; r + kRows <= count; r += kRows) add_scores<kRows>(keys, slots, r, scores + j, cursor);
        HOSTATTN_NO_UNROLL
        for (; r < count; ++r) add_scores<1>(keys, slots, r, scores + j, cursor);
      }
    }
  }

 private:
  using Cursor = Prefetcher::Cursor<256>;  // a step is one row's work on a KeyBlock

  // Where a KeyBlock does not fit the registers, as on AVX2, more rows at once share the loads of its words.
  static constexpr Index kRows = Dot::kPack == 2 ? 3 : 2;

  // A slot begins with the query's levels. After them come a float that multiplies their sum of products, and the word
  // that the sum starts from, which takes the offset of the keys' numbers off it.
  static constexpr Index kFactorInSlot = kQuerySlot / 2;
  static constexpr Index kFirstSumInSlot = kFactorInSlot + 1;

  // A block of twice kLanes keys.
  struct KeyBlock {
    Ints words[2][Codes::kKeyWords];
    Vec scales[2];
  };

  HOSTATTN_INLINE static void prepare_query(float* slot, float scale) {
    const float factor = scale_to(kLargestLevel<Level>, slot) * scale / kLargestLevel<Level>;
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

  // For kCount rows from row `first`.
  template <Index kCount>
  HOSTATTN_INLINE static void add_scores(const KeyBlock& keys, const float* slots, Index first, float* scores,
                                         Cursor& cursor) {
    slots += first * kQuerySlot;
    Ints sums[kCount][2];
    HOSTATTN_UNROLL
    for (Index r = 0; r < kCount; ++r) {
      cursor.step();
      sums[r][0] = sums[r][1] = as_ints(splat(slots[r * kQuerySlot + kFirstSumInSlot]));
    }
    HOSTATTN_UNROLL
    for (Index word = 0; word < Codes::kKeyWords; ++word) {
      HOSTATTN_UNROLL
      for (Index r = 0; r < kCount; ++r) {
        const Ints query = as_ints(splat(slots[r * kQuerySlot + word]));
        sums[r][0] = Dot::dot(sums[r][0], keys.words[0][word], query);
        sums[r][1] = Dot::dot(sums[r][1], keys.words[1][word], query);
      }
    }
    HOSTATTN_UNROLL
    for (Index r = 0; r < kCount; ++r) {
      HOSTATTN_UNROLL
      for (Index i = 0; i < 2; ++i) {
        Vec dots = to_float(sums[r][i]);
        if constexpr (Codes::kHasScales) dots = dots * keys.scales[i];
        float* to = scores + (first + r) * kDecodeTile + i * kLanes;
        store(to, multiply_add(dots, splat(slots[r * kQuerySlot + kFactorInSlot]), load(to)));
      }
    }
  }
};

// V's scales are folded into the weights, which are then rounded with a step for each row and tile. A hidden key, whose
// weight is 0, cannot move that step.
template <class Ops, class T>
class IntegerPv {
  using Dot = typename Ops::Dot;
  using Codes = IntegerCodes<Ops, T>;
  using Level = IntegerLevel<Dot>;

 public:
  static void pv(const DecodeTile& values, const DecodeRows& rows, Prefetcher& ahead) {
    alignas(kCacheLine) float scales[kMaxCodeBlocks * kDecodeTile];
    const Index blocks = Codes::kHasScales ? values.channels / kCodeBlock : 1;
    if constexpr (Codes::kHasScales) {
      Codes::read_scales(values, scales, ahead);
      fold_largest_scales(scales, blocks, rows);
    }
    for (Index first = 0; first < rows.count; first += kGroup) {
      const DecodeRows group = rows.slice(first, least(rows.count - first, kGroup));
      Weights weights;
      round_weights(group, scales, blocks, weights);
      (group.count > kGroup / 2 ? pv_of_group<kGroup> : pv_of_group<kGroup / 2>)(values, weights, group, ahead);
    }
  }

 private:
  // Rows go in groups of this many, or of half as many. The last group repeats its last row to fill up.
  static constexpr Index kGroup = 2 * most(kSegments, 2);
  static constexpr Index kVectors = Codes::kStripVectors;

  // A group's rounded weights for each block. Without scales, every block has the first's.
  struct Weights {
    alignas(kCacheLine) Level levels[Codes::kHasScales ? kMaxCodeBlocks : 1][kGroup][kDecodeTile];
    float steps[kGroup];
  };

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

  HOSTATTN_INLINE static void round_weights(const DecodeRows& group, [[maybe_unused]] const float* scales, Index blocks,
                                            Weights& to) {
    for (Index r = 0; r < group.count; ++r) {
      to.steps[r] = scale_to(kLargestLevel<Level>, group.weights + r * kDecodeTile) * (1 / kLargestLevel<Level>);
    }
    for (Index block = 0; block < blocks; ++block) {
      for (Index r = 0; r < round_up(group.count, kGroup / 2); ++r) {
        HOSTATTN_UNROLL
        for (Index j = 0; j < kDecodeTile; j += kLanes) {
          Vec weight = load(group.weights + least(r, group.count - 1) * kDecodeTile + j);
          if constexpr (Codes::kHasScales) weight = weight * load(scales + block * kDecodeTile + j);
          Ops::store_weights(to.levels[block][r] + j, weight);
        }
      }
    }
  }

  // Adds a strip of kPack values. If weights have an offset, the last row of `sums` gets that offset's products.
  template <std::size_t kSums>
  HOSTATTN_INLINE static void add_values(const Ints (&codes)[kVectors], const Level* weights,
                                         Ints (&sums)[kSums][kVectors]) {
    HOSTATTN_UNROLL
    for (std::size_t r = 0; r < kSums - 1; ++r, weights += kDecodeTile) {
      const Ints word = as_ints(splat(float_at(reinterpret_cast<const std::byte*>(weights))));
      HOSTATTN_UNROLL
      for (Index i = 0; i < kVectors; ++i) sums[r][i] = Dot::dot(sums[r][i], word, codes[i]);
    }
    if constexpr (Ops::kIsUnsigned) {
      HOSTATTN_UNROLL
      for (Index i = 0; i < kVectors; ++i) sums[kSums - 1][i] = Dot::dot(sums[kSums - 1][i], Ops::offsets(), codes[i]);
    }
  }

  template <Index kRows>
  HOSTATTN_NOINLINE static void pv_of_group(const DecodeTile& tile, const Weights& weights, const DecodeRows& rows,
                                            Prefetcher& ahead) {
    const std::byte* const* values = tile.rows;
    const KeyRange needed = tile.needed;
    const Index count = rows.count;
    const Matrix outputs = rows.outputs;
    Prefetcher::Cursor<128> cursor(ahead, (count + kUnpackingRows) * kKeyStep * kVectors * kLanes);
    for (Index n = 0; n < tile.channels / kCodeBlock * Codes::kStrips; ++n) {
      const Index block = n / Codes::kStrips;
      const Index strip = n % Codes::kStrips;
      const Index offset = Codes::offset_of(tile, block);
      const Level* levels = weights.levels[Codes::kHasScales ? block : 0][0];
      Ints sums[kRows + 1][kVectors];
      HOSTATTN_UNROLL
      for (Index i = 0; i < (kRows + 1) * kVectors; ++i) sums[i / kVectors][i % kVectors] = Ints{};
      HOSTATTN_NO_UNROLL
      for (Index j = needed.begin; j < needed.end; j += kKeyStep) {
        cursor.step();
        HOSTATTN_UNROLL
        for (Index key = 0; key < kKeyStep; key += Dot::kPack) {
          Ints codes[kVectors];
          Codes::value_strip(values + j + key, offset, strip, codes);
          add_values(codes, levels + j + key, sums);
        }
      }
      HOSTATTN_UNROLL
      for (Index sum = 0; sum < kRows * kVectors; ++sum) {
        const Index r = sum / kVectors;
        const Index i = sum % kVectors;
        if (r >= count) continue;
        float* to = outputs[r] + block * kCodeBlock + Codes::value_channel(strip, i);
        if constexpr (Ops::kIsUnsigned) sums[r][i] = Ops::subtract(sums[r][i], sums[kRows][i]);
        store(to, multiply_add(to_float(sums[r][i]), splat(weights.steps[r]), load(to)));
      }
    }
  }
};

template <class Ops, class T>
inline constexpr DecodeProducts kIntegerProducts{kIntegerCompute<typename Ops::Dot>,
                                                 kUnpackingRows + (IntegerCodes<Ops, T>::kHasScales ? kScaleRows : 0),
                                                 true,
                                                 IntegerQk<Ops, T>::prepare_queries,
                                                 IntegerQk<Ops, T>::qk,
                                                 IntegerPv<Ops, T>::pv,
                                                 nullptr};
