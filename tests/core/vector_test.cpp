// The vector layer of each back end by itself. A new port should pass this before it meets a kernel.
#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/platform/cpu.hpp>
#include <hostattn/detail/platform/float_mode.hpp>
#include <hostattn/detail/simd/target.hpp>
#include <hostattn/element.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <limits>
#include <numeric>

namespace hostattn::detail::vector_test {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

// Among them are ties and overflows of f16 and bf16.
constexpr float kAwkward[] = {0,    1,   -1,  kInf,     -kInf,      kNan,     65519, 65520, 2049,
                              2051, 257, 259, 0x1p-25F, 0x1.8p-24F, -3.4e38F, 0.1F,  -7.5F};

inline bool same(float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); }

// clang-format off
namespace portable {
#include <hostattn/detail/simd/portable.inl>
#include <hostattn/detail/kernels/common/vector_math.inl>
#include <core/vector_contract.inl>
}  // namespace portable

TEST(Vectors, Portable) {
  portable::check_vocabulary();
  portable::check_exponentials();
}

#if defined(HOSTATTN_HAS_AVX2)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AVX2)
namespace avx2 {
#include <hostattn/detail/simd/avx2.inl>
#include <hostattn/detail/simd/avx2_dot.inl>
#include <hostattn/detail/kernels/common/vector_math.inl>
#include <core/vector_contract.inl>
}  // namespace avx2
HOSTATTN_END_TARGET

TEST(Vectors, Avx2) {
  if (!has_all(detect_features(), kAvx2)) GTEST_SKIP() << "no AVX2";
  avx2::check_vocabulary();
  avx2::check_exponentials();
  avx2::check_dot<avx2::DotI16Madd, std::int16_t, std::int16_t>();
  avx2::check_dot<avx2::DotI16, std::int16_t, std::int16_t>();
  avx2::check_dot<avx2::DotU8I8, std::uint8_t, std::int8_t>();
}
#endif

#if defined(HOSTATTN_HAS_AVX512)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AVX512)
namespace avx512 {
#include <hostattn/detail/simd/avx512.inl>
#include <hostattn/detail/simd/avx512_dot.inl>
#include <hostattn/detail/kernels/common/vector_math.inl>
#include <core/vector_contract.inl>
}  // namespace avx512
HOSTATTN_END_TARGET

TEST(Vectors, Avx512) {
  if (!has_all(detect_features(), kAvx512)) GTEST_SKIP() << "no AVX-512";
  avx512::check_vocabulary();
  avx512::check_exponentials();
  avx512::check_dot<avx512::DotI16Madd, std::int16_t, std::int16_t>();
  avx512::check_dot<avx512::DotI16, std::int16_t, std::int16_t>();
  avx512::check_dot<avx512::DotU8I8, std::uint8_t, std::int8_t>();
}
#endif

#if defined(HOSTATTN_HAS_NEON)
namespace neon {
#include <hostattn/detail/simd/neon.inl>
#include <hostattn/detail/simd/neon_dot.inl>
#include <hostattn/detail/kernels/common/vector_math.inl>
#include <core/vector_contract.inl>
}  // namespace neon

TEST(Vectors, Neon) {
  neon::check_vocabulary();
  neon::check_exponentials();
  neon::check_dot<neon::DotI8, std::int8_t, std::int8_t>();
  neon::check_dot<neon::DotU8, std::uint8_t, std::uint8_t>();
}
#endif
// clang-format on

}  // namespace hostattn::detail::vector_test
