// The decode kernel, for a few rows against many keys. Each byte of the cache is read once and used a few times, so
// memory sets the pace, and the next tile is fetched meanwhile. Where heads lie side by side, as in BSND and in pages,
// a few go through each tile together, which makes the runs of bytes longer. It does not change a head's arithmetic.

// The tiles of K or of V, in a few neighbouring heads.
class DecodeTiles {
 public:
  DecodeTiles(const CacheRows& cache, Index channels, float* spare, PrefetchPlan& prefetch_plan)
      : cache_(cache),
        channels_(channels),
        spare_{spare, tile_stride(channels)},
        prefetch_(prefetch_plan),
        in_place_(has_dense_blocks(cache.format()) && (kWidensInRegisters || cache.format().dtype == DType::f32)) {}

  [[nodiscard]] Index row_bytes() const {
    const DType dtype = cache_.format().dtype;
    return (dtype == DType::q8_0 ? channels_ / q8_0::kChannels : channels_) * size_of(dtype);
  }

  [[nodiscard]] bool has_heads_together() const { return cache_.head_stride() <= kDecodeTile * row_bytes(); }

  // Then a tile is many short runs of bytes, one for each block of channels.
  [[nodiscard]] bool has_blocks_apart() const { return cache_.format().block_stride >= row_bytes(); }

  void fetch_ahead(KeyRange keys, Index heads) const { prefetch_.add(cache_, channels_, keys, heads); }

  // The places round these keys repeat the nearest key's row.
  void move_to(Index start, KeyRange keys) {
    const Index first = keys.begin - start;
    cache_.locate(keys, rows_ + first);
    for (Index j = 0; j < first; ++j) rows_[j] = rows_[first];
    for (Index j = keys.end - start; j < kDecodeTile; ++j) rows_[j] = rows_[j - 1];
  }

  // `head` counts from the first.
  DecodeTile open(Index head, KeyRange indices) {
    const RowFormat& format = cache_.format();
    const Index offset = head * cache_.head_stride();
    if (in_place_) return {format.dtype, rows_, offset, format.block_stride, channels_, indices, &prefetch_};

    for (Index j = indices.begin; j < indices.end; ++j) {
      read_row(format, rows_[j] + offset, channels_, spare_[j]);
      spare_rows_[j] = reinterpret_cast<const std::byte*>(spare_[j]);
    }
    return {DType::f32, spare_rows_, 0, kNzBlock * Index{sizeof(float)}, channels_, indices, &prefetch_};
  }

 private:
  CacheRows cache_;
  Index channels_;
  Matrix spare_;
  PrefetchPlan& prefetch_;
  bool in_place_;
  const std::byte* rows_[kDecodeTile];
  const std::byte* spare_rows_[kDecodeTile];
};

// The rows of one KV head. Scores are [row][key], with keys in the lanes.
// It keeps its state in the scratch memory of its task.
class DecodeHead {
 public:
  DecodeHead(const Task& task, const DecodeScratch& scratch)
      : task_(task),
        mask_(task.problem->mask),
        geometry_(task.problem->geometry),
        scratch_(scratch),
        count_(task.item->rows),
        queries_{scratch_.queries, tile_stride(geometry_.head_size)},
        outputs_{scratch_.outputs, tile_stride(geometry_.value_size)},
        bias_{scratch_.bias, kDecodeTile} {}

  // Returns the keys that some row may see.
  [[nodiscard]] KeyRange start() const {
    list_rows(task_, scratch_.rows);
    MaskTensors(mask_).trim(scratch_.rows, count_);
    const std::byte* rows[kMaxDecodeRows];
    locate_queries(task_, scratch_.rows, count_, rows);
    read_rows(row_format(task_.problem->q), rows, count_, geometry_.head_size, queries_);
    const Vec scale = splat(task_.problem->options.scale);
    for (Index r = 0; r < count_; ++r) {
      for (Index c = 0; c < geometry_.head_size; c += kLanes) store(queries_[r] + c, load(queries_[r] + c) * scale);
      scratch_.row_max[r] = kLowest;
      scratch_.row_sum[r] = 0;
    }
    clear(outputs_.data, count_ * outputs_.stride);
    return kv_ranges_of(scratch_.rows, count_).some;
  }

  // `tile` is not empty, and lies within the keys that the tiles were moved to.
  void attend(DecodeTiles& keys, DecodeTiles& values, Index head, Index start, KeyRange tile) const {
    const TileMask tile_mask = MaskTensors(mask_).read_tile(scratch_.rows, count_, start, tile, bias_);
    if (tile_mask == TileMask::skip) return;
    constexpr Index kKeyStep = most(kLanes, 4);
    const KeyRange exact{tile.begin - start, tile.end - start};
    const KeyRange indices{round_down(exact.begin, kKeyStep), round_up(exact.end, kKeyStep)};
    const Matrix scores{scratch_.scores, kDecodeTile};

    const DecodeTile key_tile = keys.open(head, indices);
    for (Index r = 0; r < count_; r += group_from(r)) {
      decode_functions(key_tile.dtype, group_from(r)).qk(key_tile, queries_.from_row(r), scores[r]);
    }

    if (mask_.softcap != 0) {  // all rows in one sweep; what lies between their indices is never used
      Softcap(mask_.softcap).apply(scores[0] + indices.begin, (count_ - 1) * kDecodeTile + length(indices));
    }
    float rescale[kMaxDecodeRows];
    for (Index r = 0; r < count_; ++r)
      edit_row_scores(mask_, scratch_.rows[r], start, indices, tile_mask, bias_[r], scores[r]);
    for (Index r = 0; r < count_; ++r) rescale[r] = update_softmax(r, indices, scores[r]);

    const DecodeTile value_tile = values.open(head, exact);
    for (Index r = 0; r < count_; r += group_from(r)) {
      decode_functions(value_tile.dtype, group_from(r)).pv(value_tile, scores[r], rescale + r, outputs_.from_row(r));
    }
  }

