// The OpenMP executor, with a full team and inside another parallel region.
#include <hostattn/adapters/openmp.hpp>

#include "executor_checks.hpp"

namespace hostattn::test {
namespace {

TEST(OpenMp, TakesTheRuntimesThreadCount) {
  omp_set_num_threads(5);
  EXPECT_EQ(OpenMpExecutor().concurrency(), 5);
}

TEST(OpenMp, SpreadsWorkOverItsTeam) {
  omp_set_dynamic(0);
  const OpenMpExecutor executor(3);
  EXPECT_EQ(threads_that_run(executor, 0).size(), 0U);
  EXPECT_EQ(threads_that_run(executor, 3).size(), 3U);
  EXPECT_EQ(threads_that_run(executor, 50).size(), 3U);
}

TEST(OpenMp, GivesTheBitsOfOneThread) {
  const OpenMpExecutor executor(3);
  EXPECT_EQ(attend_on(executor), attend_on({}));
}

TEST(OpenMp, WorksInsideAnotherRegion) {
  const OpenMpExecutor executor(3);
  const std::vector<float> expected = attend_on({});
#pragma omp parallel num_threads(2)
  EXPECT_EQ(attend_on(executor), expected);
}

}  // namespace
}  // namespace hostattn::test
