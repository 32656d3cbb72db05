// ggml's block-quantised types, byte for byte. A block holds 32 channels of one token.
//
// In the 4-bit and 5-bit types, the low half of `codes[j]` belongs to channel j, and the high half to channel j + 16.
// The fifth bit of channel c is bit c % 8 of `high_bits[c / 8]`.
#pragma once

#include <hostattn/float16.hpp>

#include <cstdint>

namespace hostattn {

/// A channel is `scale * code`.
struct q8_0 {
  static constexpr int kChannels = 32;

  f16 scale;
  std::int8_t codes[kChannels];
};

/// A channel is `scale * (code - 8)`.
struct q4_0 {
  static constexpr int kChannels = 32;

  f16 scale;
  std::uint8_t codes[kChannels / 2];
};

/// A channel is `scale * code + offset`.
struct q4_1 {
  static constexpr int kChannels = 32;

  f16 scale;
  f16 offset;
  std::uint8_t codes[kChannels / 2];
};

/// A channel is `scale * (code - 16)`.
struct q5_0 {
  static constexpr int kChannels = 32;

  f16 scale;
  std::uint8_t high_bits[kChannels / 8];
  std::uint8_t codes[kChannels / 2];
};

/// A channel is `scale * code + offset`.
struct q5_1 {
  static constexpr int kChannels = 32;

  f16 scale;
  f16 offset;
  std::uint8_t high_bits[kChannels / 8];
  std::uint8_t codes[kChannels / 2];
};

/// A channel is `scale * kLevels[code]`.
struct iq4_nl {
  static constexpr int kChannels = 32;
  static constexpr std::int8_t kLevels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

  f16 scale;
  std::uint8_t codes[kChannels / 2];
};

static_assert(sizeof(q8_0) == 34 && sizeof(q4_0) == 18 && sizeof(q4_1) == 20 && sizeof(q5_0) == 22 &&
              sizeof(q5_1) == 24 && sizeof(iq4_nl) == 18);

}  // namespace hostattn
