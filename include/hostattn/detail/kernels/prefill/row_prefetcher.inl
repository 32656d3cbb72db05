// Prefetches the rows that prefill will pack or write next, a few between calls of the GEMM micro-kernel. A burst would
// take all of the cache's miss buffers, and stall the kernel's own loads.

// An address in each cache line of a row, if the row begins at the start of one. None if its elements lie apart.
inline Repeat cache_lines_of(const RowFormat& format, Index channels) {
  const Index blocks = has_dense_blocks(format) ? divide_up(channels, channels_per_block(format)) : 0;
  if (format.block_stride <= 0 || format.block_stride > kCacheLine) return {blocks, format.block_stride};
  return {divide_up(blocks * format.block_stride, kCacheLine), kCacheLine};
}

// On Zen 5 this was 2% faster than prefetching into the L2 cache.
HOSTATTN_INLINE void prefetch_to_l1([[maybe_unused]] const std::byte* address) {
#if defined(__GNUC__)
  __builtin_prefetch(address);
#endif
}

class RowPrefetcher {
 public:
  // Forgets the rows that are left.
  void clear() {
    next_ = end_ = runs_;
    rows_ = per_step_ = 0;
  }

  // Evenly spaced rows, each with these cache lines. Runs beyond the capacity are left to the hardware.
  HOSTATTN_INLINE void add(const std::byte* first, Repeat rows, Repeat lines) {
    if (end_ == runs_ + kCapacity) return;
    *end_++ = {first, rows, lines};
    rows_ += rows.count;
  }

  // All the rows will have been asked for after this many steps.
  void spread_over(Index steps) { per_step_ = divide_up(rows_, most(steps, 1)); }

  HOSTATTN_INLINE void step() {
    if (next_ != end_) fetch();
  }

 private:
  struct Run {
    const std::byte* first;
    Repeat rows;
    Repeat lines;  // of each row
  };

  static constexpr Index kCapacity = kMaxPrefillTile + 2 * kPanelRows;

  HOSTATTN_INLINE void fetch() {
    for (Index left = per_step_; left > 0 && next_ != end_; --left) {
      Run& run = *next_;
      for (Index i = 0; i < run.lines.count; ++i) prefetch_to_l1(run.first + i * run.lines.stride);
      if (--run.rows.count == 0) {
        ++next_;
      } else {
        run.first += run.rows.stride;
      }
    }
  }

  Run runs_[kCapacity];
  Run* next_ = runs_;
  Run* end_ = runs_;
  Index rows_ = 0;
  Index per_step_ = 0;
};
