// The range of keys that a query can see, known without reading a tensor. The planner costs tasks by it, and the
// kernels load nothing outside it.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/problem.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Query make_query(const Problem& problem, Index sequence, const Sequence& lengths, Index head, Index index) {
  const Index shift = problem.options.alignment == Alignment::bottom_right ? lengths.kv_len - lengths.q_len : 0;
  return {sequence, head, index, index + shift, lengths.kv_len};
}

// Lies within [0, kv_len), and is {0, 0} if empty.
HOSTATTN_INLINE KeyRange visible_keys(const MaskSpec& mask, const Query& query) {
  const Index position = query.position;
  KeyRange keys = intersect({0, query.kv_len}, {position - mask.window_left, position + mask.window_right + 1});
  if (mask.chunk != 0) {
    const Index start = position < 0 ? -mask.chunk : round_down(position, mask.chunk);
    keys = intersect(keys, {start, start + mask.chunk});
  }
  for (int i = 0; i < mask.user_count; ++i) {
    const UserPolicy& user = mask.users[i];
    if (user.keys != nullptr) keys = intersect(keys, user.keys(user.policy, query));
  }
  return is_empty(keys) ? KeyRange{0, 0} : keys;
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
