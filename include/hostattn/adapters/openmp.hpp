// Runs calls on OpenMP's threads, so that an engine built on OpenMP needs no second pool.
#pragma once

#if !defined(_OPENMP)
#error "hostattn/adapters/openmp.hpp needs OpenMP: compile with -fopenmp, or link OpenMP::OpenMP_CXX"
#endif

#include <hostattn/detail/base/config.hpp>
#include <hostattn/executor.hpp>

#include <omp.h>

namespace hostattn {
inline namespace HOSTATTN_ABI_NAMESPACE {

/// An executor that opens one parallel region per call. It makes do with a smaller team, as inside another region.
class OpenMpExecutor {
 public:
  explicit OpenMpExecutor(int threads = omp_get_max_threads()) : threads_(threads) {}

  [[nodiscard]] int concurrency() const { return threads_; }

  void run(int count, Work work) const {
#pragma omp parallel for schedule(static, 1) num_threads(threads_)
    for (int index = 0; index < count; ++index) work(index);
  }

 private:
  int threads_;
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn
