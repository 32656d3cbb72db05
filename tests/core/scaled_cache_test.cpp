// Attention over one-byte caches with scales: which scales it uses, and which it refuses.
#include <core/harness/back_end.hpp>
#include <hostattn/attention.hpp>

namespace hostattn::test {
namespace {

HOSTATTN_BACK_END_SUITE(ScaledCaches);

TEST_P(ScaledCaches, EveryKindOfScaleIsApplied) {
  constexpr Scales kScales[] = {Scales::tensor,  Scales::head, Scales::token,
                                Scales::channel, Scales::page, Scales::page_channel};
  constexpr std::pair<Layout, Holder> kForms[] = {{Layout::packed, Holder::tensor},
                                                  {Layout::nz, Holder::list},
                                                  {Layout::bsnd, Holder::paged},
                                                  {Layout::transposed, Holder::paged}};
  for (std::size_t i = 0; i < 24; ++i) {
    if (!takes_turn(static_cast<int>(i + i / 6), 3)) continue;
    const auto [layout, holder] = kForms[i / 6];
    Scenario scenario = random_data({{1, 75}, {20, 37}});
    scenario.heads = 4;
    scenario.kv_heads = 2;
    scenario.head_size = layout == Layout::nz ? 32 : 21;
    scenario.k = {kByteTypes[i % 3], layout, holder, 7, Guard::after, kScales[i % 6]};
    scenario.v = {kByteTypes[i / 2 % 3], layout, holder, 7, Guard::after, kScales[(i + 1) % 6]};
    check(scenario);
  }
}

// One query over 40 keys of two heads, in pages of 4 with a scale for each token. Every value is 1.
class ScaleChecks : public testing::Test {
 protected:
  static constexpr StoreKind kKind{DType::fp8_e4m3, Layout::bsnd, Holder::paged, 4, Guard::after, Scales::token};

  ScaleChecks() {
    q.fill(constant(0));
    k.fill(normal(1));
    for_each_place({1, 2, 40, 1}, [&](const At& row) { v.set_scale(row, 0.5F); });
    v.fill(constant(1));
  }

  template <class Mask = mask::None>
  Status run(const Mask& policy = {}) {
    out.buffer().poison();
    Options options;
    options.kv_lens = lengths;
    return attention(q.view(), k.cache(), v.cache(), out.view(), policy, options);
  }

  std::vector<std::int32_t> lengths{40};
  GuardedTensor q{{1, 2, 1, 16}};
  GuardedTensor out{{1, 2, 1, 16}};
  Store k{kKind, {lengths, 2, 16, 9}};
  Store v{kKind, {lengths, 2, 16, 9}};
};

TEST_F(ScaleChecks, ABadScaleOfAVisibleKeyIsRefused) {
  for (const float bad : {-1.0F, kInfinity, kNan}) {
    v.set_scale({0, 1, 39, 0}, bad);
    EXPECT_TRUE(fails(run(), {"v_scale is", "head 1", "token 39"}));
    EXPECT_TRUE(out.buffer().untouched());
  }
  k.set_scale({0, 0, 0, 0}, kNan);
  EXPECT_TRUE(fails(run(), {"k_scale is", "token 0"}));
}

TEST_F(ScaleChecks, AScaleOfZeroMakesARowOfZeros) {
  v.set_scale({0, 0, 3, 0}, 0);
  ASSERT_TRUE(succeeds(run()));
  EXPECT_FLOAT_EQ(out.get({0, 0, 0, 0}), 39.0F / 40);
}

TEST_F(ScaleChecks, TheScalesOfHiddenKeysMayBeAnything) {
  k.set_scale({0, 1, 21, 0}, kNan);
  v.set_scale({0, 1, 21, 0}, -kInfinity);
  ASSERT_TRUE(succeeds(run(mask::Window{17, 0})));
  EXPECT_FLOAT_EQ(out.get({0, 1, 0, 0}), 1);
  EXPECT_TRUE(fails(run(mask::Window{18, 0}), {"token 21"}));

  const GuardedTensor keep({1, 2, 1, 40}, {DType::boolean});
  keep.fill([](const At& at) { return at.head == 1 && at.channel == 21 ? 0 : 1; });
  ASSERT_TRUE(succeeds(run(mask::Boolean{keep.view()})));
  EXPECT_FLOAT_EQ(out.get({0, 1, 0, 0}), 1);
  keep.fill([](const At& at) { return at.head == 0 && at.channel == 21 ? 0 : 1; });
  EXPECT_TRUE(fails(run(mask::Boolean{keep.view()}), {"token 21"}));
}

TEST_F(ScaleChecks, TheOutputMustNotOverlapThem) {
  Options options;
  options.kv_lens = lengths;
  const auto over_scales = bnsd(static_cast<float*>(v.scales().view().data), {1, 2, 1, 16});
  EXPECT_TRUE(
      fails(attention(q.view(), k.cache(), v.cache(), over_scales, mask::None{}, options), {"overlaps v_scale"}));
}

}  // namespace
}  // namespace hostattn::test
