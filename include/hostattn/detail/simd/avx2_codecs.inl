// Reading the quantised types with AVX2. portable_codecs.inl says what each name means.

// The bytes after the scale are converted too, and dropped: the conversion then reads memory directly.
HOSTATTN_INLINE float load_scale(const f16* from) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_loadu_si64(from))); }

// Sign-extended and shifted, a code is an f16 that is 256 times too small, but for bit 14, which repeats the sign. That
// bit must be set for a NaN and clear otherwise, and adding 1 to the code flips it just when the code is a NaN.
HOSTATTN_INLINE Vec load(const fp8_e4m3* from) {
  const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(from)), 7);
  const __m128i flip = _mm_and_si128(_mm_add_epi16(shifted, _mm_set1_epi16(0x80)), _mm_set1_epi16(0x4000));
  return _mm256_cvtph_ps(_mm_xor_si128(shifted, flip)) * _mm256_set1_ps(256);
}

HOSTATTN_INLINE Vec load(const fp8_e5m2* from) {
  return _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), _mm_loadu_si64(from)));
}

HOSTATTN_INLINE Vec load_nibbles(const std::uint8_t* bytes, int shift, const std::int8_t (&levels)[16]) {
  const __m128i codes = _mm_and_si128(_mm_srli_epi16(_mm_loadu_si64(bytes), shift), _mm_set1_epi8(15));
  const __m128i table = _mm_loadu_si128(reinterpret_cast<const __m128i*>(levels));
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_shuffle_epi8(table, codes)));
}

HOSTATTN_INLINE Flags load_bit_flags(const std::uint8_t (&bytes)[4], Index first) {
  const __m256i bits = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
  const __m256i byte = _mm256_set1_epi8(static_cast<char>(bytes[first / 8]));
  return _mm256_castsi256_ps(_mm256_cmpeq_epi32(_mm256_and_si256(byte, bits), bits));
}
