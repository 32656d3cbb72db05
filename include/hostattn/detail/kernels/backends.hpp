// Compiles the kernels once for each instruction set, each in a namespace of its own. A bf16 back end nests inside
// the one it extends, and compiles only the prefill kernel again.
#pragma once

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error \
    "hostattn's kernels need infinities, NaN and their order of operations, so they cannot be built with -ffast-math. \
Define HOSTATTN_SEPARATE_COMPILATION here, and compile hostattn/compiled/kernels.cpp without it."
#endif

#include <hostattn/detail/base/arena.hpp>
#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/kernels/common/prefetch.hpp>
#include <hostattn/detail/problem/addressing.hpp>
#include <hostattn/detail/problem/backend.hpp>
#include <hostattn/detail/problem/task.hpp>
#include <hostattn/detail/problem/visibility.hpp>
#include <hostattn/detail/simd/target.hpp>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace hostattn::detail {
inline namespace HOSTATTN_ABI_NAMESPACE {

// clang-format off
namespace portable {
#include <hostattn/detail/simd/portable.inl>
#include <hostattn/detail/kernels/f32_backend.inl>
}  // namespace portable

#if defined(HOSTATTN_HAS_AVX2)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AVX2)
namespace avx2 {
#include <hostattn/detail/simd/avx2.inl>
#include <hostattn/detail/kernels/f32_backend.inl>
}  // namespace avx2
HOSTATTN_END_TARGET
#endif

#if defined(HOSTATTN_HAS_AVX512)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AVX512)
namespace avx512 {
#include <hostattn/detail/simd/avx512.inl>
#include <hostattn/detail/kernels/f32_backend.inl>
}  // namespace avx512
HOSTATTN_END_TARGET
#endif

#if defined(HOSTATTN_HAS_AVX512_BF16)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AVX512_BF16)
namespace avx512::with_bf16 {
#include <hostattn/detail/simd/avx512_bf16.inl>
#include <hostattn/detail/kernels/bf16_backend.inl>
}  // namespace avx512::with_bf16
HOSTATTN_END_TARGET
#endif

#if defined(HOSTATTN_HAS_AMX)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AMX)
namespace avx512::with_bf16::amx {
#include <hostattn/detail/simd/amx.inl>
#include <hostattn/detail/kernels/prefill/pack_bf16.inl>
#include <hostattn/detail/kernels/prefill/prefill.inl>
}  // namespace avx512::with_bf16::amx
HOSTATTN_END_TARGET
#endif

#if defined(HOSTATTN_HAS_NEON)
namespace neon {
#include <hostattn/detail/simd/neon.inl>
#include <hostattn/detail/kernels/f32_backend.inl>
}  // namespace neon
#endif

#if defined(HOSTATTN_HAS_NEON_BF16)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_NEON_BF16)
namespace neon::with_bf16 {
#include <hostattn/detail/simd/neon_bf16.inl>
#include <hostattn/detail/kernels/bf16_backend.inl>
}  // namespace neon::with_bf16
HOSTATTN_END_TARGET
#endif
// clang-format on

inline constexpr PrefillKernel kPortablePrefill[] = {portable::prefill_kernel(Compute::f32, 0)};
#if defined(HOSTATTN_HAS_AVX2)
inline constexpr PrefillKernel kAvx2Prefill[] = {avx2::prefill_kernel(Compute::f32, kAvx2)};
#endif
#if defined(HOSTATTN_HAS_AVX512)
inline constexpr PrefillKernel kAvx512Prefill[] = {
#if defined(HOSTATTN_HAS_AMX)
    avx512::with_bf16::amx::prefill_kernel(Compute::bf16, kAmx),
#endif
#if defined(HOSTATTN_HAS_AVX512_BF16)
    avx512::with_bf16::prefill_kernel(Compute::bf16, kAvx512Bf16),
#endif
    avx512::prefill_kernel(Compute::f32, kAvx512)};
#endif
#if defined(HOSTATTN_HAS_NEON)
inline constexpr PrefillKernel kNeonPrefill[] = {
#if defined(HOSTATTN_HAS_NEON_BF16)
    neon::with_bf16::prefill_kernel(Compute::bf16, kNeonBf16),
#endif
    neon::prefill_kernel(Compute::f32, kNeon)};
#endif

inline constexpr Backend kWidestFirst[] = {
#if defined(HOSTATTN_HAS_AVX512)
    {kAvx512, kAvx512Prefill, avx512::kDecodeKernel, avx512::kRowFunctions, avx512::kStateFunctions},
#endif
#if defined(HOSTATTN_HAS_AVX2)
    {kAvx2, kAvx2Prefill, avx2::kDecodeKernel, avx2::kRowFunctions, avx2::kStateFunctions},
#endif
#if defined(HOSTATTN_HAS_NEON)
    {kNeon, kNeonPrefill, neon::kDecodeKernel, neon::kRowFunctions, neon::kStateFunctions},
#endif
    {0, kPortablePrefill, portable::kDecodeKernel, portable::kRowFunctions, portable::kStateFunctions}};

constexpr Features compiled_features() {
  Features features = 0;
  for (const Backend& backend : kWidestFirst) {
    for (const PrefillKernel& kernel : backend.prefill) features |= kernel.needs;
  }
  return features;
}

inline constexpr Backends kBackends{kWidestFirst, compiled_features()};

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail
