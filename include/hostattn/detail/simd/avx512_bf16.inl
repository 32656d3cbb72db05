// AVX512-BF16, on top of AVX-512. Here a lane may hold a pair of bf16 values, the even one in its low half.

// Rounds to nearest even. VCVTNE2PS2BF16 would convert both at once, but Bochs 3.0 takes both of its halves from one
// source, and so could not test this back end or AMX.
HOSTATTN_INLINE Vec pack_pairs(Vec even, Vec odd) {
  const __m512i evens = _mm512_castsi256_si512(reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(even)));
  const __m512i odds = _mm512_castsi256_si512(reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(odd)));
  const __m512i lane = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i sources =
      _mm512_or_si512(_mm512_or_si512(lane, _mm512_slli_epi32(lane, 16)), _mm512_set1_epi32(32 << 16));
  return _mm512_castsi512_ps(_mm512_permutex2var_epi16(evens, sources, odds));
}

// sum + a.even * b.even + a.odd * b.odd
HOSTATTN_INLINE Vec dot_pairs(Vec a, Vec b, Vec sum) {
  return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}
