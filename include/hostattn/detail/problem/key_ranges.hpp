// A set of keys as a short list of ranges, for masks that leave gaps, such as the first keys plus a window.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/problem/mask_spec.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// The ranges are in order, and neither empty nor adjacent.
struct KeyRanges {
  // One range, split once by a StreamingWindow and once by each gap of each user's policy.
  static constexpr int kCapacity = 2 + kMaxUserPolicies * (mask::kMaxKeyRanges - 1);

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the first `count` ranges are ever read.
  explicit KeyRanges(KeyRange keys) : count(is_empty(keys) ? 0 : 1) { ranges[0] = keys; }

  [[nodiscard]] const KeyRange* begin() const { return ranges; }
  [[nodiscard]] const KeyRange* end() const { return ranges + count; }

  // The smallest range that holds all its keys within `limits`; {0, 0} if there are none.
  [[nodiscard]] KeyRange hull(KeyRange limits = {0, kUnbounded}) const {
    KeyRange all{0, 0};
    for (const KeyRange range : *this) {
      if (const KeyRange part = intersect(range, limits); !is_empty(part)) all = detail::hull(all, part);
    }
    return all;
  }

  [[nodiscard]] Index keys_in(KeyRange limits) const {
    Index keys = 0;
    for (const KeyRange range : *this) keys += most(length(intersect(range, limits)), 0);
    return keys;
  }

  [[nodiscard]] bool contains(Index key) const { return keys_in({key, key + 1}) != 0; }

  // It needs room for one more range if the gap lies inside one.
  void remove(KeyRange gap) {
    if (is_empty(gap)) return;
    int kept = 0;
    for (int i = 0; i < count; ++i) {
      const KeyRange before{ranges[i].begin, least(ranges[i].end, gap.begin)};
      const KeyRange after{most(ranges[i].begin, gap.end), ranges[i].end};
      if (!is_empty(before) && !is_empty(after)) return split(i, before, after);
      if (!is_empty(before) || !is_empty(after)) ranges[kept++] = is_empty(before) ? after : before;
    }
    count = kept;
  }

  // Keeps the keys that lie in one of `wanted`, which may overlap and come in any order.
  void keep_only(const KeyRange* wanted, int wanted_count) {
    for (Index done = 0; done < kUnbounded;) {
      KeyRange next{kUnbounded, kUnbounded};  // the first of them that has keys from `done` on
      for (int i = 0; i < wanted_count; ++i) {
        const KeyRange rest = intersect(wanted[i], {done, kUnbounded});
        if (!is_empty(rest) && rest.begin < next.begin) next = rest;
      }
      remove({done, next.begin});
      done = next.end;
    }
  }

  int count;
  KeyRange ranges[kCapacity];

 private:
  void split(int index, KeyRange before, KeyRange after) {
    for (int i = count++; i > index + 1; --i) ranges[i] = ranges[i - 1];
    ranges[index] = before;
    ranges[index + 1] = after;
  }
};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
