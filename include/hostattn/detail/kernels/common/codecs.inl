// The files that read and write the element types, each after the ones it uses. They end by defining kRowFunctions.

// clang-format off
#include <hostattn/detail/kernels/common/blocks.inl>
#include <hostattn/detail/kernels/common/row_io.inl>
#include <hostattn/detail/kernels/common/scaled_rows.inl>
// clang-format on
