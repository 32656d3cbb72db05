// The element types of tensors, as C++ types and as run-time tags, and the one table of what is known about each.
#pragma once

#include <hostattn/blocks.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/float16.hpp>
#include <hostattn/float8.hpp>

#include <cstdint>
#include <type_traits>

namespace hostattn {

/// The values match the C interface's. `boolean` is for masks and `int32` for key indices. The quantised types, which
/// lie between them, are for keys and values.
enum class DType : std::int32_t {
  f32 = 0,
  f16 = 1,
  bf16 = 2,
  boolean = 3,
  q8_0 = 4,
  q4_0 = 5,
  q4_1 = 6,
  q5_0 = 7,
  q5_1 = 8,
  iq4_nl = 9,
  int8 = 10,
  fp8_e4m3 = 11,
  fp8_e5m2 = 12,
  int32 = 13,
};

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
template <> struct ElementType<q4_0> { static constexpr DType value = DType::q4_0; };
template <> struct ElementType<q4_1> { static constexpr DType value = DType::q4_1; };
template <> struct ElementType<q5_0> { static constexpr DType value = DType::q5_0; };
template <> struct ElementType<q5_1> { static constexpr DType value = DType::q5_1; };
template <> struct ElementType<iq4_nl> { static constexpr DType value = DType::iq4_nl; };
template <> struct ElementType<std::int8_t> { static constexpr DType value = DType::int8; };
template <> struct ElementType<fp8_e4m3> { static constexpr DType value = DType::fp8_e4m3; };
template <> struct ElementType<fp8_e5m2> { static constexpr DType value = DType::fp8_e5m2; };
template <> struct ElementType<std::int32_t> { static constexpr DType value = DType::int32; };
// clang-format on

template <class T>
inline constexpr DType dtype_of = ElementType<std::remove_const_t<T>>::value;

namespace detail {

enum class ElementKind {
  unknown,
  real,   // for any tensor of numbers
  block,  // for keys and values: several channels share a scale, which lies beside them
  byte,   // for keys and values: one byte a channel, whose scales, if any, lie in another tensor
  flag,   // for masks
  index,  // for key indices
};

struct ElementInfo {
  DType dtype;
  ElementKind kind;
  const char* name;
  std::int64_t size;
  std::int64_t alignment;
  std::int64_t channels;  // in those `size` bytes
};

template <class T>
HOSTATTN_INLINE constexpr ElementInfo describe(const char* name, ElementKind kind, std::int64_t channels = 1) {
  return {dtype_of<T>, kind, name, sizeof(T), alignof(T), channels};
}

// In the order of DType. The rest of a type is its codec, in kernels/common/.
inline constexpr ElementInfo kElementTypes[] = {
    describe<float>("f32", ElementKind::real),
    describe<f16>("f16", ElementKind::real),
    describe<bf16>("bf16", ElementKind::real),
    describe<std::uint8_t>("bool", ElementKind::flag),
    describe<q8_0>("Q8_0", ElementKind::block, q8_0::kChannels),
    describe<q4_0>("Q4_0", ElementKind::block, q4_0::kChannels),
    describe<q4_1>("Q4_1", ElementKind::block, q4_1::kChannels),
    describe<q5_0>("Q5_0", ElementKind::block, q5_0::kChannels),
    describe<q5_1>("Q5_1", ElementKind::block, q5_1::kChannels),
    describe<iq4_nl>("IQ4_NL", ElementKind::block, iq4_nl::kChannels),
    describe<std::int8_t>("int8", ElementKind::byte),
    describe<fp8_e4m3>("fp8_e4m3", ElementKind::byte),
    describe<fp8_e5m2>("fp8_e5m2", ElementKind::byte),
    describe<std::int32_t>("int32", ElementKind::index),
};
inline constexpr std::uint32_t kElementTypeCount = sizeof kElementTypes / sizeof kElementTypes[0];
inline constexpr ElementInfo kUnknownElement{DType{-1}, ElementKind::unknown, "unknown", 0, 1, 1};

HOSTATTN_INLINE constexpr bool element_types_are_in_order() {
  std::int32_t next = 0;
  for (const ElementInfo& info : kElementTypes) next += info.dtype == DType{next} ? 1 : 0;
  return next == kElementTypeCount;
}
static_assert(element_types_are_in_order());

HOSTATTN_INLINE constexpr const ElementInfo& element_info(DType dtype) {
  const auto index = static_cast<std::uint32_t>(dtype);
  return index < kElementTypeCount ? kElementTypes[index] : kUnknownElement;
}

HOSTATTN_INLINE constexpr bool is_block_type(DType dtype) { return element_info(dtype).kind == ElementKind::block; }
HOSTATTN_INLINE constexpr bool takes_scales(DType dtype) { return element_info(dtype).kind == ElementKind::byte; }

// The bytes of one token's channels, if they lie together.
HOSTATTN_INLINE constexpr std::int64_t row_bytes(DType dtype, std::int64_t channels) {
  return channels / element_info(dtype).channels * element_info(dtype).size;
}

}  // namespace detail

/// The bytes of one element, or of one block. 0 for an unknown tag.
HOSTATTN_INLINE constexpr std::int64_t size_of(DType dtype) { return detail::element_info(dtype).size; }

/// The channels in those bytes: 32 for a block type, and otherwise 1.
HOSTATTN_INLINE constexpr std::int64_t block_channels(DType dtype) { return detail::element_info(dtype).channels; }

HOSTATTN_INLINE constexpr const char* name_of(DType dtype) { return detail::element_info(dtype).name; }

}  // namespace hostattn
