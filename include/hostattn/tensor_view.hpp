// Views of the caller's tensors. Every view is indexed [batch, head, token, channel]; a layout is only a set of
// strides. Making a view checks nothing: the call that receives it does.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/element.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace hostattn {

/// NZ cuts the channels into blocks of 16, and a block's tokens lie together.
enum class Format : std::int32_t { ND = 0, NZ = 1 };

inline constexpr int kNzBlock = 16;

using Extents = std::array<std::int64_t, 4>;

/// Positions in a view's shape and strides.
enum Axis : std::size_t { kBatchAxis = 0, kHeadAxis = 1, kTokenAxis = 2, kChannelAxis = 3 };

/// A view whose element type is known only at run time. Use it as InputView or OutputView. A TensorView converts to it,
/// or its fields can be given in this order: `InputView{data, dtype, Format::ND, shape, byte_strides, false}`.
template <class Void>
struct AnyView {
  Void* data;
  DType dtype;
  Format format;
  Extents shape;
  Extents byte_strides;  ///< The last one steps an element in ND, 16 channels in NZ, or a quantised block.
  bool packed;           ///< The batch extent is 1, and sequences follow one another along the tokens.

  template <class Const, class = std::enable_if_t<std::is_same_v<Const, const Void> && !std::is_const_v<Void>>>
  HOSTATTN_INLINE operator AnyView<Const>() const {
    return {data, dtype, format, shape, byte_strides, packed};
  }
};

using InputView = AnyView<const void>;
using OutputView = AnyView<void>;

namespace detail {

// Wraps where a product overflows. Every call refuses such a shape before it looks at the strides.
HOSTATTN_INLINE constexpr std::int64_t wrapping_product(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

// The elements of type T that hold one token's channels.
template <class T>
HOSTATTN_INLINE constexpr std::int64_t row_elements(std::int64_t channels) {
  return channels / block_channels(dtype_of<T>);
}

template <class T>
using VoidLike = std::conditional_t<std::is_const_v<T>, const void, void>;

}  // namespace detail

/// A view of elements of type T, which is const for a tensor that is only read.
template <class T>
struct TensorView {
  T* data;
  Extents shape;
  Extents strides;  ///< In units of T. In NZ the last one steps 16 channels.
  Format format;
  bool packed;

  template <class Void, class = std::enable_if_t<std::is_convertible_v<T*, Void*>>>
  HOSTATTN_INLINE operator AnyView<Void>() const {
    Extents bytes{};
    for (std::size_t axis = 0; axis < 4; ++axis) bytes[axis] = detail::wrapping_product(strides[axis], sizeof(T));
    return {data, dtype_of<T>, format, shape, bytes, packed};
  }
};

/// Any strides, negative or zero too, for a shape [batch, heads, tokens, channels].
template <class T>
HOSTATTN_INLINE TensorView<T> strided(T* data, const Extents& shape, const Extents& strides) {
  return {data, shape, strides, Format::ND, false};
}

/// A dense [batch, heads, tokens, channels] array.
template <class T>
HOSTATTN_INLINE TensorView<T> bnsd(T* data, const Extents& extents) {
  const std::int64_t token = detail::row_elements<T>(extents[3]);
  const std::int64_t head = detail::wrapping_product(token, extents[2]);
  return strided(data, extents, {detail::wrapping_product(head, extents[1]), head, token, 1});
}

/// A dense [batch, tokens, heads, channels] array.
template <class T>
HOSTATTN_INLINE TensorView<T> bsnd(T* data, const Extents& extents) {
  const Extents strides = bnsd(data, extents).strides;
  return strided(data, {extents[0], extents[2], extents[1], extents[3]}, {strides[0], strides[2], strides[1], 1});
}

/// A dense [tokens, heads, channels] array in which each sequence follows the one before. The call's lengths say
/// where each begins.
template <class T>
HOSTATTN_INLINE TensorView<T> packed(T* data, const std::array<std::int64_t, 3>& extents) {
  TensorView<T> view = bsnd(data, {1, extents[0], extents[1], extents[2]});
  view.packed = true;
  return view;
}

/// A dense [batch, heads, channels / 16, tokens, 16] array. `extents` is [batch, heads, tokens, channels].
template <class T>
HOSTATTN_INLINE TensorView<T> nz(T* data, const Extents& extents) {
  const Extents strides = bnsd(data, extents).strides;
  const std::int64_t block = detail::wrapping_product(extents[2], kNzBlock);
  return {data, extents, {strides[0], strides[1], kNzBlock, block}, Format::NZ, false};
}

}  // namespace hostattn
