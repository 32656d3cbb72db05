// Fetches the rows that a kernel will need next while it computes with the present ones.
//
// The order in which a micro-kernel reads is a poor one to fetch in. So rows are joined into the longest runs of bytes
// that their layout allows, and the two halves of the list, usually K and V, are fetched side by side: memory serves
// two steady streams better than one or many. The fetches are spread finely over the arithmetic, because a burst would
// take all of the cache's miss buffers and stall the kernel's own loads.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/addressing.hpp>

#include <cstddef>
#include <cstdint>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// Into the L2 cache, on processors that tell the levels apart, so that the tile in use stays where it is.
HOSTATTN_INLINE void prefetch([[maybe_unused]] const std::byte* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address, 0, 2);
#endif
}

class PrefetchPlan {
 public:
  PrefetchPlan() { clear(); }

  // With nothing to fetch, a PrefetchCursor is given this object's own memory.
  void clear() {
    run_count_ = bytes_ = segment_count_ = segment_ = rate_ = 0;
    const auto* end = reinterpret_cast<const std::byte*>(&offset_ + 1);
    segments_[0] = {{end, end}, 1};
    offset_ = -1;
  }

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

  // All that was added will have been fetched when PrefetchCursors have stepped through this much work, in any unit.
  void spread_over(Index work) {
    const Index half = round_up(bytes_ / 2, kCacheLine);
    if (half == 0) return;
    pair_halves(half);
    offset_ = -segments_[0].bytes;
    rate_ = divide_up(half << kRateBits, most(work, 1));
  }

  // For an outer loop: fetches at once what this much work stands for.
  HOSTATTN_INLINE void advance(Index work);

 private:
  friend class PrefetchCursor;

  // Whole cache lines.
  struct Run {
    const std::byte* address;
    Index bytes;
  };

  // A stretch of each half. Offsets count up to its end, from -bytes.
  struct Segment {
    const std::byte* ends[2];
    Index bytes;
  };

  static constexpr Index kMaxRuns = 384;  // of an odder layout, the rest is not fetched ahead
  static constexpr int kRateBits = 24;    // the rate is in fixed point

  [[nodiscard]] HOSTATTN_INLINE Index bytes_for(Index work) const {
    return (work * rate_ + (Index{1} << kRateBits) - 1) >> kRateBits;
  }

  void add_runs(const std::byte* first, Index bytes, Repeat repeat) {
    const Index count = least(repeat.count, kMaxRuns - run_count_);
    Index total = 0;
    for (Index i = 0; i < count; ++i) {
      const std::byte* address = first + i * repeat.stride;
      const Index lead = as_index(reinterpret_cast<std::uintptr_t>(address) % kCacheLine);
      runs_[run_count_ + i] = {address - lead, round_up(lead + bytes, kCacheLine)};
      total += runs_[run_count_ + i].bytes;
    }
    run_count_ += count;
    bytes_ += total;
  }

  // Walks from the start of the list and from `half` bytes before its end. A segment stops where either run does.
  void pair_halves(Index half) {
    Index runs[2] = {0, 0};
    Index done[2] = {0, bytes_ - half};
    while (done[1] >= runs_[runs[1]].bytes) done[1] -= runs_[runs[1]++].bytes;
    while (runs[1] < run_count_) {
      Segment& segment = segments_[segment_count_++];
      segment.bytes = least(runs_[runs[0]].bytes - done[0], runs_[runs[1]].bytes - done[1]);
      HOSTATTN_UNROLL
      for (int side = 0; side < 2; ++side) {
        done[side] += segment.bytes;
        segment.ends[side] = runs_[runs[side]].address + done[side];
        if (done[side] < runs_[runs[side]].bytes) continue;
        done[side] = 0;
        ++runs[side];
      }
    }
  }

  Index run_count_ = 0;
  Index bytes_ = 0;
  Index segment_count_ = 0;
  Index segment_ = 0;  // the one being fetched
  Index offset_ = 0;   // in it
  Index rate_ = 0;     // bytes of each half for a unit of work; 0 when there is nothing left
  Run runs_[kMaxRuns];
  Segment segments_[kMaxRuns + 1];
};

// Drives a PrefetchPlan from an inner loop, with its state in registers. Each fetch stands for `work`, and moves on by
// at most a cache line in each half. Fetching a line again, or the last one for ever, is cheaper than deciding not to.
class PrefetchCursor {
 public:
  HOSTATTN_INLINE PrefetchCursor(PrefetchPlan& prefetch_plan, Index work)
      : prefetch_(prefetch_plan),
        segment_(prefetch_plan.segments_[prefetch_plan.segment_]),
        offset_(prefetch_plan.offset_),
        stride_(least(prefetch_plan.bytes_for(work), kCacheLine)) {}

  PrefetchCursor(const PrefetchCursor&) = delete;
  PrefetchCursor& operator=(const PrefetchCursor&) = delete;
  HOSTATTN_INLINE ~PrefetchCursor() { prefetch_.offset_ = offset_; }

  HOSTATTN_INLINE void fetch() {
    prefetch(segment_.ends[0] + offset_);
    prefetch(segment_.ends[1] + offset_);
    offset_ += stride_;
    if (HOSTATTN_RARELY(offset_ >= 0)) next_segment();
  }

  // How many fetches keep pace with a loop that reads this many bytes.
  static constexpr Index needed_for(Index bytes) { return divide_up(bytes, 2 * kCacheLine); }

 private:
  HOSTATTN_INLINE void next_segment() {
    if (prefetch_.segment_ + 1 < prefetch_.segment_count_) {
      segment_ = prefetch_.segments_[++prefetch_.segment_];
      offset_ -= segment_.bytes;
    } else {
      offset_ = -1;
      stride_ = prefetch_.rate_ = 0;
    }
  }

  PrefetchPlan& prefetch_;
  PrefetchPlan::Segment segment_;
  Index offset_;
  Index stride_;
};

HOSTATTN_INLINE void PrefetchPlan::advance(Index work) {
  const Index fetches = divide_up(bytes_for(work), kCacheLine);
  if (fetches == 0) return;
  PrefetchCursor cursor(*this, fetches == 1 ? work : divide_up(work, fetches));
  for (Index i = 0; i < fetches; ++i) cursor.fetch();
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
