// append_kv and convert. Caches are compared byte for byte, padding too, with ones that the tests wrote themselves.
#include <core/harness/back_end.hpp>
#include <hostattn/append_kv.hpp>

#include <cfenv>
#include <cmath>
#include <cstring>

namespace hostattn::test {
namespace {

using Lengths = std::vector<std::int32_t>;

const std::vector<StoreKind>& cache_kinds() {
  static const std::vector<StoreKind> kinds{{DType::f32, Layout::bnsd},
                                            {DType::f16, Layout::nz},
                                            {DType::bf16, Layout::packed},
                                            {DType::q8_0, Layout::bsnd},
                                            {DType::f16, Layout::scattered, Holder::list},
                                            {DType::f32, Layout::nz, Holder::list},
                                            {DType::bf16, Layout::nz, Holder::paged, 16},
                                            {DType::f16, Layout::bsnd, Holder::paged, 1},
                                            {DType::q8_0, Layout::scattered, Holder::paged, 5}};
  return kinds;
}

void check_append(const StoreKind& source_kind, const StoreKind& cache_kind, std::int64_t channels) {
  const Lengths new_lens{3, 0, 18};
  const Lengths kv_lens{17, 4, 18};
  const auto first_new = [&](const At& at) {
    return kv_lens[static_cast<std::size_t>(at.batch)] - new_lens[static_cast<std::size_t>(at.batch)];
  };
  const Store source(source_kind, {new_lens, 2, channels, 1});
  source.fill(normal(1));
  const Store cache(cache_kind, {kv_lens, 2, channels, 3});
  cache.fill(constant(9));
  const Store expected(cache_kind, {kv_lens, 2, channels, 3});
  expected.fill([&](const At& at) {
    return at.token < first_new(at) ? 9 : source.get({at.batch, at.head, at.token - first_new(at), at.channel});
  });

  ASSERT_TRUE(succeeds(append_kv(source.tensor().view(), cache.cache(), {new_lens, kv_lens})));
  EXPECT_TRUE(cache.bytes() == expected.bytes()) << source_kind << " to " << cache_kind << ", " << channels;
}

TEST(Append, WritesTheNewRowsAndNothingElse) {
  for (const StoreKind& cache : cache_kinds()) {
    const bool in_blocks = cache.dtype == DType::q8_0 || cache.layout == Layout::nz;
    for (const StoreKind& source : std::vector<StoreKind>{
             {DType::f32, Layout::packed}, {DType::f16, Layout::bsnd}, {DType::bf16, Layout::scattered}}) {
      check_append(source, cache, in_blocks ? 64 : 21);
    }
  }
}

TEST(Append, RowsMayBeLongerThanAHead) {
  check_append({DType::f32, Layout::nz}, {DType::q8_0}, kMaxHeadSize + 32);
  check_append({DType::f16}, {DType::bf16, Layout::nz}, kMaxHeadSize + 16);
}

TEST(Append, KeysAndValuesGoToTheHalvesOfOneArray) {
  const float keys[] = {1, 2};
  const float values[] = {3, 4};
  std::vector<float> fused(6, 0);  // [token][key or value]
  const auto half = [&](std::size_t first) { return strided(&fused[first], {1, 1, 3, 1}, {0, 0, 2, 1}); };
  ASSERT_TRUE(succeeds(append_kv(bnsd(keys, {1, 1, 2, 1}), bnsd(values, {1, 1, 2, 1}), half(0), half(1), {})));
  EXPECT_EQ(fused, std::vector<float>({1, 3, 2, 4, 0, 0}));
}

TEST(Append, QuantisesAsGgmlDoes) {
  float row[64] = {127, 0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997F, -127};  // the second block is all zeros
  q8_0 blocks[2];
  std::fesetround(FE_DOWNWARD);
  const Status status = convert(bnsd(row, {1, 1, 1, 64}), bnsd(blocks, {1, 1, 1, 64}));
  std::fesetround(FE_TONEAREST);
  ASSERT_TRUE(succeeds(status));
  const q8_0 expected[2] = {{f16(1), {127, 1, 2, 3, -1, -3, 0, -127}}, {f16(0), {}}};
  EXPECT_EQ(std::memcmp(blocks, expected, sizeof blocks), 0);
}

TEST(Append, QuantisingKeepsNanANan) {
  float row[32] = {1, kNan};
  q8_0 block;
  ASSERT_TRUE(succeeds(convert(bnsd(row, {1, 1, 1, 32}), bnsd(&block, {1, 1, 1, 32}))));
  ASSERT_TRUE(succeeds(convert(bnsd(&block, {1, 1, 1, 32}), bnsd(row, {1, 1, 1, 32}))));
  EXPECT_TRUE(std::isnan(row[1]));
}

TEST(Append, RefusesAndWritesNeitherCache) {
  const Tensor tokens({2, 1, 3, 16});
  const Tensor wider({2, 1, 3, 32});
  tokens.fill(constant(1));
  const Tensor keys({2, 1, 8, 16});
  Store values({DType::f16, Layout::bnsd, Holder::paged, 4}, {{8, 8}, 1, 16});
  const auto append = [&](const Lengths& new_lens, const Lengths& kv_lens) {
    return append_kv(tokens.view(), tokens.view(), keys.view(), values.cache(), {new_lens, kv_lens});
  };
  EXPECT_TRUE(fails(append({3, 4}, {8, 8}), {"new_lens[1] is 4", "3"}));
  EXPECT_TRUE(fails(append({3, -1}, {8, 8}), {"new_lens[1] is -1"}));
  EXPECT_TRUE(fails(append({3, 3}, {8, 9}), {"kv_lens[1] is 9", "8"}));
  EXPECT_TRUE(fails(append({3, 3}, {8, 2}), {"kv_lens[1] is 2", "3 new"}));
  EXPECT_TRUE(fails(append({3}, {8, 8}), {"new_lens has 1", "2"}));
  EXPECT_TRUE(fails(append_kv(tokens.view(), wider.view(), keys.view(), values.cache(), {}), {"v_cache", "channels"}));
  EXPECT_TRUE(fails(append_kv(tokens.view(), tokens.view(), keys.view(), keys.view(), {}), {"overlaps"}));
  EXPECT_TRUE(fails(append_kv(keys.view(), keys.view(), {}), {"cache overlaps tokens"}));
  values.page_table()[3] = 4;
  EXPECT_TRUE(fails(append({3, 3}, {8, 8}), {"page_table[1][1] is 4", "v_cache"}));
  values.page_table()[3] = values.page_table()[1];
  EXPECT_TRUE(fails(append({1, 1}, {8, 8}), {"page_table[1][1]", "twice"}));
  EXPECT_TRUE(keys.buffer().untouched());
  EXPECT_TRUE(values.tensor().buffer().untouched());
  EXPECT_TRUE(succeeds(append({1, 0}, {8, 8})));
}

TEST(Append, FindsAPageWrittenTwiceAmongMany) {
  const float tokens[] = {1, 2, 3};
  const Tensor pages({200000, 1, 1, 1});
  for (const std::int32_t page : {0, 32767, 32768, 100000, 199999}) {
    const std::int32_t table[] = {page, 70000, page};
    EXPECT_TRUE(fails(append_kv(bnsd(tokens, {3, 1, 1, 1}), paged(pages.view(), {table, 1}), {}), {"twice"})) << page;
  }
  EXPECT_TRUE(pages.buffer().untouched());
}

TEST(Convert, NzIsBlocksOfSixteenChannels) {
  const Tensor from({2, 2, 3, 32});
  from.fill(
      [](const At& at) { return static_cast<float>(at.batch * 1000 + at.head * 500 + at.token * 50 + at.channel); });
  float blocked[2][2][2][3][16];
  ASSERT_TRUE(succeeds(convert(from.view(), nz(&blocked[0][0][0][0][0], {2, 2, 3, 32}))));
  for_each_place(from.view().shape, [&](const At& at) {
    ASSERT_EQ(blocked[at.batch][at.head][at.channel / 16][at.token][at.channel % 16], from.get(at));
  });
}

TEST(Convert, FactoriesGiveTheLayoutsOfTheirNames) {
  const auto same = [](const InputView& made, const Tensor& own) {
    return made.shape == own.view().shape && made.byte_strides == own.view().byte_strides &&
           made.packed == own.view().packed && made.dtype == own.view().dtype;
  };
  EXPECT_TRUE(same(bnsd<f16>(nullptr, {2, 3, 5, 7}), Tensor({2, 3, 5, 7}, {DType::f16})));
  EXPECT_TRUE(same(bsnd<q8_0>(nullptr, {2, 5, 3, 64}), Tensor({2, 3, 5, 64}, {DType::q8_0, Layout::bsnd})));
  EXPECT_TRUE(same(packed<bf16>(nullptr, {5, 3, 7}), Tensor({1, 3, 5, 7}, {DType::bf16, Layout::packed})));
}

TEST(Convert, ReadsEveryTypeAndLayout) {
  for (const StoreKind& kind : cache_kinds()) {
    const Tensor from({1, 2, 5, 64}, {kind.dtype, kind.layout});
    from.fill(normal(1));
    const Tensor to(from.view().shape, {DType::f32, Layout::padded});
    ASSERT_TRUE(succeeds(convert(from.view(), to.view())));
    for_each_place(to.view().shape, [&](const At& at) { ASSERT_EQ(to.get(at), from.get(at)) << kind; });
  }
}

TEST(Convert, RefusesAndWritesNothing) {
  const Tensor from({1, 2, 3, 16});
  const Tensor to({1, 3, 2, 16});
  EXPECT_TRUE(fails(convert(from.view(), to.view()), {"to has shape [1, 3, 2, 16]"}));
  EXPECT_TRUE(fails(convert(to.view(), to.view()), {"to overlaps from"}));
  EXPECT_TRUE(fails(convert(Tensor({1, 3, 2, 16}, {DType::boolean}).view(), to.view()), {"from", "bool"}));
  EXPECT_TRUE(to.buffer().untouched());
}

TEST(AppendToList, AnyTwoEntriesThatOverlapAreRefused) {
  constexpr std::size_t kEntries = 70;
  const std::vector<float> tokens(kEntries, 1.0F);
  std::vector<float> memory(kEntries, 0.0F);
  const auto append_with = [&](std::size_t entry, std::size_t lying_at) {
    std::vector<TensorView<float>> views(kEntries);
    for (std::size_t i = 0; i < kEntries; ++i) views[i] = bnsd(&memory[i == entry ? lying_at : i], {1, 1, 1, 1});
    return append_kv(bnsd(tokens.data(), {kEntries, 1, 1, 1}), list(views), {});
  };
  EXPECT_TRUE(fails(append_with(1, 0), {"cache[0] overlaps cache[1]"}));
  EXPECT_TRUE(fails(append_with(32, 31), {"cache[31] overlaps cache[32]"}));
  EXPECT_TRUE(fails(append_with(69, 68), {"cache[68] overlaps cache[69]"}));
  EXPECT_EQ(memory, std::vector<float>(kEntries, 0.0F));
  EXPECT_TRUE(succeeds(append_with(0, 0)));
  EXPECT_EQ(memory, tokens);
}

}  // namespace
}  // namespace hostattn::test
