// The whole interface between a back end and the rest of the library: plain data and function pointers, so that the
// kernels may be compiled in another translation unit, with other flags.
#pragma once

#include <hostattn/detail/arithmetic.hpp>
#include <hostattn/detail/problem.hpp>
#include <hostattn/detail/rows.hpp>
#include <hostattn/detail/task.hpp>

#include <cstddef>

namespace hostattn::detail {

// The softmax of one row over some of its keys: the weights are exp(score - max), and `values` is their sum of
// products with V. `sum` is 0 if the row saw no key.
struct RowState {
  const float* values;
  float max;
  float sum;
};

// Arrays of floats that these functions take have room for a whole number of 16 channels.
struct Backend {
  // `decode` does all of a task's KV heads, and the others only the first.
  void (*decode)(const Task& task);
  void (*prefill)(const Task& task);
  void (*pad)(const Task& task);  // writes the rows past a sequence's length

  // Combines the partial results of all of a stripe's splits, in order.
  void (*merge_splits)(const Task& task);

  // Combines `count` states of one row into `values`, which may be those of one of them.
  RowState (*merge_states)(const RowState* states, Index count, Index channels, float* values);

  // Writes the normalised row, and its log-sum-exp unless `lse` is null.
  void (*write_state)(const RowState& state, Index channels, const RowFormat& format, std::byte* row, float* lse);

  void (*read_row)(const RowFormat& format, const std::byte* row, Index channels, float* to);
  void (*write_row)(const float* from, float factor, Index channels, const RowFormat& format, std::byte* row);
};

// Defined in compiled/kernels.cpp.
const Backend* separately_compiled_backend(Isa isa);

}  // namespace hostattn::detail
