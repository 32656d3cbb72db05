// Attention for one sequence in float64, straight from its definition. It shares no code with the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace hostattn::test {

/// A dense [heads, tokens, channels] array, at first all zeros.
struct Dense {
  std::int64_t heads = 0;
  std::int64_t tokens = 0;
  std::int64_t channels = 0;
  std::vector<double> values;

  Dense() = default;
  Dense(std::int64_t head_count, std::int64_t token_count, std::int64_t channel_count)
      : heads(head_count),
        tokens(token_count),
        channels(channel_count),
        values(static_cast<std::size_t>(heads * tokens * channels)) {}

  [[nodiscard]] std::size_t index(std::int64_t head, std::int64_t token, std::int64_t channel) const {
    return static_cast<std::size_t>((head * tokens + token) * channels + channel);
  }
  double& operator()(std::int64_t head, std::int64_t token, std::int64_t channel) {
    return values[index(head, token, channel)];
  }
  double operator()(std::int64_t head, std::int64_t token, std::int64_t channel) const {
    return values[index(head, token, channel)];
  }
};

/// Everything that shapes the scores. The defaults give plain attention.
struct Rules {
  std::optional<double> scale;  ///< 1 / sqrt(head size) if absent.
  bool top_left = false;
  bool causal = false;
  std::int64_t window_left = -1;
  std::int64_t window_right = -1;
  std::int64_t chunk = 0;
  double softcap = 0;
  std::vector<float> slopes;  ///< One per query head, or none.
  std::vector<float> sinks;   ///< One per query head, or none.

  /// The sum of the mask tensors' entries. -inf hides the key, and stands for a boolean mask's false.
  std::function<double(std::int64_t head, std::int64_t query, std::int64_t key)> bias;

  /// Has the last word on the score of a visible key. -inf hides it.
  std::function<double(double score, std::int64_t head, std::int64_t query, std::int64_t key)> hook;
};

struct Expected {
  Dense out;  ///< [heads, queries, value size]
  Dense lse;  ///< [heads, queries, 1]
};

/// Whether the causal rule, the window and the chunk let the query at `position` see `key`.
bool in_reach(const Rules& rules, std::int64_t position, std::int64_t key);

/// The token extents of q and k are the sequence's lengths.
Expected reference_attention(const Dense& q, const Dense& k, const Dense& v, const Rules& rules = {});

/// The relative L2 error of a series of values. A NaN or an infinity on one side only makes it infinite.
class RelativeError {
 public:
  void add(double actual, double expected);
  [[nodiscard]] double value() const;

 private:
  double squared_error_ = 0;
  double squared_norm_ = 0;
};

/// The largest relative L2 errors that the library allows itself on normal data.
inline constexpr double kF32Bound = 2e-6;
inline constexpr double kF16Bound = 6e-4;
inline constexpr double kBf16Bound = 4e-3;

}  // namespace hostattn::test
