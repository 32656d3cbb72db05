// A panel is kPanelRows query rows, held in the lanes: its queries are [channel][row], its scores [key][row] and its
// outputs [channel][row]. So the softmax has no horizontal step, and no row's arithmetic depends on another's.
// This file has the steps between prefill's two products that do not depend on the operands' type.

inline constexpr Index kPanelRows = Index{kPanelVectors} * kLanes;
static_assert(kMaxPanelRows % kPanelRows == 0);

// The left operand of a product: entry (i, k) is words[i * row_stride + k * depth_stride].
struct Factor {
  const float* words;
  Index row_stride;
  Index depth_stride;

  [[nodiscard]] HOSTATTN_INLINE Factor from(Index i, Index k) const {
    return {words + i * row_stride + k * depth_stride, row_stride, depth_stride};
  }
};

// Transposes whole squares of lanes: `rows` and `columns` of the source are rounded up.
inline void transpose_matrix(Matrix from, Index rows, Index columns, Matrix to) {
  for (Index i = 0; i < rows; i += kLanes) {
    for (Index j = 0; j < columns; j += kLanes) transpose(from[i] + j, from.stride, to[j] + i, to.stride);
  }
}

// One panel's scores against part of one tile.
struct PanelScores {
  const TaskRow* rows;
  Index count;
  Index start;      // the tile's first key
  KeyRange places;  // in the tile
  Matrix scores;    // by place

  // From scaled dot products to final scores. `all` is the keys in every row's range.
  void edit(const MaskSpec& mask, KeyRange all, Cover cover, Matrix bias) const {
    if (mask.softcap != 0) Softcap(mask.softcap).apply(scores[places.begin], length(places) * kPanelRows);
    if (mask.has_slopes) add_alibi(mask.slopes);
    if (cover == Cover::biased) add_tensors(bias);
    const KeyRange safe = intersect(places, {all.begin - start, all.end - start});
    if (is_empty(safe)) {
      hide_outside_ranges(places);
    } else {
      hide_outside_ranges({places.begin, safe.begin});
      hide_outside_ranges({safe.end, places.end});
    }
    for (Index r = 0; mask.user_count != 0 && r < count; ++r) {
      run_hooks(mask, rows[r], {start + places.begin, start + places.end}, start, scores.data + r, kPanelRows);
    }
  }

 private:
  void add_alibi(Span<const float> head_slopes) const {
    float slopes[kPanelRows] = {};
    float positions[kPanelRows] = {};
    for (Index r = 0; r < count; ++r) {
      slopes[r] = -head_slopes[as_size(rows[r].query.head)];
      positions[r] = place_in_tile(rows[r].query.position, start);
    }
    for (Index r = 0; r < count; r += kLanes) {
      for (Index j = places.begin; j < places.end; ++j) {
        const Vec distance = magnitude(load(positions + r) - splat(static_cast<float>(j)));
        store(scores[j] + r, multiply_add(load(slopes + r), distance, load(scores[j] + r)));
      }
    }
  }

  void add_tensors(Matrix bias) const {
    alignas(kCacheLine) float square[kLanes * kLanes];
    for (Index r = 0; r < count; r += kLanes) {
      for (Index first = round_down(places.begin, kLanes); first < places.end; first += kLanes) {
        transpose(bias[r] + first, bias.stride, square, kLanes);
        for (Index j = most(first, places.begin); j < least(first + kLanes, places.end); ++j) {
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
      begins[r] = place_in_tile(rows[r].keys.begin, start);
      ends[r] = place_in_tile(rows[r].keys.end, start);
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
