// Sparse attention. A query that sees few of the keys, by KeyIndices or by a mask tensor, gets a list of them, and the
// ordinary kernels run over that list as over a paged cache. The task's other queries run together as usual.
//
// Which way a query goes, and where its list is cut, depend only on that query and on the KV split. So its bits do not
// depend on the Q block that it falls in.

inline void run_dense_kernel(const Task& task) {
  const KernelChoice& kernels = task.problem->kernels;
  if (task.item->kind == WorkKind::decode) return kernels.backend->decode.run(task);
  kernels.prefill->run(task);
}

// Runs a kernel over lists, for rows of a task that share one.
class ListRunner {
 public:
  // The task's KV heads all have the same lists.
  ListRunner(const Task& task, const SparseScratch& scratch, Index sharers)
      : task_(task), scratch_(scratch), listed_(*task.problem), kind_(kernel_for(task, sharers)) {
    const MaskSpec& mask = task.problem->mask;
    listed_.mask = no_mask();
    listed_.mask.softcap = mask.softcap;
    listed_.mask.has_sinks = mask.has_sinks;
    listed_.mask.sinks = mask.sinks;
    listed_.mask.key_list = scratch.keys;
    listed_.mask.users[0] = {&scores_, 0, nullptr, &ListedScores::edit};
  }

  // `sharers` are numbered within the sequence, and may reach outside the task's rows.
  void attend(KeyRange sharers, const Query& query) {
    const KeyRange own = intersect(sharers, task_rows());
    const KeyRange rows = kind_ == task_.item->kind ? own : sharers;  // decode's bits depend on its number of rows
    KeyLister lister(task_, query);
    const Index count = lister.list(scratch_.keys);
    const bool is_direct = lister.is_done() && length(rows) == length(own);

    // A kernel writes the states of its KV heads one after another, which suits only if it has all the task's rows.
    const Index heads =
        is_direct && (task_.states == nullptr || length(rows) == task_.item->rows) ? task_.kv_head_count : 1;
    for (Index head = 0; head < task_.kv_head_count; head += heads) {
      Task task = skip_heads(task_, head);
      task.kv_head_count = heads;
      if (is_direct) {
        const Index offset = (rows.begin - task.item->first_row) * partial_stride(listed_.geometry);
        run(task, rows, lister, count, task.states != nullptr ? task.states + offset : nullptr);
        continue;
      }
      for (Index first = rows.begin; first < rows.end; first += kMaxMergedRows) {
        attend_in_parts(task, {first, least(first + kMaxMergedRows, rows.end)}, query);
      }
    }
  }

 private:
  // A query's few rows would leave most of a prefill panel empty. The decode kernel may stand in if it is as precise
  // as the kernel that the plan reports.
  static WorkKind kernel_for(const Task& task, Index sharers) {
    const Problem& problem = *task.problem;
    const DecodeKernel& decode = problem.kernels.backend->decode;
    const bool suits_decode = !problem.geometry.reproducible && sharers <= least(kMaxMergedRows, decode.max_rows) &&
                              decode.is_faster(problem, sharers) &&
                              precision_of(decode.compute(problem)) <= precision_of(problem.kernels.prefill->compute);
    return suits_decode ? WorkKind::decode : task.item->kind;
  }

  [[nodiscard]] KeyRange task_rows() const { return {task_.item->first_row, task_.item->first_row + task_.item->rows}; }

  // Over the `count` keys that were listed last.
  void run(Task task, KeyRange rows, const KeyLister& lister, Index count, float* states) {
    listed_.mask.user_count = ListedScores::needed(task.problem->mask, lister) ? 1 : 0;
    WorkItem item = *task.item;
    item.kind = kind_;
    item.first_row = rows.begin;
    item.rows = length(rows);
    item.keys = {0, count};
    task.problem = &listed_;
    task.item = &item;
    task.sequence.kv_len = count;
    task.states = states;
    task.prefetch_end = count;
    run_dense_kernel(task);
  }

  // The general way: through softmax states in scratch memory, which merge if the list takes several parts.
  void attend_in_parts(const Task& task, KeyRange rows, const Query& query) {
    const Geometry& geometry = listed_.geometry;
    KeyLister lister(task, query);
    run(task, rows, lister, lister.list(scratch_.keys), scratch_.total);
    while (!lister.is_done()) {
      const Index count = lister.list(scratch_.keys);
      if (count == 0) break;
      run(task, rows, lister, count, scratch_.part);
      for (Index r = 0; r < length(rows); ++r) {
        float* total = scratch_.total + r * partial_stride(geometry);
        const RowState both[] = {state_at(total), state_at(scratch_.part + r * partial_stride(geometry))};
        const RowState merged = merge_states(both, 2, geometry.value_size, total);
        total[statistics()] = merged.max;
        total[statistics() + 1] = merged.sum;
      }
    }

    const KeyRange own = intersect(rows, task_rows());
    for (Index row = own.begin; row < own.end; ++row) {
      float* total = scratch_.total + (row - rows.begin) * partial_stride(geometry);
      ResultWriter(task).deliver(row - task.item->first_row, query_of_row(task, row), state_at(total), total);
    }
  }

