// Checks of a lowered mask against the call's shapes and lengths.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/check/view.hpp>
#include <hostattn/detail/problem/problem.hpp>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline Status check_mask_tensor(const InputView& view, const Geometry& geometry, Depth depth) {
  HOSTATTN_TRY(check_view("mask", view, Role::mask, depth));
  if (view.packed) return invalid("mask is packed; it must be [batch, head, query, key]");
  const Extents& shape = view.shape;
  if (shape[kBatchAxis] != 1 && shape[kBatchAxis] != geometry.batch) {
    return invalid("mask has shape ", shape, "; its batch extent must be 1 or ", geometry.batch);
  }
  if (shape[kHeadAxis] != 1 && shape[kHeadAxis] != geometry.heads) {
    return invalid("mask has shape ", shape, "; its head extent must be 1 or ", geometry.heads);
  }
  return {};
}

inline Status check_per_head_values(const MaskSpec& mask) {
  for (std::size_t head = 0; head < mask.slopes.size(); ++head) {
    const float slope = mask.slopes[head];
    if (!is_finite(slope)) return invalid("alibi_slopes[", head, "] is ", slope, "; it must be finite");
  }
  for (std::size_t head = 0; head < mask.sinks.size(); ++head) {
    const float sink = mask.sinks[head];
    if (!is_finite(sink) && bits_of(sink) != kMinusInfinityBits) {
      return invalid("sinks[", head, "] is ", sink, "; it must be finite or -inf");
    }
  }
  return {};
}

inline Status check_mask(const MaskSpec& mask, const Geometry& geometry, Depth depth) {
  const bool read = depth == Depth::memory;
  if (mask.has_slopes) HOSTATTN_TRY(check_array("alibi_slopes", mask.slopes, geometry.heads, "query head", read));
  if (mask.has_sinks) HOSTATTN_TRY(check_array("sinks", mask.sinks, geometry.heads, "query head", read));
  for (int i = 0; i < mask.tensor_count; ++i) HOSTATTN_TRY(check_mask_tensor(mask.tensors[i].view, geometry, depth));
  return read ? check_per_head_values(mask) : Status{};
}

inline Status check_mask_covers(const MaskSpec& mask, Index sequence, const Sequence& lengths) {
  if (lengths.q_len == 0) return {};
  for (int i = 0; i < mask.tensor_count; ++i) {
    const Extents& shape = mask.tensors[i].view.shape;
    if ((shape[kTokenAxis] != 1 && shape[kTokenAxis] < lengths.q_len) || shape[kChannelAxis] < lengths.kv_len) {
      return invalid("mask has shape ", shape, ", which does not cover the ", lengths.q_len, " queries and ",
                     lengths.kv_len, " keys of sequence ", sequence);
    }
  }
  return {};
}

inline Status check_apart_from_mask(const NamedByteRange& written, const MaskSpec& mask) {
  for (int i = 0; i < mask.tensor_count; ++i) HOSTATTN_TRY(check_apart(written, {{"mask", mask.tensors[i].view}}));
  return check_apart(written, {{"alibi_slopes", mask.slopes}, {"sinks", mask.sinks}});
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
