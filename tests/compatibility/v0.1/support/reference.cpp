#include <support/reference.hpp>

#include <Eigen/Core>

#include <algorithm>
#include <cmath>
#include <limits>

namespace hostattn::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Eigen::Map<const Eigen::VectorXd> row_of(const Dense& tensor, std::int64_t head, std::int64_t token) {
  return {&tensor.values[tensor.index(head, token, 0)], tensor.channels};
}

// One row of scores, with -inf for the hidden keys.
Eigen::ArrayXd scores_of(const Dense& q, const Dense& k, const Rules& rules, std::int64_t head, std::int64_t query) {
  const std::int64_t kv_head = head / (q.heads / k.heads);
  const std::int64_t position = rules.top_left ? query : query + k.tokens - q.tokens;
  const double scale = rules.scale.value_or(1 / std::sqrt(static_cast<double>(q.channels)));
  const double slope = rules.slopes.empty() ? 0 : rules.slopes[static_cast<std::size_t>(head)];

  Eigen::ArrayXd scores = Eigen::ArrayXd::Constant(k.tokens, -kInfinity);
  for (std::int64_t key = 0; key < k.tokens; ++key) {
    if (!in_reach(rules, position, key)) continue;
    const double bias = rules.bias ? rules.bias(head, query, key) : 0;
    if (bias == -kInfinity) continue;
    double score = scale * row_of(q, head, query).dot(row_of(k, kv_head, key));
    if (rules.softcap != 0) score = rules.softcap * std::tanh(score / rules.softcap);
    score += bias - slope * static_cast<double>(std::abs(position - key));
    scores[key] = rules.hook ? rules.hook(score, head, query, key) : score;
  }
  return scores;
}

}  // namespace

bool in_reach(const Rules& rules, std::int64_t position, std::int64_t key) {
  if (rules.causal && key > position) return false;
  if (rules.window_left >= 0 && position - key > rules.window_left) return false;
  if (rules.window_right >= 0 && key - position > rules.window_right) return false;
  return rules.chunk == 0 || (position >= 0 && key / rules.chunk == position / rules.chunk);
}

Expected reference_attention(const Dense& q, const Dense& k, const Dense& v, const Rules& rules) {
  Expected result{Dense(q.heads, q.tokens, v.channels), Dense(q.heads, q.tokens, 1)};
  for (std::int64_t head = 0; head < q.heads; ++head) {
    const std::int64_t kv_head = head / (q.heads / k.heads);
    const double sink = rules.sinks.empty() ? -kInfinity : rules.sinks[static_cast<std::size_t>(head)];
    for (std::int64_t query = 0; query < q.tokens; ++query) {
      const Eigen::ArrayXd scores = scores_of(q, k, rules, head, query);
      if ((scores == -kInfinity).all()) {
        result.lse(head, query, 0) = sink;
        continue;
      }
      const double top = std::max(scores.maxCoeff(), sink);
      const Eigen::ArrayXd weights = (scores - top).unaryExpr([](double score) { return std::exp(score); });
      const double total = weights.sum() + std::exp(sink - top);

      Eigen::Map<Eigen::VectorXd> out(&result.out(head, query, 0), v.channels);
      for (std::int64_t key = 0; key < k.tokens; ++key) {
        if (scores[key] != -kInfinity) out += weights[key] / total * row_of(v, kv_head, key);
      }
      result.lse(head, query, 0) = top + std::log(total);
    }
  }
  return result;
}

void RelativeError::add(double actual, double expected) {
  if (std::isfinite(actual) && std::isfinite(expected)) {
    squared_error_ += (actual - expected) * (actual - expected);
    squared_norm_ += expected * expected;
  } else if (actual != expected && !(std::isnan(actual) && std::isnan(expected))) {
    squared_error_ = kInfinity;
  }
}

double RelativeError::value() const {
  if (squared_error_ == 0) return 0;
  return squared_norm_ == 0 ? kInfinity : std::sqrt(squared_error_ / squared_norm_);
}

}  // namespace hostattn::test
