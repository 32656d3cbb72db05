// The one plain description that every door lowers a call to. Past validation, nothing is a template.
#pragma once

#include <hostattn/kv_cache.hpp>
#include <hostattn/mask.hpp>
#include <hostattn/options.hpp>
#include <hostattn/span.hpp>
#include <hostattn/tensor_view.hpp>

#include <cstdint>

namespace hostattn::detail {

using mask::KeyRange;
using mask::Query;

inline constexpr int kMaxMaskTensors = 2;
inline constexpr int kMaxUserPolicies = 4;
inline constexpr std::int64_t kMaxExtent = 0x7fffffff;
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

// With the lengths, this is all that a plan depends on.
struct Geometry {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t head_size;
  std::int64_t value_size;
  std::int64_t padded_queries;  // the output's token extent; 0 if it is packed
  bool reproducible;
  Isa isa;  // a bf16 back end only if its instructions may be used
};

struct Problem {
  InputView q;
  CacheLayout k;
  CacheLayout v;
  OutputView out;
  MaskSpec mask;
  Options options;  // validation resolves the default scale
  Geometry geometry;
};

struct Sequence {
  std::int64_t q_len;
  std::int64_t kv_len;
  std::int64_t q_start;  // the sums of the earlier lengths, which place a sequence in packed tensors
  std::int64_t kv_start;
};

}  // namespace hostattn::detail
