#include "baseline.hpp"

#include <Eigen/Core>

#ifndef HOSTATTN_BENCH_BASELINE
#define HOSTATTN_BENCH_BASELINE baseline_plain
#endif

namespace hostattn::bench {

// The queries go in blocks, as a careful user's would: the scores stay small, and causal work stops at the diagonal.
void HOSTATTN_BENCH_BASELINE(const BaselineHead& head) {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  constexpr Eigen::Index kBlock = 128;
  const Eigen::Map<const Matrix> q(head.q, head.queries, head.head_size);
  const Eigen::Map<const Matrix> k(head.k, head.keys, head.head_size);
  const Eigen::Map<const Matrix> v(head.v, head.keys, head.head_size);
  Eigen::Map<Matrix> out(head.out, head.queries, head.head_size);
  const float scale = 1 / Eigen::numext::sqrt(static_cast<float>(head.head_size));
  const auto visible = [&](Eigen::Index row) { return head.causal ? head.keys - head.queries + row + 1 : head.keys; };

  Matrix storage(Eigen::numext::mini<Eigen::Index>(kBlock, head.queries), head.keys);
  for (Eigen::Index first = 0; first < head.queries; first += kBlock) {
    const auto rows = Eigen::numext::mini<Eigen::Index>(kBlock, head.queries - first);
    const Eigen::Index keys = visible(first + rows - 1);
    Eigen::Map<Matrix> scores(storage.data(), rows, keys);
    scores.noalias() = scale * q.middleRows(first, rows) * k.topRows(keys).transpose();
    for (Eigen::Index row = 0; row < rows; ++row) {
      auto seen = scores.row(row).head(visible(first + row)).array();
      seen = (seen - seen.maxCoeff()).exp();
      seen *= 1 / seen.sum();
      scores.row(row).tail(keys - seen.size()).setZero();
    }
    out.middleRows(first, rows).noalias() = scores * v.topRows(keys);
  }
}

}  // namespace hostattn::bench
