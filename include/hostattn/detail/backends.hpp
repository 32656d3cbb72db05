// Compiles the kernels once for each instruction set, each in a namespace of its own. A bf16 back end nests inside
// the one it extends, and compiles only the prefill kernel again.
#pragma once

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error \
    "hostattn's kernels need infinities, NaN and their order of operations, so they cannot be built with -ffast-math. \
Define HOSTATTN_SEPARATE_COMPILATION here, and compile hostattn/compiled/kernels.cpp without it."
#endif

#include <hostattn/detail/arithmetic.hpp>
#include <hostattn/detail/backend.hpp>
#include <hostattn/detail/config.hpp>
#include <hostattn/detail/isa/target.hpp>
#include <hostattn/detail/lookahead.hpp>
#include <hostattn/detail/rows.hpp>
#include <hostattn/detail/task.hpp>
#include <hostattn/detail/visibility.hpp>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace hostattn::detail {
inline namespace HOSTATTN_BASELINE {

// clang-format off
namespace portable {
#include <hostattn/detail/isa/portable.inl>
#include <hostattn/detail/kernels/f32_backend.inl>
}  // namespace portable

#if defined(HOSTATTN_HAS_AVX2)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AVX2)
namespace avx2 {
#include <hostattn/detail/isa/avx2.inl>
#include <hostattn/detail/kernels/f32_backend.inl>
}  // namespace avx2
HOSTATTN_END_TARGET
#endif

#if defined(HOSTATTN_HAS_AVX512)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AVX512)
namespace avx512 {
#include <hostattn/detail/isa/avx512.inl>
#include <hostattn/detail/kernels/f32_backend.inl>
}  // namespace avx512
HOSTATTN_END_TARGET
#endif

#if defined(HOSTATTN_HAS_AVX512_BF16)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AVX512_BF16)
namespace avx512::paired {
#include <hostattn/detail/isa/avx512_bf16.inl>
#include <hostattn/detail/kernels/bf16_backend.inl>
}  // namespace avx512::paired
HOSTATTN_END_TARGET
#endif

#if defined(HOSTATTN_HAS_AMX)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_AMX)
namespace avx512::paired::amx {
#include <hostattn/detail/isa/amx.inl>
#include <hostattn/detail/kernels/paired_operands.inl>
#include <hostattn/detail/kernels/prefill.inl>
}  // namespace avx512::paired::amx
HOSTATTN_END_TARGET
#endif

#if defined(HOSTATTN_HAS_NEON)
namespace neon {
#include <hostattn/detail/isa/neon.inl>
#include <hostattn/detail/kernels/f32_backend.inl>
}  // namespace neon
#endif

#if defined(HOSTATTN_HAS_NEON_BF16)
HOSTATTN_BEGIN_TARGET(HOSTATTN_TARGET_NEON_BF16)
namespace neon::paired {
#include <hostattn/detail/isa/neon_bf16.inl>
#include <hostattn/detail/kernels/bf16_backend.inl>
}  // namespace neon::paired
HOSTATTN_END_TARGET
#endif
// clang-format on

// Null if the build leaves it out.
inline const Backend* compiled_backend(Isa isa) {
  switch (isa) {
    case Isa::portable: return &portable::kBackend;
#if defined(HOSTATTN_HAS_AVX2)
    case Isa::avx2: return &avx2::kBackend;
#endif
#if defined(HOSTATTN_HAS_AVX512)
    case Isa::avx512: return &avx512::kBackend;
#endif
#if defined(HOSTATTN_HAS_AVX512_BF16)
    case Isa::avx512_bf16: return &avx512::paired::kBackend;
#endif
#if defined(HOSTATTN_HAS_AMX)
    case Isa::amx: return &avx512::paired::amx::kBackend;
#endif
#if defined(HOSTATTN_HAS_NEON)
    case Isa::neon: return &neon::kBackend;
#endif
#if defined(HOSTATTN_HAS_NEON_BF16)
    case Isa::neon_bf16: return &neon::paired::kBackend;
#endif
    default: return nullptr;
  }
}

}  // namespace HOSTATTN_BASELINE
}  // namespace hostattn::detail
