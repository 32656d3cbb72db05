// The operator as the tests call it. through_cpp.cpp and through_c.cpp each define it, so the same tests run through
// both front ends.
#pragma once

#include <hostattn/self_attention.hpp>

#include <cstddef>

namespace hostattn::test {

/// The members of SelfAttention.
struct Operator {
  /// Whether a tensor remembers that it was made from a const pointer. Those of C do not.
  static bool keeps_constness();

  Status check_param() const;
  Result<Shape> infer_shape(const SelfAttentionInputs& in) const;
  Result<std::size_t> setup(const SelfAttentionInputs& in, const Tensor& output, Executor executor = {}) const;
  Status execute(const SelfAttentionInputs& in, const Tensor& output, Workspace workspace,
                 Executor executor = {}) const;
  Status run(const SelfAttentionInputs& in, const Tensor& output, Executor executor = {}) const;
  Status refresh(const SelfAttentionInputs& in, const Tensor& key, const Tensor& value, Executor executor = {}) const;

  SelfAttentionParam param;
};

}  // namespace hostattn::test
