// Describes a write of tokens into a cache, and checks it.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/cache.hpp>

#include <bitset>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

struct Append {
  const char* source_name;
  const char* cache_name;
  InputView source;
  CacheLayout cache;
  Lengths new_lens;
  Lengths kv_lens;

  [[nodiscard]] Index batch() const {
    if (!source.packed) return source.shape[kBatchAxis];
    return new_lens.empty() ? batch_of(cache) : as_index(new_lens.size());
  }

  // The sequences that may have new tokens.
  [[nodiscard]] Index busy_batch() const { return has_elements(source.shape) ? batch() : 0; }

  [[nodiscard]] Index new_len(Index b) const {
    return new_lens.empty() ? source.shape[kTokenAxis] : new_lens[as_size(b)];
  }

  [[nodiscard]] KeyRange destination(Index b) const {
    const Index end = kv_lens.empty() ? new_len(b) : kv_lens[as_size(b)];
    return {end - new_len(b), end};
  }
};

inline Status check_append_shapes(const Append& append) {
  const Extents& source = append.source.shape;
  HOSTATTN_TRY(check_view(append.source_name, append.source, Role::cache, Depth::memory));
  HOSTATTN_TRY(check_cache(append.cache_name, append.cache, append.batch(), Depth::memory));
  for (Index i = 0; i < view_count(append.cache); ++i) {
    const Name name = view_name(append.cache_name, append.cache, i);
    const InputView view = view_of(append.cache, i);
    if (view.shape[kHeadAxis] != source[kHeadAxis] || view.shape[kChannelAxis] != source[kChannelAxis]) {
      return invalid(name, " has shape ", view.shape, " and ", append.source_name, " has ", source,
                     "; their heads and channels must be equal");
    }
    HOSTATTN_TRY(check_distinct_elements(name, view));
  }
  return {};
}

inline Status check_append_lengths(const Append& append) {
  const char* needed_by = append.source.packed && append.busy_batch() != 0 ? "a packed source" : nullptr;
  HOSTATTN_TRY(check_lengths_array("new_lens", append.new_lens, append.batch(), needed_by, Depth::memory));
  HOSTATTN_TRY(check_lengths_array("kv_lens", append.kv_lens, append.batch(), nullptr, Depth::memory));
  HOSTATTN_TRY(check_lengths_fit("new_lens", append.new_lens, append.source_name, as_cache(append.source)));
  HOSTATTN_TRY(check_lengths_fit("kv_lens", append.kv_lens, append.cache_name, append.cache));
  Index total = 0;
  for (Index b = 0; b < append.busy_batch(); ++b) {
    const KeyRange rows = append.destination(b);
    if (rows.begin < 0) {
      return invalid("kv_lens[", b, "] is ", rows.end, "; it must include the ", append.new_len(b), " new tokens");
    }
    total += rows.end;
    const Index needed = is_packed(append.cache) ? total : rows.end;
    if (needed > capacity_of(append.cache, b)) {
      return invalid("sequence ", b, " needs ", needed, " tokens, but the capacity of ", append.cache_name, " is ",
                     capacity_of(append.cache, b));
    }
    HOSTATTN_TRY(check_page_numbers(append.cache_name, append.cache, b, rows));
  }
  return {};
}

// One of two writes to a shared page would be lost. Each pass marks one window of page numbers, to need no allocation.
inline Status check_pages_written_once(const Append& append) {
  constexpr Index kWindow = 1 << 15;
  const CacheLayout& cache = append.cache;
  if (cache.kind != CacheKind::paged) return {};
  for (Index first = 0, next = 0; first < cache.view.shape[kBatchAxis]; first = next) {
    std::uint64_t written[kWindow / 64] = {};
    next = kMaxExtent;
    for (Index b = 0; b < append.busy_batch(); ++b) {
      const KeyRange slots = table_slots(cache, b, append.destination(b));
      for (Index slot = slots.begin; slot < slots.end; ++slot) {
        const Index page = cache.table.entries[as_size(slot)];
        if (page >= first + kWindow) next = least(next, page);
        if (page < first || page >= first + kWindow) continue;
        std::uint64_t& word = written[(page - first) / 64];
        const std::uint64_t bit = std::uint64_t{1} << ((page - first) % 64);
        if ((word & bit) != 0) {
          return invalid("page_table[", b, "][", slot % cache.table.max_pages, "] is ", page,
                         ", a page that this append writes twice; copy a shared page before appending to it");
        }
        word |= bit;
      }
    }
  }
  return {};
}

// Every pair of a long list's entries is compared, so each pass keeps the byte ranges of a batch of them.
inline Status check_caches_apart(const Append& append, const Append& other) {
  constexpr Index kBatch = 32;
  for (Index first = 0; first < view_count(append.cache); first += kBatch) {
    const Index count = least(kBatch, view_count(append.cache) - first);
    ByteRange written[kBatch];
    for (Index i = 0; i < count; ++i) written[i] = view_of(append.cache, first + i);
    for (Index j = 0; j < view_count(other.cache); ++j) {
      const NamedByteRange entry{view_name(other.cache_name, other.cache, j), view_of(other.cache, j)};
      for (Index i = 0; i < (&append == &other ? least(count, j - first) : count); ++i) {
        if (!written[i].overlaps(entry.bytes)) continue;
        return check_apart({view_name(append.cache_name, append.cache, first + i), written[i]}, {entry});
      }
    }
  }
  return {};
}

// `append` must not write to what `other`, which may be itself, reads.
inline Status check_apart_from_source(const Append& append, const Append& other) {
  for (Index i = 0; i < view_count(append.cache); ++i) {
    const NamedByteRange written{view_name(append.cache_name, append.cache, i), view_of(append.cache, i)};
    HOSTATTN_TRY(check_apart(written, {{other.source_name, other.source},
                                       {"new_lens", other.new_lens},
                                       {"kv_lens", other.kv_lens},
                                       {"page_table", other.cache.table.entries}}));
  }
  return {};
}

inline Status check_append(const Append& append) {
  HOSTATTN_TRY(check_append_shapes(append));
  HOSTATTN_TRY(check_append_lengths(append));
  HOSTATTN_TRY(check_pages_written_once(append));
  HOSTATTN_TRY(check_apart_from_source(append, append));
  return check_caches_apart(append, append);
}

inline Status check_both_appends(const Append& keys, const Append& values) {
  HOSTATTN_TRY(check_append(keys));
  HOSTATTN_TRY(check_append(values));
  const Extents& k = keys.source.shape;
  const Extents& v = values.source.shape;
  if (keys.batch() != values.batch() || (keys.new_lens.empty() && k[kTokenAxis] != v[kTokenAxis])) {
    return invalid("k has shape ", k, " and v has ", v, "; they must hold the same tokens");
  }
  HOSTATTN_TRY(check_apart_from_source(keys, values));
  HOSTATTN_TRY(check_apart_from_source(values, keys));
  return check_caches_apart(keys, values);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
