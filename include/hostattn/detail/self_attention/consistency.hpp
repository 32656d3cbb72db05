// Rule 12: the parameters, the tensors and their memory agree with each other. Once it has passed, every shape that the
// mode uses can be read, so the lowering checks nothing.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/self_attention/refusal.hpp>
#include <hostattn/detail/self_attention/request.hpp>
#include <hostattn/detail/self_attention/shapes.hpp>
#include <hostattn/float16.hpp>
#include <hostattn/options.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace hostattn::detail::op {
inline namespace HOSTATTN_ABI_NAMESPACE {

template <class... Pieces>
Status inconsistent(Pieces... pieces) {
  return refuse(12, pieces...);
}

template <class Enum>
Status check_listed(const char* name, Enum value) {
  return spelling(value) != nullptr ? Status{} : inconsistent(name, " is ", value, ", which its enum does not list");
}

inline Status check_param_values(const SelfAttentionParam& param) {
  HOSTATTN_TRY(check_listed("inputLayout", param.inputLayout));
  HOSTATTN_TRY(check_listed("calcType", param.calcType));
  HOSTATTN_TRY(check_listed("kvcacheCfg", param.kvcacheCfg));
  HOSTATTN_TRY(check_listed("maskType", param.maskType));
  HOSTATTN_TRY(check_listed("kernelType", param.kernelType));
  HOSTATTN_TRY(check_listed("platform", param.platform));
  if (param.headNum <= 0) return inconsistent("headNum is ", param.headNum, ", but must be positive");
  if (param.kvHeadNum != 0 && !divides(param.kvHeadNum, param.headNum)) {
    return inconsistent("kvHeadNum is ", param.kvHeadNum, ", but must be 0 or a divisor of headNum, ", param.headNum);
  }
  if (!is_finite(param.qScale) || !is_finite(param.qkScale) || !is_finite(param.qScale * param.qkScale)) {
    return inconsistent("qScale is ", param.qScale, " and qkScale is ", param.qkScale,
                        ", but both and their product must be finite");
  }
  if (param.isTriuMask > 1) return inconsistent("isTriuMask is ", param.isTriuMask, ", but must be 0 or 1");
  if (param.isTriuMask == 1 && param.maskType == MaskType::MASK_TYPE_UNDEFINED) {
    return inconsistent(
        "isTriuMask is 1, but maskType is MASK_TYPE_UNDEFINED; MASK_TYPE_NORM_COMPRESS is causal without a tensor");
  }
  return {};
}

inline Status check_presence(const char* name, bool present, bool needed, const char* users) {
  if (present == needed) return {};
  return present ? inconsistent(name, " is present, but would be ignored: it is for ", users)
                 : inconsistent(name, " is absent, but is needed by ", users);
}

inline Status check_cache_presence(const char* name, const CacheTensors& cache, const Mode& mode) {
  HOSTATTN_TRY(check_presence(name, cache.present(), mode.takes_caches(), "every mode but TYPE_BSND with PA_ENCODER"));
  if (cache.is_list() && (mode.encoder || mode.writes_cache)) {
    return inconsistent(name, " is a list, which needs K_BYPASS_V_BYPASS and a calcType other than PA_ENCODER");
  }
  const Span<const Tensor> tensors = cache.tensors();
  for (std::size_t b = 0; b < tensors.size(); ++b) {
    if (!tensors[b].present()) return inconsistent(name, "[", b, "] is absent, but every sequence needs a tensor");
  }
  return {};
}

inline Status check_inputs_present(const Request& request) {
  const SelfAttentionInputs& in = request.in;
  const Mode& mode = request.mode;
  const char* const key_users = "TYPE_BSND with K_CACHE_V_CACHE or PA_ENCODER";
  HOSTATTN_TRY(check_presence("key", in.key.present(), mode.takes_key_and_value(), key_users));
  HOSTATTN_TRY(check_presence("value", in.value.present(), mode.takes_key_and_value(), key_users));
  HOSTATTN_TRY(check_cache_presence("cacheK", in.cacheK, mode));
  HOSTATTN_TRY(check_cache_presence("cacheV", in.cacheV, mode));
  HOSTATTN_TRY(check_presence("seqLen", in.seqLen.present(), true, "every mode"));
  HOSTATTN_TRY(check_presence("tokenOffset", in.tokenOffset.present(), !mode.encoder, "every calcType but PA_ENCODER"));
  if (request.param.maskType == MaskType::MASK_TYPE_NORM_COMPRESS) return {};
  return check_presence("mask", in.mask.present(), request.param.maskType != MaskType::MASK_TYPE_UNDEFINED,
                        "a maskType of MASK_TYPE_NORM or MASK_TYPE_ALIBI");
}

inline Status misshapen(Name name, const Tensor& tensor, const char* shapes) {
  const bool countable = in_range(tensor.shape()) || tensor.shape().rank() > Shape::kMaxRank;
  return inconsistent(name, " has shape ", tensor.shape(), countable ? ", but must be " : ", but needs ",
                      countable ? shapes : "extents from 0 to 2^31 - 1 and at most 2^46 elements");
}

inline Status check_extent(const Operand& operand, const char* axis, std::int64_t found, std::int64_t needed,
                           const char* source) {
  if (found == needed) return {};
  return inconsistent(operand.name, " has ", found, " ", axis, " (shape ", operand.tensor.shape(), "), but must have ",
                      needed, " to agree with ", source);
}

inline Status check_query(const Request& request) {
  const Operand query{"query", Role::query, request.in.query};
  HOSTATTN_TRY(check_presence("query", query.tensor.present(), true, "every mode"));
  if (!request.query) return misshapen(query.name, query.tensor, token_shapes(request.mode));
  if (request.query->channels == 0) return inconsistent("query has headSize 0, but needs at least 1");
  return check_extent(query, "heads", request.query->heads, request.mode.heads, "headNum");
}

// For key, value and the output.
inline Status check_like_query(const Request& request, const Operand& operand, const Dims& query) {
  const std::optional<Dims> dims = request.dims(operand);
  if (!dims) return misshapen(operand.name, operand.tensor, token_shapes(request.mode));
  if (dims->order != query.order) {
    return misshapen(operand.name, operand.tensor,
                     query.order == Order::packed ? "packed as query is" : "padded as query is");
  }
  HOSTATTN_TRY(operand.role == Role::output
                   ? check_extent(operand, "heads", dims->heads, request.mode.heads, "headNum")
                   : check_extent(operand, "heads", dims->heads, request.mode.kv_heads, "kvHeadNum"));
  HOSTATTN_TRY(check_extent(operand, "sequences", dims->batch, query.batch, "query"));
  HOSTATTN_TRY(check_extent(operand, "tokens", dims->tokens, query.tokens, "query"));
  return check_extent(operand, "channels", dims->channels, query.channels, "query");
}

inline Status check_cache(const Request& request, const Operand& cache, std::int64_t batch) {
  const std::optional<Dims> dims = request.dims(cache);
  if (!dims) return misshapen(cache.name, cache.tensor, cache_shapes(request.mode, cache.tensor.format()));
  HOSTATTN_TRY(check_extent(cache, "heads", dims->heads, request.mode.kv_heads, "kvHeadNum"));
  if (cache.role == Role::cache_entry) return check_extent(cache, "sequences", dims->batch, 1, "its place in a list");
  return check_extent(cache, "sequences", dims->batch, batch, "the batch");
}

// Their formats may differ, and one may be a list when the other is not.
inline Status check_caches_alike(const Request& request) {
  const bool lists = request.in.cacheK.is_list();
  if (lists != request.in.cacheV.is_list()) return {};
  const Span<const Tensor> keys = request.in.cacheK.tensors();
  const Span<const Tensor> values = request.in.cacheV.tensors();
  for (std::size_t b = 0; b < keys.size(); ++b) {
    const Dims k = cache_dims(request.mode, keys[b], lists).value_or(Dims{});
    const Dims v = cache_dims(request.mode, values[b], lists).value_or(Dims{});
    const Operand operand{{"cacheV", lists ? static_cast<std::int64_t>(b) : -1}, Role::cache, values[b]};
    HOSTATTN_TRY(check_extent(operand, "layers", v.layers, k.layers, "cacheK"));
    HOSTATTN_TRY(check_extent(operand, "tokens", v.tokens, k.tokens, "cacheK"));
  }
  return {};
}

inline std::int64_t longest(const Lengths& lengths) {
  std::int32_t most = 0;
  for (const std::int32_t length : lengths.values) most = length > most ? length : most;
  return most;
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
  if (dims->tokens != 1 && dims->tokens < longest(q_lens)) {
    return inconsistent("mask has ", dims->tokens, " rows (shape ", shape,
                        "), but needs 1 or at least the longest seqLen, ", longest(q_lens));
  }
  if (dims->channels >= longest(kv_lens)) return {};
  return inconsistent("mask has ", dims->channels, " keys (shape ", shape, "), but must cover the longest key length, ",
                      longest(kv_lens));
}

inline Status check_packed_total(const Dims& query, const Lengths& q_lens) {
  std::int64_t total = 0;
  for (const std::int32_t length : q_lens.values) total += length;
  if (query.order != Order::packed || total == query.tokens) return {};
  return inconsistent("seqLen sums to ", total, ", but must sum to the packed query's ", query.tokens, " tokens");
}

inline Status check_shapes(const Request& request, const Dims& query) {
  const std::optional<Lengths> q_lens = request.q_lens();
  const std::optional<Lengths> kv_lens = request.kv_lens();
  if (!q_lens)
    return misshapen("seqLen", request.in.seqLen, request.mode.bnsd_encoder() ? "[batch] or [2, batch]" : "[batch]");
  if (!kv_lens) return misshapen("tokenOffset", request.in.tokenOffset, "[batch], as seqLen is");
  HOSTATTN_TRY(check_packed_total(query, *q_lens));
  HOSTATTN_TRY(request.for_each([&](const Operand& operand) -> Status {
    if (operand.role == Role::new_tokens || operand.role == Role::output)
      return check_like_query(request, operand, query);
    if (operand.role == Role::mask) return check_mask(request, operand, *q_lens, *kv_lens);
    if (operand.is_cache()) return check_cache(request, operand, static_cast<std::int64_t>(q_lens->values.size()));
    return {};
  }));
  return check_caches_alike(request);
}

inline bool is_accessed(const Request& request, const Operand& operand) {
  return operand.role != Role::mask || request.param.maskType != MaskType::MASK_TYPE_NORM_COMPRESS;
}

inline bool is_written(const Request& request, const Operand& operand) {
  return operand.role == Role::output || (operand.is_cache() && request.mode.writes_cache);
}

inline Status check_pointers(const Request& request) {
  return request.for_each([&](const Operand& operand) -> Status {
    const Tensor& tensor = operand.tensor;
    if (is_accessed(request, operand) && !has_usable_data(tensor)) {
      return inconsistent(operand.name, " has ", tensor.data() == nullptr ? "null" : "misaligned",
                          " data, but needs a pointer aligned to ", element_size(tensor.type()), " bytes");
    }
    if (tensor.writable() || !is_written(request, operand)) return {};
    return inconsistent(operand.name, " was made from a const pointer, but the operator writes to it");
  });
}

inline std::size_t byte_size(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.shape().element_count()) * element_size(tensor.type());
}

