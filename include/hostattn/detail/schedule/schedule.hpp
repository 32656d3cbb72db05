// Measures a problem, lays out its workspace, and writes its list of work items there, longest first.
#pragma once

#include <hostattn/detail/base/arena.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/base/limits.hpp>
#include <hostattn/detail/check/cache.hpp>
#include <hostattn/detail/problem/sequences.hpp>
#include <hostattn/detail/problem/sparse_scratch.hpp>
#include <hostattn/detail/problem/task.hpp>
#include <hostattn/detail/problem/visibility.hpp>
#include <hostattn/detail/schedule/partition.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>

namespace hostattn::detail {

// Every counter is 0 between jobs, so a team of threads can start without a barrier.
using Counter = std::atomic<Index>;

// A plan: its sizes, and its arrays in the workspace.
struct Schedule {
  Geometry geometry;
  KernelChoice kernels;
  Compute decode_compute;
  int workers;
  Index sequence_count;
  Index item_count;
  Index task_count;
  Index counter_count;
  Index partial_rows;
  Index slot_count;  // of scratch memory: the workers, or the tasks if fewer
  Index slot_bytes;
  double cost;

  Workspace workspace;  // what it uses of it
  Counter* next_task;
  Counter* slot_taken;
  Counter* splits_done;
  Sequence* sequences;
  WorkItem* items;
  float* partials;
  std::byte* slots;
};

inline namespace HOSTATTN_ABI_NAMESPACE {

// Sets the pointers; with null memory, only the size.
inline void lay_out(Schedule& schedule, void* memory) {
  schedule.slot_count = least(schedule.workers, schedule.item_count * schedule.geometry.kv_heads);

  Arena arena(memory);
  schedule.next_task = arena.take<Counter>(1);
  schedule.slot_taken = arena.take<Counter>(schedule.slot_count);
  schedule.splits_done = arena.take<Counter>(schedule.counter_count);
  schedule.sequences = arena.take<Sequence>(schedule.sequence_count);
  schedule.items = arena.take<WorkItem>(schedule.item_count);
  schedule.partials = arena.take<float>(schedule.partial_rows * partial_stride(schedule.geometry));
  schedule.slots = arena.take<std::byte>(schedule.slot_count * schedule.slot_bytes);
  schedule.workspace = {memory, as_size(arena.used())};
}

inline std::size_t workspace_bytes(Schedule schedule) {
  lay_out(schedule, nullptr);
  return schedule.workspace.size;
}

inline Schedule empty_schedule(const Problem& problem, int workers) {
  Schedule schedule{};
  schedule.geometry = problem.geometry;
  schedule.kernels = problem.kernels;
  schedule.workers = workers;
  schedule.sequence_count = sequence_count(problem);
  return schedule;
}

// The sizes of a problem's schedule.
inline Schedule measure(const Problem& problem, int workers) {
  const Geometry& geometry = problem.geometry;
  Schedule schedule = empty_schedule(problem, workers);
  Sequence sequence{};
  for (Index b = 0; b < schedule.sequence_count; ++b) {
    sequence = next_sequence(problem, b, sequence);
    if (sequence.q_len < geometry.padded_queries) ++schedule.item_count;
    if (sequence.q_len == 0) continue;
    const Partition partition = partition_sequence(problem, sequence);
    schedule.item_count += partition.blocks * partition.splits;
    const auto scratch_bytes = partition.kind == WorkKind::decode ? problem.kernels.backend->decode.scratch_bytes
                                                                  : problem.kernels.prefill->scratch_bytes;
    schedule.slot_bytes =
        most(schedule.slot_bytes, task_scratch_bytes(*problem.kernels.backend, geometry, partition.block_rows,
                                                     scratch_bytes(geometry, partition.block_rows)));
    if (partition.splits == 1) continue;
    schedule.counter_count += partition.blocks * geometry.kv_heads;
    schedule.partial_rows += partition.rows * partition.splits * geometry.kv_heads;
  }
  return schedule;
}

// For a problem that was lowered at Depth::lengths or deeper, and a valid number of workers.
inline std::size_t workspace_bytes(const Problem& problem, int workers) {
  return workspace_bytes(measure(problem, workers));
}

// Sizes that are at least those of any problem with no more sequences, queries or keys.
inline Schedule measure_bound(const Problem& problem, const Backends& backends, int workers) {
  const Geometry& geometry = problem.geometry;
  Schedule schedule = empty_schedule(problem, workers);
  const Index batch = schedule.sequence_count;
  const Index rows = problem.q.shape[kTokenAxis] * group_size(geometry);
  const Index total_rows = rows * problem.q.shape[kBatchAxis];
  Index keys = 0;
  for (Index i = 0; i < view_count(problem.k); ++i) keys = most(keys, capacity_of(problem.k, i));

  const Index splits = clamp(keys / kDecodeSplits.min_keys, 1, kMaxSplits);
  const Index split_items = splits > 1 ? kMaxSplits / geometry.kv_heads : 0;
  Index lowest_block = kMaxExtent;
  Index tallest_block = 0;
  Index decode_rows = 0;
  for (const Backend& backend : backends.widest_first) {
    decode_rows = most(decode_rows, least(rows, backend.decode.max_rows));
    schedule.slot_bytes =
        most(schedule.slot_bytes,
             task_scratch_bytes(backend, geometry, backend.decode.max_rows,
                                backend.decode.scratch_bytes(geometry, least(rows, backend.decode.max_rows))));
    for (const PrefillKernel& prefill : backend.prefill) {
      const Index block = prefill.max_block_rows(geometry);
      lowest_block = least(lowest_block, block);
      tallest_block = most(tallest_block, least(rows, block));
      schedule.slot_bytes =
          most(schedule.slot_bytes,
               task_scratch_bytes(backend, geometry, block, prefill.scratch_bytes(geometry, least(rows, block))));
    }
  }
  schedule.item_count = total_rows / lowest_block + batch * (2 + split_items);
  schedule.counter_count = splits > 1 ? batch * kMaxSplits : 0;
  const Index decode = bound_partial_rows(geometry, kDecodeSplits, batch, decode_rows, total_rows, keys);
  const Index prefill = bound_partial_rows(geometry, kPrefillSplits, batch, tallest_block, total_rows, keys);
  schedule.partial_rows = decode + prefill;
  return schedule;
}

// In multiply-adds. Loading a key costs about as much as using it for a few more rows, and so does a row's own traffic.
inline double item_cost(const Problem& problem, const Sequence& sequence, const WorkItem& item) {
  constexpr Index kRowsPerLoad = 3;
  constexpr Index kKeysPerRow = 8;
  const Geometry& geometry = problem.geometry;
  Index keys = 0;
  for (const Index row : {item.first_row, item.first_row + item.rows - 1}) {
    const Index group = group_size(geometry);
    const Query query = make_query(problem, item.sequence, sequence, row % group, row / group);
    keys += most(length(intersect(visible_keys(problem.mask, query), item.keys)), 0) / 2;
  }
  return static_cast<double>(item.rows + kRowsPerLoad) * static_cast<double>(keys + kKeysPerRow) *
         static_cast<double>(geometry.head_size + geometry.value_size);
}

// Appends work items to a schedule that has been laid out.
class WorkItemWriter {
 public:
  WorkItemWriter(const Problem& problem, Schedule& schedule) : problem_(problem), schedule_(schedule) {}

  void add_sequence(Index b, const Sequence& sequence) {
    const Geometry& geometry = problem_.geometry;
    if (sequence.q_len != 0) add_blocks(b, sequence, partition_sequence(problem_, sequence));
    if (sequence.q_len >= geometry.padded_queries) return;
    const Index first_row = sequence.q_len * group_size(geometry);
    const Index rows = geometry.padded_queries * group_size(geometry) - first_row;
    add({WorkKind::padding, b, first_row, rows, {0, 0}, 0, 1, 0, 0, 0, 0, 0}, sequence);
  }

 private:
  void add_blocks(Index b, const Sequence& sequence, const Partition& partition) {
    for (Index first_row = 0; first_row < partition.rows; first_row += partition.block_rows) {
      const Index rows = least(partition.block_rows, partition.rows - first_row);
      for (Index split = 0; split < partition.splits; ++split) {
        const KeyRange keys{split * partition.split_keys, least((split + 1) * partition.split_keys, sequence.kv_len)};
        add({partition.kind, b, first_row, rows, keys, split, partition.splits, partials_, counters_, 0, 0, 0},
            sequence);
      }
      if (partition.splits == 1) continue;
      partials_ += rows * partition.splits * problem_.geometry.kv_heads;
      counters_ += problem_.geometry.kv_heads;
    }
  }

  void add(WorkItem item, const Sequence& sequence) {
    item.cost = item_cost(problem_, sequence, item);
    schedule_.cost += item.cost * static_cast<double>(problem_.geometry.kv_heads);
    schedule_.items[items_++] = item;
  }

  const Problem& problem_;
  Schedule& schedule_;
  Index items_ = 0;
  Index partials_ = 0;
  Index counters_ = 0;
};

// A kernel with several KV heads can fetch one while it computes another, and reads longer runs of a cache in which
// heads lie side by side. So cheap work items take several, as far as every worker still gets many tasks. Each head's
// arithmetic stays the same.
inline void number_tasks(Schedule& schedule) {
  constexpr double kTasksPerWorker = 4;
  constexpr double kCheap = 16e6;
  constexpr double kTiny = 4.5e5;  // a smaller task is mostly its own start and finish
  const double share = schedule.workers == 1 ? kCheap : schedule.cost / (kTasksPerWorker * schedule.workers);
  double limit = share < kCheap ? share : kCheap;
  if (limit < kTiny) limit = kTiny;
  for (Index i = 0; i < schedule.item_count; ++i) {
    WorkItem& item = schedule.items[i];
    const Index most_heads = clamp(static_cast<Index>(limit / item.cost), 1, kMaxHeadsPerTask);
    const Index tasks = divide_up(schedule.geometry.kv_heads, most_heads);
    item.heads_per_task = divide_up(schedule.geometry.kv_heads, tasks);
    item.first_task = schedule.task_count;
    schedule.task_count += divide_up(schedule.geometry.kv_heads, item.heads_per_task);
  }
}

// `schedule` comes from `measure`, and `memory` has its size.
inline void write_schedule(const Problem& problem, void* memory, Schedule& schedule) {
  lay_out(schedule, memory);
  schedule.decode_compute = problem.kernels.backend->decode.compute(problem);
  std::uninitialized_value_construct_n(schedule.next_task, 1);
  std::uninitialized_value_construct_n(schedule.slot_taken, schedule.slot_count);
  std::uninitialized_value_construct_n(schedule.splits_done, schedule.counter_count);

  WorkItemWriter writer(problem, schedule);
  Sequence sequence{};
  for (Index b = 0; b < schedule.sequence_count; ++b) {
    schedule.sequences[b] = sequence = next_sequence(problem, b, sequence);
    writer.add_sequence(b, sequence);
  }
  // Among equals, the order of memory.
  const auto runs_before = [](const WorkItem& a, const WorkItem& b) {
    if (a.cost != b.cost) return a.cost > b.cost;
    if (a.sequence != b.sequence) return a.sequence < b.sequence;
    return a.first_row != b.first_row ? a.first_row < b.first_row : a.split < b.split;
  };
  // Every function of a heap sort has the comparison in its name, and so the baseline. Some of std::sort's do not.
  std::make_heap(schedule.items, schedule.items + schedule.item_count, runs_before);
  std::sort_heap(schedule.items, schedule.items + schedule.item_count, runs_before);
  number_tasks(schedule);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
