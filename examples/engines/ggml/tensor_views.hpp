// ggml's tensors as hostattn's views, which read them where they lie.
#pragma once

#include <ggml.h>

#include <hostattn/tensor_view.hpp>

#include <cstdint>
#include <optional>
#include <string_view>

namespace hostattn_ggml {

inline std::optional<hostattn::DType> dtype_of(ggml_type type) {
  switch (type) {
    case GGML_TYPE_F32: return hostattn::DType::f32;
    case GGML_TYPE_F16: return hostattn::DType::f16;
    case GGML_TYPE_BF16: return hostattn::DType::bf16;
    case GGML_TYPE_Q8_0: return hostattn::DType::q8_0;
    case GGML_TYPE_Q4_0: return hostattn::DType::q4_0;
    case GGML_TYPE_Q4_1: return hostattn::DType::q4_1;
    case GGML_TYPE_Q5_0: return hostattn::DType::q5_0;
    case GGML_TYPE_Q5_1: return hostattn::DType::q5_1;
    case GGML_TYPE_IQ4_NL: return hostattn::DType::iq4_nl;
    default:  // Older releases of ggml have no enumerator for this one.
      if (std::string_view(ggml_type_name(type)) == "f8_e4m3") return hostattn::DType::fp8_e4m3;
      return std::nullopt;
  }
}

/// Which of a ggml tensor's dimensions hold what. Dimension 0 is always the channels.
struct Dimensions {
  int batch;
  int heads;
  int tokens;
};

// Those of ggml_flash_attn_ext's tensors. A mask is like an input, with keys for channels.
inline constexpr Dimensions kInput{3, 2, 1};
inline constexpr Dimensions kOutput{3, 1, 2};

/// The tensor's type must be one that dtype_of knows.
inline hostattn::OutputView view_of(const ggml_tensor& tensor, Dimensions order = kInput) {
  const auto stride = [&](int dimension) { return static_cast<std::int64_t>(tensor.nb[dimension]); };
  return {tensor.data,
          *dtype_of(tensor.type),
          hostattn::Format::ND,
          {tensor.ne[order.batch], tensor.ne[order.heads], tensor.ne[order.tokens], tensor.ne[0]},
          {stride(order.batch), stride(order.heads), stride(order.tokens), stride(0)},
          /*packed=*/false};
}

}  // namespace hostattn_ggml
