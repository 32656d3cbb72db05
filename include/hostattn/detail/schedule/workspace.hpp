// Sizes a workspace and lays it out. The sizes follow from the extents, the lengths and the workers, never from a mask,
// so that one workspace serves every layer. More workers never need less.
#pragma once

#include <hostattn/detail/base/arena.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/cache.hpp>
#include <hostattn/detail/problem/backend.hpp>
#include <hostattn/detail/problem/sequences.hpp>
#include <hostattn/detail/problem/sparse_scratch.hpp>
#include <hostattn/detail/schedule/cost.hpp>
#include <hostattn/detail/schedule/partition.hpp>
#include <hostattn/detail/schedule/run_state.hpp>
#include <hostattn/detail/schedule/task_list.hpp>

#include <cstddef>

namespace hostattn::detail {

struct WorkspaceSizes {
  Index sequence_count;
  Index task_capacity;
  Index partial_capacity;  // in rows
  Index slot_count;        // a slot is one thread's memory; there is one for each worker, or for each task if fewer
  Index scratch_bytes;     // a slot's part for the kernels
  Index stack_rows;        // and its part for softmax states
};

inline namespace HOSTATTN_ABI_NAMESPACE {

// The room that each worker adds for finer tasks, and for the partial results of KV splits.
inline constexpr Index kSpareTasksPerWorker = 32;
inline constexpr Index kPartialBytesPerWorker = Index{512} << 10;

struct Slot {
  std::byte* scratch;
  float* stack;
};

// The pointers into a workspace. With null memory it only has a size.
struct WorkspaceLayout {
  WorkspaceLayout(const Geometry& geometry, const WorkspaceSizes& sizes, void* memory) {
    Arena arena(memory);
    runs.state = arena.take<RunState>(1);
    runs.slots = arena.take<SlotState>(sizes.slot_count);
    runs.slot_count = sizes.slot_count;
    arrays.sequence_count = sizes.sequence_count;
    arrays.task_capacity = sizes.task_capacity;
    arrays.partial_capacity = sizes.partial_capacity;
    arrays.sequences = arena.take<Sequence>(sizes.sequence_count);
    kernels = arena.take<WorkKind>(sizes.sequence_count);
    runs.claimed = arena.take<bool>(sizes.task_capacity);
    arrays.work = arena.take<SequenceWork>(sizes.sequence_count);
    arrays.items = arena.take<ListedItem>(sizes.task_capacity);
    arrays.split_chunks = arena.take<Index>(sizes.task_capacity);
    arrays.joints = arena.take<Joint>(sizes.task_capacity);
    arrays.partials = arena.take<float>(sizes.partial_capacity * partial_stride(geometry));
    scratch_bytes = round_up(sizes.scratch_bytes, kCacheLine);
    slot_bytes = scratch_bytes + sizes.stack_rows * partial_stride(geometry) * Index{sizeof(float)};
    slots = arena.take<std::byte>(sizes.slot_count * slot_bytes);
    bytes = as_size(arena.used());
  }

  [[nodiscard]] Slot slot(Index index) const {
    std::byte* start = slots + index * slot_bytes;
    return {start, reinterpret_cast<float*>(start + scratch_bytes)};
  }

  RunArrays runs{};
  TaskArrays arrays{};
  WorkKind* kernels;  // of each sequence, for Plan::kernel
  std::byte* slots;
  Index scratch_bytes;
  Index slot_bytes;
  std::size_t bytes;
};

inline Index partial_budget(const Geometry& geometry, int workers) {
  return workers == 1 ? 0 : workers * kPartialBytesPerWorker / (partial_stride(geometry) * Index{sizeof(float)});
}

// A slot's scratch memory, for Q blocks of up to these heights in each kernel.
inline Index slot_scratch_bytes(const Geometry& geometry, const Backend& backend, const PrefillKernel& prefill,
                                Index prefill_rows, Index decode_rows) {
  if (prefill_rows == 0) return 0;  // then there are no queries at all
  const Index for_decode = decode_rows != 0 ? backend.decode.scratch_bytes(geometry, decode_rows) : 0;
  return task_scratch_bytes(backend, geometry, most(prefill_rows, decode_rows),
                            most(prefill.scratch_bytes(geometry, prefill_rows), for_decode));
}

// Calls `visit(kind, rows, kv_len, limits)` for each sequence with queries. The choice between the kernels may depend
// on a layer's element types, so a sequence that could take either is visited twice.
template <class Visit>
void for_each_way_to_run(const Problem& problem, Visit visit) {
  Sequence sequence{};
  for (Index b = 0; b < sequence_count(problem); ++b) {
    sequence = next_sequence(problem, b, sequence);
    const Index rows = sequence.q_len * group_size(problem.geometry);
    for (const WorkKind kind : {WorkKind::prefill, WorkKind::decode}) {
      if (rows == 0 || (kind == WorkKind::decode && !may_take_decode(problem, rows))) continue;
      visit(kind, rows, sequence.kv_len, task_limits(problem, kind, rows, sequence.kv_len));
    }
  }
}

// The partial results of the KV splits that a problem would get without a mask. A large batch gets none.
inline Index wanted_partial_rows(const Problem& problem, double total, int workers) {
  const Geometry& geometry = problem.geometry;
  const Grain grain(total, workers);
  Index wanted = 0;
  for_each_way_to_run(problem, [&](WorkKind kind, Index rows, Index kv_len, const TaskLimits& limits) {
    const double cost = block_cost(geometry, limits.block_rows, kv_len) * static_cast<double>(limits.kv_heads);
    const Index pieces = pieces_of(cost, grain.for_splits(kind));
    // Subtrees have a power of two of chunks, which can double their number.
    if (pieces > 1 && limits.chunks > 1) wanted += rows * geometry.kv_heads * least(limits.chunks, 2 * pieces + 1);
  });
  return wanted;
}

// The problem was lowered at Depth::lengths or deeper.
inline WorkspaceSizes measure(const Problem& problem, int workers) {
  const Geometry& geometry = problem.geometry;
  const PrefillKernel& prefill = *problem.kernels.prefill;
  const Index spare_tasks = workers * kSpareTasksPerWorker;
  Index coarsest_tasks = geometry.padded_queries != 0 ? sequence_count(problem) * geometry.kv_heads : 0;  // padding
  Index finest_tasks = coarsest_tasks;
  Index decode_rows = 0;
  Index prefill_rows = 0;
  Index stack_rows = 0;
  double total = 0;
  for_each_way_to_run(problem, [&](WorkKind kind, Index rows, Index kv_len, const TaskLimits& limits) {
    const bool decode = kind == WorkKind::decode;
    const Index most_blocks = decode ? 1 : divide_up(rows, lowest_block(prefill));
    finest_tasks += least(geometry.kv_heads * most_blocks, spare_tasks) * limits.chunks;
    stack_rows = most(stack_rows, stack_depth(limits.chunks) * limits.kv_heads * limits.block_rows);
    Index& tallest = decode ? decode_rows : prefill_rows;
    tallest = most(tallest, limits.block_rows);
    if (decode) return;  // it has been counted as a prefill
    coarsest_tasks += geometry.kv_heads * divide_up(rows, limits.block_rows);
    total += block_cost(geometry, rows, kv_len) * static_cast<double>(geometry.kv_heads);
  });

  WorkspaceSizes sizes{sequence_count(problem), 0, 0, least(workers, finest_tasks), 0, stack_rows};
  sizes.task_capacity = coarsest_tasks + least(finest_tasks, spare_tasks);
  if (stack_rows != 0 && workers > 1) {
    sizes.partial_capacity = least(wanted_partial_rows(problem, total, workers), partial_budget(geometry, workers));
  }
  sizes.scratch_bytes = slot_scratch_bytes(geometry, *problem.kernels.backend, prefill, prefill_rows, decode_rows);
  return sizes;
}

// Sizes that are at least those of any problem with no more sequences, queries or keys, on any back end that
// runs on these features. The others cannot be asked: even their sizes are computed with their own instructions.
inline WorkspaceSizes measure_bound(const Problem& problem, const Backends& backends, Features features, int workers) {
  const Geometry& geometry = problem.geometry;
  const Index batch = sequence_count(problem);
  const Index rows = problem.q.shape[kTokenAxis] * group_size(geometry);
  const Index total_rows = rows * problem.q.shape[kBatchAxis];
  Index keys = 0;
  for (Index i = 0; i < view_count(problem.k); ++i) keys = most(keys, capacity_of(problem.k, i));
  const Index chunks = most(clamp(keys / kDecodeChunks.fewest_keys, 1, most(kWantedUnits / geometry.kv_heads, 1)),
                            divide_up(keys, kReproducibleChunkKeys));

  WorkspaceSizes sizes{batch, 0, 0, 0, 0, 0};
  Index lowest_limit = kMaxExtent;  // of the Q blocks' height
  Index unsplittable_rows = 0;      // the most that a task may hold although they overfill kStackBytes
  for (const Backend& backend : backends.widest_first) {
    if (!has_all(features, backend.needs)) continue;
    const Index decode_rows = least(rows, backend.decode.max_rows);
    unsplittable_rows = most(unsplittable_rows, decode_rows);
    for (const PrefillKernel& prefill : backend.prefill) {
      const Index prefill_rows = least(rows, prefill.max_block_rows(geometry));
      lowest_limit = least(lowest_limit, tallest_block(geometry, prefill, chunks));
      unsplittable_rows = most(unsplittable_rows, least(rows, prefill.panel_rows));
      sizes.scratch_bytes =
          most(sizes.scratch_bytes, slot_scratch_bytes(geometry, backend, prefill, prefill_rows, decode_rows));
    }
  }
  const Index blocks = total_rows / lowest_limit + 2 * least(batch, total_rows);
  sizes.task_capacity = geometry.kv_heads * blocks + workers * kSpareTasksPerWorker;
  sizes.slot_count = total_rows != 0 ? workers : 0;
  if (chunks == 1) return sizes;

  const Index budget = partial_budget(geometry, workers);
  sizes.partial_capacity = least(2 * chunks * least(total_rows * geometry.kv_heads, budget), budget);
  const Index depth = stack_depth(chunks);
  const Index fitting = kStackBytes / (partial_stride(geometry) * Index{sizeof(float)});
  sizes.stack_rows =
      least(depth * rows * least(geometry.kv_heads, kMaxHeadsPerTask), most(fitting, depth * unsplittable_rows));
  return sizes;
}

inline std::size_t workspace_bytes(const Geometry& geometry, const WorkspaceSizes& sizes) {
  return WorkspaceLayout(geometry, sizes, nullptr).bytes;
}

inline std::size_t workspace_bytes(const Problem& problem, int workers) {
  return workspace_bytes(problem.geometry, measure(problem, workers));
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
