// The prefill kernel, for many rows. A tile of K and V is packed once and serves every panel of the task, so
// multiply-adds set the pace. It is written over a Gemm and its Packer, which fix the type of the words.
//
// A row's bits do not depend on its task: tiles start at multiples of kPrefillTile, sums run in the order of the keys,
// and a hidden key, like a skipped tile, adds an exact zero.

#include <hostattn/detail/kernels/prefill/tiles.inl>

class Prefill {
 public:
  Prefill(const Task& task, const Scratch& scratch)
      : task_(task),
        mask_(task.problem->mask),
        geometry_(task.problem->geometry),
        scratch_(scratch),
        panels_(divide_up(task.item->rows, kPanelRows)),
        depth_(depth_of(geometry_)) {}

  void run() {
    const MaskTensors tensors(mask_);
    list_rows(task_, scratch_.rows);
    tensors.trim(scratch_.rows, task_.item->rows);
    KvRanges kv_ranges[kMaxBlockRows / kPanelRows];
    KeyRange kv_range{0, 0};
    for (Index p = 0; p < panels_; ++p) {
      kv_ranges[p] = kv_ranges_of(rows_of(p), count_of(p));
      kv_range = hull(kv_range, kv_ranges[p].some);
      start_panel(p);
    }

    PrefillTiles tiles(task_, scratch_, kv_range, prefetch_);
    Gemm::begin();
    for (Index start = round_down(kv_range.begin, kPrefillTile); start < kv_range.end; start += kPrefillTile) {
      for (Index p = 0; p < panels_; ++p) {
        const KeyRange keys = intersect(kv_ranges[p].some, {start, start + kPrefillTile});
        if (is_empty(keys)) continue;
        const TileMask tile_mask = tensors.read_tile(rows_of(p), count_of(p), start, keys, bias());
        if (tile_mask == TileMask::skip) continue;
        tiles.move_to(start);
        const PanelScores panel{rows_of(p), count_of(p), start, indices_of(keys, start), {scratch_.scores, kPanelRows}};
        if (count_of(p) > kPanelRows / 2) {
          attend<kPanelVectors>(tiles, p, panel, kv_ranges[p].all, tile_mask);
        } else {
          attend<kPanelVectors / 2>(tiles, p, panel, kv_ranges[p].all, tile_mask);
        }
      }
    }
    Gemm::end();

    for (Index p = 0; p < panels_; ++p) finish_panel(p);
  }

 private:
  [[nodiscard]] const TaskRow* rows_of(Index p) const { return scratch_.rows + p * kPanelRows; }
  [[nodiscard]] Index count_of(Index p) const { return least(kPanelRows, task_.item->rows - p * kPanelRows); }
  [[nodiscard]] Index output_height() const { return round_up(geometry_.value_size, kNzBlock); }
  [[nodiscard]] float* queries_of(Index p) const {
    return scratch_.queries + p * kPanelRows * round_up(depth_, kLanes);
  }
  [[nodiscard]] float* outputs_of(Index p) const { return scratch_.outputs + p * kPanelRows * output_height(); }
  [[nodiscard]] Matrix bias() const { return {scratch_.bias, kPrefillTile}; }

  void start_panel(Index p) const {
    const Index count = count_of(p);
    const Matrix staging{scratch_.staging, tile_stride(depth_)};
    const std::byte* rows[kPanelRows];
    locate_queries(task_, rows_of(p), count, rows);
    Packer::pack_rows(row_format(task_.problem->q), rows, count, geometry_.head_size, staging);
    const Index lanes = round_up(count, kPanelRows / 2);
    clear(staging[count], (lanes - count) * staging.stride);
    transpose_matrix(staging, lanes, depth_, {queries_of(p), kPanelRows});

    clear(outputs_of(p), kPanelRows * output_height());
    for (Index r = p * kPanelRows; r < (p + 1) * kPanelRows; r += kLanes) {
      store(scratch_.row_max + r, splat(kLowest));
      store(scratch_.row_sum + r, zeros());
    }
  }

  void finish_panel(Index p) const {
    const ResultWriter results(task_);
    const Matrix staging{scratch_.staging, tile_stride(geometry_.value_size)};
    transpose_matrix({outputs_of(p), kPanelRows}, geometry_.value_size, count_of(p), staging);
    for (Index i = 0; i < count_of(p); ++i) {
      const Index r = p * kPanelRows + i;
      results.deliver(r, scratch_.rows[r].query, {staging[i], scratch_.row_max[r], scratch_.row_sum[r]}, staging[i]);
    }
  }

  template <int kVectors>
  void attend(const PrefillTiles& tiles, Index p, const PanelScores& panel, KeyRange seen_by_all, TileMask tile_mask) {
    const KeyRange indices = panel.indices;
    alignas(kCacheLine) float factors[kPanelRows];
    for (Index r = 0; r < kPanelRows; r += kLanes) store(factors + r, splat(task_.problem->options.scale));
    multiply<kVectors, Into::scores>(tiles.keys_from(indices.begin), length(indices), queries_of(p), depth_, factors,
                                     panel.scores[indices.begin]);

    panel.edit(mask_, seen_by_all, tile_mask, bias());
    update_softmax<kVectors>(p, indices, factors);

    multiply<kVectors, Into::outputs>(
        tiles.values_from(indices.begin), round_up(geometry_.value_size, Gemm::kHeightStep),
        panel.scores[indices.begin / Gemm::kPack], length(indices) / Gemm::kPack, factors, outputs_of(p));
  }

