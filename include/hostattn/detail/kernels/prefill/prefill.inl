// The prefill kernel: flash attention for a Q block of many rows. Each tile of K and V is packed once and serves every
// panel of the block, so the GEMM micro-kernels set the pace. The algorithm is the same in every compute type.
//
// A row's bits do not depend on its Q block: tiles start at multiples of kPrefillTile, sums run in the order of the
// keys, and a hidden key, like a skipped tile, adds an exact zero.

class Prefill {
 public:
  Prefill(const Task& task, const Arithmetic& arithmetic, const PrefillScratch& scratch)
      : task_(task),
        arithmetic_(arithmetic),
        scratch_(scratch),
        mask_(task.problem->mask),
        geometry_(task.problem->geometry),
        tiles_(task, arithmetic, scratch),
        panels_(divide_up(task.item->rows, kPanelRows)) {}

  // Computes the rows whose `pending` flag is set, and clears it. Outside f32, a row whose sum comes out as NaN is left
  // pending instead: it has met something that only f32 can compute. Returns whether there is such a row.
  bool run(bool* pending) {
    KeyRange range{0, 0};
    for (Index p = 0; p < panels_; ++p) {
      const bool wanted = std::memchr(pending + p * kPanelRows, 1, as_size(count_of(p))) != nullptr;
      ranges_[p] = wanted ? kv_ranges_of(rows_of(p), count_of(p)) : KvRanges{};
      range = hull(range, ranges_[p].some);
      if (wanted) start_panel(p);
    }

    for (KeyRange keys = first_tile_of(range); !is_empty(keys);) {
      const Index start = round_down(keys.begin, kPrefillTile);
      const KeyRange next = first_tile_of({start + kPrefillTile, range.end});
      plan_prefetch(keys, next, range);
      attend_tile(keys, start);
      keys = next;
    }

    bool any_left = false;
    for (Index first = 0; first < task_.item->rows; first += kPackRows) any_left |= finish_rows(first, pending);
    return any_left;
  }

 private:
  [[nodiscard]] const TaskRow* rows_of(Index p) const { return scratch_.rows + p * kPanelRows; }
  [[nodiscard]] Index count_of(Index p) const { return least(kPanelRows, task_.item->rows - p * kPanelRows); }

  // The lanes that are computed: a whole panel, or half of one.
  [[nodiscard]] Index lanes_of(Index p) const { return round_up(count_of(p), kPanelRows / 2); }

  [[nodiscard]] Panel panel(Index p) const {
    return {scratch_.queries + p * kPanelRows * round_up(tiles_.depth(), kLanes),
            scratch_.outputs + p * kPanelRows * round_up(geometry_.value_size, kNzBlock), scratch_.states + p};
  }

  // The keys to visit in the first tile of this range in which some row may see one.
  [[nodiscard]] KeyRange first_tile_of(KeyRange range) const {
    return next_tile_keys(mask_, scratch_.rows, task_.item->rows, range, kPrefillTile);
  }

  // Packs the panel's queries, and empties its softmax state.
  void start_panel(Index p) const {
    const Panel rows = panel(p);
    clear(rows.outputs, kPanelRows * round_up(geometry_.value_size, kNzBlock));
    for (Index lane = 0; lane < kPanelRows; lane += kLanes) {
      store(rows.state->row_max + lane, splat(kLowest));
      store(rows.state->row_sum + lane, zeros());
    }

    const Index channels = tiles_.depth() * arithmetic_.pack;
    const Matrix staging{scratch_.staging, tile_stride(channels)};
    const RowFormat format = row_format(task_.problem->q);
    for (Index first = 0; first < lanes_of(p); first += kPackRows) {
      const Index count = least(kPackRows, count_of(p) - first);
      const std::byte* queries[kPackRows];
      locate_queries(task_, rows_of(p) + first, count, queries);
      read_rows(format, queries, count, geometry_.head_size, staging);
      pad_channels(staging, count, geometry_.head_size, channels);
      clear(staging[count], (kPackRows - count) * staging.stride);
      arithmetic_.pack_queries(staging, channels, task_.problem->options.scale, *rows.state, first);
      transpose_matrix(staging, least(kPackRows, kPanelRows), tiles_.depth(), {rows.queries + first, kPanelRows});
    }
    if (arithmetic_.find_q_offsets != nullptr) {
      arithmetic_.find_q_offsets(rows.queries, tiles_.depth(), lanes_of(p), rows.state->q_offset);
    }
  }

  // After a tile comes the next one. After the last come this head's output, and the beginning of the next head.
  void plan_prefetch(KeyRange keys, KeyRange next, KeyRange range) {
    prefetcher_.clear();
    if (!is_empty(next)) {
      PrefillTiles::prefetch_keys(task_, next, prefetcher_);
    } else if (task_.kv_head_count > 1) {
      prefetch_rows(task_.problem->out, 0);
      prefetch_rows(task_.problem->q, geometry_.heads / geometry_.kv_heads);
      PrefillTiles::prefetch_keys(skip_heads(task_, 1), first_tile_of(range), prefetcher_);
    }
    prefetcher_.spread_over(panels_ * (length(keys) + geometry_.value_size) /
                            most(arithmetic_.height_step, kBlockHeight));
  }

  // The block's first rows in Q or the output, `heads` further on.
  void prefetch_rows(const InputView& view, Index heads) {
    const Index count = least(task_.item->rows, kPrefillTile / 2);
    const std::byte* rows[kPrefillTile / 2];
    for (Index r = 0; r < count; ++r) {
      const Query& query = scratch_.rows[r].query;
      rows[r] = row_of_sequence(view, query.sequence, task_.sequence.q_start, query.head + heads, query.index);
    }
    prefetcher_.add(row_format(view), view.shape[kChannelAxis], rows, count);
  }

