// Applies the mask policies to the scores of a panel: kPanelRows query rows that lie in the lanes.

inline constexpr Index kPanelRows = Index{kPanelVectors} * kLanes;

// One panel's scores against part of one tile.
struct PanelScores {
  const TaskRow* rows;
  Index count;
  Index start;       // the tile's first key
  KeyRange indices;  // in the tile
  Matrix scores;     // [index in the tile][row]

  // From scaled dot products to final scores. `all` is the keys in every row's range.
  void edit(const MaskSpec& mask, KeyRange all, TileMask tile_mask, Matrix bias) const {
    if (mask.softcap != 0) Softcap(mask.softcap).apply(scores[indices.begin], length(indices) * kPanelRows);
    if (mask.has_slopes) add_alibi(mask.slopes);
    if (tile_mask == TileMask::partial) add_tensors(bias);
    const KeyRange safe = intersect(indices, {all.begin - start, all.end - start});
    if (is_empty(safe)) {
      hide_outside_ranges(indices);
    } else {
      hide_outside_ranges({indices.begin, safe.begin});
      hide_outside_ranges({safe.end, indices.end});
    }
    for (Index r = 0; mask.user_count != 0 && r < count; ++r) {
      run_hooks(mask, rows[r], {start + indices.begin, start + indices.end}, start, scores.data + r, kPanelRows);
    }
  }

 private:
  void add_alibi(Span<const float> head_slopes) const {
    float slopes[kPanelRows] = {};
    float positions[kPanelRows] = {};
    for (Index r = 0; r < count; ++r) {
      slopes[r] = -head_slopes[as_size(rows[r].query.head)];
      positions[r] = index_in_tile(rows[r].query.position, start);
    }
    for (Index r = 0; r < count; r += kLanes) {
      for (Index j = indices.begin; j < indices.end; ++j) {
        const Vec distance = magnitude(load(positions + r) - splat(static_cast<float>(j)));
        store(scores[j] + r, multiply_add(load(slopes + r), distance, load(scores[j] + r)));
      }
    }
  }

  void add_tensors(Matrix bias) const {
    alignas(kCacheLine) float square[kLanes * kLanes];
    for (Index r = 0; r < count; r += kLanes) {
      for (Index first = round_down(indices.begin, kLanes); first < indices.end; first += kLanes) {
        transpose(bias[r] + first, bias.stride, square, kLanes);
        for (Index j = most(first, indices.begin); j < least(first + kLanes, indices.end); ++j) {
          store(scores[j] + r, add_bias(load(scores[j] + r), load(square + (j - first) * kLanes)));
        }
      }
    }
  }

  void hide_outside_ranges(KeyRange edge) const {
    if (is_empty(edge)) return;
    float begins[kPanelRows] = {};
    float ends[kPanelRows] = {};
    for (Index r = 0; r < count; ++r) {
      begins[r] = index_in_tile(rows[r].keys.begin, start);
      ends[r] = index_in_tile(rows[r].keys.end, start);
    }
    for (Index r = 0; r < count; r += kLanes) {
      const Vec begin = load(begins + r);
      const Vec end = load(ends + r);
      for (Index j = edge.begin; j < edge.end; ++j) {
        const Vec key = splat(static_cast<float>(j));
        store(scores[j] + r, select_range(key, begin, end, load(scores[j] + r), splat(kHidden)));
      }
    }
  }
};
