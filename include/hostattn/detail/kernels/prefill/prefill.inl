// The prefill kernel: flash attention for a Q block of many rows. Each tile of K and V is packed once and serves every
// panel of the block, so the GEMM micro-kernels set the pace. The algorithm is the same in every compute type.
//
// A row's bits do not depend on its Q block: tiles start at multiples of their size, sums run in the order of the
// keys, and a hidden key, like a skipped tile, adds an exact zero.

inline constexpr Index kMaxPanels = kMaxBlockRows / kPanelRows;

class Prefill {
 public:
  // It computes the rows that are set in `pending`, which has an entry for each panel, and clears those it delivers.
  Prefill(const Task& task, const Arithmetic& arithmetic, const PrefillScratch& scratch, RowSet* pending)
      : task_(task),
        arithmetic_(arithmetic),
        scratch_(scratch),
        mask_(task.problem->mask),
        tiles_(task, arithmetic, scratch),
        panels_(task, arithmetic, scratch, tiles_.depth()),
        pending_(pending) {}

  // Returns whether some rows are left for the f32 kernel.
  bool run() {
    for (Index p = 0; p < panels_.count(); ++p) {
      stages_[p] = pending_[p] != 0 ? Stage::waiting : Stage::finished;
      ranges_[p] = pending_[p] != 0 ? kv_ranges_of(panels_.rows_of(p), panels_.count_of(p)) : KvRanges{};
      range_ = hull(range_, ranges_[p].some);
    }
    for (KeyRange keys = first_tile_from(range_.begin); !is_empty(keys);) {
      const Index start = round_down(keys.begin, arithmetic_.tile_keys);
      const KeyRange next = first_tile_from(start + arithmetic_.tile_keys);
      attend_tile(keys, start, next);
      keys = next;
    }
    RowSet left = 0;
    for (Index p = 0; p < panels_.count(); ++p) {
      finish(p);
      left |= pending_[p];
    }
    return left != 0;
  }

 private:
  // A panel starts just before its first tile and finishes just after its last. So its queries and outputs are in the
  // L1 cache when they are used, and can be prefetched during other panels' products.
  enum class Stage : std::uint8_t { waiting, started, finished };

  void begin(Index p) {
    if (stages_[p] != Stage::waiting) return;
    panels_.start(p);
    stages_[p] = Stage::started;
  }

  void finish(Index p) {
    if (stages_[p] == Stage::finished) return;
    begin(p);
    pending_[p] = panels_.finish(p, pending_[p]);
    stages_[p] = Stage::finished;
  }

  // The keys to visit in the first tile from this key on in which some row may see one.
  [[nodiscard]] KeyRange first_tile_from(Index key) const {
    return next_tile_keys(mask_, scratch_.rows, task_.item->rows, {key, range_.end}, arithmetic_.tile_keys);
  }

  // The tile is packed only if the masks let some panel see it. `next` is the keys of the tile after it.
  void attend_tile(KeyRange tile_keys, Index start, KeyRange next) {
    look_ahead(next);
    bool packed = false;
    for (Index p = 0; p < panels_.count(); ++p) {
      const TaskRow* rows = panels_.rows_of(p);
      const Index count = panels_.count_of(p);
      const KeyRange keys =
          next_tile_keys(mask_, rows, count, intersect(ranges_[p].some, tile_keys), arithmetic_.tile_keys);
      if (is_empty(keys)) continue;
      const TileMask tile_mask = MaskTensors(mask_).read_tile(rows, count, start, keys, bias());
      if (tile_mask == TileMask::skip) continue;
      if (!packed) tiles_.load(tile_keys, start);
      packed = true;

      const bool is_last = ranges_[p].some.end <= tile_keys.end;
      begin(p);
      plan_prefetch(p, length(keys), is_last);
      attend_panel(p, start, tiles_.indices_of(keys, start), tile_mask);
      if (is_last) finish(p);
    }
  }

  // Chooses the keys to prefetch: those of the next tile, else the first of the next KV head, else the first of this
  // thread's next KV split.
  void look_ahead(KeyRange next) {
    const Index end = task_.item->keys.end;
    ahead_ = next;
    ahead_heads_ = is_empty(next) && task_.kv_head_count > 1 ? 1 : 0;
    if (ahead_heads_ != 0) ahead_ = first_tile_from(range_.begin);
    if (is_empty(ahead_) && range_.end == end) ahead_ = {end, least(end + arithmetic_.tile_keys, task_.prefetch_end)};
  }

  // During a panel's products, it prefetches the rows that the next steps need, and its share of the next tile.
  void plan_prefetch(Index p, Index keys, bool is_last) {
    const Index later_panels = panels_.count() - p - 1;
    prefetcher_.clear();
    if (is_last) panels_.prefetch_outputs(p, prefetcher_);
    if (later_panels != 0 && stages_[p + 1] == Stage::waiting) panels_.prefetch_queries(p + 1, 0, prefetcher_);
    if (later_panels == 0 && ahead_heads_ != 0) panels_.prefetch_queries(0, 1, prefetcher_);
    if (!is_empty(ahead_)) {
      const Index share = divide_up(length(ahead_), later_panels + 1);
      tiles_.prefetch_keys({ahead_.begin, ahead_.begin + share}, ahead_heads_, prefetcher_);
      ahead_.begin += share;
    }
    prefetcher_.spread_over((keys + tiles_.height()) / most(arithmetic_.height_step, kBlockHeight));
  }

