// Runs a schedule's tasks. No task waits for another: the last split of a work item to finish merges them all.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/call.hpp>
#include <hostattn/detail/platform/float_mode.hpp>
#include <hostattn/detail/run/dispatch.hpp>
#include <hostattn/detail/schedule/check_plan.hpp>
#include <hostattn/detail/schedule/schedule.hpp>
#include <hostattn/executor.hpp>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <thread>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Task make_task(const Problem& problem, const Schedule& schedule, Index index, Index slot) {
  const Geometry& geometry = schedule.geometry;
  const auto is_after = [](Index task, const WorkItem& item) { return task < item.first_task; };
  const WorkItem& item = std::upper_bound(schedule.items, schedule.items + schedule.item_count, index, is_after)[-1];
  const Index first_head = (index - item.first_task) * item.heads_per_task;
  const Index first_state = item.first_partial + item.split * geometry.kv_heads * item.rows;
  const Task from_head_zero{&problem,
                            &item,
                            schedule.sequences[item.sequence],
                            0,
                            least(first_head + item.heads_per_task, geometry.kv_heads),
                            item.splits > 1 ? schedule.partials + first_state * partial_stride(geometry) : nullptr,
                            schedule.slots + slot * schedule.slot_bytes};
  return skip_heads(from_head_zero, first_head);
}

inline void execute_task(const Problem& problem, const Schedule& schedule, Index index, Index slot) {
  const Backend& backend = *problem.kernels.backend;
  Task task = make_task(problem, schedule, index, slot);
  const WorkItem& item = *task.item;
  const bool sparse = item.kind != WorkKind::padding && may_be_sparse(problem.mask);
  if (sparse) backend.attend_sparse(task);
  if (!sparse && item.kind == WorkKind::decode) backend.decode.run(task);
  for (; task.kv_head_count > 0; task = skip_heads(task, 1)) {
    if (!sparse && item.kind == WorkKind::prefill) problem.kernels.prefill->run(task);
    if (item.kind == WorkKind::padding) backend.states.pad(task);
    if (item.splits == 1) continue;
    Counter& done = schedule.splits_done[item.first_counter + task.kv_head];
    if (done.fetch_add(1, std::memory_order_acq_rel) + 1 != item.splits) continue;
    done.store(0, std::memory_order_relaxed);
    Task first_split = task;
    first_split.states -= item.split * schedule.geometry.kv_heads * item.rows * partial_stride(schedule.geometry);
    backend.states.merge_splits(first_split);
  }
}

// Takes tasks until none is left. Each of the team's threads draws exactly one number past the end, so whoever draws
// the last of those can reset the counter.
inline void execute_share(const Problem& problem, const Schedule& schedule, Index thread, Index team) {
  const ScopedFloatMode mode(kFlushMode);
  Index task = 0;
  while ((task = schedule.next_task->fetch_add(1, std::memory_order_relaxed)) < schedule.task_count) {
    execute_task(problem, schedule, task, thread);
  }
  if (task == schedule.task_count + team - 1) schedule.next_task->store(0, std::memory_order_relaxed);
}

inline Status run_share(const Problem& problem, const Schedule& schedule, int thread, int count) {
  HOSTATTN_TRY(check_planned(schedule));
  if (count < 1 || count > schedule.workers) {
    return invalid("the thread count is ", count, "; it must be between 1 and the plan's ", schedule.workers,
                   " workers");
  }
  if (thread < 0 || thread >= count) return invalid("thread is ", thread, "; it must be between 0 and ", count - 1);
  const Index team = least(count, schedule.slot_count);
  if (thread < team) execute_share(problem, schedule, thread, team);
  return {};
}

// A slot's holder is always running, so the wait ends.
inline Index take_slot(const Schedule& schedule) {
  for (;; std::this_thread::yield()) {
    for (Index slot = 0; slot < schedule.slot_count; ++slot) {
      Counter& taken = schedule.slot_taken[slot];
      if (taken.load(std::memory_order_relaxed) == 0 && taken.exchange(1, std::memory_order_acquire) == 0) return slot;
    }
  }
}

inline Status run_task(const Problem& problem, const Schedule& schedule, Index task) {
  HOSTATTN_TRY(check_planned(schedule));
  if (task < 0 || task >= schedule.task_count) {
    return invalid("task is ", task, ", but the job has ", schedule.task_count, " tasks, numbered from 0");
  }
  const ScopedFloatMode mode(kFlushMode);
  const Index slot = take_slot(schedule);
  execute_task(problem, schedule, task, slot);
  schedule.slot_taken[slot].store(0, std::memory_order_release);
  return {};
}

