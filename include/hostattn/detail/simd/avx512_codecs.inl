// Reading the quantised types with AVX-512. portable_codecs.inl says what each name means.

// The bytes after the scale are converted too, and dropped: the conversion then reads memory directly.
HOSTATTN_INLINE Vec load_scale(const f16* from) { return splat(_mm_cvtss_f32(_mm_cvtph_ps(_mm_loadu_si64(from)))); }

HOSTATTN_INLINE __m128i load_codes(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

// As in avx2_codecs.inl.
HOSTATTN_INLINE __m256i as_f16(const fp8_e4m3* from) {
  const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load_codes(from)), 7);
  return shifted ^ (_mm256_add_epi16(shifted, _mm256_set1_epi16(0x80)) & _mm256_set1_epi16(0x4000));
}

HOSTATTN_INLINE __m256i as_f16(const fp8_e5m2* from) {
  return _mm256_slli_epi16(_mm256_cvtepu8_epi16(load_codes(from)), 8);
}

// The numbers that store_as_f16 would store. Only a back end of 16 lanes needs it.
HOSTATTN_INLINE Vec load_unscaled(const fp8_e4m3* from) { return _mm512_maskz_cvtph_ps(kAllLanes, as_f16(from)); }

HOSTATTN_INLINE Vec load(const fp8_e4m3* from) { return load_unscaled(from) * splat(256.0F); }
HOSTATTN_INLINE Vec load(const fp8_e5m2* from) { return _mm512_maskz_cvtph_ps(kAllLanes, as_f16(from)); }

template <class Fp8>
HOSTATTN_INLINE void store_as_f16(f16* to, const Fp8* from) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), as_f16(from));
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
