// An executor at the edge of what the contract allows, and a way to run things at once.
#pragma once

#include <hostattn/executor.hpp>

#include <functional>
#include <thread>
#include <vector>

namespace hostattn::test {

/// Claims many threads, and runs everything on the caller, last index first.
class Backwards {
 public:
  explicit Backwards(int concurrency) : concurrency_(concurrency) {}

  [[nodiscard]] int concurrency() const { return concurrency_; }

  void run(int count, Work work) {
    indices_run_ += count;
    while (count > 0) work(--count);
  }

  [[nodiscard]] int indices_run() const { return indices_run_; }

 private:
  int concurrency_;
  int indices_run_ = 0;
};

/// Calls `body(0)` to `body(count - 1)`, each on a thread of its own.
inline void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace hostattn::test
