// The prefill kernel again, for an instruction set that adds pack_pairs and dot_pairs to an f32 back end.

inline constexpr int kElementsPerWord = 2;

HOSTATTN_INLINE Vec multiply_add_words(Vec a, Vec b, Vec sum) { return dot_pairs(a, b, sum); }

// clang-format off
#include <hostattn/detail/kernels/prefill/vector_gemm.inl>
#include <hostattn/detail/kernels/prefill/pack_bf16.inl>
#include <hostattn/detail/kernels/prefill/prefill.inl>
// clang-format on
