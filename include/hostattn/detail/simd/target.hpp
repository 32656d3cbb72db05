// Target regions: the code between HOSTATTN_BEGIN_TARGET and HOSTATTN_END_TARGET may use more instructions than the
// rest of its translation unit. Three rules hold inside one:
//   - Include nothing from outside the library; it would be compiled for the target too.
//   - Vectors never leave. Do not hand one to a lambda, to std::, or to a default member initialiser.
//   - Macros such as __AVX2__ are not to be trusted.
#pragma once

#include <hostattn/detail/base/config.hpp>

#if defined(HOSTATTN_HAS_AVX2)
#include <immintrin.h>
#elif defined(HOSTATTN_HAS_NEON)
#include <arm_neon.h>
#endif

#define HOSTATTN_PRAGMA(text) _Pragma(#text)

#if defined(__clang__)
#define HOSTATTN_BEGIN_TARGET(features) \
  HOSTATTN_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define HOSTATTN_END_TARGET HOSTATTN_PRAGMA(clang attribute pop)
#else
// g++ 12 warns of the intrinsics' own deliberately undefined values, wherever they are inlined.
#define HOSTATTN_BEGIN_TARGET(features)                     \
  HOSTATTN_PRAGMA(GCC push_options)                         \
  HOSTATTN_PRAGMA(GCC target(features))                     \
  HOSTATTN_PRAGMA(GCC diagnostic push)                      \
  HOSTATTN_PRAGMA(GCC diagnostic ignored "-Wuninitialized") \
  HOSTATTN_PRAGMA(GCC diagnostic ignored "-Wmaybe-uninitialized")
#define HOSTATTN_END_TARGET HOSTATTN_PRAGMA(GCC diagnostic pop) HOSTATTN_PRAGMA(GCC pop_options)
#endif

// Lists of features, because naming a processor older than the user's stops g++ from inlining.
#define HOSTATTN_TARGET_AVX2 "avx2,fma,f16c"
#define HOSTATTN_TARGET_AVX512 "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"
#define HOSTATTN_TARGET_AVX512_BF16 "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16"
#define HOSTATTN_TARGET_AMX "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,amx-tile,amx-bf16"

// g++'s bf16 intrinsics also need Armv8.2, which may be named only over an older baseline.
#if defined(__clang__)
#define HOSTATTN_TARGET_NEON_BF16 "bf16"
#elif defined(__ARM_FEATURE_QRDMX)
#define HOSTATTN_TARGET_NEON_BF16 "+bf16"
#else
#define HOSTATTN_TARGET_NEON_BF16 "arch=armv8.2-a+bf16"
#endif
