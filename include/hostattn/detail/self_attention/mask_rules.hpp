// Rule 12 for the mask tensor: it covers the call, and its rows are those that the queries will read.
#pragma once

#include <hostattn/detail/base/arithmetic.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/self_attention/refusal.hpp>
#include <hostattn/detail/self_attention/request.hpp>
#include <hostattn/detail/self_attention/shapes.hpp>
#include <hostattn/float16.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace hostattn::detail::op {
inline namespace HOSTATTN_ABI_NAMESPACE {

// One sequence's mask, for its first head.
struct MaskPlane {
  const Request& request;
  const Dims& dims;
  std::int64_t sequence;

  // A score that is lowered by 100 has a weight of e^-100, which is as good as hidden.
  [[nodiscard]] bool hides(std::int64_t row, std::int64_t key) const {
    const std::int64_t plane = dims.batch == 1 ? 0 : sequence * dims.heads;
    const std::int64_t at = plane * dims.tokens * dims.channels +
                            (dims.order == Order::nz ? (key / kNzBlock * dims.tokens + row) * kNzBlock + key % kNzBlock
                                                     : row * dims.channels + key);
    const Tensor& mask = request.in.mask;
    const float entry = mask.type() == TensorType::f16 ? static_cast<float>(static_cast<const f16*>(mask.data())[at])
                                                       : static_cast<float>(static_cast<const bf16*>(mask.data())[at]);
    return entry <= -100 || (entry == 1 && request.param.maskType == MaskType::MASK_TYPE_NORM);
  }

  // Whether it is plainly the causal triangle of the whole sequence: row 0 hides every later key, each row hides the
  // key after the diagonal, and the rows at the queries' positions keep their own. Windows and padding may hide more.
  [[nodiscard]] bool is_whole_triangle(std::int64_t first_position, std::int64_t kv_len) const {
    if (dims.tokens < kv_len) return false;
    for (std::int64_t key = 1; key < kv_len; ++key) {
      if (!hides(0, key) || !hides(key - 1, key) || (key >= first_position && hides(key, key))) return false;
    }
    return true;
  }
};

// Read by index, the whole triangle would show a decode step's query only the first key.
inline Status check_rows_are_this_calls(const Request& request, const Dims& dims, const Lengths& q_lens,
                                        const Lengths& kv_lens) {
  for (std::size_t b = 0; b < q_lens.values.size(); ++b) {
    const std::int64_t position = kv_lens[b] - q_lens[b];
    const MaskPlane plane{request, dims, as_index(b)};
    if (q_lens[b] == 0 || position == 0 || !plane.is_whole_triangle(position, kv_lens[b])) continue;
    return inconsistent("mask is the whole causal triangle (shape ", request.in.mask.shape(),
                        "), but the query at position ", position, " of sequence ", b,
                        " would read its row 0; set maskRow to QUERY_POSITION, or pass only this call's rows");
  }
  return {};
}

inline Status check_mask(const Request& request, const Operand& mask, const Lengths& q_lens, const Lengths& kv_lens) {
  const Shape& shape = mask.tensor.shape();
  if (request.param.maskType == MaskType::MASK_TYPE_NORM_COMPRESS) {
    if (shape == (mask.tensor.format() == Format::NZ ? Shape{1, 8, 128, 16} : Shape{128, 128})) return {};
    return misshapen(mask.name, mask.tensor, "[128, 128], or [1, 8, 128, 16] in NZ, for MASK_TYPE_NORM_COMPRESS");
  }
  const auto batch = static_cast<std::int64_t>(q_lens.values.size());
  const std::optional<Dims> dims = mask_dims(request.mode, mask.tensor, batch);
  if (!dims) return misshapen(mask.name, mask.tensor, mask_shapes(mask.tensor.format()));
  if (dims->batch != 1) HOSTATTN_TRY(check_extent(mask, "sequences", dims->batch, batch, "the batch"));
  if (dims->heads != 1) HOSTATTN_TRY(check_extent(mask, "heads", dims->heads, request.mode.heads, "headNum"));
  const bool by_position = request.param.maskRow == MaskRowType::QUERY_POSITION;
  const std::int64_t rows = by_position ? kv_lens.longest() : q_lens.longest();
  if (dims->tokens != 1 && dims->tokens < rows) {
    return inconsistent("mask has ", dims->tokens, " rows (shape ", shape, "), but needs 1 or at least the longest ",
                        by_position ? "key length, as maskRow is QUERY_POSITION, " : "seqLen, ", rows);
  }
  if (dims->channels < kv_lens.longest()) {
    return inconsistent("mask has ", dims->channels, " keys (shape ", shape,
                        "), but must cover the longest key length, ", kv_lens.longest());
  }
  return by_position ? Status{} : check_rows_are_this_calls(request, *dims, q_lens, kv_lens);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail::op
