// Dense masks. Every kind is read as a bias, in which -inf hides, and is looked at twice so that it costs little:
// a row's hidden ends are cut from its range, and then a tile is applied only if it is neither all hidden nor all zero.
// A row with only zeros left is not read again, so a triangle of zeros runs as the causal policy does.

enum class TileMask { skip, full, partial };

class MaskTensors {
 public:
  explicit MaskTensors(const MaskSpec& mask) : mask_(mask) {}

  // Narrows each row's keys to those from its first visible one to its last.
  void trim(TaskRow* rows, Index count) const {
    if (mask_.tensor_count == 0) return;
    for (Index r = count - 1; r > 0; --r) rows[r].repeats = reads_same_entries(rows[r], rows[r - 1]);
    for (Index r = 0; r < count; ++r) {
      TaskRow& row = rows[r];
      if (row.repeats) {
        row.keys = rows[r - 1].keys;
        row.hidden_below = rows[r - 1].hidden_below;
        row.has_bias = rows[r - 1].has_bias;
        continue;
      }
      if (mask_.tensors[0].is_norm && has_ordinary_entry(row)) row.hidden_below = NormMask::kLargeNegative;
      row.keys.begin = first_above(row, row.keys, kHidden);
      row.keys.end = last_visible(row) + 1;
      row.has_bias = has_nonzero_entry(row);
    }
  }

  // Says what the masks do to `keys`, in the tile that begins at `start`. If they are biased, bias[r][j - start] is
  // the entry for each key j that row r may see; the rest of it is arbitrary.
  TileMask read_tile(const TaskRow* rows, Index count, Index start, KeyRange keys, Matrix bias) const {
    if (mask_.tensor_count == 0 || !any_has_bias(rows, count)) return TileMask::full;
    Vec visible = splat(kHidden);
    Vec shifted = zeros();
    for (Index r = 0; r < count; ++r) {
      const KeyRange seen = intersect(rows[r].keys, keys);
      if ((r > 0 && rows[r].repeats) || is_empty(seen)) continue;
      read(rows[r], {start, seen.end}, bias[r]);
      const Vec begin = splat(index_in_tile(seen.begin, start));
      const Vec end = splat(index_in_tile(seen.end, start));
      for (Index j = round_down(seen.begin - start, kLanes); j < seen.end - start; j += kLanes) {
        const Vec entries = load(bias[r] + j);
        const Vec key = counting_from(j);
        visible = select(differ(entries, splat(kHidden)), select_range(key, begin, end, entries, visible), visible);
        shifted = select(differ(entries, zeros()), select_range(key, begin, end, entries, shifted), shifted);
      }
    }
    if (!any(differ(visible, splat(kHidden)))) return TileMask::skip;
    if (!any(differ(shifted, zeros()))) return TileMask::full;
    for (Index r = 1; r < count; ++r) {
      if (rows[r].repeats) std::memcpy(bias[r], bias[r - 1], as_size(bias.stride) * sizeof(float));
    }
    return TileMask::partial;
  }

 private:
  static constexpr Index kChunk = kMaxTileKeys;

  static bool any_has_bias(const TaskRow* rows, Index count) {
    for (Index r = 0; r < count; ++r) {
      if (rows[r].has_bias) return true;
    }
    return false;
  }

  [[nodiscard]] bool reads_same_entries(const TaskRow& a, const TaskRow& b) const {
    bool same = a.keys.begin == b.keys.begin && a.keys.end == b.keys.end;
    for (int i = 0; i < mask_.tensor_count; ++i) {
      same = same && row_of(mask_.tensors[i].view, a.query) == row_of(mask_.tensors[i].view, b.query);
    }
    return same;
  }

  static const std::byte* row_of(const InputView& view, const Query& query) {
    const Extents& shape = view.shape;
    return row_at(view, shape[kBatchAxis] == 1 ? 0 : query.sequence, shape[kHeadAxis] == 1 ? 0 : query.head,
                  shape[kTokenAxis] == 1 ? 0 : query.index);
  }

