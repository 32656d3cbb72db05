// The decode kernel, for a few rows against many keys. Each byte of the cache is read once and used a few times, so
// memory sets the pace, and the next tile is fetched meanwhile. Where heads lie side by side, as in BSND and in pages,
// a few go through each tile together, which makes the runs of bytes longer. It does not change a head's arithmetic.

// The tiles of K or of V, in a few neighbouring heads.
class DecodeTiles {
 public:
  DecodeTiles(const CacheRows& cache, Index channels, float* spare, Lookahead& lookahead)
      : cache_(cache),
        channels_(channels),
        spare_{spare, tile_stride(channels)},
        lookahead_(lookahead),
        in_place_(has_dense_blocks(cache.format()) && (kWidensInRegisters || cache.format().dtype == DType::f32)) {}

  [[nodiscard]] Index row_bytes() const {
    const DType dtype = cache_.format().dtype;
    return (dtype == DType::q8_0 ? channels_ / q8_0::kChannels : channels_) * size_of(dtype);
  }

  [[nodiscard]] bool has_heads_together() const { return cache_.head_stride() <= kDecodeTile * row_bytes(); }

  // Then a tile is many short runs of bytes, one for each block of channels.
  [[nodiscard]] bool has_blocks_apart() const { return cache_.format().block_stride >= row_bytes(); }

  void fetch_ahead(KeyRange keys, Index heads) const { lookahead_.add(cache_, channels_, keys, heads); }

  // The places round these keys repeat the nearest key's row.
  void move_to(Index start, KeyRange keys) {
    const Index first = keys.begin - start;
    cache_.locate(keys, rows_ + first);
    for (Index j = 0; j < first; ++j) rows_[j] = rows_[first];
    for (Index j = keys.end - start; j < kDecodeTile; ++j) rows_[j] = rows_[j - 1];
  }

  // `head` counts from the first.
  DecodeTile open(Index head, KeyRange places) {
    const RowFormat& format = cache_.format();
    const Index offset = head * cache_.head_stride();
    if (in_place_) return {format.dtype, rows_, offset, format.block_stride, channels_, places, &lookahead_};

    for (Index j = places.begin; j < places.end; ++j) {
      read_row(format, rows_[j] + offset, channels_, spare_[j]);
      spare_rows_[j] = reinterpret_cast<const std::byte*>(spare_[j]);
    }
    return {DType::f32, spare_rows_, 0, kNzBlock * Index{sizeof(float)}, channels_, places, &lookahead_};
  }

 private:
  CacheRows cache_;
  Index channels_;
  Matrix spare_;
  Lookahead& lookahead_;
  bool in_place_;
  const std::byte* rows_[kDecodeTile];
  const std::byte* spare_rows_[kDecodeTile];
};

// The rows of one KV head. Scores are [row][key], with keys in the lanes.
// It keeps its state in the scratch memory of its task.
class DecodeHead {
 public:
  explicit DecodeHead(const Task& task)
      : task_(task),
        mask_(task.problem->mask),
        geometry_(task.problem->geometry),
        scratch_(task.scratch),
        count_(task.stripe->rows),
        queries_{scratch_.queries, tile_stride(geometry_.head_size)},
        outputs_{scratch_.outputs, tile_stride(geometry_.value_size)},
        bias_{scratch_.bias, kDecodeTile} {}

  // Returns the keys that some row may see.
  [[nodiscard]] KeyRange start() const {
    list_rows(task_);
    MaskTensors(mask_).trim(scratch_.rows, count_);
    const std::byte* rows[kMaxPanelRows];
    locate_queries(task_, scratch_.rows, count_, rows);
    read_rows(row_format(task_.problem->q), rows, count_, geometry_.head_size, queries_);
    const Vec scale = splat(task_.problem->options.scale);
    for (Index r = 0; r < count_; ++r) {
      for (Index c = 0; c < geometry_.head_size; c += kLanes) store(queries_[r] + c, load(queries_[r] + c) * scale);
      scratch_.maxima[r] = kLowest;
      scratch_.sums[r] = 0;
    }
    clear(outputs_.data, count_ * outputs_.stride);
    return reach_of(scratch_.rows, count_).some;
  }

