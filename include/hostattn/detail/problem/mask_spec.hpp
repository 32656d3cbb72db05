// Any composition of mask policies as plain data, so that the kernels are compiled once for all of them.
#pragma once

#include <hostattn/mask.hpp>
#include <hostattn/span.hpp>
#include <hostattn/tensor_view.hpp>

#include <cstdint>

namespace hostattn::detail {

using mask::KeyRange;
using mask::Query;

inline constexpr int kMaxMaskTensors = 2;
inline constexpr int kMaxUserPolicies = 4;
inline constexpr std::int64_t kUnbounded = std::int64_t{1} << 40;  // a window side that no distance reaches

// The operator's MASK_TYPE_NORM, as a policy. It is additive, but an entry of exactly 1 hides its key. So does one
// below kLargeNegative, in a row that has an entry above half of that: its weight would be 0 anyway, and hiding it
// lets the tiles of a triangle of -10000 be skipped.
struct NormMask {
  static constexpr float kLargeNegative = -8192;

  InputView view;
};

struct MaskTensor {
  InputView view;
  bool is_norm;
};

// A user's policy. Either function may be null. `edit` finds key j at `scores[(j - keys.begin) * stride]`.
struct UserPolicy {
  const void* policy;
  KeyRange (*keys)(const void* policy, const Query& query);
  void (*edit)(const void* policy, const Query& query, KeyRange keys, float* scores, std::int64_t stride);
};

// Any composition of policies.
struct MaskSpec {
  std::int64_t window_left;
  std::int64_t window_right;  // 0 if causal
  std::int64_t chunk;         // 0: off
  float softcap;              // 0: off
  bool has_slopes;
  bool has_sinks;
  Span<const float> slopes;
  Span<const float> sinks;
  int tensor_count;
  int user_count;
  MaskTensor tensors[kMaxMaskTensors];
  UserPolicy users[kMaxUserPolicies];
};

}  // namespace hostattn::detail
