// Everything that makes a back end of a vector vocabulary, each file after the ones it uses.

// clang-format off
#include <hostattn/detail/kernels/vector_math.inl>
#include <hostattn/detail/kernels/row_io.inl>
#include <hostattn/detail/kernels/softmax_state.inl>
#include <hostattn/detail/kernels/task_rows.inl>
#include <hostattn/detail/kernels/mask_tensors.inl>
#include <hostattn/detail/kernels/decode_products.inl>
#include <hostattn/detail/kernels/decode.inl>
#include <hostattn/detail/kernels/panel.inl>
#include <hostattn/detail/kernels/f32_operands.inl>
#include <hostattn/detail/kernels/vector_product.inl>
#include <hostattn/detail/kernels/prefill.inl>
// clang-format on
