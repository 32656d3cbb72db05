// The built-in executor.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/platform/pool.hpp>
#include <hostattn/executor.hpp>
#include <hostattn/status.hpp>

namespace hostattn {

/// Threads that spin briefly after a call and then sleep. The calling thread always works too, so any number of
/// threads may use one pool at once, and so may its own tasks. In a child of fork it runs everything on the caller.
/// The threads take none of the process's signals, and do not inherit the core of a pinned caller.
class ThreadPool {
 public:
  /// `threads` counts the caller; 0 means every core that the process may use, within its container's CPU quota.
  HOSTATTN_INLINE explicit ThreadPool(int threads = 0) : handle_{} { status_ = detail::open_pool(threads, handle_); }

  HOSTATTN_INLINE ~ThreadPool() {
    if (status_.ok()) handle_.close(handle_.pool);
  }

  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  /// Why the pool could not start, if so. Every call that is given the pool then fails with this.
  [[nodiscard]] HOSTATTN_INLINE const Status& status() const { return status_; }

  [[nodiscard]] HOSTATTN_INLINE int concurrency() const { return status_.ok() ? handle_.threads : 1; }

  [[nodiscard]] HOSTATTN_INLINE bool in_steady_use() const {
    return status_.ok() && handle_.in_steady_use(handle_.pool);
  }

  HOSTATTN_INLINE Status run(int count, Work work) const {
    return status_.ok() ? handle_.run(handle_.pool, count, work) : status_;
  }

 private:
  detail::PoolHandle handle_;
  Status status_;
};

}  // namespace hostattn
