// A borrowed array, standing in for C++20's std::span.
#pragma once

#include <hostattn/detail/base/config.hpp>

#include <cstddef>
#include <type_traits>
#include <utility>

namespace hostattn {

template <class T>
class Span {
 public:
  HOSTATTN_INLINE constexpr Span() = default;
  HOSTATTN_INLINE constexpr Span(T* data, std::size_t size) : data_(data), size_(size) {}

  template <std::size_t N>
  HOSTATTN_INLINE constexpr Span(T (&array)[N]) : data_(array), size_(N) {}

  /// From a named vector, array or span. A temporary would be gone before the call that reads it.
  template <class Container, class Element = std::remove_pointer_t<decltype(std::declval<Container&>().data())>,
            class = std::enable_if_t<std::is_convertible_v<Element (*)[], T (*)[]>>>
  HOSTATTN_INLINE constexpr Span(Container& container) : data_(container.data()), size_(container.size()) {}

  [[nodiscard]] HOSTATTN_INLINE constexpr T* data() const { return data_; }
  [[nodiscard]] HOSTATTN_INLINE constexpr std::size_t size() const { return size_; }
  [[nodiscard]] HOSTATTN_INLINE constexpr bool empty() const { return size_ == 0; }
  [[nodiscard]] HOSTATTN_INLINE constexpr T* begin() const { return data_; }
  [[nodiscard]] HOSTATTN_INLINE constexpr T* end() const { return data_ + size_; }
  HOSTATTN_INLINE constexpr T& operator[](std::size_t index) const { return data_[index]; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace hostattn
