// Measures a problem, lays out its workspace, and writes its list of stripes there, dearest first.
#pragma once

#include <hostattn/detail/carver.hpp>
#include <hostattn/detail/check_cache.hpp>
#include <hostattn/detail/config.hpp>
#include <hostattn/detail/cut.hpp>
#include <hostattn/detail/sequences.hpp>
#include <hostattn/detail/task.hpp>
#include <hostattn/detail/visibility.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>

namespace hostattn::detail {

inline constexpr int kMaxWorkers = 4096;

// Every counter is 0 between jobs, so a team of threads can start without a barrier.
using Counter = std::atomic<Index>;

// A plan: its sizes, and its arrays in the workspace.
struct Schedule {
  Geometry geometry;
  int workers;
  Index sequence_count;
  Index stripe_count;
  Index task_count;
  Index counter_count;
  Index partial_rows;
  Index stripe_rows;  // of the tallest stripe
  Index slot_count;   // of scratch memory: the workers, or the tasks if fewer
  Index slot_bytes;
  double cost;

  Workspace workspace;  // what it uses of it
  Counter* next_task;
  Counter* slot_taken;
  Counter* splits_done;
  Sequence* sequences;
  Stripe* stripes;
  float* partials;
  std::byte* slots;
};

inline namespace HOSTATTN_BASELINE {

inline Status check_workers(const char* name, int workers) {
  if (workers >= 1 && workers <= kMaxWorkers) return {};
  return invalid(name, " is ", workers, "; it must be between 1 and ", kMaxWorkers);
}

// Sets the pointers; with null memory, only the size.
inline void lay_out(Schedule& schedule, void* memory) {
  Carver slot;
  carve_scratch(slot, schedule.geometry, schedule.stripe_rows);
  schedule.slot_bytes = slot.used();
  schedule.slot_count = least(schedule.workers, schedule.stripe_count * schedule.geometry.kv_heads);

  Carver carver(memory);
  schedule.next_task = carver.take<Counter>(1);
  schedule.slot_taken = carver.take<Counter>(schedule.slot_count);
  schedule.splits_done = carver.take<Counter>(schedule.counter_count);
  schedule.sequences = carver.take<Sequence>(schedule.sequence_count);
  schedule.stripes = carver.take<Stripe>(schedule.stripe_count);
  schedule.partials = carver.take<float>(schedule.partial_rows * partial_stride(schedule.geometry));
  schedule.slots = carver.take<std::byte>(schedule.slot_count * schedule.slot_bytes);
  schedule.workspace = {memory, as_size(carver.used())};
}

inline std::size_t workspace_bytes(Schedule schedule) {
  lay_out(schedule, nullptr);
  return schedule.workspace.size;
}

inline Schedule empty_schedule(const Problem& problem, int workers) {
  Schedule schedule{};
  schedule.geometry = problem.geometry;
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
    if (sequence.q_len < geometry.padded_queries) ++schedule.stripe_count;
    if (sequence.q_len == 0) continue;
    const Cut cut = cut_sequence(geometry, sequence);
    schedule.stripe_count += cut.blocks * cut.splits;
    schedule.stripe_rows = most(schedule.stripe_rows, cut.block_rows);
    if (cut.splits == 1) continue;
    schedule.counter_count += cut.blocks * geometry.kv_heads;
    schedule.partial_rows += cut.rows * cut.splits * geometry.kv_heads;
  }
  return schedule;
}

// Sizes that are at least those of any problem with no more sequences, queries or keys.
inline Schedule measure_bound(const Problem& problem, int workers) {
  const Geometry& geometry = problem.geometry;
  Schedule schedule = empty_schedule(problem, workers);
  const Index batch = schedule.sequence_count;
  const Index rows = problem.q.shape[kTokenAxis] * group_size(geometry);
  const Index total_rows = rows * problem.q.shape[kBatchAxis];
  Index keys = 0;
  for (Index i = 0; i < view_count(problem.k); ++i) keys = most(keys, capacity_of(problem.k, i));

  const Index splits = clamp(keys / kDecodeSplits.min_keys, 1, kMaxSplits);
  const Index split_stripes = splits > 1 ? kMaxSplits / geometry.kv_heads : 0;
  schedule.stripe_count = total_rows / max_block_rows(geometry) + batch * (2 + split_stripes);
  schedule.stripe_rows = least(rows, max_block_rows(geometry));
  schedule.counter_count = splits > 1 ? batch * kMaxSplits : 0;
  const Index decode =
      bound_partial_rows(geometry, kDecodeSplits, batch, least(rows, kMaxDecodeRows), total_rows, keys);
  const Index prefill = bound_partial_rows(geometry, kPrefillSplits, batch, rows, total_rows, keys);
  schedule.partial_rows = decode + prefill;
  return schedule;
}

// In multiply-adds. Loading a key costs about as much as using it for a few more rows, and so does a row's own traffic.
inline double stripe_cost(const Problem& problem, const Sequence& sequence, const Stripe& stripe) {
  constexpr Index kRowsPerLoad = 3;
  constexpr Index kKeysPerRow = 8;
  const Geometry& geometry = problem.geometry;
  Index keys = 0;
  for (const Index row : {stripe.first_row, stripe.first_row + stripe.rows - 1}) {
    const Index group = group_size(geometry);
    const Query query = make_query(problem, stripe.sequence, sequence, row % group, row / group);
    keys += most(length(intersect(visible_keys(problem.mask, query), stripe.keys)), 0) / 2;
  }
  return static_cast<double>(stripe.rows + kRowsPerLoad) * static_cast<double>(keys + kKeysPerRow) *
         static_cast<double>(geometry.head_size + geometry.value_size);
}

// Appends stripes to a schedule that has been laid out.
class StripeWriter {
 public:
  StripeWriter(const Problem& problem, Schedule& schedule) : problem_(problem), schedule_(schedule) {}

