// A unit of work, and the scratch memory that a kernel gets for it.
//
// The rows of one KV head of one sequence are its queries times the query heads of the group: row r is query
// r / group, in the group's head r % group.
#pragma once

#include <hostattn/detail/arithmetic.hpp>
#include <hostattn/detail/carver.hpp>
#include <hostattn/detail/config.hpp>
#include <hostattn/detail/problem.hpp>

#include <cstddef>

namespace hostattn::detail {

// Tiles of keys start at multiples of their size, so a row meets the same tiles whatever task it is in.
inline constexpr Index kPrefillTile = 96;  // a multiple of every micro-kernel's height, and of AMX's depth
inline constexpr Index kDecodeTile = 64;
inline constexpr Index kMaxPanelRows = 32;    // the most rows that a back end holds in its lanes at once
inline constexpr Index kMaxBlockRows = 256;   // the most rows in a task
inline constexpr Index kMinScratchRows = 64;  // decode keeps the rows of several KV heads
inline constexpr Index kMaxDecodeRows = 24;
static_assert(kMaxDecodeRows <= kMaxPanelRows && kMaxDecodeRows * kDecodeTile <= kMaxPanelRows * kPrefillTile);
inline constexpr Index kMaxHeadsPerTask = 8;
inline constexpr Index kMaxSplits = 64;

enum class StripeKind { prefill, decode, padding };

// Some rows of a sequence against some of its keys. A task is a stripe in one or a few KV heads.
struct Stripe {
  StripeKind kind;
  Index sequence;
  Index first_row;
  Index rows;
  KeyRange keys;
  Index split;  // which of the `splits` stripes with these rows it is
  Index splits;
  Index first_partial;  // if splits > 1: rows of partial results, laid out [kv head][split][row]
  Index first_counter;  // if splits > 1: for each KV head, how many splits have finished
  double cost;          // of one KV head
  Index heads_per_task;
  Index first_task;
};

// A row of partial results holds the values, padded to 16, and then the maximum and the sum on a line of their own.
HOSTATTN_INLINE constexpr Index partial_stride(const Geometry& geometry) {
  return round_up(geometry.value_size, kNzBlock) + kNzBlock;
}

// The floats between rows of a widened tile. An odd number of cache lines keeps a column from filling one cache set.
HOSTATTN_INLINE constexpr Index tile_stride(Index channels) {
  return round_up(channels, Index{2} * kNzBlock) + kNzBlock;
}

struct TaskRow {
  Query query;
  KeyRange keys;       // those of the stripe that it may see
  float hidden_below;  // a NormMask's entries below this hide
  bool repeats;        // its keys and its entries in mask tensors are those of the row before
  bool has_bias;       // mask tensors have an entry other than 0 among its keys
};

struct Scratch {
  TaskRow* rows;
  float* queries;  // rows x head size
  float* outputs;  // rows x value size
  float* maxima;   // per row
  float* sums;     // per row
  float* scores;   // one panel x one tile
  float* bias;     // the same, from mask tensors
  float* keys;     // one tile, widened
  float* values;
  float* staging;  // rows on their way into or out of another layout
};

struct Task {
  const Problem* problem;
  const Stripe* stripe;
  Sequence sequence;
  Index kv_head;
  Index kv_head_count;  // this one and those that follow it
  float* partials;      // this KV head's [split][row], if the stripe is a split
  Scratch scratch;
};

inline namespace HOSTATTN_BASELINE {

// What is left of a task after its first few KV heads.
inline Task skip_heads(Task task, Index heads) {
  const Stripe& stripe = *task.stripe;
  task.kv_head += heads;
  task.kv_head_count -= heads;
  if (stripe.splits > 1) task.partials += heads * stripe.splits * stripe.rows * partial_stride(task.problem->geometry);
  return task;
}

// The scratch memory that is left for the decode kernel after its first few rows.
inline Scratch skip_rows(Scratch scratch, const Geometry& geometry, Index rows) {
  scratch.rows += rows;
  scratch.queries += rows * tile_stride(geometry.head_size);
  scratch.outputs += rows * tile_stride(geometry.value_size);
  scratch.maxima += rows;
  scratch.sums += rows;
  return scratch;
}

// Enough for either kernel, on any back end, for a stripe of up to `stripe_rows`.
inline Scratch carve_scratch(Carver& carver, const Geometry& geometry, Index stripe_rows) {
  const Index rows = most(round_up(stripe_rows, kMaxPanelRows), kMinScratchRows);
  const Index key_stride = tile_stride(geometry.head_size);
  const Index value_stride = tile_stride(geometry.value_size);
  Scratch scratch{};
  scratch.rows = carver.take<TaskRow>(rows);
  scratch.queries = carver.take<float>(rows * key_stride);
  scratch.outputs = carver.take<float>(rows * value_stride);
  scratch.maxima = carver.take<float>(rows);
  scratch.sums = carver.take<float>(rows);
  scratch.scores = carver.take<float>(kMaxPanelRows * kPrefillTile);
  scratch.bias = carver.take<float>(kMaxPanelRows * kPrefillTile);
  scratch.keys = carver.take<float>(kPrefillTile * key_stride);
  scratch.values = carver.take<float>(kPrefillTile * value_stride);
  scratch.staging = carver.take<float>(kMaxPanelRows * most(key_stride, value_stride));
  return scratch;
}

}  // namespace HOSTATTN_BASELINE
}  // namespace hostattn::detail
