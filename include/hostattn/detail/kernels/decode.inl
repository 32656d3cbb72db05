// The decode kernel, for a few rows against many keys. Each byte of the cache is read once and used a few times, so
// memory sets the pace. Scores are [row][key], with keys in the lanes.

// Walks K or V a tile at a time, knowing the rows of the tile after the current one.
class TileStream {
 public:
  TileStream(const CacheRows& cache, Index channels, KeyRange keys, float* spare)
      : cache_(cache),
        channels_(channels),
        keys_(keys),
        spare_{spare, tile_stride(channels)},
        in_place_(has_dense_blocks(cache.format()) && (kWidensInRegisters || cache.format().dtype == DType::f32)) {}

  [[nodiscard]] DType dtype() const { return in_place_ ? cache_.format().dtype : DType::f32; }

  // `places` may reach outside the stream's keys; there the rows repeat the nearest key's.
  DecodeTile open(Index start, KeyRange places) {
    if (next_start_ != start) locate(start, rows_[next_]);
    const std::byte** rows = rows_[next_];
    next_ = 1 - next_;
    next_start_ = start + kDecodeTile;
    const bool last = next_start_ >= keys_.end;
    if (!last) locate(next_start_, rows_[next_]);
    const std::byte* const* next_rows = last ? rows : rows_[next_];
    if (in_place_) return {rows, next_rows, cache_.format().block_stride, channels_, places};

    read_rows(cache_.format(), rows + places.begin, length(places), channels_, {spare_[places.begin], spare_.stride});
    for (Index j = places.begin; j < places.end; ++j) rows[j] = reinterpret_cast<const std::byte*>(spare_[j]);
    return {rows, rows, kNzBlock * Index{sizeof(float)}, channels_, places};
  }

 private:
  void locate(Index start, const std::byte** rows) const {
    const KeyRange keys = intersect(keys_, {start, start + kDecodeTile});
    const Index first = keys.begin - start;
    cache_.locate(keys, rows + first);
    for (Index j = 0; j < first; ++j) rows[j] = rows[first];
    for (Index j = keys.end - start; j < kDecodeTile; ++j) rows[j] = rows[j - 1];
  }

  CacheRows cache_;
  Index channels_;
  KeyRange keys_;
  Matrix spare_;
  bool in_place_;
  const std::byte* rows_[2][kDecodeTile] = {};
  int next_ = 0;
  Index next_start_ = -1;
};

class Decode {
 public:
  explicit Decode(const Task& task)
      : task_(task),
        mask_(task.problem->mask),
        geometry_(task.problem->geometry),
        scratch_(task.scratch),
        count_(task.stripe->rows),
        queries_{scratch_.queries, tile_stride(geometry_.head_size)},
        outputs_{scratch_.outputs, tile_stride(geometry_.value_size)},
        scores_{scratch_.scores, kDecodeTile},
        bias_{scratch_.bias, kDecodeTile} {}

  void run() const {
    const MaskTensors tensors(mask_);
    list_rows(task_);
    tensors.trim(scratch_.rows, count_);
    start_rows();

    const KeyRange reach = reach_of(scratch_.rows, count_).some;
    TileStream keys(cache_rows(task_, task_.problem->k), geometry_.head_size, reach, scratch_.keys);
    TileStream values(cache_rows(task_, task_.problem->v), geometry_.value_size, reach, scratch_.values);
    for (Index start = round_down(reach.begin, kDecodeTile); start < reach.end; start += kDecodeTile) {
      const KeyRange tile = intersect(reach, {start, start + kDecodeTile});
      const Cover cover = tensors.read_tile(scratch_.rows, count_, start, tile, bias_);
      if (cover != Cover::hidden) attend(keys, values, start, tile, cover);
    }

    const ResultWriter results(task_);
    for (Index r = 0; r < count_; ++r) {
      results.deliver(r, {outputs_[r], scratch_.maxima[r], scratch_.sums[r]}, outputs_[r]);
    }
  }

 private:
  static constexpr Index kKeyStep = most(kLanes, 4);

  void start_rows() const {
    const std::byte* rows[kMaxPanelRows];
    locate_queries(task_, scratch_.rows, count_, rows);
    read_rows(row_format(task_.problem->q), rows, count_, geometry_.head_size, queries_);
    clear(outputs_.data, count_ * outputs_.stride);
    for (Index r = 0; r < count_; ++r) {
      scratch_.maxima[r] = kLowest;
      scratch_.sums[r] = 0;
    }
  }

