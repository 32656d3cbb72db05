// The pool behind the C interface's `threads`: one for the process, whose threads start when a call first needs them.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/base/limits.hpp>
#include <hostattn/detail/base/message.hpp>
#include <hostattn/detail/platform/pool.hpp>
#include <hostattn/detail/platform/usable_cores.hpp>
#include <hostattn/executor.hpp>

#include <atomic>
#include <cstdint>
#include <new>

namespace hostattn::detail::c {
inline namespace HOSTATTN_ABI_NAMESPACE {

class BuiltInPool {
 public:
  // What `threads` = 0 stands for. Counting reads files, so it is done once in each process.
  int every_core() {
    const Shared* shared = of_this_process();
    return shared != nullptr ? shared->cores : 1;
  }

  bool in_steady_use() {
    Shared* shared = of_this_process();
    return shared != nullptr && shared->pool.in_steady_use();
  }

  Status run(int count, Work work) {
    Shared* shared = of_this_process();
    if (shared == nullptr) return failure(StatusCode::out_of_memory, "could not allocate a thread pool");
    HOSTATTN_TRY(shared->pool.grow_to(count));
    return shared->pool.run(count, work);
  }

 private:
  // It is never destroyed, so that a call made while the process exits still finds it.
  struct Shared {
    Shared* inherited;  // the parent process's, which stays reachable for the sake of leak checkers
    int cores;
    Pool pool;
  };

  // A child of fork has its parent's pool without the threads, and so makes another. Null if there is no memory.
  Shared* of_this_process() {
    Shared* found = shared_.load();
    if (found != nullptr && !found->pool.is_inherited()) return found;
    auto* made = new (std::nothrow) Shared{found, usable_cores(), {}};
    if (made == nullptr || shared_.compare_exchange_strong(found, made)) return made;
    delete made;  // another thread made one first
    return found;
  }

  std::atomic<Shared*> shared_{nullptr};
};

inline BuiltInPool built_in_pool;

inline Status check_threads(std::int32_t threads) {
  return threads == 0 ? Status{} : check_workers("threads", threads);
}

inline int thread_count(std::int32_t threads) { return threads == 0 ? built_in_pool.every_core() : threads; }

inline Executor executor_of(std::int32_t threads) {
  return threads == 1 ? Executor{} : Executor{built_in_pool, thread_count(threads)};
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail::c
