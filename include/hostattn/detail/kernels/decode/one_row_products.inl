// QK and PV for a single query row over a block type. Widening is most of the work here, so the codes are not
// multiplied by their block's scale: it multiplies the block's dot product in QK, and the key's weight in PV.

template <class T>
struct OneRowProducts {
  using Codes = Block<T>;
  static_assert(Codes::kChannels == kQuerySlot && !Codes::kHasOffset);

  static void qk(const DecodeTile& tile, const DecodeRows& row, Prefetcher& ahead) {
    const Index channels = tile.channels;
    const Index stride = tile.block_stride;
    Prefetcher::Cursor<kKeyStep * sizeof(T)> cursor(ahead, kKeyStep * kQuerySlot);
    for (Index j = tile.needed.begin, end = tile.needed.end; j < end; j += kKeyStep) {
      const std::byte* keys[kKeyStep];
      Vec sums[kKeyStep];
      HOSTATTN_UNROLL
      for (Index key = 0; key < kKeyStep; ++key) {
        keys[key] = tile.rows[j + key];
        sums[key] = zeros();
      }
      HOSTATTN_NO_UNROLL
      for (Index c = 0, offset = tile.offset; c < channels; c += kQuerySlot, offset += stride) {
        cursor.step();
        HOSTATTN_UNROLL
        for (Index key = 0; key < kKeyStep; ++key) {
          const std::byte* block = keys[key] + offset;
          sums[key] = multiply_add(dot(row.queries.data + c, block), Codes::scale(block), sums[key]);
        }
      }
      store_all_sums(row.scores + j, sums);
    }
  }

  static void pv(const DecodeTile& tile, const DecodeRows& row, Prefetcher& ahead) {
    pv_strips<1>(tile, pv_strips<2>(tile, 0, row, ahead), row, ahead);
  }

 private:
  HOSTATTN_INLINE static Vec dot(const float* slot, const std::byte* block) {
    Vec sum = load(slot) * Codes::load_codes(block, 0);
    HOSTATTN_UNROLL
    for (Index part = 1; part < Codes::kParts; ++part) {
      sum = multiply_add(load(slot + part * kLanes), Codes::load_codes(block, part), sum);
    }
    return sum;
  }

  // Takes strips of kBlocks from channel c, and returns where they ended.
  template <Index kBlocks>
  HOSTATTN_INLINE static Index pv_strips(const DecodeTile& tile, Index c, const DecodeRows& row, Prefetcher& ahead) {
    constexpr Index kWidth = kBlocks * Codes::kChannels;
    const Index stride = tile.block_stride;
    Prefetcher::Cursor<kBlocks * sizeof(T)> cursor(ahead, kWidth);
    for (; c + kWidth <= tile.channels; c += kWidth) {
      const Index offset = tile.offset + c / Codes::kChannels * stride;
      Vec sums[1][kBlocks * Codes::kParts];
      HOSTATTN_UNROLL
      for (Vec& sum : sums[0]) sum = zeros();
      HOSTATTN_NO_UNROLL
      for (Index j = tile.needed.begin, end = tile.needed.end; j < end; ++j) {
        cursor.step();
        HOSTATTN_UNROLL
        for (Index i = 0; i < kBlocks * Codes::kParts; ++i) {
          const std::byte* block = tile.rows[j] + offset + i / Codes::kParts * stride;
          const Vec weight = splat(row.weights[j]) * Codes::scale(block);
          sums[0][i] = multiply_add(weight, Codes::load_codes(block, i % Codes::kParts), sums[0][i]);
        }
      }
      add_to_outputs(sums, row.outputs.data + c, 0);
    }
    return c;
  }
};

template <class T>
inline constexpr DecodeProducts kOneRowProducts{
    Compute::f32, 0, false, scale_queries, OneRowProducts<T>::qk, OneRowProducts<T>::pv, nullptr};
