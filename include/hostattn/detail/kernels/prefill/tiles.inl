// Prefill's tiles of K and V: it packs the present ones for the Gemm, and says what to fetch next.
// A place is a key's offset in its tile.

// The words in a row of Q or K.
inline Index depth_of(const Geometry& geometry) {
  return round_up(divide_up(geometry.head_size, Gemm::kPack), Gemm::kDepthStep);
}

// The places of these keys, widened to whole steps: keys are the height of one product and the depth of the other.
inline KeyRange indices_of(KeyRange keys, Index start) {
  constexpr Index kKeyStep = most(Gemm::kHeightStep, Index{Gemm::kPack} * Gemm::kDepthStep);
  static_assert(kPrefillTile % kKeyStep == 0 && kKeyStep % 2 == 0);
  return {round_down(keys.begin - start, kKeyStep), round_up(keys.end - start, kKeyStep)};
}

class PrefillTiles {
 public:
  // `reach` is the keys that some row of the task may see.
  PrefillTiles(const Task& task, const Scratch& scratch, KeyRange kv_range, PrefetchPlan& prefetch_plan)
      : task_(task),
        scratch_(scratch),
        geometry_(task.problem->geometry),
        keys_(cache_rows(task, task.problem->k)),
        values_(cache_rows(task, task.problem->v)),
        kv_range_(kv_range),
        prefetch_(prefetch_plan) {}

  void move_to(Index start) {
    if (start == start_) return;
    start_ = start;
    load();
    look_beyond();
  }

  // [key][channel]
  [[nodiscard]] AOperand keys_from(Index place) const { return key_tile_.from(place - first_place_, 0); }

  // [channel][key]
  [[nodiscard]] AOperand values_from(Index place) const {
    return value_tile_.from(0, (place - first_place_) / Gemm::kPack);
  }

 private:
  [[nodiscard]] KeyRange reach_in_tile(Index start) const {
    return intersect(kv_range_, {start, start + kPrefillTile});
  }

  // Keys that only pad the tile are never read. Their values are zeros, and their scores are hidden whatever they are.
  void load() {
    const Scratch& scratch = scratch_;
    const KeyRange keys = reach_in_tile(start_);
    const KeyRange loaded{keys.begin - start_, keys.end - start_};
    const KeyRange padded = indices_of(keys, start_);
    const bool in_place = Gemm::kPack == 1 && length(padded) == length(loaded);
    const std::byte* rows[kPrefillTile];
    first_place_ = padded.begin;

    if (const float* dense = in_place ? keys_.dense_floats(keys, geometry_.head_size) : nullptr) {
      key_tile_ = {dense, geometry_.head_size, 1};
    } else {
      const Matrix tile{scratch.keys, tile_stride(depth_of(geometry_))};
      keys_.locate(keys, rows);
      Packer::pack_rows(keys_.format(), rows, length(keys), geometry_.head_size, tile.from_row(loaded.begin));
      key_tile_ = {tile[padded.begin], tile.stride, 1};
    }

    const bool whole_blocks = geometry_.value_size % Gemm::kHeightStep == 0;
    if (const float* dense = in_place && whole_blocks ? values_.dense_floats(keys, geometry_.value_size) : nullptr) {
      value_tile_ = {dense, 1, geometry_.value_size};
    } else {
      values_.locate(keys, rows + loaded.begin);
      Packer::pack_values(values_.format(), rows, loaded, padded, geometry_.value_size, scratch.values,
                          scratch.staging);
      value_tile_ = Packer::values_from(scratch.values, geometry_.value_size, padded.begin);
    }
  }

  // After a tile comes the next one; after the last, this head's output and the beginning of the next head.
  void look_beyond() const {
    prefetch_.clear();
    if (start_ + kPrefillTile < kv_range_.end) {
      look_at_tile(keys_, values_, start_ + kPrefillTile);
    } else {
      if (task_.item->splits == 1) look_at_rows(task_.problem->out, task_.kv_head);
      if (task_.kv_head_count > 1) {
        const Task next = skip_heads(task_, 1);
        look_at_rows(task_.problem->q, next.kv_head);
        look_at_tile(cache_rows(next, next.problem->k), cache_rows(next, next.problem->v),
                     round_down(kv_range_.begin, kPrefillTile));
      }
    }
    const Index words_per_key = depth_of(geometry_) + geometry_.value_size / Gemm::kPack;
    const Index lanes = round_up(task_.item->rows, kPanelRows / 2);
    prefetch_.spread_over(lanes * length(reach_in_tile(start_)) * words_per_key);
  }

  void look_at_tile(const CacheRows& keys, const CacheRows& values, Index start) const {
    prefetch_.add(keys, geometry_.head_size, reach_in_tile(start), 1);
    prefetch_.add(values, geometry_.value_size, reach_in_tile(start), 1);
  }

  void look_at_rows(const InputView& view, Index kv_head) const {
    const Index group = geometry_.heads / geometry_.kv_heads;
    const Index first = scratch_.rows[0].query.index;
    const Index queries = scratch_.rows[task_.item->rows - 1].query.index - first + 1;
    prefetch_.add(row_format(view), view.shape[kChannelAxis],
                  row_of_sequence(view, task_.item->sequence, task_.sequence.q_start, kv_head * group, first),
                  {queries, view.byte_strides[kTokenAxis]}, {group, view.byte_strides[kHeadAxis]});
  }

  const Task& task_;
  const Scratch& scratch_;
  const Geometry& geometry_;
  CacheRows keys_;
  CacheRows values_;
  KeyRange kv_range_;
  PrefetchPlan& prefetch_;
  Index start_ = -1;       // the first key of the present tiles
  Index first_place_ = 0;  // where their factors begin
  AOperand key_tile_{};
  AOperand value_tile_{};
};
