// A unit of work, and the scratch memory that a kernel gets for it.
//
// The rows of one KV head of one sequence are its queries times the query heads of the group: row r is query
// r / group, in the group's head r % group.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/problem.hpp>

#include <cstddef>

namespace hostattn::detail {

// No kernel has a longer tile of keys.
inline constexpr Index kMaxTileKeys = 256;
inline constexpr Index kMaxHeadsPerTask = 8;
inline constexpr Index kMaxSplits = 64;

enum class WorkKind { prefill, decode, padding };

// Some rows of a sequence against some of its keys. A task is a work item in one or a few KV heads.
struct WorkItem {
  WorkKind kind;
  Index sequence;
  Index first_row;
  Index rows;
  KeyRange keys;
  Index split;  // which of the `splits` items with these rows it is
  Index splits;
  Index first_partial;  // if splits > 1: rows of partial results, laid out [split][kv head][row]
  Index first_counter;  // if splits > 1: for each KV head, how many splits have finished
  double cost;          // of one KV head
  Index heads_per_task;
  Index first_task;
};

// A row of partial results holds the values, padded to 16, and then the maximum and the sum on a line of their own.
HOSTATTN_INLINE constexpr Index partial_stride(const Geometry& geometry) {
  return round_up(geometry.value_size, kNzBlock) + kNzBlock;
}

struct Task {
  const Problem* problem;
  const WorkItem* item;
  Sequence sequence;
  Index kv_head;
  Index kv_head_count;  // this one and those that follow it
  float* states;        // receives the softmax states, as [KV head][row]; null if the rows go to the output
  std::byte* scratch;   // of the size that the kernel states, aligned to a cache line
};

inline namespace HOSTATTN_ABI_NAMESPACE {

// What is left of a task after its first few KV heads.
inline Task skip_heads(Task task, Index heads) {
  task.kv_head += heads;
  task.kv_head_count -= heads;
  if (task.states != nullptr) task.states += heads * task.item->rows * partial_stride(task.problem->geometry);
  return task;
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
