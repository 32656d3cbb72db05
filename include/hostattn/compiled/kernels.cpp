// The one translation unit that holds the kernels, and the operator's validator, when every other is built with
// -DHOSTATTN_SEPARATE_COMPILATION.
#include <hostattn/detail/kernels/backends.hpp>
#include <hostattn/detail/self_attention/life_cycle.hpp>
#include <hostattn/detail/self_attention/steps.hpp>

namespace hostattn::detail {

inline namespace HOSTATTN_VERSION_NAMESPACE {
const Backends& separately_compiled_backends() { return kBackends; }
}  // namespace HOSTATTN_VERSION_NAMESPACE

namespace op {
inline namespace HOSTATTN_VERSION_NAMESPACE {
namespace separately_compiled {

Status check_param(const SelfAttentionParam& param) { return op::check_param(param); }

Result<Shape> infer_shape(const Arguments& arguments) { return op::infer_shape(arguments); }

Result<std::size_t> setup(const Arguments& arguments, const Executor& executor) {
  return op::setup(arguments, executor);
}

Status execute(const Arguments& arguments, const Workspace& workspace, const Executor& executor) {
  return op::execute(arguments, workspace, executor);
}

Status run(const Arguments& arguments, const Executor& executor) { return op::run(arguments, executor); }

Status refresh(const Arguments& arguments, const Tensor& key, const Tensor& value, const Executor& executor) {
  return op::refresh(arguments, key, value, executor);
}

}  // namespace separately_compiled
}  // namespace HOSTATTN_VERSION_NAMESPACE
}  // namespace op
}  // namespace hostattn::detail
