// QK and PV in integers, straight on a quantised cache's codes. Both take a tile 32 channels at a time, pack that
// square once for all rows, and share one GEMM micro-kernel. Its A operand is a slot for each row, of Q or of weights.

// If the instruction takes A as unsigned, A has an offset of 128, whose products come off through the first sum.
template <class Ops>
HOSTATTN_INLINE Ints first_sum([[maybe_unused]] const Square& square, [[maybe_unused]] Index column) {
  Ints sum = as_ints(zeros());
  if constexpr (Ops::kIsUnsigned) {
    HOSTATTN_UNROLL
    for (Index i = 0; i < kSquareSide / 4; ++i)
      sum = Ops::Dot::dot(sum, Ops::offsets(), as_ints(load(square[i] + column)));
    sum = Ops::negate(sum);
  }
  return sum;
}

// to[r][n] += (the sum over words i of slots[r][i] . square[i][n]) * column_factors[n] * the slot's factor
template <class Ops, int kRows = kDecodeAccumulators / 2>
HOSTATTN_NOINLINE void multiply_square(const float* slots, Index rows, const Square& square,
                                       const float* column_factors, Matrix to, Prefetcher& ahead) {
  using Dot = typename Ops::Dot;
  constexpr Index kWords = 4;  // in a step
  for (; rows >= kRows; rows -= kRows, slots += kRows * kQuerySlot, to = to.from_row(kRows)) {
    Prefetcher::Cursor<256> cursor(ahead, kRows * kWords * Dot::kPack * 2 * kLanes);
    for (Index n = 0; n < kSquareSide; n += Index{2} * kLanes) {
      const Ints first_sums[] = {first_sum<Ops>(square, n), first_sum<Ops>(square, n + kLanes)};
      Ints sums[kRows][2];
      HOSTATTN_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) sums[i / 2][i % 2] = first_sums[i % 2];
      HOSTATTN_NO_UNROLL
      for (Index first = 0; first < kSquareSide / Dot::kPack; first += kWords) {
        cursor.step();
        HOSTATTN_UNROLL
        for (Index word = 0; word < kWords; ++word) {
          const float* right = square[first + word] + n;
          const Ints b[] = {as_ints(load(right)), as_ints(load(right + kLanes))};
          HOSTATTN_UNROLL
          for (Index r = 0; r < kRows; ++r) {
            const Ints a = as_ints(splat(slots[r * kQuerySlot + first + word]));
            sums[r][0] = Dot::dot(sums[r][0], a, b[0]);
            sums[r][1] = Dot::dot(sums[r][1], a, b[1]);
          }
        }
      }
      HOSTATTN_UNROLL
      for (Index i = 0; i < Index{2} * kRows; ++i) {
        const Index column = n + i % 2 * kLanes;
        const Vec sum = to_float(sums[i / 2][i % 2]) * load(column_factors + column);
        const Vec factor = splat(slots[i / 2 * kQuerySlot + kFactorInSlot]);
        store(to[i / 2] + column, multiply_add(sum, factor, load(to[i / 2] + column)));
      }
    }
  }
  if constexpr (kRows > 1) {
    if (rows != 0) multiply_square<Ops, least(kRows - 1, 4)>(slots, rows, square, column_factors, to, ahead);
  }
}

// Scales 32 numbers in place so that the largest magnitude is `level`, and returns what that magnitude was.
// If a number is not finite then neither is the result, which is how NaN gets past the integers.
HOSTATTN_INLINE float scale_to(float level, float* numbers) {
  Vec largest = zeros();
  Vec nans = zeros();
  HOSTATTN_UNROLL
  for (Index i = 0; i < kSquareSide; i += kLanes) {
    largest = max(largest, magnitude(load(numbers + i)));
    nans = multiply_add(load(numbers + i), zeros(), nans);
  }
  const float top = max_of_lanes(largest);
  const Vec divisor = splat(top > 0 ? top : 1);
  HOSTATTN_UNROLL
  for (Index i = 0; i < kSquareSide; i += kLanes) store(numbers + i, load(numbers + i) / divisor * splat(level));
  return any(differ(nans, zeros())) ? kNan : top;
}

template <class Dot>
inline constexpr Compute kIntegerCompute = Dot::kPack == 2 ? Compute::i16 : Compute::i8;

