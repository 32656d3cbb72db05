// Reading the quantised types with Advanced SIMD. portable_codecs.inl says what each name means.

HOSTATTN_INLINE Vec load_scale(const f16* from) { return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(from->bits))); }

// Four bytes, and the same four again.
HOSTATTN_INLINE uint8x8_t load_codes(const void* from) {
  std::uint32_t four = 0;
  std::memcpy(&four, from, sizeof four);
  return vreinterpret_u8_u32(vdup_n_u32(four));
}

// As in avx2_codecs.inl.
HOSTATTN_INLINE int16x8_t as_f16(const fp8_e4m3* /*type*/, uint8x8_t codes) {
  const int16x8_t shifted = vshll_n_s8(vreinterpret_s8_u8(codes), 7);
  return veorq_s16(shifted, vandq_s16(vaddq_s16(shifted, vdupq_n_s16(0x80)), vdupq_n_s16(0x4000)));
}

HOSTATTN_INLINE int16x8_t as_f16(const fp8_e5m2* /*type*/, uint8x8_t codes) {
  return vreinterpretq_s16_u16(vshll_n_u8(codes, 8));
}

HOSTATTN_INLINE Vec widen_low_half(int16x8_t halves) {
  return vcvt_f32_f16(vreinterpret_f16_s16(vget_low_s16(halves)));
}

HOSTATTN_INLINE Vec load(const fp8_e4m3* from) {
  return vmulq_n_f32(widen_low_half(as_f16(from, load_codes(from))), 256);
}
HOSTATTN_INLINE Vec load(const fp8_e5m2* from) { return widen_low_half(as_f16(from, load_codes(from))); }

template <class Fp8>
HOSTATTN_INLINE void store_as_f16(f16* to, const Fp8* from) {
  const uint8x16_t codes = vld1q_u8(reinterpret_cast<const std::uint8_t*>(from));
  auto* bytes = reinterpret_cast<std::uint8_t*>(to);
  vst1q_u8(bytes, vreinterpretq_u8_s16(as_f16(from, vget_low_u8(codes))));
  vst1q_u8(bytes + 16, vreinterpretq_u8_s16(as_f16(from, vget_high_u8(codes))));
}

HOSTATTN_INLINE Vec load_nibbles(const std::uint8_t* bytes, int shift, const std::int8_t (&levels)[16]) {
  const uint8x8_t both = load_codes(bytes);
  const uint8x8_t codes = shift == 0 ? vand_u8(both, vdup_n_u8(15)) : vshr_n_u8(both, 4);
  return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vqtbl1_s8(vld1q_s8(levels), codes)))));
}

HOSTATTN_INLINE Flags load_bit_flags(const std::uint8_t (&bytes)[4], Index first) {
  const uint32x4_t bits = {1, 2, 4, 8};
  return vtstq_u32(vdupq_n_u32(std::uint32_t{bytes[first / 8]} >> (first % 8)), bits);
}
