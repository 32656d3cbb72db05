// The two 8-bit floating-point types of the OCP specification, for storage only. Conversion from float rounds to
// nearest even, keeps NaN a NaN, and saturates: whatever is too large, infinity too, becomes the largest finite value.
// It does not depend on the rounding mode or on flush-to-zero.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/float16.hpp>

#include <cstdint>

namespace hostattn {
namespace detail {

// `kLargest` is the code of the largest finite value. Code 0x7f is a NaN in both formats.
template <std::uint32_t kMantissaBits, std::uint32_t kBias, std::uint32_t kLargest>
HOSTATTN_INLINE std::uint8_t fp8_bits(float value) {
  constexpr std::uint32_t kRebias = 127 - kBias;
  const std::uint32_t magnitude = bits_of(value) & 0x7fffffffU;
  const std::uint32_t exponent = magnitude >> 23;
  std::uint32_t code = 0;
  if (exponent > kRebias) {  // normal
    code = shift_rounded(magnitude - (kRebias << 23), 23 - kMantissaBits);
  } else if (exponent >= kRebias - kMantissaBits) {  // subnormal
    code = shift_rounded((magnitude & 0x7fffffU) | 0x800000U, 24 - kMantissaBits + kRebias - exponent);
  }
  if (code > kLargest) code = is_nan(value) ? 0x7fU : kLargest;
  return static_cast<std::uint8_t>(((bits_of(value) >> 24) & 0x80U) | code);
}

HOSTATTN_INLINE float float_of_f16_bits(std::uint32_t bits) {
  f16 half{};
  half.bits = static_cast<std::uint16_t>(bits);
  return static_cast<float>(half);
}

}  // namespace detail

/// E4M3, also known as e4m3fn: it has no infinity, and its largest value is 448.
struct fp8_e4m3 {
  std::uint8_t bits;

  fp8_e4m3() = default;

  HOSTATTN_INLINE explicit fp8_e4m3(float value) : bits(detail::fp8_bits<3, 7, 0x7e>(value)) {}

  // An f16 with the same exponent and mantissa fields is 256 times smaller, even if it is subnormal.
  HOSTATTN_INLINE explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7fU;
    return 256 * detail::float_of_f16_bits((bits & 0x80U) << 8 | (magnitude == 0x7f ? 0x7e00U : magnitude << 7));
  }
};

/// E5M2: the upper half of an f16. Its largest finite value is 57344.
struct fp8_e5m2 {
  std::uint8_t bits;

  fp8_e5m2() = default;

  HOSTATTN_INLINE explicit fp8_e5m2(float value) : bits(detail::fp8_bits<2, 15, 0x7b>(value)) {}

  HOSTATTN_INLINE explicit operator float() const { return detail::float_of_f16_bits(std::uint32_t{bits} << 8); }
};

}  // namespace hostattn
