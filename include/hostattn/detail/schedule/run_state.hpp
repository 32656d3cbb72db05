// How the threads that run a plan's jobs agree, without a barrier, on which run they are in. A run is one execution of
// one job. The call that opens it lists its tasks afresh, so it inherits nothing from the run before.
//
// A thread waits only for threads that are inside a call, and so never for one that may not come.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/base/message.hpp>
#include <hostattn/detail/schedule/task_list.hpp>
#include <hostattn/status.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// A 64-bit digest of some values, never 0. It tells plans and jobs apart; it does not resist an adversary.
class Digest {
 public:
  template <class... Values>
  Digest& add(Values... values) {
    (mix(static_cast<std::uint64_t>(values)), ...);
    return *this;
  }

  [[nodiscard]] std::uint64_t value() const { return state_ | 1U; }

 private:
  void mix(std::uint64_t value) {
    state_ = (state_ ^ value) * 0x9e3779b97f4a7c15U;  // 2^64 over the golden ratio
    state_ ^= state_ >> 32U;
  }

  std::uint64_t state_ = 1;
};

// A thread that falls further behind its team than this many runs repeats their work.
inline constexpr Index kRememberedRuns = 32;

// The head of a workspace.
struct RunState {
  std::uint64_t stamp = 0;  // a digest of what the workspace was planned for, or 0 after a call without a plan
  std::uint64_t epoch = 0;  // differs each time that it is planned

  std::atomic<bool> locked{false};           // guards what follows; the atomics among it may be read without
  std::atomic<Index> inside{0};              // the threads that are working on the current run
  std::atomic<Index> unclaimed{0};           // in a run by tasks, those that no call has asked for yet
  bool on_executor = false;                  // the current run is a Job::run
  bool abandoned = false;                    // a call of run_task was refused, so its job will never finish
  Index run = 0;                             // the current run's number, from 1
  std::uint64_t jobs[kRememberedRuns] = {};  // run n's job is at n % kRememberedRuns

  // All that the current run's threads need, on one cache line.
  alignas(kCacheLine) std::atomic<Index> next_task{0};
  TaskCounts counts{0, 0};
};

struct SlotState {
  std::atomic<bool> taken{false};  // by a call of run_task
  Index last_run = 0;              // that the share with this number has come to
};

struct RunArrays {
  RunState* state;
  SlotState* slots;
  Index slot_count;
  bool* claimed;  // for each task of a run by tasks
};

// One call's part in a run, which ends with this object, even if a user's policy throws. `list` is a function
// `Status(TaskCounts&)` that lists the job's tasks.
class Turn {
 public:
  explicit Turn(const RunArrays& arrays) : arrays_(arrays), state_(*arrays.state) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    if (slot_ >= 0) arrays_.slots[slot_].taken.store(false, std::memory_order_release);
    if (inside_) state_.inside.fetch_sub(1, std::memory_order_release);
  }

  // Whether there is a run to work on. A share may come after its run has finished.
  [[nodiscard]] bool is_inside() const { return inside_; }

  template <class List>
  Status enter_on_executor(List list) {
    const Lock lock(state_);
    HOSTATTN_TRY(open(0, list));
    state_.on_executor = true;
    enter();
    return {};
  }

  // Joins the latest run of this job that this share has not been to, or else opens one. The share that opened a job's
  // last run always opens another, and takes tasks until none is left. So a whole set of shares computes its job even
  // if an earlier set was incomplete, and a thread may run ahead of its team.
  template <class List>
  Status enter_share(std::uint64_t job, Index thread, List list) {
    const Lock lock(state_);
    Index& last_run = arrays_.slots[thread].last_run;
    const Index forgotten = most(last_run, state_.run - kRememberedRuns);
    Index run = state_.run;
    while (run > forgotten && state_.jobs[run % kRememberedRuns] != job) --run;
    if (run <= forgotten) {
      HOSTATTN_TRY(open(job, list));
      run = state_.run;
    }
    last_run = run;
    if (run == state_.run) enter();
    return {};
  }

  // A run by tasks lasts until each of its `task_count` tasks has been asked for.
  template <class List>
  Status enter_task(std::uint64_t job, Index task, Index task_count, List list) {
    const Lock lock(state_);
    if (Status status = is_half_done() ? check_joins(job, task) : open_tasks(job, task_count, list); !status.ok()) {
      state_.abandoned = true;
      return status;
    }
    arrays_.claimed[task] = true;
    enter();
    state_.unclaimed.fetch_sub(1, std::memory_order_relaxed);
    return {};
  }

  // A slot's holder is always running, so the wait ends.
  Index take_slot() {
    for (;; std::this_thread::yield()) {
      for (Index slot = 0; slot < arrays_.slot_count; ++slot) {
        std::atomic<bool>& taken = arrays_.slots[slot].taken;
        if (!taken.load(std::memory_order_relaxed) && !taken.exchange(true, std::memory_order_acquire)) {
          return slot_ = slot;
        }
      }
    }
  }

 private:
  // A spin lock, because a workspace is reused and freed without any destructor being run.
  class Lock {
   public:
    explicit Lock(RunState& state) : locked_(state.locked) {
      while (locked_.load(std::memory_order_relaxed) || locked_.exchange(true, std::memory_order_acquire)) {
        std::this_thread::yield();
      }
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { locked_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool>& locked_;
  };

  static Status half_done(const char* cause) {
    return invalid("a job of this plan is half done: ", cause,
                   ". Each task must run once before the next job starts; make the plan again");
  }

  [[nodiscard]] bool is_half_done() const { return state_.unclaimed.load(std::memory_order_relaxed) != 0; }

  Status check_joins(std::uint64_t job, Index task) const {
    if (state_.jobs[state_.run % kRememberedRuns] != job) return half_done("a task of another job has come");
    return arrays_.claimed[task] ? half_done("one of its tasks has come twice") : Status{};
  }

  template <class List>
  Status open(std::uint64_t job, List list) {
    if (is_half_done()) return half_done("some of its tasks have not been run");
    if (state_.abandoned) return half_done("one of its tasks was refused");
    // Those who are inside leave without the lock. But Job::run's executor could be waiting for this very thread.
    while (state_.inside.load(std::memory_order_acquire) != 0) {
      if (state_.on_executor) return invalid("another job of this plan is running; a plan runs one job at a time");
      std::this_thread::yield();
    }
    state_.on_executor = false;
    std::uint64_t& current = state_.jobs[++state_.run % kRememberedRuns];
    current = 0;  // no share may join if `list` fails or throws
    HOSTATTN_TRY(list(state_.counts));
    state_.next_task.store(0, std::memory_order_relaxed);
    current = job;
    return {};
  }

  template <class List>
  Status open_tasks(std::uint64_t job, Index task_count, List list) {
    HOSTATTN_TRY(open(job, list));
    std::fill_n(arrays_.claimed, task_count, false);
    state_.unclaimed.store(task_count, std::memory_order_relaxed);
    return {};
  }

  void enter() {
    state_.inside.fetch_add(1, std::memory_order_relaxed);
    inside_ = true;
  }

  const RunArrays& arrays_;
  RunState& state_;
  bool inside_ = false;
  Index slot_ = -1;
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
