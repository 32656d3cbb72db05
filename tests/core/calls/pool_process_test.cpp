// The built-in pool as a guest in its host's process: signals, pinned threads and a container's CPU quota.
#if defined(__linux__)
#include <gtest/gtest.h>
#include <hostattn/thread_pool.hpp>

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>

namespace hostattn::test {
namespace {

// These tests change the state of a whole process, and so run in a child, which must find `condition` true.
#define EXPECT_IN_CHILD(condition) EXPECT_EXIT(_exit((condition) ? 0 : 1), testing::ExitedWithCode(0), "")

int own_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 0;
}

void pin_to_one_core() {
  cpu_set_t one{};
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
  sched_setaffinity(0, sizeof one, &one);
}

// Calls `probe` on the second thread of a new pool. The caller holds its own index until then.
int on_a_pools_thread(int (*probe)()) {
  struct Meeting {
    int (*probe)();
    std::thread::id caller;
    std::atomic<int> result;
  } meeting{probe, std::this_thread::get_id(), {-1}};
  const auto work = [](void* context, int /*index*/) {
    Meeting& shared = *static_cast<Meeting*>(context);
    if (std::this_thread::get_id() != shared.caller) shared.result = shared.probe();
    while (shared.result < 0) std::this_thread::yield();
  };
  return ThreadPool(2).run(2, {work, &meeting}).ok() ? meeting.result.load() : -1;
}

template <int kSignal>
int blocks() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  return sigismember(&blocked, kSignal);
}

bool waits_for_its_own_sigterm() {
  const ThreadPool pool(3);
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &term, nullptr);
  usleep(50000);  // so that the threads have started
  kill(getpid(), SIGTERM);
  int taken = 0;
  return sigwait(&term, &taken) == 0 && taken == SIGTERM;
}

TEST(PoolSignals, TheHostGetsThemAllButForAThreadsOwnFaults) {
  EXPECT_IN_CHILD(waits_for_its_own_sigterm());
  EXPECT_EQ(on_a_pools_thread(blocks<SIGINT>), 1);
  EXPECT_EQ(on_a_pools_thread(blocks<SIGSEGV>), 0);
  EXPECT_EQ(blocks<SIGINT>(), 0);
}

class PoolCores : public testing::Test {
 protected:
  void SetUp() override {
    if (all_ < 2) GTEST_SKIP() << "It needs two cores.";
  }

  [[nodiscard]] bool has_every_core() const {
    return on_a_pools_thread(own_cores) == all_ && ThreadPool().concurrency() == usable_ && own_cores() == 1;
  }

  static bool has_one_core() { return on_a_pools_thread(own_cores) == 1 && ThreadPool().concurrency() == 1; }

 private:
  int all_ = own_cores();
  int usable_ = ThreadPool().concurrency();
};

TEST_F(PoolCores, APinnedThreadsPoolHasThemAll) {
  std::thread([&] {
    pin_to_one_core();
    EXPECT_TRUE(has_every_core());
  }).join();
}

TEST_F(PoolCores, AConfinedProcessStaysConfined) { EXPECT_IN_CHILD((pin_to_one_core(), has_one_core())); }

// Loads it as a plug-in would, without global symbols, and lets it pin this thread. It ends the child if there is none.
void load_openmp(const char* name) {
  setenv("OMP_PROC_BIND", "true", 1);
  setenv("OMP_PLACES", "threads", 1);
  void* runtime = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (runtime == nullptr) _exit(2);
  reinterpret_cast<int (*)()>(dlsym(runtime, "omp_get_num_places"))();
}

class PoolUnderOpenMp : public PoolCores, public testing::WithParamInterface<const char*> {};

TEST_P(PoolUnderOpenMp, HasEveryCoreThatTheProcessWasGiven) {
  bool installed = false;
  const auto note = [&](int status) { return installed = status == 0, WIFEXITED(status); };
  EXPECT_EXIT((load_openmp(GetParam()), _exit(0)), note, "");
  if (!installed) GTEST_SKIP() << GetParam() << " is not installed.";

  EXPECT_IN_CHILD((load_openmp(GetParam()), has_every_core()));
  EXPECT_IN_CHILD((pin_to_one_core(), load_openmp(GetParam()), has_one_core()));
}

INSTANTIATE_TEST_SUITE_P(Runtimes, PoolUnderOpenMp, testing::Values("libgomp.so.1", "libomp.so.5"));

// What `count` makes of a made-up root that has these groups in /proc/self/cgroup and these files in /sys/fs/cgroup.
template <class Count = decltype(&detail::cores_in_quota)>
std::int64_t cores_with(const char* groups, const std::map<std::string, std::string>& files,
                        Count count = detail::cores_in_quota) {
  const std::filesystem::path root = testing::TempDir() + "hostattn_quota_" + std::to_string(getpid());
  const auto write = [](const std::filesystem::path& path, const std::string& text) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write(root / "proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write(root / "sys/fs/cgroup" / name, text);
  const std::int64_t cores = count(root.c_str());
  std::filesystem::remove_all(root);
  return cores;
}

TEST(PoolQuota, Version2GivesTheTightestOfTheGroupAndItsParents) {
  EXPECT_EQ(cores_with("0::/", {{"cpu.max", "400000 100000"}}), 4);
  EXPECT_EQ(cores_with("0::/", {{"cpu.max", "150000 100000"}}), 2);
  EXPECT_EQ(cores_with("0::/a/b", {{"a/cpu.max", "300000 100000"}, {"a/b/cpu.max", "max 100000"}}), 3);
  EXPECT_EQ(cores_with("0::/a/b", {{"a/cpu.max", "300000 100000"}, {"a/b/cpu.max", "100000 50000"}}), 2);
  EXPECT_EQ(cores_with("0::/", {{"cpu.max", "1000 100000"}}, detail::usable_cores), 1);
}

TEST(PoolQuota, Version1IsFoundInAContainerWhoseGroupIsTheTop) {
  const char* const groups = "5:cpuset:/other\n4:cpu,cpuacct:/docker/id\n0::/";
  EXPECT_EQ(cores_with(groups, {{"cpu/cpu.cfs_quota_us", "600000"},
                                {"cpu/cpu.cfs_period_us", "100000"},
                                {"cpu/other/cpu.cfs_quota_us", "100000"},
                                {"cpu/other/cpu.cfs_period_us", "100000"}}),
            6);
}

TEST(PoolQuota, NoQuotaOrAnUnreadableOneSetsNoLimit) {
  for (const char* limit : {"max 100000", "", "5 0", "nonsense"}) {
    EXPECT_EQ(cores_with("0::/", {{"cpu.max", limit}}, detail::usable_cores), own_cores()) << limit;
  }
  EXPECT_EQ(cores_with("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            detail::kMaxWorkers);
  EXPECT_EQ(cores_with("nonsense", {{"cpu.max", "1 1"}}), detail::kMaxWorkers);
}

}  // namespace
}  // namespace hostattn::test
#endif