  // `tile` is not empty, and lies within the keys that the tiles were moved to.
  void attend(DecodeTiles& keys, DecodeTiles& values, Index head, Index start, KeyRange tile) const {
    const Cover cover = MaskTensors(mask_).read_tile(scratch_.rows, count_, start, tile, bias_);
    if (cover == Cover::hidden) return;
    constexpr Index kKeyStep = most(kLanes, 4);
    const KeyRange exact{tile.begin - start, tile.end - start};
    const KeyRange places{round_down(exact.begin, kKeyStep), round_up(exact.end, kKeyStep)};
    const Matrix scores{scratch_.scores, kDecodeTile};

    const DecodeTile key_tile = keys.open(head, places);
    for (Index r = 0; r < count_; r += group_from(r)) {
      decode_functions(key_tile.dtype, group_from(r)).score(key_tile, queries_.from_row(r), scores[r]);
    }

    if (mask_.softcap != 0) {  // all rows in one sweep; what lies between their places is never used
      Softcap(mask_.softcap).apply(scores[0] + places.begin, (count_ - 1) * kDecodeTile + length(places));
    }
    float rescale[kMaxDecodeRows];
    for (Index r = 0; r < count_; ++r) edit_scores(r, start, places, cover, scores[r]);
    for (Index r = 0; r < count_; ++r) rescale[r] = update_softmax(r, places, scores[r]);

    const DecodeTile value_tile = values.open(head, exact);
    for (Index r = 0; r < count_; r += group_from(r)) {
      decode_functions(value_tile.dtype, group_from(r)).weigh(value_tile, scores[r], rescale + r, outputs_.from_row(r));
    }
  }

  void finish() const {
    const ResultWriter results(task_);
    for (Index r = 0; r < count_; ++r) {
      results.deliver(r, {outputs_[r], scratch_.maxima[r], scratch_.sums[r]}, outputs_[r]);
    }
  }

 private:
  // Groups of nearly equal size: 3 and 3 use each load better than 4 and 2.
  [[nodiscard]] Index group_from(Index r) const {
    const Index left = count_ - r;
    return left > kDecodeRows && left < Index{2} * kDecodeRows ? (left + 1) / 2 : least(left, kDecodeRows);
  }

  // From capped scores to final scores.
  HOSTATTN_INLINE void edit_scores(Index r, Index start, KeyRange places, Cover cover, float* scores) const {
    const TaskRow& row = scratch_.rows[r];
    const bool alibi = mask_.has_slopes;
    const bool at_edge = row.keys.begin > start + places.begin || row.keys.end < start + places.end;
    if (!at_edge && !alibi && cover == Cover::plain && mask_.user_count == 0) return;

    const Vec slope = splat(alibi ? -mask_.slopes[as_size(row.query.head)] : 0);
    const Vec position = splat(place_in_tile(row.query.position, start));
    const Vec begin = splat(place_in_tile(row.keys.begin, start));
    const Vec end = splat(place_in_tile(row.keys.end, start));
    for (Index j = places.begin; j < places.end; j += kLanes) {
      Vec score = load(scores + j);
      if (alibi) score = multiply_add(slope, magnitude(position - counting_from(j)), score);
      if (cover == Cover::biased) score = add_bias(score, load(bias_[r] + j));
      if (at_edge) score = select_range(counting_from(j), begin, end, score, splat(kHidden));
      store(scores + j, score);
    }
    run_hooks(mask_, row, {start + places.begin, start + places.end}, start, scores, 1);
  }

  // Turns a row's scores into weights. Returns the factor by which its earlier weights shrink.
  [[nodiscard]] HOSTATTN_INLINE float update_softmax(Index r, KeyRange places, float* scores) const {
    const float old_max = scratch_.maxima[r];
    Vec largest = splat(old_max);
    for (Index j = places.begin; j < places.end; j += kLanes) largest = max(load(scores + j), largest);
    const float new_max = max_of_lanes(largest);

    Vec sum = zeros();
    Index j = places.begin;
    for (; j + Index{4} * kLanes <= places.end; j += Index{4} * kLanes)
      sum = sum + make_weights<4>(scores + j, new_max);
    for (; j < places.end; j += kLanes) sum = sum + make_weights<1>(scores + j, new_max);
    const float rescale = exp_of_difference(old_max, new_max);
    scratch_.maxima[r] = new_max;
    scratch_.sums[r] = scratch_.sums[r] * rescale + sum_of_lanes(sum);
    return rescale;
  }

