// The one translation unit that holds the kernels, and the operator's validator, when every other is built with
// -DHOSTATTN_SEPARATE_COMPILATION.
#include <hostattn/detail/kernels/backends.hpp>
#include <hostattn/detail/self_attention/steps.hpp>

namespace hostattn::detail {

inline namespace HOSTATTN_VERSION_NAMESPACE {
const Backends& separately_compiled_backends() { return kBackends; }
}  // namespace HOSTATTN_VERSION_NAMESPACE

namespace op::separately_compiled {

Result<std::size_t> setup(const Arguments& arguments, const Executor& executor) {
  return op::setup({arguments.param, arguments.in, arguments.output}, executor);
}

Status execute(const Arguments& arguments, const Workspace& workspace, const Executor& executor) {
  return op::execute({arguments.param, arguments.in, arguments.output}, workspace, executor);
}

Status run(const Arguments& arguments, const Executor& executor) {
  return op::run({arguments.param, arguments.in, arguments.output}, executor);
}

}  // namespace op::separately_compiled
}  // namespace hostattn::detail
