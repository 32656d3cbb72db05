// QK and PV on bf16's dot product, which multiplies pairs. K is pairs of channels as it lies, and for V two keys are
// interleaved in registers. The queries and the weights are rounded to bf16.

template <class Dot>
struct Bf16Products {
  struct Reading {
    static constexpr Index kChannels = kQuerySlot;
    static constexpr Index kParts = kChannels / 2 / kLanes;
    static constexpr Index kBytes = kChannels * Index{sizeof(bf16)};
    static constexpr bool kHasAllLoops = true;

    HOSTATTN_INLINE static Index block_stride(const DecodeTile& /*tile*/) { return kBytes; }

    HOSTATTN_INLINE static Vec load_part(const std::byte* block, Index part) {
      Vec words;
      std::memcpy(&words, block + part * kLanes * 4, sizeof words);
      return words;
    }

    HOSTATTN_INLINE static Vec add_product(Vec sum, Vec a, Vec b) { return Dot::dot(sum, as_ints(a), as_ints(b)); }
  };

  // The scale would round a bf16 query, so it waits in the slot until the scores are there.
  static void prepare_query(float* slot, float scale) {
    round_in_place(slot);
    slot[kFactorInSlot] = scale;
  }

  static void qk(const DecodeTile& keys, const DecodeRows& rows, Prefetcher& ahead) {
    InRowGroups<Bf16Products>::qk(keys, rows, ahead);
    const float scale = rows.queries.data[kFactorInSlot];
    for (Index r = 0; r < rows.count; ++r) scale_query(rows.scores + r * kDecodeTile, scale);
  }

  // So that a row's weights still sum to 1, it also sums the rounded ones.
  static void pv(const DecodeTile& values, const DecodeRows& rows, Prefetcher& ahead) {
    float* weights = rows.weights;
    float* sums = rows.rounded_sums;
    for (Index r = rows.count; r > 0; --r, weights += kDecodeTile, sums += kLanes) {
      round_in_place(weights);
      Vec sum = load(reinterpret_cast<const bf16*>(weights));
      HOSTATTN_UNROLL
      for (Index j = kLanes; j < kDecodeTile; j += kLanes) sum = sum + load(reinterpret_cast<const bf16*>(weights) + j);
      store(sums, load(sums) + sum);
    }
    InRowGroups<Bf16Products>::pv(values, rows, ahead);
  }

  template <int kRows>
  HOSTATTN_NOINLINE static void pv_of_group(const DecodeTile& tile, Matrix outputs, const float* weights,
                                            Prefetcher& ahead) {
    pv_strips<kRows, 2>(tile, pv_strips<kRows, 4>(tile, 0, outputs, weights, ahead), outputs, weights, ahead);
  }

  // Interleaving works within 16-byte segments. So of two vectors of outputs, the first has channels 0 to 3, 8 to 11
  // and so on, and the second has those between.
  static void finish_output(float* output, Index channels) {
    for (Index c = 0; c < channels; c += Index{2} * kLanes) {
      float mixed[2][kSegments][4];
      std::memcpy(mixed, output + c, sizeof mixed);
      HOSTATTN_UNROLL
      for (Index i = 0; i < 2 * kSegments; ++i)
        std::memcpy(output + c + 4 * i, mixed[i % 2][i / 2], sizeof mixed[0][0]);
    }
  }

 private:
  HOSTATTN_INLINE static void round_in_place(float* slot) {
    HOSTATTN_UNROLL
    for (Index i = 0; i < kQuerySlot; i += kLanes) Dot::store_narrow(slot + i / 2, load(slot + i));
  }

  // As FloatProducts::pv_strips.
  template <Index kRows, Index kVectors>
  HOSTATTN_INLINE static Index pv_strips(const DecodeTile& tile, Index c, Matrix outputs, const float* weights,
                                         Prefetcher& ahead) {
    constexpr Index kWidth = kVectors * kLanes;
    for (; c + kWidth <= tile.channels; c += kWidth) {
      Prefetcher::Cursor<2 * kWidth * sizeof(bf16)> cursor(ahead, 2 * kWidth * kRows);
      const std::byte* const* rows = tile.rows;
      const Index offset = tile.offset + c * Index{sizeof(bf16)};
      Vec sums[kRows][kVectors];
      HOSTATTN_UNROLL
      for (Index i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
      HOSTATTN_NO_UNROLL
      for (Index pair = tile.needed.begin / 2, end = tile.needed.end / 2; pair < end; ++pair) {
        cursor.step();
        const std::byte* even = rows[2 * pair] + offset;
        const std::byte* odd = rows[2 * pair + 1] + offset;
        Bytes v[kVectors];
        HOSTATTN_UNROLL
        for (Index i = 0; i < kVectors; i += 2) {
          const Index at = i / 2 * Index{sizeof(Bytes)};
          interleave<2>(load_bytes(even + at), load_bytes(odd + at), v[i], v[i + 1]);
        }
        HOSTATTN_UNROLL
        for (Index r = 0; r < kRows; ++r) {
          const Ints both = as_ints(splat(weights[r * kDecodeTile + pair]));
          HOSTATTN_UNROLL
          for (Index i = 0; i < kVectors; ++i) sums[r][i] = Dot::dot(sums[r][i], both, v[i]);
        }
      }
      add_to_outputs(sums, outputs.data + c, outputs.stride);
    }
    return c;
  }
};

template <class Dot>
inline constexpr DecodeProducts kBf16Products{Compute::bf16,
                                              0,
                                              true,
                                              Bf16Products<Dot>::prepare_query,
                                              Bf16Products<Dot>::qk,
                                              Bf16Products<Dot>::pv,
                                              Bf16Products<Dot>::finish_output};
