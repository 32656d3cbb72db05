// Binds a problem to a plan, and runs it in one of three ways. Each thread may bind the same call for itself, and a job
// may run many times, so jobs are told apart by what they read and write, not by which copy a call comes through.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/platform/float_mode.hpp>
#include <hostattn/detail/problem/addressing.hpp>
#include <hostattn/detail/run/attention.hpp>
#include <hostattn/detail/run/plan.hpp>
#include <hostattn/detail/run/task.hpp>
#include <hostattn/detail/schedule/run_state.hpp>

#include <cstdint>

namespace hostattn::detail {

struct JobData {
  Problem problem;
  PlanData plan;
  std::uint64_t identity;
  std::uint64_t epoch;           // the workspace's, when the job was bound
  const std::byte* first_query;  // a row of q, or null if no sequence has one
  bool bound_in_a_pause;         // while a run by tasks was half done, and no thread was working on it
};

inline namespace HOSTATTN_ABI_NAMESPACE {

// Leaves out what a thread might keep its own copy of, such as lengths, page tables and users' policies.
inline std::uint64_t identity_of(const Problem& problem) {
  const auto address = [](const void* data) { return reinterpret_cast<std::uintptr_t>(data); };
  const MaskSpec& mask = problem.mask;
  Digest digest;
  digest.add(address(problem.q.data), address(problem.out.data), address(problem.options.lse.data()));
  if (problem.geometry.batch != 0) digest.add(address(view_of(problem.k, 0).data), address(view_of(problem.v, 0).data));
  digest.add(bits_of(problem.options.scale), bits_of(mask.softcap), mask.window_left, mask.window_right, mask.chunk);
  for (int i = 0; i < mask.tensor_count; ++i) digest.add(address(mask.tensors[i].view.data));
  return digest.value();
}

inline const std::byte* first_query_of(const Problem& problem, const TaskArrays& arrays) {
  for (Index b = 0; b < arrays.sequence_count; ++b) {
    if (arrays.sequences[b].q_len != 0) return row_of_sequence(problem.q, b, 0, 0, 0);
  }
  return nullptr;
}

// `job.problem` was lowered at Depth::memory. This only reads the workspace.
inline Status bind_job(const PlanData& plan, JobData& job) {
  HOSTATTN_TRY(fit_to_plan(job.problem, plan));
  const WorkspaceLayout layout = layout_of(plan);
  const RunState& state = *layout.runs.state;
  job.plan = plan;
  job.identity = identity_of(job.problem);
  job.epoch = state.epoch;
  job.first_query = first_query_of(job.problem, layout.arrays);
  job.bound_in_a_pause =
      state.unclaimed.load(std::memory_order_relaxed) != 0 && state.inside.load(std::memory_order_relaxed) == 0;
  return {};
}

// Before a run's tasks are listed from the lengths in the workspace.
inline Status check_intact(const PlanData& plan, const WorkspaceLayout& layout) {
  return stamp_of(plan, layout) == plan.stamp ? Status{} : overwritten_workspace();
}

inline Status run_job(const JobData& job) {
  HOSTATTN_TRY(check_live(job.plan));
  HOSTATTN_TRY(check_executor(job.problem.options.executor));
  const WorkspaceLayout layout = layout_of(job.plan);
  AttentionTeam team(job.problem, layout);
  const auto list = [&](TaskCounts& counts) -> Status {
    HOSTATTN_TRY(check_intact(job.plan, layout));
    counts = team.list();
    return {};
  };
  Turn turn(layout.runs);
  HOSTATTN_TRY(turn.enter_on_executor(list));
  return team.run();
}

// Lists a job's tasks, for the Turn that opens its run.
struct JobLister {
  const JobData& job;
  const WorkspaceLayout& layout;
  Index workers;

  Status operator()(TaskCounts& counts) const {
    HOSTATTN_TRY(check_intact(job.plan, layout));
    counts = list_for_workers(job.problem, layout, workers);
    return {};
  }
};

inline Status run_share(const JobData& job, int thread, int count) {
  const PlanData& plan = job.plan;
  HOSTATTN_TRY(check_live(plan));
  if (count < 1 || count > plan.workers) {
    return invalid("the thread count is ", count, "; it must be between 1 and the plan's ", plan.workers, " workers");
  }
  if (thread < 0 || thread >= count) return invalid("thread is ", thread, "; it must be between 0 and ", count - 1);
  if (thread >= plan.sizes.slot_count) return {};  // there cannot be a task for it
  const WorkspaceLayout layout = layout_of(plan);
  Turn turn(layout.runs);
  HOSTATTN_TRY(turn.enter_share(Digest().add(job.identity, count).value(), thread, JobLister{job, layout, count}));
  if (turn.is_inside()) draw_tasks(job.problem, layout, thread);
  return {};
}

// If a task is skipped, and is the first to be called in the job's next run, the calls look like one whole run followed
// by the start of another. What differs is the data, so the first few elements of q are part of a run's identity.
inline std::uint64_t identity_by_tasks(const JobData& job) {
  Digest digest;
  digest.add(job.identity);
  if (job.first_query == nullptr) return digest.value();
  const Problem& problem = job.problem;
  const Index channels = least(problem.geometry.head_size, kNzBlock);
  alignas(kCacheLine) float elements[kNzBlock];
  problem.kernels.backend->rows.read_row(row_format(problem.q), job.first_query, channels, elements);
  for (Index c = 0; c < channels; ++c) digest.add(bits_of(elements[c]));
  return digest.value();
}

inline Status run_task(const JobData& job, Index task) {
  const PlanData& plan = job.plan;
  HOSTATTN_TRY(check_live(plan));
  if (task < 0 || task >= plan.task_count) {
    return invalid("task is ", task, ", but the job has ", plan.task_count, " tasks, numbered from 0");
  }
  const WorkspaceLayout layout = layout_of(plan);
  const RunState& state = *layout.runs.state;
  if (state.epoch != job.epoch) {  // the tasks that had been run by then are forgotten
    return invalid("a plan has been made in the workspace since this job was bound; bind it again");
  }
  const ScopedFloatMode mode(kFlushMode);
  Turn turn(layout.runs);
  HOSTATTN_TRY(turn.enter_task(identity_by_tasks(job), task, plan.task_count, JobLister{job, layout, plan.workers}));

  // A job that was bound in a pause may be a late thread's copy of the half-done one, or its successor with new keys.
  const Partials partials = job.bound_in_a_pause ? Partials::doubtful : Partials::trusted;
  const Index slot = turn.take_slot();
  // The list follows the bound mask, so it may be shorter or longer than the plan's count.
  for (Index listed = task; listed < state.counts.tasks; listed += plan.task_count) {
    execute_task(job.problem, layout, state.counts, listed, slot, partials);
  }
  return {};
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
