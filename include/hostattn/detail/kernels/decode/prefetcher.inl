// Asks for later keys and values, in address order, while the products run on the present ones.
//
// A core has only so many misses in flight, so a moment without requests is bandwidth lost for good, and a burst stalls
// the loop's own loads. Each inner loop therefore takes a few addresses from a list in every step. The two halves of
// the list, usually K and V, go side by side, since memory serves two steady streams better than one or many.
class Prefetcher {
  static constexpr int kRateBits = 24;  // `credit_` and `rate_` are in fixed point

 public:
  static constexpr Index kPiece = 2 * kCacheLine;  // the bytes at each address of the list
  static constexpr Index kCapacity = 2048;         // addresses; any beyond are left to the hardware
  static constexpr Index kStorage = kCapacity + 8;

  explicit Prefetcher(std::uintptr_t* storage) : list_(storage), next_(storage) {}

  // Asks at once for whatever the steps have not reached, and empties the list.
  HOSTATTN_INLINE void finish() {
    rewind();
    count_ = half_ = rate_ = 0;
  }

  [[nodiscard]] Index count() const { return count_; }

  // Lists the same runs again, further on: those of the first `split` entries by one distance, and the rest by another.
  HOSTATTN_INLINE void shift(Index split, Index first_bytes, Index second_bytes) {
    rewind();
    shift_entries(list_, split, first_bytes);
    shift_entries(list_ + split, 2 * half_ - split, second_bytes);
  }

  HOSTATTN_INLINE void add(const std::byte* first, Index bytes) {
    const Index lead = as_index(reinterpret_cast<std::uintptr_t>(first) % kCacheLine);
    const std::uintptr_t begin = reinterpret_cast<std::uintptr_t>(first) - as_size(lead);
    const Index whole_lines = round_up(lead + bytes, kCacheLine);
    const Index count = divide_up(whole_lines, kPiece);
    if (count_ + count > kCapacity) return;
    static constexpr std::uintptr_t kOffsets[kTogether] = {0,          kPiece,     2 * kPiece, 3 * kPiece,
                                                           4 * kPiece, 5 * kPiece, 6 * kPiece, 7 * kPiece};
    std::uintptr_t* to = list_ + count_;
    for (Index i = 0; i < count; i += kTogether) {
      const std::uintptr_t address = begin + as_size(i * kPiece);
      HOSTATTN_NO_UNROLL  // so that it is vectorised
      for (Index j = 0; j < kTogether; ++j) to[i + j] = address + kOffsets[j];
    }
    to[count - 1] = begin + as_size(most(whole_lines - kPiece, 0));  // so that it ends with the run
    count_ += count;
  }

  // Adds runs of `bytes` along three axes. An axis that continues a run joins it.
  HOSTATTN_INLINE void add(const std::byte* first, Index bytes, Repeat pieces, Repeat tokens, Repeat heads) {
    join(bytes, tokens);
    join(bytes, pieces);
    join(bytes, heads);
    join(bytes, tokens);
    for (Index head = 0; head < heads.count; ++head) {
      for (Index i = 0; i < pieces.count && count_ < kCapacity; ++i) {
        const std::byte* start = first + (head * heads.stride + i * pieces.stride);
        for (Index token = 0; token < tokens.count; ++token) add(start + token * tokens.stride, bytes);
      }
    }
  }

  // The list will have been asked for when cursors have stepped through this much work, in any unit. They must not
  // step through more before `finish`.
  HOSTATTN_INLINE void spread_over(Index work) {
    half_ = (count_ + 1) >> 1;
    if (count_ != 0) list_[count_] = list_[count_ - 1];
    rate_ = (half_ << kRateBits) / work;
  }

  // For a loop that reads about kBytes of the cache in each step, which stands for `work`.
  template <Index kBytes>
  class Cursor {
   public:
    HOSTATTN_INLINE Cursor(Prefetcher& owner, Index work)
        : owner_(owner),
          next_(owner.next_),
          half_(owner.half_),
          credit_(owner.credit_),
          stride_(least(owner.rate_ * work, kCost)) {}

    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;

    HOSTATTN_INLINE ~Cursor() {
      owner_.next_ = next_;
      owner_.credit_ = credit_;
    }

    HOSTATTN_INLINE void step() {
      credit_ += stride_;
      if (credit_ <= 0) return;
      HOSTATTN_UNROLL
      for (Index i = 0; i < kPieces; ++i) fetch(next_ + i, half_);
      next_ += kPieces;
      credit_ -= kCost;
    }

   private:
    static constexpr Index kPieces = clamp(kBytes / (2 * kPiece), 1, 4);  // of each half
    static constexpr Index kCost = kPieces << kRateBits;

    Prefetcher& owner_;
    const std::uintptr_t* next_;
    Index half_;
    Index credit_;
    Index stride_;
  };

 private:
  static constexpr Index kTogether = 8;

  HOSTATTN_INLINE void rewind() {
    for (; next_ < list_ + half_; ++next_) fetch(next_, half_);
    next_ = list_;
    credit_ = 0;
  }

  HOSTATTN_INLINE static void shift_entries(std::uintptr_t* entries, Index count, Index bytes) {
    for (; count >= kTogether; count -= kTogether, entries += kTogether) {
      HOSTATTN_NO_UNROLL  // so that it is vectorised
      for (Index i = 0; i < kTogether; ++i) entries[i] += as_size(bytes);
    }
    for (Index i = 0; i < count; ++i) entries[i] += as_size(bytes);
  }

  HOSTATTN_INLINE static void join(Index& bytes, Repeat& axis) {
    if (axis.stride != bytes) return;
    bytes *= axis.count;
    axis.count = 1;
  }

  HOSTATTN_INLINE static void fetch(const std::uintptr_t* entry, Index half) {
    const std::uintptr_t addresses[] = {entry[0], entry[half]};
    HOSTATTN_UNROLL
    for (std::uintptr_t i = 0; i < 2 * kPiece / kCacheLine; ++i) {
      prefetch(reinterpret_cast<const std::byte*>(addresses[i % 2] + i / 2 * kCacheLine));
    }
  }

  std::uintptr_t* list_;
  const std::uintptr_t* next_;  // in the first half
  Index count_ = 0;
  Index half_ = 0;
  Index credit_ = 0;  // entries that are due, less those that have been asked for
  Index rate_ = 0;    // entries of each half for a unit of work
};
