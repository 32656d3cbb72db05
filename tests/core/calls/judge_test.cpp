// The harness itself must catch what a pooled error misses.
#include <core/harness/back_end.hpp>

namespace hostattn::test {
namespace {

Dense normal_data(std::uint64_t seed, std::int64_t tokens) {
  Dense data(1, tokens, 64);
  for_each_place({1, 1, tokens, 64},
                 [&, values = normal(seed)](const At& at) { data(0, at.token, at.channel) = values(at); });
  return data;
}

TEST(Judge, CatchesALongRowAmongShortOnes) {
  Rules causal;
  causal.causal = true;
  const Expected expected = reference_attention(normal_data(1, 300), normal_data(2, 300), normal_data(3, 300), causal);
  const auto verdict_if_off_by = [&](double share) {
    Dense out = expected.out;
    for (std::int64_t channel = 0; channel < 64; ++channel) out(0, 299, channel) *= 1 + share;
    Judge judge;
    judge.add(0, out, expected.lse, expected, {kBf16Bound, 0});
    return judge.verdict();
  };
  EXPECT_EQ(verdict_if_off_by(kBf16Bound), "");
  EXPECT_NE(verdict_if_off_by(2.5 * kBf16Bound).find("row [0, 0, 299]"), std::string::npos);
  EXPECT_EQ(verdict_if_off_by(2.5 * kBf16Bound).find("pooled"), std::string::npos);
}

TEST(Judge, AllowsBf16sErrorOnlyWhereWeightsAreRounded) {
  Scenario scenario;
  scenario.set_types(DType::bf16);
  scenario.out.dtype = DType::f32;
  EXPECT_EQ(tolerance_of(scenario, Precision::bf16).bound, kBf16Bound);
  EXPECT_EQ(tolerance_of(scenario, Precision::f32).bound, kF32Bound);
  scenario.precision = Precision::int8;
  EXPECT_EQ(tolerance_of(scenario, Precision::f32).bound, kF32Bound);
}

}  // namespace
}  // namespace hostattn::test
