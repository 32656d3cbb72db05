// AVX-512 F, BW, DQ and VL. portable.inl says what each name means.

using Vec = __m512;
using Flags = __mmask16;

inline constexpr int kLanes = 16;

// 16 accumulators hide the latency of two multiply-add units, and 8 divides the usual head sizes. A panel of 32 rows
// keeps its queries and scores in a 32 KiB L1 cache.
inline constexpr int kPanelVectors = 2;
inline constexpr int kBlockHeight = 8;
inline constexpr int kDecodeAccumulators = 16;
inline constexpr int kDecodeRows = 4;
inline constexpr bool kWidensInRegisters = true;

HOSTATTN_INLINE Vec splat(float x) { return _mm512_set1_ps(x); }

// The codes after the scale are converted too, and dropped: the conversion then reads memory directly.
HOSTATTN_INLINE float scale_of(const q8_0& block) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_loadu_si64(&block))); }

HOSTATTN_INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
HOSTATTN_INLINE Flags less(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
HOSTATTN_INLINE Flags differ(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ); }
HOSTATTN_INLINE Vec select(Flags flags, Vec if_set, Vec if_clear) {
  return _mm512_mask_blend_ps(flags, if_clear, if_set);
}
HOSTATTN_INLINE Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
HOSTATTN_INLINE Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
HOSTATTN_INLINE bool any(Flags flags) { return flags != 0; }
HOSTATTN_INLINE Vec round(Vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
HOSTATTN_INLINE Vec times_power_of_two(Vec x, Vec n) { return _mm512_scalef_ps(x, n); }

HOSTATTN_INLINE __m256i load_32_bytes(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
HOSTATTN_INLINE void store_32_bytes(void* to, __m256i x) { _mm256_storeu_si256(static_cast<__m256i*>(to), x); }

HOSTATTN_INLINE Vec load(const float* from) { return _mm512_loadu_ps(from); }
HOSTATTN_INLINE Vec load(const f16* from) { return _mm512_cvtph_ps(load_32_bytes(from)); }

HOSTATTN_INLINE Vec load(const bf16* from) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_32_bytes(from)), 16));
}

HOSTATTN_INLINE Vec load(const std::int8_t* from) {
  return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

HOSTATTN_INLINE Vec load_once(const float* from) {
  Vec x = load(from);
  __asm__("" : "+v"(x));
  return x;
}

HOSTATTN_INLINE void store(float* to, Vec x) { _mm512_storeu_ps(to, x); }
HOSTATTN_INLINE void store(f16* to, Vec x) { store_32_bytes(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

HOSTATTN_INLINE void store(bf16* to, Vec x) {
  const __m512i bits = _mm512_castps_si512(x);
  const __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
  const __m512i rounded = _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
  const __m512i words = _mm512_mask_or_epi32(rounded, differ(x, x), bits, _mm512_set1_epi32(0x400000));  // quiet NaN
  store_32_bytes(to, _mm512_cvtepi32_epi16(_mm512_srli_epi32(words, 16)));
}

HOSTATTN_INLINE void copy_first(void* to, const void* from, Index count) {
  _mm512_storeu_si512(to, _mm512_maskz_loadu_epi8((std::uint64_t{1} << count) - 1, from));
}

HOSTATTN_INLINE float sum_of_lanes(Vec x) { return _mm512_reduce_add_ps(x); }
HOSTATTN_INLINE float max_of_lanes(Vec x) { return _mm512_reduce_max_ps(x); }

HOSTATTN_INLINE void store_sums(float* to, Vec a, Vec b, Vec c, Vec d) {
  const Vec ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
  const Vec cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
  const Vec abcd = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xee);
  const __m256 half = _mm512_castps512_ps256(abcd) + _mm512_extractf32x8_ps(abcd, 1);
  _mm_storeu_ps(to, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
}

// The loads move whole 16-byte quarters into place, which leaves a 4 x 4 transposition within each quarter.
inline void transpose(const float* from, Index from_stride, float* to, Index to_stride) {
  for (Index column = 0; column < kLanes; column += 4) {
    Vec row[4];
    HOSTATTN_UNROLL
    for (Index i = 0; i < 4; ++i) {
      const float* first = from + i * from_stride + column;
      const __m256 low = _mm256_loadu2_m128(first + 4 * from_stride, first);
      const __m256 high = _mm256_loadu2_m128(first + 12 * from_stride, first + 8 * from_stride);
      row[i] = _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
    }
    const Vec low01 = _mm512_unpacklo_ps(row[0], row[1]), high01 = _mm512_unpackhi_ps(row[0], row[1]);
    const Vec low23 = _mm512_unpacklo_ps(row[2], row[3]), high23 = _mm512_unpackhi_ps(row[2], row[3]);
    store(to + column * to_stride, _mm512_shuffle_ps(low01, low23, 0x44));
    store(to + (column + 1) * to_stride, _mm512_shuffle_ps(low01, low23, 0xee));
    store(to + (column + 2) * to_stride, _mm512_shuffle_ps(high01, high23, 0x44));
    store(to + (column + 3) * to_stride, _mm512_shuffle_ps(high01, high23, 0xee));
  }
}
