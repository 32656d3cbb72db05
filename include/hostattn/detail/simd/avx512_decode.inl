// What the decode kernel needs of AVX-512. portable_decode.inl says what each name means.

using Bytes = Ints;

inline constexpr Index kSegments = 4;

HOSTATTN_INLINE __m128i load_segment(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

HOSTATTN_INLINE Bytes load_segments(const std::byte* const* rows, Index step, Index offset) {
  Bytes x = _mm512_zextsi128_si512(load_segment(rows[0] + offset));
  x = _mm512_inserti32x4(x, load_segment(rows[step] + offset), 1);
  x = _mm512_inserti32x4(x, load_segment(rows[2 * step] + offset), 2);
  return _mm512_inserti32x4(x, load_segment(rows[3 * step] + offset), 3);
}

// As load_once, it stays in a register for its several uses.
HOSTATTN_INLINE Bytes load_bytes(const std::byte* from) {
  Bytes x = _mm512_loadu_si512(from);
  __asm__("" : "+v"(x));
  return x;
}

HOSTATTN_INLINE void store_bytes(void* to, Bytes x) { _mm512_storeu_si512(to, x); }

template <std::size_t kSize>
HOSTATTN_INLINE void interleave(Bytes a, Bytes b, Bytes& low, Bytes& high) {
  if constexpr (kSize == 1) {
    low = _mm512_unpacklo_epi8(a, b);
    high = _mm512_unpackhi_epi8(a, b);
  } else if constexpr (kSize == 2) {
    low = _mm512_unpacklo_epi16(a, b);
    high = _mm512_unpackhi_epi16(a, b);
  } else {
    low = _mm512_maskz_unpacklo_epi32(kAllLanes, a, b);
    high = _mm512_maskz_unpackhi_epi32(kAllLanes, a, b);
  }
}

// to[i] is the sum of the lanes of x[i]. For a whole vector of sums, one tree takes fewer shuffles than store_sums
// does.
HOSTATTN_INLINE void store_all_sums(float* to, const Vec (&x)[kLanes]) {
  Vec y[8];
  HOSTATTN_UNROLL
  for (Index i = 0; i < 8; ++i) {
    y[i] = _mm512_maskz_unpacklo_ps(kAllLanes, x[2 * i], x[2 * i + 1]) +
           _mm512_maskz_unpackhi_ps(kAllLanes, x[2 * i], x[2 * i + 1]);
  }
  HOSTATTN_UNROLL
  for (Index i = 0; i < 4; ++i) {
    y[i] = _mm512_maskz_shuffle_ps(kAllLanes, y[2 * i], y[2 * i + 1], 0x44) +
           _mm512_maskz_shuffle_ps(kAllLanes, y[2 * i], y[2 * i + 1], 0xee);
  }
  HOSTATTN_UNROLL
  for (Index i = 0; i < 3; ++i) {  // y[4] and y[5] from the first four, and then y[6] from them
    y[4 + i] = _mm512_maskz_shuffle_f32x4(kAllLanes, y[2 * i], y[2 * i + 1], 0x88) +
               _mm512_maskz_shuffle_f32x4(kAllLanes, y[2 * i], y[2 * i + 1], 0xdd);
  }
  store(to, y[6]);
}

using Bf16Dot = DotBf16;

// A kind of integers: its dot product, and what packs the operands. A word holds Dot::kPack signed numbers.
struct Integers8 {
  using Dot = DotU8I8;
  static constexpr bool kIsUnsigned = true;  // whether Dot takes its first operand as unsigned

  // If so, store_rounded adds 128, and these two serve to take that off the products.
  HOSTATTN_INLINE static Ints offsets() { return _mm512_set1_epi8(-128); }
  HOSTATTN_INLINE static Ints negate(Ints x) { return _mm512_sub_epi32(Ints{}, x); }

  // Word i is byte i of each of kPack rows. Only a back end with several segments needs it.
  HOSTATTN_INLINE static Ints zip(const std::byte* const* rows, Index offset) {
    const Ints words = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const Ints bytes = _mm512_set4_epi32(0x0f0b0703, 0x0e0a0602, 0x0d090501, 0x0c080400);
    return _mm512_shuffle_epi8(_mm512_maskz_permutexvar_epi32(kAllLanes, words, load_segments(rows, 1, offset)), bytes);
  }

  // Four bits of each number, from bit `4 * index`, less 8.
  HOSTATTN_INLINE static Ints nibbles(Ints x, int index) {
    return _mm512_sub_epi8((index == 0 ? x : _mm512_srli_epi16(x, 4)) & _mm512_set1_epi8(15), _mm512_set1_epi8(8));
  }

  // Stores kLanes numbers of the first operand, rounded to the nearest integer.
  HOSTATTN_INLINE static void store_rounded(std::int8_t* to, Vec x) {
    store_low_bits(to, _mm512_maskz_cvtps_epi32(kAllLanes, x + splat(128.0F)));
  }
};

using DecodeIntegers = Integers8;