// The cache's codes are used exactly. A query is rounded with a step for each 32 channels. V's scales are folded into
// the weights, which are rounded with a step for each row and tile; a hidden key, whose weight is 0, cannot move it.
template <class Ops, class T>
class IntegerProducts {
  using Dot = typename Ops::Dot;
  using Packer = SquarePacker<Ops, T, Dot::kPack>;
  using Level = std::conditional_t<Dot::kPack == 2, std::int16_t, std::int8_t>;  // a rounded channel of Q, or weight
  static constexpr float kLargestLevel = std::numeric_limits<Level>::max();
  static_assert(kSquareSide * 32767 * 128 <= std::numeric_limits<std::int32_t>::max(),
                "a square's sum of products with 8-bit codes must fit its accumulator");

  static void prepare_query(float* slot, float scale) {
    const float factor = scale_to(kLargestLevel, slot) * scale;
    Level levels[kQuerySlot];
    for (Index c = 0; c < kQuerySlot; c += kLanes) Ops::store_rounded(levels + c, load(slot + c));
    for (Index c = 0; Dot::kPack == 2 && c < kQuerySlot; c += 4) std::swap(levels[c + 1], levels[c + 2]);  // like K's
    std::memcpy(slot, levels, sizeof levels);
    slot[kFactorInSlot] = factor;
  }

  static void qk(const DecodeTile& keys, const DecodeRows& rows, Prefetcher& ahead) {
    alignas(kCacheLine) Square packed;
    alignas(kCacheLine) float scales[kMaxHeadSize / kSquareSide * kDecodeTile];
    Packer::read_scales(keys, 1 / kLargestLevel, scales, ahead);
    clear(rows.scores, rows.count * kDecodeTile);
    for (Index square = 0; square < keys.channels / kSquareSide; ++square) {
      Packer::pack_keys(keys, square, packed, ahead);
      multiply_square<Ops>(rows.queries[square], rows.count, packed, scales + square * kDecodeTile,
                           {rows.scores, kDecodeTile}, ahead);
    }
  }

  // Moves each key's largest scale, which is NaN if any is not finite, from `scales` into the weights.
  HOSTATTN_INLINE static void fold_largest_scales(float* scales, Index squares, const DecodeRows& rows) {
    for (Index j = 0; j < kDecodeTile; j += kLanes) {
      Vec largest = zeros();
      Vec nans = zeros();
      for (Index square = 0; square < squares; ++square) {
        const Vec scale = load(scales + square * kDecodeTile + j);
        largest = max(largest, magnitude(scale));
        nans = multiply_add(scale, zeros(), nans);
      }
      const Vec inverse = select(less(zeros(), largest), splat(1.0F) / largest, zeros());
      for (Index i = j; i < squares * kDecodeTile; i += kDecodeTile) store(scales + i, load(scales + i) * inverse);
      for (Index i = j; i < rows.count * kDecodeTile; i += kDecodeTile) {
        store(rows.weights + i, load(rows.weights + i) * (largest + nans));
      }
    }
  }

  static void pv(const DecodeTile& values, const DecodeRows& rows, Prefetcher& ahead) {
    alignas(kCacheLine) Square packed;
    alignas(kCacheLine) float scales[kMaxHeadSize / kSquareSide * kDecodeTile];
    alignas(kCacheLine) float slots[kMaxDecodeRows * kQuerySlot];
    alignas(kCacheLine) float steps[kSquareSide];
    const Index squares = values.channels / kSquareSide;
    const Index count = rows.count;
    const float* weights = rows.weights;
    Packer::read_scales(values, 1, scales, ahead);
    fold_largest_scales(scales, squares, rows);
    for (Index r = 0; r < count; ++r) {
      slots[r * kQuerySlot + kFactorInSlot] = scale_to(kLargestLevel, rows.weights + r * kDecodeTile);
    }
    for (Index c = 0; c < kSquareSide; c += kLanes) store(steps + c, splat(1 / kLargestLevel));

    for (Index square = 0; square < squares; ++square) {
      for (Index r = 0; r < count; ++r) {
        HOSTATTN_UNROLL
        for (Index j = 0; j < kDecodeTile; j += kLanes) {
          const Vec weight = load(weights + r * kDecodeTile + j) * load(scales + square * kDecodeTile + j);
          Ops::store_rounded(reinterpret_cast<Level*>(slots + r * kQuerySlot) + j, weight);
        }
      }
      Packer::pack_values(values, square, packed, ahead);
      multiply_square<Ops>(slots, rows.count, packed, steps,
                           {rows.outputs.data + square * kSquareSide, rows.outputs.stride}, ahead);
    }
  }

 public:
  static constexpr DecodeProducts kProducts{
      kIntegerCompute<Dot>, kPackingRows + kScaleRows, true, prepare_query, qk, pv, nullptr};
};
