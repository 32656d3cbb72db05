// Reading the quantised types with AVX-512. portable_codecs.inl says what each name means.

// The bytes after the scale are converted too, and dropped: the conversion then reads memory directly.
HOSTATTN_INLINE float load_scale(const f16* from) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_loadu_si64(from))); }

HOSTATTN_INLINE __m128i load_codes(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

// As in avx2_codecs.inl.
HOSTATTN_INLINE Vec load(const fp8_e4m3* from) {
  const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load_codes(from)), 7);
  const __m256i flip = _mm256_and_si256(_mm256_add_epi16(shifted, _mm256_set1_epi16(0x80)), _mm256_set1_epi16(0x4000));
  return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_xor_si256(shifted, flip)) * _mm512_set1_ps(256);
}

HOSTATTN_INLINE Vec load(const fp8_e5m2* from) {
  return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_slli_epi16(_mm256_cvtepu8_epi16(load_codes(from)), 8));
}

// The permutation looks only at the low four bits of each index.
HOSTATTN_INLINE Vec load_nibbles(const std::uint8_t* bytes, int shift, const std::int8_t (&levels)[16]) {
  const __m512i both = _mm512_maskz_cvtepu8_epi32(kAllLanes, load_codes(bytes));
  const __m512i codes = shift == 0 ? both : _mm512_maskz_srli_epi32(kAllLanes, both, 4);
  return _mm512_maskz_permutexvar_ps(kAllLanes, codes, load(levels));
}

HOSTATTN_INLINE Flags load_bit_flags(const std::uint8_t (&bytes)[4], Index first) {
  Flags flags = 0;
  std::memcpy(&flags, bytes + first / 8, sizeof flags);
  return flags;
}
