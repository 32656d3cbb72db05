// Prefetches the rows that prefill will pack next, a few between calls of the GEMM micro-kernel. A burst would take all
// of the cache's miss buffers, and stall the kernel's own loads.

class RowPrefetcher {
 public:
  // Forgets the rows that are left.
  void clear() { next_ = count_ = 0; }

  // Rows beyond its capacity are left to the hardware, and so are those whose elements lie apart.
  void add(const RowFormat& format, Index channels, const std::byte* const* rows, Index count) {
    if (!has_dense_blocks(format)) return;
    const Repeat lines = lines_of(format, channels);
    count = least(count, kCapacity - count_);
    for (Index i = 0; i < count; ++i) rows_[count_ + i] = {rows[i], lines};
    count_ += count;
  }

  // All the rows will have been asked for after this many steps.
  void spread_over(Index steps) { per_step_ = divide_up(count_, most(steps, 1)); }

  HOSTATTN_INLINE void step() {
    for (const Index end = least(next_ + per_step_, count_); next_ < end; ++next_) {
      const Row& row = rows_[next_];
      for (Index i = 0; i < row.lines.count; ++i) prefetch(row.first + i * row.lines.stride);
    }
  }

 private:
  struct Row {
    const std::byte* first;
    Repeat lines;
  };

  static constexpr Index kCapacity = 3 * kPrefillTile;

  // An address in each cache line of a row, if the row begins at the start of one.
  static Repeat lines_of(const RowFormat& format, Index channels) {
    const Index blocks = divide_up(channels, channels_per_block(format));
    if (format.block_stride <= 0 || format.block_stride > kCacheLine) return {blocks, format.block_stride};
    return {divide_up(blocks * format.block_stride, kCacheLine), kCacheLine};
  }

  Row rows_[kCapacity];
  Index count_ = 0;
  Index next_ = 0;
  Index per_step_ = 0;
};
