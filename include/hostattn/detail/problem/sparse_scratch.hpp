// The scratch memory that sparse attention needs, in front of the kernel's own.
#pragma once

#include <hostattn/detail/base/arena.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/backend.hpp>
#include <hostattn/detail/problem/task.hpp>

#include <cstdint>

namespace hostattn::detail {

// A longer list of keys is taken in parts, whose softmax states merge, for kMaxMergedRows rows at a time.
inline constexpr Index kMaxListedKeys = 8192;
inline constexpr Index kMaxMergedRows = 16;

struct SparseScratch {
  std::int32_t* keys;  // one part of a list
  float* total;        // softmax states over the parts so far
  float* part;         // and over this one
  bool* is_listed;     // for each row of the task: it has a list
  bool* is_left_out;   // it has a list, or no visible key
};

inline namespace HOSTATTN_ABI_NAMESPACE {

inline SparseScratch lay_out_sparse_scratch(Arena& arena, const Geometry& geometry, Index rows) {
  const Index states = kMaxMergedRows * partial_stride(geometry);
  return {arena.take<std::int32_t>(kMaxListedKeys), arena.take<float>(states), arena.take<float>(states),
          arena.take<bool>(rows), arena.take<bool>(rows)};
}

// All the scratch memory of a Q block of up to `rows`, whose own kernel needs `kernel_bytes`. A plan serves any mask,
// so there is always room for the lists, and for the decode kernel to run over them.
inline Index task_scratch_bytes(const Backend& backend, const Geometry& geometry, Index rows, Index kernel_bytes) {
  Arena arena;
  lay_out_sparse_scratch(arena, geometry, rows);
  const Index sharers = least(geometry.heads / geometry.kv_heads, least(kMaxMergedRows, backend.decode.max_rows));
  return arena.used() + most(kernel_bytes, backend.decode.scratch_bytes(geometry, sharers));
}

inline bool may_be_sparse(const MaskSpec& mask) { return mask.has_indices || mask.tensor_count != 0; }

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
