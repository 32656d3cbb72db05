// QK and PV with the channels in the lanes. K and V are read where they lie, and are widened to f32 in registers, so
// each load serves a group of query rows.

// How the products read a row's blocks. A block is kParts vectors, of K and of a query's slot alike.
template <class T>
struct Widening {
  static constexpr Index kChannels = Block<T>::kChannels;
  static constexpr Index kParts = Block<T>::kParts;
  static constexpr Index kBytes = Index{sizeof(T)} * (is_block_type(dtype_of<T>) ? 1 : kChannels);

  // Each loop costs every includer time to compile, so the types of a byte or less get no loop for rare shapes.
  static constexpr bool kHasAllLoops = kBytes >= 2 * kChannels;

  // load_unscaled and store_as_f16 leave e4m3 numbers smaller by this factor, which saves a multiplication.
  static constexpr float kFactor = std::is_same_v<T, fp8_e4m3> ? 256 : 1;

  HOSTATTN_INLINE static Vec load_part(const std::byte* block, Index part) {
    if constexpr (kFactor != 1) {
      return load_unscaled(reinterpret_cast<const T*>(block) + part * kLanes);
    } else {
      return Block<T>::load_part(block, part);
    }
  }
};

// Adds the products of one block of kKeys keys with kRows queries.
template <class Reading, int kRows, std::size_t kKeys, std::size_t kSums>
HOSTATTN_INLINE void add_key_block(const std::byte* const (&keys)[kKeys], Index offset, const float* queries,
                                   Vec (&sums)[kSums]) {
  // Whichever are fewer, queries or keys, stay in registers while the others pass.
  constexpr int kCount = kKeys;
  constexpr bool kHoldsKeys = kCount <= kRows;
  HOSTATTN_UNROLL_TWICE  // any further, and the loads that compilers move forward spill the sums
  for (Index part = 0; part < Reading::kParts; ++part) {
    Vec q[kRows];
    Vec k[kKeys];
    HOSTATTN_UNROLL
    for (int i = 0; i < kRows * kCount; ++i) {
      const int r = kHoldsKeys ? i / kCount : i % kRows;
      const int key = kHoldsKeys ? i % kCount : i / kRows;
      if (key == 0) q[r] = load_once(queries + r * kQuerySlot + part * kLanes);
      if (r == 0) k[key] = Reading::load_part(keys[key] + offset, part);
      sums[r * kCount + key] = multiply_add(q[r], k[key], sums[r * kCount + key]);
    }
  }
}

template <std::size_t kCount>
HOSTATTN_INLINE void store_all_sums(float* to, const Vec (&x)[kCount]) {
  HOSTATTN_UNROLL
  for (std::size_t i = 0; i < kCount; i += 4) store_sums(to + i, x[i], x[i + 1], x[i + 2], x[i + 3]);
}

// The keys that QK takes at once, and the vectors of channels that PV does.
template <int kRows>
inline constexpr int kRegisterColumns = 4 * kRows <= kDecodeAccumulators ? 4 : 2;

template <class Reading, int kRows>
HOSTATTN_NOINLINE void qk_of_group(const DecodeTile& tile, Matrix queries, float* scores, Prefetcher& ahead) {
  constexpr Index kKeys = kRegisterColumns<kRows>;
  constexpr Index kSums = round_up(kRows * kKeys, 4);
  constexpr Index kSlotBytes = kQuerySlot / Reading::kChannels * Reading::kBytes;
  const Index stride = tile.block_stride;
  const Index channels = tile.channels;
  Prefetcher::Cursor<kKeys * kSlotBytes> cursor(ahead, kQuerySlot * kKeys * kRows);
  for (Index j = tile.needed.begin, end = tile.needed.end; j < end; j += kKeys) {
    const std::byte* keys[kKeys];
    HOSTATTN_UNROLL
    for (Index key = 0; key < kKeys; ++key) keys[key] = tile.rows[j + key] + tile.offset;
    Vec sums[kSums];
    HOSTATTN_UNROLL
    for (Vec& sum : sums) sum = zeros();
    const float* slot = queries.data;
    Index offset = 0;
    Index left = channels;
    if constexpr (kRows == 1 && kLanes == kNzBlock && Reading::kChannels == kNzBlock && Reading::kHasAllLoops) {
      // One row only waits for memory, which is fastest if it is read in address order. With narrower vectors, the
      // longer chain of dependent sums costs more than that gains.
      const bool is_dense = stride == Reading::kBytes && queries.stride == kQuerySlot;
      const Index rest = is_dense ? channels % (kKeys * kQuerySlot) : channels;
      HOSTATTN_NO_UNROLL
      for (; left > rest; left -= kKeys * kQuerySlot) {
        HOSTATTN_UNROLL
        for (Index key = 0; key < kKeys; ++key) {
          cursor.step();
          HOSTATTN_UNROLL
          for (Index i = 0; i < kKeys * kQuerySlot / kLanes; ++i) {
            const Vec query = load(slot + i * kLanes);
            sums[key] = multiply_add(query, Reading::load_part(keys[key] + offset, i), sums[key]);
          }
        }
        offset += kKeys * kSlotBytes;
        slot += kKeys * queries.stride;
      }
    }
    // A step is a slot, unless it is the half that some head sizes end with.
    HOSTATTN_NO_UNROLL
    for (; left > 0; left -= kQuerySlot, offset += stride, slot += queries.stride) {
      add_key_block<Reading, kRows>(keys, offset, slot, sums);
      if constexpr (Reading::kChannels < kQuerySlot) {
        if (left < kQuerySlot) break;
        offset += stride;
        add_key_block<Reading, kRows>(keys, offset, slot + Reading::kChannels, sums);
      }
      cursor.step();
    }
    float dots[kSums];
    store_all_sums(dots, sums);
    HOSTATTN_UNROLL
    for (Index r = 0; r < kRows; ++r)
      std::memcpy(scores + r * kDecodeTile + j, dots + r * kKeys, kKeys * sizeof(float));
  }
}

