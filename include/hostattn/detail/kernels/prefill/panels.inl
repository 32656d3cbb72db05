// The panels of a Q block: how their queries come in, and how their results go out.

class Panels {
 public:
  // `depth` is the words in a packed query.
  Panels(const Task& task, const Arithmetic& arithmetic, const PrefillScratch& scratch, Index depth)
      : task_(task),
        arithmetic_(arithmetic),
        scratch_(scratch),
        geometry_(task.problem->geometry),
        results_(task),
        queries_(task, task.problem->q),
        outputs_(task, task.problem->out),
        depth_(depth) {}

  [[nodiscard]] Index count() const { return divide_up(task_.item->rows, kPanelRows); }
  [[nodiscard]] const TaskRow* rows_of(Index p) const { return scratch_.rows + p * kPanelRows; }
  [[nodiscard]] Index count_of(Index p) const { return least(kPanelRows, task_.item->rows - p * kPanelRows); }

  // The lanes that are computed: a whole panel, or half of one.
  [[nodiscard]] Index lanes_of(Index p) const { return round_up(count_of(p), kPanelRows / 2); }

  Panel operator[](Index p) const {
    return {scratch_.queries + p * kPanelRows * round_up(depth_, kLanes),
            scratch_.outputs + p * kPanelRows * round_up(geometry_.value_size, kNzBlock), scratch_.states + p};
  }

  // Packs the panel's queries, and empties its softmax state.
  void start(Index p) const {
    const Panel panel = (*this)[p];
    clear(panel.outputs, kPanelRows * round_up(geometry_.value_size, kNzBlock));
    for (Index lane = 0; lane < kPanelRows; lane += kLanes) {
      store(panel.state->row_max + lane, splat(kLowest));
      store(panel.state->row_sum + lane, zeros());
      store(panel.state->rounded_sum + lane, zeros());
    }

    const Index channels = depth_ * arithmetic_.pack;
    const Matrix staging{scratch_.staging, tile_stride(channels)};
    for (Index first = 0; first < lanes_of(p); first += kPackRows) {
      const Index count = least(kPackRows, count_of(p) - first);
      const std::byte* rows[kPackRows];
      for (Index i = 0; i < count; ++i) rows[i] = queries_.row(rows_of(p)[first + i].query);
      read_rows(queries_.format, rows, count, geometry_.head_size, staging);
      pad_channels(staging, count, geometry_.head_size, channels);
      if (count != kPackRows) clear(staging[count], (kPackRows - count) * staging.stride);
      arithmetic_.pack_queries(staging, channels, task_.problem->options.scale, *panel.state, first);
      transpose_matrix(staging, least(kPackRows, kPanelRows), depth_, {panel.queries + first, kPanelRows});
    }
    choose_when_to_scale(p);
    if (arithmetic_.find_q_offsets != nullptr) {
      arithmetic_.find_q_offsets(panel.queries, depth_, lanes_of(p), panel.state->q_offset);
    }
  }

  // Delivers those of the panel's rows that are set in `pending`. Outside f32, a row whose sum is NaN has met something
  // that only f32 can compute. Returns those rows, undelivered.
  [[nodiscard]] RowSet finish(Index p, RowSet pending) const {
    const Panel panel = (*this)[p];
    const Matrix staging{scratch_.staging, tile_stride(geometry_.value_size)};
    RowSet left = 0;
    for (Index first = 0; first < count_of(p); first += kLanes) {
      transpose_matrix({panel.outputs + first, kPanelRows}, geometry_.value_size, kLanes, staging);
      settle(*panel.state, first);
      const Vec sums = load(panel.state->row_sum + first);
      if (arithmetic_.compute != Compute::f32) left |= lane_bits(differ(sums, sums)) << first;
      for (Index i = first; i < least(first + kLanes, count_of(p)); ++i) {
        if (!contains(pending & ~left, i)) continue;
        float* values = staging[i - first];
        const RowState state{values, panel.state->row_max[i], panel.state->row_sum[i]};
        results_.deliver(p * kPanelRows + i, rows_of(p)[i].query, state, values);
      }
    }
    return pending & left;
  }

