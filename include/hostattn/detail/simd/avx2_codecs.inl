// Reading the quantised types with AVX2. portable_codecs.inl says what each name means.

HOSTATTN_INLINE Vec load_scale(const f16* from) {
  return _mm256_cvtph_ps(_mm_set1_epi16(static_cast<short>(from->bits)));
}

// Sign-extended and shifted, a code is an f16 that is 256 times too small, but for bit 14, which repeats the sign. That
// bit must be set for a NaN and clear otherwise, and adding 1 to the code flips it just when the code is a NaN.
HOSTATTN_INLINE __m256i e4m3_as_f16(__m128i codes) {
  const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(codes), 7);
  return shifted ^ (_mm256_add_epi16(shifted, _mm256_set1_epi16(0x80)) & _mm256_set1_epi16(0x4000));
}

HOSTATTN_INLINE Vec load(const fp8_e4m3* from) {
  return _mm256_cvtph_ps(_mm256_castsi256_si128(e4m3_as_f16(_mm_loadu_si64(from)))) * splat(256.0F);
}

HOSTATTN_INLINE Vec load(const fp8_e5m2* from) {
  return _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), _mm_loadu_si64(from)));
}

HOSTATTN_INLINE void store_as_f16(f16* to, const fp8_e4m3* from) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), e4m3_as_f16(load_16_bytes(from)));
}

HOSTATTN_INLINE void store_as_f16(f16* to, const fp8_e5m2* from) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_slli_epi16(_mm256_cvtepu8_epi16(load_16_bytes(from)), 8));
}

// Q4_0's integers, -8 to 7, for the 8 channels from c. This overrides the version in blocks.inl, whose table look-up
// takes more instructions.
//
// Each lane gets a byte of codes under the exponent of 2^23, whose last place is 1. Masking off one nibble leaves 2^23
// plus the low one; or, if the mask also lowers the exponent to that of 2^19, 2^19 plus the high one.
HOSTATTN_INLINE Vec levels_of(const q4_0& block, Index c) {
  // Each half of the vector needs two of the four words of codes. The exponent takes the place of the other two.
  const Ints codes = _mm256_broadcastsi128_si256(load_16_bytes(block.codes));
  const Ints mixed = _mm256_blend_epi32(codes, as_ints(splat(0x1p23F)), 0b01011010);
  const Ints places = _mm256_setr_epi32(0x07808000, 0x07808001, 0x07808002, 0x07808003,  //
                                        0x03808004, 0x03808005, 0x03808006, 0x03808007);
  const Ints bytes = _mm256_shuffle_epi8(mixed, places | _mm256_set1_epi32(static_cast<int>(c % 16)));
  const float base = c < 16 ? 0x1p23F : 0x1p19F;
  const Ints mask = as_ints(splat(base)) | _mm256_set1_epi32(c < 16 ? 0x0f : 0xf0);
  return as_floats(bytes & mask) - splat(base + 8);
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
