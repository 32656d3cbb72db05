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
///
/// Plans point into it, so the blocks that it has outgrown are freed only with the buffer. Each block is at least twice
/// as large as the one before, so they never add up to more than the current one.
class WorkspaceBuffer {
 public:
  HOSTATTN_INLINE WorkspaceBuffer() = default;
  HOSTATTN_INLINE WorkspaceBuffer(WorkspaceBuffer&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)), size_(std::exchange(other.size_, 0)) {}

  HOSTATTN_INLINE ~WorkspaceBuffer() {
    while (block_ != nullptr) ::operator delete(std::exchange(block_, block_->outgrown), kAlignment);
  }

  HOSTATTN_INLINE WorkspaceBuffer& operator=(WorkspaceBuffer&& other) noexcept {
    std::swap(block_, other.block_);
    std::swap(size_, other.size_);
    return *this;
  }

  /// Makes room for `size` bytes. Growing may move the workspace, without its contents; a plan that was made in it
  /// stays behind, and still works. Failing changes nothing.
  HOSTATTN_INLINE Status reserve(std::size_t size) {
    if (size <= size_) return {};
    const std::size_t old_capacity = block_ != nullptr ? block_->capacity : 0;
    if (size > old_capacity) {
      const std::size_t capacity = size > 2 * old_capacity ? size : 2 * old_capacity;
      // Some runtimes round the size up to the alignment, and let it wrap.
      void* memory =
          capacity <= kLargest ? ::operator new(sizeof(Block) + capacity, kAlignment, std::nothrow) : nullptr;
      if (memory == nullptr)
        return detail::failure(StatusCode::out_of_memory, "size: cannot allocate ", size, " bytes");
      block_ = new (memory) Block{block_, capacity};
    }
    size_ = size;
    return {};
  }

  [[nodiscard]] HOSTATTN_INLINE Workspace workspace() const {
    return {block_ != nullptr ? block_ + 1 : nullptr, size_};
  }

 private:
  // The workspace follows it.
  struct alignas(kWorkspaceAlignment) Block {
    Block* outgrown;
    std::size_t capacity;
  };

  static constexpr std::align_val_t kAlignment{kWorkspaceAlignment};
  static constexpr std::size_t kLargest = ~std::size_t{0} / 2 - sizeof(Block);

  Block* block_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace hostattn
