// Arm's BF16 extension, on top of NEON. avx512_bf16.inl says what each name means.

HOSTATTN_INLINE Vec pack_pairs(Vec even, Vec odd) {
  const bfloat16x8_t halves = vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(vzip1q_f32(even, odd)), vzip2q_f32(even, odd));
  return vreinterpretq_f32_bf16(halves);
}

HOSTATTN_INLINE Vec dot_pairs(Vec a, Vec b, Vec sum) {
  return vbfdotq_f32(sum, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
}
