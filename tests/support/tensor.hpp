// A tensor of any element type and layout in a guarded buffer. It does its own addressing and quantising, so a test
// that reads or writes through it checks the library's.
#pragma once

#include <hostattn/element.hpp>
#include <hostattn/tensor_view.hpp>
#include <support/buffer.hpp>
#include <support/codecs.hpp>

#include <array>
#include <cstdint>
#include <functional>

namespace hostattn::test {

enum class Layout {
  bnsd,
  bsnd,
  packed,
  nz,
  padded,      ///< BNSD with an odd gap after each token, so that rows have only their element's alignment.
  scattered,   ///< Tokens run backwards, and a gap follows each element.
  transposed,  ///< [batch, head, channel, token], as vLLM keeps its keys.
};

struct Storage {
  DType dtype = DType::f32;
  Layout layout = Layout::bnsd;
};

/// Where an element is.
struct At {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t token;
  std::int64_t channel;
};

using Values = std::function<float(const At&)>;

/// Standard normal values that depend on nothing but the seed and the place.
Values normal(std::uint64_t seed);

Values constant(float value);

/// Starts as NaN throughout, or as -1 in the integer types. Copies share the memory.
class GuardedTensor {
 public:
  GuardedTensor() = default;

  /// `shape` is [batch, heads, tokens, channels] whatever the layout.
  explicit GuardedTensor(const Extents& shape, Storage storage = {}, Guard guard = Guard::after);

  [[nodiscard]] const OutputView& view() const { return view_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

  [[nodiscard]] float get(const At& at) const;

  /// Rounds or quantises `value(channel)` into one token's channels.
  void set_row(std::int64_t batch, std::int64_t head, std::int64_t token,
               const std::function<float(std::int64_t channel)>& value) const;

  void fill(const Values& values) const;

  /// The element, or the block, that holds a channel.
  [[nodiscard]] unsigned char* address(const At& at) const;

 private:
  Buffer buffer_;
  OutputView view_{};
  std::int64_t element_channels_ = 1;
};

/// Calls `visit` for each place in a shape, channels innermost.
void for_each_place(const Extents& shape, const std::function<void(const At&)>& visit);

}  // namespace hostattn::test
