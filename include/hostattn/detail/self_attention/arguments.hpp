// The arguments of one step of the operator, as its C++ and C front ends both pass them. These types may cross between
// translation units that were built with different flags.
#pragma once

#include <hostattn/detail/base/config.hpp>
#include <hostattn/self_attention/param.hpp>
#include <hostattn/self_attention/tensor.hpp>

#include <cstddef>
#include <cstdint>

namespace hostattn::detail::op {

// A cache's one tensor, the entries of its list, or none. They are read where the front end keeps them, so that a step
// need not allocate.
struct CacheArgument {
  const void* entries;
  std::size_t size;
  bool is_list;
  Tensor (*at)(const void* entries, std::size_t index);

  [[nodiscard]] HOSTATTN_INLINE bool present() const { return is_list || size != 0; }
  HOSTATTN_INLINE Tensor operator[](std::size_t index) const { return at(entries, index); }
};

// The fields are spelt as those of SelfAttentionInputs.
struct Arguments {
  SelfAttentionParam param;
  Tensor query;
  Tensor key;
  Tensor value;
  CacheArgument cacheK;
  CacheArgument cacheV;
  Tensor mask;
  Tensor seqLen;
  Tensor tokenOffset;
  std::int64_t layerId;
  Tensor output;
};

inline namespace HOSTATTN_ABI_NAMESPACE {

inline CacheArgument argument_of(const CacheTensors& cache) {
  return {cache.tensors().data(), cache.tensors().size(), cache.is_list(),
          [](const void* entries, std::size_t index) { return static_cast<const Tensor*>(entries)[index]; }};
}

inline Arguments arguments_of(const SelfAttentionParam& param, const SelfAttentionInputs& in, const Tensor& output) {
  return {param,     in.query,       in.key,     in.value, argument_of(in.cacheK), argument_of(in.cacheV), in.mask,
          in.seqLen, in.tokenOffset, in.layerId, output};
}

}  // namespace HOSTATTN_ABI_NAMESPACE
}  // namespace hostattn::detail::op
