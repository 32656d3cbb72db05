// Everything that makes a back end of a vector vocabulary, each file after the ones it uses.

// clang-format off
#include <hostattn/detail/kernels/common/all.inl>
#include <hostattn/detail/kernels/decode/all.inl>
#include <hostattn/detail/kernels/prefill/scratch.inl>
#include <hostattn/detail/kernels/prefill/panel.inl>
#include <hostattn/detail/kernels/prefill/pack_f32.inl>
#include <hostattn/detail/kernels/prefill/vector_gemm.inl>
#include <hostattn/detail/kernels/prefill/prefill.inl>
// clang-format on
