// The two 16-bit floating-point types, for storage only. Conversions round to nearest even and keep NaN a NaN. They
// do not depend on the rounding mode or on flush-to-zero.
#pragma once

#include <hostattn/detail/base/config.hpp>

#include <cstdint>
#include <cstring>

namespace hostattn {
namespace detail {

HOSTATTN_INLINE std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

HOSTATTN_INLINE float float_of(std::uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Bit tests, so that they hold in a translation unit built with -ffast-math.
inline constexpr std::uint32_t kMinusInfinityBits = 0xff800000U;
HOSTATTN_INLINE bool is_nan(float value) { return (bits_of(value) & 0x7fffffffU) > 0x7f800000U; }
HOSTATTN_INLINE bool is_finite(float value) { return (bits_of(value) & 0x7fffffffU) < 0x7f800000U; }

// bits / 2^count, to nearest even.
HOSTATTN_INLINE std::uint32_t shift_rounded(std::uint32_t bits, std::uint32_t count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

inline constexpr std::uint32_t kF16Rebias = (127U - 15U) << 23;

HOSTATTN_INLINE std::uint32_t f16_magnitude(std::uint32_t f32_magnitude) {
  const std::uint32_t exponent = f32_magnitude >> 23;
  if (f32_magnitude > 0x7f800000U) return 0x7e00U | ((f32_magnitude >> 13) & 0x3ffU);  // NaN
  if (exponent >= 127 + 16) return 0x7c00U;                                            // infinity
  if (exponent >= 127 - 14) return shift_rounded(f32_magnitude - kF16Rebias, 13);      // normal
  if (exponent < 127 - 25) return 0;
  return shift_rounded((f32_magnitude & 0x7fffffU) | 0x800000U, 126 - exponent);  // subnormal
}

}  // namespace detail

/// IEEE 754 binary16.
struct f16 {
  std::uint16_t bits;

  f16() = default;

  HOSTATTN_INLINE explicit f16(float value)
      : bits(static_cast<std::uint16_t>(((detail::bits_of(value) >> 16) & 0x8000U) |
                                        detail::f16_magnitude(detail::bits_of(value) & 0x7fffffffU))) {}

  HOSTATTN_INLINE explicit operator float() const {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t magnitude = bits & 0x7fffU;
    if (magnitude < 0x400U) return detail::float_of(sign | detail::bits_of(static_cast<float>(magnitude) * 0x1p-24F));
    const std::uint32_t rebias = magnitude < 0x7c00U ? detail::kF16Rebias : 2 * detail::kF16Rebias;
    return detail::float_of(sign | ((magnitude << 13) + rebias));
  }
};

/// bfloat16: the upper half of a float.
struct bf16 {
  std::uint16_t bits;

  bf16() = default;

  HOSTATTN_INLINE explicit bf16(float value)
      : bits(static_cast<std::uint16_t>(detail::is_nan(value) ? (detail::bits_of(value) >> 16) | 0x40U
                                                              : detail::shift_rounded(detail::bits_of(value), 16))) {}

  HOSTATTN_INLINE explicit operator float() const { return detail::float_of(std::uint32_t{bits} << 16); }
};

}  // namespace hostattn
