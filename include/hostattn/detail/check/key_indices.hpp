// Checks of a KeyIndices tensor: its shape, and that each list names distinct keys of its sequence.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/view.hpp>
#include <hostattn/detail/problem/mask_entries.hpp>
#include <hostattn/detail/problem/problem.hpp>

#include <cstdint>
#include <cstring>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status check_indices_tensor(const InputView& view, const Geometry& geometry, Depth depth) {
  HOSTATTN_TRY(check_view("key_indices", view, Role::indices, depth));
  if (view.packed || view.format != Format::ND) {
    return invalid("key_indices is ", view.packed ? "packed" : "NZ", "; it must be a plain [batch, head, query, n]");
  }
  const Extents& shape = view.shape;
  if (shape[kBatchAxis] != geometry.batch) {
    return invalid("key_indices has shape ", shape, "; its batch extent must be ", geometry.batch);
  }
  if (shape[kHeadAxis] != 1 && shape[kHeadAxis] != geometry.kv_heads) {
    return invalid("key_indices has shape ", shape, "; its head extent must be 1 or the ", geometry.kv_heads,
                   " KV heads");
  }
  return {};
}

// The first entry of a list that is not below kv_len or repeats an earlier one, or -1. It marks keys in a bitmap on the
// stack, so it takes one pass for each stretch of 131,072 keys in which the list has any.
HOSTATTN_NOINLINE inline Index find_bad_index(const IndexRow& list, Index kv_len) {
  constexpr Index kStretch = Index{1} << 17;
  std::uint64_t seen[kStretch / 64];
  for (Index first = 0, next = 0; first != kUnbounded; first = next) {
    const Index end = least(first + kStretch, kv_len);
    std::memset(seen, 0, as_size(divide_up(end - first, 64)) * sizeof seen[0]);
    next = kUnbounded;
    for (Index i = 0; i < list.size(); ++i) {
      const Index key = list[i];
      if (key < first) continue;
      if (key < end) {
        std::uint64_t& word = seen[as_size(key - first) / 64];
        const std::uint64_t bit = std::uint64_t{1} << (as_size(key - first) % 64);
        if ((word & bit) != 0) return i;
        word |= bit;
      } else if (key < kv_len) {
        next = least(next, key);
      } else {
        return i;
      }
    }
  }
  return -1;
}

inline Status check_indices_of_sequence(const InputView& view, Index sequence, const Sequence& lengths, Depth depth) {
  if (view.shape[kTokenAxis] < lengths.q_len) {
    return invalid("key_indices has shape ", view.shape, ", which does not cover the ", lengths.q_len,
                   " queries of sequence ", sequence);
  }
  if (depth < Depth::memory || view.shape[kChannelAxis] == 0) return {};
  for (Index head = 0; head < view.shape[kHeadAxis]; ++head) {
    for (Index query = 0; query < lengths.q_len; ++query) {
      const IndexRow list(view, sequence, head, query);
      const Index bad = find_bad_index(list, lengths.kv_len);
      if (bad < 0) continue;
      const Extents place{sequence, head, query, bad};
      if (list[bad] < lengths.kv_len) {
        return invalid("key_indices", place, " is ", list[bad],
                       ", which is repeated; a query may list a key only once");
      }
      return invalid("key_indices", place, " is ", list[bad], "; it must be below the sequence's kv_len, ",
                     lengths.kv_len);
    }
  }
  return {};
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