  // Groups of nearly equal size: 3 and 3 use each load better than 4 and 2.
  [[nodiscard]] Index group_from(Index r) const {
    const Index left = count_ - r;
    return left > kDecodeRows && left < Index{2} * kDecodeRows ? (left + 1) / 2 : least(left, kDecodeRows);
  }

  void attend(TileStream& keys, TileStream& values, Index start, KeyRange tile, Cover cover) const {
    const KeyRange exact{tile.begin - start, tile.end - start};
    const KeyRange places{round_down(exact.begin, kKeyStep), round_up(exact.end, kKeyStep)};

    const DecodeTile key_tile = keys.open(start, places);
    for (Index r = 0; r < count_; r += group_from(r)) {
      decode_functions(keys.dtype(), group_from(r))
          .score(key_tile, {queries_[r], queries_.stride}, {scores_[r], scores_.stride});
    }

    float rescale[kMaxPanelRows];
    for (Index r = 0; r < count_; ++r) edit_scores(r, start, places, cover);
    for (Index r = 0; r < count_; ++r) rescale[r] = update_softmax(r, places);

    const DecodeTile value_tile = values.open(start, exact);
    for (Index r = 0; r < count_; r += group_from(r)) {
      decode_functions(values.dtype(), group_from(r))
          .weigh(value_tile, {scores_[r], scores_.stride}, rescale + r, {outputs_[r], outputs_.stride});
    }
  }

  // From dot products to final scores.
  void edit_scores(Index r, Index start, KeyRange places, Cover cover) const {
    const TaskRow& row = scratch_.rows[r];
    const Softcap softcap(mask_.softcap);
    const Vec scale = splat(task_.problem->options.scale);
    const Vec slope = splat(mask_.has_slopes ? -mask_.slopes[as_size(row.query.head)] : 0);
    const Vec position = splat(place_in_tile(row.query.position, start));
    const Vec begin = splat(place_in_tile(row.keys.begin, start));
    const Vec end = splat(place_in_tile(row.keys.end, start));
    const bool alibi = mask_.has_slopes;
    const bool at_edge = row.keys.begin > start + places.begin || row.keys.end < start + places.end;
    for (Index j = places.begin; j < places.end; j += kLanes) {
      Vec score = load(scores_[r] + j) * scale;
      if (softcap.cap != 0) score = softcap(score);
      if (alibi) score = multiply_add(slope, magnitude(position - counting_from(j)), score);
      if (cover == Cover::biased) score = add_bias(score, load(bias_[r] + j));
      if (at_edge) score = select_range(counting_from(j), begin, end, score, splat(kHidden));
      store(scores_[r] + j, score);
    }
    if (mask_.user_count != 0) run_hooks(mask_, row, {start + places.begin, start + places.end}, start, scores_[r], 1);
  }

  // Turns a row's scores into weights. Returns the factor by which its earlier weights shrink.
  [[nodiscard]] float update_softmax(Index r, KeyRange places) const {
    float* scores = scores_[r];
    const float old_max = scratch_.maxima[r];
    Vec largest = splat(old_max);
    for (Index j = places.begin; j < places.end; j += kLanes) largest = max(load(scores + j), largest);
    const float new_max = max_of_lanes(largest);

    Vec sum = zeros();
    for (Index j = places.begin; j < places.end; j += kLanes) {
      const Vec weights = exp_nonpositive(load(scores + j) - splat(new_max));
      store(scores + j, weights);
      sum = sum + weights;
    }
    const float rescale = new_max == old_max ? 1 : exp_of_difference(old_max, new_max);
    scratch_.maxima[r] = new_max;
    scratch_.sums[r] = scratch_.sums[r] * rescale + sum_of_lanes(sum);
    return rescale;
  }

  const Task& task_;
  const MaskSpec& mask_;
  const Geometry& geometry_;
  const Scratch& scratch_;
  Index count_;
  Matrix queries_;
  Matrix outputs_;
  Matrix scores_;
  Matrix bias_;
};

inline void decode(const Task& task) { Decode(task).run(); }
