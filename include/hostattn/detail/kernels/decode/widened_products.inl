// QK and PV on a copy of the tile in a wider type. That pays when a type is costly to widen in registers, or when
// several groups of rows would each widen it again.

// fp8 becomes f16, whole vectors of 16-bit numbers at a time. Any other type becomes f32.
template <class T>
struct WidenedProducts {
  static constexpr bool kIsFp8 = std::is_same_v<T, fp8_e4m3> || std::is_same_v<T, fp8_e5m2>;
  using Wide = std::conditional_t<kIsFp8, f16, float>;
  using Qk = FloatQk<Widening<Wide>>;
  static constexpr Index kExtraRows = kIsFp8 ? 1 : 2;

  HOSTATTN_INLINE static void widen_block(const std::byte* block, Wide* to) {
    if constexpr (kIsFp8) {
      store_as_f16(to, reinterpret_cast<const T*>(block));
    } else {
      read_block<T>(block, to);
    }
  }

  HOSTATTN_NOINLINE static DecodeTile widen(const DecodeTile& tile, const WideRows& copy, Prefetcher& ahead) {
    constexpr Index kChannels = Block<T>::kChannels;
    const Index channels = tile.channels;
    const Index stride = tile.block_stride;
    const Index wide_stride = tile_stride(channels);
    Prefetcher::Cursor<256> cursor(ahead, kExtraRows * kKeyStep * kChannels);
    for (Index j = tile.needed.begin, end = tile.needed.end; j < end; j += kKeyStep) {
      const std::byte* from[kKeyStep];
      Wide* to = reinterpret_cast<Wide*>(copy.data) + j * wide_stride;
      HOSTATTN_UNROLL
      for (Index key = 0; key < kKeyStep; ++key) {
        from[key] = tile.rows[j + key];
        copy.rows[j + key] = reinterpret_cast<const std::byte*>(to + key * wide_stride);
      }
      HOSTATTN_NO_UNROLL
      for (Index c = 0, offset = tile.offset; c < channels; c += kChannels, offset += stride) {
        cursor.step();
        HOSTATTN_UNROLL
        for (Index key = 0; key < kKeyStep; ++key) widen_block(from[key] + offset, to + key * wide_stride + c);
      }
    }
    return {copy.rows, 0, channels, kNzBlock * Index{sizeof(Wide)}, tile.needed};
  }

  static void qk(const DecodeTile& keys, const DecodeRows& rows, Prefetcher& ahead) {
    Qk::qk(widen(keys, rows.wide, ahead), rows, ahead);
    correct_shortfall<T>(rows.scores, rows.count * kDecodeTile);
  }

  static void pv(const DecodeTile& values, const DecodeRows& rows, Prefetcher& ahead) {
    FloatPv<Widening<Wide>>::pv(widen(values, rows.wide, ahead), rows, ahead);
  }
};

template <class T, class Of = WidenedProducts<T>>
inline constexpr DecodeProducts kWidenedProducts{
    Compute::f32, Of::kExtraRows, false, Of::Qk::prepare_queries, Of::qk, Of::pv, correct_shortfall<T>};
