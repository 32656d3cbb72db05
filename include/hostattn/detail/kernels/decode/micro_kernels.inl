// Decode's two micro-kernels. Channels lie in the lanes. K and V are read where they are, and widened in registers,
// so each load serves kRows query rows. They tell the lookahead of each multiply-add of two floats.
// Scores and weights are [row][kDecodeTile].

// A tile of K or V whose blocks are dense. The row of the key at place j starts at `rows[j] + offset`.
struct DecodeTile {
  DType dtype;
  const std::byte* const* rows;
  Index offset;
  Index block_stride;
  Index channels;
  KeyRange indices;
  PrefetchPlan* prefetch_plan;
};

template <class T, int kRows>
struct DecodeProducts {
  // scores[r][j] = queries[r] . key j, for `tile.places`, whose ends are multiples of 4. Queries are zero-padded.
  HOSTATTN_NOINLINE static void qk(const DecodeTile& tile, Matrix queries, float* scores) {
    const Index block_stride = tile.block_stride;
    const Index channels = tile.channels;
    constexpr Index kFetches = fetches_for(Block<T>::kChannels * kKeys);
    PrefetchCursor cursor(*tile.prefetch_plan, Block<T>::kChannels * kKeys * kRows / kFetches);
    for (Index j = tile.indices.begin; j < tile.indices.end; j += kKeys) {
      const std::byte* rows[kKeys];
      HOSTATTN_UNROLL
      for (Index key = 0; key < kKeys; ++key) rows[key] = tile.rows[j + key];
      Vec sums[kSums];
      HOSTATTN_UNROLL
      for (Vec& sum : sums) sum = zeros();
      Index c = 0;
      Index offset = tile.offset;
      for (; c + Block<T>::kChannels <= channels; c += Block<T>::kChannels, offset += block_stride) {
        HOSTATTN_UNROLL
        for (Index i = 0; i < kFetches; ++i) cursor.fetch();
        add_block(rows, offset, {queries.data + c, queries.stride}, sums);
      }
      for (Index part = 0; c < channels; c += kLanes, ++part) {
        add_products(rows, offset, part, channels - c, {queries.data + c, queries.stride}, sums);
      }
      float dots[kSums];
      HOSTATTN_UNROLL
      for (int i = 0; i < kSums; i += 4) store_sums(dots + i, sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
      HOSTATTN_UNROLL
      for (Index r = 0; r < kRows; ++r) {
        std::memcpy(scores + r * kDecodeTile + j, dots + r * kKeys, kKeys * sizeof(float));
      }
    }
  }

  // outputs[r] = outputs[r] * rescale[r] + the sum over `tile.places` of weights[r][j] * value j.
  HOSTATTN_NOINLINE static void pv(const DecodeTile& tile, const float* weights, const float* rescale, Matrix outputs) {
    Index c = 0;
    for (; c + kWidest * kLanes <= tile.channels; c += kWidest * kLanes) {
      pv_columns<kWidest>(tile, c, kLanes, weights, rescale, outputs);
    }
    if (kWidest > 4 && c + Index{4} * kLanes <= tile.channels) {
      pv_columns<4>(tile, c, kLanes, weights, rescale, outputs);
      c += Index{4} * kLanes;
    }
    for (; c < tile.channels; c += kLanes) pv_columns<1>(tile, c, tile.channels - c, weights, rescale, outputs);
  }

 private:
  static constexpr Index kParts = Block<T>::kParts;
  static constexpr int kKeys = 4 * kRows <= kDecodeAccumulators ? 4 : 2;
  static constexpr int kSums = round_up(Index{kRows} * kKeys, 4);
  static constexpr Index kWidest = 8 * kRows <= kDecodeAccumulators ? 8 : kKeys;  // in vectors

  // With one row, it is cheaper to apply a Q8_0 scale to the block's dot product, or to its weight, than to each code.
  static constexpr bool kScalesOnce = std::is_same_v<T, q8_0> && kRows == 1;

  static constexpr Index fetches_for(Index elements) {
    return PrefetchCursor::needed_for(elements * Index{sizeof(T)} / (std::is_same_v<T, q8_0> ? q8_0::kChannels : 1));
  }

  HOSTATTN_INLINE static void add_block(const std::byte* const* rows, Index offset, Matrix queries,
                                        Vec (&sums)[kSums]) {
    if constexpr (kScalesOnce) {
      HOSTATTN_UNROLL
      for (int key = 0; key < kKeys; ++key) {
        const std::byte* block = rows[key] + offset;
        Vec dot = load(queries.data) * Block<T>::load_codes(block, 0);
        HOSTATTN_UNROLL
        for (Index part = 1; part < kParts; ++part) {
          dot = multiply_add(load(queries.data + part * kLanes), Block<T>::load_codes(block, part), dot);
        }
        sums[key] = multiply_add(dot, splat(Block<T>::scale(block)), sums[key]);
      }
    } else {
      HOSTATTN_UNROLL_TWICE  // any further, and the loads that compilers move forward spill the sums
      for (Index part = 0; part < kParts; ++part) {
        add_products(rows, offset, part, kLanes, {queries.data + part * kLanes, queries.stride}, sums);
      }
    }
  }

  // Adds one vector of a value, times its weight in each row, to column i of the sums.
  template <std::size_t kVectors>
  HOSTATTN_INLINE static void add_value(const std::byte* block, Index part, Index count, const float* weights, Index i,
                                        Vec (&sums)[std::size_t{kRows}][kVectors]) {
    if constexpr (kScalesOnce) {
      sums[0][i] =
          multiply_add(splat(*weights * Block<T>::scale(block)), Block<T>::load_codes(block, part), sums[0][i]);
    } else {
      const Vec v = Block<T>::load_part(block, part, count);
      HOSTATTN_UNROLL
      for (Index r = 0; r < kRows; ++r) sums[r][i] = multiply_add(splat(weights[r * kDecodeTile]), v, sums[r][i]);
    }
  }

  HOSTATTN_INLINE static void add_products(const std::byte* const* rows, Index offset, Index part, Index count,
                                           Matrix queries, Vec (&sums)[kSums]) {
    // Whichever are fewer, queries or keys, stay in registers while the others pass.
    constexpr bool kHoldsKeys = kKeys <= kRows;
    Vec q[kRows];
    Vec k[kKeys];
    HOSTATTN_UNROLL
    for (int i = 0; i < kRows * kKeys; ++i) {
      const int r = kHoldsKeys ? i / kKeys : i % kRows;
      const int key = kHoldsKeys ? i % kKeys : i / kRows;
      if (key == 0) q[r] = kHoldsKeys ? load_once(queries[r]) : load(queries[r]);
      if (r == 0) k[key] = Block<T>::load_part(rows[key] + offset, part, count);
      sums[r * kKeys + key] = multiply_add(q[r], k[key], sums[r * kKeys + key]);
    }
  }

  // kVectors from channel c, which is a multiple of their width. Each has `count` lanes.
  template <Index kVectors>
  HOSTATTN_INLINE static void pv_columns(const DecodeTile& tile, Index c, Index count, const float* weights,
                                         const float* rescale, Matrix outputs) {
    const Index block_stride = tile.block_stride;
    const Index first_block = tile.offset + c / Block<T>::kChannels * block_stride;
    const Index first_part = kVectors >= kParts ? 0 : c / kLanes % kParts;
    Vec sums[kRows][kVectors];
    HOSTATTN_UNROLL
    for (Index i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
    const std::byte* const* rows = tile.rows;
    constexpr Index kFetches = fetches_for(kVectors * kLanes);
    PrefetchCursor cursor(*tile.prefetch_plan, kVectors * kLanes * kRows / kFetches);
    for (Index j = tile.indices.begin, end = tile.indices.end; j < end; ++j) {
      HOSTATTN_UNROLL
      for (Index i = 0; i < kFetches; ++i) cursor.fetch();
      const std::byte* row = rows[j] + first_block;
      HOSTATTN_UNROLL
      for (Index i = 0; i < kVectors; ++i) {
        add_value(row + i / kParts * block_stride, first_part + i % kParts, count, weights + j, i, sums);
      }
    }
    HOSTATTN_UNROLL
    for (Index i = 0; i < kRows * kVectors; ++i) {
      float* output = outputs[i / kVectors] + c + i % kVectors * kLanes;
      store(output, multiply_add(load(output), splat(rescale[i / kVectors]), sums[i / kVectors][i % kVectors]));
    }
  }
};

struct DecodeFunctions {
  void (*qk)(const DecodeTile& tile, Matrix queries, float* scores);
  void (*pv)(const DecodeTile& tile, const float* weights, const float* rescale, Matrix outputs);
};

template <class T, int kRows = kDecodeRows>
DecodeFunctions decode_functions_of(Index rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return decode_functions_of<T, kRows - 1>(rows);
  }
  return {&DecodeProducts<T, kRows>::qk, &DecodeProducts<T, kRows>::pv};
}

// For 1 to kDecodeRows rows. Without kWidensInRegisters the type is f32.
template <bool kAnyType = kWidensInRegisters>
DecodeFunctions decode_functions([[maybe_unused]] DType dtype, Index rows) {
  if constexpr (kAnyType) {
    if (dtype == DType::f16) return decode_functions_of<f16>(rows);
    if (dtype == DType::bf16) return decode_functions_of<bf16>(rows);
    if (dtype == DType::q8_0) return decode_functions_of<q8_0>(rows);
  }
  return decode_functions_of<float>(rows);
}