  void add_sequence(Index b, const Sequence& sequence) {
    const Geometry& geometry = problem_.geometry;
    if (sequence.q_len != 0) add_blocks(b, sequence, cut_sequence(geometry, sequence));
    if (sequence.q_len >= geometry.padded_queries) return;
    const Index first_row = sequence.q_len * group_size(geometry);
    const Index rows = geometry.padded_queries * group_size(geometry) - first_row;
    add({StripeKind::padding, b, first_row, rows, {0, 0}, 0, 1, 0, 0, 0, 0, 0}, sequence);
  }

 private:
  void add_blocks(Index b, const Sequence& sequence, const Cut& cut) {
    for (Index first_row = 0; first_row < cut.rows; first_row += cut.block_rows) {
      const Index rows = least(cut.block_rows, cut.rows - first_row);
      for (Index split = 0; split < cut.splits; ++split) {
        const KeyRange keys{split * cut.split_keys, least((split + 1) * cut.split_keys, sequence.kv_len)};
        add({cut.kind, b, first_row, rows, keys, split, cut.splits, partials_, counters_, 0, 0, 0}, sequence);
      }
      if (cut.splits == 1) continue;
      partials_ += rows * cut.splits * problem_.geometry.kv_heads;
      counters_ += problem_.geometry.kv_heads;
    }
  }

  void add(Stripe stripe, const Sequence& sequence) {
    stripe.cost = stripe_cost(problem_, sequence, stripe);
    schedule_.cost += stripe.cost * static_cast<double>(problem_.geometry.kv_heads);
    schedule_.stripes[stripes_++] = stripe;
  }

  const Problem& problem_;
  Schedule& schedule_;
  Index stripes_ = 0;
  Index partials_ = 0;
  Index counters_ = 0;
};

// A kernel with several KV heads can fetch one while it computes another, and reads longer runs of a cache in which
// heads lie side by side. So cheap stripes take several, as far as every worker still gets many tasks. Each head's
// arithmetic stays the same.
inline void number_tasks(Schedule& schedule) {
  constexpr double kTasksPerWorker = 4;
  constexpr double kCheap = 16e6;
  constexpr double kTiny = 4.5e5;  // a smaller task is mostly its own start and finish
  const double share = schedule.workers == 1 ? kCheap : schedule.cost / (kTasksPerWorker * schedule.workers);
  double limit = share < kCheap ? share : kCheap;
  if (limit < kTiny) limit = kTiny;
  for (Index i = 0; i < schedule.stripe_count; ++i) {
    Stripe& stripe = schedule.stripes[i];
    const Index most_heads = clamp(static_cast<Index>(limit / stripe.cost), 1, kMaxHeadsPerTask);
    const Index tasks = divide_up(schedule.geometry.kv_heads, most_heads);
    stripe.heads_per_task = divide_up(schedule.geometry.kv_heads, tasks);
    stripe.first_task = schedule.task_count;
    schedule.task_count += divide_up(schedule.geometry.kv_heads, stripe.heads_per_task);
  }
}

// `schedule` comes from `measure`, and `memory` has its size.
inline void write_schedule(const Problem& problem, void* memory, Schedule& schedule) {
  lay_out(schedule, memory);
  std::uninitialized_value_construct_n(schedule.next_task, 1);
  std::uninitialized_value_construct_n(schedule.slot_taken, schedule.slot_count);
  std::uninitialized_value_construct_n(schedule.splits_done, schedule.counter_count);

  StripeWriter writer(problem, schedule);
  Sequence sequence{};
  for (Index b = 0; b < schedule.sequence_count; ++b) {
    schedule.sequences[b] = sequence = next_sequence(problem, b, sequence);
    writer.add_sequence(b, sequence);
  }
  // Among equals, the order of memory.
  const auto runs_before = [](const Stripe& a, const Stripe& b) {
    if (a.cost != b.cost) return a.cost > b.cost;
    if (a.sequence != b.sequence) return a.sequence < b.sequence;
    return a.first_row != b.first_row ? a.first_row < b.first_row : a.split < b.split;
  };
  // Every function of a heap sort has the comparison in its name, and so the baseline. Some of std::sort's do not.
  std::make_heap(schedule.stripes, schedule.stripes + schedule.stripe_count, runs_before);
  std::sort_heap(schedule.stripes, schedule.stripes + schedule.stripe_count, runs_before);
  number_tasks(schedule);
}

}  // namespace HOSTATTN_BASELINE
}  // namespace hostattn::detail
