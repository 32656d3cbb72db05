// The f32 products: PV with the channels in the lanes, and the groups of rows in which it and QK take a tile.

// Each tile is summed from zero and then added, which keeps the error of long rows small.
template <std::size_t kRows, std::size_t kVectors>
HOSTATTN_INLINE void add_to_outputs(const Vec (&sums)[kRows][kVectors], float* outputs, Index stride) {
  HOSTATTN_UNROLL
  for (std::size_t r = 0; r < kRows; ++r, outputs += stride) {
    HOSTATTN_UNROLL
    for (std::size_t i = 0; i < kVectors; ++i) store(outputs + i * kLanes, load(outputs + i * kLanes) + sums[r][i]);
  }
}

// How many of the rows that are left go together next. Groups are of nearly equal size, since 3 and 3 use each load
// better than 4 and 2. Without all loops, they are powers of two.
template <bool kHasAllLoops>
HOSTATTN_INLINE Index next_group(Index left) {
  if (!kHasAllLoops) return left >= kDecodeRows ? kDecodeRows : least(left, 2);
  return left > kDecodeRows && left < Index{2} * kDecodeRows ? (left + 1) / 2 : least(left, kDecodeRows);
}

template <class Product, int kRows = kDecodeRows>
HOSTATTN_INLINE void run_group(Index count, const DecodeTile& tile, const DecodeRows& rows, Index first,
                               Prefetcher& ahead) {
  if constexpr (kRows > 1) {
    constexpr int kFewerRows = Product::kHasAllLoops ? kRows - 1 : kRows / 2;
    if (count < kRows) return run_group<Product, kFewerRows>(count, tile, rows, first, ahead);
  }
  Product::template run<kRows>(tile, rows, first, ahead);
}

// Calls `Product::run<count>` for each group of rows. Any large groups come first.
template <class Product>
HOSTATTN_INLINE void run_in_groups(const DecodeTile& tile, const DecodeRows& rows, Prefetcher& ahead) {
  Index first = 0;
  if constexpr (Product::kTakesLargeGroups) {
    for (; first + kLargeGroup <= rows.count; first += kLargeGroup) {
      Product::template run<kLargeGroup>(tile, rows, first, ahead);
    }
  }
  for (Index count = 0; first < rows.count; first += count) {
    count = next_group<Product::kHasAllLoops>(rows.count - first);
    run_group<Product>(count, tile, rows, first, ahead);
  }
}

inline void scale_queries(float* slots, Index rows, float scale) {
  for (Index i = 0; i < rows * kQuerySlot; i += kLanes) store(slots + i, load(slots + i) * splat(scale));
}

// `Reading` is a Widening, or has the same members.
template <class Reading>
struct FloatQk {
  using Paired = PairedRows<EightRows>;
  static constexpr bool kHasAllLoops = Reading::kHasAllLoops;
  static constexpr bool kTakesLargeGroups = kHasLargeGroups;

  static void prepare_queries(float* slots, Index rows, float scale) {
    scale_queries(slots, rows, scale);
    if constexpr (kTakesLargeGroups) {
      for (Index r = 0; r < round_down(rows, kLargeGroup); r += 2) Paired::pair_up(slots + r * kQuerySlot);
    }
  }

  static void qk(const DecodeTile& keys, const DecodeRows& rows, Prefetcher& ahead) {
    run_in_groups<FloatQk>(keys, rows, ahead);
  }

  template <int kRows>
  HOSTATTN_INLINE static void run(const DecodeTile& keys, const DecodeRows& rows, Index first, Prefetcher& ahead) {
    using Group = std::conditional_t<kRows == kLargeGroup, Paired, PlainRows<kRows>>;
    const Matrix queries{rows.queries.data + first * kQuerySlot, rows.queries.stride};
    qk_of_group<Reading, Group>(keys, queries, rows.scores + first * kDecodeTile, ahead);
  }
};

template <class Reading>
struct FloatPv {
  static constexpr bool kHasAllLoops = Reading::kHasAllLoops;
  static constexpr bool kTakesLargeGroups = kHasLargeGroups;

