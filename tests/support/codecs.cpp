#include <support/codecs.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

namespace hostattn::test {
namespace {

constexpr std::size_t kBlock = 32;
using Codes = std::array<int, kBlock>;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr std::array<float, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

template <class T>
T load(const unsigned char* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void store(unsigned char* address, const T& value) {
  std::memcpy(address, &value, sizeof value);
}

// Rounded by itself, even where the compiler would fuse it with a sum.
float times(float a, float b) {
  const volatile float product = a * b;
  return product;
}

// The value of each fp8 code without its sign, in rising order, as far as they are finite.
std::vector<float> fp8_magnitudes(int mantissa_bits, int bias, int count) {
  std::vector<float> all;
  for (int code = 0; code < count; ++code) {
    const int exponent = code >> mantissa_bits;
    const int significand = code % (1 << mantissa_bits) + (exponent == 0 ? 0 : 1 << mantissa_bits);
    all.push_back(std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits));
  }
  return all;
}

const std::vector<float>& magnitudes_of(DType dtype) {
  static const std::vector<float> e4m3 = fp8_magnitudes(3, 7, 127);
  static const std::vector<float> e5m2 = fp8_magnitudes(2, 15, 124);
  return dtype == DType::fp8_e4m3 ? e4m3 : e5m2;
}

float decode_fp8(DType dtype, unsigned char byte) {
  const std::size_t code = byte % 128U;
  const std::vector<float>& finite = magnitudes_of(dtype);
  const bool infinite = dtype == DType::fp8_e5m2 && code == finite.size();
  const float beyond = infinite ? std::numeric_limits<float>::infinity() : kNan;
  return std::copysign(code < finite.size() ? finite[code] : beyond, byte < 128 ? 1.0F : -1.0F);
}

// The nearest finite value, or of two the one with the even code.
unsigned char encode_fp8(DType dtype, float value) {
  const std::vector<float>& finite = magnitudes_of(dtype);
  const float size = std::abs(value);
  auto code = static_cast<std::size_t>(std::lower_bound(finite.begin() + 1, finite.end() - 1, size) - finite.begin());
  const float midpoint = (finite[code - 1] + finite[code]) / 2;
  if (size < midpoint || (size == midpoint && code % 2 == 1)) --code;
  return static_cast<unsigned char>((std::isnan(value) ? 127 : code) + (std::signbit(value) ? 128 : 0));
}

// A block of 4-bit or 5-bit codes is an f16 scale, perhaps an f16 offset, perhaps 32 fifth bits, and 16 pairs of
// nibbles.
struct BlockLayout {
  bool has_offset;
  bool has_fifth_bits;

  explicit BlockLayout(DType dtype)
      : has_offset(dtype == DType::q4_1 || dtype == DType::q5_1),
        has_fifth_bits(dtype == DType::q5_0 || dtype == DType::q5_1) {}