  static void read_tensor(const MaskTensor& tensor, const TaskRow& row, KeyRange keys, float* bias) {
    const RowFormat format = row_format(tensor.view);
    read_row(format, row_of(tensor.view, row.query) + channel_offset(format, keys.begin), length(keys), bias);
    if (format.dtype == DType::boolean) {
      for (Index j = 0; j < length(keys); j += kLanes) {
        store(bias + j, select(differ(load(bias + j), zeros()), zeros(), splat(kHidden)));
      }
    } else if (tensor.is_norm) {
      for (Index j = 0; j < length(keys); j += kLanes) {
        const Vec entries = load(bias + j);
        const Vec kept = select(differ(entries, splat(1.0F)), entries, splat(kHidden));
        store(bias + j, select(less(entries, splat(row.hidden_below)), splat(kHidden), kept));
      }
    }
  }

  // At most kChunk keys, from a multiple of 16.
  void read(const TaskRow& row, KeyRange keys, float* bias) const {
    read_tensor(mask_.tensors[0], row, keys, bias);
    for (int i = 1; i < mask_.tensor_count; ++i) {
      alignas(kCacheLine) float more[kChunk];
      read_tensor(mask_.tensors[i], row, keys, more);
      for (Index j = 0; j < length(keys); j += kLanes) {
        const Vec entries = load(bias + j);
        store(bias + j, select(differ(entries, splat(kHidden)), add_bias(entries, load(more + j)), entries));
      }
    }
  }

  // NaN counts as above everything.
  HOSTATTN_INLINE static bool any_above(const float* entries, float floor) {
    return any(differ(max(splat(floor), load(entries)), splat(floor)));
  }

  // The first of `keys` whose entry is above `floor`, or keys.end.
  [[nodiscard]] Index first_above(const TaskRow& row, KeyRange keys, float floor) const {
    if (is_empty(keys)) return keys.end;
    for (Index start = round_down(keys.begin, kChunk); start < keys.end; start += kChunk) {
      alignas(kCacheLine) float bias[kChunk];
      const Index count = least(kChunk, keys.end - start);
      read(row, {start, start + count}, bias);
      for (Index j = 0; j < count; j += kLanes) {
        if (!any_above(bias + j, floor)) continue;
        for (Index lane = most(j, keys.begin - start); lane < least(j + kLanes, count); ++lane) {
          if (!(bias[lane] <= floor)) return start + lane;
        }
      }
    }
    return keys.end;
  }

  // The row's first key is visible, unless it has none.
  [[nodiscard]] Index last_visible(const TaskRow& row) const {
    if (is_empty(row.keys)) return row.keys.end - 1;
    for (Index start = round_down(row.keys.end - 1, kChunk); start + kChunk > row.keys.begin; start -= kChunk) {
      alignas(kCacheLine) float bias[kChunk];
      const Index count = least(kChunk, row.keys.end - start);
      read(row, {start, start + count}, bias);
      for (Index j = round_down(count - 1, kLanes); j >= 0; j -= kLanes) {
        if (!any_above(bias + j, kHidden)) continue;
        for (Index lane = least(j + kLanes, count) - 1; lane >= j; --lane) {
          if (bias[lane] != kHidden) return start + lane;
        }
      }
    }
    return row.keys.begin;
  }

  [[nodiscard]] bool has_nonzero_entry(const TaskRow& row) const {
    if (is_empty(row.keys)) return false;
    for (Index start = round_down(row.keys.begin, kChunk); start < row.keys.end; start += kChunk) {
      alignas(kCacheLine) float bias[kChunk];
      const Index count = least(kChunk, row.keys.end - start);
      read(row, {start, start + count}, bias);
      const Vec begin = splat(index_in_tile(row.keys.begin, start));
      const Vec end = splat(static_cast<float>(count));
      Vec total = zeros();
      for (Index j = 0; j < count; j += kLanes) {
        total = total + select_range(counting_from(j), begin, end, magnitude(load(bias + j)), zeros());
      }
      if (any(differ(total, zeros()))) return true;
    }
    return false;
  }

  // Over the whole row, so that every split of it decides alike.
  [[nodiscard]] bool has_ordinary_entry(const TaskRow& row) const {
    const KeyRange keys = visible_keys(mask_, row.query);
    return first_above(row, keys, NormMask::kLargeNegative / 2) != keys.end;
  }

  const MaskSpec& mask_;
};
