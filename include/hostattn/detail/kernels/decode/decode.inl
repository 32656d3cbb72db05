// The decode kernel, for a few rows against many keys. Each byte of the cache is read once and used a few times, so
// memory sets the pace, and later keys are prefetched all the while. docs/decode.md has the design.

// Attention for the first few of a task's KV heads. Where heads lie side by side, as in BSND and in most pages, they go
// through each tile together, which makes the runs of bytes longer. That does not change a head's arithmetic.
class Decode {
 public:
  // `heads_done` of the task's heads came before these, over the same keys.
  Decode(const Task& task, Index heads_done, const DecodeScratch& scratch)
      : task_(task),
        heads_done_(heads_done),
        mask_(task.problem->mask),
        rows_(scratch.state.rows),
        keys_(task, task.problem->k, task.problem->geometry.head_size, scratch),
        values_(task, task.problem->v, task.problem->geometry.value_size, scratch),
        ahead_(*scratch.prefetch_list),
        prefetches_(mask_.key_list == nullptr ? !is_short(task)
                                              : keys_.has_scattered_rows() && values_.has_scattered_rows()),
        head_count_(count_joint_heads()) {
    for (Index h = 0; h < head_count_; ++h) heads_[h] = DecodeHead(task, h, scratch, keys_, values_);
  }

  // Returns how many heads it computed.
  Index run() {
    walk(0, head_count_, HiddenValues::multiplied);
    for (Index h = 0; h < head_count_; ++h) {
      if (HOSTATTN_RARELY(!heads_[h].has_finite_outputs())) {
        heads_[h].reset();
        walk(h, h + 1, HiddenValues::replaced);
      }
      heads_[h].finish();
    }
    return head_count_;
  }

 private:
  // These were measured on Zen 4 and Zen 5.
  static constexpr Index kShortCache = 128;          // keys; prefetching so few costs more than it gains
  static constexpr Index kPrefetchDistance = 16384;  // bytes of K and V together
  static constexpr Index kShortestRun = 4096;        // bytes that memory serves at full speed
  static constexpr Index kMostSpanBytes = 131072;    // of K and V that are listed at once

  // A narrow window in a long context counts as short too.
  static bool is_short(const Task& task) {
    const Query last = make_query(*task.problem, task.item->sequence, task.sequence, 0, task.sequence.q_len - 1);
    return length(window_keys(task.problem->mask, last)) <= kShortCache;
  }

  [[nodiscard]] Index tile_bytes() const { return kDecodeTile * (keys_.bytes_per_key() + values_.bytes_per_key()); }

  // The heads of a short cache gain by sharing their set-up, wherever they lie.
  [[nodiscard]] Index count_joint_heads() const {
    if (!is_short(task_) && !keys_.has_heads_together() && !values_.has_heads_together()) return 1;
    return clamp(least(kMostSpanBytes / tile_bytes(), kMaxJointRows / task_.item->rows), 1,
                 least(task_.kv_head_count, kMaxHeadsPerTask));
  }

  // The keys that are prefetched as one list of runs. It is a tile, or several if one would make only short runs.
  [[nodiscard]] Index prefetch_span() const {
    const Index run = least(keys_.run_bytes(), values_.run_bytes());
    Index tiles = 1;
    while (tiles * run < kShortestRun && 2 * tiles * head_count_ * tile_bytes() <= kMostSpanBytes) tiles *= 2;
    return tiles * kDecodeTile;
  }

  // With 16 lanes, a single row reads each product's tile in address order, as fast as memory delivers it. Asking in
  // that same order, and not far ahead, is then 5 to 10% faster on Zen 4. It is as much slower for groups of rows, and
  // 12% slower with AVX2 on Zen 3.
  [[nodiscard]] bool streams() const { return kLanes == kNzBlock && task_.item->rows == 1; }

  [[nodiscard]] Prefetcher::Order prefetch_order() const {
    return streams() ? Prefetcher::Order::as_listed : Prefetcher::Order::side_by_side;
  }

  // In keys. For groups it is at least a span, since QK's first group reads all of a tile early in the tile's time.
  [[nodiscard]] Index prefetch_distance(Index span) const {
    const Index keys = round_up(kPrefetchDistance * kDecodeTile / tile_bytes(), 16);
    const Index fewest = streams() ? kDecodeTile / 2 : kDecodeTile;
    return span == kDecodeTile && head_count_ == 1 ? clamp(keys, fewest, 4 * kDecodeTile) : span;
  }

  // The first keys of `within` that some row sees, up to a multiple of `step`.
  [[nodiscard]] HOSTATTN_INLINE KeyRange next_keys(KeyRange within, Index step) const {
    return is_empty(within) ? within : next_tile_keys(mask_, rows_, head_count_ * task_.item->rows, within, step);
  }

