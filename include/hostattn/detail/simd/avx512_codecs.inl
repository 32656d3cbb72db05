// Reading the quantised types with AVX-512. portable_codecs.inl says what each name means.

// The bytes after the scale are converted too, and dropped: the conversion then reads memory directly.
HOSTATTN_INLINE Vec load_scale(const f16* from) { return splat(_mm_cvtss_f32(_mm_cvtph_ps(_mm_loadu_si64(from)))); }

HOSTATTN_INLINE __m128i load_codes(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

// From codes that are sign-extended to 16 bits and times 128. avx2_codecs.inl explains it.
HOSTATTN_INLINE __m256i e4m3_as_f16(__m256i shifted) {
  return shifted ^ (_mm256_add_epi16(shifted, _mm256_set1_epi16(0x80)) & _mm256_set1_epi16(0x4000));
}

HOSTATTN_INLINE __m256i as_f16(const fp8_e4m3* from) {
  return e4m3_as_f16(_mm256_slli_epi16(_mm256_cvtepi8_epi16(load_codes(from)), 7));
}

HOSTATTN_INLINE __m256i as_f16(const fp8_e5m2* from) {
  return _mm256_slli_epi16(_mm256_cvtepu8_epi16(load_codes(from)), 8);
}

HOSTATTN_INLINE Vec from_f16(__m256i x) { return _mm512_maskz_cvtph_ps(kAllLanes, x); }

HOSTATTN_INLINE Vec load(const fp8_e4m3* from) { return from_f16(as_f16(from)) * splat(256.0F); }
HOSTATTN_INLINE Vec load(const fp8_e5m2* from) { return from_f16(as_f16(from)); }

// Of 32 numbers, the even ones or the odd ones, as store_as_f16 would leave them. Only a back end of 16 lanes needs it.
HOSTATTN_INLINE Vec load_every_other(const fp8_e4m3* from, Index first) {
  const __m256i factors = _mm256_set1_epi16(first == 0 ? 0x0080 : -0x8000);  // unsigned bytes: 128 and 0
  return from_f16(e4m3_as_f16(_mm256_maddubs_epi16(factors, load_32_bytes(from))));
}

HOSTATTN_INLINE Vec load_every_other(const fp8_e5m2* from, Index first) {
  const __m256i pairs = load_32_bytes(from);
  return from_f16(first == 0 ? _mm256_slli_epi16(pairs, 8) : pairs & _mm256_set1_epi16(-0x100));
}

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
