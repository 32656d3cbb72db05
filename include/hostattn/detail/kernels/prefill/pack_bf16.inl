// Prefill's operands as bf16: a word is two elements that are neighbours along a product's depth. So rows of Q and K
// are words as they stand, while V and the weights pair each even key with the next. f32_operands.inl says what each
// function does.

struct Packer {
  static void pack_rows(const RowFormat& format, const std::byte* const* rows, Index count, Index channels, Matrix to) {
    constexpr Index kWordsPerBlock = kNzBlock / 2;
    const Index block_stride = format.block_stride;
    const Index whole_blocks = has_dense_blocks(format) ? channels / kNzBlock : 0;
    const Index padded = round_up(channels, Index{2} * Gemm::kDepthStep);
    for (Index i = 0; i < count; ++i) {
      const std::byte* row = rows[i];
      for (Index block = 0; block < whole_blocks; ++block) {
        std::memcpy(to[i] + block * kWordsPerBlock, row + block * block_stride, kNzBlock * sizeof(bf16));
      }
      for (Index c = whole_blocks * kNzBlock; c < padded; ++c) {
        const bf16 element = c < channels ? *reinterpret_cast<const bf16*>(row + channel_offset(format, c)) : bf16{};
        std::memcpy(reinterpret_cast<std::byte*>(to[i]) + c * Index{sizeof element}, &element, sizeof element);
      }
    }
  }

  static void pack_values(const RowFormat& format, const std::byte* const* rows, KeyRange loaded, KeyRange padded,
                          Index channels, float* tile, float* staging) {
    const Matrix wide{staging, tile_stride(channels)};
    for (Index first = padded.begin; first < padded.end; first += kMaxPanelRows) {
      const KeyRange group{first, least(first + kMaxPanelRows, padded.end)};
      const KeyRange real = intersect(group, loaded);
      if (length(real) != length(group)) clear(wide.data, length(group) * wide.stride);
      read_rows(format, rows + real.begin, length(real), channels, {wide[real.begin - first], wide.stride});

      // Without the need for a transposition, the pairs go straight into the tile.
      const Matrix pairs{Gemm::kNeedsDenseDepth ? staging : tile + first / 2 * wide.stride, wide.stride};
      for (Index pair = 0; pair < length(group) / 2; ++pair) {
        for (Index c = 0; c < channels; c += kLanes) {
          store(pairs[pair] + c, pack_pairs(load(wide[2 * pair] + c), load(wide[2 * pair + 1] + c)));
        }
      }
      if (Gemm::kNeedsDenseDepth) transpose_matrix(pairs, length(group) / 2, channels, {tile + first / 2, kPairs});
    }
  }

  static AOperand values_from(const float* tile, Index channels, Index place) {
    if (Gemm::kNeedsDenseDepth) return {tile + place / 2, kPairs, 1};
    return {tile + place / 2 * tile_stride(channels), 1, tile_stride(channels)};
  }

  HOSTATTN_INLINE static void store_weights(float* scores, Index j, Vec even, Vec odd) {
    store(scores + j / 2 * kPanelRows, pack_pairs(even, odd));
  }

 private:
  static constexpr Index kPairs = kPrefillTile / 2;
};
