// How a sequence is cut into work items. It depends on the geometry and the sequence's own lengths alone, never on the
// threads, the batch mates or the layout: that is why those cannot change a result's bits.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/backend.hpp>
#include <hostattn/detail/problem/task.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// A sequence's keys are split until it has `tasks` tasks, or a split would have fewer than `min_keys`.
struct SplitRule {
  Index tasks;
  Index min_keys;
};

// Prefill splits less: it has more rows of partial results to keep, and to merge.
inline constexpr SplitRule kDecodeSplits{kMaxSplits, 1024};
inline constexpr SplitRule kPrefillSplits{16, 1536};

inline Index group_size(const Geometry& geometry) { return geometry.heads / geometry.kv_heads; }

// With `reproducible`, the kernel must not depend on how many rows there are, so it is always prefill.
inline bool takes_decode_kernel(const Problem& problem, Index q_len) {
  const DecodeKernel& decode = problem.kernels.backend->decode;
  const Index rows = q_len * group_size(problem.geometry);
  return !problem.geometry.reproducible && rows <= decode.max_rows && decode.is_faster(problem, rows);
}

struct Partition {
  WorkKind kind;
  Index rows;
  Index block_rows;
  Index blocks;
  Index split_keys;
  Index splits;
};

// The sequence has at least one query.
inline Partition partition_sequence(const Problem& problem, const Sequence& sequence) {
  const Geometry& geometry = problem.geometry;
  const PrefillKernel& prefill = *problem.kernels.prefill;
  const bool decode = takes_decode_kernel(problem, sequence.q_len);
  Partition partition{};
  partition.kind = decode ? WorkKind::decode : WorkKind::prefill;
  partition.rows = sequence.q_len * group_size(geometry);
  const Index even_rows = divide_up(partition.rows, divide_up(partition.rows, prefill.max_block_rows(geometry)));
  partition.block_rows = least(round_up(even_rows, prefill.panel_rows), partition.rows);
  partition.blocks = divide_up(partition.rows, partition.block_rows);

  const SplitRule rule = decode ? kDecodeSplits : kPrefillSplits;
  const Index wanted = least(rule.tasks / (partition.blocks * geometry.kv_heads), sequence.kv_len / rule.min_keys);
  const Index keys = most(sequence.kv_len, 1);
  const bool split = wanted > 1 && !geometry.reproducible;
  partition.split_keys =
      split ? round_up(divide_up(keys, wanted), decode ? problem.kernels.backend->decode.tile_keys : prefill.tile_keys)
            : keys;
  partition.splits = divide_up(keys, partition.split_keys);
  return partition;
}

// The most rows of partial results that `batch` sequences can need, if each has at most `rows` per KV head and
// `keys`, and all together have at most `total_rows`.
inline Index bound_partial_rows(const Geometry& geometry, SplitRule rule, Index batch, Index rows, Index total_rows,
                                Index keys) {
  const Index splits = least(rule.tasks / geometry.kv_heads, keys / rule.min_keys);
  if (splits <= 1) return 0;
  return least(batch * rule.tasks * rows, splits * geometry.kv_heads * total_rows);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
