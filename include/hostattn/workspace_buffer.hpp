// Aligned memory for a workspace, for callers that have no arena of their own to take it from.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/base/message.hpp>
#include <hostattn/options.hpp>
#include <hostattn/status.hpp>

#include <cstddef>
#include <new>
#include <utility>

namespace hostattn {

/// Starts empty and only grows. It can be moved, which keeps its memory in place, but not copied.
class WorkspaceBuffer {
 public:
  HOSTATTN_INLINE WorkspaceBuffer() = default;
  HOSTATTN_INLINE WorkspaceBuffer(WorkspaceBuffer&& other) noexcept : memory_(std::exchange(other.memory_, {})) {}
  HOSTATTN_INLINE ~WorkspaceBuffer() { ::operator delete(memory_.data, kAlignment); }

  HOSTATTN_INLINE WorkspaceBuffer& operator=(WorkspaceBuffer&& other) noexcept {
    std::swap(memory_, other.memory_);
    return *this;
  }

  /// Makes room for `size` bytes. Growing discards the contents, and with them any plan; failing changes nothing.
  HOSTATTN_INLINE Status reserve(std::size_t size) {
    if (size <= memory_.size) return {};
    // Some runtimes round the size up to the alignment, and let it wrap.
    void* data = size <= kLargest ? ::operator new(size, kAlignment, std::nothrow) : nullptr;
    if (data == nullptr) return detail::failure(StatusCode::out_of_memory, "size: cannot allocate ", size, " bytes");
    ::operator delete(memory_.data, kAlignment);
    memory_ = {data, size};
    return {};
  }

  [[nodiscard]] HOSTATTN_INLINE Workspace workspace() const { return memory_; }

 private:
  static constexpr std::align_val_t kAlignment{kWorkspaceAlignment};
  static constexpr std::size_t kLargest = ~std::size_t{0} / 2;

  Workspace memory_{};
};

}  // namespace hostattn
