// Compositions that have several policies of one kind, and what users' hooks may count on.
#include <core/harness/back_end.hpp>
#include <hostattn/attention.hpp>

#include <cmath>

namespace hostattn::test {
namespace {

HOSTATTN_BACK_END_SUITE(Policies);

template <class Policy>
void run_with(Trial& trial, const Policy& policy) {
  Call<AnyMask>& call = trial.call();
  call.options.isa = BackEnd::GetParam().isa;
  EXPECT_TRUE(succeeds(attention(call.q, call.k, call.v, call.out, policy, call.options)));
}

struct KeysOnly {
  mask::KeyRange range;

  [[nodiscard]] mask::KeyRange keys(const mask::Query&) const { return range; }
};

struct ScoreOnly {
  std::function<float(float score, std::int64_t key)> edit;

  [[nodiscard]] float score(float score, const mask::Query&, std::int64_t key) const { return edit(score, key); }
};

TEST_P(Policies, WindowsIntersect) {
  constexpr std::int64_t kWidest = std::numeric_limits<std::int64_t>::max();
  Scenario scenario = random_data({{5, 20}});
  scenario.rules.window_left = 3;
  scenario.rules.window_right = 1;
  Trial trial(scenario);
  run_with(trial, mask::compose(mask::Window{3, 2}, mask::Window{6, 1}, mask::Window{kWidest, kWidest},
                                mask::Window{-1, -1}, mask::Chunked{kWidest}, mask::Softcap{0}, mask::None{}));
  EXPECT_EQ(trial.fault(), "");
}

TEST_P(Policies, UsersRangesIntersectAndTheirHooksRunInOrder) {
  Scenario scenario = level_scores(1, 4);
  scenario.v_values = by_token({100, 0, 5, 100});
  Trial trial(scenario);
  const ScoreOnly favour{[](float score, std::int64_t key) { return key == 2 ? score + std::log(2.0F) : score; }};
  const ScoreOnly sharpen{[](float score, std::int64_t) { return 2 * score; }};
  run_with(trial, mask::compose(KeysOnly{{1, std::numeric_limits<std::int64_t>::max()}}, favour,
                                KeysOnly{{std::numeric_limits<std::int64_t>::min(), 3}}, sharpen));
  EXPECT_NEAR(trial.out({0, 0, 0, 0}), 4, 4 * error_bound(scenario));
}

TEST_P(Policies, AdditiveMasksSumAndEitherHidesTheOthersNan) {
  Scenario scenario = level_scores(1, 4);
  scenario.v_values = by_token({0, 100, 100, 5});
  Trial trial(scenario);
  const float first[] = {0, -kInfinity, kNan, std::log(2.0F)};
  const float second[] = {0, kNan, -kInfinity, std::log(2.0F)};
  run_with(trial, mask::compose(mask::Additive{bnsd(first, {1, 1, 1, 4})}, mask::Additive{bnsd(second, {1, 1, 1, 4})}));
  EXPECT_NEAR(trial.out({0, 0, 0, 0}), 4, 4 * error_bound(scenario));
}

TEST_P(Policies, SeveralRangesUniteWithinAPolicyAndIntersectBetweenThem) {
  using Ranges = std::array<mask::KeyRange, mask::kMaxKeyRanges>;
  struct SeveralRanges {
    Ranges ranges;

    [[nodiscard]] Ranges keys(const mask::Query&) const { return ranges; }
  };
  // Policy i hides seven keys, 30 apart, and the window hides 2 to 4: the most gaps there can be.
  SeveralRanges policies[4];
  double sum = 299.0 * 300 / 2 - (2 + 3 + 4);
  for (std::int64_t i = 0; i < 4; ++i) {
    for (std::int64_t range = 0; range < mask::kMaxKeyRanges; ++range) {
      const std::int64_t hidden = 10 + 2 * i + 30 * range;
      const bool last = range == mask::kMaxKeyRanges - 1;
      policies[i].ranges[static_cast<std::size_t>(7 - range)] = {
          hidden - 29, last ? std::numeric_limits<std::int64_t>::max() : hidden};
      sum -= last ? 0 : static_cast<double>(hidden);
    }
  }
  Scenario scenario = level_scores(1, 300);
  scenario.v_values = [](const At& at) { return static_cast<float>(at.token); };
  scenario.high_precision = true;
  scenario.v.dtype = DType::f32;
  Trial trial(scenario);
  run_with(trial, mask::compose(policies[0], policies[1], mask::StreamingWindow{2, 294, 0}, policies[2], policies[3]));
  EXPECT_NEAR(trial.out({0, 0, 0, 0}), sum / (300 - 3 - 28), 1e-3);
}

TEST_P(Policies, ScaledRepeatingMaskByPositionBesideAnother) {
  Scenario scenario = level_scores(1, 2);
  scenario.heads = 4;
  scenario.v_values = by_token({0, 1});
  Trial trial(scenario);
  const float square[] = {kNan, kNan, 0, 1, kNan, kNan, 1, 0};  // [2 heads, 2 positions, 2 keys]
  const float scales[] = {std::log(2.0F), std::log(2.0F), std::log(4.0F), std::log(4.0F)};
  const float other[] = {0, std::log(2.0F)};
  run_with(trial,
           mask::compose(mask::Additive{bnsd(other, {1, 1, 1, 2})},
                         mask::ByPosition{mask::Repeating{mask::ScaledAdditive{bnsd(square, {1, 2, 2, 2}), scales}}}));
  const double expected[] = {4.0 / 5, 1.0 / 2, 8.0 / 9, 1.0 / 3};
  for (int head = 0; head < 4; ++head) EXPECT_NEAR(trial.out({0, head, 0, 0}), expected[head], error_bound(scenario));
}

#if defined(__x86_64__) || defined(__aarch64__)
TEST_P(Policies, SubnormalsAreFlushedInsideACallAndOnlyThere) {
  volatile float smallest_normal = std::numeric_limits<float>::min();
  volatile float half = -1;
  Trial trial(level_scores(1, 1));
  run_with(trial, ScoreOnly{[&](float score, std::int64_t) {
             half = smallest_normal / 2;
             return score;
           }});
  EXPECT_EQ(half, 0);
  EXPECT_GT(smallest_normal / 2, 0);
}
#endif

}  // namespace
}  // namespace hostattn::test
