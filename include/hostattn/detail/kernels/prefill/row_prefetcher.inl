// Prefetches the rows that prefill will pack or write next, a few cache lines between calls of the GEMM micro-kernel. A
// burst would take all of the cache's miss buffers, and stall the kernel's own loads.

// An address in each cache line that these evenly spaced pieces touch, if the first begins at the start of one.
HOSTATTN_INLINE Repeat cache_lines_of(Repeat pieces) {
  if (pieces.count == 1 || pieces.stride <= 0 || pieces.stride >= kCacheLine) return pieces;
  return {divide_up(pieces.count * pieces.stride, kCacheLine), kCacheLine};
}

// The same for a row. None if its elements lie apart.
inline Repeat cache_lines_of(const RowFormat& format, Index channels) {
  const Index blocks = has_dense_blocks(format) ? divide_up(channels, channels_per_block(format)) : 0;
  return cache_lines_of({blocks, format.block_stride});
}

HOSTATTN_INLINE void prefetch_lines(const std::byte* first, Repeat lines) {
  for (Index i = 0; i < lines.count; ++i) prefetch(first + i * lines.stride);
}

class RowPrefetcher {
 public:
  // Forgets the lines that are left.
  void clear() {
    next_ = end_ = runs_;
    lines_ = per_step_ = 0;
  }

  // Evenly spaced rows, each with these cache lines.
  void add(const std::byte* first, Repeat rows, Repeat lines) {
    if (rows.count == 1) return add_run(first, lines);
    if (lines.stride == kCacheLine && rows.stride > 0 && rows.stride <= lines.count * kCacheLine) {  // they touch
      return add_run(first, {divide_up(rows.count * rows.stride, kCacheLine), kCacheLine});
    }
    for (Index i = 0; i < lines.count; ++i) add_run(first + i * lines.stride, cache_lines_of(rows));
  }

  // All the lines will have been asked for after this many steps.
  void spread_over(Index steps) { per_step_ = divide_up(lines_, most(steps, 1)); }

  HOSTATTN_INLINE void step() {
    for (Index left = per_step_; left > 0 && next_ != end_;) {
      Run& run = *next_;
      const Index count = least(left, run.lines.count);
      prefetch_lines(run.first, {count, run.lines.stride});
      left -= count;
      run.lines.count -= count;
      if (run.lines.count == 0) {
        ++next_;
      } else {
        run.first += count * run.lines.stride;
      }
    }
  }

 private:
  struct Run {
    const std::byte* first;
    Repeat lines;  // that are left
  };

  static constexpr Index kCapacity = kMaxPrefillTile + 2 * kPanelRows;

  // Runs beyond the capacity are left to the hardware.
  HOSTATTN_INLINE void add_run(const std::byte* first, Repeat lines) {
    if (end_ == runs_ + kCapacity) return;
    *end_++ = {first, lines};
    lines_ += lines.count;
  }

  Run runs_[kCapacity];
  Run* next_ = runs_;
  Run* end_ = runs_;
  Index lines_ = 0;
  Index per_step_ = 0;
};