  static void pv(const DecodeTile& values, const DecodeRows& rows, Prefetcher& ahead) {
    run_in_groups<FloatPv>(values, rows, ahead);
  }

  template <int kRows>
  HOSTATTN_NOINLINE static void run(const DecodeTile& tile, const DecodeRows& rows, Index first, Prefetcher& ahead) {
    const Matrix outputs = rows.outputs.from_row(first);
    const float* weights = rows.weights + first * kDecodeTile;
    Index c = 0;
    if constexpr (kRows == 1 && Reading::kHasAllLoops) c = pv_strips<1, 8>(tile, c, outputs, weights, ahead);
    constexpr Index kVectors = kRegisterColumns<kRows>;
    c = pv_strips<kRows, kVectors>(tile, c, outputs, weights, ahead);
    if constexpr (kVectors > Reading::kParts) pv_strips<kRows, 1>(tile, c, outputs, weights, ahead);
  }

 private:
  // A large group has a weight to broadcast for every two multiply-adds. To spare both the shuffle pipes and the load
  // ports, every other row leaves that to the multiply-add. It gains a tenth of PV's time on Zen 4.
  template <Index kRows, class Ops = EightRows>
  HOSTATTN_INLINE static Vec weigh([[maybe_unused]] Index row, const float& weight, Vec value, Vec sum) {
    if constexpr (kRows == kLargeGroup) {
      if (row % 2 != 0) return Ops::multiply_add(weight, value, sum);
    }
    return multiply_add(splat(weight), value, sum);
  }

  // Takes strips of kVectors from channel c, which is a multiple of their width, and returns where they ended.
  template <Index kRows, Index kVectors>
  HOSTATTN_INLINE static Index pv_strips(const DecodeTile& tile, Index c, Matrix outputs, const float* weights,
                                         Prefetcher& ahead) {
    constexpr Index kParts = Reading::kParts;
    constexpr Index kWidth = kVectors * kLanes;
    constexpr Index kBytes = kVectors * Reading::kBytes / kParts;
    // Keys in each step of the loop. Two share its overhead over a narrow strip, which gains up to a tenth on Zen 3.
    constexpr Index kKeys = kVectors > 1 && kBytes < 256 && kLanes >= 8 ? 2 : 1;
    for (; c + kWidth <= tile.channels; c += kWidth) {
      Prefetcher::Cursor<kKeys * kBytes> cursor(ahead, kKeys * kWidth * kRows);
      const std::byte* const* rows = tile.rows;
      const Index stride = Reading::block_stride(tile);
      const Index offset = tile.offset + c / Reading::kChannels * stride;
      const Index first_part = kVectors >= kParts ? 0 : c / kLanes % kParts;
      Vec sums[kRows][kVectors];
      HOSTATTN_UNROLL
      for (Index i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
      HOSTATTN_NO_UNROLL
      for (Index first = tile.needed.begin, end = tile.needed.end; first < end; first += kKeys) {
        cursor.step();
        HOSTATTN_UNROLL
        for (Index key = 0; key < kKeys; ++key) {
          const Index j = first + key;
          const std::byte* block = rows[j] + offset;
          HOSTATTN_UNROLL
          for (Index i = 0; i < kVectors; ++i) {
            if (i != 0 && i % kParts == 0) block += stride;
            const Vec v = Reading::load_part(block, first_part + i % kParts);
            HOSTATTN_UNROLL
            for (Index r = 0; r < kRows; ++r) sums[r][i] = weigh<kRows>(r, weights[r * kDecodeTile + j], v, sums[r][i]);
          }
        }
      }
      add_to_outputs(sums, outputs.data + c, outputs.stride);
    }
    return c;
  }
};

template <class T, class Qk = FloatQk<Widening<T>>, class Pv = FloatPv<Widening<T>>>
inline constexpr DecodeProducts kFloatProducts{Compute::f32, 0, false, Qk::prepare_queries, Qk::qk, Pv::pv, nullptr};
