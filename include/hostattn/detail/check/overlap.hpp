// The bytes that a tensor covers, for refusing outputs that overlap an input or themselves.
// The tests may refuse an exotic layout that is in fact disjoint; they never accept an overlap.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/addressing.hpp>
#include <hostattn/span.hpp>
#include <hostattn/tensor_view.hpp>

#include <cstdint>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// The numbers from `begin` up to `end`. It is empty if they are equal.
struct Interval {
  std::uintptr_t begin;
  std::uintptr_t end;

  [[nodiscard]] bool meets(const Interval& other) const {
    return begin != end && other.begin != other.end && begin < other.end && other.begin < end;
  }
};

// A run of bytes, repeated along four axes whose strides are not negative.
class ByteRange {
 public:
  ByteRange() = default;

  // The view has passed check_view. Memory that does not exist yet, whose address is null, overlaps nothing.
  ByteRange(const InputView& view) : begin_(reinterpret_cast<std::uintptr_t>(view.data)) {
    if (view.data == nullptr || !has_elements(view.shape)) return;
    const Extents counts = step_counts(view);
    run_ = size_ = size_of(view.dtype) * (view.format == Format::NZ ? kNzBlock : 1);
    for (std::size_t axis = 0; axis < 4; ++axis) {
      if (counts[axis] == 1) continue;
      const Index stride = view.byte_strides[axis];
      Step& step = steps_[step_count_++];
      step.stride = most(stride, -stride);
      step.reach = step.stride * (counts[axis] - 1);
      size_ += step.reach;
      if (stride < 0) begin_ -= as_size(step.reach);
    }
  }

  ByteRange(const void* data, std::size_t bytes)
      : begin_(reinterpret_cast<std::uintptr_t>(data)), size_(data != nullptr ? as_index(bytes) : 0), run_(size_) {}

  template <class T>
  ByteRange(Span<T> span) : ByteRange(span.data(), span.size() * sizeof(T)) {}

  // Each stride must step over all that the smaller ones reach.
  [[nodiscard]] bool overlaps_itself() const {
    for (int i = 0; i < step_count_; ++i) {
      Index inner = run_;
      for (int j = 0; j < step_count_; ++j) {
        if (j != i && steps_[j].stride <= steps_[i].stride) inner += steps_[j].reach;
      }
      if (steps_[i].stride < inner) return true;
    }
    return false;
  }

  [[nodiscard]] bool overlaps(const ByteRange& other) const {
    return addresses().meets(other.addresses()) && interleaving(other) == 0 && other.interleaving(*this) == 0;
  }

  // From the first byte to the last.
  [[nodiscard]] Interval addresses() const { return {begin_, begin_ + as_size(size_)}; }

  // An interval that holds every byte's address modulo `period`.
  [[nodiscard]] Interval residues(Index period) const {
    const Index end = phase(period) + width(period);
    return end <= period ? Interval{as_size(phase(period)), as_size(end)} : Interval{0, as_size(period)};
  }

  // Slices of one array, such as the K and V halves of a fused cache, keep to separate parts of a common stride.
  // Returns that stride, or 0 if there is none.
  [[nodiscard]] Index interleaving(const ByteRange& other) const {
    for (int i = 0; i < step_count_; ++i) {
      const Index period = steps_[i].stride;
      if (period == 0) continue;
      const Index gap = (other.phase(period) - phase(period) + period) % period;
      if (width(period) <= gap && gap + other.width(period) <= period) return period;
    }
    return 0;
  }

 private:
  struct Step {
    Index stride;
    Index reach;  // from the first run to the last
  };

  // Modulo `period`, every byte lies within `width` of `phase`.
  [[nodiscard]] Index phase(Index period) const { return as_index(begin_ % as_size(period)); }

  [[nodiscard]] Index width(Index period) const {
    Index bytes = run_;
    for (int i = 0; i < step_count_; ++i) bytes += steps_[i].stride % period == 0 ? 0 : steps_[i].reach;
    return bytes;
  }

  std::uintptr_t begin_ = 0;
  Index size_ = 0;
  Index run_ = 0;
  int step_count_ = 0;
  Step steps_[4] = {};
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