  // The panel's queries, in the KV head that lies `kv_heads` further on.
  void prefetch_queries(Index p, Index kv_heads, RowPrefetcher& prefetcher) const {
    const Index offset = kv_heads == 0 ? 0 : kv_heads * (geometry_.heads / geometry_.kv_heads) * queries_.head_stride;
    for (Index i = 0; i < count_of(p); ++i)
      prefetcher.add(queries_.row(rows_of(p)[i].query) + offset, {1, 0}, queries_.lines);
  }

  void prefetch_outputs(Index p, RowPrefetcher& prefetcher) const {
    if (task_.states != nullptr) return;
    for (Index i = 0; i < count_of(p); ++i) prefetcher.add(outputs_.row(rows_of(p)[i].query), {1, 0}, outputs_.lines);
  }

 private:
  // The sequence's rows in Q or in the output.
  struct Rows {
    RowFormat format;
    Repeat lines;
    const std::byte* origin;
    Index head_stride;
    Index token_stride;

    Rows(const Task& task, const InputView& view)
        : format(row_format(view)),
          lines(cache_lines_of(format, view.shape[kChannelAxis])),
          origin(row_of_sequence(view, task.item->sequence, task.sequence.q_start, 0, 0)),
          head_stride(view.byte_strides[kHeadAxis]),
          token_stride(view.byte_strides[kTokenAxis]) {}

    [[nodiscard]] const std::byte* row(const Query& query) const {
      return origin + (query.head * head_stride + query.index * token_stride);
    }
  };

  // Turns the maxima and sums of a vector of rows into those of a RowState.
  void settle(PanelState& state, Index lane) const {
    Vec row_max = load(state.row_max + lane) * load(state.late_scale + lane);
    if (arithmetic_.compute == Compute::bf16) {
      // Dividing by the sum of the rounded weights makes them sum to 1. The maximum moves by the logarithm of the two
      // sums' ratio, which is within 2^-8 of 1, so that the log-sum-exp stays that of the exact weights.
      const Vec exact = load(state.row_sum + lane);
      const Vec rounded = load(state.rounded_sum + lane);
      const Flags usable = less(zeros(), exact);
      const Vec excess = select(usable, (exact - rounded) / rounded, zeros());
      row_max = row_max + multiply_add(excess * splat(-0.5F), excess, excess);
      store(state.row_sum + lane, select(usable, rounded, exact));
    }
    store(state.row_max + lane, row_max);
  }

  // A late scale must be positive, so that the largest product is the largest score, and of a size that keeps a
  // product's maximum finite and the starting maximum far below it.
  void choose_when_to_scale(Index p) const {
    const MaskSpec& mask = task_.problem->mask;
    const float scale = task_.problem->options.scale;
    const bool all_early =
        mask.softcap != 0 || mask.has_slopes || mask.user_count != 0 || scale < 0x1p-20F || scale > 1;
    PanelState& state = *(*this)[p].state;
    state.any_early = all_early;
    for (Index r = 0; r < count_of(p) && mask.tensor_count != 0; ++r) state.any_early |= rows_of(p)[r].has_bias;
    for (Index r = 0; r < lanes_of(p) && state.any_early; ++r) {
      const bool early = all_early || (r < count_of(p) && rows_of(p)[r].has_bias);
      state.early_scale[r] = early ? state.late_scale[r] : 1;
      if (early) state.late_scale[r] = 1;
    }
  }

  const Task& task_;
  const Arithmetic& arithmetic_;
  const PrefillScratch& scratch_;
  const Geometry& geometry_;
  ResultWriter results_;
  Rows queries_;
  Rows outputs_;
  Index depth_;
};
