// Writes tokens into a cache. Conversion between layouts is an append to an empty one.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/append.hpp>
#include <hostattn/detail/platform/float_mode.hpp>
#include <hostattn/detail/problem/addressing.hpp>
#include <hostattn/detail/run/dispatch.hpp>

#include <cstdint>
#include <cstring>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// Copies a row of any length. Within one element type it keeps the very bits.
class RowCopier {
 public:
  RowCopier(const RowFormat& from, const RowFormat& to, Index channels) : from_(from), to_(to), channels_(channels) {}

  void operator()(const std::byte* from, std::byte* to) const {
    if (from_.dtype == to_.dtype) return copy_bits(from, to);
    alignas(kCacheLine) float piece[kMaxHeadSize];
    for (Index first = 0; first < channels_; first += kMaxHeadSize) {
      const Index count = least(kMaxHeadSize, channels_ - first);
      backend_.rows.read_row(from_, from + block_offset(from_, first), count, piece);
      backend_.rows.write_row(piece, 1, count, to_, to + block_offset(to_, first));
    }
  }

 private:
  static Index block_offset(const RowFormat& format, Index channel) {
    return channel / (format.dtype == DType::q8_0 ? q8_0::kChannels : kNzBlock) * format.block_stride;
  }

  void copy_bits(const std::byte* from, std::byte* to) const {
    const Index size = size_of(from_.dtype);
    if (from_.dtype == DType::q8_0) {
      for (Index c = 0; c < channels_; c += q8_0::kChannels) {
        std::memcpy(to + block_offset(to_, c), from + block_offset(from_, c), sizeof(q8_0));
      }
      return;
    }
    Index run = has_dense_blocks(from_) && has_dense_blocks(to_) ? kNzBlock : 1;
    if (run == kNzBlock && from_.block_stride == run * size && to_.block_stride == run * size) run = channels_;
    for (Index c = 0; c < channels_; c += run) {
      std::memcpy(to + channel_offset(to_, c), from + channel_offset(from_, c),
                  as_size(least(run, channels_ - c) * size));
    }
  }

  const Backend& backend_ = best_backend();
  RowFormat from_;
  RowFormat to_;
  Index channels_;
};

inline void perform_append(const Append& append) {
  const ScopedFloatMode mode(kExactMode);
  const InputView& source = append.source;
  Index source_start = 0;
  Index cache_start = 0;
  for (Index b = 0; b < append.busy_batch(); ++b) {
    const KeyRange tokens = append.destination(b);
    for (Index head = 0; head < source.shape[kHeadAxis] && !is_empty(tokens); ++head) {
      const CacheRows cache(append.cache, b, cache_start, head);
      const RowCopier copy(row_format(source), cache.format(), source.shape[kChannelAxis]);
      for (Index token = tokens.begin; token < tokens.end; ++token) {
        const std::byte* row = nullptr;
        cache.locate({token, token + 1}, &row);
        // The cache came in as a MutableCache.
        copy(row_of_sequence(source, b, source_start, head, token - tokens.begin), const_cast<std::byte*>(row));
      }
    }
    source_start += length(tokens);
    cache_start += tokens.end;
  }
}

inline Status append_one(const Append& append) {
  HOSTATTN_TRY(process_features().status);
  HOSTATTN_TRY(check_append(append));
  perform_append(append);
  return {};
}

inline Status append_both(const Append& keys, const Append& values) {
  HOSTATTN_TRY(process_features().status);
  HOSTATTN_TRY(check_both_appends(keys, values));
  perform_append(keys);
  perform_append(values);
  return {};
}

inline Status convert(InputView from, InputView to) {
  HOSTATTN_TRY(check_view("from", from, Role::cache, Depth::memory));
  HOSTATTN_TRY(check_view("to", to, Role::cache, Depth::memory));
  if (from.shape != to.shape) return invalid("to has shape ", to.shape, "; it must have that of from, ", from.shape);
  from.packed = to.packed = false;  // where sequences begin makes no difference to a copy
  return append_one({"from", "to", from, as_cache(to), {}, {}});
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