  [[nodiscard]] Matrix bias() const { return {scratch_.bias, arithmetic_.tile_keys}; }

  // The masks leave the scores before this index alone, so QK's own maximum holds for them. On a causal diagonal, that
  // is all but the last few.
  [[nodiscard]] Index first_edited(Index p, Index start, KeyRange indices, TileMask tile_mask) const {
    const KeyRange seen_by_all = ranges_[p].all;
    const Index edge = round_down(clamp(seen_by_all.end - start, indices.begin, indices.end), arithmetic_.key_step);
    return scores_need_editing(mask_, seen_by_all, {start + indices.begin, start + edge}, tile_mask) ? indices.begin
                                                                                                     : edge;
  }

  // One step of the recurrence: QK, the masks, the online softmax, and PV.
  void attend_panel(Index p, Index start, KeyRange indices, TileMask tile_mask) {
    TileFactors factors;
    const Matrix scores{scratch_.scores, kPanelRows};
    const PanelTile work{panels_[p],      scratch_.tile, indices,  tiles_.depth(),
                         tiles_.height(), scores,        &factors, &prefetcher_};
    const Index lanes = panels_.lanes_of(p);
    const int width = lanes == kPanelRows ? 1 : 0;
    const bool has_outliers = scratch_.tile->has_outliers;
    TileOutliers outliers(work, panels_.count_of(p));

    const bool early = work.panel.state->any_early;
    const Index edge = early || has_outliers ? indices.begin : first_edited(p, start, indices, tile_mask);
    for (Index lane = 0; lane < kPanelRows; lane += kLanes) store(factors.tile_max + lane, splat(kLowest));
    if (edge != indices.begin) arithmetic_.qk[width](work, {indices.begin, edge}, Scores::final);
    if (const KeyRange edited{edge, indices.end}; !is_empty(edited)) {
      arithmetic_.qk[width](work, edited, Scores::to_be_edited);
      if (early) apply_early_scale(work, lanes);
      if (has_outliers) outliers.replace_unknown_scores();
      PanelScores{panels_.rows_of(p), panels_.count_of(p), start, edited, scores}.edit(mask_, ranges_[p].all, tile_mask,
                                                                                       bias());
      if (has_outliers) outliers.note_who_sees_them();
      arithmetic_.finish_scores(work, edited, lanes);
    }
    arithmetic_.softmax(work, lanes);
    arithmetic_.pv[width](work);
    if (has_outliers && arithmetic_.compute == Compute::f32)
      outliers.add_to_outputs(tiles_, start, task_.problem->geometry.value_size);
    if (has_outliers && arithmetic_.compute != Compute::f32) outliers.spoil_sums();
  }

  const Task& task_;
  const Arithmetic& arithmetic_;
  const PrefillScratch& scratch_;
  const MaskSpec& mask_;
  PrefillTiles tiles_;
  Panels panels_;
  RowSet* pending_;
  Stage stages_[kMaxPanels];
  KvRanges ranges_[kMaxPanels];
  KeyRange range_{0, 0};  // the keys that some row may see
  RowPrefetcher prefetcher_;
  KeyRange ahead_{0, 0};   // the keys of the next tile that have not been prefetched
  Index ahead_heads_ = 0;  // 1 if that tile belongs to the next KV head
};

using F32Gemm = VectorGemm<DotF32>;

// Whether a row sees the same keys, with the same entries of mask tensors, in every KV head.
inline bool same_in_every_head(const MaskSpec& mask) {
  bool same = !ranges_depend_on_head(mask);
  for (int i = 0; i < mask.tensor_count; ++i) {
    same = same && mask.tensors[i].view.shape[kHeadAxis] == 1 && !mask.tensors[i].has_scales;
  }
  return same;
}

HOSTATTN_NOINLINE inline void run_prefill(const Task& task, const Arithmetic& arithmetic) {
  const Problem& problem = *task.problem;
  const Index rows = task.item->rows;
  const Index group = problem.geometry.heads / problem.geometry.kv_heads;
  Arena arena(task.scratch);
  const PrefillScratch scratch = lay_out_prefill_scratch(arena, problem.geometry, rows);
  for (Task head = task; head.kv_head_count > 0; head = skip_heads(head, 1)) {
    if (head.kv_head != task.kv_head && same_in_every_head(problem.mask)) {
      for (Index r = 0; r < rows; ++r) scratch.rows[r].query.head += group;
    } else {
      list_rows(head, scratch.rows);
      MaskTensors(problem.mask).trim(scratch.rows, rows);
    }
    RowSet pending[kMaxPanels];
    for (Index r = 0; r < rows; r += kPanelRows) pending[r / kPanelRows] = first_rows(least(kPanelRows, rows - r));
    for (const Arithmetic* next = &arithmetic; Prefill(head, *next, scratch, pending).run();) {
      next = &kArithmetic<F32Packer, F32Gemm>;
    }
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
                                              prefill_tile(Packer::kPack),
                                              kPanelRows,
                                              max_block_rows<Packer::kPack>,
                                              prefill_scratch_bytes,
                                              prefill<Scope, Packer, QkGemm, PvGemm>};
