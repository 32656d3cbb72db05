// The files of the decode kernel, each after the ones it uses. They end by defining kDecodeKernel.

// clang-format off
#include <hostattn/detail/kernels/decode/scratch.inl>
#include <hostattn/detail/kernels/decode/micro_kernels.inl>
#include <hostattn/detail/kernels/decode/decode.inl>
// clang-format on
