// Builds a failed Status from pieces of text and values, without allocating.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/element.hpp>
#include <hostattn/status.hpp>
#include <hostattn/tensor_view.hpp>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <type_traits>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// An argument's name, or one of its entries: "k" or "k[3]".
struct Name {
  const char* argument;
  std::int64_t entry;

  Name(const char* name, std::int64_t index = -1) : argument(name), entry(index) {}
};

// Its members stay out of line, which spares each includer from compiling them into every refusal.
class Message {
 public:
  HOSTATTN_COLD void add(const char* text) {
    for (; *text != '\0' && length_ + 1 < sizeof text_; ++text) text_[length_++] = *text;
  }

  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  HOSTATTN_COLD void add(Number number) {
    char digits[32];
    if constexpr (std::is_floating_point_v<Number>) {
      static_cast<void>(std::snprintf(digits, sizeof digits, "%g", static_cast<double>(number)));
    } else if constexpr (std::is_signed_v<Number>) {
      static_cast<void>(std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(number)));
    } else {
      static_cast<void>(std::snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(number)));
    }
    add(digits);
  }

  HOSTATTN_COLD void add(DType dtype) { add(name_of(dtype)); }

  HOSTATTN_COLD void add(const Name& name) {
    add(name.argument);
    if (name.entry >= 0) add_all("[", name.entry, "]");
  }

  HOSTATTN_COLD void add(const Extents& extents) {
    add_all("[", extents[0], ", ", extents[1], ", ", extents[2], ", ", extents[3], "]");
  }

  template <class... Pieces>
  void add_all(const Pieces&... pieces) {
    (add(pieces), ...);
  }

  HOSTATTN_COLD Status status(StatusCode code) const { return {code, text_}; }

 private:
  char text_[sizeof(Status)] = {};
  std::size_t length_ = 0;
};

// Pieces go by value so that string literals of every length share an instantiation.
template <class... Pieces>
HOSTATTN_COLD Status failure(StatusCode code, Pieces... pieces) {
  Message message;
  message.add_all(pieces...);
  return message.status(code);
}

template <class... Pieces>
HOSTATTN_INLINE Status invalid(Pieces... pieces) {
  return failure(StatusCode::invalid_argument, pieces...);
}

template <class... Pieces>
HOSTATTN_INLINE Status unsupported(Pieces... pieces) {
  return failure(StatusCode::unsupported, pieces...);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
