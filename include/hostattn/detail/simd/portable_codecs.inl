// What the portable back end needs to read the quantised types, and the contract of every other.

// The scale or offset of a block, in every lane. Six more bytes of the block follow it, and may be read.
HOSTATTN_INLINE Vec load_scale(const f16* from) { return splat(static_cast<float>(*from)); }

template <class Fp8>
Vec load_fp8(const Fp8* from) {
  Lanes<float> lanes{};
  for (int i = 0; i < kLanes; ++i) lanes.at[i] = static_cast<float>(from[i]);
  return same_bits<Vec>(lanes);
}

HOSTATTN_INLINE Vec load(const fp8_e4m3* from) { return load_fp8(from); }
HOSTATTN_INLINE Vec load(const fp8_e5m2* from) { return load_fp8(from); }

// A back end with kWidensInRegisters also has `store_as_f16(f16* to, const Fp8* from)`, for 16 numbers of either type.
// It is exact, but leaves those of e4m3 256 times too small, since it does not change their exponent's bias.

// Lane i is `levels[(bytes[i] >> shift) & 15]`, for a shift of 0 or 4.
HOSTATTN_INLINE Vec load_nibbles(const std::uint8_t* bytes, int shift, const std::int8_t (&levels)[16]) {
  Lanes<float> lanes{};
  for (int i = 0; i < kLanes; ++i) lanes.at[i] = levels[(bytes[i] >> shift) & 15];
  return same_bits<Vec>(lanes);
}

// Lane i is set if bit `first + i` of 32 is, counting from the low bit of the first byte. kLanes divides `first`.
HOSTATTN_INLINE Flags load_bit_flags(const std::uint8_t (&bytes)[4], Index first) {
  Lanes<float> lanes{};
  for (int i = 0; i < kLanes; ++i) lanes.at[i] = static_cast<float>((bytes[first / 8] >> (first % 8 + i)) & 1);
  return differ(same_bits<Vec>(lanes), Vec{});
}
