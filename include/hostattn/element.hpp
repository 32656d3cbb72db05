// The element types of tensors, as C++ types and as run-time tags.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/float16.hpp>

#include <cstdint>
#include <type_traits>

namespace hostattn {

/// The values match the C interface's. `boolean` is for masks, `q8_0` for keys and values.
enum class DType : std::int32_t { f32 = 0, f16 = 1, bf16 = 2, boolean = 3, q8_0 = 4 };

/// 32 channels as ggml's Q8_0 stores them: channel c is `scale * codes[c]`.
struct q8_0 {
  static constexpr int kChannels = 32;

  f16 scale;
  std::int8_t codes[kChannels];
};
static_assert(sizeof(q8_0) == 34);

/// Specialise this, with a `static constexpr DType value`, to use an engine's own element type in views.
template <class T>
struct ElementType;

// clang-format off
template <> struct ElementType<float> { static constexpr DType value = DType::f32; };
template <> struct ElementType<f16> { static constexpr DType value = DType::f16; };
template <> struct ElementType<bf16> { static constexpr DType value = DType::bf16; };
template <> struct ElementType<bool> { static constexpr DType value = DType::boolean; };
template <> struct ElementType<std::uint8_t> { static constexpr DType value = DType::boolean; };
template <> struct ElementType<q8_0> { static constexpr DType value = DType::q8_0; };
// clang-format on

template <class T>
inline constexpr DType dtype_of = ElementType<std::remove_const_t<T>>::value;

/// The bytes of one element, or of one Q8_0 block. 0 for an unknown tag.
HOSTATTN_INLINE constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return 4;
    case DType::f16:
    case DType::bf16: return 2;
    case DType::boolean: return 1;
    case DType::q8_0: return sizeof(q8_0);
  }
  return 0;
}

HOSTATTN_INLINE constexpr const char* name_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return "f32";
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::boolean: return "bool";
    case DType::q8_0: return "Q8_0";
  }
  return "unknown";
}

}  // namespace hostattn