  // What this thread reads after `keys`, as far as the rows see it: the same keys in the task's next heads, or else the
  // next chunk in its first.
  [[nodiscard]] HeadKeys sequel_of(KeyRange keys) const {
    const Index heads_left = task_.kv_head_count - head_count_;
    if (mask_.has_gaps) return {};
    if (heads_left > 0) return {head_count_, least(heads_left, head_count_), keys};
    if (keys.end != task_.item->keys.end) return {};
    const Index end = least(visible_keys(mask_, rows_[task_.item->rows - 1].query).end, task_.prefetch_end);
    return {-heads_done_, head_count_, {keys.end, end}};
  }

  // Lists the bytes of a span of keys, to be asked for during this much work. What is left of the last list goes first.
  // Where the span reaches past `keys`, it goes on into their sequel.
  HOSTATTN_INLINE void plan_prefetch(KeyRange span, KeyRange keys, Index work) {
    const Index key_bytes = keys_.token_stride() * (span.begin - listed_.begin);
    const Index value_bytes = values_.token_stride() * (span.begin - listed_.begin);
    const bool has_same_shape =
        key_bytes != 0 && value_bytes != 0 && span.end <= keys.end && length(span) == length(listed_);
    listed_ = span;
    if (has_same_shape) return ahead_.shift(key_bytes, value_bytes);
    list_anew(span, keys, work);
  }

  HOSTATTN_NOINLINE void list_anew(KeyRange span, KeyRange keys, Index work) {
    ahead_.finish();
    const HeadKeys own{0, head_count_, next_keys(intersect(span, keys), kMaxExtent)};
    HeadKeys sequel = span.end > keys.end ? sequel_of(keys) : HeadKeys{};
    const Index step = sequel.keys.begin - keys.end;
    sequel.keys = intersect(sequel.keys, {span.begin + step, span.end + step});
    if (mask_.key_list != nullptr) {
      for (const HeadKeys& part : {own, sequel}) TileReader::list_rows(keys_, values_, part, ahead_);
      return ahead_.start_rows(work);
    }
    for (const HeadKeys& part : {own, sequel}) keys_.list_bytes(part, ahead_);
    const Index key_runs = ahead_.run_count();
    for (const HeadKeys& part : {own, sequel}) values_.list_bytes(part, ahead_);
    if (key_runs != 0) ahead_.start(prefetch_order(), key_runs, work);
  }

  HOSTATTN_NOINLINE void walk(Index first_head, Index end_head, HiddenValues hidden) {
    KeyRange keys{0, 0};
    for (Index h = first_head; h < end_head; ++h) keys = hull(keys, heads_[h].keys());

    const Index rows = task_.item->rows;
    const Index span = prefetch_span();
    const Index distance = prefetch_distance(span);
    const Index work = span / kDecodeTile * (end_head - first_head) * (keys_.work(rows) + values_.work(rows));
    const bool prefetches = prefetches_ && hidden == HiddenValues::multiplied;
    Index unlisted = keys.begin;
    if (!mask_.has_gaps && mask_.key_list == nullptr) {
      keys_.survey(keys);
      values_.survey(keys);
    }

    for (KeyRange tile = next_keys(keys, kDecodeTile); !is_empty(tile);) {
      const Index start = round_down(tile.begin, kDecodeTile);
      // At the start, and after a gap, this first lists the keys before `distance`, which are then asked for at once.
      while (unlisted <= start + distance && prefetches) {
        const Index end = start + distance + (unlisted < start + distance ? 0 : span);
        plan_prefetch({most(unlisted, tile.begin), end}, keys, work);
        unlisted = end;
      }
      keys_.move_to(start, tile);
      values_.move_to(start, tile);
      for (Index h = first_head; h < end_head; ++h) heads_[h].attend(start, tile, hidden, ahead_);
      tile = next_keys({start + kDecodeTile, keys.end}, kDecodeTile);
    }
    ahead_.finish();
  }

  const Task& task_;
  Index heads_done_;
  const MaskSpec& mask_;
  const TaskRow* rows_;  // of all the heads
  TileReader keys_;
  TileReader values_;
  Prefetcher ahead_;
  KeyRange listed_{};  // the keys in its list
  bool prefetches_;    // not a short cache, but any list whose rows are in one piece, as hardware cannot foresee it
  Index head_count_;
  DecodeHead heads_[kMaxHeadsPerTask];
};

inline void decode(const Task& task) {
  Arena arena(task.scratch);
  const DecodeScratch scratch = lay_out_decode_scratch(arena, task.problem->geometry, task.item->rows);
  for (Index done = 0; done < task.kv_head_count;) {
    const Task rest = skip_heads(task, done);
    done += Decode(rest, done, scratch).run();
  }
}

inline constexpr DecodeKernel kDecodeKernel{kDecodeTile,    kMaxDecodeRows,       decode_is_faster,
                                            decode_compute, decode_scratch_bytes, decode};