// Each tile is summed from zero and then added, which keeps the error of long rows small.
template <std::size_t kRows, std::size_t kVectors>
HOSTATTN_INLINE void add_to_outputs(const Vec (&sums)[kRows][kVectors], float* outputs, Index stride) {
  HOSTATTN_UNROLL
  for (std::size_t r = 0; r < kRows; ++r, outputs += stride) {
    HOSTATTN_UNROLL
    for (std::size_t i = 0; i < kVectors; ++i) store(outputs + i * kLanes, load(outputs + i * kLanes) + sums[r][i]);
  }
}

// Calls `Products::qk_group` or `pv_group` for each group of rows. Groups are of nearly equal size, since 3 and 3 use
// each load better than 4 and 2.
template <class Products>
struct InRowGroups {
  static void qk(const DecodeTile& keys, const DecodeRows& rows, Prefetcher& ahead) {
    for (Index r = 0, count = 0; r < rows.count; r += count) {
      const Matrix queries{rows.queries.data + r * kQuerySlot, rows.queries.stride};
      if constexpr (Products::kHasAllLoops && kLanes == kNzBlock) {
        constexpr int kTwoGroups = 2 * kDecodeRows;  // each key is widened half as often, which gains 4% on Zen 4
        if (rows.count - r >= kTwoGroups) {
          count = kTwoGroups;
          qk_of_group<typename Products::Reading, kTwoGroups>(keys, queries, rows.scores + r * kDecodeTile, ahead);
          continue;
        }
      }
      count = next_group(rows.count - r);
      call<false>(count, keys, queries, rows.scores + r * kDecodeTile, ahead);
    }
  }

  static void pv(const DecodeTile& values, const DecodeRows& rows, Prefetcher& ahead) {
    for (Index r = 0, count = 0; r < rows.count; r += count) {
      count = next_group(rows.count - r);
      call<true>(count, values, rows.outputs.from_row(r), rows.weights + r * kDecodeTile, ahead);
    }
  }

  // How many of the rows that are left go together next.
  static Index next_group(Index left) {
    if (!Products::kHasAllLoops) return left >= kDecodeRows ? kDecodeRows : least(left, 2);
    return left > kDecodeRows && left < Index{2} * kDecodeRows ? (left + 1) / 2 : least(left, kDecodeRows);
  }

 private:
  template <bool kIsPv, int kRows = kDecodeRows>
  HOSTATTN_INLINE static void call(Index count, const DecodeTile& tile, Matrix by_channel, float* by_key,
                                   Prefetcher& ahead) {
    if constexpr (kRows > 1) {
      constexpr int kFewerRows = Products::kHasAllLoops ? kRows - 1 : kRows / 2;
      if (count < kRows) return call<kIsPv, kFewerRows>(count, tile, by_channel, by_key, ahead);
    }
    if constexpr (kIsPv) {
      Products::template pv_of_group<kRows>(tile, by_channel, by_key, ahead);
    } else {
      qk_of_group<typename Products::Reading, kRows>(tile, by_channel, by_key, ahead);
    }
  }
};

inline void scale_queries(float* slots, Index rows, float scale) {
  for (Index i = 0; i < rows * kQuerySlot; i += kLanes) store(slots + i, load(slots + i) * splat(scale));
}

template <class T>
struct FloatProducts {
  using Reading = Widening<T>;
  static constexpr bool kHasAllLoops = Reading::kHasAllLoops;

  template <int kRows>
  HOSTATTN_NOINLINE static void pv_of_group(const DecodeTile& tile, Matrix outputs, const float* weights,
                                            Prefetcher& ahead) {
    Index c = 0;
    if constexpr (kRows == 1 && Reading::kHasAllLoops) c = pv_strips<1, 8>(tile, c, outputs, weights, ahead);
    c = pv_strips<kRows, kRegisterColumns<kRows>>(tile, c, outputs, weights, ahead);
    pv_strips<kRows, 1>(tile, c, outputs, weights, ahead);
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
      const Index stride = tile.block_stride;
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
            for (Index r = 0; r < kRows; ++r)
              sums[r][i] = multiply_add(splat(weights[r * kDecodeTile + j]), v, sums[r][i]);
          }
        }
      }
      add_to_outputs(sums, outputs.data + c, outputs.stride);
    }
    return c;
  }
};

// Puts Widening<T>::kFactor back into the results of products that leave it out.
template <class T, class Products>
struct Rescaled {
  static constexpr float kFactor = Widening<T>::kFactor;

  static void multiply(float* numbers, Index count) {
    for (Index i = 0; i < count; i += kLanes) store(numbers + i, load(numbers + i) * splat(kFactor));
  }

  static void qk(const DecodeTile& keys, const DecodeRows& rows, Prefetcher& ahead) {
    Products::qk(keys, rows, ahead);
    multiply(rows.scores, rows.count * kDecodeTile);
  }

  static constexpr DecodeProducts with_extra_rows(Index extra_rows) {
    if constexpr (kFactor != 1) return {Compute::f32, extra_rows, false, scale_queries, qk, Products::pv, multiply};
    return {Compute::f32, extra_rows, false, scale_queries, Products::qk, Products::pv, nullptr};
  }
};

template <class T>
inline constexpr DecodeProducts kFloatProducts = Rescaled<T, InRowGroups<FloatProducts<T>>>::with_extra_rows(0);
