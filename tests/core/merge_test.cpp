// Merging the results over parts of the keys.
#include <core/harness/back_end.hpp>
#include <core/harness/executors.hpp>
#include <hostattn/merge.hpp>

#include <cmath>
#include <deque>

namespace hostattn::test {
namespace {

TEST(Merge, PartsOfTheKeysMakeTheWhole) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    Scenario scenario;
    scenario.sequences = {{5, 60}, {5, 60}};
    scenario.heads = 2;
    scenario.head_size = 19;
    scenario.rules.sinks = {1, 3};
    scenario.out = {dtype, Layout::scattered};
    Trial whole(scenario);

    std::deque<Trial> trials;
    std::vector<Partial> parts;
    scenario.out = {DType::f32, Layout::bsnd};
    for (const mask::KeyRange keys : {mask::KeyRange{0, 9}, {9, 9}, {9, 50}, {50, 60}}) {
      const auto in_part = [keys](const At& at) {
        return keys.begin <= at.channel && at.channel < keys.end ? 1.0F : 0;
      };
      scenario.boolean = {in_part, {DType::boolean}};
      Trial& part = trials.emplace_back(scenario);
      ASSERT_TRUE(succeeds(part.run()));
      parts.push_back({part.call().out, part.call().options.lse});
      scenario.rules.sinks.clear();
    }
    ASSERT_TRUE(succeeds(merge(parts, whole.call().out, whole.call().options.lse)));
    EXPECT_EQ(whole.fault(), "");
  }
}

// Merges two rows of one channel.
std::pair<float, float> merged(float first, float first_lse, float second, float second_lse) {
  float out = -1;
  float lse = -1;
  const Extents one{1, 1, 1, 1};
  EXPECT_TRUE(succeeds(
      merge({bnsd(&first, one), {&first_lse, 1}}, {bnsd(&second, one), {&second_lse, 1}}, bnsd(&out, one), {&lse, 1})));
  return {out, lse};
}

TEST(Merge, ExtremeStates) {
  EXPECT_EQ(merged(kNan, -kInfinity, 7, 2), std::pair(7.0F, 2.0F));
  EXPECT_EQ(merged(5, 3e38F, 7, -3e38F), std::pair(5.0F, 3e38F));
  EXPECT_EQ(merged(5, -3e38F, 7, -3e38F), std::pair(6.0F, -3e38F));
  EXPECT_TRUE(std::isnan(merged(5, kNan, 7, 0).first));
  EXPECT_TRUE(std::isnan(merged(5, 0, 7, kNan).second));
}

// FlashAttention 2 gives a row without keys zeros and an LSE of +inf.
TEST(Merge, APartWithAnLseOfPlusInfinityIsEmpty) {
  EXPECT_EQ(merged(3, 0, 0, kInfinity), std::pair(3.0F, 0.0F));
  EXPECT_EQ(merged(kNan, kInfinity, 3, -5), std::pair(3.0F, -5.0F));
  EXPECT_EQ(merged(0, kInfinity, 0, -kInfinity), std::pair(0.0F, -kInfinity));
}

TEST(Merge, AnExecutorGivesTheSameBits) {
  const Extents shape{2, 3, 131, 256};
  const auto merged_with = [&](const Executor& executor) {
    std::vector<float> values[2];
    std::vector<float> lse[2];
    std::vector<Partial> parts;
    for (int part = 0; part < 2; ++part) {
      for (int row = 0; row < 2 * 3 * 131; ++row) {
        values[part].insert(values[part].end(), 256, static_cast<float>(row + part));
        lse[part].push_back(static_cast<float>(row % (3 + part)));
      }
      parts.push_back({bnsd(values[part].data(), shape), lse[part]});
    }
    EXPECT_TRUE(succeeds(merge(parts, bnsd(values[0].data(), shape), lse[0], executor)));
    return std::pair(values[0], lse[0]);
  };
  Backwards three(3);
  EXPECT_TRUE(merged_with(three) == merged_with({}));
  EXPECT_EQ(three.indices_run(), 3);
}

TEST(Merge, RefusesAndWritesNothing) {
  const GuardedTensor in({1, 2, 3, 8});
  const GuardedTensor out({1, 2, 3, 8});
  const GuardedTensor other({1, 3, 2, 8});
  float lse[7] = {};
  const Partial good{in.view(), {lse, 6}};
  OutputView shifted = out.view();
  shifted.data = static_cast<float*>(shifted.data) + 1;

  EXPECT_TRUE(fails(merge({}, out.view()), {"parts is empty"}));
  EXPECT_TRUE(fails(merge(good, {other.view(), good.lse}, out.view()), {"parts[1]", "[1, 3, 2, 8]"}));
  EXPECT_TRUE(fails(merge(good, {in.view(), lse}, out.view()), {"lse of parts[1] has 7", "6"}));
  EXPECT_TRUE(fails(merge(good, {in.view(), {}}, out.view()), {"lse of parts[1] has 0"}));
  EXPECT_TRUE(fails(merge(good, good, out.view(), lse), {"lse has 7"}));
  EXPECT_TRUE(fails(merge(good, good, out.view(), {lse + 1, 6}), {"lse overlaps"}));
  EXPECT_TRUE(fails(merge(good, {shifted, good.lse}, out.view()), {"out overlaps parts[1]"}));
  EXPECT_TRUE(out.buffer().untouched());
}

}  // namespace
}  // namespace hostattn::test
