// How a sequence is cut into stripes. It depends on the geometry and the sequence's own lengths alone, never on the
// threads, the batch mates or the layout: that is why those cannot change a result's bits.
#pragma once

#include <hostattn/detail/arithmetic.hpp>
#include <hostattn/detail/config.hpp>
#include <hostattn/detail/dispatch.hpp>
#include <hostattn/detail/task.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_BASELINE {

// A sequence's keys are split until it has `tasks` tasks, or a split would have fewer than `min_keys`.
struct SplitRule {
  Index tasks;
  Index min_keys;
};

// Prefill splits less: it has more rows of partial results to keep, and to merge.
inline constexpr SplitRule kDecodeSplits{kMaxSplits, 1024};
inline constexpr SplitRule kPrefillSplits{16, 1536};

inline constexpr Index kMinBlockRows = 64;

inline Index group_size(const Geometry& geometry) { return geometry.heads / geometry.kv_heads; }

// The prefill kernel pays to pack each tile, and for whole vectors of rows. So the decode kernel takes the lowest
// counts, and those that would leave too many lanes empty. A reproducible row cannot depend on its company, and so
// always takes the prefill kernel.
inline bool takes_decode_kernel(const Geometry& geometry, Index q_len) {
  const Index rows = q_len * group_size(geometry);
  if (geometry.reproducible || rows > kMaxDecodeRows) return false;
  const Index lanes = includes(geometry.isa, Isa::avx512) ? 16 : 8;
  const Index f32_percent = lanes == 16 ? 75 : 85;
  const Index break_even_percent = info_of(geometry.isa).is_bf16 ? 60 : f32_percent;
  return rows <= 8 || 100 * rows <= break_even_percent * round_up(rows, lanes);
}

// The more rows share a widened tile the better, while their queries and outputs stay within 256 KiB of cache.
inline Index max_block_rows(const Geometry& geometry) {
  const Index fitting = 65536 / (geometry.head_size + geometry.value_size);
  return clamp(round_down(fitting, kMaxPanelRows), kMinBlockRows, kMaxBlockRows);
}

struct Cut {
  StripeKind kind;
  Index rows;
  Index block_rows;
  Index blocks;
  Index split_keys;
  Index splits;
};

// The sequence has at least one query.
inline Cut cut_sequence(const Geometry& geometry, const Sequence& sequence) {
  const bool decode = takes_decode_kernel(geometry, sequence.q_len);
  Cut cut{};
  cut.kind = decode ? StripeKind::decode : StripeKind::prefill;
  cut.rows = sequence.q_len * group_size(geometry);
  const Index even_rows = divide_up(cut.rows, divide_up(cut.rows, max_block_rows(geometry)));
  cut.block_rows = least(round_up(even_rows, kMaxPanelRows), cut.rows);
  cut.blocks = divide_up(cut.rows, cut.block_rows);

  const SplitRule rule = decode ? kDecodeSplits : kPrefillSplits;
  const Index wanted = least(rule.tasks / (cut.blocks * geometry.kv_heads), sequence.kv_len / rule.min_keys);
  const Index keys = most(sequence.kv_len, 1);
  const bool split = wanted > 1 && !geometry.reproducible;
  cut.split_keys = split ? round_up(divide_up(keys, wanted), decode ? kDecodeTile : kPrefillTile) : keys;
  cut.splits = divide_up(keys, cut.split_keys);
  return cut;
}

// The most rows of partial results that `batch` sequences can need, if each has at most `rows` per KV head and
// `keys`, and all together have at most `total_rows`.
inline Index bound_partial_rows(const Geometry& geometry, SplitRule rule, Index batch, Index rows, Index total_rows,
                                Index keys) {
  const Index splits = least(rule.tasks / geometry.kv_heads, keys / rule.min_keys);
  if (splits <= 1) return 0;
  return least(batch * rule.tasks * least(rows, max_block_rows(geometry)), splits * geometry.kv_heads * total_rows);
}

}  // namespace HOSTATTN_BASELINE
}  // namespace hostattn::detail
