// The tests' operator, through hostattn::SelfAttention.
#include <operator/front_end.hpp>

namespace hostattn::test {

bool Operator::keeps_constness() { return true; }

Status Operator::check_param() const { return SelfAttention(param).check_param(); }

Result<Shape> Operator::infer_shape(const SelfAttentionInputs& in) const {
  return SelfAttention(param).infer_shape(in);
}

Result<std::size_t> Operator::setup(const SelfAttentionInputs& in, const Tensor& output, Executor executor) const {
  return SelfAttention(param).setup(in, output, executor);
}

Status Operator::execute(const SelfAttentionInputs& in, const Tensor& output, Workspace workspace,
                         Executor executor) const {
  return SelfAttention(param).execute(in, output, workspace, executor);
}

Status Operator::run(const SelfAttentionInputs& in, const Tensor& output, Executor executor) const {
  return SelfAttention(param).run(in, output, executor);
}

Status Operator::refresh(const SelfAttentionInputs& in, const Tensor& key, const Tensor& value,
                         Executor executor) const {
  return SelfAttention(param).refresh(in, key, value, executor);
}

}  // namespace hostattn::test