  // Turns scores into weights, in place. `rescale` gets the factor by which each row's earlier weights shrink.
  template <int kVectors>
  HOSTATTN_NOINLINE void update_softmax(Index p, KeyRange indices, float* rescale) const {
    constexpr Index kBatch = Index{2} * kVectors;  // an even and an odd key
    float* scores = scratch_.scores;
    float* maxima = scratch_.row_max + p * kPanelRows;
    float* sums = scratch_.row_sum + p * kPanelRows;
    Vec largest[kBatch];
    HOSTATTN_UNROLL
    for (Index i = 0; i < kBatch; ++i) largest[i] = load(maxima + i / 2 * kLanes);
    for (Index j = indices.begin; j < indices.end; j += 2) {
      HOSTATTN_UNROLL
      for (Index i = 0; i < kBatch; ++i)
        largest[i] = max(load(scores + (j + i % 2) * kPanelRows + i / 2 * kLanes), largest[i]);
    }

    Vec new_max[kVectors];
    Vec sum[kVectors];
    HOSTATTN_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      new_max[v] = max(largest[2 * v], largest[2 * v + 1]);
      sum[v] = zeros();
    }
    for (Index j = indices.begin; j < indices.end; j += 2) {
      Vec x[kBatch];
      HOSTATTN_UNROLL
      for (Index i = 0; i < kBatch; ++i)
        x[i] = load(scores + (j + i % 2) * kPanelRows + i / 2 * kLanes) - new_max[i / 2];
      exp_nonpositive(x);
      HOSTATTN_UNROLL
      for (Index v = 0; v < kVectors; ++v) {
        Packer::store_weights(scores + v * kLanes, j, x[2 * v], x[2 * v + 1]);
        sum[v] = sum[v] + (x[2 * v] + x[2 * v + 1]);
      }
    }

    HOSTATTN_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      const Vec shrink = exp_nonpositive(load(maxima + v * kLanes) - new_max[v]);
      store(rescale + v * kLanes, shrink);
      store(sums + v * kLanes, multiply_add(load(sums + v * kLanes), shrink, sum[v]));
      store(maxima + v * kLanes, new_max[v]);
    }
  }

  enum class Into {
    scores,   // to = factors * (a x panel)
    outputs,  // to = factors * to + a x panel. Summing each tile from zero keeps the error of long rows small.
  };

  // Half a panel may need a taller block: fewer than eight sums cannot hide the latency of a multiply-add.
  static constexpr int block_height(int vectors) { return vectors * Gemm::kHeight < 8 ? 8 : Gemm::kHeight; }

  // `to` is [height][kPanelRows]. Blocks of kRows go first, and lower ones finish.
  template <int kVectors, Into kInto, int kRows = block_height(kVectors)>
  HOSTATTN_NOINLINE void multiply(AOperand a, Index height, const float* panel, Index depth, const float* factors,
                                  float* to) {
    // Saying which stride is 1 spares the micro-kernel registers.
    (kInto == Into::scores || Gemm::kNeedsDenseDepth ? a.depth_stride : a.row_stride) = 1;
    for (; height >= kRows; height -= kRows, a.words += kRows * a.row_stride, to += kRows * kPanelRows) {
      prefetch_.advance(depth * kRows * kVectors * kLanes);
      Vec sums[kRows][kVectors];
      Gemm::sum(a, panel, depth, sums);
      HOSTATTN_UNROLL
      for (Index i = 0; i < Index{kRows} * kVectors; ++i) {
        const Vec sum = sums[i / kVectors][i % kVectors];
        const Vec factor = load(factors + i % kVectors * kLanes);
        float* place = to + i / kVectors * kPanelRows + i % kVectors * kLanes;
        store(place, kInto == Into::scores ? sum * factor : multiply_add(load(place), factor, sum));
      }
    }
    if constexpr (kRows > Gemm::kHeightStep) {
      constexpr int kLower = round_up(kRows / 2, Gemm::kHeightStep);
      if (height != 0) multiply<kVectors, kInto, kLower>(a, height, panel, depth, factors, to);
    }
  }

  const Task& task_;
  const MaskSpec& mask_;
  const Geometry& geometry_;
  const Scratch& scratch_;
  Index panels_;
  Index depth_;  // of a query, in words
  PrefetchPlan prefetch_;
};

inline void prefill(const Task& task) {
  Arena arena(task.scratch);
  Prefill(task, carve_scratch(arena, task.problem->geometry, task.item->rows)).run();
}

inline constexpr PrefillKernel prefill_kernel(Compute compute, Features needs) {
  return {compute, needs, kPrefillTile, kMaxPanelRows, max_block_rows, prefill_scratch_bytes, prefill};
}
