// The tests' own encoders and decoders of every element type. They are written from the formats' definitions, for
// clarity and not for speed, and share no code with the library's but the 16-bit conversions.
#pragma once

#include <hostattn/element.hpp>

#include <array>
#include <cstdint>

namespace hostattn::test {

inline constexpr std::array kBlockTypes{DType::q8_0, DType::q4_0, DType::q4_1, DType::q5_0, DType::q5_1, DType::iq4_nl};
inline constexpr std::array kByteTypes{DType::int8, DType::fp8_e4m3, DType::fp8_e5m2};

/// All that keys and values may be.
inline constexpr std::array kCacheTypes{DType::f32,    DType::f16,  DType::bf16,     DType::q8_0,
                                        DType::q4_0,   DType::q4_1, DType::q5_0,     DType::q5_1,
                                        DType::iq4_nl, DType::int8, DType::fp8_e4m3, DType::fp8_e5m2};

/// The channels of one element: 32 in a block type, and 1 in the others.
std::int64_t channels_of(DType dtype);

/// Stores that many values as one element. A block with a value that is not finite gets a scale of NaN.
void encode(DType dtype, const float* values, unsigned char* element);

/// One of an element's channels.
float decode(DType dtype, const unsigned char* element, std::int64_t channel);

}  // namespace hostattn::test
