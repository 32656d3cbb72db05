// Rules 1 to 11 of docs/operator.md, one function each. A rule passes over whatever it cannot make sense of, such as a
// missing tensor or a wrong rank, and leaves that to rule 12.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/self_attention/refusal.hpp>
#include <hostattn/detail/self_attention/request.hpp>
#include <hostattn/detail/self_attention/shapes.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace hostattn::detail::op {
inline namespace HOSTATTN_ABI_NAMESPACE {

inline constexpr std::int64_t kMaxOperatorHeadSize = 256;

inline Status bnsd_only_reads_its_cache(const Request& request) {
  if (!request.mode.bnsd || !request.mode.writes_cache || request.mode.refresh) return {};
  return refuse(1, "kvcacheCfg is ", request.param.kvcacheCfg,
                ", but TYPE_BNSD needs K_BYPASS_V_BYPASS or calcType PA_ENCODER; the refresh step, or "
                "hostattn::append_kv, writes a BNSD cache");
}

inline Status bnsd_cache_has_a_mask(const Request& request) {
  const Mode& mode = request.mode;
  if (!mode.bnsd || mode.encoder || request.param.maskType != MaskType::MASK_TYPE_UNDEFINED) return {};
  return refuse(2,
                "maskType is MASK_TYPE_UNDEFINED, but TYPE_BNSD needs a mask unless calcType is PA_ENCODER; "
                "hostattn::attention needs none");
}

inline Status bnsd_encoder_has_no_mask(const Request& request) {
  if (!request.mode.bnsd_encoder() || request.param.maskType == MaskType::MASK_TYPE_UNDEFINED) return {};
  return refuse(3, "maskType is ", request.param.maskType,
                ", but TYPE_BNSD with PA_ENCODER allows only MASK_TYPE_UNDEFINED; hostattn::attention takes causal and "
                "other masks");
}

inline Status only_bnsd_encoder_has_two_lengths(const Request& request) {
  const Shape& shape = request.in.seqLen.shape();
  if (shape.rank() != 2 || request.mode.bnsd_encoder()) return {};
  return refuse(4, "seqLen has shape ", shape, ", but may have two dimensions only for TYPE_BNSD with PA_ENCODER");
}

inline Status platform_has_bnsd_encoder(const Request& request) {
  if (!request.mode.bnsd_encoder() || request.param.platform != Platform::ATLAS_INFERENCE) return {};
  return refuse(5, "platform is ATLAS_INFERENCE, which does not offer TYPE_BNSD with calcType PA_ENCODER");
}

inline Status head_sizes_match(const Request& request) {
  if (!request.leader_dims) return {};
  const std::int64_t head_size = request.leader_dims->channels;
  if (head_size > kMaxOperatorHeadSize) {
    return refuse(6, request.leader.name, " has headSize ", head_size, ", but the most is ", kMaxOperatorHeadSize,
                  "; hostattn::attention takes up to ", kMaxHeadSize);
  }
  return request.for_each([&](const Operand& operand) -> Status {
    if (operand.role != Role::new_tokens && !operand.is_cache()) return {};
    const std::optional<Dims> dims = request.dims(operand);
    if (!dims || dims->channels == head_size) return {};
    return refuse(6, operand.name, " has headSize ", dims->channels, " (shape ", operand.tensor.shape(),
                  "), but must have the ", request.leader.name, "'s, ", head_size,
                  "; hostattn::attention takes values of another size");
  });
}

inline Status bnsd_encoder_has_default_precision(const Request& request) {
  const bool by_kernel_type = request.param.kernelType == KernelType::KERNELTYPE_HIGH_PRECISION;
  if (!request.mode.bnsd_encoder() || (!by_kernel_type && request.param.precision != Precision::f32)) return {};
  return refuse(7, by_kernel_type ? "kernelType is KERNELTYPE_HIGH_PRECISION" : "precision is f32",
                ", which TYPE_BNSD with PA_ENCODER does not offer; hostattn::attention has Options::high_precision");
}

inline Status check_type(const Request& request, const Operand& operand) {
  const TensorType type = operand.tensor.type();
  if (operand.role == Role::lengths) {
    return is_integer(type) ? Status{} : refuse(8, operand.name, " is ", type, ", but must be int32 or uint32");
  }
  const bool only_bf16 = request.mode.bnsd_encoder();
  if (type != TensorType::bf16 && (only_bf16 || type != TensorType::f16)) {
    const bool elsewhere = type == TensorType::f32 || type == TensorType::f16;
    return refuse(8, operand.name, " is ", type, ", but must be ",
                  only_bf16 ? "bf16 for TYPE_BNSD with PA_ENCODER" : "f16 or bf16",
                  elsewhere ? "; hostattn::attention takes f32, f16 and bf16" : "");
  }
  const Operand& leader = request.leader;
  if (!leader.tensor.present() || type == leader.tensor.type()) return {};
  return refuse(8, operand.name, " is ", type, ", but must be ", leader.tensor.type(), " as ", leader.name,
                " is; hostattn::attention mixes types");
}

inline Status types_and_formats_are_offered(const Request& request) {
  return request.for_each([&](const Operand& operand) -> Status {
    HOSTATTN_TRY(check_type(request, operand));
    const Format format = operand.tensor.format();
    const bool may_be_nz = operand.role == Role::mask || (operand.is_cache() && !request.mode.encoder);
    if (format == Format::ND || (format == Format::NZ && may_be_nz)) return {};
    return refuse(8, operand.name, " has format ", format, ", but must be ", may_be_nz ? "ND or NZ" : "ND");
  });
}

inline Status caches_suit_the_platform(const Request& request) {
  const Platform platform = request.param.platform;
  const bool needs_nd = platform == Platform::ATLAS_A2 || platform == Platform::ATLAS_A3;
  if (request.mode.encoder || (!needs_nd && platform != Platform::ATLAS_INFERENCE)) return {};
  const Format needed = needs_nd ? Format::ND : Format::NZ;
  return request.for_each([&](const Operand& operand) -> Status {
    if (!operand.is_cache() || operand.tensor.format() == needed) return {};
    return refuse(9, operand.name, " has format ", operand.tensor.format(), ", but must be ", needed, " on platform ",
                  platform, "; hostattn::convert turns one into the other");
  });
}

inline Status check_list(const char* name, const CacheArgument& entries, std::optional<std::int64_t> batch) {
  if (!entries.is_list) return {};
  if (batch && entries.size != static_cast<std::size_t>(*batch)) {
    return refuse(10, name, " lists ", entries.size, " tensors, but needs one for each of ", *batch, " sequences");
  }
  for (std::size_t b = 0; b < entries.size; ++b) {
    const std::int64_t layers = entries[b].shape()[0];
    if (layers != 1)
      return refuse(10, name, "[", b, "] has a layer extent of ", layers, ", but in a list it must be 1");
  }
  return {};
}

inline Status lists_have_one_layer_per_sequence(const Request& request) {
  if (request.mode.encoder) return {};
  HOSTATTN_TRY(check_list("cacheK", request.in.cacheK, request.batch()));
  return check_list("cacheV", request.in.cacheV, request.batch());
}

inline Status check_lengths(const Request& request, const Lengths& q_lens, const Lengths& kv_lens) {
  for (std::size_t b = 0; b < q_lens.values.size(); ++b) {
    if (q_lens[b] < 0 || q_lens[b] > request.leader_dims->tokens) {
      return refuse(11, q_lens.name, "[", b, "] is ", q_lens[b], ", but must be from 0 to the ", request.leader.name,
                    "'s ", request.leader_dims->tokens, " tokens");
    }
    if (request.param.calcType == CalcType::DECODER && q_lens[b] > 1) {
      return refuse(11, q_lens.name, "[", b, "] is ", q_lens[b], ", but must be 0 or 1 when calcType is DECODER");
    }
    const std::int64_t least = request.mode.encoder ? 0 : q_lens[b];
    if (kv_lens[b] < least) {
      return refuse(11, kv_lens.name, "[", b, "] is ", kv_lens[b], ", but must be at least ", least,
                    request.mode.encoder ? "" : ", since it counts seqLen's tokens");
    }
  }
  return {};
}

inline Status check_capacity(const Operand& cache, std::int64_t capacity, const Lengths& kv_lens) {
  const bool is_entry = cache.role == Role::cache_entry;
  const std::size_t first = is_entry ? static_cast<std::size_t>(cache.name.entry) : 0;
  for (std::size_t b = first; b < kv_lens.values.size() && (!is_entry || b == first); ++b) {
    if (kv_lens[b] <= capacity) continue;
    return refuse(11, kv_lens.name, "[", b, "] is ", kv_lens[b], ", but ", cache.name, " holds only ", capacity,
                  " tokens");
  }
  return {};
}

inline Status lengths_and_layer_are_in_range(const Request& request) {
  const std::optional<Lengths> q_lens = request.q_lens();
  const std::optional<Lengths> kv_lens = request.kv_lens();
  if (q_lens && kv_lens) HOSTATTN_TRY(check_lengths(request, *q_lens, *kv_lens));

  const std::int64_t layer = request.in.layerId;
  if (request.mode.encoder && layer != 0)
    return refuse(11, "layerId is ", layer, ", but must be 0: PA_ENCODER has no layers");
  return request.for_each([&](const Operand& operand) -> Status {
    const std::optional<Dims> dims = operand.is_cache() ? request.dims(operand) : std::nullopt;
    if (!dims) return {};
    if (kv_lens) HOSTATTN_TRY(check_capacity(operand, dims->tokens, *kv_lens));
    if (layer >= 0 && layer < dims->layers) return {};
    return refuse(11, "layerId is ", layer, ", but must be at least 0 and below the layer extent of ", operand.name,
                  ", ", dims->layers);
  });
}

// With no tensors present, this checks the rules that concern the parameters alone.
inline Status check_rules_1_to_11(const Request& request) {
  HOSTATTN_TRY(bnsd_only_reads_its_cache(request));
  HOSTATTN_TRY(bnsd_cache_has_a_mask(request));
  HOSTATTN_TRY(bnsd_encoder_has_no_mask(request));
  HOSTATTN_TRY(only_bnsd_encoder_has_two_lengths(request));
  HOSTATTN_TRY(platform_has_bnsd_encoder(request));
  HOSTATTN_TRY(head_sizes_match(request));
  HOSTATTN_TRY(bnsd_encoder_has_default_precision(request));
  HOSTATTN_TRY(types_and_formats_are_offered(request));
  HOSTATTN_TRY(caches_suit_the_platform(request));
  HOSTATTN_TRY(lists_have_one_layer_per_sequence(request));
  return lengths_and_layer_are_in_range(request);
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail::op