  [[nodiscard]] int levels() const { return has_fifth_bits ? 32 : 16; }
  [[nodiscard]] std::size_t fifth_bits_at() const { return has_offset ? 4 : 2; }
  [[nodiscard]] std::size_t nibbles_at() const { return fifth_bits_at() + (has_fifth_bits ? 4 : 0); }
};

float decode_narrow_block(DType dtype, const unsigned char* block, std::size_t channel) {
  const BlockLayout layout(dtype);
  const auto scale = static_cast<float>(load<f16>(block));
  const unsigned char pair = block[layout.nibbles_at() + channel % 16];
  int code = channel < 16 ? pair % 16 : pair / 16;
  if (layout.has_fifth_bits) code += 16 * ((block[layout.fifth_bits_at() + channel / 8] >> (channel % 8)) & 1);
  if (dtype == DType::iq4_nl) return scale * kIq4Levels[static_cast<std::size_t>(code)];
  if (layout.has_offset) return scale * static_cast<float>(code) + static_cast<float>(load<f16>(block + 2));
  const int zero = layout.levels() / 2;
  return scale * static_cast<float>(code - zero);
}

// The first of the values whose magnitude is largest.
float peak_of(const float* values) {
  float peak = 0;
  for (std::size_t c = 0; c < kBlock; ++c) peak = std::abs(values[c]) > std::abs(peak) ? values[c] : peak;
  return peak;
}

float reciprocal(float step) { return step == 0 ? 0 : 1 / step; }

void encode_q8_0(const float* values, unsigned char* block) {
  const float step = std::abs(peak_of(values)) / 127;
  store(block, f16(step));
  for (std::size_t c = 0; c < kBlock; ++c) {
    store(block + 2 + c, static_cast<std::int8_t>(std::round(values[c] * reciprocal(step))));
  }
}

Codes encode_uniformly(const BlockLayout& layout, const float* values, unsigned char* block) {
  const auto levels = static_cast<float>(layout.levels());
  const float low = layout.has_offset ? *std::min_element(values, values + kBlock) : 0;
  const float high = *std::max_element(values, values + kBlock);
  const float step = layout.has_offset ? (high - low) / (levels - 1) : peak_of(values) / (-levels / 2);
  const float bias = layout.has_offset ? 0.5F : levels / 2 + 0.5F;
  store(block, f16(step));
  if (layout.has_offset) store(block + 2, f16(low));
  Codes codes{};
  for (std::size_t c = 0; c < kBlock; ++c) {
    codes[c] = static_cast<int>(std::min(times(values[c] - low, reciprocal(step)) + bias, levels - 1));
  }
  return codes;
}

Codes encode_iq4_nl(const float* values, unsigned char* block) {
  Codes codes{};
  if (std::abs(peak_of(values)) < 1e-15F) return codes;
  const float inverse = 1 / (peak_of(values) / kIq4Levels[0]);
  float along = 0;
  float norm = 0;
  for (std::size_t c = 0; c < kBlock; ++c) {
    std::size_t code = 0;
    while (code < 15 && times(inverse, values[c]) >= (kIq4Levels[code] + kIq4Levels[code + 1]) / 2) ++code;
    codes[c] = static_cast<int>(code);
    const float weighted = values[c] * values[c] * kIq4Levels[code];
    along += times(weighted, values[c]);
    norm += times(weighted, kIq4Levels[code]);
  }
  store(block, f16(norm > 0 ? along / norm : 0));
  return codes;
}

void encode_block(DType dtype, const float* values, unsigned char* block) {
  std::memset(block, 0, static_cast<std::size_t>(size_of(dtype)));
  if (!std::all_of(values, values + kBlock, [](float value) { return std::isfinite(value); })) {
    return store(block, f16(kNan));
  }
  if (dtype == DType::q8_0) return encode_q8_0(values, block);
  const BlockLayout layout(dtype);
  const Codes codes = dtype == DType::iq4_nl ? encode_iq4_nl(values, block) : encode_uniformly(layout, values, block);
  for (std::size_t c = 0; c < kBlock; ++c) {
    block[layout.nibbles_at() + c % 16] |= static_cast<unsigned char>(codes[c] % 16 * (c < 16 ? 1 : 16));
    if (codes[c] >= 16) block[layout.fifth_bits_at() + c / 8] |= static_cast<unsigned char>(1U << (c % 8));
  }
}

}  // namespace

std::int64_t channels_of(DType dtype) {
  return std::find(kBlockTypes.begin(), kBlockTypes.end(), dtype) != kBlockTypes.end() ? std::int64_t{kBlock} : 1;
}

void encode(DType dtype, const float* values, unsigned char* element) {
  const float value = values[0];
  switch (dtype) {
    case DType::f32: return store(element, value);
    case DType::f16: return store(element, f16(value));
    case DType::bf16: return store(element, bf16(value));
    case DType::boolean: return store(element, static_cast<unsigned char>(value));
    case DType::int32: return store(element, static_cast<std::int32_t>(value));
    case DType::int8:
      return store(element,
                   static_cast<std::int8_t>(std::isnan(value) ? 0 : std::clamp(std::rint(value), -128.0F, 127.0F)));
    case DType::fp8_e4m3:
    case DType::fp8_e5m2: return store(element, encode_fp8(dtype, value));
    case DType::q8_0:
    case DType::q4_0:
    case DType::q4_1:
    case DType::q5_0:
    case DType::q5_1:
    case DType::iq4_nl: return encode_block(dtype, values, element);
  }
}

float decode(DType dtype, const unsigned char* element, std::int64_t channel) {
  switch (dtype) {
    case DType::f32: return load<float>(element);
    case DType::f16: return static_cast<float>(load<f16>(element));
    case DType::bf16: return static_cast<float>(load<bf16>(element));
    case DType::boolean: return *element;
    case DType::int32: return static_cast<float>(load<std::int32_t>(element));
    case DType::int8: return load<std::int8_t>(element);
    case DType::fp8_e4m3:
    case DType::fp8_e5m2: return decode_fp8(dtype, *element);
    case DType::q8_0:
      return static_cast<float>(load<f16>(element)) * static_cast<float>(load<std::int8_t>(element + 2 + channel));
    case DType::q4_0:
    case DType::q4_1:
    case DType::q5_0:
    case DType::q5_1:
    case DType::iq4_nl: return decode_narrow_block(dtype, element, static_cast<std::size_t>(channel));
  }
  return kNan;
}

}  // namespace hostattn::test
