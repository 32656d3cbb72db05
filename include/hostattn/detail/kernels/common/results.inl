// Where results go: to the output, or for a split, to the partial results.
class ResultWriter {
 public:
  explicit ResultWriter(const Task& task)
      : task_(task),
        problem_(*task.problem),
        format_(row_format(problem_.out)),
        channels_(problem_.geometry.value_size) {}

  // The state of row r over the task's keys. `spare` has room for a row, and may be the state's own values.
  void deliver(Index r, const Query& query, const RowState& state, float* spare) const {
    if (task_.states == nullptr) return finish(query, state, spare);
    float* row = partial(0, r);
    for (Index c = 0; c < channels_; c += kLanes) store(row + c, load(state.values + c));
    row[statistics()] = state.max;
    row[statistics() + 1] = state.sum;
  }

  [[nodiscard]] RowState delivered(Index split, Index r) const {
    const float* row = partial(split, r);
    return {row, row[statistics()], row[statistics() + 1]};
  }

  // The state of a row over all its keys.
  void finish(const Query& query, const RowState& state, float* spare) const {
    const float sink = problem_.mask.has_sinks ? problem_.mask.sinks[as_size(query.head)] : kHidden;
    if (sink == kHidden) return write(query, state);
    const RowState both[] = {state, {kZeroRow, sink, 1}};
    write(query, merge_states(both, 2, channels_, spare));
  }

  void write(const Query& query, const RowState& state) const {
    const OutputView& out = problem_.out;
    const Index batch = out.packed ? 0 : query.sequence;
    const Index token = out.packed ? task_.sequence.q_start + query.index : query.index;
    const Span<float> lse = problem_.options.lse;
    write_state(state, channels_, format_, row_at(out, batch, query.head, token),
                lse.empty() ? nullptr : lse.data() + lse_index(out.shape, batch, query.head, token));
  }

 private:
  [[nodiscard]] Index statistics() const { return round_up(channels_, kNzBlock); }

  [[nodiscard]] float* partial(Index split, Index r) const {
    return task_.states +
           (split * problem_.geometry.kv_heads * task_.item->rows + r) * partial_stride(problem_.geometry);
  }

  const Task& task_;
  const Problem& problem_;
  RowFormat format_;
  Index channels_;
};

inline void merge_splits(const Task& task) {
  const ResultWriter results(task);
  const Index splits = task.item->splits;
  alignas(kCacheLine) float values[kMaxHeadSize];
  RowCursor cursor(task);
  for (Index r = 0; r < task.item->rows; ++r, cursor.advance()) {
    RowState states[kMaxSplits];
    for (Index split = 0; split < splits; ++split) states[split] = results.delivered(split, r);
    results.finish(cursor.query(), merge_states(states, splits, task.problem->geometry.value_size, values), values);
  }
}

inline void pad(const Task& task) {
  const ResultWriter results(task);
  RowCursor cursor(task);
  for (Index r = 0; r < task.item->rows; ++r, cursor.advance()) results.write(cursor.query(), {kZeroRow, kLowest, 0});
}

inline constexpr StateFunctions kStateFunctions{pad, merge_splits, merge_states, write_state};
