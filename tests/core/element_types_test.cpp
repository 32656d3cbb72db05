// The codecs of the quantised types, and their scales, against the tests' own.
#include <core/harness/back_end.hpp>
#include <hostattn/append_kv.hpp>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <random>

namespace hostattn::test {
namespace {

bool same_value(float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); }

bool same_bytes(const GuardedTensor& a, const GuardedTensor& b) {
  return std::memcmp(a.buffer().data(), b.buffer().data(), a.buffer().size()) == 0;
}

// convert always takes the widest back end, so the others are called through their table.
void convert_with(const detail::Backend& backend, const Cache& from, const MutableCache& to) {
  const Extents& shape = detail_layout(from).view.shape;
  backend.rows.convert_rows({detail_layout(from), 0, 0, 0}, 0, {detail_layout(to), 0, 0, 0}, {0, shape[kTokenAxis]},
                            shape[kChannelAxis]);
}

void for_each_backend(const std::function<void(const detail::Backend&)>& visit) {
  for (const detail::Backend& backend : detail::backends().widest_first) {
    SCOPED_TRACE(detail::isa_name(detail::isa_for(backend.needs)));
    if (detail::has_all(detail::usable_features(), backend.needs)) visit(backend);
  }
}

// Writes a row into a tensor of this type, and reads it back.
std::vector<float> round_trip(DType dtype, std::vector<float> row) {
  const Extents shape{1, 1, 1, static_cast<std::int64_t>(row.size())};
  const GuardedTensor stored(shape, {dtype});
  EXPECT_TRUE(succeeds(convert(bnsd(row.data(), shape), stored.view())));
  for_each_place(shape, [&](const At& at) { row[static_cast<std::size_t>(at.channel)] = stored.get(at); });
  return row;
}

// Every byte turns up as a code, and scales are NaN, infinite and subnormal too.
TEST(ElementTypes, EveryBackEndDecodesAnyBytes) {
  std::minstd_rand random(1);  // NOLINT(cert-msc51-cpp): a test must repeat.
  for (const DType dtype : kCacheTypes) {
    for (const Layout layout : {Layout::bnsd, Layout::scattered}) {
      const GuardedTensor from({1, 1, 100, channels_of(dtype) == 1 ? 51 : 64}, {dtype, layout});
      std::generate_n(from.buffer().data(), from.buffer().size(), [&] { return random() >> 8; });
      for_each_backend([&](const detail::Backend& backend) {
        const GuardedTensor to(from.view().shape);
        convert_with(backend, from.view(), to.view());
        int wrong = 0;
        for_each_place(to.view().shape, [&](const At& at) { wrong += same_value(to.get(at), from.get(at)) ? 0 : 1; });
        EXPECT_EQ(wrong, 0) << name_of(dtype);
      });
    }
  }
}

// Rows of normal data at many sizes, of quarters, which land on the ties, of one sign, and of one value.
float awkward_value(const At& at) {
  const float value = normal(1)(at);
  switch (at.token % 5) {
    case 0: return std::ldexp(value, static_cast<int>(at.token % 43) - 30);
    case 1: return std::round(4 * value) / 4;
    case 2: return std::abs(value) + 1;
    case 3: return at.token % 3 == 0 ? 0 : static_cast<float>(at.token - 100);
    default: return std::round(100 * value) / 2;
  }
}

TEST(ElementTypes, EveryBackEndWritesTheSameBytes) {
  const GuardedTensor from({1, 1, 250, 64});
  from.fill(awkward_value);
  for (const DType dtype : kCacheTypes) {
    const GuardedTensor expected(from.view().shape, {dtype});
    expected.fill([&](const At& at) { return from.get(at); });
    for_each_backend([&](const detail::Backend& backend) {
      const GuardedTensor to(from.view().shape, {dtype});
      convert_with(backend, from.view(), to.view());
      EXPECT_TRUE(same_bytes(to, expected)) << name_of(dtype);
    });
  }
}

TEST(ElementTypes, EveryBackEndAppliesScales) {
  for (const Scales scales : {Scales::token, Scales::channel}) {
    for (const Layout layout : {Layout::bnsd, Layout::scattered}) {
      const StoreKind kind{DType::fp8_e4m3, layout, Holder::tensor, 0, Guard::after, scales};
      const Store expected(kind, {{3}, 1, 21});
      expected.fill(normal(1));
      for_each_backend([&](const detail::Backend& backend) {
        const GuardedTensor values({1, 1, 3, 21});
        values.fill(normal(1));
        const Store written(kind, {{3}, 1, 21});
        convert_with(backend, values.view(), written.cache());
        EXPECT_TRUE(written.bytes() == expected.bytes()) << kind;
        convert_with(backend, written.cache(), values.view());
        for_each_place(values.view().shape, [&](const At& at) { ASSERT_EQ(values.get(at), expected.get(at)) << kind; });
      });
    }
  }
}

TEST(ElementTypes, ANibblePairIsSixteenChannelsApart) {
  float row[32] = {-16, 15};
  row[16] = 3;
  row[31] = -1;
  q5_0 block;
  ASSERT_TRUE(succeeds(convert(bnsd(row, {1, 1, 1, 32}), bnsd(&block, {1, 1, 1, 32}))));
  q5_0 expected{f16(1), {0xfe, 0xff, 0xff, 0x7f}, {0x30, 0x0f}};
  expected.codes[15] = 0xf0;
  EXPECT_EQ(std::memcmp(&block, &expected, sizeof block), 0);
}

// Some of these values, divided by their scale, round up to -7.5. A fused multiply-add would give them the code below.
TEST(ElementTypes, ProductsAreRoundedBeforeTheirSums) {
  int differ_if_fused = 0;
  for (int step = 0; step < 200; ++step) {
    const float scale = 1 + static_cast<float>(step) / 256;
    float row[32] = {-8 * scale, std::nextafter(-7.5F * scale, -kInfinity)};
    const volatile float product = row[1] * (1 / scale);
    const auto code = static_cast<int>(product + 8.5F);
    differ_if_fused += code != static_cast<int>(std::fma(row[1], 1 / scale, 8.5F)) ? 1 : 0;
    q4_0 block;
    ASSERT_TRUE(succeeds(convert(bnsd(row, {1, 1, 1, 32}), bnsd(&block, {1, 1, 1, 32}))));
    ASSERT_EQ(block.codes[1] % 16, code) << scale;
  }
  EXPECT_GT(differ_if_fused, 0);
}

TEST(ElementTypes, OneByteTypesSaturate) {
  const std::vector<float> row{kInfinity, -kInfinity, 3e38F, -61440, 465, 127.5F, -128.5F};
  using Row = std::vector<float>;
  EXPECT_EQ(round_trip(DType::int8, row), Row({127, -128, 127, -128, 127, 127, -128}));
  EXPECT_EQ(round_trip(DType::fp8_e4m3, row), Row({448, -448, 448, -448, 448, 128, -128}));
  EXPECT_EQ(round_trip(DType::fp8_e5m2, row), Row({57344, -57344, 57344, -57344, 448, 128, -128}));
  EXPECT_EQ(round_trip(DType::int8, {kNan})[0], 0);
  EXPECT_TRUE(std::isnan(round_trip(DType::fp8_e4m3, {kNan})[0]));
  EXPECT_TRUE(std::isnan(round_trip(DType::fp8_e5m2, {kNan})[0]));
}

TEST(ElementTypes, NarrowBlocksSaturate) {
  std::vector<float> row(32, 0);
  row[0] = -3e38F;
  row[1] = 2e38F;
  const auto extremes = [&](DType dtype) {
    const std::vector<float> read = round_trip(dtype, row);
    return std::pair(read[0] / 65504, read[1] / 65504);
  };
  EXPECT_EQ(extremes(DType::q4_0), std::pair(-8.0F, 7.0F));
  EXPECT_EQ(extremes(DType::q5_0), std::pair(-16.0F, 15.0F));
  EXPECT_EQ(extremes(DType::q4_1), std::pair(-1.0F, 14.0F));
  EXPECT_EQ(extremes(DType::q5_1), std::pair(-1.0F, 30.0F));
  EXPECT_EQ(extremes(DType::iq4_nl), std::pair(-127.0F, 113.0F));
}

TEST(ElementTypes, BlocksKeepWhatIsNotFiniteAndDropWhatIsTiny) {
  for (const DType dtype : kBlockTypes) {
    std::vector<float> row(32, 0);
    for (const float value : {kNan, kInfinity, -kInfinity}) {
      row[5] = value;
      EXPECT_FALSE(std::isfinite(round_trip(dtype, row)[5])) << name_of(dtype);
    }
    row[5] = 1e-42F;
    EXPECT_EQ(round_trip(dtype, row), std::vector<float>(32, 0)) << name_of(dtype);
  }
}

// Every 32nd f16, among which are all the ties of both formats, and the floats on either side of it.
TEST(ElementTypes, Fp8RoundsToNearestEvenInAnyMode) {
  int wrong = 0;
  for (std::uint32_t bits = 0; bits < 0x10000; bits += 0x20) {
    f16 half{};
    half.bits = static_cast<std::uint16_t>(bits);
    const auto middle = static_cast<float>(half);
    for (const float value : {std::nextafter(middle, -kInfinity), middle, std::nextafter(middle, kInfinity)}) {
      unsigned char expected[2];
      encode(DType::fp8_e4m3, &value, &expected[0]);
      encode(DType::fp8_e5m2, &value, &expected[1]);
      std::fesetround(FE_UPWARD);
      const fp8_e4m3 e4m3(value);
      const fp8_e5m2 e5m2(value);
      std::fesetround(FE_TONEAREST);
      wrong += e4m3.bits == expected[0] && e5m2.bits == expected[1] ? 0 : 1;
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(ElementTypes, EachIsRefusedOutsideItsUse) {
  const GuardedTensor plain({1, 1, 1, 32});
  const GuardedTensor indices({1, 1, 1, 32}, {DType::int32});
  EXPECT_TRUE(fails(convert(indices.view(), plain.view()), {"from has dtype int32", "key indices"}));
  EXPECT_TRUE(fails(convert(plain.view(), indices.view()), {"to has dtype int32", "key indices"}));
  for (const DType dtype : kBlockTypes) {
    OutputView view = GuardedTensor({1, 1, 1, 32}, {dtype}).view();
    view.shape[kChannelAxis] = 16;
    EXPECT_TRUE(fails(convert(view, plain.view()), {name_of(dtype), "multiple of 32"}));
    view.format = Format::NZ;
    EXPECT_TRUE(fails(convert(view, plain.view()), {name_of(dtype), "must be ND"}));
  }
}

}  // namespace
}  // namespace hostattn::test
