// The unfused baseline: Eigen's GEMM, a softmax, and another GEMM. Eigen picks its instructions at compile time, so
// baseline.cpp is compiled once for each vector width, and each back end meets a baseline as wide as itself.
#pragma once

#include <cstdint>

namespace hostattn::bench {

/// One head, in dense row-major f32.
struct BaselineHead {
  const float* q;
  const float* k;
  const float* v;
  float* out;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t head_size;
  bool causal;
};

void baseline_plain(const BaselineHead& head);
void baseline_avx2(const BaselineHead& head);
void baseline_avx512(const BaselineHead& head);

}  // namespace hostattn::bench