// `self` is the tensor that owns the written bytes, if one does.
inline Status check_apart(const Request& request, Name name, const void* data, std::size_t size, const Tensor* self) {
  const auto begin = reinterpret_cast<std::uintptr_t>(data);
  return request.for_each([&](const Operand& other) -> Status {
    const auto other_begin = reinterpret_cast<std::uintptr_t>(other.tensor.data());
    const std::size_t other_size = byte_size(other.tensor);
    const bool itself = &other.tensor == self && is_written(request, other);
    if (itself || size == 0 || other_size == 0 || !is_accessed(request, other)) return {};
    if (begin <= other_begin ? other_begin - begin >= size : begin - other_begin >= other_size) return {};
    return inconsistent(name, " overlaps ", other.name, ", but whatever is written needs memory of its own");
  });
}

// Whole tensors are compared. attention and append_kv each see only their own, and only one layer of a cache.
inline Status check_overlaps(const Request& request, const Workspace& workspace) {
  if (workspace.data != nullptr)
    HOSTATTN_TRY(check_apart(request, "workspace", workspace.data, workspace.size, nullptr));
  return request.for_each([&](const Operand& operand) -> Status {
    if (!is_written(request, operand)) return {};
    return check_apart(request, operand.name, operand.tensor.data(), byte_size(operand.tensor), &operand.tensor);
  });
}

inline Status check_rule_12(const Request& request, const Workspace& workspace) {
  HOSTATTN_TRY(check_param_values(request.param));
  HOSTATTN_TRY(check_query(request));
  HOSTATTN_TRY(check_inputs_present(request));
  HOSTATTN_TRY(check_presence("output", request.output.present(), true, "every mode"));
  HOSTATTN_TRY(check_pointers(request));
  HOSTATTN_TRY(check_shapes(request, request.query.value_or(Dims{})));
  return check_overlaps(request, workspace);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail::op
