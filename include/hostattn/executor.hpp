// How the library borrows threads. An executor is any object with these two members:
//   int concurrency() const;         // the most calls that it runs at once
//   void run(int count, Work work);  // calls work(0) ... work(count - 1) once each, and returns when all have
// `run` may use any order and any threads, even one: no call waits for another. It may return a Status instead, if it
// can fail before it has called anything. An executor that may be unusable can also offer `const Status& status()`,
// which even calls too small to need it will report.
// One whose threads spin between calls can offer `bool in_steady_use()`; while that holds, it is given smaller calls.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/status.hpp>

#include <type_traits>
#include <utility>

namespace hostattn {

/// A borrowed callable that takes an index. Its two fields suit C-style thread pools as they are.
struct Work {
  void (*function)(void* context, int index);
  void* context;

  HOSTATTN_INLINE void operator()(int index) const { function(context, index); }
};

namespace detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

template <class Runner>
Status run_on(void* erased, int count, Work work) {
  Runner& runner = *static_cast<Runner*>(erased);
  if constexpr (std::is_same_v<decltype(runner.run(count, work)), Status>) {
    return runner.run(count, work);
  } else {
    runner.run(count, work);
    return {};
  }
}

template <class Runner, class = void>
inline constexpr bool kHasStatus = false;
template <class Runner>
inline constexpr bool
    kHasStatus<Runner, std::enable_if_t<std::is_same_v<decltype(std::declval<Runner&>().status()), const Status&>>> =
        true;

template <class Runner, class = void>
inline constexpr bool kKnowsSteadyUse = false;
template <class Runner>
inline constexpr bool kKnowsSteadyUse<Runner, std::void_t<decltype(std::declval<Runner&>().in_steady_use())>> = true;

template <class Runner>
bool in_steady_use(void* runner) {
  return static_cast<Runner*>(runner)->in_steady_use();
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace detail

/// A reference to any executor. The default one runs everything on the calling thread.
class Executor {
 public:
  HOSTATTN_INLINE Executor() = default;

  template <class Runner, class = decltype(std::declval<Runner&>().concurrency()),
            class = std::enable_if_t<!std::is_same_v<std::remove_const_t<Runner>, Executor>>>
  HOSTATTN_INLINE Executor(Runner& runner) : Executor(runner, runner.concurrency()) {}

  /// Uses `concurrency` of a larger executor's threads: the library never passes `run` a greater count.
  template <class Runner>
  HOSTATTN_INLINE Executor(Runner& runner, int concurrency)
      : runner_(const_cast<std::remove_const_t<Runner>*>(&runner)),
        run_(&detail::run_on<Runner>),
        concurrency_(concurrency) {
    if constexpr (detail::kHasStatus<Runner>) status_ = &runner.status();
    if constexpr (detail::kKnowsSteadyUse<Runner>) in_steady_use_ = &detail::in_steady_use<Runner>;
  }

  [[nodiscard]] HOSTATTN_INLINE bool in_steady_use() const {
    return in_steady_use_ != nullptr && in_steady_use_(runner_);
  }

  HOSTATTN_INLINE Status status() const { return status_ == nullptr || status_->ok() ? Status{} : *status_; }

  [[nodiscard]] HOSTATTN_INLINE int concurrency() const { return concurrency_; }

  HOSTATTN_INLINE Status run(int count, Work work) const {
    if (run_ != nullptr) return run_(runner_, count, work);
    for (int index = 0; index < count; ++index) work(index);
    return {};
  }

 private:
  void* runner_ = nullptr;
  Status (*run_)(void*, int, Work) = nullptr;
  bool (*in_steady_use_)(void*) = nullptr;
  const Status* status_ = nullptr;
  int concurrency_ = 1;
};

/// Makes an executor of any parallel-for: `loop(count, work)` must call `work(i)` for each `0 <= i < count`.
template <class Loop>
class ParallelFor {
 public:
  HOSTATTN_INLINE ParallelFor(int concurrency, Loop loop) : concurrency_(concurrency), loop_(std::move(loop)) {}

  [[nodiscard]] HOSTATTN_INLINE int concurrency() const { return concurrency_; }
  HOSTATTN_INLINE auto run(int count, Work work) const { return loop_(count, work); }

 private:
  int concurrency_;
  Loop loop_;
};

}  // namespace hostattn
