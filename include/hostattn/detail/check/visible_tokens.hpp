// Checks the page numbers and scales of the keys that a call can see. Those that no row can reach are not read, so a
// window costs the same in any context. Those of a key that is hidden from every row may hold anything.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/cache.hpp>
#include <hostattn/detail/problem/mask_entries.hpp>
#include <hostattn/detail/problem/problem.hpp>
#include <hostattn/detail/problem/visibility.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// For one sequence, which has queries and whose masks have passed their own checks.
class VisibleTokens {
 public:
  VisibleTokens(const Problem& problem, Index sequence, const Sequence& lengths)
      : problem_(problem),
        mask_(problem.mask),
        sequence_(sequence),
        lengths_(lengths),
        group_(problem.geometry.heads / problem.geometry.kv_heads) {}

  Status check() {
    // Visiting a row or a listed key costs about as much as checking this many consecutive tokens.
    constexpr Index kTokensPerVisit = 32;
    const KeyRanges reach = built_in_reach();
    const Index visits_to_spare = reach.keys_in({0, lengths_.kv_len}) / kTokensPerVisit;
    if (mask_.has_indices) {
      const Index lists = lengths_.q_len * mask_.indices.shape[kHeadAxis];
      const bool all_are_good = lists * key_extent(mask_, lengths_.kv_len) > visits_to_spare &&
                                check_range(reach.hull(), [](KeyRange, KeyRange) { return true; }).ok();
      return all_are_good ? Status{} : check_listed_keys();
    }
    if (mask_.has_user_ranges && lengths_.q_len * problem_.geometry.heads <= visits_to_spare) return check_each_row();
    for (const KeyRange keys : reach) HOSTATTN_TRY(check_unless_hidden(keys));
    return {};
  }

 private:
  static constexpr Index kBlock = 256;

  [[nodiscard]] Query query_at(Index head, Index index) const {
    return make_query(problem_, sequence_, lengths_, head, index);
  }

  // The step between query heads that may see different keys.
  [[nodiscard]] Index head_step() const {
    if (heads_may_differ(mask_)) return 1;
    return mask_.has_indices && mask_.indices.shape[kHeadAxis] != 1 ? group_ : problem_.geometry.heads;
  }

  [[nodiscard]] KeyRanges built_in_reach() const {
    const Query first = query_at(0, 0);
    KeyRanges reach({band_of(mask_, first).begin, band_of(mask_, query_at(0, lengths_.q_len - 1)).end});
    reach.remove(streaming_gap(mask_, first));
    return reach;
  }

  template <class IsVisible>
  Status check_range(KeyRange keys, const IsVisible& is_visible) const {
    HOSTATTN_TRY(check_tokens("k", problem_.k, sequence_, lengths_.kv_start, keys, is_visible));
    return check_tokens("v", problem_.v, sequence_, lengths_.kv_start, keys, is_visible);
  }

  Status check_unless_hidden(KeyRange keys) {
    return check_range(keys, [this](KeyRange kv_heads, KeyRange bad) { return any_is_visible(kv_heads, bad); });
  }

  // Users' ranges are known only by asking for each row's.
  Status check_each_row() {
    KeyRanges unchecked({0, lengths_.kv_len});
    for (Index row = 0; row < lengths_.q_len * problem_.geometry.heads; ++row) {
      for (const KeyRange keys : policy_ranges(mask_, query_at(row / lengths_.q_len, row % lengths_.q_len))) {
        HOSTATTN_TRY(check_unless_hidden(unchecked.hull(keys)));
        if (unchecked.count < KeyRanges::kCapacity) unchecked.remove(keys);
      }
    }
    return {};
  }

  [[nodiscard]] Status check_listed_keys() const {
    for (Index head = 0; head < problem_.geometry.heads; head += head_step()) {
      const KeyRange own_heads{head / group_, divide_up(head + head_step(), group_)};
      const auto is_own = [own_heads](KeyRange kv_heads, KeyRange) {
        return !is_empty(intersect(kv_heads, own_heads));
      };
      for (Index index = 0; index < lengths_.q_len; ++index) {
        const Query query = query_at(head, index);
        const KeyRanges ranges = policy_ranges(mask_, query);
        const MaskRows tensors(mask_, query);
        const IndexRow list(mask_.indices, sequence_, own_heads.begin, index);
        for (Index i = 0; i < list.size(); ++i) {
          const Index key = list[i];
          if (ranges.contains(key) && !tensors.hide(key)) HOSTATTN_TRY(check_range({key, key + 1}, is_own));
        }
      }
    }
    return {};
  }

  // Bad entries come in runs, such as the padding of a table, so the answers are found for a block of keys at once.
  bool any_is_visible(KeyRange kv_heads, KeyRange keys) {
    if (head_step() == problem_.geometry.heads) kv_heads = {0, 1};
    for (Index key = keys.begin; key < keys.end; ++key) {
      const bool is_known = block_.begin <= key && key < block_.end && kv_heads.begin == block_heads_.begin &&
                            kv_heads.end == block_heads_.end;
      if (!is_known) find_visible(kv_heads, {key, least(key + kBlock, lengths_.kv_len)});
      if (is_visible_[key - block_.begin]) return true;
    }
    return false;
  }

  void find_visible(KeyRange kv_heads, KeyRange block) {
    block_heads_ = kv_heads;
    block_ = block;
    for (bool& visible : is_visible_) visible = false;
    for (Index head = kv_heads.begin * group_; head < kv_heads.end * group_; head += head_step()) {
      for (Index index = 0; index < lengths_.q_len; ++index) {
        const Query query = query_at(head, index);
        const MaskRows tensors(mask_, query);
        for (const KeyRange range : policy_ranges(mask_, query)) {
          for (Index key = most(range.begin, block.begin); key < least(range.end, block.end); ++key) {
            bool& visible = is_visible_[key - block.begin];
            visible = visible || !tensors.hide(key);
          }
        }
      }
    }
  }

  const Problem& problem_;
  const MaskSpec& mask_;
  Index sequence_;
  Sequence lengths_;
  Index group_;

  KeyRange block_{0, 0};
  KeyRange block_heads_{0, 0};
  bool is_visible_[kBlock] = {};  // for each key of the block, whether a row of those KV heads sees it
};

inline Status check_visible_tokens(const Problem& problem, Index sequence, const Sequence& lengths) {
  const auto has_entries = [](const CacheLayout& cache) { return cache.kind == CacheKind::paged || cache.scales.used; };
  if (lengths.q_len == 0 || !(has_entries(problem.k) || has_entries(problem.v))) return {};
  return VisibleTokens(problem, sequence, lengths).check();
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
