// The built-in pool and other executors: sharing, nesting, fork and sleep.
#include <core/harness/back_end.hpp>
#include <core/harness/executors.hpp>
#include <hostattn/thread_pool.hpp>

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <fstream>
#include <memory>

namespace hostattn::test {
namespace {

template <class Body>
Status for_each_index(const ThreadPool& pool, int count, Body body) {
  return pool.run(count, {[](void* context, int index) { (*static_cast<Body*>(context))(index); }, &body});
}

// The limit only turns a hang into a failure.
bool eventually(const std::function<bool()>& condition) {
  for (int attempt = 0; attempt < 60000; ++attempt) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

// Runs `body` once on each of the pool's threads: no index returns until all have begun.
void on_every_thread(const ThreadPool& pool, const std::function<void(int)>& body) {
  std::atomic<int> begun{0};
  EXPECT_TRUE(succeeds(for_each_index(pool, pool.concurrency(), [&](int index) {
    ++begun;
    EXPECT_TRUE(eventually([&] { return begun == pool.concurrency(); }));
    body(index);
  })));
}

std::vector<std::uint32_t> bits_on(Executor executor) {
  Trial trial(mixed_batch());
  trial.call().options.executor = executor;
  EXPECT_TRUE(succeeds(trial.run()));
  return trial.bits();
}

TEST(Threads, PoolRunsEachIndexOnce) {
  const ThreadPool pool(4);
  EXPECT_EQ(pool.concurrency(), 4);
  for (int round = 0; round < 300; ++round) {
    std::vector<int> runs(static_cast<std::size_t>(round % 20));
    ASSERT_TRUE(
        succeeds(for_each_index(pool, round % 20, [&](int index) { ++runs[static_cast<std::size_t>(index)]; })));
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

TEST(Threads, CallsMayShareAPoolOrHaveTheirOwn) {
  const std::vector<std::uint32_t> usual = bits_on({});
  ThreadPool shared(3);
  on_threads(5, [&](int index) {
    ThreadPool own(2);
    EXPECT_TRUE(bits_on(index < 3 ? shared : own) == usual);
  });
}

TEST(Threads, PoolsOwnTasksMayUseIt) {
  const std::vector<std::uint32_t> usual = bits_on({});
  ThreadPool pool(3);
  on_every_thread(pool, [&](int) { EXPECT_TRUE(bits_on(pool) == usual); });
}

TEST(Threads, WorkersOwnRoundingModeIsNeitherUsedNorChanged) {
  const std::vector<std::uint32_t> usual = bits_on({});
  ParallelFor executor(3, [](int count, Work work) {
    on_threads(count, [&](int index) {
      std::fesetround(FE_DOWNWARD);
      work(index);
      EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
    });
  });
  EXPECT_TRUE(bits_on(executor) == usual);
}

TEST(Threads, ChildOfForkComputesAloneAndMayDestroyThePool) {
  auto pool = std::make_unique<ThreadPool>(3);
  const std::vector<std::uint32_t> usual = bits_on(*pool);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(120);
    const bool same = bits_on(*pool) == usual;
    pool.reset();
    _exit(same ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(bits_on(*pool) == usual);
}

#if defined(__linux__)
// A thread that spins or yields stays in state R, and one that polls keeps adding to its context switches.
TEST(Threads, IdlePoolSleepsAndWakes) {
  const ThreadPool pool(2);
  long helper = 0;
  on_every_thread(pool, [&](int) {
    if (syscall(SYS_gettid) != getpid()) helper = syscall(SYS_gettid);
  });
  const auto activity = [&] {
    std::ifstream file("/proc/self/task/" + std::to_string(helper) + "/status");
    std::string lines;
    for (std::string line; std::getline(file, line);) {
      if (line.find("State:") == 0 || line.find("ctxt_switches") != std::string::npos) lines += line;
    }
    return lines;
  };
  EXPECT_TRUE(eventually([&] {
    const std::string before = activity();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return before.find("sleeping") != std::string::npos && activity() == before;
  }));
  std::atomic<int> runs{0};
  on_every_thread(pool, [&](int) { ++runs; });
  EXPECT_EQ(runs, 2);
}
#endif

TEST(Threads, OnlyLargeCallsUseTheExecutor) {
  Backwards executor(4);
  Scenario small;
  small.sequences = {{1, 64}};
  small.heads = small.kv_heads = 4;
  Trial trial(small);
  trial.call().options.executor = executor;
  ASSERT_TRUE(succeeds(trial.run()));
  EXPECT_EQ(executor.indices_run(), 0);
  bits_on(Executor(executor, 2));
  EXPECT_EQ(executor.indices_run(), 2);
}

TEST(Threads, SmallerCallsUseAnExecutorInSteadyUse) {
  struct Spinning : Backwards {
    using Backwards::Backwards;
    [[nodiscard]] bool in_steady_use() const { return steady; }
    bool steady = false;
  } executor(2);
  Scenario modest;
  modest.sequences = {{1, 128}};
  modest.heads = modest.kv_heads = 16;
  modest.value_size = modest.head_size = 64;
  Trial trial(modest);
  trial.call().options.executor = executor;
  ASSERT_TRUE(succeeds(trial.run()));
  EXPECT_EQ(executor.indices_run(), 0);
  executor.steady = true;
  ASSERT_TRUE(succeeds(trial.run()));
  EXPECT_EQ(executor.indices_run(), 2);
}

TEST(Threads, ExecutorsFailureIsTheCalls) {
  ParallelFor broken(2, [](int, Work) { return Status(StatusCode::out_of_memory, "no threads today"); });
  Trial trial(mixed_batch());
  trial.call().options.executor = broken;
  EXPECT_TRUE(fails(trial.run(), {"no threads today"}, StatusCode::out_of_memory));
  EXPECT_TRUE(trial.outputs_untouched());

  ThreadPool unstarted(-1);
  trial.call().options.executor = unstarted;
  EXPECT_TRUE(fails(trial.run(), {"threads is -1"}));
  EXPECT_TRUE(trial.outputs_untouched());
}

}  // namespace
}  // namespace hostattn::test