  // The tile is packed only if the masks let some panel see it.
  void attend_tile(KeyRange tile_keys, Index start) {
    bool packed = false;
    for (Index p = 0; p < panels_; ++p) {
      const KeyRange keys =
          next_tile_keys(mask_, rows_of(p), count_of(p), intersect(ranges_[p].some, tile_keys), kPrefillTile);
      if (is_empty(keys)) continue;
      const TileMask tile_mask = MaskTensors(mask_).read_tile(rows_of(p), count_of(p), start, keys, bias());
      if (tile_mask == TileMask::skip) continue;
      if (!packed) tiles_.load(tile_keys, start);
      packed = true;
      attend_panel(p, start, tiles_.indices_of(keys, start), tile_mask);
    }
  }

  [[nodiscard]] Matrix bias() const { return {scratch_.bias, kPrefillTile}; }

  // One step of the recurrence: QK, the masks, the online softmax, and PV.
  void attend_panel(Index p, Index start, KeyRange indices, TileMask tile_mask) {
    TileFactors factors;
    const Matrix scores{scratch_.scores, kPanelRows};
    const PanelTile work{panel(p),        scratch_.tile, indices,  tiles_.depth(), tiles_.height(),
                         tiles_.values(), scores,        &factors, &prefetcher_};
    const Index lanes = lanes_of(p);
    const int width = lanes == kPanelRows ? 1 : 0;
    const bool has_outliers = scratch_.tile->has_outliers;
    TileOutliers outliers(work, count_of(p));

    arithmetic_.qk[width](work);
    if (has_outliers) outliers.replace_unknown_scores();
    if (has_outliers ||
        scores_need_editing(mask_, ranges_[p].all, {start + indices.begin, start + indices.end}, tile_mask)) {
      PanelScores{rows_of(p), count_of(p), start, indices, scores}.edit(mask_, ranges_[p].all, tile_mask, bias());
      find_tile_max(work, lanes);
    }
    if (has_outliers) outliers.note_who_sees_them();
    arithmetic_.softmax(work, lanes);
    arithmetic_.pv[width](work);
    if (has_outliers && arithmetic_.compute == Compute::f32)
      outliers.add_to_outputs(tiles_, start, geometry_.value_size);
    if (has_outliers && arithmetic_.compute != Compute::f32) outliers.spoil_sums();
  }

  // Delivers the pending rows among kPackRows from `first`. Returns whether it left any pending.
  bool finish_rows(Index first, bool* pending) const {
    const Index end = least(first + kPackRows, task_.item->rows);
    const Matrix staging{scratch_.staging, tile_stride(geometry_.value_size)};
    for (Index r = first; r < end; r += kLanes) {
      const Matrix outputs{panel(r / kPanelRows).outputs + r % kPanelRows, kPanelRows};
      transpose_matrix(outputs, geometry_.value_size, kLanes, staging.from_row(r - first));
    }
    const ResultWriter results(task_);
    bool any_left = false;
    for (Index r = first; r < end; ++r) {
      if (!pending[r]) continue;
      const PanelState& state = scratch_.states[r / kPanelRows];
      const RowState row{staging[r - first], state.row_max[r % kPanelRows], state.row_sum[r % kPanelRows]};
      pending[r] = is_nan(row.sum) && arithmetic_.compute != Compute::f32;
      any_left |= pending[r];
      if (!pending[r]) results.deliver(r, scratch_.rows[r].query, row, staging[r - first]);
    }
    return any_left;
  }

  const Task& task_;
  const Arithmetic& arithmetic_;
  const PrefillScratch& scratch_;
  const MaskSpec& mask_;
  const Geometry& geometry_;
  PrefillTiles tiles_;
  Index panels_;
  KvRanges ranges_[kMaxBlockRows / kPanelRows];
  RowPrefetcher prefetcher_;
};

using F32Gemm = VectorGemm<DotF32>;

HOSTATTN_NOINLINE inline void run_prefill(const Task& task, const Arithmetic& arithmetic) {
  Arena arena(task.scratch);
  const PrefillScratch scratch = lay_out_prefill_scratch(arena, task.problem->geometry, task.item->rows);
  list_rows(task, scratch.rows);
  MaskTensors(task.problem->mask).trim(scratch.rows, task.item->rows);
  bool pending[kMaxBlockRows];
  std::memset(pending, 1, as_size(task.item->rows));
  for (const Arithmetic* next = &arithmetic; Prefill(task, *next, scratch).run(pending);) {
    next = &kArithmetic<F32Packer, F32Gemm>;
  }
}

// Scope is an object that must live while the micro-kernels run.
template <class Scope, class Packer, class... Gemms>
void prefill(const Task& task) {
  [[maybe_unused]] const Scope scope{};
  run_prefill(task, kArithmetic<Packer, Gemms...>);
}

struct NoScope {};

// An entry of a back end's table.
template <class Packer, class QkGemm, class PvGemm = QkGemm, class Scope = NoScope>
inline constexpr PrefillKernel kPrefillKernel{Packer::kCompute,
                                              kBackendNeeds | QkGemm::kNeeds,
                                              kPrefillTile,
                                              kPanelRows,
                                              max_block_rows<Packer::kPack>,
                                              prefill_scratch_bytes,
                                              prefill<Scope, Packer, QkGemm, PvGemm>};
