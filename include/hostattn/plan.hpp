// For engines that own their threads and memory: plan once per step, bind once per layer, and run the tasks.
// Nothing here allocates.
#pragma once

#include <hostattn/call.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/run/attention.hpp>

#include <cstddef>
#include <cstdint>
#include <tuple>

namespace hostattn {

enum class KernelKind { none, prefill, decode };

/// The kernel that computes a sequence. `none` is for a sequence without queries.
struct Kernel {
  KernelKind kind;
  Isa isa;
  Precision precision = Precision::f32;  ///< Of its arithmetic, which may be finer than the call asked for.

  /// `auto [kind, isa] = kernel` binds the first two members.
  template <std::size_t kMember>
  [[nodiscard]] HOSTATTN_INLINE constexpr auto& get() {
    return std::get<kMember>(std::tie(kind, isa));
  }
  template <std::size_t kMember>
  [[nodiscard]] HOSTATTN_INLINE constexpr const auto& get() const {
    return std::get<kMember>(std::tie(kind, isa));
  }
};

/// A plan bound to one call's tensors. Run it whole in one of three ways; the plan is then ready for its next job.
/// A plan whose job was left half done must be made again.
class Job {
 public:
  HOSTATTN_INLINE Job() : problem_{}, schedule_{} {}

  /// Runs everything on the call's executor.
  HOSTATTN_INLINE Status run() const { return detail::run_on_executor(problem_, schedule_); }

  /// For a parallel-for that gives no thread index. Call it once for each task, in any order, on any threads.
  /// Threads beyond the planned workers wait their turn for scratch memory.
  HOSTATTN_INLINE Status run_task(std::int64_t task) const { return detail::run_task(problem_, schedule_, task); }

  /// For a team of threads that has no barrier. Call it once for each `0 <= thread < count`, at once or in turn.
  HOSTATTN_INLINE Status run_share(int thread, int count) const {
    return detail::run_share(problem_, schedule_, thread, count);
  }

  /// The longest tasks come first.
  [[nodiscard]] HOSTATTN_INLINE std::int64_t task_count() const { return schedule_.task_count; }

 private:
  friend class Plan;

  detail::Problem problem_;
  detail::Schedule schedule_;
};

/// A list of tasks, kept in the workspace of the call that it was made from. It serves every call with the same
/// extents and lengths that takes the same kernels; data, layouts, masks and scale may differ. Copies share that
/// workspace, so they run one job at a time between them.
class Plan {
 public:
  HOSTATTN_INLINE Plan() : schedule_{} {}

  /// Plans for up to `workers` threads in `call.options.workspace`. It reads the lengths but no tensor.
  template <class Mask>
  HOSTATTN_INLINE static Result<Plan> make(const Call<Mask>& call, int workers) {
    detail::Problem problem{};
    Plan plan;
    Status status = detail::lower(call, detail::Depth::lengths, problem);
    if (status.ok()) status = detail::plan_in_workspace(problem, workers, plan.schedule_);
    return {status, plan};
  }

  /// Checks a call in full, and against the plan. The call must outlive the job. Binding writes nothing shared, so
  /// each thread of a team may bind the same call for itself.
  template <class Mask>
  HOSTATTN_INLINE Result<Job> bind(const Call<Mask>& call) const {
    Job job;
    Status status = detail::lower(call, detail::Depth::memory, job.problem_);
    if (status.ok()) status = detail::check_against_plan(job.problem_, schedule_);
    if (status.ok()) job.schedule_ = schedule_;
    return {status, job};
  }

  template <class Mask>
  Result<Job> bind(const Call<Mask>&& temporary) const = delete;

  /// Binds a call and runs it on its executor.
  template <class Mask>
  HOSTATTN_INLINE Status run(const Call<Mask>& call) const {
    const Result<Job> job = bind(call);
    return job.status.ok() ? job.value.run() : job.status;
  }

  [[nodiscard]] HOSTATTN_INLINE std::int64_t task_count() const { return schedule_.task_count; }

  [[nodiscard]] HOSTATTN_INLINE Kernel kernel(std::int64_t sequence) const {
    const detail::PrefillKernel* prefill = schedule_.kernels.prefill;
    if (prefill == nullptr) return {KernelKind::none, Isa::automatic};
    Kernel kernel{KernelKind::none, detail::isa_for(prefill->needs), detail::precision_of(prefill->compute)};
    for (std::int64_t i = 0; i < schedule_.item_count; ++i) {
      const detail::WorkItem& item = schedule_.items[i];
      if (item.sequence != sequence) continue;
      if (item.kind == detail::WorkKind::prefill) kernel.kind = KernelKind::prefill;
      if (item.kind == detail::WorkKind::decode)
        return {KernelKind::decode, detail::isa_for(schedule_.kernels.backend->needs),
                detail::precision_of(schedule_.decode_compute)};
    }
    return kernel;
  }

 private:
  detail::Schedule schedule_;
};

}  // namespace hostattn

template <>
struct std::tuple_size<hostattn::Kernel> : std::integral_constant<std::size_t, 2> {};

template <std::size_t kMember>
struct std::tuple_element<kMember, hostattn::Kernel>
    : std::tuple_element<kMember, std::tuple<hostattn::KernelKind, hostattn::Isa>> {};