  [[nodiscard]] Index statistics() const { return round_up(listed_.geometry.value_size, kNzBlock); }
  [[nodiscard]] RowState state_at(const float* row) const { return {row, row[statistics()], row[statistics() + 1]}; }

  const Task& task_;
  const SparseScratch& scratch_;
  Problem listed_;  // the problem as the kernels see it
  WorkKind kind_;
  ListedScores scores_{task_, scratch_.keys};
};

// The rows of a task, in KV heads that all see the same keys.
class SparseRows {
 public:
  SparseRows(const Task& task, const SparseScratch& scratch)
      : task_(task),
        mask_(task.problem->mask),
        scratch_(scratch),
        first_row_(task.item->first_row),
        end_row_(first_row_ + task.item->rows),
        sharers_(heads_may_differ(mask_) ? 1 : task.problem->geometry.heads / task.problem->geometry.kv_heads) {}

  // Decides each row's way. Returns false if they are all dense.
  [[nodiscard]] bool choose() {
    for (Index first = round_down(first_row_, sharers_); first < end_row_; first += sharers_) {
      const Fill fill =
          mask_.has_indices ? Fill::sparse : KeyLister(task_, query_of_row(task_, first)).sample(sparsity());
      for (Index row = most(first, first_row_); row < least(first + sharers_, end_row_); ++row) {
        scratch_.is_listed[row - first_row_] = fill == Fill::sparse;
        scratch_.is_left_out[row - first_row_] = fill != Fill::dense;
      }
      all_dense_ = all_dense_ && fill == Fill::dense;
      all_sparse_ = all_sparse_ && fill == Fill::sparse;
    }
    return !all_dense_;
  }

  // The dense rows go first, and leave empty results in the others' places.
  void attend() const {
    if (!all_sparse_) {
      Problem dense = *task_.problem;
      dense.mask.rows_left_out = scratch_.is_left_out;
      Task task = task_;
      task.problem = &dense;
      run_dense_kernel(task);
    }
    ListRunner runner(task_, scratch_, sharers_);
    for (Index first = round_down(first_row_, sharers_); first < end_row_; first += sharers_) {
      if (!scratch_.is_listed[most(first - first_row_, 0)]) continue;
      runner.attend({first, first + sharers_}, query_of_row(task_, first));
    }
  }

 private:
  using Fill = KeyLister::Fill;

  // A list pays if at most one key in this many is visible. Dense decode reads each key once for all its rows, and each
  // list reads it again. In prefill, fetching a key for one list costs about as much as 16 rows' arithmetic on it. The
  // factor of 2 is for the scattered reads.
  [[nodiscard]] Index sparsity() const {
    const Index rows = task_.item->kind == WorkKind::decode ? task_.item->rows : sharers_ + 16;
    return 2 * divide_up(rows, sharers_);
  }

  const Task& task_;
  const MaskSpec& mask_;
  const SparseScratch& scratch_;
  Index first_row_;
  Index end_row_;
  Index sharers_;  // the rows that share a list: a query's heads in the GQA group, or one
  bool all_dense_ = true;
  bool all_sparse_ = true;
};

// Computes all the KV heads of a task whose mask has indices or tensors.
inline void attend_sparse(const Task& whole) {
  const MaskSpec& mask = whole.problem->mask;
  Arena arena(whole.scratch);
  const SparseScratch scratch = lay_out_sparse_scratch(arena, whole.problem->geometry, whole.item->rows);
  const auto heads_of = [&](Index begin, Index end) {
    Task task = skip_heads(whole, begin);
    task.kv_head_count = end - begin;
    task.scratch += arena.used();
    return task;
  };

  const bool same_keys = !heads_may_differ(mask) && (!mask.has_indices || mask.indices.shape[kHeadAxis] == 1);
  const Index step = same_keys ? whole.kv_head_count : 1;
  Index done = 0;
  for (Index head = 0; head < whole.kv_head_count; head += step) {
    const Task task = heads_of(head, head + step);
    SparseRows rows(task, scratch);
    if (!rows.choose()) continue;
    if (done < head) run_dense_kernel(heads_of(done, head));
    rows.attend();
    done = head + step;
  }
  if (done < whole.kv_head_count) run_dense_kernel(heads_of(done, whole.kv_head_count));
}
