// The rows of a task: which queries they are, which keys they may see, and where their results go.

// Steps through rows without dividing.
class RowCursor {
 public:
  explicit RowCursor(const Task& task)
      : group_(task.problem->geometry.heads / task.problem->geometry.kv_heads),
        first_head_(task.kv_head * group_),
        query_(make_query(*task.problem, task.stripe->sequence, task.sequence,
                          first_head_ + task.stripe->first_row % group_, task.stripe->first_row / group_)) {}

  [[nodiscard]] const Query& query() const { return query_; }

  void advance() {
    if (++query_.head < first_head_ + group_) return;
    query_.head = first_head_;
    ++query_.index;
    ++query_.position;
  }

 private:
  Index group_;
  Index first_head_;
  Query query_;
};

// Fills scratch.rows.
inline void list_rows(const Task& task) {
  RowCursor cursor(task);
  for (Index r = 0; r < task.stripe->rows; ++r, cursor.advance()) {
    const KeyRange keys = intersect(visible_keys(task.problem->mask, cursor.query()), task.stripe->keys);
    task.scratch.rows[r] = {cursor.query(), keys, kHidden, false, false};
  }
}

// The keys that some of a group of rows may see, and the keys that all of them may.
struct Reach {
  KeyRange some;
  KeyRange all;
};

inline Reach reach_of(const TaskRow* rows, Index count) {
  Reach reach{{0, 0}, rows[0].keys};
  for (Index r = 0; r < count; ++r) reach = {hull(reach.some, rows[r].keys), intersect(reach.all, rows[r].keys)};
  return reach;
}

// A key's place in the tile that starts at `start`, exact in a float for all keys in and next to that tile.
HOSTATTN_INLINE float place_in_tile(Index key, Index start) { return static_cast<float>(key - start); }

// At most kMaxPanelRows at a time.
inline void locate_queries(const Task& task, const TaskRow* rows, Index count, const std::byte** found) {
  for (Index r = 0; r < count; ++r) {
    const Query& query = rows[r].query;
    found[r] = row_of_sequence(task.problem->q, query.sequence, task.sequence.q_start, query.head, query.index);
  }
}

inline CacheRows cache_rows(const Task& task, const CacheLayout& cache) {
  return {cache, task.stripe->sequence, task.sequence.kv_start, task.kv_head};
}

// Gives the scores of one row's keys in `tile` to the users' hooks. Key j is at `scores[(j - start) * stride]`.
inline void run_hooks(const MaskSpec& mask, const TaskRow& row, KeyRange tile, Index start, float* scores,
                      Index stride) {
  const KeyRange keys = intersect(row.keys, tile);
  for (int i = 0; i < mask.user_count && !is_empty(keys); ++i) {
    const UserPolicy& user = mask.users[i];
    if (user.edit != nullptr) user.edit(user.policy, row.query, keys, scores + (keys.begin - start) * stride, stride);
  }
}

// Where results go: to the output, or for a split, to the partial results.
class ResultWriter {
 public:
  explicit ResultWriter(const Task& task)
      : task_(task),
        problem_(*task.problem),
        format_(row_format(problem_.out)),
        channels_(problem_.geometry.value_size) {}

  // The state of row r over the task's keys. `spare` has room for a row, and may be the state's own values.
  void deliver(Index r, const RowState& state, float* spare) const {
    if (task_.stripe->splits == 1) return finish(task_.scratch.rows[r].query, state, spare);
    float* row = partial(task_.stripe->split, r);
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
    return task_.partials + (split * task_.stripe->rows + r) * partial_stride(problem_.geometry);
  }

  const Task& task_;
  const Problem& problem_;
  RowFormat format_;
  Index channels_;
};

inline void merge_splits(const Task& task) {
  const ResultWriter results(task);
  const Index splits = task.stripe->splits;
  float* values = task.scratch.staging;
  RowCursor cursor(task);
  for (Index r = 0; r < task.stripe->rows; ++r, cursor.advance()) {
    RowState states[kMaxSplits];
    for (Index split = 0; split < splits; ++split) states[split] = results.delivered(split, r);
    results.finish(cursor.query(), merge_states(states, splits, task.problem->geometry.value_size, values), values);
  }
}

inline void pad(const Task& task) {
  const ResultWriter results(task);
  RowCursor cursor(task);
  for (Index r = 0; r < task.stripe->rows; ++r, cursor.advance()) results.write(cursor.query(), {kZeroRow, kLowest, 0});
}
