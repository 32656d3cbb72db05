// The encoders of the quantised types. They are scalar code that all back ends share, so a cache has the same bytes on
// every processor.
//
// A block gets the bytes that ggml's reference quantiser gives it, wherever that is defined and finite. A block that
// holds NaN or infinity gets a scale that is not finite. If the scale or the offset would overflow f16, it stops at the
// largest f16 and the codes saturate; only Q8_0 lets its scale overflow.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/addressing.hpp>
#include <hostattn/element.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {
namespace quantise {

inline constexpr int kChannels = 32;

// One number for each channel of a block.
template <class T>
struct PerChannel {
  T at[kChannels];
};
using Floats = PerChannel<float>;
using Codes = PerChannel<std::uint8_t>;

inline Floats filled(float value) {
  Floats all;
  for (float& each : all.at) each = value;
  return all;
}

// Out of line, so that no compiler can fuse a product with the sum that follows it, which would change some codes.
HOSTATTN_NOINLINE inline Floats product(const Floats& a, const Floats& b) {
  Floats products;
  for (int c = 0; c < kChannels; ++c) products.at[c] = a.at[c] * b.at[c];
  return products;
}

// NaN if there is one: as bits, it is larger than infinity.
inline float largest_magnitude(const Floats& values) {
  std::int32_t largest = 0;
  for (const float value : values.at) {
    const auto magnitude = static_cast<std::int32_t>(bits_of(value) & 0x7fffffffU);
    largest = magnitude > largest ? magnitude : largest;
  }
  return float_of(static_cast<std::uint32_t>(largest));
}

// The first value of the largest magnitude, with its sign. The values are finite.
inline float extreme(const Floats& values) {
  const float largest = largest_magnitude(values);
  if (largest == 0) return 0;
  const float* value = values.at;
  while (*value != largest && *value != -largest) ++value;
  return *value;
}

inline constexpr float kLargestF16 = 65504;

inline bool fits_f16(float x) { return x > -65520 && x < 65520; }
inline float saturate_f16(float x) { return fits_f16(x) ? x : (x < 0 ? -kLargestF16 : kLargestF16); }

// 0 for a scale too small to have one. As an f16 that scale is 0, so the codes do not matter.
inline float inverse_of(float scale) { return scale != 0 && is_finite(1 / scale) ? 1 / scale : 0; }

// floor(value / scale + bias), kept within 0 to `top`.
inline Codes uniform_codes(const Floats& values, float scale, float bias, float top) {
  const Floats steps = product(values, filled(inverse_of(scale)));
  Codes codes;
  for (int c = 0; c < kChannels; ++c) {
    const float biased = steps.at[c] + bias;
    const float floored = biased > 0 ? biased : 0;
    codes.at[c] = static_cast<std::uint8_t>(static_cast<std::int32_t>(floored < top ? floored : top));
  }
  return codes;
}

// Q4_0 and Q5_0: the extreme value gets code 0, which stands for -levels / 2.
inline Codes fit_symmetric(const Floats& values, float levels, f16& stored_scale) {
  const float scale = saturate_f16(extreme(values) / (-levels / 2));
  stored_scale = f16(scale);
  return uniform_codes(values, scale, (levels + 1) / 2, levels - 1);
}

// Q4_1 and Q5_1: the codes run from the least value to the greatest.
inline Codes fit_range(Floats values, float levels, f16& stored_scale, f16& stored_offset) {
  float low = values.at[0];
  float high = values.at[0];
  for (const float value : values.at) {
    low = value < low ? value : low;
    high = value > high ? value : high;
  }
  low = saturate_f16(low);
  const float scale = high < low ? 0 : saturate_f16((high - low) / (levels - 1));
  stored_scale = f16(scale);
  stored_offset = f16(low);
  for (float& value : values.at) value -= low;
  return uniform_codes(values, scale, 0.5F, levels - 1);
}

// IQ4_NL: the level nearest to value / scale, or the upper of two.
inline Codes nearest_levels(const Floats& values, float scale) {
  const Floats steps = product(values, filled(1 / scale));
  PerChannel<std::int32_t> passed{};
  for (int level = 1; level < 16; ++level) {
    const float midpoint = static_cast<float>(iq4_nl::kLevels[level - 1] + iq4_nl::kLevels[level]) / 2;
    for (int c = 0; c < kChannels; ++c) passed.at[c] += steps.at[c] >= midpoint ? 1 : 0;
  }
  Codes codes;
  for (int c = 0; c < kChannels; ++c) codes.at[c] = static_cast<std::uint8_t>(passed.at[c]);
  return codes;
}

// The scale that best fits these codes to the values, by least squares in which a value's weight is its square.
inline float fitted_scale(const Floats& values, const Codes& codes) {
  Floats levels;
  for (int c = 0; c < kChannels; ++c) levels.at[c] = iq4_nl::kLevels[codes.at[c]];
  const Floats weighted = product(product(values, values), levels);
  const Floats with_values = product(weighted, values);
  const Floats with_levels = product(weighted, levels);
  float numerator = 0;
  float denominator = 0;
  for (int c = 0; c < kChannels; ++c) {
    numerator += with_values.at[c];
    denominator += with_levels.at[c];
  }
  return denominator > 0 ? numerator / denominator : 0;
}

inline void pack_nibbles(const Codes& codes, std::uint8_t (&nibbles)[kChannels / 2]) {
  for (int j = 0; j < kChannels / 2; ++j) {
    nibbles[j] = static_cast<std::uint8_t>((codes.at[j] & 15) | (codes.at[j + kChannels / 2] & 15) << 4);
  }
}

inline void pack_high_bits(const Codes& codes, std::uint8_t (&high_bits)[kChannels / 8]) {
  for (int byte = 0; byte < kChannels / 8; ++byte) {
    int bits = 0;
    for (int bit = 0; bit < 8; ++bit) bits |= (codes.at[8 * byte + bit] >> 4) << bit;
    high_bits[byte] = static_cast<std::uint8_t>(bits);
  }
}

// Each `encode` fills in a zeroed block from finite values.

// The largest magnitude becomes 127, and halves round away from zero.
inline void encode(const Floats& values, q8_0& block) {
  const float scale = largest_magnitude(values) / 127;
  const Floats steps = product(values, filled(inverse_of(scale)));
  block.scale = f16(scale);
  for (int c = 0; c < kChannels; ++c) {
    const auto whole = static_cast<std::int32_t>(steps.at[c]);
    const float rest = steps.at[c] - static_cast<float>(whole);
    block.codes[c] = static_cast<std::int8_t>(whole + static_cast<std::int32_t>(rest + rest));
  }
}

inline void encode(const Floats& values, q4_0& block) {
  pack_nibbles(fit_symmetric(values, 16, block.scale), block.codes);
}

inline void encode(const Floats& values, q4_1& block) {
  pack_nibbles(fit_range(values, 16, block.scale, block.offset), block.codes);
}

inline void encode(const Floats& values, q5_0& block) {
  const Codes codes = fit_symmetric(values, 32, block.scale);
  pack_nibbles(codes, block.codes);
  pack_high_bits(codes, block.high_bits);
}

inline void encode(const Floats& values, q5_1& block) {
  const Codes codes = fit_range(values, 32, block.scale, block.offset);
  pack_nibbles(codes, block.codes);
  pack_high_bits(codes, block.high_bits);
}

// The codes are chosen so that the extreme value gets the lowest level, and the scale is then fitted to them.
inline void encode(const Floats& values, iq4_nl& block) {
  constexpr float kNegligible = 1e-15F;
  const float peak = extreme(values);
  if (peak > -kNegligible && peak < kNegligible) return;
  const float guess = peak / iq4_nl::kLevels[0];
  Codes codes = nearest_levels(values, guess);
  float scale = fitted_scale(values, codes);
  if (!fits_f16(scale)) {
    scale = guess < 0 ? -kLargestF16 : kLargestF16;
    codes = nearest_levels(values, scale);
  }
  block.scale = f16(scale);
  pack_nibbles(codes, block.codes);
}

// Rounds to nearest even and saturates. NaN, which int8 cannot hold, becomes 0.
HOSTATTN_INLINE void encode(float value, std::int8_t& element) {
  constexpr float kRounder = 0x1.8p23F;  // a sum with it has no bits left for a fraction
  const float number = is_nan(value) ? 0 : value;
  const float floored = number > -128 ? number : -128;
  element = static_cast<std::int8_t>(static_cast<std::int32_t>((floored < 127 ? floored : 127) + kRounder - kRounder));
}

HOSTATTN_INLINE void encode(float value, fp8_e4m3& element) { element = fp8_e4m3(value); }
HOSTATTN_INLINE void encode(float value, fp8_e5m2& element) { element = fp8_e5m2(value); }

// Writes a row of a block type.
template <class T>
HOSTATTN_NOINLINE void write_blocks(const float* from, Index channels, const RowFormat& format, std::byte* row) {
  static_assert(T::kChannels == kChannels);
  for (Index i = 0; i < channels / kChannels; ++i) {
    Floats values;
    std::memcpy(values.at, from + i * kChannels, sizeof values);
    T block{};
    if (const float largest = largest_magnitude(values); is_finite(largest)) {
      encode(values, block);
    } else {
      block.scale = f16(largest / 127);
    }
    std::memcpy(row + i * format.block_stride, &block, sizeof block);
  }
}

// Writes a row of a one-byte type, from values that have been divided by their scales.
template <class T>
HOSTATTN_NOINLINE void write_bytes(const float* from, Index channels, const RowFormat& format, std::byte* row) {
  const Index stride = format.element_stride;
  for (Index first = 0; first < channels; first += kNzBlock) {
    std::byte* block = row + channel_offset(format, first);
    const Index count = least(kNzBlock, channels - first);
    for (Index c = 0; c < count; ++c) encode(from[first + c], *reinterpret_cast<T*>(block + c * stride));
  }
}

}  // namespace quantise
}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
