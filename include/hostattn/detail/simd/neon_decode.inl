// What the decode kernel needs of NEON. portable_decode.inl says what each name means.

using Bytes = Ints;

inline constexpr Index kSegments = 1;

HOSTATTN_INLINE Bytes load_bytes(const std::byte* from) {
  return vreinterpretq_s32_u8(vld1q_u8(reinterpret_cast<const std::uint8_t*>(from)));
}

HOSTATTN_INLINE Bytes load_segments(const std::byte* const* rows, Index /*step*/, Index offset) {
  return load_bytes(rows[0] + offset);
}

HOSTATTN_INLINE void store_bytes(void* to, Bytes x) {
  vst1q_u8(static_cast<std::uint8_t*>(to), vreinterpretq_u8_s32(x));
}

template <std::size_t kSize>
HOSTATTN_INLINE void interleave(Bytes a, Bytes b, Bytes& low, Bytes& high) {
  if constexpr (kSize == 1) {
    low = vreinterpretq_s32_u8(vzip1q_u8(vreinterpretq_u8_s32(a), vreinterpretq_u8_s32(b)));
    high = vreinterpretq_s32_u8(vzip2q_u8(vreinterpretq_u8_s32(a), vreinterpretq_u8_s32(b)));
  } else if constexpr (kSize == 2) {
    low = vreinterpretq_s32_u16(vzip1q_u16(vreinterpretq_u16_s32(a), vreinterpretq_u16_s32(b)));
    high = vreinterpretq_s32_u16(vzip2q_u16(vreinterpretq_u16_s32(a), vreinterpretq_u16_s32(b)));
  } else {
    low = vzip1q_s32(a, b);
    high = vzip2q_s32(a, b);
  }
}

using EightRows = void;

struct Bf16Dot : DotBf16 {
  HOSTATTN_INLINE static Ints repeat_segment(const std::byte* from) { return load_bytes(from); }

  HOSTATTN_INLINE static Vec segment_sums(const Vec (&x)[4]) { return sums_in_segments(x[0], x[1], x[2], x[3]); }

  HOSTATTN_INLINE static void store_segments(float* to, Index /*stride*/, Vec x) { store(to, x); }
};

struct Integers8 {
  using Dot = DotI8;
  static constexpr int kStripVectors = 4;
  static constexpr bool kIsUnsigned = false;

  template <std::size_t kCount>
  HOSTATTN_INLINE static void load_pieces(const std::byte* const* rows, Index offset, Ints (&pieces)[kCount]) {
    HOSTATTN_UNROLL
    for (std::size_t n = 0; n < kCount; ++n) pieces[n] = load_bytes(rows[0] + offset + 16 * n);
  }

  HOSTATTN_INLINE static Ints key_bytes(Ints x, int /*index*/) { return x; }

  HOSTATTN_INLINE static Ints nibbles(Ints x, int index) {
    const uint8x16_t both = vreinterpretq_u8_s32(x);
    return vreinterpretq_s32_u8(index == 0 ? vandq_u8(both, vdupq_n_u8(15)) : vshrq_n_u8(both, 4));
  }

  HOSTATTN_INLINE static Ints less_eight(Ints x) {
    return vreinterpretq_s32_u8(vsubq_u8(vreinterpretq_u8_s32(x), vdupq_n_u8(8)));
  }

  template <std::size_t kCount>
  HOSTATTN_INLINE static void zip(const std::byte* const* rows, Index offset, Ints (&words)[kCount]) {
    Bytes x[4];
    HOSTATTN_UNROLL
    for (Index i = 0; i < 4; ++i) {
      const auto* bytes = reinterpret_cast<const std::uint8_t*>(rows[i] + offset);
      x[i] = vreinterpretq_s32_u8(kCount == 4 ? vld1q_u8(bytes) : vcombine_u8(vld1_u8(bytes), vdup_n_u8(0)));
    }
    Bytes pairs[2][2];
    interleave<1>(x[0], x[1], pairs[0][0], pairs[0][1]);
    interleave<1>(x[2], x[3], pairs[1][0], pairs[1][1]);
    HOSTATTN_UNROLL
    for (std::size_t i = 0; i < kCount / 2; ++i)
      interleave<2>(pairs[0][i], pairs[1][i], words[2 * i], words[2 * i + 1]);
  }

  HOSTATTN_INLINE static void store_query(std::int8_t* to, Vec x) { store_low_bits(to, vcvtnq_s32_f32(x)); }
  HOSTATTN_INLINE static void store_weights(std::int8_t* to, Vec x) { store_query(to, x); }
};

using DecodeIntegers = Integers8;
