// Fetches rows that a kernel will need next, a few at a time, while it computes. Pages, NZ blocks and BSND rows are
// too scattered for the hardware to foresee.
#pragma once

#include <hostattn/detail/arithmetic.hpp>
#include <hostattn/detail/config.hpp>
#include <hostattn/detail/rows.hpp>

#include <cstddef>

namespace hostattn::detail {
inline namespace HOSTATTN_BASELINE {

// Into the L2 cache: it has more misses in flight than L1, and the tile in use stays in L1.
HOSTATTN_INLINE void prefetch([[maybe_unused]] const std::byte* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address, 0, 2);
#endif
}

class Lookahead {
 public:
  Lookahead(const RowFormat& format, Index channels) {
    const bool quantised = format.dtype == DType::q8_0;
    const Index block_channels = quantised ? q8_0::kChannels : kNzBlock;
    const Index block_bytes = format.element_stride * (quantised ? 1 : kNzBlock);
    const Index blocks = divide_up(channels, block_channels);
    const bool one_run = format.block_stride == block_bytes && block_bytes > 0;
    stride_ = one_run ? kCacheLine : format.block_stride;
    touches_ = has_dense_blocks(format) ? (one_run ? divide_up(blocks * block_bytes, kCacheLine) : blocks) : 0;
  }

  // Spreads `count` rows over `steps` calls of `step`.
  void aim(const std::byte* const* rows, Index count, Index steps) {
    next_ = rows;
    end_ = rows + count;
    rows_per_step_ = divide_up(count, most(steps, 1));
  }

  HOSTATTN_INLINE void step() {
    for (Index i = 0; i < rows_per_step_ && next_ != end_; ++i, ++next_) {
      for (Index touch = 0; touch < touches_; ++touch) prefetch(*next_ + touch * stride_);
    }
  }

 private:
  Index stride_ = 0;
  Index touches_ = 0;
  const std::byte* const* next_ = nullptr;
  const std::byte* const* end_ = nullptr;
  Index rows_per_step_ = 0;
};

}  // namespace HOSTATTN_BASELINE
}  // namespace hostattn::detail
