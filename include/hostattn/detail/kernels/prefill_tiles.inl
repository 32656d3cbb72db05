// Prefill's tiles of K and V: it packs the present ones for the Product, and says what to fetch next.
// A place is a key's offset in its tile.

// The words in a row of Q or K.
inline Index depth_of(const Geometry& geometry) {
  return round_up(divide_up(geometry.head_size, Product::kPack), Product::kDepthStep);
}

// The places of these keys, widened to whole steps: keys are the height of one product and the depth of the other.
inline KeyRange places_of(KeyRange keys, Index start) {
  constexpr Index kKeyStep = most(Product::kHeightStep, Index{Product::kPack} * Product::kDepthStep);
  static_assert(kPrefillTile % kKeyStep == 0 && kKeyStep % 2 == 0);
  return {round_down(keys.begin - start, kKeyStep), round_up(keys.end - start, kKeyStep)};
}

class PrefillTiles {
 public:
  // `reach` is the keys that some row of the task may see.
  PrefillTiles(const Task& task, KeyRange reach, Lookahead& lookahead)
      : task_(task),
        geometry_(task.problem->geometry),
        keys_(cache_rows(task, task.problem->k)),
        values_(cache_rows(task, task.problem->v)),
        reach_(reach),
        lookahead_(lookahead) {}

  void move_to(Index start) {
    if (start == start_) return;
    start_ = start;
    load();
    look_beyond();
  }

  // [key][channel]
  [[nodiscard]] Factor keys_from(Index place) const { return key_tile_.from(place - first_place_, 0); }

  // [channel][key]
  [[nodiscard]] Factor values_from(Index place) const {
    return value_tile_.from(0, (place - first_place_) / Product::kPack);
  }

 private:
  [[nodiscard]] KeyRange reach_in_tile(Index start) const { return intersect(reach_, {start, start + kPrefillTile}); }

  // Keys that only pad the tile are never read. Their values are zeros, and their scores are hidden whatever they are.
  void load() {
    const Scratch& scratch = task_.scratch;
    const KeyRange keys = reach_in_tile(start_);
    const KeyRange loaded{keys.begin - start_, keys.end - start_};
    const KeyRange padded = places_of(keys, start_);
    const bool in_place = Product::kPack == 1 && length(padded) == length(loaded);
    const std::byte* rows[kPrefillTile];
    first_place_ = padded.begin;

    if (const float* dense = in_place ? keys_.dense_floats(keys, geometry_.head_size) : nullptr) {
      key_tile_ = {dense, geometry_.head_size, 1};
    } else {
      const Matrix tile{scratch.keys, tile_stride(depth_of(geometry_))};
      keys_.locate(keys, rows);
      Operands::pack_rows(keys_.format(), rows, length(keys), geometry_.head_size, tile.from_row(loaded.begin));
      key_tile_ = {tile[padded.begin], tile.stride, 1};
    }

    const bool whole_blocks = geometry_.value_size % Product::kHeightStep == 0;
    if (const float* dense = in_place && whole_blocks ? values_.dense_floats(keys, geometry_.value_size) : nullptr) {
      value_tile_ = {dense, 1, geometry_.value_size};
    } else {
      values_.locate(keys, rows + loaded.begin);
      Operands::pack_values(values_.format(), rows, loaded, padded, geometry_.value_size, scratch.values,
                            scratch.staging);
      value_tile_ = Operands::values_from(scratch.values, geometry_.value_size, padded.begin);
    }
  }

  // After a tile comes the next one; after the last, this head's output and the beginning of the next head.
  void look_beyond() const {
    lookahead_.clear();
    if (start_ + kPrefillTile < reach_.end) {
      look_at_tile(keys_, values_, start_ + kPrefillTile);
    } else {
      if (task_.stripe->splits == 1) look_at_rows(task_.problem->out, task_.kv_head);
      if (task_.kv_head_count > 1) {
        const Task next = skip_heads(task_, 1);
        look_at_rows(task_.problem->q, next.kv_head);
        look_at_tile(cache_rows(next, next.problem->k), cache_rows(next, next.problem->v),
                     round_down(reach_.begin, kPrefillTile));
      }
    }
    const Index words_per_key = depth_of(geometry_) + geometry_.value_size / Product::kPack;
    const Index lanes = round_up(task_.stripe->rows, kPanelRows / 2);
    lookahead_.spread_over(lanes * length(reach_in_tile(start_)) * words_per_key);
  }

  void look_at_tile(const CacheRows& keys, const CacheRows& values, Index start) const {
    lookahead_.add(keys, geometry_.head_size, reach_in_tile(start), 1);
    lookahead_.add(values, geometry_.value_size, reach_in_tile(start), 1);
  }

  void look_at_rows(const InputView& view, Index kv_head) const {
    const Index group = geometry_.heads / geometry_.kv_heads;
    const Index first = task_.scratch.rows[0].query.index;
    const Index queries = task_.scratch.rows[task_.stripe->rows - 1].query.index - first + 1;
    lookahead_.add(row_format(view), view.shape[kChannelAxis],
                   row_of_sequence(view, task_.stripe->sequence, task_.sequence.q_start, kv_head * group, first),
                   {queries, view.byte_strides[kTokenAxis]}, {group, view.byte_strides[kHeadAxis]});
  }

  const Task& task_;
  const Geometry& geometry_;
  CacheRows keys_;
  CacheRows values_;
  KeyRange reach_;
  Lookahead& lookahead_;
  Index start_ = -1;       // the first key of the present tiles
  Index first_place_ = 0;  // where their factors begin
  Factor key_tile_{};
  Factor value_tile_{};
};
