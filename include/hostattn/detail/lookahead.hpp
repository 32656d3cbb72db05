// Fetches the rows that a kernel will need next while it computes with the present ones.
//
// The order in which a micro-kernel reads is a poor one to fetch in. So rows are joined into the longest runs of bytes
// that their layout allows, and the runs take turns of 1 KiB, which keeps several of the hardware's own streams going.
// The fetches are spread evenly over the arithmetic, so that neither memory nor the multipliers stand idle.
#pragma once

#include <hostattn/detail/arithmetic.hpp>
#include <hostattn/detail/config.hpp>
#include <hostattn/detail/rows.hpp>

#include <cstddef>
#include <cstdint>

namespace hostattn::detail {
inline namespace HOSTATTN_BASELINE {

// Into the L2 cache, which can have more misses in flight than L1, and leaves the tile in use where it is.
HOSTATTN_INLINE void prefetch([[maybe_unused]] const std::byte* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address, 0, 2);
#endif
}

class Lookahead {
 public:
  void clear() { next_ = count_ = kept_ = bursts_ = credit_ = rate_ = 0; }

  // Adds the rows of some tokens in some heads.
  void add(const RowFormat& format, Index channels, const std::byte* first, Repeat tokens, Repeat heads) {
    if (!has_dense_blocks(format) || tokens.count <= 0) return;
    const bool quantised = format.dtype == DType::q8_0;
    const Index blocks = quantised ? channels / q8_0::kChannels : divide_up(channels, kNzBlock);
    Index bytes = format.element_stride * (quantised ? 1 : kNzBlock);
    Repeat axes[] = {{blocks, format.block_stride}, tokens, heads};
    if (!quantised && format.block_stride == bytes) {  // ND, where the last block may be short
      bytes = format.element_stride;
      axes[0] = {channels, bytes};
    }
    for (int pass = 0; pass < 2; ++pass) {  // an axis that continues a run of bytes joins it
      for (Repeat& axis : axes) {
        if (axis.stride != bytes) continue;
        bytes *= axis.count;
        axis.count = 1;
      }
    }
    for (Index head = 0; head < axes[2].count; ++head) {
      for (Index block = 0; block < axes[0].count; ++block) {
        add_runs(first + (head * axes[2].stride + block * axes[0].stride), bytes, axes[1]);
      }
    }
  }

  // Adds the rows of some tokens, in `heads` heads from that of `cache`.
  void add(const CacheRows& cache, Index channels, KeyRange tokens, Index heads) {
    cache.for_each_run(tokens, [&](const std::byte* first, Repeat run) {
      add(cache.format(), channels, first, run, {heads, cache.head_stride()});
    });
  }

  // All that was added will have been fetched when `advance` has been told of this much work, in any unit.
  // It touches each memory page at once, so that the walks of the page tables overlap instead of stalling one by one.
  void spread_over(Index work) {
    constexpr Index kPageBytes = 4096;
    rate_ = divide_up(bursts_ * kWholeBurst, most(work, 1));
    for (Index i = 0; i < count_; ++i) {
      for (Index offset = 0; offset < runs_[i].bursts * kBurstBytes; offset += kPageBytes) {
        prefetch(runs_[i].address + offset);
      }
    }
  }

  HOSTATTN_INLINE void advance(Index work) {
    credit_ += work * rate_;
    while (credit_ >= kWholeBurst) {
      credit_ -= kWholeBurst;
      fetch_burst();
    }
  }

  // For rows that are needed now: their misses then overlap.
  void fetch_all() {
    while (count_ != 0) fetch_burst();
  }

 private:
  struct Run {
    const std::byte* address;
    Index bursts;
  };

  static constexpr Index kMaxRuns = 384;  // of an odder layout, the rest is not fetched ahead
  static constexpr Index kBurstBytes = 4 * kCacheLine;
  static constexpr Index kBurstsPerTurn = 4;
  static constexpr Index kWholeBurst = Index{1} << 24;  // credit is in fixed point

  void add_runs(const std::byte* first, Index bytes, Repeat repeat) {
    const Index count = least(repeat.count, kMaxRuns - count_);
    Index total = 0;
    for (Index i = 0; i < count; ++i) {
      const std::byte* address = first + i * repeat.stride;
      const Index lead = as_index(reinterpret_cast<std::uintptr_t>(address) % kCacheLine);
      const Index bursts = divide_up(lead + bytes, kBurstBytes);
      runs_[count_ + i] = {address, bursts};
      total += bursts;
    }
    count_ += count;
    bursts_ += total;
  }

  HOSTATTN_INLINE void fetch_burst() {
    const Run run = runs_[next_];
    HOSTATTN_UNROLL
    for (Index offset = 0; offset < kBurstBytes; offset += kCacheLine) prefetch(run.address + offset);
    const Index left = run.bursts - 1;
    const bool turn_is_over = left % kBurstsPerTurn == 0;
    if (left != 0) runs_[turn_is_over ? kept_++ : next_] = {run.address + kBurstBytes, left};
    if (!turn_is_over) return;
    if (++next_ != count_) return;
    count_ = kept_;
    next_ = kept_ = 0;
    if (count_ == 0) credit_ = rate_ = 0;
  }

  // The runs from next_ to count_ are still to have this round's turn, and the first kept_ will have the next round's.
  Index next_ = 0;
  Index count_ = 0;
  Index kept_ = 0;
  Index bursts_ = 0;
  Index credit_ = 0;
  Index rate_ = 0;
  Run runs_[kMaxRuns];
};

}  // namespace HOSTATTN_BASELINE
}  // namespace hostattn::detail
