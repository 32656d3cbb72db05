// Memory that shows up stray accesses: it is filled with NaN, and one of its ends touches an unmapped page.
#pragma once

#include <cstddef>
#include <memory>

namespace hostattn::test {

/// Bytes of this value are a NaN in every floating-point type, and so in a block's scale.
inline constexpr unsigned char kPoison = 0xff;

enum class Guard { after, before };

/// Copies share the memory.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t size, Guard guard = Guard::after);

  /// Zeros that cost memory only where they are touched.
  static Buffer sparse(std::size_t size);

  [[nodiscard]] unsigned char* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

  void poison() const;

  /// Whether every byte is still poison.
  [[nodiscard]] bool untouched() const;

 private:
  void map(std::size_t size, Guard guard);

  std::shared_ptr<unsigned char> data_;
  std::size_t size_ = 0;
};

}  // namespace hostattn::test
