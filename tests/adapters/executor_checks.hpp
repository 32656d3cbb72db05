// What every executor adapter must do.
#pragma once

#include <hostattn/attention.hpp>

#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <set>
#include <thread>
#include <vector>

namespace hostattn::test {

/// Expects each of `count` indices to be run once, and returns the threads that ran them.
inline std::set<std::thread::id> threads_that_run(const Executor& executor, int count) {
  using Visits = std::vector<std::vector<std::thread::id>>;
  Visits visits(static_cast<std::size_t>(count));
  const auto visit = [](void* context, int index) {
    static_cast<Visits*>(context)->at(static_cast<std::size_t>(index)).push_back(std::this_thread::get_id());
  };
  EXPECT_TRUE(executor.run(count, {visit, &visits}).ok());
  std::set<std::thread::id> threads;
  for (const auto& visitors : visits) {
    EXPECT_EQ(visitors.size(), 1U);
    threads.insert(visitors.begin(), visitors.end());
  }
  return threads;
}

/// Causal self-attention that is large enough to leave the calling thread.
inline std::vector<float> attend_on(const Executor& executor) {
  const Extents shape{1, 4, 300, 64};
  std::vector<float> x(std::size_t{4} * 300 * 64);
  for (std::size_t index = 0; index < x.size(); ++index) x[index] = std::sin(static_cast<float>(index));
  std::vector<float> out(x.size(), NAN);
  Options options;
  options.executor = executor;
  const auto in = bnsd(x.data(), shape);
  EXPECT_STREQ(attention(in, in, in, bnsd(out.data(), shape), mask::Causal{}, options).message(), "");
  return out;
}

}  // namespace hostattn::test
