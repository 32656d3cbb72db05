// Walks the sequences of a problem in order, filling in default lengths and the starts of packed sequences.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/addressing.hpp>
#include <hostattn/detail/problem/problem.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// The sequences that have a row of output, even a padded one. A huge batch of nothing costs nothing.
inline Index sequence_count(const Problem& problem) {
  return problem.out.shape[kTokenAxis] == 0 ? 0 : problem.geometry.batch;
}

// Sequence b, given sequence b - 1, or zeros for the first.
inline Sequence next_sequence(const Problem& problem, Index b, const Sequence& previous) {
  const Options& options = problem.options;
  return {options.q_lens.empty() ? problem.q.shape[kTokenAxis] : options.q_lens[as_size(b)],
          options.kv_lens.empty() ? view_of(problem.k, b).shape[kTokenAxis] : options.kv_lens[as_size(b)],
          previous.q_start + previous.q_len, previous.kv_start + previous.kv_len};
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
