// Everything about a call that is neither a tensor nor a mask. Options borrow their arrays and their executor.
#pragma once

#include <hostattn/detail/config.hpp>
#include <hostattn/executor.hpp>
#include <hostattn/span.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>

namespace hostattn {

inline constexpr std::int64_t kMaxHeadSize = 1024;
inline constexpr std::size_t kWorkspaceAlignment = 64;
inline constexpr float kDefaultScale = std::numeric_limits<float>::quiet_NaN();

/// Places the queries among the keys, for causal masks, windows, chunks and ALiBi.
enum class Alignment : std::int32_t {
  bottom_right = 0,  ///< The last query is at the last key.
  top_left = 1,      ///< The first query is at the first key.
};

/// The back ends. Within a family of processors, each needs the one before it.
enum class Isa : std::int32_t { automatic, portable, avx2, avx512, avx512_bf16, amx, neon, neon_bf16 };

/// Scratch memory that the caller owns, aligned to kWorkspaceAlignment. One call uses it at a time.
struct Workspace {
  void* data;
  std::size_t size;
};

struct Options {
  HOSTATTN_INLINE Options() = default;

  /// One length per sequence. If empty, each sequence fills its tensor; packed and paged tensors need them.
  Span<const std::int32_t> q_lens;
  Span<const std::int32_t> kv_lens;

  /// Multiplies each dot product. NaN, the default, means 1 / sqrt(head size).
  float scale = kDefaultScale;

  Alignment alignment = Alignment::bottom_right;

  /// If not empty, receives each row's log-sum-exp, dense over the output's [batch, head, token].
  Span<float> lse;

  /// Keeps the softmax weights in f32 when Q, K and V are all bf16, so no bf16 matrix instruction is used.
  bool high_precision = false;

  /// Gives a row the same bits in a prefill, in a chunk and in a decode step. Decode is slower for it.
  bool reproducible = false;

  /// Forces a back end. One that this process cannot use is refused.
  Isa isa = Isa::automatic;

  Executor executor;

  /// If given, the call allocates nothing.
  Workspace workspace{};
};

}  // namespace hostattn
