// Prefill's operands as f32: a word is one element. Tiles of K and V keep their [key][channel] order, because the
// micro-kernel broadcasts them a word at a time.

inline constexpr int kElementsPerWord = 1;

HOSTATTN_INLINE Vec multiply_add_words(Vec a, Vec b, Vec sum) { return multiply_add(a, b, sum); }

struct Packer {
  // Rows of Q or K as words, zero-padded to the product's depth.
  static void pack_rows(const RowFormat& format, const std::byte* const* rows, Index count, Index channels, Matrix to) {
    read_rows(format, rows, count, channels, to);
  }

  // Fills `tile` from the rows at `loaded`, and with zeros up to `padded`. `staging` has room for a panel of rows.
  static void pack_values(const RowFormat& format, const std::byte* const* rows, KeyRange loaded, KeyRange padded,
                          Index channels, float* tile, float* /*staging*/) {
    const Matrix values{tile, tile_stride(channels)};
    for (Index j = padded.begin; j < loaded.begin; ++j) clear(values[j], values.stride);
    read_rows(format, rows + loaded.begin, length(loaded), channels, {values[loaded.begin], values.stride});
    for (Index j = loaded.end; j < padded.end; ++j) clear(values[j], values.stride);
  }

  // V transposed, [channel][key], from a place in the tile.
  static AOperand values_from(const float* tile, Index channels, Index place) {
    return {tile + place * tile_stride(channels), 1, tile_stride(channels)};
  }

  // Replaces the scores of keys j and j + 1, for an even j. The words of key j are at row j / kPack.
  HOSTATTN_INLINE static void store_weights(float* scores, Index j, Vec even, Vec odd) {
    store(scores + j * kPanelRows, even);
    store(scores + (j + 1) * kPanelRows, odd);
  }
};