  void finish() const {
    const ResultWriter results(task_);
    for (Index r = 0; r < count_; ++r) {
      results.deliver(r, scratch_.rows[r].query, {outputs_[r], scratch_.row_max[r], scratch_.row_sum[r]}, outputs_[r]);
    }
  }

 private:
  // Groups of nearly equal size: 3 and 3 use each load better than 4 and 2.
  [[nodiscard]] Index group_from(Index r) const {
    const Index left = count_ - r;
    return left > kDecodeRows && left < Index{2} * kDecodeRows ? (left + 1) / 2 : least(left, kDecodeRows);
  }

  // Turns a row's scores into weights. Returns the factor by which its earlier weights shrink.
  [[nodiscard]] HOSTATTN_INLINE float update_softmax(Index r, KeyRange indices, float* scores) const {
    const float old_max = scratch_.row_max[r];
    Vec largest = splat(old_max);
    for (Index j = indices.begin; j < indices.end; j += kLanes) largest = max(load(scores + j), largest);
    const float new_max = max_of_lanes(largest);

    Vec sum = zeros();
    Index j = indices.begin;
    for (; j + Index{4} * kLanes <= indices.end; j += Index{4} * kLanes)
      sum = sum + make_weights<4>(scores + j, new_max);
    for (; j < indices.end; j += kLanes) sum = sum + make_weights<1>(scores + j, new_max);
    const float rescale = exp_of_difference(old_max, new_max);
    scratch_.row_max[r] = new_max;
    scratch_.row_sum[r] = scratch_.row_sum[r] * rescale + sum_of_lanes(sum);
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
  const DecodeScratch& scratch_;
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
  return clamp(least(fitting, kMinScratchRows / task.item->rows), 1, task.kv_head_count);
}

// Does the first few of a task's heads, and returns how many.
inline Index decode_some_heads(const Task& task) {
  const Geometry& geometry = task.problem->geometry;
  const Index rows = task.item->rows;
  Arena arena(task.scratch);
  const DecodeScratch scratch = lay_out_decode_scratch(arena, geometry);
  PrefetchPlan prefetch_plan;
  DecodeTiles keys(cache_rows(task, task.problem->k), geometry.head_size, scratch.keys, prefetch_plan);
  DecodeTiles values(cache_rows(task, task.problem->v), geometry.value_size, scratch.values, prefetch_plan);
  const bool is_short = length(task.item->keys) <= 2 * kDecodeTile;
  const Index heads = heads_at_once(task, keys, values, is_short);
  const Index stretch = keys.has_blocks_apart() && !keys.has_heads_together() ? 2 * kDecodeTile : kDecodeTile;

  Task tasks[kMaxHeadsPerTask];
  DecodeScratch scratches[kMaxHeadsPerTask];
  KeyRange kv_ranges[kMaxHeadsPerTask];
  KeyRange kv_range{0, 0};
  for (Index h = 0; h < heads; ++h) {
    tasks[h] = skip_heads(task, h);
    scratches[h] = skip_rows(scratch, geometry, h * rows);
    kv_ranges[h] = DecodeHead(tasks[h], scratches[h]).start();
    kv_range = hull(kv_range, kv_ranges[h]);
  }

  const auto look_at = [&](Index start, Index work) {
    if (is_short) return;  // it would cost more than it gains
    prefetch_plan.clear();
    keys.fetch_ahead(intersect(kv_range, {start, start + stretch}), heads);
    values.fetch_ahead(intersect(kv_range, {start, start + stretch}), heads);
    prefetch_plan.spread_over(work);
  };
  const Index first = round_down(kv_range.begin, kDecodeTile);
  look_at(first, 1);
  prefetch_plan.advance(1);  // all at once, so that the misses overlap
  for (Index start = first, next_look = first; start < kv_range.end; start += kDecodeTile) {
    const KeyRange tile = intersect(kv_range, {start, start + kDecodeTile});
    keys.move_to(start, tile);
    values.move_to(start, tile);
    if (start == next_look) {
      next_look += stretch;
      look_at(next_look, heads * rows * stretch * (geometry.head_size + geometry.value_size));
    }
    for (Index h = 0; h < heads; ++h) {
      const KeyRange seen = intersect(tile, kv_ranges[h]);
      if (!is_empty(seen)) DecodeHead(tasks[h], scratches[h]).attend(keys, values, h, start, seen);
    }
  }
  for (Index h = 0; h < heads; ++h) DecodeHead(tasks[h], scratches[h]).finish();
  return heads;
}

inline void decode(const Task& task) {
  for (Task rest = task; rest.kv_head_count > 0;) rest = skip_heads(rest, decode_some_heads(rest));
}

// The prefill kernel pays to pack each tile, and for whole vectors of rows. So the decode kernel takes the lowest
// counts, and those that would leave too many lanes empty. The percentages were measured on Zen 3 and Zen 4.
inline bool decode_is_faster(const Problem& problem, Index rows) {
  constexpr Index kRowStep = most(kLanes, 8);
  constexpr Index kF32Percent = kRowStep == 16 ? 75 : 85;
  const Index break_even_percent = problem.kernels.prefill->compute == Compute::f32 ? kF32Percent : 60;
  return rows <= 8 || 100 * rows <= break_even_percent * round_up(rows, kRowStep);
}

inline Compute decode_compute(const Problem& /*problem*/) { return Compute::f32; }

inline constexpr DecodeKernel kDecodeKernel{kDecodeTile,    kMaxDecodeRows,       decode_is_faster,
                                            decode_compute, decode_scratch_bytes, decode};
