// The 16-bit conversions, the scalar ones and the kernels', against Eigen's.
#include <core/harness/back_end.hpp>
#include <hostattn/append_kv.hpp>

#include <Eigen/Core>

#include <cmath>

namespace hostattn::test {
namespace {

using Eigen::numext::bit_cast;

template <class Float>
bool same(Float first, Float second) {
  const auto a = static_cast<float>(first);
  const auto b = static_cast<float>(second);
  return bit_cast<std::uint32_t>(a) == bit_cast<std::uint32_t>(b) || (std::isnan(a) && std::isnan(b));
}

template <class Ours, class Theirs>
void check_widening() {
  std::vector<Ours> narrow(1 << 16);
  for (std::size_t bits = 0; bits < narrow.size(); ++bits) narrow[bits].bits = static_cast<std::uint16_t>(bits);
  std::vector<float> wide(narrow.size());
  const Extents shape{1, 1, 1 << 8, 1 << 8};
  ASSERT_TRUE(succeeds(convert(bnsd(narrow.data(), shape), bnsd(wide.data(), shape))));
  for (const Ours value : narrow) {
    const auto expected = static_cast<float>(bit_cast<Theirs>(value.bits));
    ASSERT_TRUE(same(static_cast<float>(value), expected) && same(wide[value.bits], expected)) << value.bits;
  }
}

// Every sign, exponent and kept fraction, with the dropped bits at a tie and on both sides of one.
template <class Ours, class Theirs>
void check_narrowing(std::uint32_t dropped_bits) {
  const std::uint32_t tie = 1U << (dropped_bits - 1);
  std::vector<float> wide;
  for (std::uint32_t kept = 0; kept < 1U << (32 - dropped_bits); ++kept) {
    for (const std::uint32_t dropped : {0U, 1U, tie - 1, tie, tie + 1}) {
      wide.push_back(bit_cast<float>(kept << dropped_bits | dropped));
    }
  }
  std::vector<Ours> narrow(wide.size());
  const Extents shape{1, 1, 1, static_cast<std::int64_t>(wide.size())};
  ASSERT_TRUE(succeeds(convert(bnsd(wide.data(), shape), bnsd(narrow.data(), shape))));
  for (std::size_t i = 0; i < wide.size(); ++i) {
    const Theirs expected(wide[i]);
    ASSERT_TRUE(same(bit_cast<Theirs>(Ours(wide[i]).bits), expected) &&
                same(bit_cast<Theirs>(narrow[i].bits), expected))
        << std::hexfloat << wide[i];
  }
}

TEST(Float16, EveryF16Widens) { check_widening<f16, Eigen::half>(); }
TEST(Float16, EveryBf16Widens) { check_widening<bf16, Eigen::bfloat16>(); }
TEST(Float16, FloatsRoundToF16) { check_narrowing<f16, Eigen::half>(13); }
TEST(Float16, FloatsRoundToBf16) { check_narrowing<bf16, Eigen::bfloat16>(16); }

}  // namespace
}  // namespace hostattn::test
