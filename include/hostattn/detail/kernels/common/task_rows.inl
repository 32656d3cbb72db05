// The rows of a task: which queries they are, and which keys they may see.

struct TaskRow {
  Query query;
  KeyRange keys;       // those of the item that it may see
  float hidden_below;  // a NormMask's entries below this hide
  bool repeats;        // its keys and its entries in mask tensors are those of the row before
  bool has_bias;       // mask tensors have an entry other than 0 among its keys
};

// Steps through rows without dividing.
class RowCursor {
 public:
  explicit RowCursor(const Task& task)
      : group_(task.problem->geometry.heads / task.problem->geometry.kv_heads),
        first_head_(task.kv_head * group_),
        query_(make_query(*task.problem, task.item->sequence, task.sequence,
                          first_head_ + task.item->first_row % group_, task.item->first_row / group_)) {}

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

// Fills an array with one entry for each row of the task.
inline void list_rows(const Task& task, TaskRow* rows) {
  RowCursor cursor(task);
  for (Index r = 0; r < task.item->rows; ++r, cursor.advance()) {
    const KeyRange keys = intersect(visible_keys(task.problem->mask, cursor.query()), task.item->keys);
    rows[r] = {cursor.query(), keys, kHidden, false, false};
  }
}

// The keys that some of a group of rows may see, and the keys that all of them may.
struct KvRanges {
  KeyRange some;
  KeyRange all;
};

inline KvRanges kv_ranges_of(const TaskRow* rows, Index count) {
  KvRanges kv_range{{0, 0}, rows[0].keys};
  for (Index r = 0; r < count; ++r)
    kv_range = {hull(kv_range.some, rows[r].keys), intersect(kv_range.all, rows[r].keys)};
  return kv_range;
}

// A key's place in the tile that starts at `start`, exact in a float for all keys in and next to that tile.
HOSTATTN_INLINE float index_in_tile(Index key, Index start) { return static_cast<float>(key - start); }

inline void locate_queries(const Task& task, const TaskRow* rows, Index count, const std::byte** found) {
  for (Index r = 0; r < count; ++r) {
    const Query& query = rows[r].query;
    found[r] = row_of_sequence(task.problem->q, query.sequence, task.sequence.q_start, query.head, query.index);
  }
}

inline CacheRows cache_rows(const Task& task, const CacheLayout& cache) {
  return {cache, task.item->sequence, task.sequence.kv_start, task.kv_head};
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