  // In place. Returns their sum.
  template <std::size_t kVectors>
  HOSTATTN_INLINE static Vec make_weights(float* scores, float row_max) {
    Vec x[kVectors];
    HOSTATTN_UNROLL
    for (std::size_t i = 0; i < kVectors; ++i) x[i] = load(scores + i * kLanes) - splat(row_max);
    exp_nonpositive(x);
    Vec sum = zeros();
    HOSTATTN_UNROLL
    for (std::size_t i = 0; i < kVectors; ++i) {
      store(scores + i * kLanes, x[i]);
      sum = sum + x[i];
    }
    return sum;
  }

  const Task& task_;
  const MaskSpec& mask_;
  const Geometry& geometry_;
  const Scratch& scratch_;
  Index count_;
  Matrix queries_;
  Matrix outputs_;
  Matrix bias_;
};

// What is fetched ahead should stay in the L1 cache, so one head is best. But longer runs of bytes matter more, as long
// as two tiles stay in the L2 cache; and the heads of a short cache gain by sharing their set-up.
inline Index heads_at_once(const Task& task, const DecodeTiles& keys, const DecodeTiles& values, bool is_short) {
  constexpr Index kMostTileBytes = Index{256} << 10;
  if (!keys.has_heads_together() && !is_short) return 1;
  const Index fitting = kMostTileBytes / (kDecodeTile * (keys.row_bytes() + values.row_bytes()));
  return clamp(least(fitting, kMinScratchRows / task.stripe->rows), 1, task.kv_head_count);
}

// Does the first few of a task's heads, and returns how many.
inline Index decode_some_heads(const Task& task) {
  const Geometry& geometry = task.problem->geometry;
  const Index rows = task.stripe->rows;
  Lookahead lookahead;
  DecodeTiles keys(cache_rows(task, task.problem->k), geometry.head_size, task.scratch.keys, lookahead);
  DecodeTiles values(cache_rows(task, task.problem->v), geometry.value_size, task.scratch.values, lookahead);
  const bool is_short = length(task.stripe->keys) <= 2 * kDecodeTile;
  const Index heads = heads_at_once(task, keys, values, is_short);
  const Index stretch = keys.has_blocks_apart() && !keys.has_heads_together() ? 2 * kDecodeTile : kDecodeTile;

  Task tasks[kMaxHeadsPerTask];
  KeyRange reaches[kMaxHeadsPerTask];
  KeyRange reach{0, 0};
  for (Index h = 0; h < heads; ++h) {
    tasks[h] = skip_heads(task, h);
    tasks[h].scratch = skip_rows(task.scratch, geometry, h * rows);
    reaches[h] = DecodeHead(tasks[h]).start();
    reach = hull(reach, reaches[h]);
  }

  const auto look_at = [&](Index start, Index work) {
    if (is_short) return;  // it would cost more than it gains
    lookahead.clear();
    keys.fetch_ahead(intersect(reach, {start, start + stretch}), heads);
    values.fetch_ahead(intersect(reach, {start, start + stretch}), heads);
    lookahead.spread_over(work);
  };
  const Index first = round_down(reach.begin, kDecodeTile);
  look_at(first, 1);
  lookahead.advance(1);  // all at once, so that the misses overlap
  for (Index start = first, next_look = first; start < reach.end; start += kDecodeTile) {
    const KeyRange tile = intersect(reach, {start, start + kDecodeTile});
    keys.move_to(start, tile);
    values.move_to(start, tile);
    if (start == next_look) {
      next_look += stretch;
      look_at(next_look, heads * rows * stretch * (geometry.head_size + geometry.value_size));
    }
    for (Index h = 0; h < heads; ++h) {
      const KeyRange seen = intersect(tile, reaches[h]);
      if (!is_empty(seen)) DecodeHead(tasks[h]).attend(keys, values, h, start, seen);
    }
  }
  for (Index h = 0; h < heads; ++h) DecodeHead(tasks[h]).finish();
  return heads;
}

inline void decode(const Task& task) {
  for (Task rest = task; rest.kv_head_count > 0;) rest = skip_heads(rest, decode_some_heads(rest));
}