// The threads worth using: each needs some 25 microseconds of multiply-adds if it must be woken, and 4 if not.
inline Index team_size(const Executor& executor, const Schedule& schedule) {
  constexpr double kCostToWake = 1e6;
  constexpr double kCostToJoin = 1.5e5;
  const auto most_threads = static_cast<double>(least(executor.concurrency(), schedule.task_count));
  const auto worth = [&](double cost_each) {
    return static_cast<Index>(schedule.cost < most_threads * cost_each ? schedule.cost / cost_each : most_threads);
  };
  const bool may_gain = worth(kCostToJoin) > most(worth(kCostToWake), 1);
  return least(worth(may_gain && executor.in_steady_use() ? kCostToJoin : kCostToWake), schedule.slot_count);
}

inline Status run_on_executor(const Problem& problem, const Schedule& schedule) {
  const Executor& executor = problem.options.executor;
  HOSTATTN_TRY(check_planned(schedule));
  HOSTATTN_TRY(executor.status());
  HOSTATTN_TRY(check_workers("the executor's concurrency", executor.concurrency()));
  const Index size = team_size(executor, schedule);
  if (size <= 1) return run_share(problem, schedule, 0, 1);

  struct Team {
    const Problem& problem;
    const Schedule& schedule;
    Index size;
  } team{problem, schedule, size};
  const auto member = [](void* context, int thread) {
    const Team& shared = *static_cast<const Team*>(context);
    execute_share(shared.problem, shared.schedule, thread, shared.size);
  };
  return executor.run(static_cast<int>(size), {member, &team});
}

inline Status plan_in_workspace(const Problem& problem, int workers, Schedule& result) {
  HOSTATTN_TRY(check_workers("workers", workers));
  const Workspace& workspace = problem.options.workspace;
  const Schedule schedule = measure(problem, workers);
  const std::size_t bytes = workspace_bytes(schedule);
  if (workspace.size < bytes) {
    return invalid("workspace has ", workspace.size, " bytes; this call needs ", bytes, " for ", workers, " workers");
  }
  HOSTATTN_TRY(check_pointer("workspace", workspace.data, kWorkspaceAlignment));
  HOSTATTN_TRY(check_workspace_apart(workspace.data, bytes, problem));
  result = schedule;
  write_schedule(problem, workspace.data, result);
  return {};
}

// A step that a front end takes once nothing can be refused any more, such as writing its KV cache.
struct Prelude {
  Status (*function)(const void* context) = nullptr;
  const void* context = nullptr;
};

inline Status run_after(const Prelude& prelude, const Problem& problem, const Schedule& schedule) {
  if (prelude.function == nullptr) return run_on_executor(problem, schedule);
  HOSTATTN_TRY(problem.options.executor.run(1, {[](void*, int) {}, nullptr}));  // one that cannot run says so now
  HOSTATTN_TRY(prelude.function(prelude.context));
  // It is too late to refuse. An executor that fails after all has called nothing, so this thread does the work.
  return run_on_executor(problem, schedule).ok() ? Status{} : run_share(problem, schedule, 0, 1);
}

// Runs a problem that was lowered at Depth::memory, in its workspace or else in one allocated here.
inline Status plan_and_run(const Problem& problem, const Prelude& prelude = {}) {
  const Options& options = problem.options;
  const int workers = options.executor.concurrency();
  HOSTATTN_TRY(options.executor.status());
  HOSTATTN_TRY(check_workers("the executor's concurrency", workers));
  Schedule schedule{};
  if (options.workspace.data != nullptr || options.workspace.size != 0) {
    HOSTATTN_TRY(plan_in_workspace(problem, workers, schedule));
    return run_after(prelude, problem, schedule);
  }

  schedule = measure(problem, workers);
  const std::size_t bytes = workspace_bytes(schedule);
  std::size_t room = bytes + kWorkspaceAlignment;
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  const std::unique_ptr<void, Free> block(std::malloc(room));
  if (block == nullptr)
    return failure(StatusCode::out_of_memory, "could not allocate a workspace of ", bytes, " bytes");
  void* memory = block.get();
  write_schedule(problem, std::align(kWorkspaceAlignment, bytes, memory, room), schedule);
  return run_after(prelude, problem, schedule);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
