// Reading the quantised types with Advanced SIMD. portable_codecs.inl says what each name means.

HOSTATTN_INLINE float load_scale(const f16* from) {
  return vgetq_lane_f32(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(from->bits))), 0);
}

// Four bytes, and the same four again.
HOSTATTN_INLINE uint8x8_t load_codes(const void* from) {
  std::uint32_t four = 0;
  std::memcpy(&four, from, sizeof four);
  return vreinterpret_u8_u32(vdup_n_u32(four));
}

// As in avx2_codecs.inl.
HOSTATTN_INLINE Vec load(const fp8_e4m3* from) {
  const int16x4_t shifted = vget_low_s16(vshll_n_s8(vreinterpret_s8_u8(load_codes(from)), 7));
  const int16x4_t flip = vand_s16(vadd_s16(shifted, vdup_n_s16(0x80)), vdup_n_s16(0x4000));
  return vmulq_n_f32(vcvt_f32_f16(vreinterpret_f16_s16(veor_s16(shifted, flip))), 256);
}

HOSTATTN_INLINE Vec load(const fp8_e5m2* from) {
  return vcvt_f32_f16(vreinterpret_f16_u8(vzip1_u8(vdup_n_u8(0), load_codes(from))));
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
