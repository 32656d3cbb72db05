// Cuts arrays out of a block of memory. With no memory it only counts, so one description of a workspace gives both
// its size and its pointers.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>

#include <cstddef>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

class Arena {
 public:
  explicit Arena(void* memory = nullptr) : memory_(static_cast<std::byte*>(memory)) {}

  // Each array starts on a cache line of its own.
  template <class T>
  T* take(Index count) {
    T* array = memory_ != nullptr ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
    used_ += round_up(count * Index{sizeof(T[1])}, kCacheLine);
    return array;
  }

  [[nodiscard]] Index used() const { return used_; }

 private:
  std::byte* memory_;
  Index used_ = 0;
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
