// The SelfAttention operator of the Ascend Transformer Boost manual, run on the CPU. It checks the manual's rules and
// translates to attention and append_kv. docs/operator.md gives the tensors, the rules and our decisions.
#pragma once

#include <hostattn/append_kv.hpp>
#include <hostattn/attention.hpp>
#include <hostattn/detail/base/config.hpp>
#include <hostattn/detail/self_attention/arguments.hpp>
#include <hostattn/detail/self_attention/steps.hpp>
#include <hostattn/executor.hpp>
#include <hostattn/options.hpp>
#include <hostattn/plan.hpp>
#include <hostattn/self_attention/param.hpp>
#include <hostattn/self_attention/tensor.hpp>
#include <hostattn/status.hpp>

#include <cstddef>

namespace hostattn {

/// It holds only its parameters, so any number of threads may use one at once. A step that fails has written to neither
/// the output nor the cache.
class SelfAttention {
 public:
  HOSTATTN_INLINE explicit SelfAttention(const SelfAttentionParam& param) : param_(param) {}

  [[nodiscard]] HOSTATTN_INLINE const SelfAttentionParam& param() const { return param_; }

  /// The rules that concern the parameters alone. Every later step checks them again.
  HOSTATTN_INLINE Status check_param() const { return detail::op::steps::check_param(param_); }

  /// The output's shape; its element type is the query's. It looks only at the query's shape.
  HOSTATTN_INLINE Result<Shape> infer_shape(const SelfAttentionInputs& inputs) const {
    return detail::op::steps::infer_shape(detail::op::arguments_of(param_, inputs, Tensor{}));
  }

  /// Checks every rule, and gives the bytes of workspace that `execute` needs for these lengths on this executor.
  HOSTATTN_INLINE Result<std::size_t> setup(const SelfAttentionInputs& inputs, const Tensor& output,
                                            Executor executor = {}) const {
    return detail::op::steps::setup(detail::op::arguments_of(param_, inputs, output), executor);
  }

  /// Checks every rule and runs in the caller's workspace, without allocating.
  HOSTATTN_INLINE Status execute(const SelfAttentionInputs& inputs, const Tensor& output, Workspace workspace,
                                 Executor executor = {}) const {
    return detail::op::steps::execute(detail::op::arguments_of(param_, inputs, output), workspace, executor);
  }

  /// All of the steps, in a workspace of its own.
  HOSTATTN_INLINE Status run(const SelfAttentionInputs& inputs, const Tensor& output, Executor executor = {}) const {
    return detail::op::steps::run(detail::op::arguments_of(param_, inputs, output), executor);
  }

  /// Under kv-bypass, writes a step's `key` and `value` into the cache, without allocating. They are shaped like the
  /// query, with kvHeadNum heads. `inputs` are those that `run` takes next; their query and mask are not used.
  HOSTATTN_INLINE Status refresh(const SelfAttentionInputs& inputs, const Tensor& key, const Tensor& value,
                                 Executor executor = {}) const {
    return detail::op::steps::refresh(detail::op::arguments_of(param_, inputs, Tensor{}), key, value, executor);
  }

 private:
  SelfAttentionParam param_;
};

}  // namespace hostattn
